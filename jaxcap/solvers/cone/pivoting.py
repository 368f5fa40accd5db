"""The cone's constraints, and the pivots that meet them."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jaxcap.core.norms import or_one
from jaxcap.core.precision import epsilon
from jaxcap.numerics.iterate import iterate
from jaxcap.numerics.linalg import cholesky_solve, inverse_cholesky

# The constraints, and their inner products from either the rows or their Gram matrix.
#
# The rows have length 1 or 0. `members` lists some of them, and an idle slot has the weight 0.

# A sum is taken to be wrong by up to this many roundings of its terms.
ROUNDINGS = 16
# Rows of the Gram matrix that are added in one pass, which saves copying them out.
_ROWS_PER_PASS = 8


class Spanned(NamedTuple):
    """A row as `spanned` times the members, plus a rest that is orthogonal to them."""

    spanned: Array
    square: Array  # of the rest; 0 if that is only rounding


class Rows(NamedTuple):
    """The more accurate form, as it does not square the condition number."""

    rows: Array

    def between(self, some: Array, others: Array) -> Array:
        return self.rows[some] @ self.rows[others].T

    def overlaps(self, members: Array, weights: Array) -> Array:
        """Of every row with a weighted sum of the members."""
        return self.rows @ (weights @ self.rows[members])

    def split(self, members: Array, whitening: Array, row: Array) -> Spanned:
        """`whitening` times the members' rows must be orthonormal."""
        chosen, rest, spanned = self.rows[members], self.rows[row], jnp.zeros_like(whitening[0])
        for _ in range(2):  # the second pass of Gram-Schmidt removes the rounding of the first
            part = (whitening @ (chosen @ rest)) @ whitening
            spanned, rest = spanned + part, rest - part @ chosen
        rounding = (ROUNDINGS * epsilon(rest)) ** 2 * (1 + spanned @ spanned)
        return Spanned(spanned, jnp.where(rest @ rest > rounding, rest @ rest, 0))


class Move(NamedTuple):
    """An origin m turns each row d into `scales` d − `shifts` m, and needs no new Gram matrix."""

    scales: Array
    shifts: Array
    cross: Array  # |m|² shifts/2 − scales d·m


class Gram(NamedTuple):
    """The faster form, whose cost does not depend on the number of columns."""

    gram: Array
    move: Move | None = None

    def between(self, some: Array, others: Array) -> Array:
        products = self.gram[some[:, None], others]
        if self.move is None:
            return products
        scales, shifts, cross = self.move
        products *= scales[some, None] * scales[others]
        return products + shifts[some, None] * cross[others] + cross[some, None] * shifts[others]

    def overlaps(self, members: Array, weights: Array) -> Array:
        def add(total: Array, term: tuple[Array, Array]) -> tuple[Array, None]:
            member, weight = term
            return total + weight * self.gram[member], None

        start = jnp.zeros_like(self.gram[0])
        scaled = weights if self.move is None else weights * self.move.scales[members]
        total = lax.scan(add, start, (members, scaled), unroll=_ROWS_PER_PASS)[0]
        if self.move is None:
            return total
        scales, shifts, cross = self.move
        moved = shifts * (weights @ cross[members]) + cross * (weights @ shifts[members])
        return scales * total + moved

    def split(self, members: Array, whitening: Array, row: Array) -> Spanned:
        coordinates = whitening @ self.between(row[None], members)[0]
        spanned = coordinates @ whitening
        square = self.between(row[None], row[None])[0, 0] - jnp.sum(coordinates**2)
        rounding = ROUNDINGS * epsilon(square) * (1 + jnp.sum(spanned**2))
        return Spanned(spanned, jnp.where(square > rounding, square, 0))


class Problem(NamedTuple):
    """Constraints sign · row · v + κ · unit ≤ 0, for the v that is nearest to t."""

    products: Rows | Gram
    signs: Array
    kappa: Array
    units: Array  # what each row was multiplied by to give it length 1
    violations: Array  # the left-hand sides at v = t
    size: Array  # of t and the margins, to which rounding is relative

    def rounding(self, multipliers: Array) -> Array:
        """The violation that cannot be told from 0."""
        return ROUNDINGS * epsilon(self.size) * (self.size + multipliers.sum())


# The step of Goldfarb and Idnani's dual method, which meets one more constraint.
#
# It moves v until that constraint is met, while the active ones stay met. One whose multiplier
# reaches 0 on the way is let go. The active rows stay independent, so repeated points and low ranks
# need no special care. Nothing is factorised afresh, except to start from a guess.


class Active(NamedTuple):
    """The active constraints, one to a slot. An idle slot has the sign 0."""

    members: Array
    signs: Array
    multipliers: Array
    whitening: Array  # makes the members' rows orthonormal; 0 in an idle slot's row and column

    @classmethod
    def empty(cls, slots: int, dtype: DTypeLike) -> "Active":
        zeros = jnp.zeros(slots, dtype)
        return cls(jnp.zeros(slots, jnp.int32), zeros, zeros, jnp.zeros((slots, slots), dtype))

    @property
    def is_full(self) -> Array:
        return jnp.all(self.signs != 0)


