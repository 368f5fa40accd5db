"""A sweep as an `Experiment`."""

import dataclasses
from typing import Any

import numpy as np

from jaxcap.core.checks import as_seed
from jaxcap.core.precision import computing_in, float_dtype
from jaxcap.core.random import released_streams
from jaxcap.core.task import check_draws
from jaxcap.core.tracing import own_code_digest
from jaxcap.engine.devices import on_accelerator
from jaxcap.engine.experiment import Experiment, Program
from jaxcap.engine.run import refuse_traced, run
from jaxcap.files import PathLike
from jaxcap.rules._settings import rule_settings
from jaxcap.sweeps.design import Design
from jaxcap.sweeps.measures import MEASURES
from jaxcap.sweeps.program import Plan, run_trial
from jaxcap.sweeps.result import Sweep
from jaxcap.sweeps.stages import stages_of

_SELDOM_SINGULAR = 50


def sweep_experiment(
    design: Design, seed: int, dtype: Any, one_program: bool = False
) -> tuple[Experiment, Sweep]:
    """The experiment, and its result before any trial.

    On CPU each rule is a program of its own, unless `one_program` is set. They then compile side
    by side, and serve again in any other list of rules.
    """
    dtype = float_dtype(dtype)
    seed = as_seed(seed)
    with computing_in(dtype), released_streams():
        plan, places, traced = design.prepared(dtype)
    refuse_traced(traced)
    plans = [plan]
    if not (one_program or on_accelerator()):
        plans = [dataclasses.replace(plan, learners=(group,)) for group in plan.learners]

    def assemble(*results: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        def whole(name: str) -> np.ndarray:
            return np.concatenate([part[name] for part in results], axis=1)[places]

        check_draws(whole("is_valid") if "is_valid" in results[0] else True)
        return {name: whole(name) for name in (*MEASURES, *design.measures) if name in results[0]}

    blank = _blank(design, seed, dtype, own_code_digest(traced))
    programs = [_program(each, seed, may_split=not one_program) for each in plans]
    return Experiment(programs, dtype, assemble, blank), blank


def run_sweep(
    design: Design,
    trials: int,
    seed: int,
    dtype: Any = None,
    checkpoint: PathLike | None = None,
    one_program: bool = False,
) -> Sweep:
    """`sweep`, without its warning."""
    experiment, blank = sweep_experiment(design, seed, dtype, one_program)
    return blank._with_trials(run(experiment, trials, checkpoint))


def _program(plan: Plan, seed: int, may_split: bool) -> Program:
    """Large random sets are next to never singular, so the plain rule is compiled only on need."""

    def program(plan: Plan, retry: Program | None = None) -> Program:
        return Program(run_trial, plan, seed, retry, stages=stages_of(plan) if may_split else ())

    if plan.n < _SELDOM_SINGULAR or plan.dtype != np.float64:
        return program(plan)
    return program(dataclasses.replace(plan, redo=False), retry=program(plan))


def _blank(design: Design, seed: int, dtype: np.dtype, own_code: str | None) -> Sweep:
    first = [0] * len(design.axes)
    rules = [rule_settings(design.rule_at(place, first)) for place in range(len(design.rules))]
    settings = {
        "rules": rules,
        "task": design.task._settings(),
        "seed": seed,
        "nested": design.nested,
        "dtype": dtype.name,
    }
    if design.axes:
        settings["grid"] = [[axis.owner, axis.option, list(axis.rules)] for axis in design.axes]
    if own_code is not None:
        settings["program"] = own_code
    arrays = {name: np.empty(0) for name in (*MEASURES, *design.measures)}
    grid = {axis.name: axis.values for axis in design.axes}
    alphas = np.array(design.loads) / design.n
    return Sweep(tuple(design.rules), alphas, design.n, arrays, settings, grid, design)
