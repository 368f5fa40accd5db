"""Extreme eigenvectors: one exactly and differentiably, or many at once by Lanczos."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.iterate import iterate
from jaxcap.core.least_squares import noise_floor
from jaxcap.core.linalg import (
    eigh,
    epsilon,
    full_precision,
    norm,
    or_one,
    svd,
    tolerance,
    unit_length,
)

_LANCZOS_STEPS = 20
_LANCZOS_RESTARTS = 50


@jax.custom_jvp
@full_precision
def weakest_feature(z: Array, rank: Array) -> Array:
    """Row 0 of the projector on the weakest eigenspace of zᵀz that involves column 0.

    Only the `rank` strongest features count.
    """
    _, features, weakest = _features(lax.stop_gradient(z), rank)
    return (weakest * features[:, 0]) @ features


def weakest_projector(z: Array, rank: Array) -> Array:
    """The whole projector on the weakest eigenspace, whichever columns it involves."""
    _, features, weakest = _features(lax.stop_gradient(z), rank, any_column=True)
    return (features.T * weakest) @ features


def _features(z: Array, rank: Array, any_column: bool = False) -> tuple[Array, Array, Array]:
    _, values, features = svd(jnp.pad(z, ((0, max(0, z.shape[1] - len(z))), (0, 0))))
    is_real = jnp.arange(len(values)) < rank
    involved = is_real & (any_column | (jnp.abs(features[:, 0]) > 64 * epsilon(z)))
    least = jnp.min(jnp.where(involved, values, jnp.inf))
    tie = jnp.minimum(noise_floor(values), epsilon(z) ** 0.5 * least)
    return values**2, features, is_real & (jnp.abs(values - least) <= tie)


@weakest_feature.defjvp
@full_precision
def _weakest_feature_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Only gaps between the eigenspace and the rest appear, so other repeats do no harm."""
    (z, rank), (dz, _) = primals, tangents
    values, features, weakest = _features(z, rank)
    across = weakest[:, None] & ~weakest
    inverse_gaps = jnp.where(across, 1 / or_one(values[:, None] - values), 0)
    half = (z @ features.T).T @ (dz @ features.T)
    mixing = (half + half.T) * (inverse_gaps + inverse_gaps.T)
    return (weakest * features[:, 0]) @ features, features[:, 0] @ mixing @ features


def dominant_eigenvectors(
    apply: Callable[[Array], Array], start: Array, wanted: Array
) -> tuple[Array, Array]:
    """The top eigenvector of each of many positive operators, and which have converged.

    `apply` takes one vector per operator, as rows. Restarted Lanczos finds the top eigenvector
    among those that overlap `start`, and goes on until the `wanted` rows have converged.
    """
    small = tolerance(start)

    def lanczos(state: tuple[Array, Array, Array], _: None) -> tuple[Any, Any]:
        previous, vector, beta = state
        image = apply(vector)
        alpha = jnp.sum(image * vector, axis=1, keepdims=True)
        rest = image - alpha * vector - beta * previous
        beta = norm(rest)[:, None]
        # What is left of an exhausted Krylov space is rounding error.
        beta = jnp.where(beta > small / 8 * alpha, beta, 0)
        following = jnp.where(beta > 0, rest / or_one(beta), 0)
        return (vector, following, beta), (vector, alpha[:, 0], beta[:, 0])

    def top_ritz_vector(diagonals: tuple[Array, Array]) -> Array:
        """Rounding repeats a converged eigenvalue, and only the sum of the copies is accurate."""
        alpha, beta = diagonals
        values, vectors = eigh(jnp.diag(alpha) + jnp.diag(beta[:-1], -1))
        return vectors @ jnp.where(values >= (1 - small) * values[-1], vectors[0], 0)

    def restart(state: tuple[Array, Array]) -> tuple[Array, Array]:
        vectors, _ = state
        first = jnp.zeros_like(vectors), vectors, jnp.zeros_like(vectors[:, :1])
        _, (basis, alphas, betas) = lax.scan(lanczos, first, length=_LANCZOS_STEPS)
        ritz = jax.vmap(top_ritz_vector)((alphas.T, betas.T))
        vectors = unit_length(jnp.sum(ritz.T[:, :, None] * basis, axis=0))
        image = apply(vectors)
        value = jnp.sum(image * vectors, axis=1)
        return vectors, norm(image - value[:, None] * vectors) < small * value

    (vectors, converged), _ = iterate(
        restart,
        (start, jnp.zeros_like(wanted)),
        lambda state: jnp.all(state[1] | ~wanted),
        _LANCZOS_RESTARTS,
    )
    return vectors, converged
