"""A sweep's design: the plans that its trials follow, and one trial."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.compiling.snapshots import Snapshot
from jaxcap.core.checks import flag
from jaxcap.core.fit import Fit, has_broken_down
from jaxcap.core.patterns import Patterns, error_share, pattern_stabilities
from jaxcap.core.task import Draw, Task, squared_error
from jaxcap.core.types import PyTree, pytree, static
from jaxcap.engine.program import Stack, map_stacks, stacked, trial_keys
from jaxcap.experiments.experiment import Experiment, as_task
from jaxcap.experiments.grid import stacked_alike
from jaxcap.experiments.measures import measured_fit, traced_for_fits, where_sound
from jaxcap.numerics.nested import Loads, round_up
from jaxcap.rules._all_loads import fit_loads, loads_for
from jaxcap.rules._contract import check_padding
from jaxcap.rules._names import Rules, bind_all
from jaxcap.rules._rule import LEFT_OUT, Rule

SQUARED_ERRORS = ("training_mse", "test_mse")
# By whether the targets are real.
MEASURES = {
    False: ("training_error", "stored", "min_stability", "status", "steps", "generalization_error"),
    True: (*SQUARED_ERRORS, "status", "steps"),
}


class Learner(NamedTuple):
    """A rule, the loads in the form that it needs, and the user's measures traced for its fits."""

    rule: Rule
    loads: Loads
    measures: dict[str, Snapshot]


@pytree
class Plan:
    """Everything but the key and the trial. Its leaves change without compiling again."""

    tasks: tuple[Stack, ...]
    learners: tuple[Stack, ...]
    n: int = static()
    p: int = static()  # the rows that are drawn
    nested: bool = static()
    dtype: Any = static()


class Fitted(NamedTuple):
    """One fit, and what it was made from."""

    learner: Learner
    keys: tuple[Array, Array]  # of the patterns and of the rule
    drawn: Draw
    rows: Array
    fit: Fit


def run_trial(plan: Plan, key: Array, trial: Array, vectorize: bool) -> dict[str, Array]:
    """Each measure of one trial, with shape (task, learner, load) and then its own."""
    results = each_fit(plan, key, trial, vectorize, _measured)
    return results | {"is_unsure": jnp.any(results["status"] == LEFT_OUT)}


def each_fit(
    plan: Plan, key: Array, trial: Array, vectorize: bool, record: Callable[[Fitted], PyTree]
) -> PyTree:
    """What `record` keeps of each fit, with shape (task, learner, load) and then its own."""
    keys = trial_keys(key, trial)

    def nested(drawn: Draw, learner: Learner) -> PyTree:
        patterns = Patterns.of(drawn.sample.x, drawn.sample.y)
        fits = fit_loads(learner.rule, patterns, keys[1], learner.loads, vectorize)
        one = jax.vmap(lambda rows, fit: record(Fitted(learner, keys, drawn, rows, fit)))
        return one(learner.loads.rows, fits)

    def apart(task: Task, learner: Learner) -> PyTree:
        def one_load(rows: Array) -> PyTree:
            own_keys = jax.random.fold_in(keys[0], rows), jax.random.fold_in(keys[1], rows)
            drawn = task._draw(own_keys[0], plan.n, plan.p, plan.dtype)
            patterns = Patterns.of(drawn.sample.x, drawn.sample.y).first(rows)
            fit = learner.rule.fit(patterns, own_keys[1])
            return record(Fitted(learner, own_keys, drawn, rows, fit))

        return learner.loads.map(one_load, vectorize)

    def one_task(task: Task) -> PyTree:
        if not plan.nested:
            return map_stacks(plan.learners, functools.partial(apart, task), vectorize)
        drawn = task._draw(keys[0], plan.n, plan.p, plan.dtype)
        results = [
            stack.map(
                functools.partial(nested, drawn), vectorize or stack.shared.rule.is_across_grid
            )
            for stack in plan.learners
        ]
        return jax.tree.map(lambda *parts: jnp.concatenate(parts), *results)

    return map_stacks(plan.tasks, one_task, vectorize)


def _measured(fitted: Fitted) -> dict[str, Array]:
    """Every measure of a fit."""
    learner, _, drawn, rows, fit = fitted
    x, y, _teacher = drawn.sample
    patterns = Patterns.of(x, y).first(rows)
    results = {"status": jnp.asarray(fit.status), "steps": jnp.asarray(fit.steps)}
    if drawn.is_real:
        results["training_mse"] = squared_error(fit, x, y, patterns.mask)
    else:
        gamma = pattern_stabilities(fit, patterns)
        results["training_error"] = error = error_share(gamma, patterns)
        results["stored"] = (error == 0) & ~has_broken_down(results["status"])
        # See `stabilities` on the derivative of `min`.
        results["min_stability"] = gamma[gamma.argmin()]
    if drawn.test is not None:
        results["test_mse" if drawn.is_real else "generalization_error"] = drawn.test(fit, rows)
    if drawn.is_valid is not True:
        results["is_valid"] = jnp.asarray(drawn.is_valid)
    return where_sound(
        fit.status, results | measured_fit(learner.measures, fit, drawn.sample, rows)
    )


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
