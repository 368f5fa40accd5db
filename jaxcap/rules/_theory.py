"""How a rule claims a curve of the large-N theory. What is not claimed gets no curve."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxcap import theory
from jaxcap.core.task import DataModel
from jaxcap.theory import learning
from jaxcap.theory._tools import Floats
from jaxcap.theory.model import NotCoveredError, model_of

_ERRORS = ("training_error", "generalization_error")
# These change how a rule reaches its answer, but not the answer. Neither does a bias, which
# tends to zero on the balanced tasks that the theory covers.
_SEARCH = ("max_steps", "max_passes", "tolerance", "rate")


class Setting(NamedTuple):
    """What a curve is asked for."""

    options: Mapping[str, Any]
    data: DataModel
    measure: str
    alphas: Floats
    n: int
    fit_bias: bool = False


Curve = Callable[[Setting], Floats | None]


class Theory(NamedTuple):
    """A rule's curve, the options that it allows for, and the loads between which it holds."""

    curve: Curve
    options: tuple[str, ...] = ()
    loads: tuple[float, float] = (0, np.inf)

    def __call__(self, setting: Setting) -> Floats | None:
        """None if there is no theory, and NaN at the loads where it does not hold."""
        given = {name for name, value in setting.options.items() if value is not None}
        if given - {*_SEARCH, *self.options}:
            return None
        try:
            curve = self.curve(setting)
        except NotCoveredError:
            return None
        holds = (setting.alphas >= self.loads[0]) & (setting.alphas <= self.loads[1])
        return None if curve is None else np.where(holds, curve, np.nan)


def errors_from(formula: Callable[[DataModel, Floats], learning.Errors]) -> Curve:
    def curve(setting: Setting) -> Floats | None:
        if setting.measure not in _ERRORS:
            return None
        return getattr(formula(setting.data, setting.alphas), setting.measure)

    return curve


def least_squares_curve(setting: Setting) -> Floats | None:
    ridge = float(setting.options.get("ridge") or 0)
    if setting.measure not in _ERRORS and (setting.measure != "min_stability" or ridge):
        return None
    fit = learning.least_squares(model_of(setting.data), setting.alphas, ridge / setting.n)
    return (
        fit.common_stability
        if setting.measure == "min_stability"
        else getattr(fit, setting.measure)
    )


def optimal_curve(setting: Setting) -> Floats | None:
    if setting.measure != "min_stability":
        return errors_from(learning.max_stability_errors)(setting)
    kappa = theory.gardner_stability(setting.alphas, task=setting.data)
    return np.where(kappa > -1e-14, kappa, np.nan)


def potential_curve(potential: Callable[..., Any], setting: Setting) -> Floats | None:
    if setting.measure not in _ERRORS:
        return None
    penalty = setting.options.get("penalty")
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        found = theory.predict(potential, setting.alphas, setting.data, penalty=penalty)
    return np.where(found.is_exact, getattr(found, setting.measure), np.nan)
