"""Newton's method with a penalty.

A kink is smoothed, and the smoothing is narrowed stage by stage. The minimum moves almost in a
straight line as it narrows. That line starts each stage, and at the end it leads to no smoothing.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.fit import Status, first_status
from jaxcap.core.norms import norm, or_one, unit_length, wide_norm
from jaxcap.core.precision import epsilon, tolerance
from jaxcap.numerics.least_squares import noise_floor
from jaxcap.numerics.linalg import shortest_solver, svd
from jaxcap.objectives import narrowest
from jaxcap.solvers.smooth import finish
from jaxcap.solvers.smooth.landscape import (
    MOST_STALLS,
    NARROWING,
    Bracket,
    Landscape,
    Penalised,
    accuracy,
    damped_solve,
    hides_curvature,
    least_damping,
    line_search,
    nudge,
    slope_rounding,
)

_WIDEST = 0.5
_FIRST_REACH = 10.0  # a line search starts where the fields change by about this at most
_FREE_DAMPING = 0.01


class State(NamedTuple):
    unit: Array
    width: Array  # of the smoothing; 0 until a kink is met
    drift: Array  # the derivative of the minimum in the width
    stalls: Array
    status: Array


class _Direction(NamedTuple):
    way: Array
    drift: Array
    slope: Array  # of the loss along `way`
    is_noise: Array  # the slope is below its rounding
    is_hidden: Array  # the curvature along `way` is below the Hessian's rounding
    is_slack: Array  # so is that along some other direction, in which the weights may be wrong
    is_saddle: Array  # the loss clearly curves downwards in some direction
    is_misleading: Array  # the curvature changes within the step, so its length tells nothing
    is_curved: Array  # for each pattern, whether it feels a curvature


def init(landscape: Penalised, unit: Array) -> State:
    zeros = jnp.zeros_like(unit)
    return State(unit, zeros[0], zeros, jnp.int32(0), jnp.int32(Status.MAX_STEPS))


def step(landscape: Penalised, state: State) -> State:
    unit, width = state.unit, state.width
    direction = _direction(landscape, unit, width)
    way = direction.way
    search = _line_search(landscape, unit, direction, width)

    change, size = landscape.largest(landscape.rows @ way), landscape.largest(landscape.rows @ unit)
    is_close = (change <= tolerance(unit) * (1 + size)) & (
        norm(way[:-1]) <= tolerance(unit) * norm(unit[:-1])
    )
    is_close &= ~direction.is_misleading
    is_stuck = (width > 0) & (search.length * change <= epsilon(unit) * size)
    stalls = jnp.where(direction.is_noise | direction.is_hidden | is_stuck, state.stalls + 1, 0)
    least = last_width(landscape, unit, direction.drift * (landscape.decay > 0))
    is_last_stage = width <= 2 * least
    has_settled = is_close | (stalls >= MOST_STALLS) | ~is_last_stage & (change < width / 10)

    meets_kink = (
        (width == 0) & ~has_settled & ~direction.is_noise & (not landscape.potential.is_log)
    )
    meets_kink &= ~search.is_level | ~direction.is_curved.any()
    narrower = jnp.maximum(width / NARROWING, least)
    next_width = jnp.where(has_settled & ~is_last_stage, narrower, width)
    moved = unit + jnp.where(is_close, 1, search.length) * way
    moved += (next_width - width) * direction.drift
    lengths = norm(landscape.rows, axis=0)
    moved += (is_close & direction.is_saddle) * (lengths > 0) * nudge(unit) / or_one(lengths)

    is_finite = jnp.isfinite(moved).all()
    status = first_status(
        (~is_finite, Status.NON_FINITE),
        (jnp.isinf(search.high) & ~search.is_level & ~direction.is_noise, Status.UNBOUNDED),
        (~(has_settled & is_last_stage) | direction.is_saddle, Status.MAX_STEPS),
        (~_is_precise(landscape, unit, direction, width), Status.IMPRECISE),
    )
    return State(
        jnp.where(is_finite, moved, unit),
        jnp.where(meets_kink, _WIDEST, next_width),
        jnp.where(is_finite, direction.drift, 0),
        stalls * ~has_settled,
        status,
    )


def last_width(landscape: Landscape, unit: Array, drift: Array) -> Array:
    """Narrow enough to tell the fields apart, and to have moved the weights only a little."""
    spread = landscape.largest(landscape.rows[:, :-1] @ unit[:-1])
    # At this width the drift would have moved the weights by their own length.
    reach = norm(unit[:-1]) / jnp.maximum(norm(drift[:-1]), epsilon(unit))
    scale = jnp.minimum(jnp.minimum(spread / 20, reach / 4), 0.5)
    return jnp.maximum(narrowest(unit) * scale, 30 * epsilon(unit))


def _direction(landscape: Penalised, unit: Array, width: Array) -> _Direction:
    rows, stiffness = landscape.rows, landscape.decay * landscape.is_weight
    (slopes, curvatures), (widening, _) = jax.jvp(
        lambda width: landscape.slopes(rows @ unit, width), (width,), (jnp.ones_like(width),)
    )
    gradient, _ = landscape.gradient(unit, slopes)
    hessian = (rows.T * curvatures) @ rows + jnp.diag(stiffness)

    # Where there is no penalty a kinked loss can be straight. There a slope made of rounding must
    # not be followed, and a real one needs a damping, which fades with it.
    is_free, squares = stiffness == 0, landscape.counts @ rows**2
    rounding = landscape.rounding(unit, (slopes, curvatures), width)
    is_rounding = (width > 0) & (jnp.abs(gradient) < rounding)
    is_rounding &= (landscape.decay == 0) | ~curvatures.any()
    gradient = jnp.where(is_free & is_rounding, 0, gradient)
    steepness = norm(is_free * gradient / jnp.sqrt(or_one(squares * landscape.counts.sum())))
    least = least_damping(hessian)
    damping = least + is_free * _FREE_DAMPING * steepness * squares

    # A gradient of rounding's size shows whether a wrong weight would be felt at all.
    probe = rounding * jnp.sin(jnp.arange(len(unit), dtype=unit.dtype) ** 2 + 1)
    targets = -jnp.column_stack([gradient, widening @ rows, probe])
    factor, solution = damped_solve(hessian, damping, targets)
    way, drift, slack = solution.T
    slope = gradient @ way
    is_noise = -slope <= slope_rounding(landscape, unit, way, (slopes, curvatures), width)
    is_hidden = hides_curvature(~is_free * least, factor, way, slope)
    is_saddle = jnp.any(curvatures < 0) & (factor > epsilon(unit) ** -0.5)
    is_slack = hides_curvature(~is_free * least, factor, slack, probe @ slack)
    # Smoothing makes any Hessian stiff, which is harmless while the penalty outweighs rounding.
    noise = epsilon(unit) * norm(slopes * norm(rows))
    is_slack &= (width == 0) | (noise > accuracy(unit) * landscape.decay * norm(unit[:-1]))
    rates = rows @ way
    missed = (landscape.slopes(rows @ unit + rates, width)[1] - curvatures) * rates * norm(rows)
    is_misleading = norm(missed) > accuracy(unit) * landscape.decay * norm(unit[:-1])
    is_misleading &= (landscape.decay > 0) & (not landscape.potential.is_log)
    return _Direction(
        way, drift, slope, is_noise, is_hidden, is_slack, is_saddle, is_misleading, curvatures != 0
    )


def _line_search(landscape: Penalised, unit: Array, direction: _Direction, width: Array) -> Bracket:
    way = direction.way
    gamma, rates = landscape.rows @ unit, landscape.rows @ way

    def slope(t: Array) -> Array:
        of_penalty = landscape.decay * (unit + t * way)[:-1] @ way[:-1]
        return landscape.slopes(gamma + t * rates, width)[0] @ rates + of_penalty

    reach = (_FIRST_REACH + landscape.largest(gamma)) / or_one(landscape.largest(rates))
    longest = jnp.where(direction.is_noise, jnp.minimum(1, reach), jnp.inf)
    return line_search(slope, direction.slope, jnp.minimum(1, reach), longest)


def _is_precise(landscape: Penalised, unit: Array, direction: _Direction, width: Array) -> Array:
    """Once only rounding drives the steps, their size is the error that remains."""
    way, allowed = direction.way, accuracy(unit)
    is_settled = norm(way[:-1]) <= allowed * norm(unit[:-1])
    is_doubtful = direction.is_hidden | direction.is_slack | direction.is_misleading
    size = 1 + landscape.largest(landscape.rows @ unit)
    # With no penalty the minimum may be a whole region, within which a step is no error.
    change = landscape.largest(direction.is_curved * (landscape.rows @ way))
    fields_hold = (change <= allowed * size) | (width > 0)
    is_negligible = landscape.is_negligible(unit, landscape.slopes(landscape.rows @ unit, width)[0])
    return jnp.where(landscape.decay > 0, is_settled & ~is_doubtful, fields_hold) | is_negligible


_PIVOTS_PER_INPUT = 30


class Whitening(NamedTuple):
    """A unit is `basis @ coordinates`, and its coordinates are `inverse @ unit`."""

    basis: Array
    inverse: Array


def coordinates(landscape: Penalised) -> Whitening:
    """Whitened ones if there is no penalty. They span only the patterns, so w is the shortest."""
    identity = jnp.eye(landscape.rows.shape[1], dtype=landscape.rows.dtype)

    def whitened() -> Whitening:
        x = landscape.rows[:, :-1] * landscape.mask[:, None]
        scales = or_one(wide_norm(x, axis=0))
        _, values, vt = svd(x / scales)
        values = jnp.where(values > noise_floor(values), values, 0)
        directions = (values > 0)[:, None] * vt * scales
        basis = shortest_solver(directions) * (values > 0) / or_one(values)
        inverse = values[:, None] * directions
        rest = (0, len(identity) - len(values))
        return Whitening(
            jnp.pad(basis, ((0, 1), rest)).at[-1, -1].set(1),
            jnp.pad(inverse, (rest, (0, 1))).at[-1, -1].set(1),
        )

    return lax.cond(landscape.decay == 0, whitened, lambda: Whitening(identity, identity))


def can_run_away(landscape: Penalised, is_wanted: Array) -> Array:
    """Whether a change that costs nothing raises some pattern's field and lowers none.

    Then a V that keeps falling has no minimum: the data is separable or quasi-separable.

    References:
        Albert and Anderson, Biometrika 71, 1 (1984).
    """
    rows = landscape.rows * landscape.mask[:, None]

    # Projected on the cone of changes that lower no field, Σ row is zero unless there is such a
    # change. The projection is the shortest Σ s · row with every s ≥ 1.
    rows = unit_length(rows / or_one(wide_norm(rows, axis=0)))
    ones = jnp.ones_like(rows[:, 0])
    problem = finish.Problem(rows, ones, jnp.inf * ones, 0.0)
    cap = _PIVOTS_PER_INPUT * min(rows.shape) * (is_wanted & (landscape.decay == 0))
    change = finish.solve(problem, finish.init(problem), cap)[0].weights
    rises = rows @ change
    is_proof = rises.min() >= -tolerance(rows) * rises.max()
    is_proof &= rises.max() > epsilon(rows) ** 0.5 * norm(change)
    return is_wanted & is_proof & (landscape.decay == 0)
