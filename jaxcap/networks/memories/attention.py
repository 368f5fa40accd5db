"""Softmax memories, which are also called modern Hopfield networks."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.core.checks import choice, positive, warn
from jaxcap.core.precision import standard_arithmetic, tolerance
from jaxcap.core.tables import as_inputs
from jaxcap.core.types import ArrayLike, Scalar, is_traced, pytree
from jaxcap.networks._states import Cues, as_cues, flattened, signed_if_boolean
from jaxcap.networks.memories.base import Memory, Update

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

    def _blend(self, states: Array, is_known: Array | None = None) -> Array:
        """The patterns, weighted by their similarity to the states on the known nodes."""
        # Distances are taken from one of the patterns, so that an offset does not round them away.
        origin = self.by_distance * self.patterns[0]
        rows, states = self.patterns - origin, states - origin[:, None]
        known = jnp.ones_like(states[:, :1]) if is_known is None else is_known.astype(states.dtype)
        scores = rows @ (states * known) - self.by_distance * (rows**2 @ known) / 2
        if self.is_stored is not None:
            scores = jnp.where(self.is_stored[:, None], scores, -jnp.inf)
        beta = jnp.minimum(self.beta, jnp.finfo(scores.dtype).max).astype(scores.dtype)
        return self.patterns.T @ jax.nn.softmax(beta * (scores - scores.max(axis=0)), axis=0)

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
