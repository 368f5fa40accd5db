"""The replica-symmetric equations of a convex potential, and their solution at one load.

A pattern that is left out has the field h = √q t, and training shifts it by δ(h): see `proximal`.
The distribution of t depends on the angle θ to the teacher: see `fields`. Three sums over the
patterns,

    index = −α E δ′(h)        cost = α E δ(h)²        pull = α E [δ(h) ∂ ln p(y | s)/∂s],

give the weights' statistics as means ⟨·⟩ over the covariance's eigenvalues ω and signals c:

    D = λ v + index ω         1 = ⟨ω/D⟩               √q cos θ = pull ⟨c/D⟩
    q = ⟨(pull² c ω + cost ω²)/D²⟩                    |w|² = ⟨(pull² c + cost ω)/D²⟩

On the sphere λ is whatever makes q = 1, and for white inputs D = 1.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtr
from jax.typing import DTypeLike

from jaxcap.core.norms import or_one
from jaxcap.core.precision import epsilon, tolerance
from jaxcap.numerics.iterate import iterate
from jaxcap.numerics.linalg import gauss_legendre
from jaxcap.objectives import Potential
from jaxcap.theory._tools import density
from jaxcap.theory.model import LabelModel, TaskModel

# How training moves one pattern's field, and a quadrature rule that follows that map's kinks.
#
# A field h ends at the γ that minimises V(γ) + (γ − h)²/2v. Its shift δ = γ − h solves δ + v V′(h +
# δ) = 0. Going from γ back to h needs no search: h = γ + v V′(γ).

_SPLITS = 40
_NODES, _WEIGHTS = gauss_legendre(8)
_LONGEST_SHIFT = 1e6  # in units of the fields' spread
_MOST_SHIFT_STEPS = 120


class Mesh(NamedTuple):
    """Σ spacings f(fields) is the integral of f, and `shifts` holds δ at those fields."""

    fields: Array
    spacings: Array
    shifts: Array


class _Panels(NamedTuple):
    """Intervals of h, each with the γ at its ends. The last axis is (lower end, upper end)."""

    fields: Array
    gammas: Array
    importance: Array


class _Search(NamedTuple):
    low: Array
    high: Array
    shift: Array
    last_step: Array


def forces(
    potential: Potential, log_step: Array, gamma: Array, width: Array | float = 0.0
) -> tuple[Array, Array]:
    """v V′ and v V″, for V averaged over γ ± width."""
    logs, slopes, curvatures = potential.derivatives(gamma, width)
    scale = jnp.exp(jnp.minimum(log_step + logs, 0.95 * np.log(jnp.finfo(gamma.dtype).max).item()))
    return scale * slopes, scale * curvatures


def kink_width(gamma: Array) -> Array:
    """Averaging over this width gives a kink a curvature, and changes little else."""
    return lax.stop_gradient(4 * epsilon(gamma) ** 0.5 * (1 + jnp.abs(gamma)))


def build_mesh(
    potential: Potential, log_step: Array, edges: Array, importance: Array, spread: Array
) -> Mesh:
    """Gauss's rule between the `edges`, on panels that are split where δ(h) bends most.

    `importance` weighs the error between each two edges.
    """
    longest = jnp.full_like(edges, _LONGEST_SHIFT) * (1 + spread)
    gammas = edges + _solve(potential, log_step, edges, -longest, longest, 0 * edges, spread)
    panels = _refine(potential, log_step, _Panels(_pairs(edges), _pairs(gammas), importance))

    along, weights = _NODES.astype(edges.dtype), _WEIGHTS.astype(edges.dtype)
    (first, last), (low, high) = panels.fields.T[..., None], panels.gammas.T[..., None]
    fields = first + (last - first) * along
    # γ rises with h, so the panel's ends bracket it. Rounding may have moved them a little.
    slack = 4 * epsilon(edges) * (jnp.abs(fields) + jnp.abs(low) + jnp.abs(high))
    guess = low + (high - low) * along - fields
    shifts = _solve(
        potential, log_step, fields, low - fields - slack, high - fields + slack, guess, spread
    )
    return Mesh(fields.ravel(), ((last - first) * weights).ravel(), shifts.ravel())


def empty_mesh(edges: int, dtype: DTypeLike) -> Mesh:
    """Zeros of the size that `build_mesh` gives for so many edges."""
    return Mesh(*[jnp.zeros((edges - 1 + _SPLITS) * len(_NODES), dtype)] * 3)


def moving_shifts(potential: Potential, log_step: Array, mesh: Mesh) -> Array:
    """The mesh's shifts, with their derivatives in v and in the potential's parameters."""
    shifts, width = mesh.shifts, kink_width(mesh.fields + mesh.shifts)
    # Each Newton step from the root carries one more derivative. Only those are kept.
    for _ in range(2):
        force, stiffness = forces(potential, log_step, mesh.fields + shifts, width)
        shifts -= (shifts + force) / or_one(1 + stiffness)
    return mesh.shifts + (shifts - lax.stop_gradient(shifts))


def _pairs(edges: Array) -> Array:
    return jnp.stack([edges[:-1], edges[1:]], axis=-1)


def _refine(potential: Potential, log_step: Array, panels: _Panels) -> _Panels:
    """Halve, in γ, the panel whose middle lies farthest from its chord. Repeat."""

    def middles(fields: Array, gammas: Array) -> tuple[Array, Array, Array]:
        """h and γ at each panel's middle, and its distance from the chord, weighted by width."""
        (first, last), (low, high) = fields.T, gammas.T
        gamma = (low + high) / 2
        field = jnp.clip(gamma + _defined_force(potential, log_step, gamma)[0], first, last)
        bend = jnp.abs((field - first) / or_one(last - first) - 0.5) * (high - low)
        return field, gamma, bend * jnp.sqrt(last - first)

    def table_of(fields: Array, gammas: Array, importance: Array) -> Array:
        field, gamma, bend = middles(fields, gammas)
        return jnp.column_stack([fields, gammas, field, gamma, importance, bend * importance])

    def split(free_row: Array, table: Array) -> Array:
        worst = jnp.argmax(table[:, -1])
        first, last, low, high, field, gamma, importance, _ = table[worst]
        fields, gammas = jnp.stack([first, field, last]), jnp.stack([low, gamma, high])
        halves = table_of(_pairs(fields), _pairs(gammas), jnp.full(2, importance))
        return table.at[jnp.stack([worst, free_row]).astype(int)].set(halves)

    # One table, so that a split is one gather and one scatter.
    count = len(panels.fields)
    table = jnp.pad(table_of(*panels), ((0, _SPLITS), (0, 0)))
    table = lax.fori_loop(count, count + _SPLITS, split, table)
    return _Panels(table[:, :2], table[:, 2:4], table[:, -2])


