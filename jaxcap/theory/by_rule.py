"""Each rule's curves at large N. A rule claims its own, and what is not claimed gets no curve."""

import contextlib
import functools
import inspect
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxcap.core.checks import choice, function_name
from jaxcap.core.task import DataModel
from jaxcap.core.types import ArrayLike
from jaxcap.theory import learning
from jaxcap.theory._tools import Floats, Values, loads, result
from jaxcap.theory.gardner import gardner_stability
from jaxcap.theory.model import NotCoveredError, TaskLike, data_model, model_of
from jaxcap.theory.potentials import predict

_ERRORS = ("training_error", "generalization_error")
# These change how a rule reaches its answer, but not the answer. Neither does a bias, which
# tends to zero on the balanced tasks that the theory covers.
_SEARCH = ("max_steps", "max_passes", "tolerance", "rate")
_POSTERIORS = {"gibbs": learning.gibbs_errors, "bayes": learning.bayes_errors}


class Setting(NamedTuple):
    """What a curve is asked for."""

    options: Mapping[str, Any]
    data: DataModel
    measure: str
    alphas: Floats
    n: int | None  # None for the limit itself
    fit_bias: bool = False


Curve = Callable[[Setting], Floats | None]


class Theory(NamedTuple):
    """A rule's curve, the options that it allows for, and the loads between which it holds."""

    curve: Curve
    options: tuple[str, ...] = ()
    loads: tuple[float, float] = (0, np.inf)

    def __call__(self, setting: Setting) -> Floats | None:
        """None if there is no theory, and NaN at the loads where it does not hold."""
        with contextlib.suppress(NotCoveredError):
            return self.at(setting)
        return None

    def at(self, setting: Setting) -> Floats:
        """The same, but it says why there is no theory."""
        given = {name for name, value in setting.options.items() if value is not None}
        if unknown := given - {*_SEARCH, *self.options}:
            raise NotCoveredError(f"the theory does not cover this rule's {min(unknown)}")
        if (curve := self.curve(setting)) is None:
            raise NotCoveredError(f"no formula gives this rule's {setting.measure} on this task")
        holds = (setting.alphas >= self.loads[0]) & (setting.alphas <= self.loads[1])
        return np.where(holds, curve, np.nan)


# By public function, as each rule declares it.
THEORIES: dict[Any, Theory] = {}
RuleWithTheory: TypeAlias = str | Callable[..., Any]


def training_error(rule: RuleWithTheory, alpha: ArrayLike, task: TaskLike = "random") -> Values:
    """The fraction of its training labels that a rule gets wrong. Asymptotic.

    Args:
        rule: any whose curve a sweep can draw, by name, as a function or with options as a
            `functools.partial`. The result is NaN where no formula is known: for Inverse-Hebb
            below α = 1, for the Feature Matrix between saturation and its transition, and where
            "max_stability" cannot store the set (see `gardner_min_error`).
        alpha: the loads.
        task: a task with unbiased inputs and labels, or its name. "clipped_hebb" and
            "max_stability" need uncorrelated inputs. Beyond α = 1 "feature_matrix" needs them
            too, and a teacher whose labels may be flipped.

    Returns:
        The error, with the shape of `alpha`.

    >>> round(jaxcap.theory.training_error("pseudo_inverse", 2.0), 4)
    0.1587

    References:
        Engel and Van den Broeck, Statistical Mechanics of Learning (2001).
    """
    return _error("training_error", rule, alpha, task)


def generalization_error(
    rule: RuleWithTheory, alpha: ArrayLike, task: TaskLike = "teacher"
) -> Values:
    """The probability that a rule's student disagrees with the noiseless teacher. Asymptotic.

    It is arccos(R)/π, where R is the overlap of student and teacher. For a mixture it is the error
    on fresh patterns.

    Args:
        rule: one of `training_error`'s, "gibbs" or "bayes". "gibbs" is a student drawn from the
            posterior, and "bayes" is the posterior's mean. For a ±1 teacher that is the mean which
            message passing reaches: see `binary_teacher_thresholds`.
        alpha: the loads.
        task: as in `training_error`. "gibbs" and "bayes" need a teacher on uncorrelated inputs,
            whose labels may be flipped.

    Returns:
        The error, with the shape of `alpha`.

    >>> error = jaxcap.theory.generalization_error
    >>> [round(error(rule, 2), 4) for rule in ("max_stability", "bayes")]
    [0.1885, 0.1745]
    >>> error("bayes", [1, 1.6], task=jaxcap.tasks.teacher(weights="binary")).round(4)
    array([0.2306, 0.    ])

    References:
        Opper, Kinzel, Kleinz and Nehl, J. Phys. A 23, L581 (1990). Opper and Haussler,
        Phys. Rev. Lett. 66, 2677 (1991).
    """
    return _error("generalization_error", rule, alpha, task)


def _error(measure: str, rule: Any, alpha: ArrayLike, task: TaskLike) -> Values:
    options = rule.keywords if isinstance(rule, functools.partial) else {}
    function, alphas = getattr(rule, "func", rule), loads(alpha)
    if not isinstance(function, str) and function not in THEORIES:
        raise NotCoveredError(f"no formula gives the errors of {function_name(function)}")
    name = function if isinstance(function, str) else function.__name__
    if measure == "generalization_error" and name in _POSTERIORS and not options:
        return result(_POSTERIORS[name](task, alphas).generalization_error)
    function = choice("rule with a formula", name, {each.__name__: each for each in THEORIES})
    parameters = inspect.signature(function).parameters.values()
    options = {p.name: p.default for p in parameters if p.kind == p.KEYWORD_ONLY} | options
    return result(THEORIES[function].at(Setting(options, data_model(task), measure, alphas, None)))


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
    if ridge and setting.n is None:
        raise NotCoveredError(
            "a ridge's effect depends on N; use predict with a quadratic potential"
        )
    fit = learning.least_squares(model_of(setting.data), setting.alphas, ridge / (setting.n or 1))
    return getattr(
        fit, "common_stability" if setting.measure == "min_stability" else setting.measure
    )


def optimal_curve(setting: Setting) -> Floats | None:
    if setting.measure != "min_stability":
        return errors_from(learning.max_stability_errors)(setting)
    kappa = gardner_stability(setting.alphas, task=setting.data)
    return np.where(kappa > -1e-14, kappa, np.nan)


def potential_curve(potential: Callable[..., Any], setting: Setting) -> Floats | None:
    if setting.measure not in _ERRORS:
        return None
    penalty = setting.options.get("penalty")
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        found = predict(potential, setting.alphas, setting.data, penalty=penalty)
    return np.where(found.is_exact, getattr(found, setting.measure), np.nan)
