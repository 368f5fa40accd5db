"""`sweep`, and the pure function inside it."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcap.core.checks import as_key, seed_key, whole_number
from jaxcap.core.precision import computing_in, float_dtype
from jaxcap.engine.batching import run_trials, stream_trials
from jaxcap.engine.binding import labelled, rule_settings
from jaxcap.engine.budget import check_memory
from jaxcap.engine.checkpoint import Checkpoint
from jaxcap.engine.devices import on_accelerator
from jaxcap.engine.files import PathLike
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
    checkpoint: PathLike | None = None,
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
        checkpoint: a file that keeps the finished trials. The same call resumes from it, and one
            with more trials extends it. A file from other settings is refused.

    Trials are shared out over all cores, devices and hosts. Fits that did not end well are counted
    in one warning.

    >>> result = jaxcap.sweep("pseudo_inverse", n=40, alphas=[0.5, 3], trials=20)
    >>> result["training_error"].shape, result.mean("stored")
    ((1, 2, 20), array([[1., 0.]]))
    """
    result = quiet_sweep(rules, n, alphas, trials, task, seed, nested, dtype, measures, checkpoint)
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
    checkpoint: PathLike | None = None,
) -> Sweep:
    by_label = labelled(rules)
    plan = make_plan(by_label, n, alphas, task, nested, float_dtype(dtype), measures)
    trials, key = _checked_trials(plan, trials), seed_key(seed)
    settings = {
        "rules": [rule_settings(rule) for rule in by_label.values()],
        "task": plan.task._settings(),
        "seed": int(seed),
        "nested": plan.nested,
        "dtype": plan.dtype.name,
    }
    if checkpoint is not None and _has_own_code(plan, settings["rules"]):
        settings["program"] = _digest(plan)
    wanted = Sweep(tuple(by_label), np.array(plan.loads) / plan.n, plan.n, {}, settings)
    finished = Checkpoint(checkpoint, wanted, [*MEASURES, *dict(plan.measures)])
    if finished.trials < trials:
        with finished.kept():
            _run(plan, key, np.arange(finished.trials, trials), finished.add)
    return finished.result(trials)


def _run(plan: Plan, key: Array, trials: np.ndarray, receive: Callable[[Any], None]) -> None:
    """Large random sets are next to never singular, so the plain rule is compiled only on need."""
    first = dataclasses.replace(plan, redo=plan.n < _SELDOM_SINGULAR or plan.dtype != np.float64)
    size = _trial_bytes(plan)

    def complete(chunk: np.ndarray, arrays: dict[str, np.ndarray]) -> None:
        if (again := np.any(arrays["status"] == UNVOUCHED, axis=(0, 1))).any():
            redone = run_trials(run_trial, plan, key, chunk[again], plan.dtype, size)
            for name, values in redone.items():
                arrays[name][..., again] = values
        receive(arrays)

    stream_trials(run_trial, first, key, trials, plan.dtype, size, complete)


def _has_own_code(plan: Plan, rules: list[dict[str, Any]]) -> bool:
    is_built_in = all(rule["built_in"] for rule in rules) and not plan.measures
    return not is_built_in or any(map(callable, jax.tree.leaves(rules)))


def _digest(plan: Plan) -> str:
    """Tells a user's function from an edited one of the same name."""
    with computing_in(plan.dtype):
        program = jax.jit(lambda trial: run_trial(plan, seed_key(0), trial, False))
        lowered = program.trace(np.int32(0)).lower(lowering_platforms=("cpu",))
    return hashlib.sha256(lowered.as_text().encode()).hexdigest()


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
