"""The first step of recall, which a memory's stabilities decide."""

import numpy as np
import scipy

from jaxcap.core.checks import choice
from jaxcap.core.types import ArrayLike
from jaxcap.theory._tools import (
    GAUSSIAN_REACH,
    Floats,
    Values,
    checked,
    density,
    integrate,
    loads,
    result,
)
from jaxcap.theory.gardner import gardner_stability


def first_step(
    overlap: ArrayLike, stabilities: ArrayLike | str, alpha: ArrayLike | None = None
) -> Values:
    """The overlap after one synchronous step at zero temperature, from a random cue. Asymptotic.

    It is the mean of erf(m γ/√(2(1 − m²))) over the stabilities γ. Iterating it does not give the
    later steps, whose errors are correlated.

    Args:
        overlap: m, the cue's overlap with a stored pattern.
        stabilities: any memory's, from `networks.stabilities`. Or else "hebb", "feature_matrix" or
            "max_stability", for that rule on random patterns.
        alpha: with the name of a rule, the loads.

    Returns:
        The new overlap, with the common shape of `overlap` and `alpha`. It is NaN at a load that
        the rule cannot store.

    >>> round(jaxcap.theory.memory.first_step(0.3, "hebb", alpha=0.1), 4)
    0.6572

    References:
        Kepler and Abbott, J. Physique 49, 1657 (1988).
    """
    m = checked("overlap", overlap, lambda m: abs(m) <= 1, "from −1 to 1")
    if isinstance(stabilities, str) != (alpha is not None):
        raise ValueError("give either a memory's stabilities, or the name of a rule and alpha")
    if isinstance(stabilities, str) and alpha is not None:
        return result(choice("rule", stabilities, _RULES)(*np.broadcast_arrays(m, loads(alpha))))
    gamma = checked("stabilities", stabilities)
    return result(np.reshape([_agreement(each, gamma).mean() for each in m.flat], m.shape))


def _agreement(m: Floats | float, gamma: Floats) -> Floats:
    return scipy.special.erf(m * gamma / np.sqrt(np.maximum(2 * (1 - m**2), 1e-200)))


def _hebb(m: Floats, alpha: Floats) -> Floats:
    return scipy.special.erf(m / np.sqrt(2 * alpha))


def _projector(m: Floats, alpha: Floats) -> Floats:
    return _agreement(m, np.sqrt(np.where(alpha <= 1, 1 / alpha - 1, np.nan)))


def _optimal(m: Floats, alpha: Floats) -> Floats:
    """The stabilities are standard normal, with those below κ raised to it."""
    kappa = np.where(alpha <= 2, gardner_stability(alpha), np.nan)
    above = integrate(lambda z: density(z) * _agreement(m, z), kappa, kappa + GAUSSIAN_REACH)
    return scipy.special.ndtr(kappa) * _agreement(m, kappa) + above


_RULES = {"hebb": _hebb, "feature_matrix": _projector, "max_stability": _optimal}
