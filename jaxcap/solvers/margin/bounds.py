"""Bounds on the margin: the frame in which they hold, certificates, and the duality gap."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.norms import norm, or_one, power_of_two
from jaxcap.core.patterns import Patterns
from jaxcap.core.precision import epsilon, tolerance
from jaxcap.core.types import Scalar
from jaxcap.numerics.iterate import iterate
from jaxcap.numerics.span import Span, span_of

# Whether convex weights make the y·x cancel, which proves that no weights store the set.
#
# The standard is the same in both widths: each column cancels to about 1e-12 of its own terms, so
# that no choice of units can hide what is left. In float32 that takes two floats for each weight.

# From what is left of Σ y·x, with Σ y appended, to a change of the weights that about removes it.
Correction = Callable[[Array], Array]

_WIDE_TOLERANCE, _NARROW_TOLERANCE = 3e-13, 1e-12
_ROUNDS = 8


class _Attempt(NamedTuple):
    """The convex weights are `high + low`."""

    high: Array
    low: Array
    is_proved: Array


def unabsorbed(excess: Array, signs: Array | None) -> Array:
    """A sum against a weight's sign is as good as zero, since that weight cannot follow it."""
    return excess if signs is None else jnp.where(signs * excess < 0, 0, excess)


def cancels(
    patterns: Patterns, certificate: Array, signs: Array | None, correct: Correction | None
) -> Array:
    """Whether the certificate, or one that `correct` leads to, is a proof."""
    excess = unabsorbed(patterns.hebbian(certificate)[0], signs)
    sizes = certificate @ jnp.abs(patterns.x)
    if patterns.x.dtype == jnp.float64:
        return jnp.all(jnp.abs(excess) <= _WIDE_TOLERANCE * sizes)

    rows = patterns.y[:, None] * jnp.pad(
        patterns.x, ((0, 0), (0, 1)), constant_values=float(patterns.fit_bias)
    )
    signs = None if signs is None else jnp.pad(signs, (0, 1))

    def refine(attempt: _Attempt) -> _Attempt:
        high, low, _ = attempt
        left = unabsorbed(_exact_product(high, rows) + low @ rows, signs)
        is_proved = jnp.all(jnp.abs(left) <= _NARROW_TOLERANCE * (high @ jnp.abs(rows)))
        low += 0 if correct is None else correct(left)
        total = _leading(high + low, 22)
        is_kept = patterns.mask & (total > 1e-11 * total.max())
        return _Attempt(total * is_kept, (high - total + low) * is_kept, is_proved & high.any())

    is_near = jnp.abs(excess).max() <= 1e-3 * sizes.max()
    start = _Attempt(certificate, jnp.zeros_like(certificate), jnp.array(False))
    rounds = is_near * (1 if correct is None else _ROUNDS)
    return iterate(refine, start, lambda attempt: attempt.is_proved, rounds)[0].is_proved


def _leading(values: Array, bits: int) -> Array:
    return lax.reduce_precision(values, exponent_bits=8, mantissa_bits=bits - 1)


def _exact_product(vector: Array, rows: Array) -> Array:
    """vector @ rows in float32, with an error of about 1e-14 of the terms."""
    # Numbers of 12 bits multiply without rounding, and multiples of `unit` add without it.
    halves = [jnp.stack([_leading(a, 12), a - _leading(a, 12)]) for a in (vector, rows)]
    terms = halves[0][:, None, :, None] * halves[1]
    bound = or_one(jnp.abs(vector) @ jnp.abs(rows))
    unit = jnp.ldexp(jnp.ones_like(bound), jnp.frexp(bound)[1] - 22)
    total = jnp.zeros_like(bound)
    for _ in range(2):
        whole = jnp.round(terms / unit)
        total, terms = total + whole.sum(axis=(0, 1, 2)) * unit, terms - whole * unit
        unit *= 2.0 ** (len(rows).bit_length() - 22)  # the remainders are below half a unit each
    return total + terms.sum(axis=(0, 1, 2))


# Both sides of the duality gap, computed from the patterns alone.
#
# Any weights bound the optimal stability from below. Any convex combination of the y·x bounds it
# from above by its length; with a threshold, each class must carry half of the weight. `signs` is
# None, or holds +1, −1 or 0 (free) for each weight.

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


# Raw patterns made fit for the solver, and the way back.
#
# Shifts and scales here round nothing, so a proof in the frame is a proof for the raw patterns.


class Frame(NamedTuple):
    """`scaled` is (raw − origin) / scale. Wide patterns are then taken in their span."""

    scaled: Patterns
    origin: Array
    scale: Array
    span: Span
    patterns: Patterns  # what the solver sees: `scaled`, in that span
    is_faithful: Array  # no column has become too small to compute with

    @classmethod
    def around(cls, raw: Patterns, may_rotate: bool, by_column: Array | bool = False) -> "Frame":
        """A scale `by_column` keeps what can be stored, but not the margins."""
        origin = _exact_origin(raw) if raw.fit_bias else jnp.zeros_like(raw.x[0])
        x = jnp.where(raw.mask[:, None], raw.x - origin, 0)
        sizes = jnp.abs(x).max(axis=0)
        scale = power_of_two(jnp.where(by_column, sizes, sizes.max()))
        scaled = dataclasses.replace(raw, x=x / scale)
        is_faithful = jnp.all((sizes == 0) | (sizes / scale > jnp.finfo(x.dtype).tiny ** 0.5))
        # One more axis than rows leaves a direction in which every field is zero.
        span = span_of(jnp.pad(scaled.x, ((0, 1), (0, 0)))) if may_rotate else Span(None)
        patterns = dataclasses.replace(raw, x=span.project(scaled.x))
        return cls(scaled, origin, scale, span, patterns, is_faithful)

    def checked(self, patterns: Patterns, gap: Gap) -> Gap:
        """What a gap on some of the frame's patterns proves about the same rows of `scaled`."""
        if self.span.basis is not None:
            scaled = self.scaled.only(patterns.mask)
            gap = duality_gap(scaled, self.span.expand(gap.weights), gap.certificate)
        return gap._replace(is_impossible=gap.is_impossible & self.is_faithful)


def _exact_origin(patterns: Patterns) -> Array:
    """Numbers within a factor 2 subtract exactly. A column that spreads more needs no shift."""
    first = patterns.x[patterns.mask.argmax()]
    is_close = 2 * jnp.abs(patterns.x - first) <= jnp.abs(first)
    return jnp.where(jnp.all(is_close | ~patterns.mask[:, None], axis=0), first, 0)
