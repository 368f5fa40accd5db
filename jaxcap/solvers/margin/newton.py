"""The linear algebra that the interior-point method needs, and its compiled form."""

from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.target import target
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
