"""Lengths and divisions that are safe at zero, in value and in gradient."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax


def or_one(divisor: Array) -> Array:
    return jnp.where(divisor == 0, 1, divisor)


def norm(array: Array, axis: int = -1) -> Array:
    """The Euclidean norm, with gradient 0 rather than NaN at the origin."""
    square = jnp.sum(array * array, axis)
    return jnp.where(square == 0, 0, jnp.sqrt(or_one(square)))


def wide_norm(array: Array, axis: int = -1) -> Array:
    """`norm` for the user's raw numbers, whose squares may overflow or vanish."""
    scale = or_one(lax.stop_gradient(jnp.abs(array).max(axis, keepdims=True)))
    return norm(array / scale, axis) * scale.squeeze(axis)


def unit_length(vectors: Array) -> Array:
    """Scale along the last axis. The zero vector stays zero."""
    return vectors / or_one(norm(vectors))[..., None]


def power_of_two(sizes: Any) -> Any:
    """The nearest one below each size, in NumPy or JAX. Dividing by it rounds nothing."""
    xp = sizes.__array_namespace__()
    return xp.ldexp(xp.ones_like(sizes), xp.frexp(xp.where(sizes == 0, 1, sizes))[1] - 1)
