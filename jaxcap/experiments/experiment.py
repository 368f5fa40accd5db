"""The one record of an experiment on drawn patterns: its checked arguments, and its settings."""

import contextlib
import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, Self

import jax
import numpy as np

from jaxcap import objectives, tasks
from jaxcap.compiling import memory
from jaxcap.compiling.snapshots import own_code_digest, tracing_once
from jaxcap.core.checks import choice, flat_list, positive, whole_number
from jaxcap.core.precision import computing_in, float_dtype
from jaxcap.core.random import as_seed, released_streams
from jaxcap.core.task import Task
from jaxcap.core.types import ArrayLike, OwnCode, PyTree, refuse_traced
from jaxcap.engine.program import Program, Trial
from jaxcap.experiments.grid import Grid, Point
from jaxcap.experiments.measures import OwnMeasures, checked_measures
from jaxcap.objectives import Potential
from jaxcap.rules._rule import Facts, Rule, definition_named

# From this many inputs on, a random set is almost never singular in float64.
_SELDOM_SINGULAR = 50


@dataclasses.dataclass(frozen=True)
class Experiment:
    """What sweeps, capacity curves, basins and phase diagrams have in common.

    Attributes:
        rules: by label.
        n: the number of inputs, which is the grid's least if that holds it.
        alphas: the loads as they were asked for, if they were.
        patterns: the numbers of patterns, if those were given in their place.
        measures: the user's own.
    """

    rules: dict[str, Rule]
    task: Task
    n: int
    alphas: np.ndarray | None
    patterns: np.ndarray | None
    grid: Grid
    seed: int
    dtype: np.dtype
    measures: dict[str, Callable[..., Any]]

    @classmethod
    def checked(
        cls,
        rules: dict[str, Rule],
        task: Task,
        n: int | None,
        alphas: ArrayLike | None,
        grid: Mapping[str, ArrayLike] | None = None,
        measures: OwnMeasures | None = None,
        seed: int = 0,
        dtype: Any = None,
        *,
        patterns: ArrayLike | None = None,
        varied: Mapping[str, bool] = {},
        axes: Collection[str] = (),
        recorded: Collection[str] = (),
    ) -> Self:
        """`varied` is as `own` in `Grid.checked`. `axes` and `recorded` name the result's own."""
        points = Grid.checked(grid, rules.values(), task, {"n": n is not None, **varied}, axes)
        own = checked_measures(measures, [*recorded, *axes], points)
        ns = points.values.get("n", [(task._own_n() or task._usual_n()) if n is None else n])
        return cls(
            rules,
            task,
            min(whole_number("n", each) for each in ns),
            None if alphas is None else flat_list("alphas", alphas, positive),
            None if patterns is None else flat_list("patterns", patterns, whole_number),
            points,
            as_seed(seed),
            float_dtype(dtype),
            own,
        )

    @property
    def ns(self) -> list[int]:
        return [int(each) for each in self.grid.values.get("n", [self.n])]

    def n_at(self, point: Point) -> int:
        return int(self.grid.own_at(point).get("n", self.n))

    def counts(self, n: int) -> np.ndarray:
        """The numbers of patterns, once it is known that the task and the memory allow them."""
        counts = pattern_counts(self.alphas, n) if self.patterns is None else self.patterns
        self.task._check_size(n, int(counts.max()))
        memory.check_trial(4.0 * n * counts.max())
        return counts

    def fields(self) -> dict[str, Any]:
        """The result's `n`, `grid` and `alphas`, which are as realised unless the grid holds n."""
        n = self.grid.values.get("n", self.n)
        if "n" not in self.grid.values:
            alphas = self.counts(self.n) / self.n
        else:
            alphas = self.alphas if self.patterns is None else self.patterns / np.c_[n]
        return {"n": n, "alphas": alphas, "grid": self.grid.values}

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        """The scope in which to trace the user's functions."""
        with computing_in(self.dtype), released_streams(), tracing_once():
            yield

    def settings(self, traced: PyTree, revision: int = 1) -> dict[str, Any]:
        """The result's, given all that has been traced for its trials."""
        refuse_traced(traced, "use jaxcap.make_sweep")
        rules = [self.grid.rule_at(rule, self.grid.points()[0]) for rule in self.rules.values()]
        return {
            "rules": list(map(rule_settings, rules)) or None,
            "task": task_settings(self.task),
            "seed": self.seed,
            "dtype": self.dtype.name,
            "measures": sorted(self.measures) or None,
            "grid": self.grid.meanings,
            "program": own_code_digest(traced),
            "revision": max([revision, *(rule.facts.revision(rule.options) for rule in rules)]),
        }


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
    named: dict[str, Any] = {name: getattr(tasks, name) for name in ("random", "teacher", "linear")}
    return as_task(choice("task", task, named)(), may_be_real)


