"""The loss over the weights, and what kind of function V is."""

import abc
import dataclasses
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxcap.core.norms import norm, or_one, wide_norm
from jaxcap.core.precision import epsilon
from jaxcap.core.types import Scalar, pytree
from jaxcap.numerics.iterate import iterate
from jaxcap.numerics.least_squares import pseudo_invert
from jaxcap.numerics.linalg import cholesky_solve
from jaxcap.objectives import Potential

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


@dataclasses.dataclass(frozen=True)
class Landscape(abc.ABC):
    """V acts on γ = `rows @ unit`, and each pattern counts `counts` times: 0 if it is masked."""

    rows: Array
    counts: Array
    potential: Potential

    @property
    def mask(self) -> Array:
        return self.counts > 0

    @property
    def is_weight(self) -> Array:
        return jnp.arange(self.rows.shape[1]) < self.rows.shape[1] - 1

    @property
    def has_one_class(self) -> Array:
        """Whether a threshold is fitted, and all the patterns that count have the same label."""
        labels = self.rows[:, -1] * self.mask
        return jnp.all(labels >= 0) ^ jnp.all(labels <= 0)

    @abc.abstractmethod
    def normalised(self, unit: Array) -> Array:
        """The nearest unit that is allowed."""

    @abc.abstractmethod
    def tangent(self, unit: Array, vector: Array) -> Array:
        """The part of `vector` along which `unit` may move."""

    @abc.abstractmethod
    def loss(self, unit: Array) -> Array:
        """A rising function of what is minimised."""

    @abc.abstractmethod
    def slopes(self, gamma: Array, width: Scalar) -> tuple[Array, Array]:
        """V′ and V″ of each pattern times its count, with V smoothed over ± `width`."""

    @abc.abstractmethod
    def gradient(self, unit: Array, slopes: Array) -> tuple[Array, Array]:
        """The gradient, and the decay μ for which it is Σ V′ · row + μ w."""

    @abc.abstractmethod
    def optimality(self, unit: Array, width: Scalar) -> Array:
        """Zero at a stationary point, with a Jacobian that is regular at a strict minimum."""

    def frozen(self) -> Self:
        """The same with no gradient, for the loops."""
        return lax.stop_gradient(self)

    def usable(self, gamma: Array) -> Array:
        """Masked rows borrow a real stability, since V need not be finite at theirs."""
        return jnp.where(self.mask, gamma, gamma[self.mask.argmax()])

    def total(self, values: Array) -> Array:
        return jnp.sum(self.counts * values, where=self.mask)

    def largest(self, values: Array) -> Array:
        """The largest size among the patterns that count."""
        return jnp.max(jnp.abs(values), where=self.mask, initial=0)

    def is_singular(self, unit: Array, width: Array) -> Array:
        """At a kink the slope stays bounded as the smoothing narrows. At a pole it does not."""

        def steepest(width: Array) -> Array:
            slopes, curvatures = self.slopes(self.rows @ unit, width)
            return jnp.max(jnp.abs(slopes) + width * jnp.abs(curvatures))

        return (
            jnp.bool(False) if self.potential.is_log else steepest(width) > 5 * steepest(30 * width)
        )

    def rounding(self, unit: Array, derivatives: tuple[Array, Array], width: Array) -> Array:
        """A bound on the rounding of each entry of the gradient, for given stabilities."""
        slopes, curvatures = derivatives
        # A smoothed slope is the difference of two values of V over the width.
        is_smoothed = (width > 0) & (curvatures != 0)
        lost = jnp.where(is_smoothed, (1 + jnp.abs(self.rows @ unit)) / or_one(width), 1)
        return epsilon(unit) * (jnp.abs(slopes) * lost) @ jnp.abs(self.rows)


