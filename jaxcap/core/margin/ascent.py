"""A local optimum of the least stability, where no weights make it positive.

With y (w·x + b) ≥ −1 for all patterns the least stability is −1/|w|, so the task is to go as far
from the origin as that polytope allows. This walks along its edges until every edge leads back.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.iterate import iterate
from jaxcap.core.linalg import norm, or_one, tolerance, unit_length
from jaxcap.core.margin.basis import Basis
from jaxcap.core.patterns import Patterns


class _State(NamedTuple):
    basis: Basis
    point: Array
    members: Array  # the constraint in each slot
    is_done: Array


def least_negative(patterns: Patterns, signs: Any, max_steps: Any) -> tuple[Array, Array, Array]:
    """The weights, which patterns and then which signs hold them there, and the pivots taken."""
    n, small = patterns.n, tolerance(patterns.x)
    normals, levels = _polytope(patterns, signs)
    lengths = norm(normals)
    is_weight = jnp.arange(normals.shape[1]) < n

    def step(state: _State) -> _State:
        basis, outward = state.basis, state.point * is_weight
        parts = basis.split(outward)

        def leave_vertex() -> _State:
            gains = parts.spanned / norm(basis.rows)
            is_done = ~(gains.max() > small * norm(outward))
            freed = basis.drop(gains.argmax())
            return state._replace(
                basis=freed._replace(active=freed.active | is_done), is_done=is_done
            )

        def advance() -> _State:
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
            return _State(wider, point, state.members.at[slot].set(wall), is_open)

        return lax.cond(basis.active.all(), leave_vertex, advance)

    point = jnp.pad(_first_direction(patterns, signs), (0, len(is_weight) - n))
    point /= 2 * or_one(jnp.abs(normals @ point).max())
    basis, members = Basis.empty(len(point), point.dtype), jnp.zeros(len(point), int)
    start = _State(basis, point, members, jnp.array(False))
    end, steps = iterate(step, start, lambda state: state.is_done, max_steps)
    tight = jnp.zeros(len(patterns.y) + n, bool).at[end.members].max(end.basis.active)
    return end.point[:n], tight, steps


def _polytope(patterns: Patterns, signs: Any) -> tuple[Array, Array]:
    """Rows a and levels c of a·v ≥ c, where v is the weights and then any threshold."""
    normals, levels = patterns.y[:, None] * patterns.x, -jnp.ones_like(patterns.y)
    if patterns.fit_bias:
        normals = jnp.column_stack([normals, patterns.y])
    if signs is not None:
        walls = signs[:, None] * jnp.eye(patterns.n, normals.shape[1], dtype=normals.dtype)
        normals, levels = jnp.vstack([normals, walls]), jnp.pad(levels, (0, patterns.n))
    return normals, levels


def _first_direction(patterns: Patterns, signs: Any) -> Array:
    """Hebb's, where the signs allow it and it does not vanish."""
    weights = (
        (patterns.y - patterns.fit_bias * patterns.mean(patterns.y)) * patterns.mask @ patterns.x
    )
    spare = jnp.ones_like(weights)
    if signs is not None:
        weights, spare = jnp.where(signs * weights < 0, 0, weights), or_one(signs)
    return jnp.where(norm(weights) > tolerance(weights), weights, spare)
