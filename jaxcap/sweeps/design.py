"""A sweep's arguments, checked, and the plan that the compiled program takes."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.core.checks import flag, seed_key
from jaxcap.core.fit import Fit
from jaxcap.core.precision import full_precision
from jaxcap.core.task import Sample, Task
from jaxcap.core.tracing import Traces, tracing_once
from jaxcap.core.types import ArrayLike
from jaxcap.engine import memory
from jaxcap.engine.experiment import Experiment
from jaxcap.engine.mapping import grouped
from jaxcap.rules._binding import RuleLike, Rules, TracedRule, bind, labelled
from jaxcap.sweeps.arguments import as_task, input_count, pattern_counts
from jaxcap.sweeps.grid import Axis, make_axes, rule_at, task_at
from jaxcap.sweeps.measures import OwnMeasures, checked_measures, traced_measure
from jaxcap.sweeps.program import Learner, Plan


class Prepared(NamedTuple):
    """A design with the user's code traced.

    Attributes:
        plan: what `run_trial` takes.
        places: for each rule, point of the grid and load, where its results lie in `run_trial`'s.
        traced: the tasks and learners, before they were grouped.
    """

    plan: Plan
    places: tuple[np.ndarray, ...]
    traced: list[Any]


@dataclasses.dataclass(frozen=True)
class Design:
    rules: dict[str, RuleLike]
    task: Task
    n: int
    loads: tuple[int, ...]  # pattern counts, in the user's order
    nested: bool
    measures: dict[str, Callable[..., Any]]
    axes: tuple[Axis, ...]
    traces: Traces | None = None  # shared with other designs; only for code that cannot change

    @classmethod
    def checked(
        cls,
        rules: Rules,
        n: int | None,
        alphas: ArrayLike,
        task: str | Task,
        nested: bool = True,
        measures: OwnMeasures | None = None,
        grid: Mapping[str, ArrayLike] | None = None,
    ) -> "Design":
        by_label, task, own = labelled(rules), as_task(task), checked_measures(measures)
        n = input_count(n, task)
        loads = pattern_counts(alphas, n)
        task._check_size(n, max(loads))
        memory.check(4.0 * n * max(loads), "one trial needs", Experiment.remedy)
        axes = make_axes(grid, list(by_label.values()), task)
        if clashes := set(own) & {axis.name for axis in axes}:
            raise ValueError(f"{min(clashes)!r} names both a measure and an axis of the grid")
        design = cls(by_label, task, n, loads, flag("nested", nested), own, axes)
        for place in range(len(by_label)):
            bind(design.rule_at(place, [0] * len(axes)))
        return design

    def rule_at(self, place: int, point: Sequence[int]) -> RuleLike:
        """One rule at a point of the grid, which is an index along each axis."""
        own = [k for k, axis in enumerate(self.axes) if place in axis.rules]
        rule = list(self.rules.values())[place]
        return rule_at(rule, [self.axes[k] for k in own], [point[k] for k in own])

    def prepared(self, dtype: np.dtype, key: Array | None = None) -> Prepared:
        """Trace the user's code as it is now. Call it where the default float suits `dtype`."""
        n, p = self.n, max(self.loads)
        rules: list[TracedRule] = []
        rule_places = []
        with tracing_once(self.traces):
            points, task_places = self._points(lambda axis: axis.owner == "task")
            tasks = [task_at(self.task, self.axes, point)._traced(n, p, dtype) for point in points]
            for place in range(len(self.rules)):
                points, places = self._points(lambda axis, place=place: place in axis.rules)
                rule_places.append(len(rules) + places)
                rules += [bind(self.rule_at(place, at)).traced(p, n, dtype, key) for at in points]
            learners = [Learner(rule, self._measures_for(rule, tasks[0], dtype)) for rule in rules]

        task_groups, task_order = grouped(tasks)
        learner_groups, learner_order = grouped(learners)
        loads, load_places = np.unique(self.loads, return_inverse=True)
        plan = Plan(task_groups, learner_groups, n, tuple(loads.tolist()), self.nested, dtype)
        orders = task_order[task_places], learner_order[np.array(rule_places)]
        return Prepared(plan, (*(a[..., None] for a in orders), load_places), [*tasks, *learners])

    def _points(self, applies: Callable[..., bool]) -> tuple[list[tuple[int, ...]], np.ndarray]:
        """The points that differ along the axes that apply, and which of them serves each point."""
        shape = [len(axis.values) if applies(axis) else 1 for axis in self.axes]
        points = list(np.ndindex(*shape))
        whole = [len(axis.values) for axis in self.axes]
        return points, np.broadcast_to(np.arange(len(points)).reshape(shape), whole)

    def _measures_for(self, rule: TracedRule, task: Task, dtype: np.dtype) -> dict[str, Any]:
        if not self.measures:
            return {}
        fit, sample = _example.eval_shape(rule, task, self.n, max(self.loads), dtype)
        return {name: traced_measure(name, f, fit, sample) for name, f in self.measures.items()}


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
@full_precision
def _example(rule: TracedRule, task: Task, n: int, p: int, dtype: Any) -> tuple[Fit, Sample]:
    """Never run: its shapes are those that a measure is given."""
    sample = task._draw(seed_key(0), n, p, dtype).sample
    return rule.fit(rule.patterns(sample.x, jnp.asarray(sample.y)), seed_key(0)), sample
