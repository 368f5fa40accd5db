"""The compiled program: all rules and loads of one trial, and that over many trials.

Accelerators get `vmap`. On CPU `lax.map` is as fast, keeps a trial in cache, and lets each
trial's loops stop when that trial is done.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcap.core.fit import Fit, Status
from jaxcap.core.implicit import differentiated_as
from jaxcap.core.iterate import iterate
from jaxcap.core.linalg import full_precision
from jaxcap.core.measures import error_share, pattern_stabilities
from jaxcap.core.patterns import Patterns
from jaxcap.core.rule import finished
from jaxcap.core.task import Draw
from jaxcap.engine.binding import BoundRule
from jaxcap.engine.plan import UNVOUCHED, Plan

Measures = dict[str, Array]


def over(vectorize: bool, function: Callable[[Any], Any], items: Any) -> Any:
    return jax.vmap(function)(items) if vectorize else lax.map(function, items)


def trial_keys(key: Array, trial: Array) -> tuple[Array, Array]:
    """The keys of a trial's patterns and of its rules."""
    pattern_key, rule_key = jax.random.split(jax.random.fold_in(key, trial))
    return pattern_key, rule_key


@full_precision
def run_trial(plan: Plan, key: Array, trial: Array, vectorize: bool) -> Measures:
    """Each measure of one trial, with shape (rule, load)."""
    pattern_key, rule_key = trial_keys(key, trial)
    loads, order = np.unique(np.array(plan.loads, np.int32), return_inverse=True)
    draw = functools.partial(plan.task._draw, n=plan.n, p=int(loads[-1]), dtype=plan.dtype)
    shared = draw(pattern_key) if plan.nested else None

    def nested(rule: BoundRule, drawn: Draw) -> Measures:
        patterns = rule.patterns(drawn.sample.x, drawn.sample.y)
        fits = _fit_nested(rule, patterns, rule_key, loads, vectorize, plan.redo)
        return jax.vmap(functools.partial(_measure, plan, drawn, patterns))(fits, loads)

    def apart(rule: BoundRule, rows: Array) -> Measures:
        drawn = draw(jax.random.fold_in(pattern_key, rows))
        patterns = rule.patterns(drawn.sample.x, drawn.sample.y)
        fit = rule.fit(patterns.first(rows), jax.random.fold_in(rule_key, rows))
        return _measure(plan, drawn, patterns, fit, rows)

    def all_loads(rule: BoundRule) -> Measures:
        if shared is not None:
            return nested(rule, shared)
        return over(vectorize, functools.partial(apart, rule), loads)

    return {name: values[:, order] for name, values in each_rule(all_loads, plan.rules).items()}


def each_rule(run: Callable[[BoundRule], Measures], rules: tuple[BoundRule, ...]) -> Measures:
    """Rules that differ only in traced options are traced once, and looped over."""
    groups: dict[Any, list[int]] = {}
    for index, rule in enumerate(rules):
        leaves, structure = jax.tree.flatten(rule)
        groups.setdefault((structure, *map(jnp.shape, leaves)), []).append(index)
    results = []
    for members in groups.values():
        alike = [rules[index] for index in members]
        if len(alike) > 1 and jax.tree.leaves(alike):
            results.append(lax.map(run, _stacked(alike)))
        else:
            results.append(_stacked([run(alike[0])] * len(alike)))
    position = np.argsort(np.concatenate(list(groups.values())))
    return jax.tree.map(lambda *parts: jnp.concatenate(parts)[position], *results)


def _stacked(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


def _fit_nested(
    rule: BoundRule, patterns: Patterns, key: Array, loads: np.ndarray, vectorize: bool, redo: bool
) -> Fit:
    def load_by_load(rule: BoundRule, patterns: Patterns, key: Array) -> Fit:
        return over(vectorize, lambda rows: rule.fit(patterns.first(rows), key), loads)

    if rule.definition is None or rule.definition.fast_path is None:
        return load_by_load(rule, patterns, key)
    fits = _fit_fast(*lax.stop_gradient((rule, patterns)), key, loads, redo)
    return differentiated_as(load_by_load, fits, rule, patterns, key)


def _fit_fast(
    rule: BoundRule, patterns: Patterns, key: Array, loads: np.ndarray, redo: bool
) -> Fit:
    """The rule's fast path, then the plain rule on each load that it could not vouch for."""
    assert rule.definition is not None
    assert rule.definition.fast_path is not None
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

    def redo_one(state: tuple[Fit, Array]) -> tuple[Fit, Array]:
        fits, trusted = state
        index = trusted.argmin()
        fit = rule.fit(patterns.first(jnp.asarray(loads)[index]), key)
        fits = jax.tree.map(lambda stack, one: stack.at[index].set(one), fits, fit)
        return fits, trusted.at[index].set(True)

    return iterate(redo_one, (fits, trusted), lambda state: state[1].all(), len(loads))[0][0]


def _measure(plan: Plan, drawn: Draw, patterns: Patterns, fit: Fit, rows: Any) -> Measures:
    patterns = patterns.first(rows)
    gamma = pattern_stabilities(fit, patterns)
    error = error_share(gamma, patterns)
    measures = {
        "training_error": error,
        "stored": error == 0,
        "min_stability": gamma[gamma.argmin()],  # see `stabilities` on the derivative of `min`
        "status": fit.status,
        "steps": fit.steps,
    }
    if drawn.test is not None:
        measures["generalization_error"] = drawn.test(fit, rows)
    for name, measure in plan.measures:
        measures[name] = jnp.asarray(measure(fit, patterns.x, drawn.sample.y, patterns.mask))
        if measures[name].ndim:
            raise ValueError(
                f"the measure {name!r} must return one number, not shape {measures[name].shape}"
            )
    return measures
