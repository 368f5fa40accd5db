"""Factorisations that are safe under `vmap`."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcap.core.precision import standard_arithmetic

T = TypeVar("T")


def one_at_a_time_on_cpu(function: Callable[..., T]) -> Callable[..., T]:
    """Make `vmap` loop on CPU, where batched LAPACK calls can deadlock JAX 0.10.

    The result has no reverse-mode derivative: callers differentiate an optimality condition.
    """
    single = jax.custom_batching.custom_vmap(standard_arithmetic(function))

    @single.def_vmap
    def batched(size: int, is_batched: list[bool], *args: Array) -> tuple[T, Any]:
        stacks = [
            arg if has_axis else jnp.broadcast_to(arg, (size, *arg.shape))
            for arg, has_axis in zip(args, is_batched, strict=True)
        ]
        result = lax.platform_dependent(
            *stacks,
            cpu=lambda *stacks: lax.map(lambda one: single(*one), stacks),
            default=jax.vmap(standard_arithmetic(function)),
        )
        return result, jax.tree.map(lambda _: True, result)

    return single


@one_at_a_time_on_cpu
def inverse_cholesky(matrix: Array) -> Array:
    """L⁻¹, where L Lᵀ = matrix. NaN unless the matrix is positive definite."""
    factor = lax.linalg.cholesky(matrix, symmetrize_input=False)
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    return lax.linalg.triangular_solve(factor, identity, left_side=True, lower=True)


@one_at_a_time_on_cpu
def cholesky_whiten(matrix: Array, rows: Array) -> Array:
    """L⁻¹ rows, where L Lᵀ = matrix."""
    factor = lax.linalg.cholesky(matrix, symmetrize_input=False)
    return lax.linalg.triangular_solve(factor, rows, left_side=True, lower=True)


@one_at_a_time_on_cpu
def cholesky_solve(matrix: Array, vector: Array) -> Array:
    """NaN unless the matrix is positive definite."""
    factor = lax.linalg.cholesky(matrix, symmetrize_input=False)
    return jax.scipy.linalg.cho_solve((factor, True), vector)


@one_at_a_time_on_cpu
def solve(square: Array, columns: Array) -> Array:
    factors, _, order = lax.linalg.lu(square)
    half = lax.linalg.triangular_solve(
        factors, columns[order], left_side=True, lower=True, unit_diagonal=True
    )
    return lax.linalg.triangular_solve(factors, half, left_side=True, lower=False)


@one_at_a_time_on_cpu
def inverse_r(tall: Array) -> Array:
    """R⁻¹, where Q R = tall."""
    factor = jnp.linalg.qr(tall, mode="r")
    identity = jnp.eye(len(factor), dtype=tall.dtype)
    return lax.linalg.triangular_solve(factor, identity, left_side=True, lower=False)


@one_at_a_time_on_cpu
def solve_normal(square: Array, vector: Array) -> tuple[Array, Array]:
    """(Sᵀ S)⁻¹ vector without forming Sᵀ S, and the ratio of S's largest pivot to its least."""
    factors = lax.linalg.lu(square)[0]  # the order of the rows cancels in Sᵀ S = Uᵀ Lᵀ L U
    for lower, transposed in ((False, True), (True, True), (True, False), (False, False)):
        triangle = {"lower": lower, "unit_diagonal": lower, "transpose_a": transposed}
        vector = lax.linalg.triangular_solve(factors, vector, left_side=True, **triangle)
    pivots = jnp.abs(jnp.diagonal(factors))
    return vector, pivots.max() / pivots.min()


@one_at_a_time_on_cpu
def shortest_solver(rows: Array) -> Array:
    """The pseudo-inverse of independent rows, which zero rows may follow."""
    # Householder QR copes with mixed scales when the large ones come first.
    order = jnp.argsort(-jnp.abs(rows).max(axis=0))
    q, r = jnp.linalg.qr(rows.T[order])
    unused = jnp.diag(~rows.any(axis=1))
    solver = lax.linalg.triangular_solve(r + unused, q, transpose_a=True)
    return solver[jnp.argsort(order)]


@one_at_a_time_on_cpu
def orthonormal_basis(tall: Array) -> Array:
    """Q, where Q R = tall. The large rows are taken first, as in `shortest_solver`."""
    order = jnp.argsort(-jnp.abs(tall).max(axis=1))
    return jnp.linalg.qr(tall[order])[0][jnp.argsort(order)]


@one_at_a_time_on_cpu
def svd(matrix: Array) -> tuple[Array, Array, Array]:
    u, values, vt = lax.linalg.svd(matrix, full_matrices=False)
    return u, values, vt


@one_at_a_time_on_cpu
def eigh(matrix: Array) -> tuple[Array, Array]:
    values, vectors = jnp.linalg.eigh(matrix, symmetrize_input=False)
    return values, vectors


def symmetric_root(matrix: np.ndarray) -> np.ndarray:
    """Of a covariance, in NumPy. Eigenvalues that are only rounding count as zero."""
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.sqrt(values * (values > 1e-14 * abs(values).max())) @ vectors.T


@functools.cache
def gauss_legendre(order: int, panels: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """The nodes and weights for the interval from 0 to 1, cut into equal panels."""
    nodes, weights = np.polynomial.legendre.leggauss(order)
    nodes = (nodes + 1) / 2 + np.arange(panels)[:, None]
    return nodes.ravel() / panels, np.tile(weights, panels) / (2 * panels)
