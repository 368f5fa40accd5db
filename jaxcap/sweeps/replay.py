"""One trial of a sweep again, to look at its patterns and its fit."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxcap.compiling.programs import call
from jaxcap.core.fit import Fit
from jaxcap.core.random import seed_key
from jaxcap.core.task import Sample, Task
from jaxcap.sweeps.design import Design
from jaxcap.sweeps.trial import Plan, each_fit


class Replay(NamedTuple):
    """One fit of a sweep, and what it was made from. The arrays are NumPy's, in its dtype.

    >>> jaxcap.sweep("hebb", n=20, alphas=[2], trials=3).replay(1).x.shape
    (40, 20)
    """

    x: np.ndarray
    y: np.ndarray
    teacher: np.ndarray | None
    key: Array  # the one that the rule was given
    fit: Fit


def replay(design: Design, load: int, trial: int) -> Replay:
    """For a design of one rule. All loads are fitted, as a fast path may need the others."""
    (layout,), sizes = design.layouts(), design.counts(design.n)
    arguments = layout.plan, layout.tasks[0], seed_key(design.seed), trial, layout.places[-1][load]
    sample, key, fit = call(_replay, *arguments)
    (x, y, teacher), fit = jax.device_get((sample, fit))
    fit = dataclasses.replace(fit, status=int(fit.status), steps=int(fit.steps))
    return Replay(x[: sizes[load]], y[: sizes[load]], teacher, key, fit)


def _replay(
    plan: Plan, task: Task, key: Array, trial: Array, load: Array
) -> tuple[Sample, Array, Fit]:
    kept = each_fit(plan, key, trial, False, lambda fitted: (fitted.keys, fitted.fit))
    (pattern_key, rule_key), fit = jax.tree.map(lambda stack: stack[0, 0, load], kept)
    return task._draw(pattern_key, plan.n, plan.p, plan.dtype).sample, rule_key, fit
