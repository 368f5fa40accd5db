"""`grid=`: which option each name stands for, and the rules and tasks at its points."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcap import tasks
from jaxcap.core.checks import as_numbers, check_finite
from jaxcap.core.potential import Potential
from jaxcap.core.task import Task
from jaxcap.core.tracing import Varied
from jaxcap.core.types import ArrayLike
from jaxcap.rules._binding import RuleLike, bind, definition_of, with_options
from jaxcap.rules._settings import potential_from_settings
from jaxcap.tasks.function import Function

MOST_POINTS = 100_000
_OTHER_AXES = ("rule", "alpha", "trial")
_SUPPLIED = {"x", "y", "mask", "key", "fit_bias"}


class Axis(NamedTuple):
    """One name of a grid. It sets `option` of the task, or of some rules or their potentials."""

    name: str
    values: np.ndarray
    owner: str  # "rule", "potential" or "task"
    option: str
    rules: tuple[int, ...]  # by their places


def make_axes(
    grid: Mapping[str, ArrayLike] | None, rules: Sequence[RuleLike], task: Task
) -> tuple[Axis, ...]:
    if grid is None:
        return ()
    if not isinstance(grid, Mapping):
        raise ValueError(
            'grid must map names of options to their values, as in {"noise": [0, 0.1]}'
        )
    takers: dict[tuple[str, str], tuple[int, ...]] = {("task", o): () for o in _task_options(task)}
    for place, rule in enumerate(rules):
        for owner, options in (("rule", _rule_options), ("potential", _potential_options)):
            for option in options(rule):
                takers[owner, option] = (*takers.get((owner, option), ()), place)

    axes = []
    for name, values in grid.items():
        owner, option = _meaning(name, list(takers))
        axes.append(Axis(name, _as_values(name, values), owner, option, takers[owner, option]))
    if len({(axis.owner, axis.option) for axis in axes}) < len(axes):
        raise ValueError("grid names one option twice")
    if (points := np.prod([len(axis.values) for axis in axes], dtype=float)) > MOST_POINTS:
        raise ValueError(f"grid has {points:,.0f} points, over the limit of {MOST_POINTS:,}")
    return tuple(axes)


def rule_at(rule: RuleLike, axes: Sequence[Axis], point: Sequence[int]) -> RuleLike:
    """`axes` are those that apply to this rule, and `point` has an index along each."""
    options = _values_at("rule", axes, point)
    if parameters := _values_at("potential", axes, point):
        name, potential = _potential_of(rule)
        if potential.name:
            options[name] = potential_from_settings(potential.settings() | parameters)
        else:
            options[name] = functools.partial(potential.function, **parameters)
    return with_options(rule, **options)


def task_at(task: Task, axes: Sequence[Axis], point: Sequence[int]) -> Task:
    if not (options := _values_at("task", axes, point)):
        return task
    if isinstance(task, Function):
        return Function(functools.partial(task.draw, **options), task.test_size)
    return task_from_settings(task._settings() | options)


def task_from_settings(settings: Mapping[str, Any]) -> Task:
    options = dict(settings)
    return getattr(tasks, options.pop("name"))(**options)


def _values_at(owner: str, axes: Sequence[Axis], point: Sequence[int]) -> dict[str, Any]:
    """Whole numbers stay Python's, since the user's code may count with them."""
    pairs = zip(axes, point, strict=True)
    values = {
        axis.option: axis.values[index].item() for axis, index in pairs if axis.owner == owner
    }
    return {name: Varied(v) if isinstance(v, float) else v for name, v in values.items()}


def _meaning(name: str, known: list[tuple[str, str]]) -> tuple[str, str]:
    found = [(owner, option) for owner, option in known if name in (option, f"{owner}.{option}")]
    if not found:
        names = ", ".join(dict.fromkeys(option for _, option in known)) or "none"
        raise ValueError(
            f"grid: {name!r} is no option of these rules, their potentials or the task; "
            f"their options are: {names}"
        )
    if len(found) > 1 or name in _OTHER_AXES:
        spelled_out = " or ".join(repr(f"{owner}.{option}") for owner, option in found)
        raise ValueError(f"grid: {name!r} is ambiguous; write {spelled_out}")
    return found[0]


def _as_values(name: str, given: ArrayLike) -> np.ndarray:
    label = f"grid[{name!r}]"
    values = np.atleast_1d(np.array(as_numbers(label, given)))
    if values.ndim != 1 or not values.size:
        raise ValueError(f"{label} must be a flat list of numbers, not of shape {values.shape}")
    check_finite(label, values)
    return values.astype(int if values.dtype.kind in "biu" else float)


def _keywords(function: Callable[..., Any], after: int) -> list[str]:
    """The options of a function that is called with `after` positional arguments."""
    parameters = list(inspect.signature(function).parameters.values())
    named = [p for p in parameters[after:] if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    return list(dict.fromkeys([*(p.name for p in named), *getattr(function, "keywords", ())]))


def _task_options(task: Task) -> list[str]:
    if isinstance(task, Function):
        return _keywords(task.draw, after=3)
    return _keywords(getattr(tasks, task._settings()["name"]), after=0)


def _rule_options(rule: RuleLike) -> list[str]:
    return [name for name in _keywords(with_options(rule), after=2) if name not in _SUPPLIED]


def _potential_options(rule: RuleLike) -> list[str]:
    _, potential = _potential_of(rule)
    if potential is None:
        return []
    return list(potential.parameter_names) or _keywords(potential.function, after=1)


def _potential_of(rule: RuleLike) -> tuple[str, Any]:
    """The option that holds this rule's potential, and that potential or None."""
    partial = with_options(rule)
    options = partial.keywords
    if (definition := definition_of(partial.func)) is not None:
        options = definition.resolved(bind(rule).options)
    found = ((name, value) for name, value in options.items() if isinstance(value, Potential))
    return next(found, ("", None))
