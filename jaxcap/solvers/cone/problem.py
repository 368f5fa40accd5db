"""The constraints, and their inner products from either the rows or their Gram matrix.

The rows have length 1 or 0. `members` lists some of them, and an idle slot has the weight 0.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.precision import epsilon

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
