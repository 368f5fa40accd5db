"""The Inverse-Hebb rule: Coombes and Campbell, eqs. 4 and 5."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.core import random
from jaxcap.core.fit import Fit
from jaxcap.core.norms import or_one
from jaxcap.core.patterns import Patterns
from jaxcap.numerics import nested
from jaxcap.numerics.least_squares import (
    closed_form_status,
    is_precise,
    null_projector,
    solve_least_squares,
)
from jaxcap.numerics.linalg import solve_normal
from jaxcap.numerics.nested import Blocks, Loads
from jaxcap.rules._contract import rule
from jaxcap.rules._rule import declare
from jaxcap.theory.by_rule import Theory, least_squares_curve


@rule()
def inverse_hebb(patterns: Patterns, key: Array) -> Fit:
    """Coombes and Campbell's Inverse-Hebb rule, which inverts the correlation matrix.

    Let z = [y | x] hold the labels as column 0, followed by the N inputs. If z has M rows, its
    correlation matrix is C = zᵀz / M, and the weights are w_j = −(C⁻¹)_0j. Below saturation
    (P ≤ N), random ±1 patterns drawn from `key` pad z to M = N + 1 rows; beyond it M = P. Here is
    eq. 5 as printed, beside the rule:

    >>> x, y = np.array([[1, 1], [1, -1], [-1, 1], [1, 1]]), np.array([1, 1, -1, -1])
    >>> z = np.column_stack([y, x])
    >>> -np.linalg.inv(z.T @ z / len(z))[0, 1:]
    array([ 1., -1.])
    >>> np.round(jaxcap.rules.inverse_hebb(x, y).weights, 4)
    array([ 1., -1.])

    The code never forms C, which would lose half the digits. By the inverse of a block matrix,
    (C⁻¹)_00 is one over the mean square residual of the regression of the label on the inputs,
    and −(C⁻¹)_0j is (C⁻¹)_00 times that regression's coefficient j.

    Args:
        x, y, mask, key, fit_bias: as for every rule; see `jaxcap.rules`. The padding takes
            (N + 1)² numbers however few the patterns are.

    Returns:
        A `Fit`. Where C is singular it holds the regression coefficients, with the status
        `RANK_DEFICIENT`. It is `IMPRECISE` where rounding may have turned the weights by over 1%.

    References:
        Coombes and Campbell (1996), eqs. 4 and 5.
    """
    data = patterns.centred()
    z, m = _padded(jnp.column_stack([data.y, data.x]), jnp.asarray(data.size), key)
    label, inputs = z[:, 0], z[:, 1:]

    regression = solve_least_squares(inputs, label)
    is_singular = regression.exact | (regression.rank < patterns.n)
    mean_square = regression.residual @ regression.residual / m
    c_inverse_00 = 1 / jnp.where(is_singular, 1, mean_square)
    weights = c_inverse_00 * regression.weights  # eq. 5

    bias = data.bias(weights, c_inverse_00)
    precise = is_precise(inputs, label, regression) & patterns.resolves(weights, bias)
    return Fit(weights, bias, closed_form_status(precise, is_singular, regression))


def _padded(z: Array, count: Array, key: Array) -> tuple[Array, Array]:
    """`count` patterns, followed by enough random ones to have one per node; and their total."""
    nodes = z.shape[1]
    is_needed = jnp.arange(nodes) >= count
    return jnp.vstack([z, _padding(z, key) * is_needed[:, None]]), jnp.maximum(count, nodes)


def _padding(z: Array, key: Array) -> Array:
    return random.signs(key, (z.shape[1], z.shape[1]), z.dtype)


def all_loads(patterns: Patterns, key: Array, loads: Loads) -> tuple[Fit, Array]:
    """Below saturation z is square, and is factorised for each load. Beyond it loads share work."""
    data, nodes = nested.centred_prefixes(patterns, loads.rows), patterns.n + 1

    def below(loads: Loads) -> tuple[Array, Array, Array]:
        z = jnp.column_stack([data.y, data.x])[:nodes]
        z, padding = jnp.pad(z, ((0, nodes - len(z)), (0, 0))), _padding(z, key)
        label = jnp.zeros_like(z[0]).at[0].set(nodes)
        c_inverse_0, pivot_ratio = loads.map(
            lambda rows: solve_normal(
                jnp.where(nested.prefixes(rows, nodes)[:, None], z, padding), label
            )
        )
        return -c_inverse_0[:, 1:], c_inverse_0[:, 0], nested.well_conditioned(pivot_ratio)

    def beyond(loads: Blocks) -> tuple[Array, Array, Array]:
        regression, residuals, trusted = nested.regress(data.x, data.y, loads)
        c_inverse_00 = loads.rows.astype(residuals.dtype) / jnp.sum(residuals**2, axis=1)
        trusted &= nested.well_conditioned(c_inverse_00)
        return c_inverse_00[:, None] * regression, c_inverse_00, trusted

    weights, c_inverse_00, trusted = nested.across_saturation(loads, below, beyond)
    bias = data.bias(weights, c_inverse_00)
    return Fit(weights, bias), trusted & patterns.resolves(weights, bias)


def _couplings(states: Array, count: Array, key: Array) -> Array:
    """−C⁻¹. Where C is singular each node takes its regression, as a single unit does."""
    z, m = _padded(states, count, key)
    null, inverse, rank = null_projector(z)
    c_inverse = m * inverse @ inverse.T
    rows = jnp.where(jnp.diagonal(null)[:, None] > 0, null, c_inverse)
    return -jnp.where(rank == z.shape[1], c_inverse, rows / or_one(jnp.diagonal(rows))[:, None])


declare(
    inverse_hebb,
    all_loads=all_loads,
    splits_at_saturation=True,
    is_quick=True,
    theory=Theory(least_squares_curve, loads=(1, np.inf)),
    couplings=_couplings,
)
