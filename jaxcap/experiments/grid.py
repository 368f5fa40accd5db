"""`grid=`: which option each name stands for, and the rules and tasks at its points."""

import dataclasses
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxcap.compiling.snapshots import GridValue
from jaxcap.core.checks import flat_list
from jaxcap.core.data import as_numbers
from jaxcap.core.task import Task
from jaxcap.core.types import ArrayLike
from jaxcap.results.result import Result
from jaxcap.rules._rule import Rule

MOST_POINTS = 100_000
# An index along each axis of a grid.
Point: TypeAlias = tuple[int, ...]


class GridAxis(NamedTuple):
    name: str
    values: np.ndarray
    owner: str  # "rule", "potential", "task", or "experiment" for one of its own arguments
    option: str


@dataclasses.dataclass(frozen=True)
class Grid:
    """With no axes it has one point, so an experiment treats both cases alike."""

    axes: tuple[GridAxis, ...]

    @classmethod
    def checked(
        cls,
        grid: Mapping[str, ArrayLike] | None,
        rules: Iterable[Rule],
        task: Task | None,
        own: Mapping[str, bool],
        taken: Collection[str] = (),
    ) -> "Grid":
        """`taken` are the names of the experiment's other axes.

        `own` has its arguments that may vary, with whether each was also given by itself.
        """
        if not isinstance(grid := {} if grid is None else grid, Mapping):
            raise ValueError(
                'grid must map names of options to their values, as in {"noise": [0, 0.1]}'
            )
        if not grid:
            return cls(())
        known = [("experiment", name) for name in own]
        known += [("task", name) for name in (task._option_names() if task else [])]
        for rule in rules:
            known += [("rule", name) for name in rule.option_names]
            known += [("potential", name) for name in rule.potential_names]
        known, taken = list(dict.fromkeys(known)), ("rule", "alpha", "trial", *taken)
        axes = [GridAxis(k, _as_values(k, v), *_meaning(k, known, taken)) for k, v in grid.items()]
        if twice := [name for name, is_given in own.items() if is_given and name in grid]:
            raise ValueError(f"give {twice[0]} either by itself or in the grid, not both")
        if len({(axis.owner, axis.option) for axis in axes}) < len(axes):
            raise ValueError("grid names one option twice")
        if (points := math.prod(len(axis.values) for axis in axes)) > MOST_POINTS:
            raise ValueError(f"grid has {points:,} points, over the limit of {MOST_POINTS:,}")
        return cls(tuple(axes))

    @classmethod
    def of(cls, result: Result) -> "Grid":
        pairs = zip(result.grid.items(), result.settings.get("grid") or [], strict=True)
        return cls(tuple(GridAxis(*axis, *meaning) for axis, meaning in pairs))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.values) for axis in self.axes)

    @property
    def values(self) -> dict[str, np.ndarray]:
        return {axis.name: axis.values for axis in self.axes}

    @property
    def meanings(self) -> list[list[str]] | None:
        """For a result's settings."""
        return [[axis.owner, axis.option] for axis in self.axes] or None

    def points(self) -> list[Point]:
        return list(np.ndindex(*self.shape))

    def stack(self, results: Sequence[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
        """The arrays of all the points, with the grid's axes first."""
        arrays = {name: stacked_alike(name, [at[name] for at in results]) for name in results[0]}
        return {name: array.reshape(self.shape + array.shape[1:]) for name, array in arrays.items()}

    def own_at(self, point: Point) -> dict[str, Any]:
        return self._at("experiment", point)

    def task_at(self, task: Task, point: Point) -> Task:
        return task._with(**options) if (options := self._at("task", point)) else task

    def rule_at(self, rule: Rule, point: Point) -> Rule:
        """A rule takes only the options that it has."""
        if options := self._at("rule", point, rule):
            rule = rule.with_options(**options)
        return rule.with_potential(**at) if (at := self._at("potential", point, rule)) else rule

    def distinct(self, *subjects: Rule | Task, own: bool = False) -> tuple[list[Point], np.ndarray]:
        """The points at which these or the `own` arguments differ, and each one's index there."""
        varies = [
            (own and axis.owner == "experiment") or any(_applies(axis, each) for each in subjects)
            for axis in self.axes
        ]
        shape = [size if has else 1 for size, has in zip(self.shape, varies, strict=True)]
        places = np.arange(math.prod(shape)).reshape(shape)
        return list(np.ndindex(*shape)), np.broadcast_to(places, self.shape)

    def _at(self, owner: str, point: Point, rule: Rule | None = None) -> dict[str, Any]:
        """Whole numbers stay Python's, since the user's code may count with them."""
        values = {
            axis.option: axis.values[index].item()
            for axis, index in zip(self.axes, point, strict=True)
            if axis.owner == owner and (rule is None or _applies(axis, rule))
        }
        return {name: GridValue(v) if isinstance(v, float) else v for name, v in values.items()}


def _applies(axis: GridAxis, subject: Rule | Task) -> bool:
    if isinstance(subject, Task):
        return axis.owner == "task"
    if axis.owner == "potential":
        return axis.option in subject.potential_names
    return axis.owner == "rule" and axis.option in subject.option_names


def _meaning(name: str, known: list[tuple[str, str]], taken: Collection[str]) -> tuple[str, str]:
    if ("experiment", name) in known:
        return "experiment", name
    found = [(owner, option) for owner, option in known if name in (option, f"{owner}.{option}")]
    if not found:
        names = ", ".join(dict.fromkeys(option for _, option in known)) or "none"
        raise ValueError(f"grid: {name!r} is no option that can vary here; those are: {names}")
    if len(found) > 1 or name in taken:
        spelled_out = " or ".join(repr(f"{owner}.{option}") for owner, option in found)
        raise ValueError(f"grid: {name!r} is ambiguous; write {spelled_out}")
    return found[0]


def stacked_alike(name: str, parts: list[Any], axis: int = 0) -> Any:
    if len({part.shape for part in parts}) > 1:
        raise ValueError(
            f"the measure {name!r} has another shape at each n; reduce it to a number, or run one "
            "experiment for each n"
        )
    return parts[0].__array_namespace__().stack(parts, axis=axis)


def _as_values(name: str, given: ArrayLike) -> np.ndarray:
    values, dtype = flat_list(f"grid[{name!r}]", given), as_numbers(name, given).dtype
    if dtype == np.float32:  # 0.1 is meant, and not 0.10000000149
        return values.astype(dtype).astype(str).astype(float)
    return values.astype(int if dtype.kind in "biu" else float)
