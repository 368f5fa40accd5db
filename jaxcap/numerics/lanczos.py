"""The top eigenvectors of many operators at once, by the restarted Lanczos method."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.norms import norm, or_one, unit_length
from jaxcap.core.precision import tolerance
from jaxcap.numerics.iterate import iterate
from jaxcap.numerics.linalg import eigh

_STEPS = 20
_RESTARTS = 50

# Takes one vector per operator, as rows, and gives their images.
Operators = Callable[[Array], Array]


class Eigenvectors(NamedTuple):
    vectors: Array
    has_converged: Array


class _Iterate(NamedTuple):
    vectors: Array
    images: Array  # over the eigenvalues
    has_converged: Array


class _Recurrence(NamedTuple):
    previous: Array
    vector: Array
    beta: Array


def dominant_eigenvectors(apply: Operators, start: Array, wanted: Array) -> Eigenvectors:
    """Each positive operator's top eigenvector among those that overlap its row of `start`.

    It goes on until the `wanted` rows have converged.
    """
    end, _ = iterate(
        functools.partial(_restart, apply),
        _Iterate(start, start, jnp.zeros_like(wanted)),
        lambda state: jnp.all(state.has_converged | ~wanted),
        _RESTARTS,
    )
    # An image has even its smallest entries right, but restarting from it converges more slowly.
    return Eigenvectors(end.images, end.has_converged)


def _restart(apply: Operators, state: _Iterate) -> _Iterate:
    start = state.vectors
    first = _Recurrence(jnp.zeros_like(start), start, jnp.zeros_like(start[:, :1]))
    _, (basis, alphas, betas) = lax.scan(lambda now, _: _step(apply, now), first, length=_STEPS)
    ritz = jax.vmap(_top_ritz_vector)(alphas.T, betas.T)
    vectors = unit_length(jnp.sum(ritz.T[:, :, None] * basis, axis=0))
    image = apply(vectors)
    value = jnp.sum(image * vectors, axis=1, keepdims=True)
    image /= value
    return _Iterate(vectors, image, norm(image - vectors) < tolerance(start))


def _step(apply: Operators, state: _Recurrence) -> tuple[_Recurrence, tuple[Array, Array, Array]]:
    """The next basis vector, and this one with its entries of the tridiagonal matrix."""
    image = apply(state.vector)
    alpha = jnp.sum(image * state.vector, axis=1, keepdims=True)
    rest = image - alpha * state.vector - state.beta * state.previous
    beta = norm(rest)[:, None]
    # What is left of an exhausted Krylov space is rounding error.
    beta = jnp.where(beta > tolerance(rest) / 8 * alpha, beta, 0)
    following = jnp.where(beta > 0, rest / or_one(beta), 0)
    return _Recurrence(state.vector, following, beta), (state.vector, alpha[:, 0], beta[:, 0])


def _top_ritz_vector(alpha: Array, beta: Array) -> Array:
    """Rounding repeats a converged eigenvalue, and only the sum of the copies is accurate."""
    values, vectors = eigh(jnp.diag(alpha) + jnp.diag(beta[:-1], -1))
    return vectors @ jnp.where(values >= (1 - tolerance(values)) * values[-1], vectors[0], 0)
