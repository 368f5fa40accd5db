"""The fraction of storable sets against the load."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxcap import tasks
from jaxcap.capacity import binary
from jaxcap.capacity.result import CapacityCurve, Sizes, column_sizes, row_sizes
from jaxcap.capacity.separability import checked_signs
from jaxcap.capacity.trials import Question, aimed, program_by_proof, program_by_rule
from jaxcap.compiling import memory
from jaxcap.core.checks import flag, optional, real, step_count, warn, whole_number
from jaxcap.core.precision import exactly, target
from jaxcap.core.task import Task, refuse_even
from jaxcap.core.types import ArrayLike
from jaxcap.engine import hosts
from jaxcap.engine.program import Program
from jaxcap.engine.run import run
from jaxcap.experiments.experiment import Experiment, as_task
from jaxcap.experiments.measures import OwnMeasures
from jaxcap.results.files import PathLike
from jaxcap.rules._names import RuleLike, bind, unwrapped
from jaxcap.rules._rule import Rule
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
    grid: Mapping[str, ArrayLike] | None = None,
    measures: OwnMeasures | None = None,
) -> CapacityCurve:
    """Measure the fraction of pattern sets that can be stored, as a function of the load.

    By default each set is decided as in `separability`. A learning rule gives only a lower bound:
    see `rule` and `exact`.

    Args:
        n, trials, seed, dtype, checkpoint: as in `sweep`, which for the same task draws the same
            patterns.
        alphas: the loads; by default 40 up to 4 (5 for a hyper-ridge, 1.5 for ±1 weights), or to
            the data's last row.
        kappa: the stability that every pattern must reach.
        unit: "perceptron", or "hyper_ridge", for which `n` is the dimension d, and p patterns make
            the load p/(d + 1).
        task: as in `sweep`. By default labels are random and inputs Gaussian, so that the patterns
            are in general position. A sweep's default inputs are ±1.
        fit_bias, signs, max_steps, weights: as in `separability`.
        rule: count the sets that this rule stores, rather than those that can be stored.
            It is given `fit_bias` and `signs`, and `max_steps` as its limit on steps or passes. A
            built-in rule that has the option `kappa` is given that too.
        features: for a task with groups, the numbers of columns or projections to keep, in place
            of `alphas`. The load is then groups per feature.
        exact: False takes the best learning rule for the unit, which gives a lower bound. That is
            the default for a hyper-ridge beyond d = 15, and for real weights with `kappa` < 0.
        grid: `{option: values}` for `n`, `kappa`, and the task's and the rule's numbers, as in
            `sweep`. `alpha_c`, `fraction` and the verdicts get these as their leading axes.
        measures: more measures of the rule's fits, as in `sweep`.

    Returns:
        A `CapacityCurve`, with `alpha_c`, its interval and every verdict.

    >>> jaxcap.capacity_curve(n=20, alphas=[1, 2, 4], trials=200)
    CapacityCurve: alpha_c = ... (95%: ... to ...); n = 20, 3 loads, 200 trials, 0.00% undecided
      patterns per input, of the random task with gaussian inputs

    References:
        Cover, IEEE Trans. Electron. Comput. 14, 326 (1965); Gardner, J. Phys. A 21, 257 (1988).
    """
    unit_options = kappa, unit, fit_bias, signs, weights
    shared = n, alphas, features, seed, dtype, task, grid, measures
    asked = Request(*shared, *unit_options, rule, exact, max_steps)
    with on_suitable_device(asked, checkpoint) as checkpoint:
        empty, programs = plan_curve(asked, trials)
        curve = run(empty, programs, empty._assemble, trials, checkpoint)
    curve._warn_of_breakdowns("count as not stored")
    return curve


class Request(NamedTuple):
    """The arguments that decide a trial of `capacity_curve`, as they were given."""

    n: int | None = None
    alphas: ArrayLike | None = None
    features: ArrayLike | None = None
    seed: int = 0
    dtype: Any = None
    task: str | Task | None = None
    grid: Mapping[str, ArrayLike] | None = None
    measures: OwnMeasures | None = None
    kappa: float = 0.0
    unit: str = "perceptron"
    fit_bias: bool = False
    signs: ArrayLike | None = None
    weights: str = "real"
    rule: RuleLike | None = None
    exact: bool | None = None
    max_steps: int | None = None


@contextlib.contextmanager
def on_suitable_device(given: Request, checkpoint: PathLike | None) -> Iterator[PathLike | None]:
    """Proofs need float64 unless the user says otherwise, so they leave a TPU for its host.

    Each host then works alone, and only the first gets the checkpoint.
    """
    needs_proofs = given.dtype is None and given.rule is None and given.exact is not False
    may_write = not needs_proofs or target().has_float64 or hosts.is_first()
    with exactly() if needs_proofs else contextlib.nullcontext():
        yield checkpoint if may_write else None


def plan_curve(given: Request, trials: int) -> tuple[CapacityCurve, list[Program]]:
    """The result before any trial, and a program for each point of the grid."""
    experiment = Experiment.checked(
        {} if given.rule is None else {"": bind(given.rule)},
        tasks.random(inputs="gaussian") if given.task is None else as_task(given.task),
        *(given.n, given.alphas, given.grid, given.measures, given.seed, given.dtype),
        varied={"kappa": real("kappa", given.kappa) != 0},
        recorded=("verdicts", "last_stored", "first_failed"),
    )
    grid, dtype = experiment.grid, experiment.dtype
    kappas = grid.values.get("kappa", np.array([real("kappa", given.kappa)]))
    first, sizes = _checked_question(given, experiment.task, experiment.n, kappas)
    alphas, questions = sizes.load(sizes.asked), {experiment.n: (first, sizes)}
    if "n" in grid.values:
        if sizes.by_columns:
            raise ValueError("a task with groups runs over features, so its grid cannot hold n")
        if experiment.alphas is not None:
            alphas = experiment.alphas
        else:  # the largest n's own, where they give the smallest n a pattern
            least, most = min(experiment.ns), max(experiment.ns)
            widest = _checked_question(given, experiment.task, most, kappas)[1]
            alphas = widest.load(widest.asked[widest.asked * least >= most])
        given = given._replace(alphas=alphas)
        questions = {n: _checked_question(given, experiment.task, n, kappas) for n in experiment.ns}
    largest = questions[max(questions)][0]
    exact = _is_exact(given, largest, kappas)
    if exact and experiment.measures:
        raise ValueError(
            'an exact curve has no fit to measure; pass a rule, such as "max_stability"'
        )
    rule = None if exact else experiment.rules.get("") or bind(_best_rule(first))
    varied = [name.removeprefix("rule.") for name in grid.values]
    if rule and given.max_steps and rule.facts.step_limit in varied:
        raise ValueError("give max_steps either by itself or in the grid, not both")
    cells = (largest.n if sizes.by_columns else largest.p) * math.prod(grid.shape)
    table_bytes = 8.0 * cells * (whole_number("trials", trials) + 4000)
    memory.check(table_bytes, "the results need", "use fewer trials", on_host=True)

    programs, trained = [], dict[str, Rule]()
    has_own_kappa = bool(given.rule and "kappa" in unwrapped(given.rule)[1])
    with experiment.tracing():
        for point in grid.points():
            question, sizes = questions[experiment.n_at(point)]
            traced = grid.task_at(question.task, point)._traced(question.n, question.p, dtype)
            kappa = float(grid.own_at(point).get("kappa", question.kappa))
            asked = dataclasses.replace(question, task=traced, kappa=kappa)
            if rule is None:
                columns = question.n if sizes.features is None else int(sizes.features.max())
                programs.append(program_by_proof(asked, columns, experiment.seed, dtype))
            else:
                keeps_kappa = has_own_kappa or "rule.kappa" in grid.values
                trained.setdefault(
                    "", aimed_rule := aimed(grid.rule_at(rule, point), asked, keeps_kappa)
                )
                programs.append(program_by_rule(asked, aimed_rule, sizes.asked, experiment))

    settings = {k: getattr(first, k) for k in ("kappa", "unit", "fit_bias", "signs", "max_steps")}
    parameters = [program.parameters for program in programs]
    settings |= dataclasses.replace(experiment, rules=trained).settings(parameters)
    if first.is_binary:
        settings |= {"weights": "binary", "method": binary.method(largest.n) if exact else None}
    empty = CapacityCurve(
        alphas=alphas,
        exact=exact,
        n=grid.values.get("n", first.n),
        features=sizes.features,
        arrays={},
        settings=settings,
        grid=grid.values,
    )
    return empty, programs


def _best_rule(question: Question) -> str:
    if question.unit == "hyper_ridge":
        return "hyper_ridge"
    return "reinforced_bp" if question.is_binary else "max_stability"


def _checked_question(
    given: Request, task: Task, n: int, kappas: np.ndarray
) -> tuple[Question, Sizes]:
    unit, fit_bias = given.unit, flag("fit_bias", given.fit_bias)
    signs, is_ridge = checked_signs(given.signs, n, unit), unit == "hyper_ridge"
    is_binary = binary.asks_for_binary(given.weights, fit_bias=fit_bias, signs=signs, unit=unit)
    if is_ridge and kappas.any():
        raise ValueError("kappa applies to a perceptron only")
    if is_binary and task._has_integer_fields() and not kappas.all():
        n += given.n is None and "n" not in (given.grid or {}) and n % 2 == 0
        refuse_even(n)
    if isinstance(task, Data) and task.groups is not None:
        task._check_size(n, 1)
        sizes = column_sizes(int(task.groups.max()) + 1, n, given.alphas, given.features)
        if fit_bias and task.labels == "random" and sizes.groups <= _FEW_GROUPS:
            _warn_of_single_classes(sizes.groups)
        task, p = dataclasses.replace(task, subsample_columns=True), len(task.x)
    elif given.features is not None:
        raise ValueError("features needs a task made by tasks.from_data(x, groups=...)")
    else:
        sizes = row_sizes(
            task, n + is_ridge, given.alphas, 5 if is_ridge else 1.5 if is_binary else 4
        )
        p = int(sizes.asked.max())
    task._check_size(n, p)
    memory.check_trial(4.0 * p * (1 if sizes.by_columns else n))
    max_steps = optional(step_count)("max_steps", given.max_steps)
    shape = n, p, unit, fit_bias or is_ridge, sizes.by_columns, is_binary
    return Question(task, float(kappas[0]), signs, max_steps, *shape), sizes


def _is_exact(given: Request, question: Question, kappas: np.ndarray) -> bool:
    is_ridge = question.unit == "hyper_ridge"
    exact = given.rule is None and bool(kappas.min() >= 0 or question.is_binary)
    if given.exact is None:
        exact &= not (is_ridge and question.n > _EXACT_RIDGE_DIMENSIONS)
    elif flag("exact", given.exact) and not exact:
        raise ValueError("exact=True cannot go with a rule or a negative kappa")
    else:
        exact = bool(given.exact)
    if question.by_columns and (not exact or is_ridge or question.is_binary):
        raise ValueError(
            "a task with groups takes only the exact curve of a perceptron with real weights"
        )
    return exact


def _warn_of_single_classes(groups: int) -> None:
    warn(
        f"with {groups} groups, {2.0 ** (1 - groups):.0%} of the random labellings give all groups "
        'one label, which a bias alone stores; use tasks.from_data(..., labels="balanced")'
    )
