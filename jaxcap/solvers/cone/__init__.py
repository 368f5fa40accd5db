"""The projection of a vector t on the set where S v ≤ −κ, which at κ = 0 is a cone.

The projection is v = t − Sᵀa, for multipliers a ≥ 0 that vanish wherever a constraint is slack.
The active constraints are found in `pivoting`, and each answer is checked here, against those
conditions.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxcap.core.norms import norm, or_one, wide_norm
from jaxcap.core.precision import epsilon, standard_arithmetic, tolerance
from jaxcap.core.types import Scalar
from jaxcap.solvers.cone import pivoting
from jaxcap.solvers.cone.pivoting import Gram, Move, Problem, Rows, from_guess

# The Gram matrix is stored where the rows are long enough for it to pay, and it takes under 1.2 GB.
_LEAST_RANK_FOR_GRAM, _MOST_ROWS_FOR_GRAM = 160, 12_000


class Points(NamedTuple):
    """The rows of S, before their signs. All projections share them."""

    directions: Array
    lengths: Array  # 1 for a row of zeros
    gram: Array | None  # of the directions, before any `move`
    move: Move | None = None


class Projection(NamedTuple):
    """The answer for one t and one choice of signs."""

    square: Array  # |v − t|²: infinite if no v exists, and NaN if the answer failed its check
    multipliers: Array  # a, in t − v = Sᵀa
    is_separable: Array  # a w with S w < 0 was found on the way; False is no disproof
    pivots: Array


def gram_pays(rows: int, columns: int) -> bool:
    """For `project` in float64. In float32 a Gram matrix keeps too few digits."""
    return min(rows, columns) >= _LEAST_RANK_FOR_GRAM and rows <= _MOST_ROWS_FOR_GRAM


@standard_arithmetic
def prepare(rows: Array, with_gram: bool) -> Points:
    lengths = or_one(wide_norm(rows))
    directions = rows / lengths[:, None]
    return Points(directions, lengths, directions @ directions.T if with_gram else None)


def moved(points: Points, origin: Array, along: Array, lengths: Array) -> Points:
    """The points as seen from `origin`. Those whose new length is infinite are left out.

    `along` is each old direction's product with the origin.
    """
    scales, shifts = points.lengths / lengths, 1 / lengths
    directions = scales[:, None] * points.directions - shifts[:, None] * origin
    move = Move(scales, shifts, (origin @ origin) * shifts / 2 - scales * along)
    return Points(directions, lengths, points.gram, move)


@standard_arithmetic
def project(
    points: Points,
    signs: Array,
    t: Array,
    kappa: Scalar,
    slots: int | None = None,
    guess: Array | None = None,
) -> Projection:
    """The v nearest to `t` with sign · row · v ≤ −κ for every row. It has no derivative.

    An answer that fails with the Gram matrix, or with few `slots` for active constraints, may
    still be found without. `guess` holds the multipliers of a similar problem, to start from.
    """
    problem, rank, active = _problem(points, signs, t, kappa), min(points.directions.shape), None
    slots = min(slots or rank, rank)
    if guess is not None:
        is_guessed = (guess > 0) & jnp.isfinite(points.lengths)
        members = jnp.flatnonzero(is_guessed, size=slots).astype(jnp.int32)
        active = from_guess(problem, members, jnp.arange(slots) < is_guessed.sum())
    return _checked(points, problem, pivoting.solve(problem, slots, rank, active))


def _problem(points: Points, signs: Array, t: Array, kappa: Scalar) -> Problem:
    products = Rows(points.directions) if points.gram is None else Gram(points.gram, points.move)
    kappa, units = jnp.asarray(kappa, t.dtype), 1 / points.lengths
    violations = signs * (points.directions @ t) + kappa * units
    return Problem(products, signs, kappa, units, violations, norm(t) + kappa * units.max())


def _checked(points: Points, problem: Problem, candidate: pivoting.Unchecked) -> Projection:
    """The optimality conditions, worked out afresh from the rows and the multipliers."""
    multipliers, signs = candidate.multipliers, problem.signs
    mixes = (signs * jnp.stack([multipliers, candidate.escape])) @ points.directions
    overlaps = signs * (mixes @ points.directions.T)
    shift, violations = mixes[0], problem.violations - overlaps[0]

    # No constraint is violated, and those with a multiplier are met exactly.
    error = jnp.where(multipliers > 0, jnp.abs(violations), violations).max()
    allowed = tolerance(shift) * problem.size + problem.rounding(multipliers)
    # Large multipliers magnify what error there is. The gap is its first-order effect on the
    # distance, and taking it into account leaves only the second order.
    gap, square = multipliers @ violations, shift @ shift
    is_exact = (error <= allowed) & (
        abs(gap) <= epsilon(gap) ** (1 / 3) * (problem.size**2 + square)
    )
    square = jnp.where(is_exact, jnp.maximum(square + 2 * gap, 0), jnp.nan)

    # If the escape leads off every constraint that v touches, a small step along it separates.
    is_clear = (violations < -allowed) | (overlaps[1] > tolerance(shift) * wide_norm(mixes[1]))
    # The Gram matrix keeps too few digits to prove that no v exists.
    impossible = jnp.inf if points.gram is None else jnp.nan
    return Projection(
        square=jnp.where(candidate.is_impossible, impossible, square),
        multipliers=multipliers / points.lengths,
        is_separable=is_exact & ~candidate.is_impossible & is_clear.all(),
        pivots=candidate.pivots,
    )