def _defined_force(potential: Potential, log_step: Array, gamma: Array) -> tuple[Array, Array]:
    """`forces`, where a V that overflows or is undefined pushes γ back without limit."""
    force, stiffness = forces(potential, log_step, gamma)
    is_too_high = (gamma > 0) & jnp.isfinite(potential.raw(jnp.zeros((), gamma.dtype)))
    return jnp.where(jnp.isnan(force), jnp.where(is_too_high, jnp.inf, -jnp.inf), force), stiffness


def _solve(
    potential: Potential,
    log_step: Array,
    fields: Array,
    low: Array,
    high: Array,
    guess: Array,
    spread: Array,
) -> Array:
    """δ between `low` and `high`: by Newton's steps while they shrink, and else by halving."""
    finest = jnp.maximum(tolerance(fields) / 100 * spread, 2 * epsilon(fields) * jnp.abs(fields))

    def is_moving(search: _Search) -> Array:
        return jnp.abs(search.last_step) > finest + 2 * epsilon(fields) * jnp.abs(search.shift)

    def step(search: _Search) -> _Search:
        shift = search.shift
        force, stiffness = _defined_force(potential, log_step, fields + shift)
        # −force lies on the far side of the root, since V′ rises.
        low = jnp.maximum(search.low, jnp.minimum(shift, -force))
        high = jnp.minimum(search.high, jnp.maximum(shift, -force))
        low, high = jnp.minimum(low, search.high), jnp.maximum(high, search.low)
        newton = shift - (shift + force) / (1 + stiffness)
        is_good = (newton >= low) & (newton <= high) & jnp.isfinite(stiffness)
        is_good &= 2 * jnp.abs(newton - shift) < jnp.abs(search.last_step)
        moved = jnp.where(is_moving(search), jnp.where(is_good, newton, (low + high) / 2), shift)
        return _Search(low, high, moved, moved - shift)

    start = _Search(low, high, guess, jnp.full_like(guess, jnp.inf))
    return iterate(step, start, lambda search: ~is_moving(search).any(), _MOST_SHIFT_STEPS)[0].shift


_EDGES = np.array([-9, -6.5, -4.5, -3, -1.5, 0, 1.5, 3, 4.5, 6.5, 9])  # in standard deviations
_NARROW_EDGES = np.append(_EDGES, [14, 25])  # a good student's shifts fade over this range
_LONGEST_STRIDES = np.array([np.inf, 3.0, 1.0])
_MOST_STEPS = 200


class Problem(NamedTuple):
    potential: Potential
    model: TaskModel
    alpha: Array
    penalty: Array | None  # None on the sphere


