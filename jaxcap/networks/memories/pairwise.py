"""Memories that are a matrix of couplings.

Both ways of updating the nodes one by one follow exactly the trajectory of a plain loop.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcap.core.norms import or_one
from jaxcap.core.precision import epsilon
from jaxcap.core.target import target
from jaxcap.core.types import Scalar, pytree
from jaxcap.networks.memories.base import Memory, Update, respond
from jaxcap.networks.memories.blocks import in_blocks, rows_at, settled
from jaxcap.numerics.iterate import iterate

_FEW_CUES = 3


class _Flips(NamedTuple):
    state: Array
    fields: Array
    turn: Array  # that of the next node to flip


@pytree
class Pairwise(Memory):
    """Nodes of ±1 with the fields J s."""

    couplings: Array

    @property
    def n(self) -> int:
        """The number of nodes."""
        return self.couplings.shape[-1]

    def _linear(self) -> tuple[Array, Array]:
        """The matrix and the bias that give the fields of ±1 states."""
        return self.couplings, jnp.zeros((self.n, 1), self._dtype)

    def _tie(self) -> Array:
        # From the whole matrix, since a row that should be zero holds nothing but rounding.
        eps = epsilon(self.couplings)
        return max(2 * self.n**0.5 * eps, eps**0.75) * jnp.abs(self._linear()[0]).sum(axis=1).max()

    def _synchronous(self) -> Update:
        (matrix, bias), tie = self._linear(), self._tie()
        return Update(
            lambda states, _, noise: (respond(matrix @ states + bias - noise, states, tie), ())
        )

    def _asynchronous(self, order: Array, cues: int) -> Update:
        return (self._by_flips if cues <= _FEW_CUES and target().is_cpu else self._by_blocks)(order)

    def _by_flips(self, order: Array) -> Update:
        """Keep all the fields up to date, and jump to the next node that flips."""
        (matrix, bias), tie, n = self._linear(), self._tie(), self.n
        columns, turns = matrix.T, jnp.argsort(order).astype(jnp.int32)

        def sweep(state: Array, fields: Array, noise: Array) -> tuple[Array, Array]:
            def next_after(turn: Any, state: Array, fields: Array) -> _Flips:
                flips = (respond(fields - noise, state, tie) != state) & (turns > turn)
                return _Flips(state, fields, jnp.where(flips, turns, n).min())

            def flip(now: _Flips) -> _Flips:
                node = order[now.turn]
                change = jnp.sign(now.fields[node] - noise[node]) - now.state[node]
                state = now.state + change * (turns == now.turn)
                return next_after(now.turn, state, now.fields + change * columns[node])

            return iterate(flip, next_after(-1, state, fields), lambda now: now.turn == n)[0][:2]

        def step(states: Array, fields: Array, noise: Array) -> tuple[Array, Array]:
            noise = jnp.broadcast_to(noise, states.shape)
            ends, fields = lax.map(lambda each: sweep(*each), (states.T, fields, noise.T))
            return ends.T, fields

        return Update(step, lambda states: (matrix @ states + bias).T)

    def _by_blocks(self, order: Array) -> Update:
        (matrix, bias), tie, blocks = self._linear(), self._tie(), in_blocks(order)
        rows = rows_at(matrix, blocks)
        earlier = jnp.tril(jnp.take_along_axis(rows, blocks[:, None], axis=2, fill_value=0), -1)

        def visit(states: Array, block: tuple[Array, ...]) -> tuple[Array, None]:
            nodes, rows, earlier, offsets = block
            new = settled(rows @ states + offsets, earlier, rows_at(states, nodes), tie)
            return states.at[nodes].set(new, mode="drop"), None

        def step(states: Array, _: Any, noise: Array) -> tuple[Array, tuple[()]]:
            offsets = rows_at(bias - noise, blocks)
            return lax.scan(visit, states, (blocks, rows, earlier, offsets))[0], ()

        return Update(step)


@pytree
class Sparse(Pairwise):
    """The covariance rule's memory. A node of 0 or 1 fires if its field passes the threshold.

    `np.asarray` of it gives the couplings.

    Attributes:
        couplings: shape (N, N).
        threshold: that of every node.

    >>> jaxcap.networks.store([[1, 0, 0, 0], [0, 1, 0, 0]], "covariance")
    Sparse(4 nodes, threshold=0.25)
    """

    threshold: Scalar

    def _linear(self) -> tuple[Array, Array]:
        half = self.couplings / 2  # as 0/1 is (1 + s)/2
        return half, half.sum(axis=1, keepdims=True) - jnp.asarray(self.threshold, self._dtype)

    def _start(self, cues: Array, is_known: Array) -> Array:
        return jnp.where(is_known, cues, -1)

    def _shown(self, states: Array) -> Array:
        return (1 + states) / 2

    def _overlaps(self, patterns: Array, states: Array) -> Array:
        sides = (patterns > 0).astype(states.dtype), (patterns < 0).astype(states.dtype)
        on, off = (side / or_one(side.sum(axis=1, keepdims=True)) for side in sides)
        return (on - off) @ self._shown(states)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.couplings, dtype, copy=copy)

    def __repr__(self) -> str:
        return f"Sparse({self.n} nodes, threshold={self.threshold!s})"
