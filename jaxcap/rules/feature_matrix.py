"""The Feature Matrix: Coombes and Campbell, eqs. 4 and 7."""

import jax.numpy as jnp
from jax import Array

from jaxcap.core.fit import Fit
from jaxcap.core.norms import norm, or_one
from jaxcap.core.patterns import Patterns
from jaxcap.core.precision import epsilon
from jaxcap.numerics import nested
from jaxcap.numerics.least_squares import (
    Regression,
    closed_form_status,
    is_precise,
    null_projector,
    sensitivities,
    solve_least_squares,
)
from jaxcap.numerics.nested import Blocks, Loads
from jaxcap.numerics.spectrum import dominant_eigenvectors, weakest_feature, weakest_projector
from jaxcap.rules._contract import rule
from jaxcap.rules._rule import declare
from jaxcap.theory._tools import Floats
from jaxcap.theory.by_rule import (
    Setting,
    Theory,
    errors_from,
    feature_matrix_errors,
    least_squares_curve,
)
from jaxcap.theory.memory.hebb import ENDLESS_SLEEP


@rule()
def feature_matrix(patterns: Patterns, key: Array) -> Fit:
    """Coombes and Campbell's Feature Matrix rule, which builds the weights from eigenvectors.

    Let z = [y | x] hold the labels as column 0, followed by the inputs. The features f^a are the
    eigenvectors of zᵀz, and the weights are w_j = Σ_a f_0^a f_j^a.

    The sum takes the features of non-zero eigenvalue. For P ≤ N that makes w parallel to the
    pseudo-inverse. Beyond saturation (P > N) the features span the label's axis, and the paper's
    sum is zero. So jaxcap drops the weakest feature (that of smallest eigenvalue) that involves the
    label, which gives total least squares. Features that tie for weakest are dropped together.

    The outer products of all the features sum to the identity, so the code finds only the dropped
    ones, and negates their sum. Here is eq. 7 as printed, beside the rule:

    >>> x, y = np.array([[1, 1, 1], [1, -1, 1]]), np.array([1, -1])
    >>> f = np.linalg.svd(np.column_stack([y, x]))[2][:2]
    >>> np.round(f[:, 0] @ f[:, 1:], 4) + 0
    array([0. , 0.5, 0. ])
    >>> np.round(jaxcap.rules.feature_matrix(x, y).weights, 4) + 0
    array([0. , 0.5, 0. ])

    Args:
        x, y, mask, key, fit_bias: as for every rule; see `jaxcap.rules`.

    Returns:
        A `Fit`. Linearly dependent patterns give the status `RANK_DEFICIENT`. It is `IMPRECISE`
        where rounding may have turned the weights by over 1%, or changed their sign.

    References:
        Coombes and Campbell (1996), eq. 7.
    """
    data = patterns.centred()
    regression = solve_least_squares(data.x, data.y)
    spans_label = ~regression.exact & (regression.rank < data.size)

    inverse = _inverse_with_label(regression, spans_label)
    error = epsilon(inverse) + norm(sensitivities(data.x, regression.inverse))
    weakest, is_resolved = weakest_feature(inverse, regression.rank + 1, error)
    dropped = jnp.where(spans_label, weakest, _null_feature(regression.weights))

    weights = -dropped[1:]
    precise = jnp.where(spans_label, is_resolved > 0, is_precise(data.x, data.y, regression))
    bias = data.bias(weights, dropped[0])
    precise &= patterns.resolves(weights, bias)
    is_deficient = regression.rank < jnp.minimum(data.size, patterns.n)
    return Fit(weights, bias, closed_form_status(precise, is_deficient, regression))


def _inverse_with_label(regression: Regression, spans_label: Array) -> Array:
    """The pseudo-inverse of z = [y | x] from that of x, by Greville's formula for a new column."""
    residual = jnp.where(spans_label, regression.residual, 0)
    label_row = residual / or_one(residual @ residual)
    return jnp.vstack([label_row, regression.inverse - jnp.outer(regression.weights, label_row)])


def _null_feature(solution: Array) -> Array:
    """The label's row of the projector on z's null space, from the shortest w with x w = y."""
    vector = jnp.concatenate([jnp.ones_like(solution[..., :1]), -solution], axis=-1)
    return vector / jnp.sum(vector**2, axis=-1, keepdims=True)


def _all_loads(patterns: Patterns, key: Array, loads: Loads) -> tuple[Fit, Array]:
    data = nested.centred_prefixes(patterns, loads.rows)

    def below(loads: Loads) -> tuple[Array, Array]:
        solutions, trusted = nested.interpolate(data.x, data.y, loads)
        return _null_feature(solutions), trusted

    def beyond(loads: Blocks) -> tuple[Array, Array]:
        z = jnp.column_stack([data.y, data.x])
        inverse, condition = nested.inverse_grams(z, loads)
        trusted = nested.well_conditioned(condition)
        label = jnp.zeros((len(loads.rows), z.shape[1]), z.dtype).at[:, 0].set(1)
        features, converged = dominant_eigenvectors(inverse, label, trusted)
        # The label's entry sets only the sign and the length of w, so it may be small.
        involves_label = nested.well_conditioned(1 / jnp.abs(features[:, 0]))
        return features * features[:, :1], trusted & converged & involves_label

    dropped, trusted = nested.across_saturation(loads, below, beyond)
    weights = -dropped[:, 1:]
    bias = data.bias(weights, dropped[:, 0])
    return Fit(weights, bias), trusted & patterns.resolves(weights, bias)


def _couplings(states: Array, count: Array, key: Array) -> Array:
    """The projector on the patterns. Once that is the identity, the weakest feature is dropped."""
    null, _, rank = null_projector(states)
    if len(states) < states.shape[1]:
        return -null
    return -jnp.where(rank == states.shape[1], weakest_projector(states, rank), null)


def _curve(setting: Setting) -> Floats | None:
    if setting.measure != "min_stability":
        return errors_from(feature_matrix_errors)(setting)
    return least_squares_curve(setting)


declare(
    feature_matrix,
    all_loads=_all_loads,
    splits_at_saturation=True,
    is_quick=True,
    theory=Theory(_curve),
    couplings=_couplings,
    has_field_scale=True,
    sleep=lambda options: ENDLESS_SLEEP,
    ignores_zero_columns=True,
)
