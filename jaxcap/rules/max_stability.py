"""The perceptron of optimal stability: the exact hard margin."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcap.core.checks import optional, step_count, weight_signs
from jaxcap.core.fit import Fit, Status, first_status
from jaxcap.core.implicit import differentiated_as
from jaxcap.core.least_squares import least_squares
from jaxcap.core.linalg import epsilon, norm, or_one
from jaxcap.core.margin import dual
from jaxcap.core.margin.ascent import least_negative
from jaxcap.core.margin.bounds import duality_gap
from jaxcap.core.patterns import Patterns
from jaxcap.core.rule import fast_path, rule


@rule(signs=optional(weight_signs), max_steps=optional(step_count))
def max_stability(
    patterns: Patterns, key: Array, *, signs: Any = None, max_steps: Any = None
) -> Fit:
    """The unit-length weights that maximise the least stability, min y (w·x + b).

    `OK` means that the duality gap has closed: the stability is within 1.5e-8 of the optimum,
    relatively, or 3e-4 in float32. `NOT_SEPARABLE` rests on a proof, and comes with a local
    optimum of the least stability, which is then not positive. `MAX_STEPS` proves nothing.

    Args:
        signs: +1, −1 or 0 (free) for each weight, or one value for all: Dale's law.
        max_steps: the cap on pivots; by default it grows with the size of the set.

    >>> x, y = [[100], [101]], [-1, 1]
    >>> jaxcap.stabilities(jaxcap.rules.max_stability(x, y, fit_bias=True), x, y)
    Array([0.5, 0.5], dtype=float32)

    References: Gardner, J. Phys. A 21, 257 (1988); Goldfarb and Idnani,
    Math. Program. 27, 1 (1983).
    """
    scaled, restore = lax.stop_gradient(patterns).rescaled()
    signs = lax.stop_gradient(patterns.signs(signs))
    _, fit, tight = _solve(scaled, signs, dual.start(scaled), max_steps)
    fit = restore(fit)
    side = jnp.where(fit.status == Status.NOT_SEPARABLE, -1, 1)
    weights, bias = differentiated_as(_on_support, (fit.weights, fit.bias), patterns, tight, side)
    return dataclasses.replace(fit, weights=weights, bias=bias)


def _solve(
    patterns: Patterns, signs: Any, state: dual.State, max_steps: Any
) -> tuple[dual.State, Fit, Array]:
    cap = dual.pivot_cap(patterns) if max_steps is None else max_steps
    state, steps = dual.solve(patterns, signs, state, cap)
    gap = dual.certify(patterns, signs, state)
    is_optimal = gap.is_closed(epsilon(gap.lower) ** 0.5)
    is_impossible = gap.is_impossible & ~is_optimal

    def beyond_capacity() -> tuple[Array, ...]:
        weights, tight, more = least_negative(patterns, signs, cap * is_impossible)
        best = duality_gap(patterns, weights, gap.certificate, signs)
        return best.weights, best.bias, tight, steps + more

    def within_capacity() -> tuple[Array, ...]:
        return gap.weights, gap.bias, dual.tight_constraints(patterns, state), steps

    weights, bias, tight, total = lax.cond(is_impossible, beyond_capacity, within_capacity)
    status = first_status((is_impossible, Status.NOT_SEPARABLE), (~is_optimal, Status.MAX_STEPS))
    return state, Fit(weights, bias, status, total), tight


def _on_support(patterns: Patterns, tight: Array, side: Array) -> tuple[Array, Array]:
    """The optimum is the pseudo-inverse of its support patterns, and moves as that does."""
    is_support, is_clamped = jnp.split(tight, [len(patterns.y)])
    data = Patterns(patterns.x * ~is_clamped, patterns.y * is_support, patterns.fit_bias).centred()
    weights = least_squares(data.x, data.y).weights
    scale = side / or_one(norm(weights))
    return scale * weights, scale * data.bias(weights)


@fast_path(max_stability)
def _all_loads(
    patterns: Patterns, key: Array, loads: np.ndarray, *, signs: Any, max_steps: Any
) -> tuple[Fit, Array]:
    scaled, restore = patterns.rescaled()

    def extend(state: dual.State, rows: Any) -> tuple[dual.State, Fit]:
        state, fit, _ = _solve(scaled.first(rows), patterns.signs(signs), state, max_steps)
        return state, restore(fit)

    _, fits = lax.scan(extend, dual.start(scaled), loads)
    return fits, fits.status != Status.MAX_STEPS
