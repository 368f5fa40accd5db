"""The Inverse-Hebb rule: Coombes and Campbell, eqs. 4 and 5."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcap.core import nested, random
from jaxcap.core.fit import Fit, Status, first_status
from jaxcap.core.least_squares import least_squares
from jaxcap.core.linalg import solve_normal
from jaxcap.core.patterns import Patterns
from jaxcap.core.rule import fast_path, rule


@rule()
def inverse_hebb(patterns: Patterns, key: Array) -> Fit:
    """w_j = −(C⁻¹)_0j, where C = zᵀz / M is the correlation matrix of z = [y | x].

    The label is node 0 of N + 1. Below saturation, random ±1 patterns drawn from `key` pad z to
    M = N + 1 rows; beyond it M = P. The label's row of C⁻¹ is the least-squares regression of the
    label on the inputs, divided by its mean square residual. Where C is singular the regression
    itself is returned, as `RANK_DEFICIENT`.

    >>> x, y = [[1, 1], [1, -1], [-1, 1], [1, 1]], [1, 1, -1, -1]
    >>> np.round(jaxcap.rules.inverse_hebb(x, y).weights, 4)
    Array([ 1., -1.], dtype=float32)

    Reference: Coombes and Campbell (1996), eq. 5.
    """
    data = patterns.centred()
    z, m = padded(jnp.column_stack([data.y, data.x]), data.size, key)

    regression, rank, residual, exact = least_squares(z[:, 1:], z[:, 0])
    singular = exact | (rank < patterns.n)
    c_inverse_00 = 1 / jnp.where(singular, 1, residual @ residual / m)
    weights = c_inverse_00 * regression
    status = first_status((singular, Status.RANK_DEFICIENT))
    return Fit(weights, data.bias(weights, c_inverse_00), status)


def padded(z: Array, count: Array, key: Array) -> tuple[Array, Array]:
    """`count` patterns, followed by enough random ones to have one per node; and their total."""
    nodes = z.shape[1]
    is_needed = jnp.arange(nodes) >= count
    return jnp.vstack([z, _padding(z, key) * is_needed[:, None]]), jnp.maximum(count, nodes)


def _padding(z: Array, key: Array) -> Array:
    return random.signs(key, (z.shape[1], z.shape[1]), z.dtype)


@fast_path(inverse_hebb)
def all_loads(patterns: Patterns, key: Array, loads: np.ndarray) -> tuple[Fit, Array]:
    data, nodes = nested.centred_prefixes(patterns, loads), patterns.n + 1

    def below(rows: np.ndarray) -> tuple[Array, Array, Array]:
        z = jnp.column_stack([data.y, data.x])[:nodes]
        z, padding = jnp.pad(z, ((0, nodes - len(z)), (0, 0))), _padding(z, key)
        label = jnp.zeros_like(z[0]).at[0].set(nodes)
        c_inverse_0, pivot_ratio = lax.map(
            lambda own: solve_normal(jnp.where(own[:, None], z, padding), label),
            nested.prefixes(rows, nodes),
        )
        return -c_inverse_0[:, 1:], c_inverse_0[:, 0], nested.well_conditioned(pivot_ratio)

    def beyond(rows: np.ndarray) -> tuple[Array, Array, Array]:
        regression, residuals, trusted = nested.regress(data.x, data.y, rows)
        c_inverse_00 = rows.astype(residuals.dtype) / jnp.sum(residuals**2, axis=1)
        trusted &= nested.well_conditioned(c_inverse_00)
        return c_inverse_00[:, None] * regression, c_inverse_00, trusted

    weights, c_inverse_00, trusted = nested.across_saturation(data, below, beyond)
    return Fit(weights, data.bias(weights, c_inverse_00)), trusted
