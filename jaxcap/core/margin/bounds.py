"""Both sides of the duality gap, computed from the patterns alone.

Any weights bound the optimal stability from below. Any convex combination of the y·x bounds it
from above by its length; with a threshold, each class must carry half of the weight. `signs` is
None, or holds +1, −1 or 0 (free) for each weight.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxcap.core.linalg import epsilon, norm, or_one
from jaxcap.core.patterns import Patterns


class Gap(NamedTuple):
    weights: Array  # of unit length
    bias: Array
    certificate: Array
    lower: Array
    upper: Array
    rounding: Array  # of a stability
    is_impossible: Array  # the certificate's sum vanishes, so no weights store the set

    def is_closed(self, tolerance: Any) -> Array:
        width = self.upper - self.lower
        return (self.lower > self.rounding) & (width <= tolerance * self.upper + self.rounding)


def weakest_pair(patterns: Patterns, fields: Array) -> Array:
    """The rows of the least aligned field in each class. With no threshold, one row twice.

    The mean of the two rows' y·x does not feel the threshold, which so drops out of the problem.
    """
    if not patterns.fit_bias:
        return jnp.repeat(jnp.where(patterns.mask, fields, jnp.inf).argmin(), 2)
    classes = jnp.stack([patterns.y > 0, patterns.y < 0])
    return jnp.where(classes, fields, jnp.inf).argmin(axis=1)


def is_trivial(patterns: Patterns) -> Array:
    """There are no patterns, or a threshold alone stores them."""
    if patterns.fit_bias:
        return ~(jnp.any(patterns.y > 0) & jnp.any(patterns.y < 0))
    return ~patterns.mask.any()


def duality_gap(patterns: Patterns, weights: Array, strengths: Array, signs: Any = None) -> Gap:
    """What some weights, with their best threshold, and some embedding strengths prove."""
    if signs is not None:
        weights = jnp.where(signs * weights < 0, 0, weights)
    weights /= or_one(norm(weights))
    fields = patterns.aligned_fields(weights)
    above, below = fields[weakest_pair(patterns, fields)]
    sizes = jnp.abs(patterns.x)
    rounding = 8 * epsilon(weights) * jnp.max(patterns.mask * (sizes @ jnp.abs(weights)))

    certificate = _convex(patterns, strengths)
    excess = patterns.hebbian(certificate)[0]
    if signs is not None:
        excess = jnp.where(signs * excess < 0, 0, excess)
    is_convex = certificate.sum() > 0.75
    # Column by column, so that no choice of units can hide what is left.
    vanishes = jnp.all(jnp.abs(excess) <= epsilon(weights) ** 0.8 * (certificate @ sizes))

    trivial = is_trivial(patterns)
    return Gap(
        jnp.where(trivial, 0, weights),
        jnp.where(trivial, jnp.sign(patterns.y.sum()), (below - above) / 2),
        certificate,
        jnp.where(trivial, jnp.finfo(fields.dtype).max, (above + below) / 2),
        jnp.where(is_convex & ~trivial, norm(excess), jnp.finfo(fields.dtype).max),
        rounding,
        is_convex & vanishes & ~trivial,
    )


def _convex(patterns: Patterns, strengths: Array) -> Array:
    strengths = jnp.maximum(strengths, 0) * patterns.mask
    if not patterns.fit_bias:
        return strengths / or_one(strengths.sum())
    is_above = patterns.y > 0
    totals = jnp.where(is_above, jnp.sum(strengths * is_above), jnp.sum(strengths * ~is_above))
    return strengths / or_one(2 * totals)
