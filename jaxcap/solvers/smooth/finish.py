"""From the smoothed minimum to the true one, and the check that the result deserves `OK`."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.fit import Status
from jaxcap.core.norms import norm, or_one
from jaxcap.core.precision import epsilon
from jaxcap.numerics.implicit import at_root
from jaxcap.objectives.potential import narrowest
from jaxcap.solvers.smooth import newton, penalised
from jaxcap.solvers.smooth.landscape import Landscape, Penalised
from jaxcap.solvers.smooth.shape import shape_of


def with_derivative(landscape: Landscape, unit: Array, width: Array) -> Array:
    """`unit`, moving with the landscape as the minimum at this smoothing does."""
    return at_root(_optimality, unit, landscape, width)


def _optimality(unit: Array, landscape: Landscape, width: Array) -> Array:
    return landscape.optimality(unit, width)


def unsmoothed(landscape: Landscape, end: penalised.State) -> Array:
    """The minimum and its gradients are linear in the smoothing, so two widths lead to none."""
    closer = end.unit - end.width / 2 * (end.status != Status.MAX_STEPS) * end.drift
    at_half = with_derivative(landscape, closer, end.width / 2)
    return 2 * at_half - with_derivative(landscape, end.unit, end.width)


def with_central_bias(landscape: Landscape, unit: Array) -> Array:
    """Where the loss is flat in the bias, the middle of that stretch."""
    frozen, fixed = lax.stop_gradient((landscape, unit))
    width = penalised.last_width(frozen, fixed, jnp.zeros_like(fixed))
    level = 8 * epsilon(unit) * jnp.abs(frozen.slopes(frozen.rows @ fixed, 0.0)[0]).sum()

    def end_towards(side: Array) -> Array:
        def rises(length: Array) -> Array:
            slope = side * _bias_slope(fixed[-1] + side * length, frozen, fixed, 0.0)
            return jnp.where(slope > level, 1, -1)

        one = jnp.ones_like(side)
        return fixed[-1] + side * newton.line_search(rises, one, one, jnp.inf).high

    ends = jax.vmap(end_towards)(jnp.array([-1, 1], unit.dtype))
    is_flat = jnp.isfinite(ends).all() & (ends[1] - ends[0] > 2 * width)
    is_flat &= shape_of(frozen.potential, unit.dtype).is_convex
    # Each end keeps a pattern on a kink, and moves with it.
    ends = at_root(_bias_slopes, jnp.where(is_flat, ends, 0), landscape, unit, width)
    return unit.at[-1].set(jnp.where(is_flat, ends.mean(), unit[-1]))


def _bias_slope(bias: Array, landscape: Landscape, unit: Array, width: Array | float) -> Array:
    slopes, _ = landscape.slopes(landscape.rows @ unit.at[-1].set(bias), width)
    return slopes @ landscape.rows[:, -1]


_bias_slopes = jax.vmap(_bias_slope, (0, None, None, None))


def is_accurate(landscape: Penalised, end: penalised.State, unit: Array) -> Array:
    """Whether `unit`, which was made from the smoothed minimum `end`, is the true minimum."""
    gamma, width = landscape.rows @ end.unit, end.width
    rounding = epsilon(unit) * jnp.abs(landscape.rows) @ jnp.abs(unit)
    slopes, curvatures = landscape.slopes(gamma, width)

    # The loss may have risen only by what the smoothing and the rounding can hide.
    steepest = jnp.abs(slopes) + jnp.abs(curvatures) * (width + rounding)
    hidden = 8 * steepest @ (width + rounding) / or_one(landscape.counts.sum())
    before, after = landscape.loss(end.unit), landscape.loss(unit)
    is_as_low = after - before <= hidden + 8 * epsilon(unit) * jnp.abs(before)

    # Removing the smoothing is right to first order, if it is narrow beside the fields' spread.
    weights = unit[:-1]
    spread = landscape.largest(landscape.rows[:, :-1] @ weights)
    is_narrow = (width <= narrowest(unit) * spread) | ~curvatures.any()
    moved = norm(weights - end.unit[:-1])
    # Where rounding decides whether a pattern feels a curvature, only the penalty limits its pull.
    typical = epsilon(unit) / 2 * norm(landscape.rows * unit)
    below, above = (landscape.slopes(gamma + side * 4 * typical, width)[1] for side in (-1, 1))
    doubt = norm((above - below) * typical * norm(landscape.rows[:, :-1]))
    error = moved + doubt / or_one(landscape.decay)
    weights_hold = is_narrow & (error <= narrowest(unit) * norm(weights))
    # With no penalty the minimum may be a whole region, of which any point will do.
    is_excused = (landscape.decay == 0) | landscape.is_negligible(end.unit, slopes)
    return is_as_low & (weights_hold | is_excused)
