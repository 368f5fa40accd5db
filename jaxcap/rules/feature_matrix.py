"""The Feature Matrix: Coombes and Campbell, eqs. 4 and 7."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.core import nested
from jaxcap.core.fit import Fit, Status, first_status
from jaxcap.core.least_squares import least_squares
from jaxcap.core.patterns import Patterns
from jaxcap.core.rule import fast_path, rule
from jaxcap.core.spectrum import dominant_eigenvectors, weakest_feature


@rule()
def feature_matrix(patterns: Patterns, key: Array) -> Fit:
    """w_j = Σ_a f_0^a f_j^a, over the features (eigenvectors) f^a of zᵀz, with z = [y | x].

    The sum takes the features of non-zero eigenvalue. For P ≤ N that makes w parallel to the
    pseudo-inverse. Beyond saturation they span the label's axis and the printed sum vanishes, so
    the weakest feature that involves the label is dropped, which is total least squares. Features
    that tie for weakest are dropped together. Dependent patterns are `RANK_DEFICIENT`.

    >>> fit = jaxcap.rules.feature_matrix([[1, 1, 1], [1, -1, 1]], [1, -1])
    >>> np.round(fit.weights, 4) + 0
    Array([0. , 0.5, 0. ], dtype=float32)

    Reference: Coombes and Campbell (1996), eq. 7.
    """
    data = patterns.centred()
    solution, rank, _, exact = least_squares(data.x, data.y)
    spans_label = ~exact & (rank < data.size)
    weakest = weakest_feature(jnp.column_stack([data.y, data.x]), rank + 1)
    dropped = jnp.where(spans_label, weakest, _null_feature(solution))

    # The kept features and the dropped ones sum to the identity.
    weights = -dropped[1:]
    deficient = rank < jnp.minimum(data.size, patterns.n)
    status = first_status((deficient, Status.RANK_DEFICIENT))
    return Fit(weights, data.bias(weights, dropped[0]), status)


def _null_feature(solution: Array) -> Array:
    """The label's row of the projector on z's null space, from the shortest w with x w = y."""
    vector = jnp.concatenate([jnp.ones_like(solution[..., :1]), -solution], axis=-1)
    return vector / jnp.sum(vector**2, axis=-1, keepdims=True)


@fast_path(feature_matrix)
def _all_loads(patterns: Patterns, key: Array, loads: np.ndarray) -> tuple[Fit, Array]:
    data = nested.centred_prefixes(patterns, loads)

    def below(rows: np.ndarray) -> tuple[Array, Array]:
        solutions, trusted = nested.interpolate(data.x, data.y, rows)
        return _null_feature(solutions), trusted

    def beyond(rows: np.ndarray) -> tuple[Array, Array]:
        z = jnp.column_stack([data.y, data.x])
        inverse, condition = nested.inverse_grams(z, rows)
        trusted = nested.well_conditioned(condition)
        label = jnp.zeros((len(rows), z.shape[1]), z.dtype).at[:, 0].set(1)
        features, converged = dominant_eigenvectors(inverse, label, trusted)
        involves_label = nested.well_conditioned(features[:, 0] ** -2)
        return features * features[:, :1], trusted & converged & involves_label

    dropped, trusted = nested.across_saturation(data, below, beyond)
    weights = -dropped[:, 1:]
    return Fit(weights, data.bias(weights, dropped[:, 0])), trusted
