"""Sanger's rule: the local way to learn the Feature Matrix."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxcap.compiling.programs import call
from jaxcap.core import random
from jaxcap.core.checks import positive, step_count, whole_number
from jaxcap.core.fit import Status, first_status
from jaxcap.core.norms import norm, or_one, unit_length
from jaxcap.core.precision import in_float64, tolerance
from jaxcap.core.random import as_key
from jaxcap.core.tables import as_inputs
from jaxcap.core.types import ArrayLike, Count, Scalar
from jaxcap.networks._states import flattened, without_diagonal
from jaxcap.numerics.iterate import iterate


class Features(NamedTuple):
    """What `sanger` returns.

    >>> jaxcap.networks.sanger([[2, 2], [1, -1]], n_features=1).features.shape
    (1, 2)
    """

    features: Array
    couplings: Array
    status: Array
    steps: Array


class _State(NamedTuple):
    features: Array
    change: Array  # the largest of the last step


@in_float64(unless_narrow="patterns")
def sanger(
    patterns: ArrayLike,
    n_features: int | None = None,
    *,
    key: Any = None,
    rate: Scalar = 0.5,
    max_steps: int = 200_000,
) -> Features:
    """Sanger's rule, which learns the leading principal components (features) of the patterns.

    Let f_a be feature a, h_a = f_a·ξ its response to a pattern ξ, and η the learning rate. One step
    is δf_a = η Σ h_a (ξ − Σ_{b≤a} h_b f_b).

    For one feature this is Oja's rule. Each step sums over all the patterns ξ.

    Args:
        patterns: shape (P, …), with any real values.
        n_features: by default one per pattern, which learns Coombes and Campbell's eq. 7. Features
            beyond the rank of the patterns decay to zero.
        key: for the random start.
        rate: η times the size of the patterns' correlation matrix.
        max_steps: the maximum number of steps.

    Returns:
        The `features` as rows, strongest first; their `couplings` Σ f fᵀ, with a zero diagonal; the
        `status`; and the `steps` taken.

    >>> learned = jaxcap.networks.sanger([[2, 2], [1, -1]], n_features=1)
    >>> print(f"{learned.couplings[0, 1]:.3f}")
    0.500

    References:
        Oja, J. Math. Biol. 15, 267 (1982); Sanger, Neural Networks 2, 459 (1989).
    """
    x = as_inputs(flattened("patterns", patterns))
    count = min(x.shape) if n_features is None else n_features
    count = whole_number("n_features", count, most=x.shape[1])
    rate, max_steps = positive("rate", rate), step_count("max_steps", max_steps)
    return call(_learn, x, as_key(key), rate, max_steps, count=count)


def _learn(x: Array, key: Array, rate: Scalar, max_steps: Count, *, count: int) -> Features:
    correlations = x.T @ x
    correlations /= or_one(norm(correlations.ravel()))

    def step(state: _State) -> _State:
        hebbian = state.features @ correlations
        change = hebbian - jnp.tril(hebbian @ state.features.T) @ state.features
        return _State(state.features + jnp.asarray(rate, x.dtype) * change, norm(change).max())

    # The rule never removes a part that lies outside the patterns' span, so start inside it.
    start = unit_length(random.normal(key, (count, len(x)), x.dtype) @ x) / 2
    small = tolerance(x) / 16
    (features, change), steps = iterate(
        step, _State(start, jnp.ones((), x.dtype)), lambda state: ~(state.change > small), max_steps
    )
    is_finite = jnp.isfinite(features).all()
    features = jnp.where(is_finite, features, 0)
    status = first_status((~is_finite, Status.DIVERGED), (change > small, Status.MAX_STEPS))
    return Features(features, without_diagonal(features.T @ features), status, steps)
