"""The fraction of storable sets against the load."""

import contextlib
import dataclasses
import math
import warnings
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from jaxcap import tasks
from jaxcap.capacity import binary
from jaxcap.capacity.by_proof import program_by_proof
from jaxcap.capacity.by_rule import aimed, program_by_rule
from jaxcap.capacity.question import Question
from jaxcap.capacity.result import CapacityCurve
from jaxcap.capacity.separability import checked_signs
from jaxcap.capacity.sizes import Sizes, column_sizes, row_sizes
from jaxcap.compiling import memory
from jaxcap.compiling.snapshots import own_code_digest, tracing_once
from jaxcap.core.checks import as_seed, flag, optional, real, step_count, whole_number
from jaxcap.core.precision import computing_in, exactly, float_dtype
from jaxcap.core.random import released_streams
from jaxcap.core.target import target
from jaxcap.core.task import Task, refuse_even
from jaxcap.core.types import ArrayLike
from jaxcap.engine import hosts
from jaxcap.engine.program import Program
from jaxcap.engine.run import refuse_traced, run
from jaxcap.experiments.arguments import as_task, input_count
from jaxcap.experiments.grid import Grid
from jaxcap.experiments.settings import rule_settings, task_settings
from jaxcap.results.files import PathLike
from jaxcap.rules._names import RuleLike, bind, unwrapped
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
) -> CapacityCurve:
    """Measure the fraction of pattern sets that can be stored, as a function of the load.

    By default each set is decided as in `separability`. A learning rule gives only a lower bound:
    see `rule` and `exact`.

    Args:
        n, trials, seed, dtype, checkpoint: as in `sweep`, which draws the same patterns.
        alphas: the loads; by default 40 up to 4 (5 for a hyper-ridge, 1.5 for ±1 weights), or to
            the data's last row.
        kappa: the stability that every pattern must reach.
        unit: "perceptron", or "hyper_ridge", for which `n` is the dimension d, and p patterns make
            the load p/(d + 1).
        task: as in `sweep`. By default labels are random and inputs Gaussian, so that the patterns
            are in general position.
        fit_bias, signs, max_steps, weights: as in `separability`.
        rule: count the sets that this rule stores, rather than those that can be stored.
            It is given `fit_bias`, `signs` and `max_steps`, and a built-in rule that has the option
            `kappa` is given that too.
        features: for a task with groups, the numbers of columns or projections to keep, in place
            of `alphas`. The load is then groups per feature.
        exact: False takes the best learning rule for the unit, which gives a lower bound. That is
            the default for a hyper-ridge beyond d = 15, and for real weights with `kappa` < 0.
        grid: `{option: values}` for `kappa`, and for the task's and the rule's numbers, as in
            `sweep`. `alpha_c`, `fraction` and the verdicts get these as their leading axes.

    Returns:
        A `CapacityCurve`, with `alpha_c`, its interval and every verdict.

    >>> jaxcap.capacity_curve(n=20, alphas=[1, 2, 4], trials=200)
    CapacityCurve: alpha_c = ... (95%: ... to ...); n = 20, 3 loads, 200 trials, 0.00% undecided

    References:
        Cover, IEEE Trans. Electron. Comput. 14, 326 (1965); Gardner, J. Phys. A 21, 257 (1988).
    """
    given = SimpleNamespace(**locals())
    with on_suitable_device(given) as dtype:
        empty, programs = plan_curve(given, dtype)
        curve = run(empty, programs, empty._assemble, trials, given.checkpoint)
    curve._warn_of_breakdowns("count as not stored")
    return curve


@contextlib.contextmanager
def on_suitable_device(given: SimpleNamespace) -> Iterator[np.dtype]:
    """Proofs need float64 unless the user says otherwise, so they leave a TPU for its host."""
    needs_proofs = given.dtype is None and given.rule is None and given.exact is not False
    if needs_proofs and not target().has_float64 and not hosts.is_first():
        given.checkpoint = None  # each host then works alone, and only the first may write
    with exactly() if needs_proofs else contextlib.nullcontext():
        yield float_dtype(given.dtype)


