"""The hard margin in a few large steps, by Mehrotra's interior-point method.

It maximises t − |w|²/2 subject to y (w·x + b) ≥ t, which every set allows. At the optimum the
multipliers are convex weights, w is their sum of the y·x, and |w| is the margin. If that is zero,
the multipliers are the certificate. A polish then solves exactly on the constraints that are tight.

Arrays here are JAX's or NumPy's, as the `Backend` says.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.precision import target
from jaxcap.numerics.iterate import iterate
from jaxcap.numerics.linalg import one_at_a_time_on_cpu

_BLOCK = 256


class Backend(NamedTuple):
    """`inverse(rows, weights, diagonal)` solves with rowsᵀ diag(weights) rows + diag(diagonal).

    Its answers are NaN unless that matrix is positive definite.
    """

    xp: ModuleType
    inverse: Callable[[Any, Any, Any], Callable[[Any], Any]]
    iterate: Callable[..., tuple[Any, Any]]


@one_at_a_time_on_cpu
def _cholesky(matrix: Array) -> Array:
    return lax.linalg.cholesky(matrix, symmetrize_input=False)


@one_at_a_time_on_cpu
def _substitute(factor: Array, vector: Array) -> Array:
    return jax.scipy.linalg.cho_solve((factor, True), vector)


def _compiled_inverse(rows: Array, weights: Array, diagonal: Array) -> Callable[[Array], Array]:
    # A CPU goes block by block, and stops at the last row in use.
    size = min(_BLOCK, len(rows)) if target().is_cpu else len(rows)

    def add_block(index: Array | int, total: Array) -> Array:
        first = jnp.minimum(index * size, len(rows) - size)
        block, part = (lax.dynamic_slice_in_dim(a, first, size) for a in (rows, weights))
        part *= first + jnp.arange(size) >= index * size
        return total + (block.T * part) @ block

    if size == len(rows):
        matrix = add_block(0, jnp.diag(diagonal))
    else:
        last = jnp.where(weights > 0, jnp.arange(len(rows)), 0).max()
        matrix = lax.fori_loop(0, last // size + 1, add_block, jnp.diag(diagonal))
    factor = _cholesky(matrix)
    return lambda vector: _substitute(factor, vector)


COMPILED = Backend(jnp, _compiled_inverse, iterate)


Vector: TypeAlias = Any

MOST_STEPS = 100
_POLISH_ROUNDS, _REFINEMENTS = 12, 3


class Problem(NamedTuple):
    """Constraints G v ≥ 0 on v = (w, b, t): one for each row, and then one for each unknown."""

    backend: Backend
    rows: Vector
    walls: Vector  # the signs, at the length of a typical row
    is_used: Vector
    curvature: Vector  # of the objective, for each unknown
    scale: Vector  # of a field under Hebb's weights
    softness: Vector  # how far a constraint gives way to a change of its multiplier

    def values(self, unknowns: Vector) -> Vector:
        return self.backend.xp.concatenate([self.rows @ unknowns, self.walls * unknowns])

    def forces(self, multipliers: Vector) -> Vector:
        count = len(self.rows)
        return multipliers[:count] @ self.rows + multipliers[count:] * self.walls


class Point(NamedTuple):
    unknowns: Vector
    slacks: Vector
    multipliers: Vector


class State(NamedTuple):
    point: Point
    is_tight: Vector
    is_decided: Vector  # the question about κ has its answer
    is_done: Vector


def pose(backend: Backend, x: Vector, y: Vector, fit_bias: bool, signs: Vector | None) -> Problem:
    """Rows whose label is 0 do not count."""
    xp, n = backend.xp, x.shape[1]
    signs = xp.zeros(n, x.dtype) if signs is None else signs
    signed, count = y[:, None] * x, xp.maximum(xp.abs(y).sum(), 1)
    square = xp.maximum(xp.vdot(signed, signed), xp.finfo(x.dtype).eps)
    rows = xp.column_stack([signed, y * fit_bias, -xp.abs(y)])
    walls = xp.pad(signs, (0, 2)) * xp.sqrt(square / count)
    curvature = xp.asarray([1] * n + [not fit_bias, 0], x.dtype)
    # Without some softness the matrix of a step would become singular to rounding near the end.
    softness = 2 * xp.finfo(x.dtype).eps * square
    is_used = xp.concatenate([y, walls]) != 0
    return Problem(backend, rows, walls, is_used, curvature, square / count**2, softness)


def init(problem: Problem) -> State:
    """Zero weights, with all slacks equal and all multipliers equal."""
    xp = problem.backend.xp
    used = problem.is_used.astype(problem.rows.dtype)
    unknowns = -problem.scale * _last_axis(problem)
    point = Point(unknowns, problem.scale * xp.ones_like(used), used / xp.maximum(used.sum(), 1))
    return State(point, problem.is_used, is_decided=xp.asarray(False), is_done=xp.asarray(False))


def step(problem: Problem, state: State, kappa: Vector | None) -> State:
    """Predict where the products slack × multiplier vanish, then correct for their curvature."""
    xp, point = problem.backend.xp, state.point
    eps = xp.finfo(point.slacks.dtype).eps
    towards = _newton(problem, point)
    products = point.slacks * point.multipliers
    guess = towards(point, -products)
    ahead = _moved(point, guess, xp.minimum(_room(problem, point, guess), 1))
    shrinkage = (ahead.slacks @ ahead.multipliers) / products.sum()
    aim = shrinkage**3 * products.sum() / problem.is_used.sum(dtype=products.dtype)
    change = towards(point, problem.is_used * (aim - products - guess.slacks * guess.multipliers))
    caution = xp.clip(shrinkage, eps**0.4, 0.01)
    new = _moved(point, change, xp.minimum((1 - caution) * _room(problem, point, change), 1))

    is_sound = xp.isfinite(new.slacks @ new.multipliers)
    new = Point(*(xp.where(is_sound, *pair) for pair in zip(new, point, strict=True)))
    gap, least = new.slacks @ new.multipliers / problem.scale, new.unknowns[-1] / problem.scale
    # A constraint will be tight if its slack falls faster than its multiplier.
    is_tight = new.slacks * point.multipliers < new.multipliers * point.slacks
    is_near = gap <= eps**0.35 * (least - eps)
    is_near |= (gap <= eps**0.7) & xp.all(is_tight == state.is_tight)
    # On sparse data with no margin, both may fall alike. Then only large multipliers are trusted.
    is_spent = ~is_sound | (gap <= eps**0.85) & ~is_near
    is_tight = xp.where(is_spent, new.multipliers > xp.sqrt(gap) * new.multipliers.max(), is_tight)
    is_decided = _is_decided(problem, new, kappa)
    return State(new, is_tight, is_decided, is_decided | is_near | is_spent)


def _polish(problem: Problem, state: State) -> State:
    """Solve with the tight constraints as equations, and revise which those are."""
    xp, is_tight = problem.backend.xp, state.is_tight
    eps = xp.finfo(problem.rows.dtype).eps
    weights = is_tight / problem.softness
    inverse = _inverse(problem, weights)

    def refine(point: Point) -> Point:
        pull = point.multipliers - weights * problem.values(point.unknowns)
        change = inverse(problem.forces(pull) - _gradient(problem, point.unknowns))
        multipliers = pull - weights * problem.values(change)
        return Point(point.unknowns + change, point.slacks, multipliers)

    start = state.point._replace(multipliers=state.point.multipliers * is_tight)
    point, _ = problem.backend.iterate(refine, start, lambda _: xp.asarray(False), _REFINEMENTS)
    noise = eps**0.8 * point.multipliers.max()
    # Once t is zero, further constraints cannot lower it.
    least = point.unknowns[-1]
    is_broken = problem.values(point.unknowns) < -(eps ** (2 / 3)) * least - 8 * eps * problem.scale
    is_broken &= least > eps * problem.scale
    revised = xp.where(is_tight, point.multipliers > noise, is_broken)
    is_done = xp.all(revised == is_tight) | ~xp.isfinite(noise)
    point = point._replace(multipliers=xp.where(point.multipliers > noise, point.multipliers, 0))
    return State(point, revised, state.is_decided, is_done)


def run(problem: Problem, kappa: Vector | None, max_steps: Vector) -> tuple[State, Vector]:
    """Go to the optimum or, given `kappa`, until it is known which side of that it lies on."""
    state, steps = problem.backend.iterate(
        lambda state: step(problem, state, kappa),
        init(problem),
        lambda state: state.is_done,
        problem.backend.xp.minimum(max_steps, MOST_STEPS),
    )
    state, rounds = polished(problem, state, max_steps - steps)
    return state, steps + rounds


def polished(problem: Problem, state: State, max_rounds: Vector) -> tuple[State, Vector]:
    return problem.backend.iterate(
        lambda state: _polish(problem, state),
        state._replace(is_done=state.is_decided),
        lambda state: state.is_done,
        problem.backend.xp.minimum(max_rounds, _POLISH_ROUNDS),
    )


def correction(problem: Problem, state: State) -> Callable[[Vector], Vector]:
    """From what a certificate leaves uncancelled to the change that about removes it."""
    xp, multipliers = problem.backend.xp, state.point.multipliers
    weights = multipliers / multipliers.max() / problem.softness
    inverse, count = _inverse(problem, weights), len(problem.rows)
    return lambda left: -weights[:count] * (problem.rows @ inverse(xp.pad(left, (0, 1))))


def _last_axis(problem: Problem) -> Vector:
    xp, size = problem.backend.xp, len(problem.walls)
    return (xp.arange(size) == size - 1).astype(problem.walls.dtype)


def _gradient(problem: Problem, unknowns: Vector) -> Vector:
    """Of |w|²/2 − t."""
    return problem.curvature * unknowns - _last_axis(problem)


def _inverse(problem: Problem, weights: Vector) -> Callable[[Vector], Vector]:
    """Of Newton's matrix, in which each constraint has a weight."""
    count = len(problem.rows)
    diagonal = problem.curvature + weights[count:] * problem.walls**2
    return problem.backend.inverse(problem.rows, weights[:count], diagonal)


