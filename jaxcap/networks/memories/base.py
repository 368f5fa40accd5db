"""What the dynamics need from a memory. States have shape (node, cue)."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxcap.core.types import ArrayLike, PyTree
from jaxcap.networks._states import Cues, as_cues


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
