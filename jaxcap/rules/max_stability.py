"""The perceptron of optimal stability: the exact hard margin."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.checks import optional, step_count, weight_signs
from jaxcap.core.fit import Fit, Status, first_status
from jaxcap.core.norms import norm, or_one
from jaxcap.core.patterns import Patterns
from jaxcap.core.precision import epsilon, target
from jaxcap.core.types import ArrayLike, Count
from jaxcap.numerics.iterate import differentiated_as
from jaxcap.numerics.least_squares import solve_least_squares
from jaxcap.numerics.nested import Loads
from jaxcap.rules._contract import rule
from jaxcap.rules._rule import LEFT_OUT, declare
from jaxcap.solvers import margin
from jaxcap.solvers.margin.bounds import Gap
from jaxcap.solvers.margin.dual import least_negative
from jaxcap.theory.by_rule import Theory, optimal_curve


class _Optimum(NamedTuple):
    fit: Fit
    tight: Array  # the active constraints: the patterns, then the weights' signs
    start: margin.Start | None


@rule(signs=optional(weight_signs), max_steps=optional(step_count))
def max_stability(
    patterns: Patterns,
    key: Array,
    *,
    signs: ArrayLike | None = None,
    max_steps: Count | None = None,
) -> Fit:
    """The maximum-margin perceptron, also called the perceptron of optimal stability.

    It finds the weights of unit length that maximise the minimum stability, min y (w·x + b).

    Args:
        signs: sign constraints (Dale's law): +1, −1 or 0 (free) for each weight, or one value for
            all. A weight whose constraint is active is exactly 0.
        max_steps: the maximum number of solver steps; by default it grows with the size of the set.

    Returns:
        A `Fit`. `OK` means that the duality gap has closed: the stability is optimal to a relative
        error of 1.5e-8 (3e-4 in float32), plus the rounding error of a field, which is at most a
        hundredth. `NOT_SEPARABLE` is proved as strictly as in `separability`, in both float32 and
        float64. It comes with a local optimum of the minimum stability, which is then not positive.
        `MAX_STEPS` and `IMPRECISE` prove nothing: the solver ran out of steps or of precision.

    >>> x, y = [[100], [101]], [-1, 1]
    >>> jaxcap.stabilities(jaxcap.rules.max_stability(x, y, fit_bias=True), x, y)
    array([0.5, 0.5])

    References:
        Gardner, J. Phys. A 21, 257 (1988).
        Goldfarb and Idnani, Math. Program. 27, 1 (1983).
        Mehrotra, SIAM J. Optim. 2, 575 (1992).
    """
    return _fit(patterns, key, signs=signs, max_steps=max_steps)


def _fit(
    patterns: Patterns,
    key: Array,
    *,
    signs: ArrayLike | None,
    max_steps: Count | None,
    is_first_attempt: bool = False,
) -> Fit:
    frame = margin.Frame.around(lax.stop_gradient(patterns), may_rotate=signs is None)
    constraints = lax.stop_gradient(patterns.signs(signs))
    fit, tight, _ = _optimum(frame, frame.patterns, constraints, max_steps, None, is_first_attempt)
    side = jnp.where(fit.status == Status.NOT_SEPARABLE, -1, 1)
    rows = len(patterns.y)
    is_held = False if signs is None else tight[rows:]
    weights, bias = differentiated_as(
        _on_support, (fit.weights, fit.bias), patterns, tight[:rows], jnp.asarray(is_held), side
    )
    return dataclasses.replace(fit, weights=weights, bias=bias)


def _optimum(
    frame: margin.Frame,
    patterns: Patterns,
    signs: Array | None,
    max_steps: Count | None,
    start: margin.Start | None,
    is_first_attempt: bool = False,
) -> _Optimum:
    """For some of the frame's patterns, as a fit to the raw ones.

    A first attempt is for sets that can be stored, and that the solver's first method settles.
    """
    solution = margin.solve(
        patterns, signs, max_steps=max_steps, start=start, one_method=is_first_attempt
    )
    gap = frame.checked(patterns, solution.gap)
    is_impossible = gap.is_impossible & ~gap.is_stored

    def beyond_capacity() -> tuple[Array, ...]:
        cap = margin.step_cap(patterns) if max_steps is None else max_steps
        weights, bias, tight, more = least_negative(patterns, signs, cap * is_impossible)
        return frame.span.expand(weights), bias, tight, solution.steps + more

    def within_capacity() -> tuple[Array, ...]:
        return gap.weights, gap.bias, solution.tight, solution.steps

    if is_first_attempt:
        weights, bias, tight, steps = within_capacity()
    else:
        weights, bias, tight, steps = lax.cond(is_impossible, beyond_capacity, within_capacity)
    status = first_status(
        (is_first_attempt & ~solution.gap.is_optimal, LEFT_OUT),
        (is_impossible, Status.NOT_SEPARABLE),
        (gap.is_optimal & _survives_the_shift(frame, gap), Status.OK),
        (solution.is_capped, Status.MAX_STEPS),
        (True, Status.IMPRECISE),
    )
    raw_bias = bias * frame.scale.max() - weights @ frame.origin
    bias = jnp.where(weights.any(), raw_bias, jnp.sign(bias))
    return _Optimum(Fit(weights, bias, status, steps), tight, solution.start)


def _survives_the_shift(frame: margin.Frame, gap: Gap) -> Array:
    """Far from the origin, the raw fields round more than those that the solver saw."""
    offset = jnp.abs(gap.weights) @ jnp.abs(frame.origin / frame.scale)
    return 100 * epsilon(offset) * offset <= gap.lower


def _on_support(
    patterns: Patterns, is_support: Array, is_held: Array, side: Array
) -> tuple[Array, Array]:
    """The optimum is the pseudo-inverse of its support patterns, and moves as that does."""
    data = dataclasses.replace(patterns, x=patterns.x * ~is_held).only(is_support).centred()
    weights = solve_least_squares(data.x, data.y).weights
    scale = side / or_one(norm(weights))
    return scale * weights, scale * data.bias(weights)


def _all_loads(
    patterns: Patterns,
    key: Array,
    loads: Loads,
    *,
    signs: ArrayLike | None,
    max_steps: Count | None,
) -> tuple[Fit, Array | None]:
    """On a CPU each load pivots on from the one before. An accelerator solves all side by side."""
    frame = margin.Frame.around(patterns.first(loads.rows[-1]), may_rotate=signs is None)

    def extend(start: margin.Start | None, rows: Array) -> tuple[margin.Start | None, Fit]:
        best = _optimum(frame, frame.patterns.first(rows), patterns.signs(signs), max_steps, start)
        return best.start, best.fit

    if not target().is_cpu:
        return jax.vmap(lambda rows: extend(None, rows)[1])(loads.rows), None
    fits = loads.scan(extend, margin.cold_start(frame.patterns))
    return fits, jnp.logical_or(fits.status == Status.OK, fits.status == Status.NOT_SEPARABLE)


declare(
    max_stability,
    all_loads=_all_loads,
    is_quick=True,
    first_attempt=functools.partial(_fit, is_first_attempt=True),
    theory=Theory(optimal_curve),
    ignores_zero_columns=True,
)
