"""A sweep's arguments, checked and put in the form that the compiled program takes."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from jaxcap import tasks
from jaxcap.core.checks import as_numbers, choice, whole_number
from jaxcap.core.options import hashable, outer_values
from jaxcap.core.task import Task, static
from jaxcap.engine.binding import BoundRule, bind

MEASURES = ("training_error", "stored", "min_stability", "status", "steps", "generalization_error")
UNVOUCHED = -1


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Plan:
    """Everything but the key and the trials. Its leaves change without compiling again."""

    rules: tuple[BoundRule, ...]
    task: Task
    n: int = static()
    loads: tuple[int, ...] = static()  # pattern counts, in the user's order
    nested: bool = static()
    dtype: Any = static()
    measures: tuple[tuple[str, Callable[..., Any]], ...] = static()
    # Without the plain rule to redo what a fast path cannot vouch for, the program compiles in
    # half the time. Such fits then have the status UNVOUCHED.
    redo: bool = static(True)
    reads: tuple[Any, ...] = static(())  # by the measures: see `outer_values`


def make_plan(
    rules: Mapping[str, Any],
    n: Any,
    alphas: Any,
    task: Any,
    nested: bool,
    dtype: Any,
    measures: Any,
) -> Plan:
    task = as_task(task)
    n = input_count(n, task)
    loads = pattern_counts(alphas, n)
    task._check_size(n, max(loads))
    bound = tuple(map(bind, rules.values()))
    own = _own_measures(measures)
    reads = tuple(outer_values(measure) for _, measure in own)
    return Plan(bound, task, n, loads, bool(nested), dtype, own, reads=reads)


def as_task(task: Any) -> Task:
    if isinstance(task, Task):
        return task
    if getattr(task, "__name__", None) in tasks.__all__:
        raise ValueError(f"task must be made first, as in tasks.{task.__name__}(…)")
    if not isinstance(task, str):
        raise ValueError(
            f"task must be a name or come from jaxcap.tasks, not a {type(task).__name__}; "
            "for your own patterns, use tasks.from_data(x, y)"
        )
    return choice("task", task, {"random": tasks.random(), "teacher": tasks.teacher()})


def input_count(n: Any, task: Task) -> int:
    return (task._own_n() or 100) if n is None else whole_number("n", n)


def pattern_counts(alphas: Any, n: int) -> tuple[int, ...]:
    """round(α n) for each load α."""
    loads = np.atleast_1d(np.asarray(as_numbers("alphas", alphas), float))
    if loads.ndim != 1:
        raise ValueError(f"alphas must be a flat list of loads, not of shape {loads.shape}")
    if not loads.size:
        raise ValueError("alphas is empty: give at least one load")
    if (bad := loads[~(np.isfinite(loads) & (loads > 0))]).size:
        raise ValueError(f"alphas must be positive and finite, but one is {bad[0]:g}")
    if round(loads.min() * n) == 0:
        raise ValueError(
            f"alphas has the load {loads.min():g}, which rounds to no patterns at n = {n}; "
            f"the least is {1 / n:g}"
        )
    return tuple(round(load * n) for load in loads.tolist())


def _own_measures(measures: Any) -> tuple[tuple[str, Callable[..., Any]], ...]:
    if measures is None:
        return ()
    if not isinstance(measures, Mapping) or not all(map(callable, measures.values())):
        raise ValueError("measures must map names to functions of (fit, x, y, mask)")
    if taken := set(measures) & set(MEASURES):
        raise ValueError(f"measures: {min(taken)!r} is built in; choose another name")
    return tuple((str(name), hashable(measure)) for name, measure in measures.items())
