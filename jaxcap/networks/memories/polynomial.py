"""Dense associative memories, which keep their patterns in place of a matrix."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.checks import whole_number
from jaxcap.core.precision import epsilon
from jaxcap.core.types import ArrayLike, pytree, static
from jaxcap.networks._states import as_states
from jaxcap.networks.memories.base import Memory, Update, respond
from jaxcap.networks.memories.blocks import in_blocks, rows_at, settled


def dense(patterns: ArrayLike, degree: int = 3) -> "Dense":
    """A memory with the energy −Σ (ξ·s)^degree / (degree N^(degree − 1)), over its patterns ξ.

    It holds of the order of N^(degree − 1) random patterns. Degree 2 is Hebb's rule, with the
    couplings XᵀX/N, and needs no N × N matrix.

    Args:
        patterns: as in `store`.
        degree: a whole number, from 2 up. A large one does not overflow.

    Returns:
        A memory for `recall`.

    >>> patterns = np.sign(np.random.default_rng(0).normal(size=(100, 50)))
    >>> memory = jaxcap.networks.dense(patterns, degree=5)
    >>> bool(np.all(jaxcap.networks.recall(memory, patterns).states == patterns))
    True

    References:
        Krotov and Hopfield, NeurIPS (2016).
    """
    return Dense(as_states("patterns", patterns), as_degree("degree", degree))


def as_degree(name: str, value: Any) -> int:
    return whole_number(name, value, least=2)


@pytree
class Dense(Memory):
    """What `dense` makes.

    Attributes:
        patterns: ±1, with shape (P, N).
        degree: that of the energy.

    >>> jaxcap.networks.dense([[True, False]]).patterns
    array([[ 1., -1.]], dtype=float32)
    """

    patterns: Array  # rows of zeros are padding
    degree: int = static()

    @property
    def n(self) -> int:
        """The number of nodes."""
        return self.patterns.shape[-1]

    @property
    def _is_node_by_node(self) -> bool:
        return self.degree > 2

    def _field(self, overlaps: Array, bits: Array, state: Array) -> Array:
        """Half of the energy that one node gains as +1 rather than −1, for each cue.

        `overlaps` is ξ·s by cue and pattern, and `bits` has the node's bit in each pattern.
        """
        others = overlaps - state[:, None] * bits
        # In units of the largest overlap, the powers can neither overflow nor all vanish.
        unit = jnp.abs(others).max(axis=1, keepdims=True) + 1
        terms = bits * _divided_difference((others + 1) / unit, (others - 1) / unit, self.degree)
        total = terms.sum(axis=1)
        is_tie = jnp.abs(total) <= 8 * epsilon(total) * jnp.abs(terms).sum(axis=1)
        scale = jnp.maximum((unit[:, 0] / self.n) ** (self.degree - 1) / self.degree, 1e-25)
        return jnp.where(is_tie, 0, total * scale)

    def _synchronous(self) -> Update:
        def step(states: Array, _: Any, noise: Array) -> tuple[Array, tuple[()]]:
            overlaps = self.patterns @ states
            if self.degree == 2:
                fields = (self.patterns.T @ overlaps - self._count() * states) / self.n
            else:
                fields = lax.map(
                    lambda node: self._field(overlaps.T, *node), (self.patterns.T, states)
                )
            return respond(fields - noise, states), ()

        return Update(step)

    def _asynchronous(self, order: Array, cues: int) -> Update:
        return self._by_blocks(order) if self.degree == 2 else self._by_nodes(order)

    def _count(self) -> Array:
        return jnp.abs(self.patterns[:, 0]).sum()

    def _by_blocks(self, order: Array) -> Update:
        """N times Hebb's fields are sums of whole numbers, so a tie is exact."""
        blocks, count = in_blocks(order), self._count()
        bits, turns = rows_at(self.patterns.T, blocks), jnp.argsort(order)
        earlier = jnp.tril(bits @ bits.mT, -1)

        def visit(overlaps: Array, block: tuple[Array, ...]) -> tuple[Array, Array]:
            bits, transposed, earlier, old, noise = block
            new = settled(bits @ overlaps - count * old - self.n * noise, earlier, old)
            return overlaps + transposed @ (new - old), new

        def step(states: Array, overlaps: Array, noise: Array) -> tuple[Array, Array]:
            parts = bits, bits.mT, earlier, rows_at(states, blocks), rows_at(noise, blocks)
            overlaps, new = lax.scan(visit, overlaps, parts)
            return new.reshape(-1, states.shape[1])[turns], overlaps

        return Update(step, lambda states: self.patterns @ states)

    def _by_nodes(self, order: Array) -> Update:
        columns, turns = self.patterns.T[order], jnp.argsort(order)

        def visit(overlaps: Array, node: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            bits, old, noise = node
            new = respond(self._field(overlaps, bits, old) - noise, old)
            return overlaps + (new - old)[:, None] * bits, new

        def step(states: Array, overlaps: Array, noise: Array) -> tuple[Array, Array]:
            overlaps, new = lax.scan(visit, overlaps, (columns, states[order], noise[order]))
            return new[turns], overlaps

        return Update(step, lambda states: (self.patterns @ states).T)

    def __repr__(self) -> str:
        return f"Dense({self.patterns.shape[-2]} patterns, {self.n} nodes, degree={self.degree})"


def _divided_difference(a: Array, b: Array, power: int) -> Array:
    """(a^power − b^power)/(a − b), by repeated squaring and with no subtraction."""
    total, a_power, b_power = jnp.ones_like(a), a, b
    for digit in bin(power)[3:]:
        total, a_power, b_power = total * (a_power + b_power), a_power**2, b_power**2
        if digit == "1":
            total, a_power, b_power = a * total + b_power, a * a_power, b * b_power
    return total
