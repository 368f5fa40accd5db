"""A sweep's arguments, checked, and the plans that its trials follow."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxcap.core.checks import flag
from jaxcap.core.task import Task
from jaxcap.core.types import PyTree
from jaxcap.engine.mapping import stacked
from jaxcap.experiments.experiment import Experiment, as_task
from jaxcap.experiments.grid import stacked_alike
from jaxcap.experiments.measures import traced_for_fits
from jaxcap.numerics.loads import Loads, round_up
from jaxcap.rules._all_loads import loads_for
from jaxcap.rules._names import Rules, bind_all
from jaxcap.rules._padding import check_padding
from jaxcap.rules._rule import Rule
from jaxcap.sweeps.trial import MEASURES, Learner, Plan

# Up to so much work in one trial, and in all, a sweep compiles for about as long as it runs.
_SHORT_TRIAL, _SHORT_SWEEP = 2.5e6, 2.5e9
_FEW_POINTS = 4


class Layout(NamedTuple):
    """A design at one `n`, with the user's code traced."""

    plan: Plan
    places: tuple[np.ndarray, ...]  # of each rule, grid point and load in `run_trial`'s results
    tasks: list[Task]  # before they were stacked
    learners: dict[str, list[Learner]]  # likewise, by the rule's label

    def placed(self, results: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {name: values[self.places] for name, values in results.items()}


@dataclasses.dataclass(frozen=True)
class Design(Experiment):
    nested: bool = True

    @classmethod
    def of(cls, rules: Rules, task: str | Task, nested: bool = True, **shared: Any) -> "Design":
        """From a sweep's arguments, of which the others are as for any experiment."""
        task = as_task(task, may_be_real=True)
        is_real = task._has_real_targets()
        design = cls.checked(bind_all(rules, is_real), task, recorded=MEASURES[is_real], **shared)
        for each in design.ns:
            design.counts(each)
        return dataclasses.replace(design, nested=flag("nested", nested))

    def by_kind_of_rule(self) -> list["Design"]:
        """One design for each built-in rule with all its variants, and for each of the user's."""
        kinds: dict[Any, dict[str, Rule]] = {}
        for label, rule in self.rules.items():
            kinds.setdefault(rule.definition or id(rule.own.func), {})[label] = rule
        return [dataclasses.replace(self, rules=rules) for rules in kinds.values()]

    def in_order(self, layouts: list[list[Layout]]) -> PyTree:
        """The traced tasks and learners in the user's order, from the layouts of all the parts."""
        traced: list[Any] = []
        for same_n in zip(*layouts, strict=True):
            learners = {label: each for at in same_n for label, each in at.learners.items()}
            traced += [same_n[0].tasks, [learners[label] for label in self.rules]]
        return traced

    def layouts(self, trials: int | None = None, key: Array | None = None) -> list[Layout]:
        """One for each `n` of the grid. Call it where the default float suits the dtype.

        Given the number of `trials`, a short sweep has its shapes rounded up, so that other loads
        mostly compile to the same program.
        """
        return [self._layout(n, self._is_short(n, trials), key) for n in self.ns]

    def joined(self, results: list[dict[str, Any]]) -> dict[str, Any]:
        """The measures of all the `layouts`, each already taken at its places."""
        if "n" not in self.grid.values:
            return results[0]
        axis = 1 + list(self.grid.values).index("n")
        parts = {
            name: [at[name].take(k, axis) for k, at in enumerate(results)] for name in results[0]
        }
        return {name: stacked_alike(name, each, axis) for name, each in parts.items()}

    def _is_short(self, n: int, trials: int | None) -> bool:
        if trials is None or not all(rule.facts.is_quick for rule in self.rules.values()):
            return False
        counts = self.counts(n)
        work = max(len(counts), 16) * n * float(counts.max()) * max(1, n / 100)
        return work <= _SHORT_TRIAL and work * trials * math.prod(self.grid.shape) <= _SHORT_SWEEP

    def _rows_to_draw(self, n: int, is_rounded: bool) -> int:
        """A whole load, unless something of the user's has one entry for each row."""
        p = int(self.counts(n).max())
        weights = (rule.options.get("sample_weight") for rule in self.rules.values())
        if not is_rounded or self.measures or any(each is not None for each in weights):
            return p
        return self.task._rows_near(p, round_up(p, n))

    def _shares_across_grid(self, rule: Rule, points: int, counts: np.ndarray, n: int) -> bool:
        """That path factorises an N × N matrix for each load, and the usual one for each point."""
        is_quicker = points > max(len(counts), _FEW_POINTS) and counts[-1] >= n / 2
        return bool(self.nested and rule.facts.across_grid and is_quicker)

    def _layout(self, n: int, is_rounded: bool, key: Array | None) -> Layout:
        counts, load_places = np.unique(self.counts(n), return_inverse=True)
        p, least, dtype = self._rows_to_draw(n, is_rounded), int(counts[0]), self.dtype
        loads = Loads.of(counts, p, is_rounded)
        points, task_places = self.grid.distinct(self.task)
        tasks = [self.grid.task_at(self.task, point)._traced(n, p, dtype) for point in points]
        learners: list[Learner] = []
        rule_places, by_label = [], {}
        for label, given in self.rules.items():
            points, places = self.grid.distinct(given)
            rule_places.append(len(learners) + places)
            own_loads = loads_for(given, loads, n) if self.nested else loads
            is_across_grid = self._shares_across_grid(given, len(points), counts, n)
            for point in points:
                rule = self.grid.rule_at(given, point).traced(p, n, dtype, key)
                rule = dataclasses.replace(rule, is_across_grid=is_across_grid)
                measures = traced_for_fits(self.measures, rule, tasks[0], n, p, least, dtype)
                learners.append(Learner(rule, own_loads, measures))
            by_label[label] = learners[-len(points) :]
            last, is_real = self.grid.rule_at(given, points[-1]), self.task._has_real_targets()
            check_padding(last, rule, least, p, n, dtype, is_real)

        task_stacks, task_order = stacked(tasks)
        learner_stacks, learner_order = stacked(learners)
        plan = Plan(task_stacks, learner_stacks, n, p, self.nested, dtype)
        orders = task_order[task_places], learner_order[np.array(rule_places)]
        return Layout(plan, (*(a[..., None] for a in orders), load_places), tasks, by_label)
