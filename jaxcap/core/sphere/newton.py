"""Newton's method on the sphere, which needs no rate and does not mind the scale of V.

The line search looks at slopes only. If it meets a kink, V is smoothed, and the smoothing is then
narrowed stage by stage, so that hinges converge too.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxcap.core.fit import Status, first_status
from jaxcap.core.iterate import iterate
from jaxcap.core.linalg import cholesky_solve, epsilon, norm, or_one, tolerance
from jaxcap.core.potential import narrowest
from jaxcap.core.sphere.landscape import Landscape

_WIDEST, _NARROWING = 0.1, 5.0
_LONGEST_STEP = 0.5
_FLAT_ENOUGH = 0.1  # the line search ends where the slope has fallen to this share


class State(NamedTuple):
    unit: Array
    width: Array
    status: Array


def init(landscape: Landscape, unit: Array) -> State:
    return State(unit, jnp.zeros_like(unit[0]), jnp.int32(Status.MAX_STEPS))


def step(landscape: Landscape, state: State) -> State:
    unit, width, _ = state
    gamma = landscape.rows @ unit
    slopes, curvatures = landscape.slopes(gamma, width)
    scale = or_one(jnp.abs(slopes).max())
    way = _direction(landscape, unit, slopes / scale, curvatures / scale)
    length, is_level = _line_search(landscape, unit, way, width)

    has_settled = norm(way) < jnp.maximum(tolerance(unit), width / 30)
    is_last_stage = width <= narrowest(unit)
    if landscape.potential.is_log:
        # V is smooth, so only rounding can keep the line search from finding a level point.
        has_settled |= ~is_level & (norm(way) < epsilon(unit) ** 0.5)
        next_width = width
    else:
        narrower = jnp.maximum(width / _NARROWING, narrowest(unit))
        next_width = jnp.where((width == 0) & ~is_level & ~has_settled, _WIDEST, width)
        next_width = jnp.where(has_settled & ~is_last_stage, narrower, next_width)

    # At a kink the slope stays bounded as the smoothing narrows. At a pole or a jump it does not.
    def steepest(width: Array) -> Array:
        slopes, curvatures = landscape.slopes(gamma, width)
        return jnp.max(jnp.abs(slopes) + width * jnp.abs(curvatures))

    is_singular = steepest(width) > 5 * steepest(30 * width)
    is_finite = jnp.isfinite(way).all()
    status = first_status(
        (~is_finite, Status.NON_FINITE),
        (~(has_settled & is_last_stage), Status.MAX_STEPS),
        (is_singular, Status.DIVERGED),
    )
    moved = landscape.normalised(unit + jnp.where(has_settled, 1, length) * way)
    return State(jnp.where(is_finite, moved, unit), next_width, status)


def _direction(landscape: Landscape, unit: Array, slopes: Array, curvatures: Array) -> Array:
    gradient, across = landscape.gradient(unit, slopes)
    radius, identity = unit * landscape.is_weight, jnp.eye(len(unit), dtype=unit.dtype)
    tangents = landscape.rows - (landscape.rows @ radius)[:, None] * radius
    hessian = (tangents.T * curvatures) @ tangents
    hessian -= across * (identity * landscape.is_weight - radius[:, None] * radius)
    # Directions that nothing can move along get a stiffness of their own.
    size = or_one(jnp.abs(hessian).max())
    hessian += size * (
        radius[:, None] * radius + identity * ~landscape.rows.any(0) * ~landscape.is_weight
    )

    def stiffen(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        shift, _ = carry
        return 8 * shift, cholesky_solve(hessian + shift * identity, -gradient)

    start = norm(gradient) / 10 + 8 * epsilon(unit) * size, jnp.full_like(unit, jnp.nan)
    (_, way), _ = iterate(stiffen, start, lambda carry: jnp.isfinite(carry[1]).all(), 24)
    return way - (way @ radius) * radius


def _line_search(
    landscape: Landscape, unit: Array, way: Array, width: Array
) -> tuple[Array, Array]:
    """The multiple of `way` to take, and whether the loss is level there."""
    gamma, rates, square = landscape.rows @ unit, landscape.rows @ way, way[:-1] @ way[:-1]
    longest = _LONGEST_STEP / or_one(norm(way))

    def slope(t: Any) -> Array:
        length = jnp.sqrt(1 + t * t * square)
        moved = (gamma + t * rates) / length
        return landscape.slopes(moved, width)[0] @ (rates - moved * t * square / length)

    first = jnp.abs(slope(0.0))

    def narrow(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        low, high, t, _ = carry
        here = slope(t)
        is_level = (jnp.abs(here) <= _FLAT_ENOUGH * first) | ((here < 0) & (t >= longest))
        low, high = jnp.where(here < 0, t, low), jnp.where(here < 0, high, t)
        following = jnp.where(jnp.isinf(high), jnp.minimum(2 * t, longest), (low + high) / 2)
        return low, high, jnp.where(is_level, t, following), is_level

    start: Any = 0 * first, jnp.full_like(first, jnp.inf), jnp.minimum(1, longest), jnp.array(False)
    (low, _, t, is_level), _ = iterate(narrow, start, lambda carry: carry[3], 40)
    return jnp.where(is_level, t, low), is_level
