"""One trial of a sweep: every task, rule and load."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcap.core.fit import Fit, Status
from jaxcap.core.patterns import Patterns
from jaxcap.core.precision import full_precision
from jaxcap.core.task import Draw, Task, static
from jaxcap.core.tracing import Snapshot
from jaxcap.engine.experiment import trial_keys
from jaxcap.engine.mapping import Alike, map_groups, over
from jaxcap.numerics.implicit import differentiated_as
from jaxcap.numerics.iterate import iterate
from jaxcap.rules._binding import TracedRule
from jaxcap.rules._contract import finished
from jaxcap.sweeps.measures import measure

Measures = dict[str, Array]
UNVOUCHED = -(2**31)  # the status of a fit that is left to the plain rule


class Learner(NamedTuple):
    """A rule, and the user's measures as traced for its kind of fit."""

    rule: TracedRule
    measures: dict[str, Snapshot]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Plan:
    """Everything but the key and the trials. Its leaves change without compiling again."""

    tasks: tuple[Alike, ...]
    learners: tuple[Alike, ...]
    n: int = static()
    loads: tuple[int, ...] = static()  # pattern counts, rising
    nested: bool = static()
    dtype: Any = static()
    # Without the plain rule to redo what a fast path cannot vouch for, the program compiles in
    # half the time. A trial with such a fit then says "is_unsure".
    redo: bool = static(True)


@full_precision
def run_trial(plan: Plan, key: Array, trial: Array, vectorize: bool) -> Measures:
    """Each measure of one trial, with shape (task, learner, load) and then its own."""
    pattern_key, rule_key = trial_keys(key, trial)
    loads = np.array(plan.loads, np.int32)

    def measured(learner: Learner, drawn: Draw, fit: Fit, rows: Array) -> Measures:
        patterns = learner.rule.patterns(drawn.sample.x, drawn.sample.y)
        return measure(learner.measures, drawn, patterns, fit, rows)

    def nested(drawn: Draw, learner: Learner) -> Measures:
        patterns = learner.rule.patterns(drawn.sample.x, drawn.sample.y)
        fits = fit_nested(learner.rule, patterns, rule_key, loads, vectorize, plan.redo)
        return jax.vmap(functools.partial(measured, learner, drawn))(fits, jnp.asarray(loads))

    def apart(task: Task, learner: Learner) -> Measures:
        def one_load(rows: Array) -> Measures:
            drawn = draw(task, jax.random.fold_in(pattern_key, rows))
            patterns = learner.rule.patterns(drawn.sample.x, drawn.sample.y)
            fit = learner.rule.fit(patterns.first(rows), jax.random.fold_in(rule_key, rows))
            return measured(learner, drawn, fit, rows)

        return over(vectorize, one_load, loads)

    def draw(task: Task, key: Array) -> Draw:
        return task._draw(key, plan.n, plan.loads[-1], plan.dtype)

    def one_task(task: Task) -> Measures:
        if plan.nested:
            all_loads = functools.partial(nested, draw(task, pattern_key))
        else:
            all_loads = functools.partial(apart, task)
        return map_groups(plan.learners, all_loads, vectorize)

    results = map_groups(plan.tasks, one_task, vectorize)
    if not plan.redo:
        results["is_unsure"] = jnp.any(results["status"] == UNVOUCHED)
    return results


def fit_nested(
    rule: TracedRule, patterns: Patterns, key: Array, loads: np.ndarray, vectorize: bool, redo: bool
) -> Fit:
    """A fit for each load. Its derivative is always that of the plain rule."""

    def load_by_load(rule: TracedRule, patterns: Patterns, key: Array) -> Fit:
        return over(vectorize, lambda rows: rule.fit(patterns.first(rows), key), loads)

    if rule.definition is None or rule.definition.fast_path is None:
        return load_by_load(rule, patterns, key)
    fits = _fit_fast(*lax.stop_gradient((rule, patterns)), key, loads, redo)
    return differentiated_as(load_by_load, fits, rule, patterns, key)


class _Mending(NamedTuple):
    fits: Fit
    is_trusted: Array


def _fit_fast(
    rule: TracedRule, patterns: Patterns, key: Array, loads: np.ndarray, redo: bool
) -> Fit:
    """The rule's fast path, then the plain rule on each load that it could not vouch for."""
    assert rule.definition is not None
    assert rule.definition.fast_path is not None
    assert rule.options is not None
    dtype = patterns.x.dtype
    fits, trusted = rule.definition.fast_path(patterns, key, loads, **rule.options.joined(dtype))
    per_load = functools.partial(jnp.broadcast_to, shape=loads.shape)
    fits = dataclasses.replace(
        fits, bias=per_load(fits.bias), status=per_load(fits.status), steps=per_load(fits.steps)
    )
    fits = jax.vmap(lambda fit: finished(fit, dtype))(fits)
    if trusted is None:
        return fits
    trusted &= fits.status != Status.NON_FINITE
    if not redo:
        return dataclasses.replace(fits, status=jnp.where(trusted, fits.status, UNVOUCHED))

    def redo_one(state: _Mending) -> _Mending:
        index = state.is_trusted.argmin()
        fit = rule.fit(patterns.first(jnp.asarray(loads)[index]), key)
        fits = jax.tree.map(lambda stack, one: stack.at[index].set(one), state.fits, fit)
        return _Mending(fits, state.is_trusted.at[index].set(True))

    end, _ = iterate(redo_one, _Mending(fits, trusted), lambda s: s.is_trusted.all(), len(loads))
    return end.fits
