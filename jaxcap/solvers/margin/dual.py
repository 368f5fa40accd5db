"""The hard margin by pivots."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jaxcap.core.norms import norm, or_one, unit_length
from jaxcap.core.patterns import Patterns
from jaxcap.core.precision import epsilon, tolerance
from jaxcap.core.types import Count, Scalar
from jaxcap.numerics.iterate import iterate
from jaxcap.solvers.margin.bounds import Gap, duality_gap, is_trivial, silenced, weakest_pair


class ActiveBasis(NamedTuple):
    """One slot per dimension.

    The row of an active slot has product 1 with that slot's constraint and 0 with the others'.
    The rows of the idle slots are an orthonormal basis of the directions that are still free.
    """

    rows: Array
    active: Array

    @classmethod
    def empty(cls, n: int, dtype: DTypeLike) -> "ActiveBasis":
        return cls(jnp.eye(n, dtype=dtype), jnp.zeros(n, bool))

    def split(self, vector: Array) -> "Decomposed":
        coordinates = self.rows @ vector
        free = jnp.where(self.active, 0, coordinates)
        return Decomposed(coordinates - free, free, free @ self.rows)

    def add(self, parts: "Decomposed") -> tuple["ActiveBasis", Array]:
        """Activate the constraint that was split into `parts`. Also returns its slot."""
        slot = jnp.abs(parts.free).argmax()
        square = or_one(parts.free @ parts.free)
        length = jnp.copysign(jnp.sqrt(square), parts.free[slot])
        # A Householder reflection turns the idle rows so that only this slot's sees the constraint.
        mirror = (parts.rest + length * self.rows[slot]) / (square + length * parts.free[slot])
        new_row = parts.rest / square
        rows = self.rows - parts.free[:, None] * mirror - parts.spanned[:, None] * new_row
        return ActiveBasis(rows.at[slot].set(new_row), self.active.at[slot].set(True)), slot

    def drop(self, slot: Array) -> "ActiveBasis":
        freed = self.rows[slot] / or_one(jnp.sqrt(self.rows[slot] @ self.rows[slot]))
        rows = self.rows - jnp.where(self.active, self.rows @ freed, 0)[:, None] * freed
        return ActiveBasis(rows.at[slot].set(freed), self.active.at[slot].set(False))


class Decomposed(NamedTuple):
    """A vector as `spanned` times the active constraints, plus the `rest`."""

    spanned: Array
    free: Array  # the rest, in the idle rows' coordinates
    rest: Array


# The exact hard margin, by Goldfarb and Idnani's dual active-set method.
#
# It minimises |w|² subject to y w·x ≥ 1. Each pivot takes in a violated constraint or lets go of
# one that has become slack, and |w| only grows. The optimum of a subset is a valid start, which is
# what makes nested loads cheap. It ends with the optimum, or with a proof that there is none.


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


# A local optimum of the least stability, where no weights make it positive.
#
# With y (w·x + b) ≥ −1 for all patterns the least stability is −1/|w|, so the task is to go as far
# from the origin as that polytope allows. This walks along its edges until every edge leads back.


class _State(NamedTuple):
    basis: ActiveBasis
    point: Array
    members: Array  # the constraint in each slot
    pivots: Array
    is_done: Array


def least_negative(patterns: Patterns, signs: Array | None, max_steps: Count) -> tuple[Array, ...]:
    """Unit weights, the threshold, which patterns and then signs hold them, and the pivots."""
    n, small = patterns.n, tolerance(patterns.x)
    normals, levels = _polytope(patterns, signs)
    lengths = norm(normals)
    is_weight = jnp.arange(normals.shape[1]) < n

    def leave_vertex(state: _State) -> _State:
        outward = state.point * is_weight
        gains = state.basis.rows @ outward / norm(state.basis.rows)
        is_done = ~(gains.max() > small * norm(outward))
        freed = state.basis.drop(gains.argmax())
        freed = freed._replace(active=freed.active | is_done)
        return state._replace(basis=freed, pivots=state.pivots + 1, is_done=is_done)

    def advance(state: _State) -> _State:
        basis, outward = state.basis, state.point * is_weight
        parts = basis.split(outward)
        # Where the way is level, any free direction leads outward to second order.
        is_level = norm(parts.free) <= small * norm(outward)
        way = unit_length(jnp.where(is_level, basis.rows[basis.active.argmin()], parts.rest))
        rates, slack = normals @ way, jnp.maximum(normals @ state.point - levels, 0)
        distances = jnp.where(rates < -small * lengths, slack / -rates, jnp.inf)
        wall = distances.argmin()
        wider, slot = basis.add(basis.split(normals[wall]))
        # With no wall ahead the way itself has least stability 0, the best there can be.
        is_open = jnp.isinf(distances[wall])
        point = jnp.where(is_open, way, state.point + distances[wall] * way)
        wider = wider._replace(active=wider.active & ~is_open)
        return _State(wider, point, state.members.at[slot].set(wall), state.pivots + 1, is_open)

    def has_ended(state: _State) -> Array:
        return state.is_done | (state.pivots >= max_steps)

    def step(state: _State) -> _State:
        # Two pivots at a time, since under `vmap` every step pays for both kinds.
        state = advance(state)
        is_at_vertex = state.basis.active.all() & ~has_ended(state)
        return lax.cond(is_at_vertex, leave_vertex, lambda state: state, state)

    point = jnp.pad(_first_direction(patterns, signs), (0, len(is_weight) - n))
    point /= 2 * or_one(jnp.abs(normals @ point).max())
    basis, members = ActiveBasis.empty(len(point), point.dtype), jnp.zeros(len(point), int)
    start = _State(basis, point, members, jnp.int32(0), jnp.array(False))
    end, _ = iterate(step, start, has_ended, max_steps)
    tight = jnp.zeros(len(patterns.y) + n, bool).at[end.members].max(end.basis.active)
    weights = unit_length(silenced(patterns, end.point[:n], signs, tight[-n:]))
    fields = patterns.aligned_fields(weights)
    above, below = fields[weakest_pair(patterns, fields)]
    return weights, (below - above) / 2, tight, end.pivots


def _polytope(patterns: Patterns, signs: Array | None) -> tuple[Array, Array]:
    """Rows a and levels c of a·v ≥ c, where v is the weights and then any threshold."""
    normals, levels = patterns.y[:, None] * patterns.x, -jnp.ones_like(patterns.y)
    if patterns.fit_bias:
        normals = jnp.column_stack([normals, patterns.y])
    if signs is not None:
        walls = signs[:, None] * jnp.eye(patterns.n, normals.shape[1], dtype=normals.dtype)
        normals, levels = jnp.vstack([normals, walls]), jnp.pad(levels, (0, patterns.n))
    return normals, levels


def _first_direction(patterns: Patterns, signs: Array | None) -> Array:
    """Hebb's, where the signs allow it and it does not vanish."""
    weights = (
        (patterns.y - patterns.fit_bias * patterns.mean(patterns.y)) * patterns.mask @ patterns.x
    )
    spare = jnp.ones_like(weights)
    if signs is not None:
        weights, spare = jnp.where(signs * weights < 0, 0, weights), or_one(signs)
    return jnp.where(norm(weights) > tolerance(weights), weights, spare)
