"""One trial of a sweep: draw the patterns, fit every rule at every load, and measure."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxcap.compiling.snapshots import Snapshot
from jaxcap.core.fit import Fit
from jaxcap.core.measures import error_share, pattern_stabilities
from jaxcap.core.patterns import Patterns
from jaxcap.core.task import Draw, Task, squared_error
from jaxcap.core.types import PyTree, pytree, static
from jaxcap.engine.failures import has_broken_down
from jaxcap.engine.mapping import Stack, map_stacks
from jaxcap.engine.program import trial_keys
from jaxcap.experiments.measures import measured_fit, where_sound
from jaxcap.numerics.loads import Loads
from jaxcap.rules._all_loads import fit_loads
from jaxcap.rules._definition import LEFT_OUT
from jaxcap.rules._rule import Rule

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
