"""`sweep`, and the pure function inside it."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcap.core.checks import as_key, seed_key, whole_number
from jaxcap.core.precision import float_dtype
from jaxcap.engine.batching import check_memory, on_accelerator, run_trials
from jaxcap.engine.binding import labelled, rule_settings
from jaxcap.engine.plan import MEASURES, UNVOUCHED, Plan, make_plan
from jaxcap.engine.program import Measures, over, run_trial
from jaxcap.engine.result import Sweep, warn_of_failures

_SELDOM_SINGULAR = 50


def sweep(
    rules: Any,
    *,
    n: int | None = None,
    alphas: Any,
    trials: int = 100,
    task: Any = "random",
    seed: int = 0,
    nested: bool = True,
    dtype: Any = None,
    measures: Mapping[str, Callable[..., Any]] | None = None,
) -> Sweep:
    """Fit every rule at every load on many pattern sets, in one compiled program.

    Args:
        rules: a name from `jaxcap.rules`, a function, a list of these, or `{label: rule}`.
            Give options with `functools.partial`.
        n: the number of inputs; by default the task's own, or else 100.
        alphas: the loads. Each has round(α n) patterns.
        trials: the number of pattern sets. All rules see the same ones.
        task: "random", "teacher", or one made in `jaxcap.tasks`.
        seed: with the trial's index, `n` and the task, it alone decides the patterns.
        nested: whether a trial's set at a higher load extends its set at a lower one. That is
            much faster, and correlates the loads within a trial.
        dtype: float32 or float64; by default float64, except on TPU.
        measures: more measures, as `{name: function(fit, x, y, mask) -> number}`. `x` and `y`
            hold the rows of all loads, and `mask` marks this one's: reduce with `where=mask`.

    Fits that did not end well are counted in one warning.

    >>> result = jaxcap.sweep("pseudo_inverse", n=40, alphas=[0.5, 3], trials=20)
    >>> result["training_error"].shape, result.mean("stored")
    ((1, 2, 20), array([[1., 0.]]))
    """
    result = quiet_sweep(rules, n, alphas, trials, task, seed, nested, dtype, measures)
    warn_of_failures(result)
    return result


def quiet_sweep(
    rules: Any,
    n: int | None,
    alphas: Any,
    trials: int,
    task: Any,
    seed: int,
    nested: bool = True,
    dtype: Any = None,
    measures: Any = None,
) -> Sweep:
    by_label = labelled(rules)
    plan = make_plan(by_label, n, alphas, task, nested, float_dtype(dtype), measures)
    trials, key = _checked_trials(plan, trials), seed_key(seed)
    arrays = _run(plan, key, np.arange(trials))
    settings = {
        "rules": [rule_settings(rule) for rule in by_label.values()],
        "task": plan.task._settings(),
        "seed": int(seed),
        "nested": plan.nested,
        "dtype": plan.dtype.name,
    }
    names = [*(name for name in MEASURES if name in arrays), *dict(plan.measures)]
    arrays = {name: arrays[name] for name in names}
    return Sweep(tuple(by_label), np.array(plan.loads) / plan.n, plan.n, arrays, settings)


def _run(plan: Plan, key: Array, trials: np.ndarray) -> dict[str, np.ndarray]:
    """Large random sets are next to never singular, so the plain rule is compiled only on need."""

    def run(redo: bool, trials: np.ndarray) -> dict[str, np.ndarray]:
        program = dataclasses.replace(plan, redo=redo)
        return run_trials(run_trial, program, key, trials, plan.dtype, _trial_bytes(plan))

    arrays = run(plan.n < _SELDOM_SINGULAR or plan.dtype != np.float64, trials)
    if (again := np.any(arrays["status"] == UNVOUCHED, axis=(0, 1))).any():
        for name, values in run(True, trials[again]).items():
            arrays[name][..., again] = values
    return arrays


def make_sweep(
    rules: Any,
    *,
    n: int | None = None,
    alphas: Any,
    trials: int = 100,
    task: Any = "random",
    nested: bool = True,
    dtype: Any = None,
    measures: Mapping[str, Callable[..., Any]] | None = None,
) -> Callable[[Array], dict[str, Array]]:
    """The pure core of `sweep`: a function from a key to `{measure: array (rule, load, trial)}`.

    It can be jitted, differentiated and exported. With `jax.random.key(seed)` it gives the arrays
    of `sweep(seed=seed)`. `dtype` defaults to JAX's default float, and nothing warns: read
    `"status"`.

    >>> run = jaxcap.make_sweep("hebb", n=20, alphas=[0.5, 1, 2], trials=4)
    >>> run(jax.random.key(0))["training_error"].shape
    (1, 3, 4)
    """
    width = None if dtype is None else float_dtype(dtype)
    plan = make_plan(labelled(rules), n, alphas, task, nested, width, measures)
    trials = _checked_trials(plan, trials)

    def run(key: Array) -> Measures:
        default = jnp.result_type(float)
        if plan.dtype is not None and plan.dtype.itemsize > default.itemsize:
            raise ValueError("dtype float64 needs jax.config.update('jax_enable_x64', True)")
        sized = dataclasses.replace(plan, dtype=default if plan.dtype is None else plan.dtype)
        return _all_trials(sized, as_key(key), trials)

    return run


@functools.partial(jax.jit, static_argnames="trials")
def _all_trials(plan: Plan, key: Array, trials: int) -> Measures:
    def route(vectorize: bool) -> Measures:
        indices = jnp.arange(trials, dtype=jnp.int32)
        # A gradient redoes each trial, so that it never holds the factorisations of them all.
        one = jax.checkpoint(lambda trial: run_trial(plan, key, trial, vectorize))
        results = over(vectorize, one, indices)
        return {name: jnp.moveaxis(values, 0, -1) for name, values in results.items()}

    return lax.platform_dependent(cpu=lambda: route(False), default=lambda: route(True))


def _trial_bytes(plan: Plan) -> float:
    """An estimate, in float64, of the patterns, their factorisations and each load's fields."""
    n, p, loads = plan.n, max(plan.loads), len(plan.loads)
    copies = loads if on_accelerator() else 1
    return 8.0 * ((8 + 2 * copies) * (p + n) * n + loads * (8 * p + 32 * n) + plan.task._elements())


def _checked_trials(plan: Plan, trials: Any) -> int:
    trials = whole_number("trials", trials)
    fits = len(plan.rules) * len(plan.loads) * trials
    check_memory(_trial_bytes(plan), 8.0 * fits * (len(MEASURES) + len(plan.measures)))
    return trials
