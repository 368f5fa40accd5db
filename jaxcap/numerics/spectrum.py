"""The eigenvectors of the Feature Matrix: the weakest of one set, and the dominant of many."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.norms import norm, or_one, unit_length
from jaxcap.core.patterns import MOST_ERROR
from jaxcap.core.precision import epsilon, standard_arithmetic, tolerance
from jaxcap.numerics.iterate import iterate
from jaxcap.numerics.least_squares import noise_floor
from jaxcap.numerics.linalg import eigh, svd


class _Spectrum(NamedTuple):
    features: Array  # as columns
    values: Array  # the singular values of z⁺, so the weakest feature has the largest
    is_chosen: Array
    row: Array
    is_precise: Array


def weakest_projector(z: Array, rank: Array) -> Array:
    """The projector on the weakest eigenspace among the `rank` strongest features."""
    _, values, features = svd(lax.stop_gradient(z))
    is_real = jnp.arange(len(values)) < rank
    least = jnp.min(jnp.where(is_real, values, jnp.inf))
    tie = jnp.minimum(noise_floor(values), epsilon(z) ** 0.5 * least)
    return (features.T * (is_real & (values - least <= tie))) @ features


@jax.custom_jvp
@standard_arithmetic
def weakest_feature(inverse: Array, rank: Array, error: Array) -> tuple[Array, Array]:
    """Row 0 of the projector on the weakest eigenspace of zᵀz that involves column 0.

    It is found as the strongest of z⁺, since an SVD of z itself loses the weak features when the
    columns differ in scale.

    Args:
        inverse: the pseudo-inverse z⁺.
        rank: that of z.
        error: the relative rounding error of `inverse`.

    Returns:
        The row, and 1.0 if its direction is precise or else 0.0.
    """
    found = _spectrum(inverse, rank, error)
    return found.row, found.is_precise


def _spectrum(inverse: Array, rank: Array, error: Array) -> _Spectrum:
    inverse, error = lax.stop_gradient((inverse, error))
    features, values, right = svd(inverse)
    # Each feature's entry 0, in units that do not depend on the scale of any column.
    shares = right @ inverse[0] / or_one(norm(inverse[0]))
    is_real = jnp.arange(len(values)) < rank
    value = jnp.max(values, where=is_real & (jnp.abs(shares) > epsilon(values) ** 0.75), initial=0)
    blur, gaps = error * values[0], jnp.abs(values - value)
    is_chosen = is_real & (gaps <= 16 * blur)
    # A product with z⁺ gets even the smallest entries right, which the SVD's own vectors do not.
    chosen = inverse @ (right.T * is_chosen / or_one(value))

    # Rounding mixes each other feature in. That must change neither the direction nor the sign.
    mixing = jnp.where(is_real & ~is_chosen, blur / or_one(gaps), 0)
    is_precise = (
        (blur <= MOST_ERROR / 16 * value)
        & (norm(mixing) <= MOST_ERROR)
        & (4 * norm(mixing * shares) <= norm(shares * is_chosen))
    )
    return _Spectrum(
        features, values, is_chosen, chosen @ chosen[0], is_precise.astype(value.dtype)
    )


@weakest_feature.defjvp
@standard_arithmetic
def _weakest_feature_jvp(
    primals: tuple[Array, Array, Array], tangents: tuple[Array, Array, Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """Only gaps between the eigenspace and the rest appear, so other repeats do no harm."""
    features, values, is_chosen, row, is_precise = _spectrum(*primals)
    scale = or_one(values[0])
    inverse, change, squares = primals[0] / scale, tangents[0] / scale, (values / scale) ** 2
    # The change of z⁺z⁺ᵀ, applied to each feature.
    images = change @ (inverse.T @ features) + inverse @ (change.T @ features)
    within = features.T @ images
    inverse_gaps = jnp.where(
        ~is_chosen[:, None] & is_chosen, 1 / or_one(squares - squares[:, None]), 0
    )
    # The directions that a thin SVD leaves out have the eigenvalue 0.
    beyond = (images - features @ within) * jnp.where(is_chosen, 1 / or_one(squares), 0)
    turns = features @ (within * inverse_gaps) + beyond
    derivative = turns @ features[0] + features @ turns[0]
    return (row, is_precise), (derivative, jnp.zeros_like(is_precise))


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
