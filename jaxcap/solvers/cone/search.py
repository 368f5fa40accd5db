"""Meet the most violated constraint, again and again, until none is violated.

Working out every violation costs more than a pivot. So a large problem goes in rounds, each of
which keeps track of a shortlist only.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxcap.numerics.iterate import iterate
from jaxcap.solvers.cone.pivoting import Active, meet
from jaxcap.solvers.cone.problem import Problem

# The constraints on a round's shortlist. A problem with under twice as many has no rounds.
SHORTLIST = 128
# A round ends when the worst violation on its list has fallen to this share of the first.
ROUND_ENDS_AT = 0.1
_PIVOTS_PER_SLOT = 40


class Unchecked(NamedTuple):
    """An answer before it is checked."""

    multipliers: Array
    escape: Array  # the mix of the active constraints that has product 1 with each, unscaled
    is_impossible: Array  # no v meets the constraints
    pivots: Array


class State(NamedTuple):
    active: Active
    violations: Array
    is_stuck: Array
    is_impossible: Array
    pivots: Array


class _Round(NamedTuple):
    state: State  # with the violations of the shortlist
    table: Array  # the members' products with the shortlist


def solve(problem: Problem, slots: int, rank: int, guess: Active | None = None) -> Unchecked:
    """A pivot costs the square of the `slots`. With fewer than the `rank`, they may run out."""
    advance = _round if len(problem.signs) >= 2 * SHORTLIST else _step
    cap = _PIVOTS_PER_SLOT * slots

    def is_over(state: State) -> Array:
        needs_slots = state.active.is_full & (slots < rank)
        return _is_done(problem, state) | needs_slots | (state.pivots >= cap)

    no, empty = jnp.array(False), Active.empty(slots, problem.signs.dtype)
    state = State(empty, problem.violations, no, no, jnp.int32(0))
    if guess is not None:
        state = _with_all_violations(problem, state._replace(active=guess))
    return _candidate(problem, iterate(functools.partial(advance, problem), state, is_over, cap)[0])


def _step(problem: Problem, state: State) -> State:
    row = jnp.int32(state.violations.argmax())
    return _with_all_violations(problem, _entered(problem, state, row)[0])


def _round(problem: Problem, state: State) -> State:
    ceilings = jnp.where(state.active.signs != 0, -jnp.inf, jnp.inf)
    ranking = state.violations.at[state.active.members].min(ceilings)
    shortlist = lax.top_k(ranking.astype(jnp.float32), SHORTLIST)[1]  # the width that XLA does fast
    signs, at_start = problem.signs[shortlist], problem.violations[shortlist]
    enough = ROUND_ENDS_AT * state.violations.max()

    def advance(now: _Round) -> _Round:
        row = shortlist[now.state.violations.argmax()]
        state, slot = _entered(problem, now.state, row)
        table = now.table.at[slot].set(problem.products.between(row[None], shortlist)[0])
        weights = state.active.signs * state.active.multipliers
        return _Round(state._replace(violations=at_start - signs * (weights @ table)), table)

    def is_over(now: _Round) -> Array:
        is_spent = (now.state.violations.max() <= enough) | now.state.active.is_full
        return _is_done(problem, now.state) | (is_spent & (now.state.pivots > state.pivots))

    table = problem.products.between(state.active.members, shortlist)
    start = _Round(state._replace(violations=ranking[shortlist]), table)
    end, _ = iterate(advance, start, is_over, SHORTLIST)
    # If only members were left violated, by rounding, another round would change nothing.
    is_stuck = end.state.is_stuck | (end.state.pivots == state.pivots)
    return _with_all_violations(problem, end.state._replace(is_stuck=is_stuck))


def _entered(problem: Problem, state: State, row: Array) -> tuple[State, Array]:
    """The state with `row` active and the violations out of date, and the slot that it took."""
    active, slot, is_stuck, dropped = meet(problem, state.active, row, state.violations.max())
    # Being stuck rules out a margin. Without one, the violation was only rounding.
    is_impossible = is_stuck & (problem.kappa > 0)
    pivots = state.pivots + 1 + dropped
    return State(active, state.violations, is_stuck, is_impossible, pivots), slot


def _with_all_violations(problem: Problem, state: State) -> State:
    active = state.active
    overlaps = problem.products.overlaps(active.members, active.signs * active.multipliers)
    return state._replace(violations=problem.violations - problem.signs * overlaps)


def _is_done(problem: Problem, state: State) -> Array:
    return state.is_stuck | ~(state.violations.max() > problem.rounding(state.active.multipliers))


def _candidate(problem: Problem, state: State) -> Unchecked:
    members, signs, multipliers, whitening = state.active

    def with_products(targets: Array) -> Array:
        """The mix of the active constraints that has these products with them."""
        return signs * (whitening @ (signs * targets) @ whitening)

    # The active constraints drift from equality over many pivots. One correction puts them back.
    multipliers = jnp.maximum(multipliers + with_products(state.violations[members]), 0)
    spread = jnp.zeros_like(problem.signs).at[members].add
    escape = spread(with_products(problem.units[members]))
    return Unchecked(spread(multipliers), escape, state.is_impossible, state.pivots)
