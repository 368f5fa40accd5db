"""The commonest trial in three stages: draw, fit and measure. Only the fit knows the rule."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.core.fit import Fit
from jaxcap.core.patterns import Patterns
from jaxcap.core.precision import full_precision
from jaxcap.core.task import Draw, Task
from jaxcap.engine.experiment import Stage, trial_keys
from jaxcap.sweeps.measures import measure
from jaxcap.sweeps.program import UNVOUCHED, Measures, Plan, fit_nested

_Drawn = tuple[Patterns, Array]  # with the rule's key


def stages_of(plan: Plan) -> tuple[Stage, ...]:
    """Those of one rule on one task, with nested sets and the built-in measures; else none."""
    is_single = sum(group.count for group in (*plan.tasks, *plan.learners)) == 2
    if not (is_single and plan.nested) or plan.learners[0].only().measures:
        return ()
    no_rule = dataclasses.replace(plan, learners=(), redo=True)
    no_task = dataclasses.replace(plan, tasks=())
    return Stage(_draw, no_rule), Stage(_fit, no_task), Stage(_measure, no_rule)


def _drawn(plan: Plan, key: Array) -> Draw:
    task: Task = plan.tasks[0].only()
    return task._draw(key, plan.n, plan.loads[-1], plan.dtype)


@full_precision
def _draw(given: tuple[Plan, Any], key: Array, trial: Array, vectorize: bool) -> _Drawn:
    pattern_key, rule_key = trial_keys(key, trial)
    x, y, _ = _drawn(given[0], pattern_key).sample
    return Patterns(x, y), rule_key


@full_precision
def _fit(given: tuple[Plan, list[_Drawn]], key: Array, trial: Array, vectorize: bool) -> Fit:
    plan, [(drawn, rule_key)] = given
    rule, loads = plan.learners[0].only().rule, np.array(plan.loads, np.int32)
    fits = fit_nested(rule, rule.patterns(drawn.x, drawn.y), rule_key, loads, vectorize, plan.redo)
    return dataclasses.replace(fits, trajectory=None)


@full_precision
def _measure(given: tuple[Plan, Any], key: Array, trial: Array, vectorize: bool) -> Measures:
    plan, [(patterns, _), fits] = given
    # Of this draw, only what the generalisation error needs is compiled.
    drawn, loads = _drawn(plan, trial_keys(key, trial)[0]), np.array(plan.loads, np.int32)
    results = jax.vmap(lambda fit, rows: measure({}, drawn, patterns, fit, rows))(fits, loads)
    results = {name: values[None, None] for name, values in results.items()}
    return results | {"is_unsure": jnp.any(fits.status == UNVOUCHED)}
