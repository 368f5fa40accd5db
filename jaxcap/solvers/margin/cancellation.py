"""Whether convex weights make the y·x cancel, which proves that no weights store the set.

The standard is the same in both widths: each column cancels to about 1e-12 of its own terms, so
that no choice of units can hide what is left. In float32 that takes two floats for each weight.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.norms import or_one
from jaxcap.core.patterns import Patterns
from jaxcap.numerics.iterate import iterate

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