def plan_curve(given: SimpleNamespace, dtype: np.dtype) -> tuple[CapacityCurve, list[Program]]:
    """From `capacity_curve`'s arguments, its result before any trial and each point's program."""
    task = tasks.random(inputs="gaussian") if given.task is None else as_task(given.task)
    rule, seed = None if given.rule is None else bind(given.rule), as_seed(given.seed)
    grid = Grid.checked(given.grid, [rule] if rule else [], task, own=["kappa"])
    kappas = grid.values.get("kappa", np.array([real("kappa", given.kappa)]))
    if given.kappa and "kappa" in grid.values:
        raise ValueError("give kappa either by itself or in the grid, not both")
    question, sizes = _checked_question(given, task, kappas)
    exact = _is_exact(given, question, kappas)
    if not exact and rule is None:
        is_ridge = question.unit == "hyper_ridge"
        rule = bind(
            "hyper_ridge"
            if is_ridge
            else "reinforced_bp"
            if question.is_binary
            else "max_stability"
        )
    cells = (question.n if sizes.by_columns else question.p) * math.prod(grid.shape)
    table_bytes = 8.0 * cells * (whole_number("trials", given.trials) + 4000)
    memory.check(table_bytes, "the results need", "use fewer trials", on_host=True)

    programs, trained = [], None
    has_own_kappa = (
        bool(given.rule and "kappa" in unwrapped(given.rule)[1]) or "rule.kappa" in grid.values
    )
    with computing_in(dtype), released_streams(), tracing_once():
        for point in grid.points():
            traced = grid.task_at(question.task, point)._traced(question.n, question.p, dtype)
            kappa = float(grid.own_at(point).get("kappa", question.kappa))
            asked = dataclasses.replace(question, task=traced, kappa=kappa)
            if rule is None:
                columns = question.n if sizes.features is None else int(sizes.features.max())
                programs.append(program_by_proof(asked, columns, seed, dtype))
            else:
                at_point = aimed(grid.rule_at(rule, point), asked, has_own_kappa)
                trained = trained or rule_settings(at_point)
                programs.append(program_by_rule(asked, at_point, sizes.asked, seed, dtype))
    refuse_traced(parameters := [program.parameters for program in programs])

    settings = {
        name: getattr(question, name)
        for name in ("kappa", "unit", "fit_bias", "signs", "max_steps")
    }
    settings |= {"task": task_settings(task), "seed": seed, "dtype": dtype.name, "rule": trained}
    settings |= {"grid": grid.meanings, "program": own_code_digest(parameters)}
    if question.is_binary:
        settings |= {"weights": "binary"} | ({"method": binary.method(question.n)} if exact else {})
    alphas, features = sizes.load(sizes.asked), sizes.features
    empty = CapacityCurve(
        alphas=alphas,
        exact=exact,
        n=question.n,
        features=features,
        arrays={},
        settings=settings,
        grid=grid.values,
    )
    return empty, programs


def _checked_question(
    given: SimpleNamespace, task: Task, kappas: np.ndarray
) -> tuple[Question, Sizes]:
    n, unit, fit_bias = input_count(given.n, task), given.unit, flag("fit_bias", given.fit_bias)
    signs, is_ridge = checked_signs(given.signs, n, unit), unit == "hyper_ridge"
    is_binary = binary.is_binary(given.weights, fit_bias=fit_bias, signs=signs, unit=unit)
    if is_ridge and kappas.any():
        raise ValueError("kappa applies to a perceptron only")
    if is_binary and task._has_integer_fields() and not kappas.all():
        n += given.n is None and n % 2 == 0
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


def _is_exact(given: SimpleNamespace, question: Question, kappas: np.ndarray) -> bool:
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
    warnings.warn(
        f"with {groups} groups, {2.0 ** (1 - groups):.0%} of the random labellings give all groups "
        'one label, which a bias alone stores; use tasks.from_data(..., labels="balanced")',
        RuntimeWarning,
        stacklevel=5,
    )
