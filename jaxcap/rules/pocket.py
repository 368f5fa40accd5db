"""Gallant's pocket algorithm, in its textbook variant without run lengths."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.core.checks import step_count
from jaxcap.core.fit import Fit, Status, first_status
from jaxcap.core.patterns import Patterns
from jaxcap.core.precision import target
from jaxcap.core.types import Count
from jaxcap.numerics import blocks
from jaxcap.rules._all_loads import Iteration
from jaxcap.rules._contract import rule
from jaxcap.rules._rule import declare

_GOLDEN_STEP = 0x9E3779B9  # multiples of it, modulo 2³², spread evenly and never repeat
_CPU_BLOCK, _ACCELERATOR_BLOCK = 125, 25


@rule(max_steps=step_count)
def pocket(patterns: Patterns, key: Array, *, max_steps: int = 5000) -> Fit:
    """The pocket algorithm: run perceptron updates, and keep the weights with the fewest errors.

    This is the textbook variant without run lengths: it counts the errors after every update.
    Gallant's original counts them only after a record run of correct answers. This variant starts
    from zero weights, and picks among the misclassified patterns quasi-randomly from `key`.

    >>> x, y = [[1], [2], [3], [4], [5]], [0, 1, 0, 1, 1]
    >>> jaxcap.training_error(jaxcap.rules.pocket(x, y, fit_bias=True), x, y)
    np.float64(0.2)

    Args:
        x, y, mask, key, fit_bias: as for every rule; see `jaxcap.rules`.
        max_steps: it stops at no errors, or after this many updates.

    Returns:
        A `Fit` with weights of unit length. The status is `OK` even if errors remain, because the
        rule promises only the best weights that it found. It is `IMPRECISE` if the rounding error
        of the bias is too large to resolve the fields.

    References:
        Gallant, IEEE Trans. Neural Networks 1, 179 (1990).
    """
    return _POCKET.fit(patterns, key, max_steps=max_steps)


class _Problem(NamedTuple):
    raw: Patterns
    patterns: Patterns  # rescaled
    restore: Callable[[Fit], Fit]
    bias_rate: Array
    max_steps: Count
    overlaps: Array | None  # of all pairs of patterns; only the fast path reads them


class _Unit(NamedTuple):
    weights: Array
    bias: Array


class _State(NamedTuple):
    unit: _Unit
    is_wrong: Array
    best: _Unit
    fewest: Array
    phase: Array
    steps: Array
    is_running: Array


def _prepare(raw: Patterns, max_steps: Count) -> _Problem:
    patterns, restore = raw.rescaled()
    bias_rate = patterns.typical_square() if raw.fit_bias else jnp.zeros((), raw.x.dtype)
    return _Problem(raw, patterns, restore, bias_rate, max_steps, blocks.all_overlaps(patterns))


def _init(problem: _Problem, key: Array) -> _State:
    patterns = problem.patterns
    zero = _Unit(jnp.zeros_like(patterns.x[0]), problem.bias_rate * jnp.sign(patterns.y.sum()))
    phase = jax.random.bits(key, (), jnp.uint32)
    return _state(problem, zero, zero, jnp.int32(len(patterns.y) + 1), phase, jnp.int32(0))


def _step(problem: _Problem, state: _State) -> _State:
    row, _ = _pick(jnp.where(state.is_wrong, 0.0, 1.0), state.phase)
    x, y = problem.patterns.x[row], problem.patterns.y[row]
    unit = _Unit(state.unit.weights + y * x, state.unit.bias + y * problem.bias_rate)
    phase = state.phase + jnp.uint32(_GOLDEN_STEP)
    return _state(problem, unit, state.best, state.fewest, phase, state.steps + 1)


def _state(
    problem: _Problem, unit: _Unit, best: _Unit, fewest: Array, phase: Array, steps: Array
) -> _State:
    """Count the errors of `unit`, and put it in the pocket if they are the fewest yet."""
    is_wrong = problem.patterns.mask & (problem.patterns.aligned_fields(*unit) <= 0)
    errors = is_wrong.sum(dtype=jnp.int32)
    best = jax.tree.map(functools.partial(jnp.where, errors < fewest), unit, best)
    fewest = jnp.minimum(errors, fewest)
    is_running = (fewest > 0) & (steps < problem.max_steps)
    return _State(unit, is_wrong, best, fewest, phase, steps, is_running)


def _pick(fields: Array, phase: Array) -> tuple[Array, Array]:
    """The wrong pattern that lies `phase` / 2³² of the way through them, and their number."""
    runs = blocks.in_runs(fields)
    seen = _running_total(sum((column <= 0).astype(jnp.float32) for column in runs.T))
    wanted = phase.astype(jnp.float32) * (0.999999 / 2**32) * seen[-1]
    run = jnp.sum(seen <= wanted, dtype=jnp.int32)
    within = _running_total((runs[run] <= 0).astype(jnp.float32))
    place = jnp.sum(seen[run] - within[-1] + within <= wanted, dtype=jnp.int32)
    return jnp.where(seen[-1] > 0, run * len(within) + place, 0), seen[-1].astype(jnp.int32)


def _running_total(counts: Any) -> Array:
    """A short one is quickest as a product."""
    size = len(counts)
    return jnp.cumsum(counts) if size > 128 else counts @ np.tri(size, dtype=np.float32).T


def _finish(problem: _Problem, state: _State) -> Fit:
    fit = problem.restore(Fit(*state.best))
    status = first_status((~problem.raw.resolves(fit.weights, fit.bias), Status.IMPRECISE))
    return Fit(fit.weights, fit.bias, status, state.steps)


def _step_by_overlaps(problem: _Problem, state: _State) -> _State:
    """A block of the same updates, followed on the fields alone. The weights catch up after it."""
    patterns, overlaps, y = problem.patterns, problem.overlaps, problem.patterns.y
    if overlaps is None:
        return _step(problem, state)

    size = _CPU_BLOCK if target().is_cpu else _ACCELERATOR_BLOCK

    def after(count: Array) -> _Unit:
        change = patterns.hebbian(blocks.times_chosen(patterns, rows, count))[0]
        return _Unit(state.unit.weights + change, state.unit.bias)

    fields = jnp.where(patterns.mask, patterns.aligned_fields(*state.unit), jnp.inf)
    # errors[k] is their number after k updates.
    phases = state.phase + jnp.arange(size, dtype=jnp.uint32) * jnp.uint32(_GOLDEN_STEP)
    rows, errors = blocks.follow(_pick, phases, fields, y, overlaps, state.is_running)
    allowed = jnp.minimum(size, problem.max_steps - state.steps).astype(jnp.int32)
    errors = jnp.where(jnp.arange(size) < allowed, errors, len(y) + 1)
    when, fewest = errors.argmin().astype(jnp.int32), errors.min()
    count = jnp.where(fewest == 0, when, allowed)

    keep = functools.partial(jnp.where, fewest < state.fewest)
    best, fewest = jax.tree.map(keep, (after(when), fewest), (state.best, state.fewest))
    phase = state.phase + count.astype(jnp.uint32) * jnp.uint32(_GOLDEN_STEP)
    return _state(problem, after(count), best, fewest, phase, state.steps + count)


_POCKET = Iteration(_prepare, _init, _step, _finish)
declare(pocket, is_stepwise=True, all_loads=_POCKET._replace(step=_step_by_overlaps).fit_all_loads)
