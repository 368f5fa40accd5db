"""Activations g, and their averages over Gaussian fields z of covariance C.

The averages are I₂ = E[g₁g₂], J₂ = E[g′₁g′₂], I₃ = E[g′₁z₂g₃] and I₄ = E[g′₁g′₂g₃g₄].
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.core.norms import or_one
from jaxcap.numerics.quadrature import gauss_legendre


class Pairs(NamedTuple):
    """The averages over each two fields. I₃(i, m, l) is J₂ᵢₗ Cₘₗ + `bend`ᵢₗ Cᵢₘ."""

    i2: Array
    j2: Array
    bend: Array


class Activation(NamedTuple):
    g: Callable[[Array], Array]
    pairs: Callable[[Array], Pairs]
    i4: Callable[[Array, Array], Array]  # of four fields, and whether the first two are the same


def _linear_pairs(c: Array) -> Pairs:
    return Pairs(c, jnp.ones_like(c), jnp.zeros_like(c))


def _erf_pairs(c: Array) -> Pairs:
    sizes = 1 + jnp.diagonal(c)
    products = jnp.outer(sizes, sizes)
    j2 = 2 / jnp.pi / jnp.sqrt(products - c**2)
    return Pairs(2 / jnp.pi * jnp.arcsin(c / jnp.sqrt(products)), j2, -j2 * c / sizes[:, None])


def _erf_i4(c: Array, is_same: Array) -> Array:
    """Each g′ is a Gaussian, and acts on the other fields like a noisy observation of its own."""
    once = c - jnp.outer(c[0], c[0]) / (1 + c[0, 0])
    twice = once - jnp.outer(once[1], once[1]) / (1 + once[1, 1])
    return _erf_pairs(c[:2, :2]).j2[0, 1] * _erf_pairs(twice[2:, 2:]).i2[0, 1]


def _root(square: Array) -> Array:
    """Zero, with a zero gradient, where rounding has left nothing positive."""
    return jnp.where(square > 0, jnp.sqrt(jnp.where(square > 0, square, 1)), 0)


def _relu_pairs(c: Array) -> Pairs:
    sizes = jnp.diagonal(c)
    area = _root(jnp.where(jnp.eye(len(c), dtype=bool), 0, jnp.outer(sizes, sizes) - c**2))
    j2 = 0.5 - jnp.arctan2(area, c) / (2 * jnp.pi)
    return Pairs(c * j2 + area / (2 * jnp.pi), j2, area / (2 * jnp.pi * or_one(sizes)[:, None]))


_TWOS = np.array(
    [(*two, *sorted({0, 1, 2, 3} - set(two))) for two in itertools.combinations(range(4), 2)]
).T


def _on_edges(r: Array) -> Array:
    """For each two of four fields, the density that both are zero while the others are positive."""
    j, k, m, n = _TWOS

    def given_j(a: np.ndarray, b: np.ndarray) -> Array:
        return r[a, b] - r[a, j] * r[b, j]

    def given_both(a: np.ndarray, b: np.ndarray) -> Array:
        return given_j(a, b) - given_j(a, k) * given_j(b, k) / given_j(k, k)

    across = given_both(m, n)
    angle = jnp.arctan2(_root(given_both(m, m) * given_both(n, n) - across**2), -across)
    return angle / (4 * jnp.pi**2 * jnp.sqrt(given_j(k, k)))


def _relu_i4(c: Array, is_same: Array) -> Array:
    """From the probability that all four fields are positive, which takes one quadrature."""
    sizes, identity = jnp.sqrt(jnp.diagonal(c)), jnp.eye(4, dtype=c.dtype)
    # A repeated step function is replaced by an independent one, which halves the average.
    is_linked = jnp.where(is_same, jnp.array([1, 0, 1, 1], c.dtype), 1)
    # Fields repeat, so the correlations are kept a little short of one.
    most = 1 - (1e-9 if c.dtype == np.float64 else 3e-5)
    links = (
        jnp.clip(c / jnp.outer(sizes, sizes), -1, 1)
        * jnp.outer(is_linked, is_linked)
        * (1 - identity)
        * most
    )
    nodes, weights = gauss_legendre(24)
    u, r, (j, k, _, _) = nodes.astype(c.dtype), identity + links, _TWOS
    growth = jax.vmap(lambda t: links[j, k] @ _on_edges(identity + t * links))(1 - u**4)
    all_positive = 1 / 16 + (4 * u**3 * weights.astype(c.dtype)) @ growth
    edges = r[2, j] * (r[3, k] - r[3, j] * r[j, k]) + r[2, k] * (r[3, j] - r[3, k] * r[j, k])
    return (1 + is_same) * sizes[2] * sizes[3] * (r[2, 3] * all_positive + edges @ _on_edges(r))


ACTIVATIONS = {
    "erf": Activation(lambda z: jax.lax.erf(z / 2**0.5), _erf_pairs, _erf_i4),
    "relu": Activation(jax.nn.relu, _relu_pairs, _relu_i4),
    "linear": Activation(lambda z: z, _linear_pairs, lambda c, _: c[2, 3]),
}
