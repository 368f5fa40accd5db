"""A local optimum of the least stability, where no weights make it positive.

With y (w·x + b) ≥ −1 for all patterns the least stability is −1/|w|, so the task is to go as far
from the origin as that polytope allows. This walks along its edges until every edge leads back.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.norms import norm, or_one, unit_length
from jaxcap.core.patterns import Patterns
from jaxcap.core.precision import tolerance
from jaxcap.core.types import Count
from jaxcap.numerics.iterate import iterate
from jaxcap.solvers.margin.basis import ActiveBasis
from jaxcap.solvers.margin.bounds import silenced, weakest_pair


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
