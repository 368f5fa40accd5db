"""Hebb's rule."""

import jax.numpy as jnp
from jax import Array

from jaxcap.core.fit import Fit
from jaxcap.core.linalg import or_one
from jaxcap.core.patterns import Patterns
from jaxcap.core.rule import fast_path, rule
from jaxcap.rules._all_loads import vmap_over_loads


@rule()
def hebb(patterns: Patterns, key: Array) -> Fit:
    """Add up the patterns, each with the sign of its label: w = Σ y x.

    With `fit_bias` the labels are centred first, so that w points from one class's mean to the
    other's, and the boundary lies half-way between the two.

    >>> jaxcap.rules.hebb([[1, 1], [1, -1]], [1, -1]).weights
    Array([0., 2.], dtype=float32)

    Reference: Hebb, The Organization of Behavior (1949).
    """
    x, y = patterns.x, patterns.y
    if not patterns.fit_bias:
        return Fit(y @ x)
    classes = jnp.stack([y > 0, y < 0]).astype(x.dtype)
    sizes = classes.sum(axis=1)
    above, below = classes @ x / or_one(sizes)[:, None]
    weights = 2 * sizes.prod() / or_one(patterns.count) * (above - below)
    return Fit(weights, jnp.where(sizes.all(), -weights @ (above + below) / 2, patterns.mean(y)))


fast_path(hebb)(vmap_over_loads(hebb))
