"""The loss and its derivatives. A unit is one vector here: its weights, then its threshold."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.linalg import norm, or_one
from jaxcap.core.potential import Potential


class Landscape(NamedTuple):
    """The stabilities of a unit of length 1 are `rows @ unit`.

    Derivatives come divided by a positive factor that all patterns share. That keeps a sharp
    potential from overflowing, and moves no minimum.
    """

    rows: Array
    mask: Array
    potential: Potential

    @property
    def is_weight(self) -> Array:
        return jnp.arange(self.rows.shape[1]) < self.rows.shape[1] - 1

    def normalised(self, unit: Array) -> Array:
        return unit / or_one(norm(unit[:-1]))

    def loss(self, unit: Array) -> Array:
        """The mean of V, or its logarithm for a potential that is given as one."""
        values = self.potential.raw(self._usable(self.rows @ self.normalised(unit)))
        count = jnp.maximum(self.mask.sum(dtype=unit.dtype), 1)
        if self.potential.is_log:
            return jax.nn.logsumexp(values, where=self.mask | ~self.mask.any()) - jnp.log(count)
        return jnp.sum(values, where=self.mask) / count

    def slopes(self, gamma: Array, width: Any) -> tuple[Array, Array]:
        """V′ and V″ of each pattern, with V smoothed over ± `width`."""
        logs, slopes, curvatures = self.potential.derivatives(self._usable(gamma), width)
        shares = jax.nn.softmax(logs, where=self.mask)
        return jnp.where(self.mask, shares * slopes, 0), jnp.where(
            self.mask, shares * curvatures, 0
        )

    def gradient(self, unit: Array, slopes: Array) -> tuple[Array, Array]:
        """Along the sphere, and the part across it that the constraint takes up."""
        pull, radius = slopes @ self.rows, unit * self.is_weight
        return pull - (pull @ radius) * radius, pull @ radius

    def optimality(self, unit: Array, width: Any) -> Array:
        """Zero at a stationary point, with a Jacobian that is regular at a strict minimum."""
        slopes, _ = self.slopes(self.rows @ self.normalised(unit), width)
        scale = or_one(lax.stop_gradient(jnp.abs(slopes).sum()))
        along, _ = self.gradient(self.normalised(unit), slopes / scale)
        return along + (unit[:-1] @ unit[:-1] - 1) * unit * self.is_weight

    def _usable(self, gamma: Array) -> Array:
        """Masked rows borrow a real stability, since V need not be finite at theirs."""
        return jnp.where(self.mask, gamma, gamma[self.mask.argmax()])
