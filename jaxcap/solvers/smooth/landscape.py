"""The loss and its derivatives. A unit is one vector here: its weights, then its threshold."""

import abc
import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.norms import norm, or_one, wide_norm
from jaxcap.core.precision import epsilon
from jaxcap.core.types import Scalar, pytree
from jaxcap.numerics.least_squares import pseudo_invert
from jaxcap.objectives.potential import Potential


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
