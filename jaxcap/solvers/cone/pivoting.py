"""The step of Goldfarb and Idnani's dual method, which meets one more constraint.

It moves v until that constraint is met, while the active ones stay met. One whose multiplier
reaches 0 on the way is let go. The active rows stay independent, so repeated points and low ranks
need no special care. Nothing is factorised afresh, except to start from a guess.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxcap.core.norms import or_one
from jaxcap.core.precision import epsilon
from jaxcap.numerics.iterate import iterate
from jaxcap.numerics.linalg import cholesky_solve, inverse_cholesky
from jaxcap.solvers.cone.problem import ROUNDINGS, Problem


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
