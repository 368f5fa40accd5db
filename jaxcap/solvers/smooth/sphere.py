"""Newton's method on the sphere, which needs no rate and does not mind the scale of V.

If the line search meets a kink, V is smoothed, and the smoothing is then narrowed stage by stage,
so that hinges converge too.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxcap.core.fit import Status, first_status
from jaxcap.core.norms import norm, or_one
from jaxcap.core.precision import epsilon, tolerance
from jaxcap.objectives import narrowest
from jaxcap.solvers.smooth.landscape import (
    MOST_STALLS,
    NARROWING,
    Bracket,
    Sphere,
    accuracy,
    damped_solve,
    hides_curvature,
    least_damping,
    line_search,
    nudge,
    slope_rounding,
)

_WIDEST = 0.1
_LONGEST_STEP = 0.5
_ORDINARY_RATE = 30  # inputs of order 1 change a field by less than this many times the step


class State(NamedTuple):
    unit: Array
    width: Array  # of the smoothing; 0 until a kink is met
    stalls: Array
    status: Array


class _Direction(NamedTuple):
    way: Array
    is_saddle: Array  # the loss clearly curves downwards in some direction
    is_hidden: Array  # the curvature along `way` is below the Hessian's rounding
    has_soft_spot: Array  # so is that along some other direction, in which `way` then stops short


def init(landscape: Sphere, unit: Array) -> State:
    return State(unit, jnp.zeros_like(unit[0]), jnp.int32(0), jnp.int32(Status.MAX_STEPS))


def step(landscape: Sphere, state: State) -> State:
    unit, width = state.unit, state.width
    gamma = landscape.rows @ unit
    slopes, curvatures = landscape.slopes(gamma, width)
    scale = or_one(jnp.abs(slopes).max())
    derivatives = slopes / scale, curvatures / scale
    way, is_saddle, is_hidden, has_soft_spot = _direction(landscape, unit, *derivatives)
    rates = landscape.rows @ way
    slope = slopes @ rates
    search = _line_search(landscape, gamma, rates, way, width, slope)

    is_stalled = -slope / scale <= slope_rounding(landscape, unit, way, derivatives, width)
    is_stalled |= is_hidden & (norm(way) < accuracy(unit))
    is_imprecise = is_hidden | has_soft_spot | (norm(way) > accuracy(unit))
    if landscape.potential.is_log:
        # V is smooth, so only rounding can keep the line search from finding a level point.
        is_stalled |= ~search.is_level & (norm(way) < epsilon(unit) ** 0.5)
        is_imprecise |= jnp.abs(curvatures) @ jnp.abs(rates) > jnp.abs(slopes).sum() / 10
    stalls = jnp.where(is_stalled, state.stalls + 1, 0)
    # On inputs of a large scale, a tiny step of the weights can still be a long one for the fields.
    length = jnp.maximum(norm(way), landscape.largest(rates) / _ORDINARY_RATE)
    is_close = length < jnp.maximum(tolerance(unit), width / 30)
    has_settled = is_close | (stalls >= MOST_STALLS)
    is_last_stage, next_width = width <= narrowest(unit), width
    if not landscape.potential.is_log:
        narrower = jnp.maximum(width / NARROWING, narrowest(unit))
        next_width = jnp.where((width == 0) & ~search.is_level & ~has_settled, _WIDEST, width)
        next_width = jnp.where(has_settled & ~is_last_stage, narrower, next_width)

    is_finite = jnp.isfinite(way).all()
    status = first_status(
        (~is_finite, Status.NON_FINITE),
        (~(has_settled & is_last_stage) | is_saddle, Status.MAX_STEPS),
        (is_imprecise, Status.IMPRECISE),
    )
    moved = unit + jnp.where(is_close, 1, search.length) * way
    # Starting among the patterns, no step leaves their span, even where the minimum lies outside.
    moved += (has_settled & is_last_stage & is_saddle) * nudge(unit) * _is_felt(landscape)
    unit = jnp.where(is_finite, landscape.normalised(moved), unit)
    return State(unit, next_width, stalls * ~has_settled, status)


def _is_felt(landscape: Sphere) -> Array:
    """False for inputs that are zero in every pattern, and for a threshold that is not fitted."""
    return jnp.any((landscape.rows != 0) & landscape.mask[:, None], axis=0)


def _direction(landscape: Sphere, unit: Array, slopes: Array, curvatures: Array) -> _Direction:
    gradient, decay = landscape.gradient(unit, slopes)
    radius = unit * landscape.is_weight
    tangents = landscape.rows - (landscape.rows @ radius)[:, None] * radius
    hessian = (tangents.T * curvatures) @ tangents
    hessian += decay * (jnp.diag(landscape.is_weight) - radius[:, None] * radius)
    # Directions that nothing can move along get a stiffness of their own.
    sizes = jnp.abs(jnp.diagonal(hessian))
    is_idle = ~_is_felt(landscape) & (unit == 0)
    hessian += or_one(sizes @ radius**2) * radius[:, None] * radius
    hessian += jnp.diag(is_idle * or_one(2 * sizes.max()))

    least = least_damping(hessian)
    damping = norm(gradient) / 10 + least
    # The response to a push in no special direction lies along the softest ones.
    push = landscape.tangent(unit, nudge(unit) * _is_felt(landscape))
    factor, both = damped_solve(hessian, damping, jnp.column_stack([-gradient, push]))
    way, response = both.T
    is_saddle = (factor > 1) & jnp.any(factor * damping > epsilon(unit) ** 0.5 * sizes.max())
    # Where the slopes all but vanish the minimum is a flat region, and no curvature is missed.
    is_pulled = jnp.abs(slopes).max() > 10 * epsilon(unit) ** 0.5 * jnp.abs(curvatures).max()
    is_hidden = is_pulled & hides_curvature(least, factor, way, gradient @ way)
    has_soft_spot = is_pulled & hides_curvature(damping, factor, response, -push @ response)
    way = landscape.tangent(unit, way)
    return _Direction(way, is_saddle & (decay < 0), is_hidden, has_soft_spot)


def _line_search(
    landscape: Sphere, gamma: Array, rates: Array, way: Array, width: Array, at_start: Array
) -> Bracket:
    square, longest = way[:-1] @ way[:-1], _LONGEST_STEP / or_one(norm(way))

    def slope(t: Array) -> Array:
        length = jnp.sqrt(1 + t * t * square)
        moved = (gamma + t * rates) / length
        return landscape.slopes(moved, width)[0] @ (rates - moved * t * square / length)

    return line_search(slope, at_start, jnp.minimum(1, longest), longest)


def has_underflowed(landscape: Sphere, unit: Array) -> Array:
    """The slopes have vanished, and on the way there V faded away rather than turned flat."""
    gamma, tiny = landscape.rows @ unit, float(jnp.finfo(unit.dtype).tiny)
    least = gamma.min(where=landscape.mask, initial=jnp.inf)
    on_the_way = least * jnp.linspace(0, 1, 1024, dtype=unit.dtype)
    slopes = jnp.abs(landscape.potential.derivatives(on_the_way, 0.0)[1])
    has_faded = jnp.any((slopes > 0) & (slopes < tiny**0.5)) & (not landscape.potential.is_log)
    return has_faded & (slopes[-1] < tiny / epsilon(unit))


def is_blind(landscape: Sphere, unit: Array) -> Array:
    """No pattern feels a slope although V differs among them, as under a step function."""
    gamma, mask = landscape.rows @ unit, landscape.mask
    values = landscape.potential.raw(gamma)
    spread = values.max(where=mask, initial=-jnp.inf) - values.min(where=mask, initial=jnp.inf)
    return ~landscape.slopes(gamma, 0.0)[0].any() & (spread > 0)
