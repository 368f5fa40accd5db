"""One trial of a sweep again, to look at its patterns and its fit."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxcap.core.checks import seed_key
from jaxcap.core.fit import Fit
from jaxcap.core.precision import computing_in, full_precision
from jaxcap.core.random import released_streams
from jaxcap.core.task import Sample, Task
from jaxcap.core.tracing import own_code_digest
from jaxcap.engine.compiling import call
from jaxcap.engine.experiment import trial_keys
from jaxcap.engine.hosts import on_one_device
from jaxcap.rules._binding import TracedRule, bind
from jaxcap.rules._settings import rule_from_settings
from jaxcap.sweeps.design import Design
from jaxcap.sweeps.grid import task_at, task_from_settings
from jaxcap.sweeps.program import fit_nested


class Replay(NamedTuple):
    """One fit of a sweep, and what it was made from. The arrays are NumPy's, in its dtype."""

    x: np.ndarray
    y: np.ndarray
    teacher: np.ndarray | None
    key: Array  # the one that the rule was given
    fit: Fit


def design_from_settings(
    labels: tuple[str, ...], n: int, alphas: np.ndarray, grid: Any, settings: dict[str, Any]
) -> Design:
    """The design of a saved sweep, without its measures, which a replay does not need."""
    rules, task = settings["rules"], settings["task"]
    texts = jax.tree.leaves([[rule["options"] for rule in rules], task])
    has_code = any(isinstance(text, str) and text.startswith(("<", "functools.")) for text in texts)
    if has_code or task["name"] == "from_function" or not all(r["built_in"] for r in rules):
        raise ValueError(
            "a file does not keep your own functions; repeat the call to sweep with this file as "
            "its checkpoint, which computes nothing, and replay from that result"
        )
    by_label = dict(zip(labels, map(rule_from_settings, rules), strict=True))
    task, nested = task_from_settings(task), settings["nested"]
    return Design.checked(by_label, n, alphas, task, nested, None, grid)


def replay(
    design: Design, settings: dict[str, Any], rule: int, point: list[int], load: int, trial: int
) -> Replay:
    """`rule`, `point` and `load` are places along the sweep's axes."""
    dtype, n, p, rows = np.dtype(settings["dtype"]), design.n, max(design.loads), design.loads[load]
    with on_one_device(), computing_in(dtype), released_streams():
        now = own_code_digest(design.prepared(dtype).traced)
        if now is not None and now != settings.get("program"):
            raise ValueError(
                "your functions have changed since this sweep, so it cannot be replayed"
            )
        keys = trial_keys(seed_key(settings["seed"]), trial)
        if not design.nested:
            keys = jax.random.fold_in(keys[0], rows), jax.random.fold_in(keys[1], rows)
        task = task_at(design.task, design.axes, point)._traced(n, p, dtype)
        learner = bind(design.rule_at(rule, point)).traced(p, n, dtype)
        loads = tuple(sorted(set(design.loads))) if design.nested else None
        sizes = {"n": n, "p": p, "loads": loads, "dtype": dtype}
        sample, fit = jax.device_get(call(_draw_and_fit, task, learner, *keys, rows, **sizes))
    fit = dataclasses.replace(fit, status=int(fit.status), steps=int(fit.steps))
    return Replay(sample.x[:rows], sample.y[:rows], sample.teacher, keys[1], fit)


@full_precision
def _draw_and_fit(
    task: Task,
    rule: TracedRule,
    pattern_key: Array,
    rule_key: Array,
    rows: Array,
    *,
    n: int,
    p: int,
    loads: tuple[int, ...] | None,
    dtype: Any,
) -> tuple[Sample, Fit]:
    """Nested `loads` are all fitted, since a fast path may reach one by way of the others."""
    sample = task._draw(pattern_key, n, p, dtype).sample
    patterns = rule.patterns(sample.x, sample.y)
    if loads is None:
        return sample, rule.fit(patterns.first(rows), rule_key)
    counts = np.array(loads, np.int32)
    fits = fit_nested(rule, patterns, rule_key, counts, vectorize=False, redo=True)
    return sample, jax.tree.map(lambda stack: stack[(rows == counts).argmax()], fits)
