"""The share of storable sets against the load."""

import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxcap import tasks
from jaxcap.capacity import slab
from jaxcap.capacity.bisection import Question, critical_sizes
from jaxcap.capacity.half_load import half_size
from jaxcap.capacity.result import CapacityCurve
from jaxcap.capacity.separability import checked_signs
from jaxcap.capacity.verdicts import NO, UNDECIDED, YES
from jaxcap.core.checks import optional, real, seed_key, step_count, whole_number
from jaxcap.core.fit import Fit, Status
from jaxcap.core.precision import float_dtype
from jaxcap.core.task import Task
from jaxcap.engine.batching import run_trials
from jaxcap.engine.binding import rule_settings, with_options
from jaxcap.engine.budget import check_memory
from jaxcap.engine.plan import as_task, input_count, pattern_counts
from jaxcap.engine.sweep import quiet_sweep
from jaxcap.tasks.data import Data

_EXACT_RIDGE_DIMENSIONS = 15


def capacity_curve(
    *,
    n: int | None = None,
    alphas: Any = None,
    trials: int = 100,
    seed: int = 0,
    kappa: float = 0.0,
    unit: str = "perceptron",
    task: Any = None,
    fit_bias: bool = False,
    signs: Any = None,
    rule: Any = None,
    features: Any = None,
    exact: bool | None = None,
    max_steps: int | None = None,
    dtype: Any = None,
) -> CapacityCurve:
    """The share of pattern sets that can be stored, each verdict resting on a proof.

    Args:
        n, trials, seed, dtype: as in `sweep`, which draws the same patterns.
        alphas: the loads; by default 40 up to 4 (5 for a hyper-ridge), or to the data's last row.
        kappa: the stability that every pattern must reach.
        unit: "perceptron", or "hyper_ridge", for which `n` is d and loads are p/(d + 1).
        task: as in `sweep`. By default labels are random and inputs Gaussian, so that the patterns
            are in general position.
        fit_bias, signs, max_steps: as in `separability`.
        rule: count the sets that this rule stores, rather than those that can be stored.
            It is given `fit_bias`, `signs` and `max_steps`, and "perceptron" also `kappa`.
        features: for a task with groups, the numbers of columns to keep, in place of `alphas`.
            The load is then groups per column.
        exact: False takes the best learning rule for the unit, which gives a lower bound. That is
            the default for a hyper-ridge beyond d = 15, and for a negative `kappa`.

    >>> jaxcap.capacity_curve(n=20, alphas=[1, 2, 4], trials=200)
    CapacityCurve: alpha_c = ... (95%: ... to ...); n = 20, 3 loads, 200 trials, 0.00% undecided
    """
    task = tasks.random(inputs="gaussian") if task is None else as_task(task)
    n, trials, kappa = input_count(n, task), whole_number("trials", trials), real("kappa", kappa)
    signs, is_ridge = checked_signs(signs, n, unit), unit == "hyper_ridge"
    if is_ridge and kappa:
        raise ValueError("kappa applies to a perceptron only")
    can_be_exact = rule is None and kappa >= 0
    if exact is None:
        exact = can_be_exact and not (is_ridge and n > _EXACT_RIDGE_DIMENSIONS)
    elif exact and not can_be_exact:
        raise ValueError("exact=True cannot go with a rule or a negative kappa")

    if isinstance(task, Data) and task.groups is not None:
        if not exact or is_ridge:
            raise ValueError("a task with groups takes only the exact curve of a perceptron")
        task._check_size(n, 1)
        axis = _column_axis(int(task.groups.max()) + 1, n, alphas, features)
        asked, p = dataclasses.replace(task, subsample_columns=True), len(task.x)
    else:
        if features is not None:
            raise ValueError("features needs a task made by tasks.from_data(x, groups=...)")
        axis = _row_axis(task, n + is_ridge, alphas, 5 if is_ridge else 4)
        asked, p = task, int(axis.sizes.max())
    asked._check_size(n, p)

    max_steps = optional(step_count)("max_steps", max_steps)
    fit_bias = bool(fit_bias) or is_ridge
    question = Question(asked, kappa, signs, max_steps, n, p, unit, fit_bias, axis.by_columns)
    dtype = float_dtype(dtype)
    if exact:
        sizes, verdicts = _by_proof(question, trials, seed, dtype)
    else:
        sizes, verdicts = _by_rule(question, rule, np.unique(axis.sizes), trials, seed, dtype)

    alpha_c, low, high = map(float, axis.load(half_size(sizes, verdicts)))
    settings = {
        **{"task": task._settings(), "seed": int(seed), "kappa": kappa, "unit": unit},
        **{"fit_bias": fit_bias, "signs": signs, "max_steps": max_steps, "dtype": dtype.name},
        "rule": None if rule is None else rule_settings(rule),
    }
    return CapacityCurve(
        alphas=axis.load(axis.sizes),
        verdicts=verdicts[np.searchsorted(sizes, axis.sizes)],
        alpha_c=alpha_c if np.isfinite(alpha_c) else np.nan,
        alpha_c_interval=(max(low, 0.0), high),
        exact=bool(exact),
        n=n,
        features=n + 1 - axis.sizes if axis.by_columns else None,
        settings=settings,
    )


