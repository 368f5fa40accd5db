"""Hebb's rule."""

import jax.numpy as jnp
from jax import Array

from jaxcap.core.fit import Fit, Status, first_status
from jaxcap.core.norms import or_one
from jaxcap.core.patterns import Patterns
from jaxcap.rules._all_loads import side_by_side
from jaxcap.rules._contract import rule
from jaxcap.rules._definition import declare
from jaxcap.theory.by_rule import Theory, errors_from
from jaxcap.theory.learning import hebb_errors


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
