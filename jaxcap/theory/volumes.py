"""How many weight vectors store a set of random labels: on the sphere, and with ±1 weights.

Two solutions have the overlap q, and q̂ is its conjugate. The load rises with q̂ and follows from
it without a search, so each formula is one bisection on ln q̂.
"""

from typing import NamedTuple

import numpy as np
import scipy

from jaxcap.core.checks import is_binary
from jaxcap.core.types import ArrayLike
from jaxcap.theory._tools import (
    Floats,
    Values,
    bisect,
    gaussian_mean,
    hazard,
    loads,
    result,
    zero_or_above,
)

_LOG_RANGE = (-60.0, 40.0)  # of q̂


class _Saddle(NamedTuple):
    alpha: Floats
    entropy: Floats


def entropy(alpha: ArrayLike, *, weights: str = "real", kappa: ArrayLike = 0.0) -> Values:
    """The entropy of the weight vectors that store random labels. Asymptotic.

    For real weights it is the logarithm, per weight, of the fraction of the sphere that they fill
    (the Gardner volume), and falls from 0 to −∞ at the capacity. For ±1 weights it is the
    logarithm, per weight, of their number, and falls from ln 2 to 0 at the capacity. Beyond that
    there are no solutions, and the value is the formula's: negative, and −∞ from α = 4/π at κ = 0.

    Args:
        alpha: the loads.
        weights: "real" or "binary".
        kappa: the minimum stability, zero or above.

    Returns:
        The entropy in nats, with the shape of `alpha` and `kappa`.

    >>> jaxcap.theory.entropy([0.2, 0.8], weights="binary").round(3)
    array([0.55 , 0.035])
    >>> jaxcap.theory.entropy([1, 2.1]).round(3)
    array([-0.856,   -inf])

    References:
        Gardner, J. Phys. A 21, 257 (1988). Krauth and Mézard, J. Physique 50, 3057 (1989).
    """
    binary = is_binary(weights)
    alpha, kappa = np.broadcast_arrays(loads(alpha), zero_or_above("kappa", kappa))
    log_conjugate = bisect(lambda at: _saddle(at, kappa, binary).alpha - alpha, *_LOG_RANGE)
    value = _saddle(log_conjugate, kappa, binary).entropy
    return result(np.where(log_conjugate < _LOG_RANGE[1] - 1, value, -np.inf))


def binary_capacity(kappa: Floats) -> Floats:
    """The load at which the entropy of ±1 weights reaches zero."""
    kappa = zero_or_above("kappa", kappa)
    return _saddle(bisect(lambda at: -_saddle(at, kappa, True).entropy, -20, 20), kappa, True).alpha


def _saddle(log_conjugate: Floats, kappa: Floats, binary: bool) -> _Saddle:
    conjugate = np.exp(log_conjugate)
    q, gap, prior = (_binary_prior if binary else _spherical_prior)(conjugate)
    slope, offset = np.sqrt(q / gap), -kappa / np.sqrt(gap)
    alpha = conjugate * gap / gaussian_mean(lambda u: hazard(u) ** 2, slope, offset)
    return _Saddle(alpha, prior + alpha * gaussian_mean(scipy.special.log_ndtr, slope, offset))


def _spherical_prior(conjugate: Floats) -> tuple[Floats, Floats, Floats]:
    """q, 1 − q and the weights' term of the entropy, where q̂ = q/(1 − q)²."""
    odds = 2 * conjugate / (1 + np.sqrt(1 + 4 * conjugate))
    return odds / (1 + odds), 1 / (1 + odds), (odds - np.log1p(odds)) / 2


def _binary_prior(conjugate: Floats) -> tuple[Floats, Floats, Floats]:
    """The same, where q = E tanh²(√q̂ z)."""
    spread = np.sqrt(conjugate)
    q = gaussian_mean(lambda h: np.tanh(h) ** 2, spread)
    gap = gaussian_mean(
        lambda h: 4 * scipy.special.expit(2 * h) * scipy.special.expit(-2 * h), spread
    )
    return q, gap, gaussian_mean(lambda h: np.logaddexp(h, -h), spread) - conjugate * gap / 2
