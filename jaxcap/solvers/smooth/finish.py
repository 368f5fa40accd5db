"""The steps that finish a penalised fit, where Newton's method has left off."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.fit import Status
from jaxcap.core.norms import norm, or_one
from jaxcap.core.precision import epsilon, tolerance
from jaxcap.core.types import Count, Scalar
from jaxcap.numerics.iterate import at_root, iterate
from jaxcap.objectives import narrowest
from jaxcap.solvers.smooth import penalised
from jaxcap.solvers.smooth.landscape import Landscape, Penalised, line_search, shape_of

# The exact minimum for a hinge, by an active set that can be carried from one load to the next.
#
# The weights are w = Σ s · row, with each strength s between two bounds. At the minimum, a pattern
# whose field is below the kink has its upper bound, one above it has its lower bound, and those in
# between, the members, lie exactly on the kink. A pivot changes the strength of the pattern that is
# most out of place while the members stay on the kink, until it or one of them can go no further.
#
# References:
#     Cauwenberghs and Poggio, NIPS 13 (2001); Goldfarb and Idnani, Math. Program. 27, 1 (1983).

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


def with_derivative(landscape: Landscape, unit: Array, width: Array) -> Array:
    """`unit`, moving with the landscape as the minimum at this smoothing does."""
    return at_root(_optimality, unit, landscape, width)


def _optimality(unit: Array, landscape: Landscape, width: Array) -> Array:
    return landscape.optimality(unit, width)


def unsmoothed(landscape: Landscape, end: penalised.State) -> Array:
    """The minimum and its gradients are linear in the smoothing, so two widths lead to none."""
    closer = end.unit - end.width / 2 * (end.status != Status.MAX_STEPS) * end.drift
    at_half = with_derivative(landscape, closer, end.width / 2)
    return 2 * at_half - with_derivative(landscape, end.unit, end.width)


def with_central_bias(landscape: Landscape, unit: Array) -> Array:
    """Where the loss is flat in the bias, the middle of that stretch."""
    frozen, fixed = lax.stop_gradient((landscape, unit))
    width = penalised.last_width(frozen, fixed, jnp.zeros_like(fixed))
    level = 8 * epsilon(unit) * jnp.abs(frozen.slopes(frozen.rows @ fixed, 0.0)[0]).sum()

    def end_towards(side: Array) -> Array:
        def rises(length: Array) -> Array:
            slope = side * _bias_slope(fixed[-1] + side * length, frozen, fixed, 0.0)
            return jnp.where(slope > level, 1, -1)

        one = jnp.ones_like(side)
        return fixed[-1] + side * line_search(rises, one, one, jnp.inf).high

    ends = jax.vmap(end_towards)(jnp.array([-1, 1], unit.dtype))
    is_flat = jnp.isfinite(ends).all() & (ends[1] - ends[0] > 2 * width)
    is_flat &= shape_of(frozen.potential, unit.dtype).is_convex
    # Each end keeps a pattern on a kink, and moves with it.
    ends = at_root(_bias_slopes, jnp.where(is_flat, ends, 0), landscape, unit, width)
    return unit.at[-1].set(jnp.where(is_flat, ends.mean(), unit[-1]))


def _bias_slope(bias: Array, landscape: Landscape, unit: Array, width: Array | float) -> Array:
    slopes, _ = landscape.slopes(landscape.rows @ unit.at[-1].set(bias), width)
    return slopes @ landscape.rows[:, -1]


_bias_slopes = jax.vmap(_bias_slope, (0, None, None, None))


def is_accurate(landscape: Penalised, end: penalised.State, unit: Array) -> Array:
    """Whether `unit`, which was made from the smoothed minimum `end`, is the true minimum."""
    gamma, width = landscape.rows @ end.unit, end.width
    rounding = epsilon(unit) * jnp.abs(landscape.rows) @ jnp.abs(unit)
    slopes, curvatures = landscape.slopes(gamma, width)

    # The loss may have risen only by what the smoothing and the rounding can hide.
    steepest = jnp.abs(slopes) + jnp.abs(curvatures) * (width + rounding)
    hidden = 8 * steepest @ (width + rounding) / or_one(landscape.counts.sum())
    before, after = landscape.loss(end.unit), landscape.loss(unit)
    is_as_low = after - before <= hidden + 8 * epsilon(unit) * jnp.abs(before)

    # Removing the smoothing is right to first order, if it is narrow beside the fields' spread.
    weights = unit[:-1]
    spread = landscape.largest(landscape.rows[:, :-1] @ weights)
    is_narrow = (width <= narrowest(unit) * spread) | ~curvatures.any()
    moved = norm(weights - end.unit[:-1])
    # Where rounding decides whether a pattern feels a curvature, only the penalty limits its pull.
    typical = epsilon(unit) / 2 * norm(landscape.rows * unit)
    below, above = (landscape.slopes(gamma + side * 4 * typical, width)[1] for side in (-1, 1))
    doubt = norm((above - below) * typical * norm(landscape.rows[:, :-1]))
    error = moved + doubt / or_one(landscape.decay)
    weights_hold = is_narrow & (error <= narrowest(unit) * norm(weights))
    # With no penalty the minimum may be a whole region, of which any point will do.
    is_excused = (landscape.decay == 0) | landscape.is_negligible(end.unit, slopes)
    return is_as_low & (weights_hold | is_excused)
