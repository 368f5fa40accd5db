"""What kind of function V is, judged from its values and slopes on a wide grid."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxcap.core.norms import or_one
from jaxcap.objectives.potential import Potential

# From 0.001 to a million on either side, missing the round numbers at which kinks lie.
_SIZES = 2 ** (np.arange(-80, 161) / 8 + 0.03)
_GRID = np.concatenate([-_SIZES[::-1], _SIZES])


class Hinge(NamedTuple):
    """V is straight on either side of `kink`, with the slopes `left` and `right`."""

    kink: Array
    left: Array
    right: Array
    fits: Array  # whether V is such a function, and has a minimum


class Shape(NamedTuple):
    is_convex: Array
    has_kink: Array  # between two straight parts
    keeps_falling: Array  # it never reaches a least value
    is_staircase: Array  # it varies, but has no slope anywhere


def shape_of(potential: Potential, dtype: DTypeLike) -> Shape:
    grid, limits = jnp.asarray(_GRID, dtype), jnp.finfo(dtype)
    _, slopes, curvatures = potential.derivatives(grid, 0.0)
    slack, no = float(limits.eps) ** 0.5, jnp.bool(False)
    # Comparisons are written so that the NaN of an overflow decides nothing.
    never_rises = ~jnp.any(slopes > 0)
    if potential.is_log:
        return Shape(potential.is_convex(dtype), no, never_rises & (slopes[-1] < 0), no)
    changes, is_straight = jnp.diff(slopes), curvatures == 0
    rounding = slack * jnp.abs(slopes[1:]) + float(limits.tiny) ** 0.5
    # A slope that underflows passes through tiny values first, unlike one that ends at a kink.
    fades = jnp.any((slopes < 0) & (slopes > -(float(limits.tiny) ** 0.5)))
    return Shape(
        potential.is_convex(dtype),
        jnp.any(is_straight[1:] & is_straight[:-1] & (changes > rounding)),
        never_rises & (fades | (slopes[-1] < 0)),
        ~slopes.any() & (jnp.ptp(potential.raw(grid)) > 0),
    )


def as_hinge(potential: Potential, dtype: DTypeLike) -> Hinge:
    """The two straight lines that V follows far out, and whether it is no more than those."""
    grid = jnp.asarray(_GRID, dtype)
    values, (_, slopes, _) = potential.raw(grid), potential.derivatives(grid, 0.0)
    ends = jnp.stack([slopes[0], slopes[-1]])
    nearest = jnp.argmin(jnp.where(slopes == ends[:, None], jnp.abs(grid), jnp.inf), axis=1)
    heights = values[nearest] - ends * grid[nearest]
    left, right = ends
    kink = (heights[0] - heights[1]) / or_one(right - left)

    points = jnp.append(grid, kink)
    lines = heights[:, None] + ends[:, None] * points
    rounding = 8 * jnp.finfo(dtype).eps * (jnp.abs(lines).max(axis=0) + jnp.abs(heights).max())
    is_close = jnp.abs(potential.raw(points) - lines.max(axis=0)) <= rounding
    return Hinge(kink, left, right, is_close.all() & (left < 0) & (right >= 0))
