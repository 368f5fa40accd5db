"""Sanger's rule: the local way to learn the Feature Matrix."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxcap.core import random
from jaxcap.core.checks import as_inputs, as_key, positive, step_count, whole_number
from jaxcap.core.fit import Status, first_status
from jaxcap.core.iterate import iterate
from jaxcap.core.linalg import full_precision, norm, or_one, tolerance, unit_length
from jaxcap.networks._states import without_diagonal


class Features(NamedTuple):
    features: Array
    couplings: Array
    status: Array
    steps: Array


def sanger(
    patterns: Any,
    n_features: int | None = None,
    *,
    key: Any = None,
    rate: Any = 0.5,
    max_steps: int = 200_000,
) -> Features:
    """Learn the leading features by δf_a = η Σ h_a (ξ − Σ_{b≤a} h_b f_b), where h_a = f_a·ξ.

    For one feature this is Oja's rule. Each step sums over all the patterns ξ, which may be real,
    and η is `rate` over the size of their correlation matrix. The result has the `features` as
    rows, strongest first, their `couplings` Σ f fᵀ with a zero diagonal, `status` and `steps`. By
    default there is one feature per pattern, which learns eq. 7; any beyond the rank fade to zero.

    >>> learned = jaxcap.networks.sanger([[2, 2], [1, -1]], n_features=1)
    >>> print(f"{learned.couplings[0, 1]:.3f}")
    0.500

    References: Oja, J. Math. Biol. 15, 267 (1982); Sanger, Neural Networks 2, 459 (1989).
    """
    x = as_inputs(patterns)
    count = (
        min(x.shape)
        if n_features is None
        else whole_number("n_features", n_features, most=x.shape[1])
    )
    return _learn(x, count, as_key(key), positive("rate", rate), step_count("max_steps", max_steps))


@functools.partial(jax.jit, static_argnames="count")
@full_precision
def _learn(x: Array, count: int, key: Array, rate: Any, max_steps: Any) -> Features:
    correlations = x.T @ x
    correlations /= or_one(norm(correlations.ravel()))

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        features, _ = state
        hebbian = features @ correlations
        change = hebbian - jnp.tril(hebbian @ features.T) @ features
        return features + jnp.asarray(rate, x.dtype) * change, norm(change).max()

    # The rule never removes a part that lies outside the patterns' span, so start inside it.
    start = unit_length(random.normal(key, (count, len(x)), x.dtype) @ x) / 2
    small = tolerance(x) / 16
    (features, change), steps = iterate(
        step, (start, jnp.ones((), x.dtype)), lambda state: ~(state[1] > small), max_steps
    )
    is_finite = jnp.isfinite(features).all()
    features = jnp.where(is_finite, features, 0)
    status = first_status((~is_finite, Status.DIVERGED), (change > small, Status.MAX_STEPS))
    return Features(features, without_diagonal(features.T @ features), status, steps)
