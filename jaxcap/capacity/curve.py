"""The share of storable sets against the load."""

import contextlib
import dataclasses
import inspect
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxcap import tasks
from jaxcap.capacity import binary
from jaxcap.capacity.axis import column_axis, row_axis
from jaxcap.capacity.bisection import Question
from jaxcap.capacity.experiments import by_proof, by_rule
from jaxcap.capacity.result import CapacityCurve
from jaxcap.capacity.separability import checked_signs
from jaxcap.core.checks import as_seed, flag, optional, real, step_count, whole_number
from jaxcap.core.fit import Status
from jaxcap.core.precision import exactly, float_dtype
from jaxcap.core.task import Task
from jaxcap.core.types import ArrayLike
from jaxcap.engine import memory
from jaxcap.engine.experiment import Experiment
from jaxcap.engine.failures import warn_of_failures
from jaxcap.engine.run import run
from jaxcap.files import PathLike
from jaxcap.rules._binding import RuleLike
from jaxcap.rules._settings import rule_settings
from jaxcap.sweeps.arguments import as_task, input_count
from jaxcap.tasks.data import Data

_EXACT_RIDGE_DIMENSIONS = 15
_FEW_GROUPS = 5  # up to here, over 5% of the random labellings have a single class


def capacity_curve(
    *,
    n: int | None = None,
    alphas: ArrayLike | None = None,
    trials: int = 100,
    seed: int = 0,
    kappa: float = 0.0,
    unit: str = "perceptron",
    task: str | Task | None = None,
    fit_bias: bool = False,
    signs: ArrayLike | None = None,
    rule: RuleLike | None = None,
    features: ArrayLike | None = None,
    exact: bool | None = None,
    max_steps: int | None = None,
    dtype: Any = None,
    checkpoint: PathLike | None = None,
    weights: str = "real",
) -> CapacityCurve:
    """The share of pattern sets that can be stored, each verdict resting on a proof.

    Args:
        n, trials, seed, dtype, checkpoint: as in `sweep`, which draws the same patterns.
        alphas: the loads; by default 40 up to 4 (5 for a hyper-ridge, 1.5 for ±1 weights), or to
            the data's last row.
        kappa: the stability that every pattern must reach.
        unit: "perceptron", or "hyper_ridge", for which `n` is d and loads are p/(d + 1).
        task: as in `sweep`. By default labels are random and inputs Gaussian, so that the patterns
            are in general position.
        fit_bias, signs, max_steps, weights: as in `separability`.
        rule: count the sets that this rule stores, rather than those that can be stored.
            It is given `fit_bias`, `signs` and `max_steps`, and a built-in one that takes it also
            `kappa`.
        features: for a task with groups, the numbers of columns or projections to keep, in place
            of `alphas`. The load is then groups per feature.
        exact: False takes the best learning rule for the unit, which gives a lower bound. That is
            the default for a hyper-ridge beyond d = 15, and for real weights with `kappa` < 0.

    Returns:
        A `CapacityCurve`, with `alpha_c`, its interval and every verdict.

    >>> jaxcap.capacity_curve(n=20, alphas=[1, 2, 4], trials=200)
    CapacityCurve: alpha_c = ... (95%: ... to ...); n = 20, 3 loads, 200 trials, 0.00% undecided

    References:
        Cover, IEEE Trans. Electron. Comput. 14, 326 (1965); Gardner, J. Phys. A 21, 257 (1988).
    """
    request = Request(
        n, alphas, kappa, unit, task, fit_bias, signs, rule, features, exact, max_steps, weights
    )
    with on_suitable_device(request, dtype) as dtype:
        experiment, blank = curve_experiment(request, trials, seed, dtype)
        curve = blank._with_trials(run(experiment, trials, checkpoint))
    warn_of_failures(breakdowns(curve), "count as not stored")
    return curve


@dataclasses.dataclass(frozen=True)
class Request:
    """The arguments of `capacity_curve` that say which curve is wanted, as they were given."""

    n: Any
    alphas: Any
    kappa: Any
    unit: str
    task: Any
    fit_bias: Any
    signs: Any
    rule: Any
    features: Any
    exact: Any
    max_steps: Any
    weights: str

    @classmethod
    def of(cls, **options: Any) -> "Request":
        """With `capacity_curve`'s defaults for the rest."""
        given = inspect.signature(capacity_curve).bind(**options)
        given.apply_defaults()
        return cls(**{field.name: given.arguments[field.name] for field in dataclasses.fields(cls)})