def _newton(problem: Problem, point: Point) -> Callable[[Point, Vector], Point]:
    """The step that meets the linear conditions and changes the products by a given amount."""
    weights = point.multipliers / (point.slacks + problem.softness * point.multipliers)
    inverse = _inverse(problem, weights)
    surplus = problem.values(point.unknowns) - point.slacks

    def towards(point: Point, products: Vector) -> Point:
        unknowns, slacks, multipliers = point
        pull = products / (slacks + problem.softness * multipliers) - weights * surplus
        change = inverse(problem.forces(multipliers + pull) - _gradient(problem, unknowns))
        values = problem.values(change)
        pull -= weights * values
        return Point(change, (values + surplus + problem.softness * pull) * problem.is_used, pull)

    return towards


def _room(problem: Problem, point: Point, change: Point) -> Vector:
    """How much of the change can be made before a slack or a multiplier reaches zero."""
    xp = problem.backend.xp
    rates = xp.minimum(change.slacks / point.slacks, change.multipliers / point.multipliers)
    return 1 / xp.maximum(-xp.where(problem.is_used, rates, 0).min(), 0.5)


def _moved(point: Point, change: Point, length: Vector) -> Point:
    return Point(*(old + length * more for old, more in zip(point, change, strict=True)))


def _is_decided(problem: Problem, point: Point, kappa: Vector | None) -> Vector:
    """Whether the weights clearly reach `kappa`, or the multipliers clearly rule it out."""
    xp, count = problem.backend.xp, len(problem.rows)
    if kappa is None:
        return xp.asarray(False)
    values = xp.where(problem.is_used, problem.values(point.unknowns), xp.inf)
    least, length = values[:count].min() + point.unknowns[-1], xp.linalg.norm(point.unknowns[:-2])
    is_reached = (least > 1.001 * kappa * length) & (values[count:].min() >= 0)
    forces = problem.forces(point.multipliers)
    is_balanced = xp.abs(forces[-2]) < -1e-6 * forces[-1]
    return is_reached | is_balanced & (xp.linalg.norm(forces[:-2]) < -0.999 * kappa * forces[-1])