class Unknowns(NamedTuple):
    """The order parameters, on scales along which the equations are close to linear."""

    log_step: Array  # ln v
    log_spread: Array  # ln √q
    alignment: Array  # cos θ is its tanh, and sin θ its 1/cosh


class Balance(NamedTuple):
    mismatch: Array  # one number per unknown: positive if that should grow, and 0 at the solution
    convexity_index: Array
    weight_norm: Array


class Search(NamedTuple):
    point: Array  # the unknowns, stacked
    mesh: Mesh
    strides: Array  # the longest step allowed in each unknown
    last_step: Array
    calm: Array  # how many points in a row were close to the solution


def solve(problem: Problem) -> tuple[Unknowns, Mesh, Array]:
    """The solution, its mesh, and whether it was found. No derivative passes through this."""
    step, has_ended = functools.partial(_step, problem), functools.partial(_has_ended, problem)
    end, _ = iterate(step, _init(problem), has_ended, _MOST_STEPS)
    return Unknowns(*end.point), end.mesh, _has_converged(end)


def differentiable(problem: Problem, unknowns: Unknowns, mesh: Mesh) -> Unknowns:
    """The same solution, moving with the problem's numbers so that the equations keep holding."""

    def mismatch(point: Array) -> Array:
        shifts = moving_shifts(problem.potential, Unknowns(*point).log_step, mesh)
        return balance(problem, Unknowns(*point), mesh._replace(shifts=shifts)).mismatch

    point = lax.custom_root(
        mismatch,
        jnp.stack(unknowns),
        lambda _, found: found,
        lambda linear, target: _inverse(jax.jacfwd(linear)(target)) @ target,
    )
    return Unknowns(*point)


def _init(problem: Problem) -> Search:
    """Hebb's weights, at the v that shifts a typical field by about as much as they do."""
    alpha, spectrum = problem.alpha, problem.model.spectrum
    log_step = -jnp.log1p(alpha)
    if problem.penalty is not None:
        log_step = -jnp.log(1 + alpha + problem.penalty / (spectrum.shares @ spectrum.variances))
    zeros = jnp.zeros(3, alpha.dtype)
    point = zeros.at[0].set(log_step)
    mesh = empty_mesh(len(_EDGES) + len(_NARROW_EDGES), alpha.dtype)
    return Search(point, mesh, zeros + 1, zeros, jnp.array(0))


def _step(problem: Problem, search: Search) -> Search:
    """Newton's step near the solution, and far from it a stride along the mismatch."""
    point = search.point + search.last_step
    unknowns = Unknowns(*point)
    mesh = _mesh_at(problem, unknowns)
    gamma = mesh.fields + mesh.shifts
    stiffness = forces(problem.potential, unknowns.log_step, gamma, kink_width(gamma))[1]
    growth = mesh.shifts * yielding(stiffness)  # ∂δ/∂ ln v

    def mismatch_near(change: Array) -> tuple[Array, Array]:
        moved = mesh._replace(shifts=mesh.shifts + Unknowns(*change).log_step * growth)
        return (balance(problem, Unknowns(*point + change), moved).mismatch,) * 2

    slopes, mismatch = jax.jacfwd(mismatch_near, has_aux=True)(jnp.zeros_like(point))
    damping = jnp.abs(mismatch).max() / search.strides
    step = _inverse(jnp.diag(damping) - slopes) @ mismatch
    step /= jnp.maximum(jnp.abs(step / search.strides).max(), 1)
    # A stride that limits its unknown grows while that keeps its direction, and else shrinks.
    is_limiting = jnp.abs(step) > search.strides / 4
    change = jnp.where(step * search.last_step < 0, 0.4, 2).astype(step.dtype)
    strides = search.strides * jnp.where(is_limiting, change, 1)
    strides = jnp.minimum(strides, _LONGEST_STRIDES.astype(step.dtype))
    # Where there is no solution the mismatch may fade too, but the steps do not.
    eps = epsilon(point)
    is_close = jnp.abs(mismatch).max() < max(1e-7, 200 * eps)
    is_close &= jnp.abs(step).max() < 10 * eps ** (1 / 3)
    return Search(point, mesh, strides, step, is_close * (search.calm + 1))


def _has_converged(search: Search) -> Array:
    """One step from a close point squares its error."""
    return search.calm >= 2


def _has_ended(problem: Problem, search: Search) -> Array:
    """An unknown that leaves the range of the floats shows that there is no solution."""
    floats = jnp.finfo(search.point.dtype)
    # A potential given by its logarithm never needs v itself.
    log_step = floats.eps**-0.5 if problem.potential.is_log else 0.9 * np.log(floats.max)
    reach = np.array([log_step, *[-0.85 * np.log(floats.eps)] * 2], search.point.dtype)
    is_in_range = jnp.all(jnp.abs(search.point) < reach)
    return _has_converged(search) | ~is_in_range