@contextlib.contextmanager
def on_suitable_device(request: Request, dtype: Any) -> Iterator[np.dtype]:
    """Proofs need float64 unless the user says otherwise, so they leave a TPU for its host."""
    needs_proofs = dtype is None and request.rule is None and request.exact is not False
    with exactly() if needs_proofs else contextlib.nullcontext():
        yield float_dtype(dtype)


def breakdowns(curve: CapacityCurve) -> dict[str, np.ndarray]:
    """A rule's statuses. Giving up on a set is what such a curve measures, and no failure."""
    statuses = curve._trial_arrays().get("status", np.zeros(0, int))
    return {"the rule": np.where(statuses == Status.MAX_STEPS, Status.OK, statuses)}


def curve_experiment(
    request: Request, trials: int, seed: int, dtype: np.dtype
) -> tuple[Experiment, CapacityCurve]:
    """The experiment, and its result before any trial."""
    task = tasks.random(inputs="gaussian") if request.task is None else as_task(request.task)
    n, kappa, unit = input_count(request.n, task), real("kappa", request.kappa), request.unit
    signs, is_ridge = checked_signs(request.signs, n, unit), unit == "hyper_ridge"
    fit_bias = flag("fit_bias", request.fit_bias)
    is_binary = binary.is_binary(request.weights, fit_bias=fit_bias, signs=signs, unit=unit)
    if is_ridge and kappa:
        raise ValueError("kappa applies to a perceptron only")
    seed = as_seed(seed)
    exact, fit_bias = _is_exact(request, n, kappa, is_binary), fit_bias or is_ridge

    asked: Task
    if isinstance(task, Data) and task.groups is not None:
        if not exact or is_ridge or is_binary:
            raise ValueError(
                "a task with groups takes only the exact curve of a perceptron with real weights"
            )
        task._check_size(n, 1)
        axis = column_axis(int(task.groups.max()) + 1, n, request.alphas, request.features)
        asked, p = dataclasses.replace(task, subsample_columns=True), len(task.x)
        if fit_bias and task.labels == "random" and axis.groups <= _FEW_GROUPS:
            _warn_of_single_classes(axis.groups)
    else:
        if request.features is not None:
            raise ValueError("features needs a task made by tasks.from_data(x, groups=...)")
        axis = row_axis(
            task, n + is_ridge, request.alphas, 5 if is_ridge else 1.5 if is_binary else 4
        )
        asked, p = task, int(axis.sizes.max())
    asked._check_size(n, p)
    memory.check(4.0 * p * (1 if axis.by_columns else n), "one trial needs", Experiment.remedy)
    table_bytes = 8.0 * (n if axis.by_columns else p) * (whole_number("trials", trials) + 4000)
    memory.check(table_bytes, "the results need", "use fewer trials", on_host=True)

    max_steps = optional(step_count)("max_steps", request.max_steps)
    question = Question(asked, kappa, signs, max_steps, n, p, unit, fit_bias, axis.by_columns)
    if exact:
        experiment, own = by_proof(question, axis, is_binary, seed, dtype)
    else:
        best = "hyper_ridge" if is_ridge else "reinforced_bp" if is_binary else "max_stability"
        rule = best if request.rule is None else request.rule
        experiment, own = by_rule(question, axis, rule, is_binary, seed, dtype)
    settings = {
        **{"task": task._settings(), "seed": seed, "kappa": kappa, "unit": unit},
        **{"fit_bias": fit_bias, "signs": signs, "max_steps": max_steps, "dtype": dtype.name},
        "rule": None if request.rule is None else rule_settings(request.rule),
        **({"weights": "binary"} if is_binary else {}),
    }
    blank = CapacityCurve._blank(axis, exact, n, settings | own)
    return dataclasses.replace(experiment, blank=blank), blank


def _is_exact(request: Request, n: int, kappa: float, is_binary: bool) -> bool:
    can_be_exact = request.rule is None and (kappa >= 0 or is_binary)
    if request.exact is None:
        return can_be_exact and not (request.unit == "hyper_ridge" and n > _EXACT_RIDGE_DIMENSIONS)
    if flag("exact", request.exact) and not can_be_exact:
        raise ValueError("exact=True cannot go with a rule or a negative kappa")
    return bool(request.exact)


def _warn_of_single_classes(groups: int) -> None:
    warnings.warn(
        f"with {groups} groups, {2.0 ** (1 - groups):.0%} of the random labellings give all groups "
        'one label, which a threshold alone stores; use tasks.from_data(..., labels="balanced")',
        RuntimeWarning,
        stacklevel=4,
    )
