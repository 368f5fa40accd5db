"""The arguments that sweeps, capacity curves and basins share."""

from collections.abc import Callable

import numpy as np

from jaxcap import tasks
from jaxcap.core.checks import as_numbers, choice, whole_number
from jaxcap.core.task import Task
from jaxcap.core.types import ArrayLike


def as_task(task: str | Task, may_be_real: bool = False) -> Task:
    if isinstance(task, Task):
        if task._has_real_targets() and not may_be_real:
            raise ValueError("this needs a task with labels; only sweeps take real targets")
        return task
    if (name := getattr(task, "__name__", None)) in tasks.__all__ and name.islower():
        raise ValueError(f"task must be made first, as in tasks.{name}(…)")
    if not isinstance(task, str):
        raise ValueError(
            f"task must be a name or come from jaxcap.tasks, not a {type(task).__name__}; "
            "for your own patterns, use tasks.from_data(x, y) or tasks.from_function(draw)"
        )
    named: dict[str, Callable[[], Task]] = {
        "random": tasks.random,
        "teacher": tasks.teacher,
        "linear": tasks.linear,
    }
    return as_task(choice("task", task, named)(), may_be_real)


def input_count(n: int | None, task: Task) -> int:
    return (task._own_n() or task._usual_n()) if n is None else whole_number("n", n)


def as_loads(alphas: ArrayLike) -> np.ndarray:
    loads = np.atleast_1d(np.array(as_numbers("alphas", alphas), float))
    if loads.ndim != 1:
        raise ValueError(f"alphas must be a flat list of loads, not of shape {loads.shape}")
    if not loads.size:
        raise ValueError("alphas is empty: give at least one load")
    if (bad := loads[~(np.isfinite(loads) & (loads > 0))]).size:
        raise ValueError(f"alphas must be positive and finite, but one is {bad[0]:g}")
    return loads


def pattern_counts(alphas: ArrayLike, n: int) -> tuple[int, ...]:
    """round(α n) for each load α."""
    loads = as_loads(alphas)
    if round(loads.min() * n) == 0:
        raise ValueError(
            f"alphas has the load {loads.min():g}, which rounds to no patterns at n = {n}; "
            f"the minimum is {1 / n:g}"
        )
    return tuple(round(load * n) for load in loads.tolist())
