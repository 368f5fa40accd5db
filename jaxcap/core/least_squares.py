"""Least squares for any rank, shape and scale, with derivatives that are right at all of them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.linalg import (
    epsilon,
    full_precision,
    norm,
    or_one,
    shortest_solver,
    svd,
    wide_norm,
)


class Solution(NamedTuple):
    weights: Array
    rank: Array
    residual: Array
    exact: Array  # the residual is zero but for rounding


def least_squares(x: Array, y: Array) -> Solution:
    """The shortest w among those that minimise |x w − y|."""
    inverse, rank = pseudo_invert(x)
    weights = inverse @ y
    weights += inverse @ (y - x @ weights)
    residual = y - x @ weights
    rounding = 8 * epsilon(x) * norm(jnp.abs(x) @ jnp.abs(weights) + jnp.abs(y))
    return Solution(weights, rank.astype(jnp.int32), residual, norm(residual) <= rounding)


def whitening(x: Array, size: Array) -> Array:
    """The (N, N) matrix that gives `size` rows unit mean square in each direction they span."""
    scales = or_one(wide_norm(x, axis=0))
    _, values, vt = svd(x / scales)
    gains = jnp.where(values > noise_floor(values), jnp.sqrt(size) / or_one(values), 0)
    return (vt.T * gains) @ vt / scales[:, None]


def noise_floor(singular_values: Array) -> Array:
    """Singular values up to this are rounding errors. Any higher loses real ones at P = N."""
    return 8 * epsilon(singular_values) * singular_values[0]


@jax.custom_jvp
@full_precision
def pseudo_invert(x: Array) -> tuple[Array, Array]:
    """The Moore-Penrose inverse and the rank (as a float), which no column's unit can hide."""
    x = lax.stop_gradient(x)
    scales = or_one(wide_norm(x, axis=0))
    u, values, vt = svd(x / scales)
    kept = values > noise_floor(values)
    rank = kept.sum(dtype=x.dtype)
    # Scaling changes which solution is the shortest, unless there is only one.
    solver = shortest_solver(jnp.where(kept[:, None], vt * scales, 0))
    solver = jnp.where(rank == x.shape[1], vt.T / scales[:, None], solver)
    return (solver * jnp.where(kept, 1 / or_one(values), 0)) @ u.T, rank


@pseudo_invert.defjvp
@full_precision
def _pseudo_invert_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    """Golub and Pereyra's derivative at constant rank. It divides by no gap between values."""
    (x,), (dx,) = primals, tangents
    inverse, rank = pseudo_invert(x)
    beside_columns = dx.T - (dx.T @ x) @ inverse
    beside_rows = dx.T - (inverse @ x) @ dx.T
    derivative = (
        -(inverse @ dx) @ inverse
        + (inverse @ inverse.T) @ beside_columns
        + (beside_rows @ inverse.T) @ inverse
    )
    return (inverse, rank), (derivative, jnp.zeros_like(rank))
