"""Least squares for any rank, shape and scale, with derivatives that are right at all of them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcap.core.fit import Status, first_status
from jaxcap.core.norms import norm, or_one, wide_norm
from jaxcap.core.patterns import MOST_ERROR
from jaxcap.core.precision import epsilon, standard_arithmetic
from jaxcap.numerics.linalg import shortest_solver, svd


class Regression(NamedTuple):
    weights: Array
    rank: Array
    residual: Array
    exact: Array  # the residual is zero but for rounding
    inverse: Array  # the pseudo-inverse of x
    is_rank_clear: Array  # no singular value lies near the line between real and rounding


def solve_least_squares(x: Array, y: Array) -> Regression:
    """The shortest w among those that minimise |x w − y|."""
    inverse, rank, is_rank_clear = _invert(x)
    weights = inverse @ y
    weights += inverse @ (y - x @ weights)
    residual = y - x @ weights
    rounding = 8 * epsilon(x) * norm(jnp.abs(x) @ jnp.abs(weights) + jnp.abs(y))
    exact = norm(residual) <= rounding
    return Regression(weights, rank.astype(jnp.int32), residual, exact, inverse, is_rank_clear > 0)


def closed_form_status(is_precise: Array, is_deficient: Array, solution: Regression) -> Array:
    """Patterns are called dependent only if more digits would not tell them apart."""
    return first_status(
        (~is_precise | (is_deficient & ~solution.is_rank_clear), Status.IMPRECISE),
        (is_deficient, Status.RANK_DEFICIENT),
    )


def sensitivities(x: Array, inverse: Array) -> Array:
    """How far one rounding of each entry of x moves each row of its inverse, as a share.

    The entries are taken to be of their column's typical size, and their errors independent.
    """
    rows = jnp.maximum(x.any(axis=1).sum(dtype=x.dtype), 1)
    return epsilon(x) * norm(inverse * wide_norm(x, axis=0)[:, None]) / jnp.sqrt(rows)


def is_precise(x: Array, y: Array, solution: Regression) -> Array:
    """Whether rounding leaves both the weights and the fields within `MOST_ERROR`.

    An error E in x moves the weights by −x⁺E w + x⁺x⁺ᵀEᵀr + (1 − x⁺x) Eᵀx⁺ᵀw, to first order.
    """
    x, y, solution = lax.stop_gradient((x, y, solution))
    weights, residual, inverse = solution.weights, solution.residual, solution.inverse
    scales, moves = wide_norm(x, axis=0), sensitivities(x, inverse)
    # In these units a weight is the length of its contribution to the fields.
    scaled = weights * scales
    errors = moves * (norm(scaled) + norm((inverse * scales[:, None]).ravel()) * norm(residual))
    field_error = epsilon(x) * norm(scaled) + norm(moves) * norm(residual)
    # Weights that are exactly zero, as for XOR, have no relative error to speak of.
    least = epsilon(x) ** 0.5 * norm(y)
    length = wide_norm(jnp.where(scales > 0, jnp.abs(scaled) + least, 0) / or_one(scales))

    # The last term picks the shortest solution, and is large if dependent columns are large.
    freedom = 1 - jnp.sum(inverse * x.T, axis=1)
    freedom = jnp.where(freedom > 64 * (epsilon(x) + norm(moves)), freedom, 0)
    drift = wide_norm(scales * jnp.sqrt(freedom / len(x))) * epsilon(x)
    return (
        (field_error <= MOST_ERROR * (norm(y - residual) + least))
        & (wide_norm(errors / or_one(scales)) <= MOST_ERROR * length)
        & (drift * wide_norm(weights / or_one(length) @ inverse) <= MOST_ERROR)
    )


class Whitening(NamedTuple):
    """The matrix `left @ right`, whose factors have no more entries than the patterns."""

    left: Array
    right: Array
    is_precise: Array


def whitening_factors(x: Array, size: Array) -> Whitening:
    """The map that gives `size` rows unit mean square in each direction they span."""
    scales = or_one(wide_norm(x, axis=0))
    _, values, vt = svd(x / scales)
    gains = jnp.where(values > noise_floor(values), jnp.sqrt(size) / or_one(values), 0)
    error = epsilon(x) * values[0] * gains.max() / jnp.sqrt(jnp.maximum(size, 1))
    return Whitening(vt.T * gains / scales[:, None], vt, error <= MOST_ERROR)


def noise_floor(singular_values: Array | np.ndarray) -> Array:
    """Singular values up to this are rounding errors. Any higher loses real ones at P = N."""
    return 8 * epsilon(singular_values) * singular_values[0]


def pseudo_invert(x: Array) -> tuple[Array, Array]:
    """The Moore-Penrose inverse and the rank (as a float), which no column's unit can hide."""
    return _invert(x)[:2]


def null_projector(z: Array) -> tuple[Array, Array, Array]:
    """1 − z⁺z with its rounding removed, then z⁺ and the rank.

    A node that no null vector involves must get a field of exactly zero, not of ±1e-16.
    """
    inverse, rank = pseudo_invert(z)
    null = jnp.eye(z.shape[1], dtype=z.dtype) - inverse @ z
    is_involved = (jnp.sum(null**2, axis=1) > epsilon(z)) & (rank < z.shape[1])
    return null * is_involved[:, None] * is_involved, inverse, rank


@jax.custom_jvp
@standard_arithmetic
def _invert(x: Array) -> tuple[Array, Array, Array]:
    """`pseudo_invert`, and 1.0 if the rank is clear or else 0.0."""
    x = lax.stop_gradient(x)
    scales = or_one(wide_norm(x, axis=0))
    u, values, vt = svd(x / scales)
    kept = values > noise_floor(values)
    rank = kept.sum(dtype=x.dtype)
    # Scaling changes which solution is the shortest, unless there is only one.
    solver = shortest_solver(jnp.where(kept[:, None], vt * scales, 0))
    solver = jnp.where(rank == x.shape[1], vt.T / scales[:, None], solver)
    inverse = (solver * jnp.where(kept, 1 / or_one(values), 0)) @ u.T
    # Exact dependence leaves values of up to 2 eps. In float64 there is no wider width to ask.
    in_eps = values / or_one(epsilon(x) * values[0])
    is_doubtful = jnp.any((in_eps > 2.25) & (in_eps < 1000)) & (x.dtype != jnp.float64)
    return inverse, rank, (~is_doubtful).astype(x.dtype)


@_invert.defjvp
@standard_arithmetic
def _invert_jvp(
    primals: tuple[Array], tangents: tuple[Array]
) -> tuple[tuple[Array, Array, Array], tuple[Array, Array, Array]]:
    """Golub and Pereyra's derivative at constant rank. It divides by no gap between values."""
    (x,), (dx,) = primals, tangents
    inverse, rank, is_clear = _invert(x)
    zero = jnp.zeros_like(rank)
    return (inverse, rank, is_clear), (_derivative(x, dx, inverse), zero, zero)


def _derivative(x: Array, dx: Array, inverse: Array) -> Array:
    """The products are ordered so that no square of the longer side is formed."""
    if len(x) < x.shape[1]:
        return _derivative(x.T, dx.T, inverse.T).T
    beside_columns = dx.T - (dx.T @ x) @ inverse
    beside_rows = dx.T - (inverse @ x) @ dx.T
    return (
        -(inverse @ dx) @ inverse
        + (inverse @ inverse.T) @ beside_columns
        + (beside_rows @ inverse.T) @ inverse
    )
