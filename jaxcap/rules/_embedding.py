"""What Minover and the AdaTron share: w is a positive combination of the y·x, and a duality gap
between its stability and the strengths of that combination says when to stop.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxcap.core.fit import Fit, Status, first_status
from jaxcap.core.patterns import Patterns
from jaxcap.core.types import Count, Scalar
from jaxcap.solvers.margin.bounds import Gap, duality_gap


class Goal(NamedTuple):
    raw: Patterns
    patterns: Patterns  # rescaled
    restore: Callable[[Fit], Fit]
    tolerance: Scalar
    max_steps: Count


class State(NamedTuple):
    weights: Array  # the N weights, and that of a constant input if the rule has one
    strengths: Array
    steps: Array
    gap: Gap
    is_running: Array


def make_goal(patterns: Patterns, tolerance: Scalar, max_steps: Count) -> Goal:
    return Goal(patterns, *patterns.rescaled(), tolerance, max_steps)


def start(goal: Goal, inputs: int) -> State:
    y = goal.patterns.y
    return checked(goal, jnp.zeros(inputs, y.dtype), jnp.zeros_like(y), jnp.int32(0))


def steps_to_check(goal: Goal, state: State, most: int) -> Array:
    return jnp.minimum(most, goal.max_steps - state.steps).astype(jnp.int32)


def checked(goal: Goal, weights: Array, strengths: Array, steps: Array) -> State:
    gap = duality_gap(goal.patterns, weights[: goal.patterns.n], strengths)
    has_ended = gap.is_closed(goal.tolerance) | gap.is_impossible | (steps >= goal.max_steps)
    return State(weights, strengths, steps, gap, ~has_ended)


def as_fit(goal: Goal, state: State) -> Fit:
    gap = state.gap
    fit = goal.restore(Fit(gap.weights, gap.bias))
    # The gap also closes once it is down to rounding, which then may be more than was asked for.
    least = jnp.min(
        goal.raw.aligned_fields(fit.weights, fit.bias), where=goal.raw.mask, initial=jnp.inf
    )
    is_resolved = goal.raw.rounding(fit.weights, fit.bias).max() <= goal.tolerance * least
    is_closed = gap.is_closed(goal.tolerance)
    is_proved = gap.is_impossible
    if goal.raw.fit_bias:
        # Taking the mean out can round two patterns into one, so the proof must hold without it.
        is_proved &= duality_gap(goal.raw, fit.weights, state.strengths).is_impossible
    status = first_status(
        (is_proved, Status.NOT_SEPARABLE),
        (gap.is_impossible, Status.IMPRECISE),
        (is_closed & (is_resolved | ~fit.weights.any()), Status.OK),
        (is_closed | ~goal.raw.resolves(fit.weights, fit.bias), Status.IMPRECISE),
        (True, Status.MAX_STEPS),
    )
    return Fit(fit.weights, fit.bias, status, state.steps)