def _inverse(matrix: Array) -> Array:
    """Of a 3 × 3 matrix. Batched LAPACK calls can deadlock on the CPU, so this avoids them."""
    cofactors = jnp.cross(jnp.roll(matrix, -1, axis=0), jnp.roll(matrix, -2, axis=0))
    return cofactors.T / (matrix[0] @ cofactors[0])


def yielding(stiffness: Array) -> Array:
    """dγ/dh, the fraction of a change in h that reaches γ. It is 0 where V is too steep."""
    return jnp.where(stiffness < jnp.inf, 1 / (1 + jnp.maximum(stiffness, 0)), 0)


def term_angles(labels: LabelModel, alignment: Array) -> tuple[Array, Array]:
    """The cosine and sine of the angle at which each term of the labels acts as a plain teacher."""
    alignment = alignment[..., None]
    sines = jnp.sqrt(labels.blurs**2 + (labels.gains / jnp.cosh(alignment)) ** 2)
    return labels.gains * jnp.tanh(alignment), sines


def field_density(labels: LabelModel, alignment: Array, t: Array) -> Array:
    cosines, sines = term_angles(labels, alignment)
    agreement = ndtr(t[..., None] * cosines / sines) @ labels.shares
    centred = density(t - labels.separation * jnp.tanh(alignment))
    return 2 * centred * (labels.noise + (1 - 2 * labels.noise) * agreement)


def _mesh_at(problem: Problem, unknowns: Unknowns) -> Mesh:
    """Panels that resolve both the whole distribution of t and its step near 0."""
    labels, spread = problem.model.labels, jnp.exp(unknowns.log_spread)
    step_width = term_angles(labels, unknowns.alignment)[1] @ labels.shares
    centre, wide = labels.separation * jnp.tanh(unknowns.alignment), _EDGES.astype(spread.dtype)
    narrow = jnp.minimum(step_width, 0.4) * _NARROW_EDGES.astype(spread.dtype)
    t = jnp.sort(jnp.concatenate([centre + wide, narrow]))
    importance = jnp.sqrt(field_density(labels, unknowns.alignment, t))
    importance = jnp.maximum(importance[:-1], importance[1:])
    return build_mesh(problem.potential, unknowns.log_step, spread * t, importance, spread)


def balance(problem: Problem, unknowns: Unknowns, mesh: Mesh) -> Balance:
    """Evaluate the module's equations. Lengths are in units of √q."""
    (labels, spectrum), alignment = problem.model, unknowns.alignment
    t, spacings, shifts = (part / jnp.exp(unknowns.log_spread) for part in mesh)
    t_density = field_density(labels, alignment, t)
    cosines, sines = term_angles(labels, alignment)
    # The density of t among patterns on the teacher's boundary, for each term of the labels.
    boundary = (1 - 2 * labels.noise) * (2 / np.pi) ** 0.5 * density(t[:, None] / sines) / sines
    centre = labels.separation * jnp.tanh(alignment)
    slope = (centre - t) * t_density + boundary @ (labels.shares * cosines)

    weighted = problem.alpha * spacings * shifts
    index = weighted @ slope  # by parts, since δ′ jumps at a kink
    cost = weighted @ (shifts * t_density) + jnp.finfo(t.dtype).tiny ** 0.25
    pull = weighted @ (boundary @ (labels.shares * labels.gains) + labels.separation * t_density)

    if problem.penalty is None:
        mismatch = -jnp.log(cost + pull**2) / 2, -unknowns.log_spread
        turned = jnp.arcsinh(pull / jnp.sqrt(cost))
        return Balance(jnp.stack([*mismatch, turned - alignment]), index, jnp.ones_like(index))

    shares, variances, signals = spectrum
    stiffness = problem.penalty * jnp.exp(unknowns.log_step) + jnp.maximum(index, 0) * variances
    response = 1 / or_one(stiffness)
    total = shares @ (variances * response)
    response /= total  # which is 1 at the solution
    reach = shares @ (signals * response)
    bias = jnp.maximum(shares @ (signals * variances * response**2) - reach**2, 0)
    along, across = pull * reach, pull**2 * bias + cost * (shares @ (variances * response) ** 2)
    grown, turned = jnp.log(along**2 + across) / 2, jnp.arcsinh(along / jnp.sqrt(across))
    length = jnp.sqrt(shares @ ((pull**2 * signals + cost * variances) * response**2))
    mismatch = jnp.log(total), grown + jnp.log(total)
    return Balance(
        jnp.stack([*mismatch, turned - alignment]), index, length * jnp.exp(unknowns.log_spread)
    )
