"""The large-N theory, if there is any, that goes with a result's rule and task.

A curve is drawn only where this file claims one. A rule, a task or an option of either that is not
named here or in `theory.model` gives none.
"""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxcap import objectives, theory
from jaxcap.rules._settings import potential_from_settings
from jaxcap.theory._tools import Floats
from jaxcap.theory.learning import least_squares
from jaxcap.theory.model import NotCoveredError, model_of, settings_of

Settings = Mapping[str, Any]
_ERRORS = ("training_error", "generalization_error")
# These change how a rule reaches its answer, but not the answer. A threshold tends to zero on the
# balanced tasks that the theory covers.
_SEARCH = ("fit_bias", "max_steps", "max_passes", "tolerance", "rate")


class _Question(NamedTuple):
    options: Settings
    task: Settings
    measure: str
    alphas: Floats
    n: int


class _Claim(NamedTuple):
    """A rule's curve, the options that it allows for, and the loads between which it holds."""

    curve: Callable[[_Question], Floats | None]
    options: tuple[str, ...] = ()
    loads: tuple[float, float] = (0, np.inf)


def matching_curve(
    rule: Settings, task: Settings, measure: str, alphas: Floats, n: int
) -> Floats | None:
    """A sweep's measure at large N: None if there is no theory, and NaN where it does not hold.

    `rule` and `task` are as a sweep's settings record them, also after saving and loading.
    """
    options = {name: value for name, value in rule["options"].items() if value is not None}
    claim = _CLAIMS.get(rule["name"]) if rule["built_in"] else None
    if claim is None or options.keys() - {*_SEARCH, *claim.options}:
        return None
    try:
        curve = claim.curve(_Question(options, task, measure, alphas, n))
    except NotCoveredError:
        return None
    low, high = claim.loads
    return None if curve is None else np.where((alphas >= low) & (alphas <= high), curve, np.nan)


def matching_capacity(settings: Settings) -> float | None:
    """The large-N capacity for a capacity curve's settings, if it is known and finite.

    It is that of the best weights, whichever rule looked for them.
    """
    options = {name: value for name, value in settings.items() if value is not None}
    known = {"task", "kappa", "unit", "fit_bias", "signs", "weights", "rule"}
    bookkeeping = {"seed", "max_steps", "dtype", "method", "trained", "program"}
    if options.keys() - known - bookkeeping or options["unit"] != "perceptron":
        return None
    if options["kappa"] < 0:  # the formula is only a bound there
        return None
    passed = {
        name: options[name] for name in ("task", "fit_bias", "signs", "weights") if name in options
    }
    try:
        capacity = theory.gardner_capacity(options["kappa"], **passed)
    except NotCoveredError:
        return None
    return capacity if np.isfinite(capacity) else None


def _errors_of(name: str) -> Callable[[_Question], Floats | None]:
    def curve(question: _Question) -> Floats | None:
        if question.measure not in _ERRORS:
            return None
        return getattr(theory, question.measure)(name, question.alphas, task=question.task)

    return curve


def _least_squares(question: _Question) -> Floats | None:
    ridge = float(question.options.get("ridge", 0))
    if question.measure == "min_stability" and not ridge:
        return theory.feature_matrix_stability(question.alphas, task=question.task)
    if question.measure not in _ERRORS:
        return None
    fit = least_squares(model_of(question.task), question.alphas, ridge / question.n)
    return getattr(fit, question.measure)


def _optimal(question: _Question) -> Floats | None:
    if question.measure != "min_stability":
        return _errors_of("max_stability")(question)
    kappa = theory.gardner_stability(question.alphas, task=question.task)
    return np.where(kappa > -1e-14, kappa, np.nan)


def _bayes(question: _Question) -> Floats | None:
    """The curve is that of a student who assumes the teacher's own prior and noise."""
    options, task = question.options, settings_of(question.task)
    is_matched = options.get("prior", "gaussian") == task.get("weights", "gaussian")
    is_matched &= options.get("noise", 0) == task.get("noise")
    if not is_matched or question.measure != "generalization_error":
        return None
    return theory.generalization_error("bayes", question.alphas, task=task)


def _stabilized(question: _Question) -> Floats | None:
    return _predicted(objectives.exponential(question.options.get("sharpness", 2.0)), question)


def _minimized(question: _Question) -> Floats | None:
    potential = question.options.get("potential", objectives.exponential())
    if isinstance(potential, Mapping):
        potential = potential_from_settings(potential)
    # A file keeps only the name of a user's function.
    return _predicted(potential, question) if callable(potential) else None


def _predicted(potential: Callable[..., Any], question: _Question) -> Floats | None:
    if question.measure not in _ERRORS:
        return None
    penalty = question.options.get("penalty")
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        found = theory.predict(potential, question.alphas, question.task, penalty=penalty)
    return np.where(found.is_exact, getattr(found, question.measure), np.nan)


_CLAIMS = {
    "hebb": _Claim(_errors_of("hebb")),
    "clipped_hebb": _Claim(_errors_of("clipped_hebb")),
    "pseudo_inverse": _Claim(_least_squares, ("ridge",)),
    "inverse_hebb": _Claim(_least_squares, loads=(1, np.inf)),
    "feature_matrix": _Claim(_least_squares, loads=(0, 1)),
    "max_stability": _Claim(_optimal),
    "minover": _Claim(_optimal),
    "adatron": _Claim(_optimal),
    "bayes": _Claim(_bayes, ("prior", "noise")),
    "stabilize": _Claim(_stabilized, ("sharpness", "initial")),
    "stabilized_inverse_hebb": _Claim(_stabilized, ("sharpness",)),
    "minimize": _Claim(_minimized, ("potential", "penalty", "optimizer", "initial", "record")),
}