def from_guess(problem: Problem, members: Array, is_guessed: Array) -> Active:
    """Those of some constraints that can be active together. None, if they are dependent."""
    signs, products = problem.signs[members], problem.products.between(members, members)

    def among(is_kept: Array) -> Array:
        return jnp.where(
            is_kept[:, None] & is_kept, products, jnp.eye(len(members), dtype=signs.dtype)
        )

    def solved(is_kept: Array) -> tuple[Array, Array]:
        targets = jnp.where(is_kept, signs * problem.violations[members], 0)
        return is_kept, signs * cholesky_solve(among(is_kept), targets)

    is_kept, multipliers = iterate(
        lambda guess: solved(guess[1] > 0), solved(is_guessed), lambda guess: ~jnp.any(guess[1] < 0)
    )[0]
    whitening = inverse_cholesky(among(is_kept))
    is_kept &= jnp.sum(whitening**2) < epsilon(whitening) ** -0.5
    return Active(
        members=members,
        signs=jnp.where(is_kept, signs, 0),
        multipliers=jnp.where(is_kept, multipliers, 0),
        whitening=jnp.where(is_kept[:, None] & is_kept, whitening, 0),
    )


class _Entering(NamedTuple):
    """The entering constraint on its way in."""

    active: Active
    falls: Array  # how fast each active multiplier falls as the entering one grows
    square: Array  # how fast its violation falls
    violation: Array
    multiplier: Array
    until_met: Array  # how much more the multiplier can grow until the violation is 0,
    until_zero: Array  # or until each active multiplier is


class Met(NamedTuple):
    active: Active
    slot: Array  # which the constraint took
    is_stuck: Array  # it took none, as it is the opposite of a mix of the active ones
    dropped: Array


def meet(problem: Problem, active: Active, row: Array, violation: Array) -> Met:
    """Make constraint `row` active, which is violated by `violation`."""
    sign = problem.signs[row]
    spanned, square = problem.products.split(active.members, active.whitening, row)
    square = jnp.where(active.is_full, 0, square)
    start = _move(active, sign * active.signs * spanned, square, violation, jnp.zeros_like(square))
    move, dropped = iterate(_let_go, start, _is_unhindered, len(spanned))

    active, is_stuck = move.active, jnp.isinf(move.until_met)
    length, slot = jnp.where(is_stuck, 0, move.until_met), jnp.abs(active.signs).argmin()
    taken = (jnp.arange(len(spanned)) == slot) & ~is_stuck
    new_row = (taken - sign * active.signs * move.falls) / jnp.sqrt(or_one(move.square))
    multipliers = jnp.maximum(active.multipliers - length * move.falls, 0)
    active = Active(
        members=jnp.where(taken, row, active.members),
        signs=jnp.where(taken, sign, active.signs),
        multipliers=jnp.where(taken, move.multiplier + length, multipliers),
        whitening=active.whitening.at[slot].add(jnp.where(is_stuck, 0, new_row)),
    )
    return Met(active, slot, is_stuck, dropped)


def _move(active: Active, falls: Array, square: Array, violation: Array, grown: Array) -> _Entering:
    is_falling = falls > ROUNDINGS * epsilon(falls) * (1 + jnp.abs(falls).sum())
    until_met = jnp.where(square > 0, violation / square, jnp.inf)
    until_zero = jnp.where(is_falling, active.multipliers / falls, jnp.inf)
    return _Entering(active, falls, square, violation, grown, until_met, until_zero)


def _is_unhindered(move: _Entering) -> Array:
    return ~(move.until_zero.min() < move.until_met)


def _let_go(move: _Entering) -> _Entering:
    """Go on until the first active multiplier is 0, and free its slot."""
    active, slot, length = move.active, move.until_zero.argmin(), move.until_zero.min()
    is_freed = jnp.arange(len(move.falls)) == slot

    def without(values: Array) -> Array:
        return jnp.where(is_freed, 0, values)

    # A reflection turns the orthonormal rows so that only the freed slot's own needs its member.
    column = active.whitening[:, slot]
    size = jnp.copysign(jnp.sqrt(jnp.sum(column**2)), column[slot])
    mirror = column / size + is_freed
    reflected = mirror @ active.whitening / mirror[slot]
    whitening = active.whitening - mirror[:, None] * reflected
    # That row is the direction which is set free. It joins the rest of the entering row.
    freed = -whitening[slot]
    part = move.falls[slot] / size

    return _move(
        Active(
            members=active.members,
            signs=without(active.signs),
            multipliers=without(jnp.maximum(active.multipliers - length * move.falls, 0)),
            whitening=whitening.at[slot].set(0).at[:, slot].set(0),
        ),
        falls=without(move.falls - part * active.signs[slot] * active.signs * freed),
        square=move.square + part**2,
        violation=move.violation - length * move.square,
        grown=move.multiplier + length,
    )


# Meet the most violated constraint, again and again, until none is violated.
#
# Working out every violation costs more than a pivot. So a large problem goes in rounds, each of
# which keeps track of a shortlist only.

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