class _Axis(NamedTuple):
    """The sizes asked for, in `Question`'s sense, and how a size becomes a load."""

    sizes: np.ndarray
    inputs: int
    groups: int = 0

    @property
    def by_columns(self) -> bool:
        return self.groups > 0

    def load(self, sizes: np.ndarray) -> np.ndarray:
        if not self.by_columns:
            return sizes / self.inputs
        return np.where(np.isinf(sizes), sizes, self.groups / (self.inputs + 1 - sizes))


def _row_axis(task: Task, inputs: int, alphas: Any, highest: int) -> _Axis:
    if alphas is not None:
        return _Axis(np.array(pattern_counts(alphas, inputs)), inputs)
    rows = min(highest * inputs, len(task.x)) if isinstance(task, Data) else highest * inputs
    return _Axis(np.unique(-(-rows * np.arange(1, 41) // 40)), inputs)


def _column_axis(groups: int, n: int, alphas: Any, features: Any) -> _Axis:
    if alphas is not None and features is not None:
        raise ValueError("give alphas or features, not both")
    if alphas is not None:
        pattern_counts(alphas, 2**30)  # for its checks
        features = np.round(groups / np.asarray(alphas, float))
    elif features is None:
        features = np.unique(np.geomspace(1, n, 40).round())[::-1]
    kept = [
        whole_number("the number of features kept", k, most=n) for k in np.ravel(features).tolist()
    ]
    if not kept:
        raise ValueError("features is empty")
    return _Axis(n + 1 - np.array(kept), n, groups)


def _by_proof(
    question: Question, trials: int, seed: int, dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray]:
    """Verdicts at every size, so that α_c does not depend on the loads that are reported."""
    n, p = question.n, question.p
    trial_bytes = 8.0 * (8 * p * n + 12 * n * n + question.task._elements())
    trial_bytes += (question.unit == "hyper_ridge") * slab.stack_bytes(p, n)
    largest = n if question.by_columns else p
    check_memory(trial_bytes, 8.0 * largest * (trials + 4000))
    stored, failed = run_trials(
        critical_sizes, question, seed_key(seed), np.arange(trials), dtype, trial_bytes
    )
    sizes = np.arange(int(question.by_columns), largest + 1)
    verdicts = np.full((len(sizes), trials), UNDECIDED, np.int8)
    verdicts[sizes[:, None] <= stored] = YES
    verdicts[sizes[:, None] >= failed] = NO
    return sizes, verdicts


def _by_rule(
    question: Question, rule: Any, sizes: np.ndarray, trials: int, seed: int, dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray]:
    """A rule that gives up has not stored the set, which is all that this curve claims."""
    if rule is None:
        rule = "hyper_ridge" if question.unit == "hyper_ridge" else "max_stability"
    given = {"signs": question.signs, "max_steps": question.max_steps}
    options = {name: value for name, value in given.items() if value is not None}
    if question.fit_bias:
        options["fit_bias"] = True
    own = rule_settings(rule)
    if own["built_in"] and own["name"] == "perceptron" and question.kappa > 0:
        options["kappa"] = own["options"].get("kappa", question.kappa)
    n, measures = question.n, {"is_unit": _is_unit(question.unit)}
    rule = with_options(rule, **options)
    result = quiet_sweep(
        rule, n, sizes / n, trials, question.task, seed, dtype=dtype, measures=measures
    )
    if broken := np.isin(result["status"], (Status.DIVERGED, Status.NON_FINITE)).sum():
        message = f"{broken} of {result['status'].size} fits diverged or were not finite"
        warnings.warn(f"{message}, and count as not stored", RuntimeWarning, stacklevel=3)
    least = result["min_stability"][0]
    # Zero weights have stability 0, which must not pass for meeting a negative κ.
    is_stored = (least >= question.kappa) & (
        (least > 0) | result["is_unit"][0] & (question.kappa < 0)
    )
    return sizes, np.where(is_stored, YES, NO).astype(np.int8)


@functools.cache
def _is_unit(unit: str) -> Callable[..., Any]:
    """A measure that refuses the wrong kind of unit, and is false for zero weights."""

    def measure(fit: Fit, *_: Any) -> Any:
        if fit.unit != unit:
            raise ValueError(f"the rule trains a {fit.unit}, so it needs unit={fit.unit!r}")
        return fit.weights.any()

    return measure
