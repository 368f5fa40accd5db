"""Both sides of the duality gap, computed from the patterns alone.

Any weights bound the optimal stability from below. Any convex combination of the y·x bounds it
from above by its length; with a threshold, each class must carry half of the weight. `signs` is
None, or holds +1, −1 or 0 (free) for each weight.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxcap.core.norms import norm, or_one
from jaxcap.core.patterns import Patterns
from jaxcap.core.precision import epsilon, tolerance
from jaxcap.core.types import Scalar
from jaxcap.solvers.margin.cancellation import Correction, cancels, unabsorbed

# A stability this close to κ counts as reaching it, so that exact ties do.
_TIE = 4e-11


class Gap(NamedTuple):
    weights: Array  # of unit length
    bias: Array
    certificate: Array
    lower: Array
    upper: Array
    rounding: Array  # of a stability
    upper_rounding: Array
    is_impossible: Array  # the certificate's sum vanishes, so no weights store the set

    @property
    def is_stored(self) -> Array:
        return self.lower > self.rounding

    @property
    def is_optimal(self) -> Array:
        return self.is_closed(epsilon(self.lower) ** 0.5)

    def is_closed(self, tolerance: Scalar) -> Array:
        """The bounds meet within the tolerance. Rounding may excuse a hundredth, and no more."""
        excused = jnp.minimum(self.rounding, self.upper / 100)
        is_sharp = self.lower > 12 * self.rounding
        return is_sharp & (self.upper - self.lower <= tolerance * self.upper + excused)

    def reaches(self, kappa: Scalar) -> Array:
        return self.lower - self.rounding > kappa * (1 - _TIE)

    def rules_out(self, kappa: Scalar) -> Array:
        return self.is_impossible | (self.upper + self.upper_rounding < kappa)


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


def silenced(patterns: Patterns, weights: Array, signs: Array | None, is_held: Array) -> Array:
    """Exact zeros for the weights that their signs hold, and for those that rest there anyway."""
    if signs is None:
        return weights
    fields = patterns.aligned_fields(weights)
    level = jnp.abs(fields[weakest_pair(patterns, fields)].mean())
    effects = jnp.abs(weights) * jnp.max(jnp.abs(patterns.x) * patterns.mask[:, None], axis=0)
    is_faint = effects <= tolerance(weights) * level
    return jnp.where((signs != 0) & (is_held | is_faint | (signs * weights < 0)), 0, weights)


def duality_gap(
    patterns: Patterns,
    weights: Array,
    strengths: Array,
    signs: Array | None = None,
    correct: Correction | None = None,
) -> Gap:
    """What some weights, with their best threshold, and some embedding strengths prove."""
    if signs is not None:
        weights = jnp.where(signs * weights < 0, 0, weights)
    weights /= or_one(norm(weights))
    fields = patterns.aligned_fields(weights)
    above, below = fields[weakest_pair(patterns, fields)]
    sizes = jnp.abs(patterns.x)
    rounding = 8 * epsilon(weights) * jnp.max(patterns.mask * (sizes @ jnp.abs(weights)))

    certificate = _convex(patterns, strengths)
    excess = unabsorbed(patterns.hebbian(certificate)[0], signs)
    is_convex = certificate.sum() > 0.75

    trivial = is_trivial(patterns)
    return Gap(
        jnp.where(trivial, 0, weights),
        jnp.where(trivial, jnp.sign(patterns.y.sum()), (below - above) / 2),
        certificate,
        jnp.where(trivial, jnp.finfo(fields.dtype).max, (above + below) / 2),
        jnp.where(is_convex & ~trivial, norm(excess), jnp.finfo(fields.dtype).max),
        jnp.where(trivial, 0, rounding),
        4 * epsilon(weights) * norm(certificate @ sizes),
        is_convex & cancels(patterns, certificate, signs, correct) & ~trivial,
    )


def _convex(patterns: Patterns, strengths: Array) -> Array:
    strengths = jnp.maximum(strengths, 0) * patterns.mask
    if not patterns.fit_bias:
        return strengths / or_one(strengths.sum())
    is_above = patterns.y > 0
    totals = jnp.where(is_above, jnp.sum(strengths * is_above), jnp.sum(strengths * ~is_above))
    return strengths / or_one(2 * totals)
