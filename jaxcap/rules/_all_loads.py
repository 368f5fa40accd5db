"""Fitting all the nested loads of a set: by the rule's fast path, or else load by load."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.fit import Fit, Status
from jaxcap.core.patterns import Patterns
from jaxcap.numerics.iterate import in_lanes, iterate, overflows
from jaxcap.numerics.nested import Loads
from jaxcap.rules._rule import DEFINITIONS, LEFT_OUT, Rule, finished


def loads_for(rule: Rule, loads: Loads, n: int) -> Loads:
    """On the host, the loads in the form that this rule's fast path needs."""
    return loads.split_at(n, rule.fit_bias) if rule.facts.splits_at_saturation else loads


def fit_loads(rule: Rule, patterns: Patterns, key: Array, loads: Loads, vectorize: bool) -> Fit:
    """A fit for each load."""
    if rule.facts.all_loads is None or rule.is_differentiated:
        return loads.map(lambda rows: rule.fit(patterns.first(rows), key), vectorize)
    return _by_fast_path(rule, patterns, key, loads)


class _Mending(NamedTuple):
    fits: Fit
    is_trusted: Array


def _by_fast_path(rule: Rule, patterns: Patterns, key: Array, loads: Loads) -> Fit:
    """Then the plain rule redoes each load that the fast path could not vouch for."""
    fast_path = rule.facts.across_grid if rule.is_across_grid else rule.facts.all_loads
    assert fast_path is not None
    fits, trusted = rule.apply(fast_path, patterns, key, loads)
    per_load = functools.partial(jnp.broadcast_to, shape=loads.rows.shape)
    fits = dataclasses.replace(
        fits, bias=per_load(fits.bias), status=per_load(fits.status), steps=per_load(fits.steps)
    )
    fits = jax.vmap(lambda fit: finished(fit, patterns.x.dtype))(fits)
    if trusted is None:
        return fits
    trusted &= fits.status != Status.NON_FINITE
    if not rule.redoes:
        return dataclasses.replace(fits, status=jnp.where(trusted, fits.status, LEFT_OUT))

    def redo_one(state: _Mending) -> _Mending:
        rows = jnp.asarray(loads.rows)[state.is_trusted.argmin()]
        is_this = loads.rows == rows

        def put(stack: Array, one: Array) -> Array:
            return jnp.where(is_this.reshape(-1, *[1] * one.ndim), one, stack)

        fits = jax.tree.map(put, state.fits, rule.fit(patterns.first(rows), key))
        return _Mending(fits, state.is_trusted | is_this)

    start = _Mending(fits, trusted)
    return iterate(redo_one, start, lambda s: s.is_trusted.all(), len(loads.rows))[0].fits


def side_by_side(rule: Any) -> Callable[..., tuple[Fit, None]]:
    """The fast path of a rule that touches `x` only through products with vectors.

    The loads share `x`, so under `vmap` their products with it merge into matrix products.
    """

    def all_loads(patterns: Patterns, key: Array, loads: Loads, **options: Any) -> tuple[Fit, None]:
        learn = DEFINITIONS[rule].learn
        return jax.vmap(lambda rows: learn(patterns.first(rows), key, **options))(loads.rows), None

    return all_loads


class Iteration(NamedTuple):
    """A rule in four parts, so that one loop serves one set, and another all the loads.

    Attributes:
        prepare: `prepare(patterns, **options)` gives the problem: all that does not change.
        init: `init(problem, key)` gives the first state.
        step: `step(problem, state)` gives the next. Its `is_running` must turn false by a cap.
        finish: `finish(problem, state)` gives the `Fit`.
    """

    prepare: Callable[..., Any]
    init: Callable[[Any, Array], Any]
    step: Callable[[Any, Any], Any]
    finish: Callable[[Any, Any], Fit]

    def fit(self, patterns: Patterns, key: Array, **options: Any) -> Fit:
        problem = self.prepare(patterns, **options)
        step = functools.partial(self.step, problem)
        end, _ = iterate(step, self.init(problem, key), lambda state: ~state.is_running)
        return self.finish(problem, end)

    def fit_all_loads(
        self, patterns: Patterns, key: Array, loads: Loads, **options: Any
    ) -> tuple[Fit, None]:
        def problem_at(rows: Array) -> Any:
            return self.prepare(patterns.first(rows), **options)

        def run(rows: Array, state: Any, room: int) -> Any:
            problem = problem_at(rows)

            def has_room(state: Any) -> Array:
                return ~overflows(lax.psum(state.is_running.astype(jnp.int32), "loads"), room)

            def step(state: Any) -> Any:
                keep = functools.partial(jnp.where, state.is_running)
                return jax.tree.map(keep, self.step(problem, state), state)

            return iterate(step, state, has_room)[0]

        start = jax.vmap(lambda rows: self.init(problem_at(rows), key))(loads.rows)
        end = in_lanes(
            jax.vmap(run, (0, 0, None), axis_name="loads"), jnp.asarray(loads.rows), start
        )
        return jax.vmap(lambda rows, state: self.finish(problem_at(rows), state))(
            loads.rows, end
        ), None
