"""The exact hard margin, by Goldfarb and Idnani's dual active-set method.

It minimises |w|² subject to y w·x ≥ 1. Each pivot takes in a violated constraint or lets go of one
that has become slack, and |w| only grows. The optimum of a subset is a valid start, which is what
makes nested loads cheap. It ends with the optimum, or with a proof that there is none.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.norms import norm, or_one
from jaxcap.core.patterns import Patterns
from jaxcap.core.precision import epsilon, tolerance
from jaxcap.core.types import Count, Scalar
from jaxcap.numerics.iterate import iterate
from jaxcap.solvers.margin.basis import ActiveBasis
from jaxcap.solvers.margin.bounds import Gap, duality_gap, is_trivial, silenced, weakest_pair


class State(NamedTuple):
    """A constraint is named by a pair of rows. From P on, they stand for the weights' signs."""

    basis: ActiveBasis
    weights: Array
    pairs: Array
    multipliers: Array
    lengths: Array
    entering: Array  # the constraint on its way in, and its multiplier so far
    entering_multiplier: Array
    is_entering: Array
    is_stuck: Array  # the entering constraint contradicts the active ones
    is_done: Array


def init(patterns: Patterns) -> State:
    n, dtype = patterns.n, patterns.x.dtype
    zeros, pairs, no = jnp.zeros(n, dtype), jnp.zeros((n, 2), int), jnp.array(False)
    return State(
        ActiveBasis.empty(n, dtype), zeros, pairs, zeros, zeros, pairs[0], zeros[0], no, no, no
    )


def run(
    patterns: Patterns, signs: Array | None, state: State, max_steps: Count, kappa: Scalar | None
) -> tuple[State, Array]:
    """Pivot on from `state`, which may be the solution of a subset. Also returns the pivots taken.

    Given `kappa`, it stops once the stability is clearly above that or clearly below.
    """
    small, eps = tolerance(patterns.x), epsilon(patterns.x)
    scale = or_one(jnp.max(norm(patterns.x) * patterns.mask))

    def most_violated(weights: Array) -> Array:
        fields = patterns.aligned_fields(weights)
        pair = weakest_pair(patterns, fields)
        if signs is None:
            return pair
        wrong = signs * weights * scale
        return jnp.where(wrong.min() < fields[pair].mean() - 1, len(fields) + wrong.argmin(), pair)

    def pivot(state: State) -> State:
        pair = lax.cond(state.is_entering, lambda _: state.entering, most_violated, state.weights)
        normal, level = _constraint(patterns, signs, scale, pair)
        shortfall = level - normal @ state.weights
        is_met = shortfall <= small + 8 * eps * (jnp.abs(normal) @ jnp.abs(state.weights))
        if kappa is not None and signs is None:
            is_met |= 1 - shortfall > jnp.maximum(0.1, 1.001 * kappa * norm(state.weights))
        is_met &= ~state.is_entering

        parts, length = state.basis.split(normal), norm(normal)
        noise = 32 * eps * (length + jnp.abs(parts.spanned) @ state.lengths)
        square = parts.free @ parts.free
        is_new = square > noise**2
        to_meet = jnp.where(is_new, jnp.maximum(shortfall, 0) / square, jnp.inf)
        gives_way = parts.spanned * state.lengths > noise
        to_slack = jnp.where(gives_way, jnp.maximum(state.multipliers, 0) / parts.spanned, jnp.inf)
        step = jnp.minimum(to_meet, to_slack.min())
        is_stuck = jnp.isinf(step) & ~is_met
        step = jnp.where(is_met | is_stuck, 0, step)

        weights = state.weights + jnp.where(is_new, step, 0) * parts.rest
        is_too_long = False if kappa is None else kappa * norm(weights) > 1.001
        moved = state._replace(
            weights=weights,
            multipliers=state.multipliers - step * parts.spanned,
            entering=pair,
            entering_multiplier=state.entering_multiplier + step,
            is_entering=~is_met,
            is_stuck=is_stuck,
            is_done=is_met | is_stuck | is_too_long,
        )

        def take_in(state: State) -> State:
            basis, slot = state.basis.add(parts)
            return state._replace(
                basis=basis,
                pairs=state.pairs.at[slot].set(pair),
                multipliers=state.multipliers.at[slot].set(state.entering_multiplier),
                lengths=state.lengths.at[slot].set(length),
                entering_multiplier=jnp.zeros_like(step),
                is_entering=jnp.array(False),
            )

        def let_go(state: State) -> State:
            slot = to_slack.argmin()
            multipliers = state.multipliers.at[slot].set(0)
            return state._replace(basis=state.basis.drop(slot), multipliers=multipliers)

        action = jnp.where(is_met | is_stuck, 0, jnp.where(to_meet <= step, 1, 2))
        return lax.switch(action, [lambda state: state, take_in, let_go], moved)

    state = state._replace(is_done=state.is_stuck | is_trivial(patterns))
    return iterate(pivot, state, lambda state: state.is_done, max_steps)


