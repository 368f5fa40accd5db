"""`sweep`, and the pure function inside it."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcap.compiling import memory
from jaxcap.compiling.programs import call
from jaxcap.compiling.snapshots import has_nan, tracing_once
from jaxcap.core.checks import whole_number
from jaxcap.core.fit import LEFT_OUT_OF_MEANS, Status, warn_of_failures
from jaxcap.core.precision import float_dtype, target
from jaxcap.core.random import as_key, released_streams
from jaxcap.core.steps import counted
from jaxcap.core.task import Task
from jaxcap.core.types import ArrayLike, is_transformed
from jaxcap.engine.program import over
from jaxcap.engine.run import run
from jaxcap.experiments.experiment import with_retry, with_rules
from jaxcap.experiments.measures import OwnMeasures
from jaxcap.numerics.iterate import redone_backwards, replaced_if_differentiated
from jaxcap.results.files import PathLike
from jaxcap.rules._names import Rules
from jaxcap.sweeps.design import MEASURES, Design, Layout, Plan, run_trial
from jaxcap.sweeps.result import NOTED, Sweep


def sweep(
    rules: Rules,
    *,
    n: int | None = None,
    alphas: ArrayLike,
    trials: int = 100,
    task: str | Task = "random",
    seed: int = 0,
    nested: bool = True,
    dtype: Any = None,
    measures: OwnMeasures | None = None,
    checkpoint: PathLike | None = None,
    grid: Mapping[str, ArrayLike] | None = None,
) -> Sweep:
    """Fit every rule at every load on many pattern sets.

    Trials are distributed over all cores, devices and hosts. Fits that failed are counted
    in one warning.

    Args:
        rules: a name from `jaxcap.rules`, a function, a list of these, or `{label: rule}`.
            Give options with `functools.partial`.
        n: the number of inputs; by default the task's own, or else 100.
        alphas: the loads α, in patterns per input. Each load has round(α n) patterns.
        trials: the number of pattern sets. All rules see the same ones.
        task: "random", "teacher", "linear", or one made in `jaxcap.tasks`. With real targets the
            measures are `training_mse` and `test_mse`.
        seed: the random seed. The patterns depend only on it, the trial's index, `n` and the task.
        nested: whether a trial's set at a higher load extends its set at a lower load. Nesting is
            much faster, and correlates the loads within a trial.
        dtype: float32 or float64; by default float64, except on TPU.
        measures: more measures, as `{name: function(fit, x, y, mask)}`, each giving a number or
            an array. `x` and `y` hold the rows of all loads, and `mask` marks the rows of the
            current load. A measure that reduces over rows without `where=mask` raises an error. A
            function with a parameter `teacher` is given the task's teacher.
        checkpoint: a file that keeps the finished trials. The same call resumes from it, and a call
            with more trials extends it. A file from other settings is refused.
        grid: `{option: values}` for `n`, and for numeric options of the rules, their potentials
            or the task. Each adds an axis after the rule's. Where a name is ambiguous, put "rule.",
            "potential." or "task." before it.

    Returns:
        A `Sweep`, whose arrays have shape (rule, *grid, alpha, trial).

    >>> result = jaxcap.sweep("pseudo_inverse", n=40, alphas=[0.5, 3], trials=20)
    >>> result["training_error"].shape, result.mean("stored")
    ((1, 2, 20), array([[1., 0.]]))
    """
    design = Design.of(
        rules,
        task,
        nested,
        n=n,
        alphas=alphas,
        grid=grid,
        measures=measures,
        seed=seed,
        dtype=dtype,
    )
    result = run_sweep(design, trials, checkpoint)
    warn_of_failures(result._failures(NOTED), LEFT_OUT_OF_MEANS)
    return result


def run_sweep(
    design: Design, trials: int, checkpoint: PathLike | None = None, one_program: bool = False
) -> Sweep:
    """`sweep`, without its warning.

    On CPU each kind of rule is a program of its own, unless `one_program` is set. They then
    compile side by side, and serve again in any other list of rules.
    """
    trials = whole_number("trials", trials)
    seed, dtype, grid = design.seed, design.dtype, design.grid
    parts = design.by_kind_of_rule() if target().is_cpu and not one_program else [design]
    with design.tracing():
        layouts = [part.layouts(trials) for part in parts]
    revision = max(grid.task_at(design.task, at)._revision(design.n) for at in grid.points())
    settings = design.settings(design.in_order(layouts), revision) | {"nested": design.nested}
    programs = [
        [with_retry(run_trial, at.plan, seed, at.plan.n, dtype) for at in each] for each in layouts
    ]
    labels = [label for part in parts for label in part.rules]
    order = [labels.index(label) for label in design.rules]

    def assemble(results: list[list[dict[str, np.ndarray]]]) -> dict[str, np.ndarray]:
        placed = (list(map(Layout.placed, *pair)) for pair in zip(layouts, results, strict=True))
        return jax.tree.map(lambda *each: np.concatenate(each)[order], *map(design.joined, placed))

    names = [*MEASURES[design.task._has_real_targets()], *design.measures]
    arrays, fields = dict.fromkeys(names, np.empty(0)), design.fields()
    empty = Sweep(
        rules=tuple(design.rules), arrays=arrays, settings=settings, _experiment=design, **fields
    )
    return run(empty, programs, assemble, trials, checkpoint)


def make_sweep(
    rules: Rules,
    *,
    n: int | None = None,
    alphas: ArrayLike,
    trials: int = 100,
    task: str | Task = "random",
    nested: bool = True,
    dtype: Any = None,
    measures: OwnMeasures | None = None,
    grid: Mapping[str, ArrayLike] | None = None,
) -> Callable[[Array], dict[str, Array]]:
    """The pure core of `sweep`, as one program that can be jitted, differentiated and exported.

    Args:
        rules, n, alphas, trials, task, nested, measures, grid: as in `sweep`.
        dtype: by default JAX's default float.

    Returns:
        A function from a key to `{measure: array}`. With `jax.random.key(seed)` it gives the arrays
        of `sweep(seed=seed)`. It gives no warnings, so check `"status"`.

    >>> run = jaxcap.make_sweep("hebb", n=20, alphas=[0.5, 1, 2], trials=4)
    >>> run(jax.random.key(0))["training_error"].shape
    (1, 3, 4)
    """
    width = None if dtype is None else float_dtype(dtype)
    design = Design.of(rules, task, nested, n=n, alphas=alphas, grid=grid, measures=measures)
    trials = whole_number("trials", trials)
    fits = len(design.rules) * len(design.counts(design.n)) * trials
    memory.check(16.0 * fits, "the results need", "use fewer trials or loads")

    def swept(key: Array) -> dict[str, Array]:
        default, key = jnp.result_type(float), as_key(key)
        if width is not None and width.itemsize > default.itemsize:
            raise ValueError("dtype float64 needs jax.config.update('jax_enable_x64', True)")
        with released_streams(), tracing_once():
            layouts = dataclasses.replace(
                design, dtype=default if width is None else width
            ).layouts(key=key)
            results = design.joined([_differentiable(each, key, trials) for each in layouts])
        plans = [each.plan for each in layouts]
        is_counted = design.task._counts_errors(design.n)
        for name in ("training_error", "generalization_error")[: 1 + is_counted]:
            if name in results:
                results[name] = counted(name, results[name], plans)
        return results

    return swept


def _differentiable(layout: Layout, key: Array, trials: int) -> dict[str, Array]:
    def quickly(plan: Plan, key: Array) -> dict[str, Array]:
        return call(_all_trials, plan, layout.places, key, trials=trials)

    def load_by_load(plan: Plan, key: Array) -> dict[str, Array]:
        return quickly(with_rules(plan, is_differentiated=True), key)

    if not is_transformed(layout.plan, key):
        return quickly(layout.plan, key)
    return replaced_if_differentiated(quickly, load_by_load, layout.plan, key)


def _all_trials(
    plan: Plan, places: tuple[np.ndarray, ...], key: Array, *, trials: int
) -> dict[str, Array]:
    def route(vectorize: bool) -> dict[str, Array]:
        def one(trial: Array) -> dict[str, Array]:
            results = run_trial(plan, key, trial, vectorize)
            return {name: each[places] for name, each in results.items() if name != "is_unsure"}

        # A gradient redoes each trial, so that it never holds the factorisations of them all.
        results = over(vectorize, redone_backwards(one), jnp.arange(trials, dtype=jnp.int32))
        is_valid = results.pop("is_valid", True) & ~has_nan((plan.tasks, plan.learners))
        results["status"] = jnp.where(is_valid, results["status"], Status.NON_FINITE)
        trial_axis = results["status"].ndim - 1
        return {name: jnp.moveaxis(values, 0, trial_axis) for name, values in results.items()}

    return lax.platform_dependent(cpu=lambda: route(False), default=lambda: route(True))
