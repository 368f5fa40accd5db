"""A slab that holds just the patterns of one label, by annealed message passing.

A pattern that was left out of training would have the field h − g, where g is its own last push.
Its next push is the slope there of ln G(h, v, c), the weight of the allowed fields from
`theory.intervals`, while the uncertainty v falls towards zero. Many starts run at once, as the
columns of one matrix. A column holds the weights on white inputs, and then the bias.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.core.norms import norm, or_one
from jaxcap.core.precision import tolerance
from jaxcap.core.types import Count
from jaxcap.numerics.iterate import iterate
from jaxcap.theory.intervals import log_weight, outside_slab, slab

_STAGES = 50
_FIRST_VARIANCE, _LAST_VARIANCE, _STIFFNESS = 0.65, 3e-4, 7.0
_DAMPING, _RATE = 0.45, 1.1
_WIDTHS = np.array([1, 0.85, 1.15, 0.7])  # the starts take these multiples of the natural one
_POINTS, _REACH = 128, 1.5  # of the table of pushes, which ends so far beyond the slab's face


class _State(NamedTuple):
    units: Array
    fields: Array
    pushes: Array


class _Annealing(NamedTuple):
    state: _State
    stage: Array
    steps: Array
    best: Array  # each start's unit at the stage that left the fewest errors
    fewest: Array


def anneal(x: Array, y: Array, units: Array, max_steps: Count) -> tuple[Array, Array, Array]:
    """The best unit of each start, the steps taken, and whether some unit stores the set.

    The last column of `x` holds ones, and the others have mean 0 and variance 1, or are zero.
    Masked rows have y = 0.
    """
    y, is_counted = y[:, None], jnp.abs(y[:, None])
    inside = (jnp.sum(y > 0, dtype=x.dtype) + 0.5) / (is_counted.sum() + 1)
    width = jax.scipy.special.ndtri((1 + inside) / 2)  # which holds that fraction before learning
    spacing = (width + _REACH) / _POINTS
    # Shorter weights are the same as a wider slab.
    lengths = 1 / np.resize(_WIDTHS, units.shape[1]).astype(x.dtype)
    is_used, is_bias = x.any(axis=0)[:, None], np.arange(len(units))[:, None] == len(units) - 1
    rates = jnp.where(is_bias, _RATE / 2, _RATE) / is_used.sum(dtype=x.dtype)

    def placed(units: Array, pushes: Array, variance: Array | float) -> _State:
        scale = lengths * jnp.sqrt(1 - variance) / or_one(norm(units[:-1].T))
        units = units * jnp.where(is_bias, 1, scale)
        return _State(units, x @ units, pushes)

    def step(table: Array, variance: Array, state: _State) -> _State:
        wanted = is_counted * _looked_up(table, y < 0, (state.fields - state.pushes) / spacing)
        pushes = state.pushes + _DAMPING * (wanted - state.pushes)
        return placed(state.units + rates * (x.T @ pushes), pushes, variance)

    def stage(now: _Annealing) -> _Annealing:
        remaining = 1 - now.stage.astype(x.dtype) / (_STAGES - 1)
        variance = _LAST_VARIANCE + _FIRST_VARIANCE * remaining**3
        advance = functools.partial(step, _table(width, spacing, variance), variance)
        length = (max_steps - now.steps) // (_STAGES - now.stage)
        state, steps = iterate(advance, now.state, lambda _: False, length)
        errors = _errors(state.fields, y, width)
        best = jnp.where(errors <= now.fewest, state.units, now.best)
        return _Annealing(
            state, now.stage + 1, now.steps + steps, best, jnp.minimum(errors, now.fewest)
        )

    no_pushes, zero = jnp.zeros((len(y), len(lengths)), x.dtype), jnp.int32(0)
    first = placed(jnp.where(is_used & ~is_bias, units, 0), no_pushes, _FIRST_VARIANCE)
    start = _Annealing(first, zero, zero, first.units, jnp.full(len(lengths), np.inf, x.dtype))
    end, _ = iterate(stage, start, lambda now: now.fewest.min() == 0, _STAGES)
    return end.best, end.steps, end.fewest.min() == 0


def _table(width: Array, spacing: Array, variance: Array) -> Array:
    """The pushes at evenly spaced h ≥ 0, for inside patterns and then for outside ones."""
    h = (jnp.arange(_POINTS + 1, dtype=width.dtype) - 0.5) * spacing
    margin = jnp.minimum(_LAST_VARIANCE, width / 2)
    sides = slab(width - margin), outside_slab(width + margin)
    logs = jnp.stack([log_weight(side, h, variance, _STIFFNESS) for side in sides])
    return (variance + 1 / _STIFFNESS) * jnp.diff(logs).ravel() / spacing


def _looked_up(table: Array, is_outside: Array, place: Array) -> Array:
    """The push is odd in h. It is interpolated linearly, also beyond the table's end."""
    below = jnp.minimum(jnp.floor(jnp.abs(place)), _POINTS - 2)
    index = below.astype(jnp.int32) + jnp.where(is_outside, _POINTS, 0)
    low, high = (table.take(index + k, mode="clip") for k in (0, 1))
    return jnp.sign(place) * (low + (jnp.abs(place) - below) * (high - low))


def _errors(fields: Array, y: Array, width: Array) -> Array:
    """For each start, with the faces at ± `width` or else at its outermost inside fields."""
    gap = 100 * tolerance(fields)
    low = jnp.min(fields, axis=0, where=y > 0, initial=np.inf) - gap
    high = jnp.max(fields, axis=0, where=y > 0, initial=-np.inf) + gap
    within = (y < 0) & (fields >= low) & (fields <= high)
    wrong = (y != 0) & (y * (width - jnp.abs(fields)) <= gap)
    return jnp.minimum(*(each.sum(axis=0, dtype=fields.dtype) for each in (within, wrong)))
