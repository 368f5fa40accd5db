"""Memories that keep their patterns in place of a matrix: dense ones, and softmax ones."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcap.core.checks import choice, positive, warn, whole_number
from jaxcap.core.precision import epsilon, standard_arithmetic, tolerance
from jaxcap.core.tables import as_inputs
from jaxcap.core.types import ArrayLike, Scalar, is_traced, pytree, static
from jaxcap.networks._states import Cues, as_cues, as_states, flattened, signed_if_boolean
from jaxcap.networks.pairwise import Memory, Update, in_blocks, respond, rows_at, settled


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

    def _energy(self, states: Array) -> Array:
        total = jnp.sum((self.patterns @ states / self.n) ** self.degree, axis=0)
        diagonal = self._count() / self.n if self.degree == 2 else 0  # which a matrix leaves out
        return (diagonal - total) / self.degree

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


_BY_DISTANCE = {"dot": False, "distance": True}
_RIVALS = 256  # of the longest patterns, which each pattern is tried against


@standard_arithmetic
def softmax(patterns: ArrayLike, beta: Scalar = 1.0, *, similarity: str | None = None) -> "Softmax":
    """A memory of real-valued nodes, whose step is x ← Xᵀ softmax(`beta` X x).

    It holds exponentially many patterns. All its nodes are updated at once, and a temperature T
    adds Gaussian noise of variance T to each.

    Args:
        patterns: shape (P, …), such as a stack of pictures. Numbers are used as they are, and
            booleans become ±1.
        beta: the sharpness of the softmax. A large one picks the most similar pattern.
        similarity: "dot" is the product X x. "distance" subtracts half of each pattern's squared
            length, so that the nearest pattern wins; for equal lengths that changes nothing. The
            default is "dot", unless a stored pattern would then lead to a longer one, as dim
            pictures do to bright ones. It then warns that it has taken "distance".

    Returns:
        A memory for `recall`.

    >>> memory = jaxcap.networks.softmax([[1.0, 2.0], [5.0, 6.0]], beta=10, similarity="distance")
    >>> np.asarray(jaxcap.networks.recall(memory, [1.5, 2.5]).states)
    array([1., 2.], dtype=float32)

    References:
        Ramsauer and others, ICLR (2021).
    """
    rows = as_inputs(signed_if_boolean(flattened("patterns", patterns)))
    if similarity is not None:
        return Softmax(rows, positive("beta", beta), choice("similarity", similarity, _BY_DISTANCE))
    xp: Any = jnp if is_traced(rows) else np
    squares = xp.sum(rows**2, axis=1)
    rivals = rows[xp.argsort(squares)[-_RIVALS:]]
    by_distance = xp.any((rows @ rivals.T).max(axis=1) > 1.0001 * squares)
    if not is_traced(by_distance) and by_distance:
        warn(
            "under the dot product some patterns would lead to longer ones, so distances are "
            'compared; pass similarity="distance" to say so, or "dot" for the published model'
        )
    return Softmax(rows, positive("beta", beta), by_distance)


def as_similarity(name: str, value: str) -> str:
    choice(name, value, _BY_DISTANCE)
    return value


@pytree
class Softmax(Memory):
    """What `softmax` makes.

    Attributes:
        patterns: shape (P, N).
        beta: the sharpness of the softmax.
        by_distance: whether the similarity is "distance".
        is_stored: which rows count, if not all.

    >>> jaxcap.networks.softmax([[1, -1], [1, 1]], beta=2)
    Softmax(2 patterns, 2 nodes, beta=2.0, by_distance=False)
    """

    patterns: Array
    beta: Scalar
    by_distance: Any
    is_stored: Array | None = None

    _IS_SMOOTH = True

    @property
    def n(self) -> int:
        """The number of nodes."""
        return self.patterns.shape[-1]

    def _scores(self, states: Array, origin: Array, is_known: Array | None = None) -> Array:
        """Each pattern's similarity to the states on the known nodes, as seen from the origin."""
        rows, states = self.patterns - origin, states - origin[:, None]
        known = jnp.ones_like(states[:, :1]) if is_known is None else is_known.astype(states.dtype)
        scores = rows @ (states * known) - self.by_distance * (rows**2 @ known) / 2
        return (
            scores
            if self.is_stored is None
            else jnp.where(self.is_stored[:, None], scores, -jnp.inf)
        )

    def _sharpened(self, scores: Array) -> Array:
        beta = jnp.minimum(self.beta, jnp.finfo(scores.dtype).max).astype(scores.dtype)
        return beta * (scores - scores.max(axis=0))

    def _blend(self, states: Array, is_known: Array | None = None) -> Array:
        """The patterns, weighted by their similarity to the states."""
        # Distances are taken from one of the patterns, so that an offset does not round them away.
        scores = self._scores(states, self.by_distance * self.patterns[0], is_known)
        return self.patterns.T @ jax.nn.softmax(self._sharpened(scores), axis=0)

    def _energy(self, states: Array) -> Array:
        scores = self._scores(states, jnp.zeros_like(self.patterns[0]))
        soft_max = scores.max(axis=0) + jax.nn.logsumexp(self._sharpened(scores), 0) / self.beta
        return jnp.mean(states**2, axis=0) / 2 - soft_max / self.n

    def _synchronous(self) -> Update:
        return Update(lambda states, _, noise: (self._blend(states) + noise, ()))

    def _asynchronous(self, order: Array, cues: int) -> Update:
        return self._synchronous()

    def _noise(self, key: Array, shape: tuple[int, ...], temperature: Array) -> Array:
        return jnp.sqrt(temperature) * jax.random.normal(key, shape, jnp.float32)

    def _agree(self, states: Array, others: Array) -> Array:
        return (
            jnp.abs(states - others).max(axis=0) <= tolerance(states) * jnp.abs(self.patterns).max()
        )

    def _checked_cues(self, cues: ArrayLike, name: str = "cues") -> Cues:
        return as_cues(cues, self.n, name, is_real=True)

    def _start(self, cues: Array, is_known: Array) -> Array:
        return jnp.where(is_known, cues, self._blend(cues, is_known))

    def _overlaps(self, patterns: Array, states: Array) -> Array:
        return patterns @ states / jnp.sum(patterns**2, axis=1, keepdims=True)

    def __repr__(self) -> str:
        sizes = f"{self.patterns.shape[-2]} patterns, {self.n} nodes"
        return f"Softmax({sizes}, beta={self.beta}, by_distance={self.by_distance})"