@pytree
class Sphere(Landscape):
    """Weights of length 1.

    Derivatives come divided by a positive factor that all patterns share. That keeps a sharp
    potential from overflowing, and moves no minimum.
    """

    def normalised(self, unit: Array) -> Array:
        return unit / or_one(norm(unit[:-1]))

    def tangent(self, unit: Array, vector: Array) -> Array:
        radius = unit * self.is_weight
        return vector - (vector @ radius) * radius

    def loss(self, unit: Array) -> Array:
        """The mean of V, or its logarithm for a potential that is given as one."""
        values = self.potential.raw(self.usable(self.rows @ self.normalised(unit)))
        count = or_one(self.counts.sum())
        if not self.potential.is_log:
            return self.total(values) / count
        shares = jnp.where(self.mask.any(), self.counts / count, 1)
        return jax.nn.logsumexp(values, b=shares, where=shares > 0)

    def slopes(self, gamma: Array, width: Scalar) -> tuple[Array, Array]:
        logs, slopes, curvatures = self.potential.derivatives(self.usable(gamma), width)
        shares = self.counts * jax.nn.softmax(logs, where=self.mask)
        return jnp.where(self.mask, shares * slopes, 0), jnp.where(
            self.mask, shares * curvatures, 0
        )

    def gradient(self, unit: Array, slopes: Array) -> tuple[Array, Array]:
        pull = slopes @ self.rows
        return self.tangent(unit, pull), -pull @ (unit * self.is_weight)

    def optimality(self, unit: Array, width: Scalar) -> Array:
        slopes, _ = self.slopes(self.rows @ self.normalised(unit), width)
        scale = or_one(lax.stop_gradient(jnp.abs(slopes).sum()))
        along, _ = self.gradient(self.normalised(unit), slopes / scale)
        return along + (unit[:-1] @ unit[:-1] - 1) * unit * self.is_weight


@pytree
class Penalised(Landscape):
    """Weights of any length, at the price `decay` |w|²/2. The threshold is free."""

    decay: Array

    def normalised(self, unit: Array) -> Array:
        return unit

    def tangent(self, unit: Array, vector: Array) -> Array:
        return vector

    def loss(self, unit: Array) -> Array:
        """The sum of V and the penalty, per pattern."""
        values = self.potential.raw(self.usable(self.rows @ unit))
        total = self.total(jnp.exp(values) if self.potential.is_log else values)
        return (total + self.decay * (unit[:-1] @ unit[:-1]) / 2) / or_one(self.counts.sum())

    def slopes(self, gamma: Array, width: Scalar) -> tuple[Array, Array]:
        logs, slopes, curvatures = self.potential.derivatives(self.usable(gamma), width)
        shares = self.counts * jnp.exp(logs)
        return jnp.where(self.mask, shares * slopes, 0), jnp.where(
            self.mask, shares * curvatures, 0
        )

    def gradient(self, unit: Array, slopes: Array) -> tuple[Array, Array]:
        return slopes @ self.rows + self.decay * unit * self.is_weight, self.decay

    def is_negligible(self, unit: Array, slopes: Array) -> Array:
        """Whether the weights are zero but for rounding, and so have no relative error."""
        sizes, weights = jnp.abs(self.rows[:, :-1]), jnp.abs(unit[:-1])
        have_cancelled = self.decay * weights <= epsilon(unit) ** 0.5 * jnp.abs(slopes) @ sizes
        return have_cancelled.all() & (self.largest(sizes @ weights) < 1000 * epsilon(unit))

    def optimality(self, unit: Array, width: Scalar) -> Array:
        gradient, _ = self.gradient(unit, self.slopes(self.rows @ unit, width)[0])
        # With no penalty, weights that no pattern feels get an equation that holds them at zero.
        x = self.rows[:, :-1] * self.mask[:, None]
        inverse, rank = pseudo_invert(x)
        is_loose = (self.decay == 0) & (rank < x.shape[1])
        unfelt = jnp.append(is_loose * (unit[:-1] - inverse @ (x @ unit[:-1])), 0)
        scales = or_one(lax.stop_gradient(wide_norm(self.rows * self.mask[:, None], axis=0)))
        return (gradient + lax.stop_gradient(scales.max() ** 2) * unfelt) / scales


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


def hides_curvature(least: Array, factor: Array, way: Array, slope: Array) -> Array:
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
