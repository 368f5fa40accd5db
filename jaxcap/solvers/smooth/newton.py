"""What Newton's method needs in either landscape: a direction, a length, and when to give up."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxcap.core.norms import or_one
from jaxcap.core.precision import epsilon
from jaxcap.core.types import Scalar
from jaxcap.numerics.iterate import iterate
from jaxcap.numerics.linalg import cholesky_solve
from jaxcap.solvers.smooth.landscape import Landscape

NARROWING = 5.0  # of the smoothing of a kink, from one stage to the next
MOST_STALLS = 3  # this many steps in a row that only follow rounding end a stage

_FLAT_ENOUGH = 0.1  # the line search ends where the slope has fallen to this share
_MOST_TRIES, _MOST_STIFFENINGS = 40, 24


def accuracy(array: Array) -> float:
    """The relative error above which a stalled fit is `IMPRECISE`: 5e-7, or 2e-3 in float32."""
    return epsilon(array) ** 0.4


class Damped(NamedTuple):
    """The solution of (H + `factor` × the damping) solution = target."""

    factor: Array
    solution: Array


def least_damping(hessian: Array) -> Array:
    """The rounding of each diagonal entry, so that no column's unit hides another column."""
    return 8 * epsilon(hessian) * or_one(jnp.abs(jnp.diagonal(hessian)))


def damped_solve(hessian: Array, damping: Array, target: Array) -> Damped:
    """Add `damping` to the diagonal, and more of it until the matrix is positive definite."""

    def stiffen(last: Damped) -> Damped:
        factor = 8 * last.factor
        return Damped(factor, cholesky_solve(hessian + jnp.diag(factor * damping), target))

    start = Damped(jnp.full((), 1 / 8, target.dtype), jnp.full_like(target, jnp.nan))
    return iterate(stiffen, start, lambda d: jnp.isfinite(d.solution).all(), _MOST_STIFFENINGS)[0]


def is_hidden(least: Array, factor: Array, way: Array, slope: Array) -> Array:
    """The least damping has set the step's length: the true curvature is lost in rounding."""
    # A factor far above 1 answers a loss that is not convex, rather than rounding.
    return (factor < 100) & (2 * factor * least @ way**2 > -slope)


def nudge(unit: Array) -> Array:
    """A small step in no special direction, to leave a saddle point."""
    return 1e-2 * jnp.sin(jnp.arange(1, len(unit) + 1, dtype=unit.dtype) ** 2)


def slope_rounding(
    landscape: Landscape, unit: Array, way: Array, derivatives: tuple[Array, Array], width: Array
) -> Array:
    """A bound on the rounding of the loss's slope along `way`. A smaller slope means nothing."""
    _, curvatures = derivatives
    gamma_rounding = epsilon(unit) * jnp.abs(landscape.rows) @ jnp.abs(unit)
    of_stabilities = jnp.abs(curvatures * (landscape.rows @ way)) @ gamma_rounding
    return landscape.rounding(unit, derivatives, width) @ jnp.abs(way) + of_stabilities


class Bracket(NamedTuple):
    """The loss falls at the length `low` and rises at `high`."""

    low: Array
    high: Array
    length: Array
    is_level: Array


def line_search(
    slope: Callable[[Array], Array], at_start: Array, guess: Array, longest: Scalar
) -> Bracket:
    """Double and then bisect the step's length until the loss is level, looking only at slopes."""

    def narrow(last: Bracket) -> Bracket:
        here = slope(last.length)
        is_level = jnp.abs(here) <= _FLAT_ENOUGH * jnp.abs(at_start)
        is_level |= (here < 0) & (last.length >= longest)
        low = jnp.where(here < 0, last.length, last.low)
        high = jnp.where(here < 0, last.high, last.length)
        length = jnp.where(jnp.isinf(high), jnp.minimum(2 * low, longest), (low + high) / 2)
        return Bracket(low, high, jnp.where(is_level, last.length, length), is_level)

    start = Bracket(jnp.zeros_like(guess), jnp.full_like(guess, jnp.inf), guess, jnp.array(False))
    end, _ = iterate(narrow, start, lambda bracket: bracket.is_level, _MOST_TRIES)
    return end._replace(length=jnp.where(end.is_level, end.length, end.low))
