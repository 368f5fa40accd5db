"""Hebb's rule, and the same clipped to ±1."""

import jax.numpy as jnp
from jax import Array

from jaxcap.core.fit import Fit, Status, first_status
from jaxcap.core.norms import or_one
from jaxcap.core.patterns import Patterns
from jaxcap.rules._all_loads import side_by_side
from jaxcap.rules._contract import rule
from jaxcap.rules._rule import declare
from jaxcap.theory.by_rule import Theory, clipped_hebb_errors, errors_from, hebb_errors


@rule()
def hebb(patterns: Patterns, key: Array) -> Fit:
    """Hebb's rule, which adds up the patterns, each with the sign of its label: w = Σ y x.

    With `fit_bias` the labels are centred first, so that w points from one class's mean to the
    other's, and the boundary lies half-way between the two.

    >>> jaxcap.rules.hebb([[1, 1], [1, -1]], [1, -1]).weights
    array([0., 2.])

    Args:
        x, y, mask, key, fit_bias: as for every rule; see `jaxcap.rules`.

    Returns:
        A `Fit`. It is `IMPRECISE` where the patterns lie so far from the origin that the rounding
        error of the bias is too large to resolve their fields.

    References:
        Hebb, The Organization of Behavior (1949).
    """
    x, y = patterns.x, patterns.y
    if not patterns.fit_bias:
        return Fit(y @ x)
    classes = jnp.stack([y > 0, y < 0]).astype(x.dtype)
    sizes = classes.sum(axis=1)
    # Far from the origin, the means themselves would round their difference away.
    origin = x[x.any(axis=1).argmax()]
    above, below = classes @ (x - origin) / or_one(sizes)[:, None]
    weights = 2 * sizes.prod() / or_one(patterns.count) * (above - below)
    bias = jnp.where(sizes.all(), -weights @ (origin + (above + below) / 2), patterns.mean(y))
    return Fit(weights, bias, first_status((~patterns.resolves(weights, bias), Status.IMPRECISE)))


def _couplings(states: Array, count: Array, key: Array) -> Array:
    return states.T @ states / states.shape[1]


declare(
    hebb,
    all_loads=side_by_side(hebb),
    is_quick=True,
    theory=Theory(errors_from(hebb_errors)),
    couplings=_couplings,
    has_field_scale=True,
    sleep=lambda options: 0,
    ignores_zero_columns=True,
)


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
