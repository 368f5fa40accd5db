"""A sweep's arguments, checked, and the plans that its trials follow."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxcap.compiling import memory
from jaxcap.compiling.snapshots import own_code_digest
from jaxcap.core.checks import flag, seed_key
from jaxcap.core.fit import Fit
from jaxcap.core.patterns import Patterns
from jaxcap.core.precision import standard_arithmetic
from jaxcap.core.task import Sample, Task
from jaxcap.core.types import ArrayLike
from jaxcap.engine.mapping import stacked
from jaxcap.experiments.arguments import as_loads, as_task, input_count, pattern_counts
from jaxcap.experiments.grid import Grid
from jaxcap.numerics.loads import Loads, round_up
from jaxcap.rules._all_loads import loads_for
from jaxcap.rules._names import Rules, bind_all
from jaxcap.rules._padding import check_padding
from jaxcap.rules._rule import Rule
from jaxcap.sweeps.measures import OwnMeasures, check_rows_seen, checked_measures, traced_measure
from jaxcap.sweeps.trial import Learner, Plan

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
class Design:
    rules: dict[str, Rule]
    task: Task
    alphas: np.ndarray  # as realised, unless the grid holds n
    sizes: dict[int, tuple[int, ...]]  # for each n, the pattern counts in the user's order
    nested: bool
    measures: dict[str, Callable[..., Any]]
    grid: Grid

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
        task = as_task(task, may_be_real=True)
        by_label = bind_all(rules, task._has_real_targets())
        own = checked_measures(measures, task._has_real_targets())
        axes = Grid.checked(grid, by_label.values(), task, own=["n"])
        if clashes := own.keys() & axes.values.keys():
            raise ValueError(f"{min(clashes)!r} names both a measure and an axis of the grid")
        if n is not None and "n" in axes.values:
            raise ValueError("give n either by itself or in the grid, not both")
        ns = [input_count(each, task) for each in axes.values.get("n", np.array([n])).tolist()]
        sizes = {each: pattern_counts(alphas, each) for each in ns}
        for each, counts in sizes.items():
            task._check_size(each, max(counts))
            memory.check_trial(4.0 * each * max(counts))
        loads = as_loads(alphas) if "n" in axes.values else np.array(sizes[ns[0]]) / ns[0]
        return cls(by_label, task, loads, sizes, flag("nested", nested), own, axes)

    def by_kind_of_rule(self) -> list["Design"]:
        """One design for each built-in rule with all its variants, and for each of the user's."""
        kinds: dict[Any, dict[str, Rule]] = {}
        for label, rule in self.rules.items():
            kinds.setdefault(rule.definition or id(rule.own.func), {})[label] = rule
        return [dataclasses.replace(self, rules=rules) for rules in kinds.values()]

    def own_code(self, layouts: list[list[Layout]]) -> str | None:
        """The digest of the user's functions, from the layouts of all the design's parts."""
        traced: list[Any] = []
        for same_n in zip(*layouts, strict=True):
            learners = {label: each for at in same_n for label, each in at.learners.items()}
            traced += [same_n[0].tasks, [learners[label] for label in self.rules]]
        return own_code_digest(traced)

    def layouts(
        self, dtype: np.dtype, trials: int | None = None, key: Array | None = None
    ) -> list[Layout]:
        """One for each `n` of the grid. Call it where the default float suits `dtype`.

        Given the number of `trials`, a short sweep has its shapes rounded up, so that other loads
        mostly compile to the same program.
        """
        ns = self.grid.values["n"].tolist() if "n" in self.grid.values else list(self.sizes)
        return [self._layout(int(n), dtype, self._is_short(int(n), trials), key) for n in ns]

    def joined(self, results: list[dict[str, Any]]) -> dict[str, Any]:
        """The measures of all the `layouts`, each already taken at its places."""
        if "n" not in self.grid.values:
            return results[0]
        axis = 1 + list(self.grid.values).index("n")
        whole = {}
        for name in results[0]:
            parts = [each[name].take(k, axis) for k, each in enumerate(results)]
            if len({part.shape for part in parts}) > 1:
                raise ValueError(
                    f"the measure {name!r} has another shape at each n; reduce it to a number, or "
                    "run one sweep for each n"
                )
            whole[name] = parts[0].__array_namespace__().stack(parts, axis=axis)
        return whole

    def _is_short(self, n: int, trials: int | None) -> bool:
        if trials is None or not all(rule.facts.is_quick for rule in self.rules.values()):
            return False
        work = max(len(self.alphas), 16) * n * max(self.sizes[n]) * max(1, n / 100)
        return work <= _SHORT_TRIAL and work * trials * math.prod(self.grid.shape) <= _SHORT_SWEEP

    def _rows_to_draw(self, n: int, is_rounded: bool) -> int:
        """A whole load, unless something of the user's has one entry for each row."""
        p = max(self.sizes[n])
        weights = (rule.options.get("sample_weight") for rule in self.rules.values())
        if not is_rounded or self.measures or any(each is not None for each in weights):
            return p
        return self.task._rows_near(p, round_up(p, n))

    def _shares_across_grid(self, rule: Rule, points: int, counts: np.ndarray, n: int) -> bool:
        """That path factorises an N × N matrix for each load, and the usual one for each point."""
        is_quicker = points > max(len(counts), _FEW_POINTS) and counts[-1] >= n / 2
        return bool(self.nested and rule.facts.across_grid and is_quicker)

    def _layout(self, n: int, dtype: np.dtype, is_rounded: bool, key: Array | None) -> Layout:
        counts, load_places = np.unique(self.sizes[n], return_inverse=True)
        p = self._rows_to_draw(n, is_rounded)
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
                learners.append(
                    Learner(rule, own_loads, self._measures(rule, tasks[0], n, p, dtype))
                )
            by_label[label] = learners[-len(points) :]
            last, is_real = self.grid.rule_at(given, points[-1]), self.task._has_real_targets()
            check_padding(last, rule, int(counts[0]), p, n, dtype, is_real)

        task_stacks, task_order = stacked(tasks)
        learner_stacks, learner_order = stacked(learners)
        plan = Plan(task_stacks, learner_stacks, n, p, self.nested, dtype)
        orders = task_order[task_places], learner_order[np.array(rule_places)]
        return Layout(plan, (*(a[..., None] for a in orders), load_places), tasks, by_label)

    def _measures(self, rule: Rule, task: Task, n: int, p: int, dtype: np.dtype) -> dict[str, Any]:
        if not self.measures:
            return {}
        fit, sample = _example.eval_shape(rule, task, n, p, dtype)
        traced = {name: traced_measure(name, f, fit, sample) for name, f in self.measures.items()}
        for name, measure in traced.items():
            check_rows_seen(name, measure, fit, sample, min(self.sizes[n]))
        return traced


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
@standard_arithmetic
def _example(rule: Rule, task: Task, n: int, p: int, dtype: Any) -> tuple[Fit, Sample]:
    """Never run: its shapes are those that a measure is given."""
    sample = task._draw(seed_key(0), n, p, dtype).sample
    return rule.fit(Patterns.of(sample.x, sample.y), seed_key(0)), sample
