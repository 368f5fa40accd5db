"""Hebb's rule with weights of ±1."""

import jax.numpy as jnp
from jax import Array

from jaxcap.core.fit import Fit, Status, first_status
from jaxcap.core.norms import or_one
from jaxcap.core.patterns import Patterns
from jaxcap.rules._all_loads import side_by_side
from jaxcap.rules._contract import rule
from jaxcap.rules._definition import declare
from jaxcap.theory.by_rule import Theory, errors_from
from jaxcap.theory.learning import clipped_hebb_errors


@rule()
def clipped_hebb(patterns: Patterns, key: Array) -> Fit:
    """Keep only the signs of Hebb's weights: w = sign Σ y x, and +1 where the sum is zero.

    This is the baseline for weights of ±1. On random patterns at load α its training error is
    Φ(−√(2/πα)), where Φ is the standard normal distribution function. With `fit_bias`, w holds the
    signs of the difference between the classes' means, and the boundary lies half-way between the
    two.

    Args:
        x, y, mask, key, fit_bias: as for every rule; see `jaxcap.rules`.

    Returns:
        A `Fit` with weights of ±1. It is `IMPRECISE` if the rounding error of the bias is too large
        to resolve the fields.

    >>> jaxcap.rules.clipped_hebb([[3, 1], [1, 2]], [1, -1]).weights
    array([ 1., -1.])

    References:
        Sompolinsky, Phys. Rev. A 34, 2571 (1986).
    """
    x, y = patterns.x, patterns.y
    if not patterns.fit_bias:
        return Fit(_signs(y @ x))
    classes = jnp.stack([y > 0, y < 0]).astype(x.dtype)
    sizes = classes.sum(axis=1)
    sums = classes @ x
    weights = _signs(sizes[1] * sums[0] - sizes[0] * sums[1])  # no division, so ties are exact
    half_way = jnp.mean(sums @ weights / or_one(sizes))
    # With one class, the bias outweighs every field that the set has.
    beyond = patterns.mean(y) * (1 + 2 * jnp.abs(y * (x @ weights)).max())
    bias = jnp.where(sizes.all(), -half_way, beyond)
    return Fit(weights, bias, first_status((~patterns.resolves(weights, bias), Status.IMPRECISE)))


def _signs(sums: Array) -> Array:
    """An overflow that gave NaN stays NaN, so that it is reported."""
    return jnp.where(sums == 0, 1, jnp.sign(sums))


declare(
    clipped_hebb,
    is_stepwise=True,
    all_loads=side_by_side(clipped_hebb),
    is_quick=True,
    theory=Theory(errors_from(clipped_hebb_errors)),
)
