"""The exact minimum for a hinge, by an active set that can be carried from one load to the next.

The weights are w = Σ s · row, with each strength s between two bounds. At the minimum, a pattern
whose field is below the kink has its upper bound, one above it has its lower bound, and those in
between, the members, lie exactly on the kink. A pivot changes the strength of the pattern that is
most out of place while the members stay on the kink, until it or one of them can go no further.

References:
    Cauwenberghs and Poggio, NIPS 13 (2001); Goldfarb and Idnani, Math. Program. 27, 1 (1983).
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxcap.core.norms import norm, or_one
from jaxcap.core.precision import epsilon, tolerance
from jaxcap.core.types import Count, Scalar
from jaxcap.numerics.iterate import iterate

_NONE = -1


class Problem(NamedTuple):
    rows: Array
    low: Array
    high: Array
    kink: Scalar


class State(NamedTuple):
    strengths: Array
    weights: Array
    is_member: Array
    members: Array  # the row in each slot; past the last row for an empty slot
    basis: Array  # their rows
    duals: Array  # the vectors in the same span with duals @ basis.T = 1
    moving: Array  # the pattern whose turn is not over, if any
    is_done: Array


def init(problem: Problem) -> State:
    p, n = problem.rows.shape
    strengths, empty = jnp.clip(0, problem.low, problem.high), jnp.zeros_like(problem.rows[:n])
    members = jnp.full(len(empty), p, jnp.int32)
    weights, no = strengths @ problem.rows, jnp.zeros(p, bool)
    return State(strengths, weights, no, members, empty, empty, jnp.int32(_NONE), no[0])


def step(problem: Problem, allowed: Array, state: State) -> State:
    rows, low, high, kink = problem
    strengths, members, basis, duals = state.strengths, state.members, state.basis, state.duals
    shortfalls = kink - rows @ state.weights
    misplaced = jnp.where(state.is_member, 0, _misplacement(problem, strengths, shortfalls))
    chosen = jnp.where(state.moving == _NONE, misplaced.argmax().astype(jnp.int32), state.moving)
    row, side = rows[chosen], jnp.sign(shortfalls[chosen])

    # The row is a mixture of the members, whose strengths make up for it, and a rest that moves w.
    mixture = duals @ row
    rest = row - mixture @ basis
    remainder = duals @ rest  # without this second pass, rounding errors grow with every pivot
    mixture, rest = mixture + remainder, rest - remainder @ basis
    square, is_empty = rest @ rest, members == len(rows)
    is_independent = (square > epsilon(row) * (row @ row)) & is_empty.any()

    def room(index: Array, way: Array) -> Array:
        return jnp.where(way > 0, high[index] - strengths[index], strengths[index] - low[index])

    to_kink = jnp.where(is_independent, jnp.abs(shortfalls[chosen]) / or_one(square), jnp.inf)
    is_still = jnp.abs(mixture) <= tolerance(row)
    to_bounds = jnp.where(is_still, jnp.inf, room(members, -side * mixture) / jnp.abs(mixture))
    leaver = to_bounds.argmin()
    length = jnp.minimum(jnp.minimum(to_kink, room(chosen, side)), to_bounds[leaver])
    is_done = (misplaced[chosen] <= allowed) & (state.moving == _NONE) | jnp.isinf(length)
    joins = ~is_done & (length == to_kink)
    leaves = ~is_done & ~joins & (length == to_bounds[leaver])
    change = jnp.where(is_done, 0, side * length)

    # Either event changes the duals by one outer product.
    slot = jnp.where(joins, is_empty.argmax(), leaver)
    is_slot, lost = jnp.arange(len(members)) == slot, duals[leaver]
    column = jnp.where(joins, mixture - is_slot, leaves * (duals @ lost))
    line = jnp.where(joins, rest / or_one(square), lost / or_one(lost @ lost))
    is_chosen = jnp.arange(len(rows)) == chosen
    is_leaver = leaves & (jnp.arange(len(rows)) == members[leaver])
    strengths = strengths.at[members].add(-change * mixture, mode="drop") + change * is_chosen
    # A strength that has reached a bound must equal it, in spite of rounding.
    has_arrived = is_leaver | is_chosen & ~(is_done | joins | leaves)
    bound = jnp.where(strengths - low < high - strengths, low, high)
    return State(
        jnp.where(has_arrived, bound, jnp.clip(strengths, low, high)),
        state.weights + change * is_independent * rest,
        state.is_member & ~is_leaver | is_chosen & joins,
        jnp.where(is_slot & (joins | leaves), jnp.where(joins, chosen, len(rows)), members),
        basis.at[slot].set(jnp.where(joins, row, basis[slot])),
        jnp.where((is_slot & leaves)[:, None], 0, duals - column[:, None] * line),
        jnp.where(leaves, chosen, _NONE),
        is_done,
    )


def solve(problem: Problem, state: State, max_steps: Count) -> tuple[State, Array, Array]:
    """The last state, the pivots taken, and whether it meets the conditions for the minimum."""
    longest = norm(problem.rows).max()

    def allowed(state: State) -> Array:
        rounding = 4 * epsilon(longest) * longest * norm(state.strengths)
        return tolerance(longest) * jnp.abs(problem.kink) + rounding

    start = state._replace(moving=jnp.int32(_NONE), is_done=jnp.bool(False))
    state, pivots = iterate(
        lambda state: step(problem, allowed(state), state), start, lambda s: s.is_done, max_steps
    )
    state = _refined(problem, state)
    shortfalls = problem.kink - problem.rows @ state.weights
    worst = _misplacement(problem, state.strengths, shortfalls).max()
    is_inside = jnp.all((state.strengths >= problem.low) & (state.strengths <= problem.high))
    is_accurate = allowed(state) < epsilon(longest) ** 0.5 * (1 + jnp.abs(problem.kink))
    return state, pivots, (worst <= 4 * allowed(state)) & is_inside & is_accurate


def _misplacement(problem: Problem, strengths: Array, shortfalls: Array) -> Array:
    """How far each field is from the kink, where the pattern's strength could still close that."""
    can_move = jnp.where(shortfalls > 0, strengths < problem.high, strengths > problem.low)
    return jnp.where(can_move, jnp.abs(shortfalls), 0)


def _refined(problem: Problem, state: State) -> State:
    """Compute the weights afresh, and put the members back on the kink."""
    weights = state.strengths @ problem.rows
    correction = (problem.kink - state.basis @ weights) @ state.duals
    strengths = state.strengths.at[state.members].add(state.duals @ correction, mode="drop")
    return state._replace(strengths=strengths, weights=weights + correction)
