"""What the dynamics need from a memory, and the memories that are a matrix of couplings."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcap.core.norms import or_one
from jaxcap.core.precision import epsilon, target
from jaxcap.core.types import ArrayLike, PyTree, Scalar, pytree
from jaxcap.networks._states import Cues, as_cues
from jaxcap.numerics.iterate import iterate


class Update(NamedTuple):
    """One step of all the nodes. A tally holds sums that are kept up to date between steps."""

    step: Callable[[Array, PyTree, Array], tuple[Array, PyTree]]  # (states, tally, noise)
    tally: Callable[[Array], PyTree] = lambda states: ()


class Memory(abc.ABC):
    """A network that `recall` can run, as `dense`, `softmax` and the covariance rule make them.

    It is a pytree, so it passes through `jit` and `vmap`.

    >>> jaxcap.networks.dense([[1, 1, -1], [1, -1, 1]])
    Dense(2 patterns, 3 nodes, degree=3)
    """

    _IS_SMOOTH = False  # whether its steps have derivatives

    @property
    @abc.abstractmethod
    def n(self) -> int:
        """The number of nodes."""

    @abc.abstractmethod
    def _synchronous(self) -> Update: ...

    @abc.abstractmethod
    def _asynchronous(self, order: Array, cues: int) -> Update:
        """The nodes one by one, in this order."""

    @abc.abstractmethod
    def _energy(self, states: Array) -> Array:
        """Per node, for each cue."""

    def _noise(self, key: Array, shape: tuple[int, ...], temperature: Array) -> Array:
        """With a field h, a node is then +1 with the probability (1 + tanh(h/T))/2."""
        return temperature / 2 * jax.random.logistic(key, shape, jnp.float32)

    def _agree(self, states: Array, others: Array) -> Array:
        return jnp.all(states == others, axis=0)

    def _checked_cues(self, cues: ArrayLike, name: str = "cues") -> Cues:
        return as_cues(cues, self.n, name)

    def _start(self, cues: Array, is_known: Array) -> Array:
        """An unknown node is 0, and so acts on no other."""
        return cues

    def _shown(self, states: Array) -> Array:
        """States as the user gets them."""
        return states

    def _overlaps(self, patterns: Array, states: Array) -> Array:
        """With shape (pattern, cue), for patterns as rows."""
        return patterns @ states / self.n

    @property
    def _size(self) -> int:
        """How many numbers a step reads."""
        return jax.tree.leaves(self)[0].size

    @property
    def _is_node_by_node(self) -> bool:
        """Whether its fields are no matrix products, so that cues share no work."""
        return False

    @property
    def _dtype(self) -> Any:
        return jax.tree.leaves(self)[0].dtype


def respond(drive: Array, states: Array, tie: Array | float = 0.0) -> Array:
    """The sign of the drive. One that is zero but for rounding keeps the state."""
    return jnp.where(jnp.abs(drive) <= tie, states, jnp.sign(drive))


# Updating nodes one by one, a block at a time, so that the work is matrix products.
#
# One product gives a block's fields before any of its nodes has moved. Each node's change is then
# passed on to the later ones, until nothing is new. That is exactly the trajectory of a plain loop.

_SIZE = 64


def in_blocks(order: Array) -> Array:
    """The last block's spare places name a node that does not exist."""
    n, size = len(order), min(_SIZE, len(order))
    return jnp.pad(order, (0, -n % size), constant_values=n).reshape(-1, size)


def rows_at(array: Array, nodes: Array) -> Array:
    """Zeros for a node that does not exist."""
    return jnp.take(array, nodes, axis=0, fill_value=0)


def settled(drive: Array, earlier: Array, old: Array, tie: Array | float = 0.0) -> Array:
    """A block's new states. `earlier` couples each node to those before it in the block."""

    def passed_on(guesses: tuple[Array, Array]) -> tuple[Array, Array]:
        return guesses[1], respond(drive + earlier @ (guesses[1] - old), old, tie)

    first = old, respond(drive, old, tie)
    return iterate(passed_on, first, lambda pair: jnp.all(pair[0] == pair[1]), len(old))[0][1]


# Memories that are a matrix of couplings.
#
# Both ways of updating the nodes one by one follow exactly the trajectory of a plain loop.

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

    def _energy(self, states: Array) -> Array:
        shown = self._shown(states)
        return -jnp.mean(shown * (self.couplings @ shown), axis=0) / 2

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
