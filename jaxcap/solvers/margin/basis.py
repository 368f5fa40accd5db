"""The active constraints of a pivoting method, kept by rank-one updates and no factorisation."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxcap.core.norms import or_one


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