def certify(patterns: Patterns, signs: Array | None, state: State) -> Gap:
    """Refine away the rounding that the pivots have gathered, and measure the duality gap."""
    scale = or_one(jnp.max(norm(patterns.x) * patterns.mask))
    normals, levels = _constraint(patterns, signs, scale, state.pairs.T)
    entering, _ = _constraint(patterns, signs, scale, state.entering)
    inverse = jnp.where(state.basis.active[:, None], state.basis.rows, 0)
    # When stuck, the multipliers that prove it are those that cancel the entering constraint.
    own = jnp.where(state.is_stuck, 1, state.entering_multiplier)

    def refine(_: int, solution: tuple[Array, Array]) -> tuple[Array, Array]:
        weights, multipliers = solution
        weights += (levels - normals @ weights) @ inverse
        target = jnp.where(state.is_stuck, 0, weights) - own * entering
        return weights, multipliers + inverse @ (target - multipliers @ normals)

    guess = state.weights, jnp.zeros_like(state.multipliers)
    weights, multipliers = lax.fori_loop(0, 3, refine, guess)
    pulls = multipliers * state.lengths
    multipliers *= pulls > 32 * epsilon(pulls) * (jnp.abs(pulls).sum() + own * norm(entering))
    strengths = jnp.zeros_like(patterns.y).at[state.entering].add(own, mode="drop")
    strengths = strengths.at[state.pairs].add(multipliers[:, None], mode="drop")

    def correct(left: Array) -> Array:
        # One row restores the balance of the classes, and then whole pairs keep it.
        row = strengths.argmax()
        first = -left[-1] * patterns.y[row]
        shares = -inverse @ (left[:-1] - left[-1] * patterns.x[row]) / 2
        change = jnp.zeros_like(strengths).at[row].add(first)
        return change.at[state.pairs].add(shares[:, None], mode="drop")

    is_held = tight_constraints(patterns, state)[len(patterns.y) :]
    weights = silenced(patterns, weights, signs, is_held)
    return duality_gap(patterns, weights, strengths, signs, correct)


def tight_constraints(patterns: Patterns, state: State) -> Array:
    """Which patterns, and then which weights' signs, are in the active set."""
    tight = jnp.zeros(len(patterns.y) + patterns.n, bool)
    return tight.at[state.pairs].max(state.basis.active[:, None])


def _constraint(
    patterns: Patterns, signs: Array | None, scale: Array, pair: Array
) -> tuple[Array, Array]:
    """The normal a and the level c of a·w ≥ c, for rows paired along the first axis."""
    rows = len(patterns.y)
    normal = jnp.mean(patterns.y[pair, None] * patterns.x[pair], axis=0)
    is_pattern = pair[0] < rows
    if signs is not None:
        is_axis = jnp.arange(patterns.n) == pair[0][..., None] - rows
        normal = jnp.where(is_pattern[..., None], normal, is_axis * signs * scale)
    return normal, is_pattern.astype(normal.dtype)
