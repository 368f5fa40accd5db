"""Fast paths for rules that touch `x` only through products with vectors.

The loads share `x`, so under `vmap` their products with it merge into matrix products.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcap.core.fit import Fit
from jaxcap.core.patterns import Patterns
from jaxcap.numerics.iterate import in_stages, overflows
from jaxcap.rules._contract import DEFINITIONS, FastPath


def vmap_over_loads(rule: Any) -> FastPath:
    """The plain rule on all loads side by side."""

    def fit_all(
        patterns: Patterns, key: Array, loads: np.ndarray, **options: Any
    ) -> tuple[Fit, None]:
        learn = DEFINITIONS[rule].learn
        fits = jax.vmap(lambda rows: learn(patterns.first(rows), key, **options))(loads)
        return fits, None

    return fit_all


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
        end = lax.while_loop(lambda state: state.is_running, step, self.init(problem, key))
        return self.finish(problem, end)

    def fit_all_loads(
        self, patterns: Patterns, key: Array, loads: np.ndarray, **options: Any
    ) -> tuple[Fit, None]:
        def problem_at(rows: Array) -> Any:
            return self.prepare(patterns.first(rows), **options)

        def run(rows: Array, state: Any, room: int) -> Any:
            problem = problem_at(rows)

            def goes_on(state: Any) -> Array:
                return overflows(lax.psum(state.is_running.astype(jnp.int32), "loads"), room)

            def step(state: Any) -> Any:
                keep = functools.partial(jnp.where, state.is_running)
                return jax.tree.map(keep, self.step(problem, state), state)

            return lax.while_loop(goes_on, step, state)

        start = jax.vmap(lambda rows: self.init(problem_at(rows), key))(loads)
        end = in_stages(jax.vmap(run, (0, 0, None), axis_name="loads"), jnp.asarray(loads), start)
        return jax.vmap(lambda rows, state: self.finish(problem_at(rows), state))(loads, end), None