def pattern_counts(alphas: Any, n: int) -> np.ndarray:
    """round(α n) for each load α."""
    loads = flat_list("alphas", alphas, positive)
    if round(loads.min() * n) == 0:
        raise ValueError(
            f"alphas has the load {loads.min():g}, which rounds to no patterns at n = {n}; "
            f"the minimum is {1 / n:g}"
        )
    return np.array([round(load * n) for load in loads.tolist()])


def with_retry(trial: Trial, parameters: PyTree, seed: int, n: int, dtype: np.dtype) -> Program:
    """Compile the plain rule beside a fast path only if some trial needs it.

    The trial must say "is_unsure" if a fit has the status `LEFT_OUT`.
    """
    whole = Program(trial, parameters, seed)
    if n < _SELDOM_SINGULAR or dtype != np.float64:
        return whole
    return Program(trial, with_rules(parameters, redoes=False), seed, retry=whole)


def with_rules(parameters: PyTree, **changes: Any) -> PyTree:
    """With these fields changed in every `Rule` among them."""
    return jax.tree.map(
        lambda node: dataclasses.replace(node, **changes) if isinstance(node, Rule) else node,
        parameters,
        is_leaf=lambda node: isinstance(node, Rule),
    )


def rule_settings(rule: Rule) -> dict[str, Any]:
    """A built-in rule's options include its defaults, so that a checkpoint notices a new one."""
    options = {name: _option_settings(value) for name, value in rule.options.items()}
    if rule.definition is None:
        options |= {"fit_bias": True} if rule.fit_bias else {}
        return {"name": rule.name, "built_in": False, "options": options}
    return {"name": rule.name, "built_in": True, "options": options | {"fit_bias": rule.fit_bias}}


def rule_from_settings(settings: Mapping[str, Any]) -> Rule | None:
    """None if it needs code of the user's that is not there."""
    options = dict(settings["options"])
    if not settings["built_in"] or _lacks_code(options):
        return None
    if isinstance(potential := options.get("potential"), dict):
        numbers = dict(potential)
        options["potential"] = objectives.MAKERS[numbers.pop("name")](**numbers)
    return Rule.built_in(definition_named(settings["name"]), options)


def task_settings(task: Task) -> dict[str, Any]:
    return {"name": task._maker().__name__, **task._options()}


def task_from_settings(settings: Mapping[str, Any]) -> Task | None:
    """None if it needs code of the user's that is not there."""
    options = dict(settings)
    return None if _lacks_code(options) else getattr(tasks, options.pop("name"))(**options)


def _option_settings(value: Any) -> Any:
    if not isinstance(value, Potential):
        return value
    return {"name": value.name, **value.numbers()} if value.name else value.function


def _lacks_code(options: dict[str, Any]) -> bool:
    return any(isinstance(leaf, OwnCode) for leaf in jax.tree.leaves(options))


def remedy_if_diverged(settings: Mapping[str, Any]) -> str:
    return (
        definition_named(settings["name"]).facts if settings["built_in"] else Facts()
    ).if_diverged
