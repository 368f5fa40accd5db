"""How training moves one pattern's field, and a quadrature rule that follows that map's kinks.

A field h ends at the γ that minimises V(γ) + (γ − h)²/2v. Its shift δ = γ − h solves
δ + v V′(h + δ) = 0. Going from γ back to h needs no search: h = γ + v V′(γ).
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxcap.core.norms import or_one
from jaxcap.core.precision import epsilon, tolerance
from jaxcap.numerics.iterate import iterate
from jaxcap.numerics.quadrature import gauss_legendre
from jaxcap.objectives.potential import Potential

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
