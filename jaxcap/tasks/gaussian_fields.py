"""Probabilities that Gaussian fields lie above their thresholds."""

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtr

from jaxcap.core.norms import or_one
from jaxcap.numerics.quadrature import gauss_legendre

_NODES, _NODE_WEIGHTS = gauss_legendre(32)
_CERTAIN = 40  # this many standard deviations leave a tail that rounds to zero


def standardised(gap: Array, spread: Array) -> Array:
    """A gap in standard deviations. A field that does not vary is never above a gap of zero."""
    return jnp.where(spread > 0, gap / or_one(spread), jnp.where(gap < 0, -_CERTAIN, _CERTAIN))


def chance_above(gap: Array, spread: Array) -> Array:
    """The probability that a Gaussian field exceeds its mean by more than `gap`."""
    return ndtr(-standardised(gap, spread))


def both_above(a: Array, b: Array, angle: Array) -> Array:
    """P(u > a, v > b) for standard normals of correlation cos(angle), by Sheppard's integral."""
    span = jnp.pi / 2 - angle
    t = angle + span * _NODES.astype(angle.dtype)
    density = jnp.exp(-((a - b * jnp.cos(t)) ** 2 / jnp.sin(t) ** 2 + b**2) / 2)
    return ndtr(-a) * ndtr(-b) + span * (density @ _NODE_WEIGHTS.astype(t.dtype)) / (2 * jnp.pi)
