"""Linear algebra shared by all the loads of a nested set.

The set at load P is the first P rows. Results have one leading entry per load.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.patterns import Centred, Patterns
from jaxcap.core.precision import epsilon, tolerance
from jaxcap.numerics.linalg import cholesky_whiten, eigh, inverse_cholesky, inverse_r
from jaxcap.numerics.loads import Blocks, Loads

T = TypeVar("T")


def prefixes(loads: Any, rows: int) -> Array:
    """Which rows belong to each load."""
    return jnp.arange(rows) < loads[..., None]


def centred_prefixes(patterns: Patterns, loads: Array) -> Centred:
    """`Patterns.centred` for every load at once; `size` gives the rows that each one takes.

    Helmert's contrasts keep the sets nested: the first P − 1 of them are a rotation of the first
    P rows less their mean, and least squares does not see a rotation of the rows.
    """
    x, y = patterns.x, patterns.y
    if not patterns.fit_bias:
        return Centred(x, y, loads, jnp.zeros_like(x[0]), jnp.zeros_like(y[0]))
    z = jnp.column_stack([y, x])
    shifted = z - z[0]
    counts = jnp.arange(1, len(z) + 1, dtype=z.dtype)[:, None]
    means = jnp.cumsum(shifted, axis=0) / counts
    contrasts = jnp.sqrt(counts / (counts + 1)) * (jnp.roll(shifted, -1, axis=0) - means)
    means = means[loads - 1] + z[0]
    return Centred(contrasts[:, 1:], contrasts[:, 0], loads - 1, means[:, 1:], means[:, 0])


def across_saturation(
    loads: Loads, below: Callable[[Loads], T], beyond: Callable[[Blocks], T]
) -> T:
    """Join the results of one method for P ≤ N and another for P > N."""
    assert loads.split is not None
    low, high, order = loads.split
    parts = [*([] if low is None else [below(low)]), *([] if high is None else [beyond(high)])]
    return jax.tree.map(lambda *arrays: jnp.concatenate(arrays)[order], *parts)


def well_conditioned(condition: Array) -> Array:
    """Whether one step of refinement brings a solution near to working precision."""
    return condition < epsilon(condition) ** -0.6


def interpolate(x: Array, y: Array, loads: Loads, ridge: Any = None) -> tuple[Array, Array]:
    """The shortest w with x w = y (or its ridge version) at each P ≤ N, and which to trust.

    The R of one QR factorisation of xᵀ holds that of every prefix as its leading block.
    """
    rows = loads.most_rows
    x, y = x[:rows], y[:rows]
    tall = x.T
    if ridge is not None:
        tall = jnp.vstack([tall, jnp.sqrt(ridge) * jnp.eye(rows, dtype=x.dtype)])
    inverse = inverse_r(tall)
    within = prefixes(loads.rows, rows)
    strengths = jnp.where(within, y @ inverse, 0) @ inverse.T
    weights = strengths @ x
    residuals = y - weights @ x.T - (0 if ridge is None else ridge * strengths)
    weights += (jnp.where(within, residuals @ inverse, 0) @ inverse.T) @ x
    spread = jnp.sum(tall**2, axis=0) @ inverse**2
    return weights, well_conditioned(jnp.sqrt(jnp.where(within, spread, 0).sum(axis=1)))


def inverse_grams(
    z: Array, loads: Blocks, ridge: Any = 0.0
) -> tuple[Callable[[Array], Array], Array]:
    """The map from one vector per load to (zᵀz + ridge)⁻¹ times it, and its condition numbers.

    Rows are taken off the top in blocks. With G the Gram matrix at the top of a block and U its
    rows, Woodbury's identity gives G⁻¹ + Vᵀ V, V = L⁻¹ U G⁻¹, L Lᵀ = 1 − U G⁻¹ Uᵀ. As L is
    triangular, taking off only k rows keeps the first k rows of V. Going down rather than up puts
    the ill-conditioned loads, those near P = N, last.
    """
    n, blocks = z.shape[1], len(loads.table)
    block, seat, table = loads.block, loads.seat, loads.table
    bottom, top, depth = loads.bottom, loads.top, loads.depth
    upper = jnp.pad(z[bottom:top][::-1], ((0, blocks * depth - (top - bottom)), (0, 0)))
    # Taking off rows that every load has could leave too few.
    is_optional = jnp.arange(blocks * depth).reshape(blocks, depth, 1) < top - loads.rows[0]

    def factorise(gram: Array, block: tuple[Array, Array]) -> tuple[Array, Any]:
        rows, is_optional = block
        gram += rows.T @ rows
        root = inverse_cholesky(gram)
        inverse, rows = root.T @ root, jnp.where(is_optional, rows, 0)
        solved = rows @ inverse
        correction = cholesky_whiten(jnp.eye(depth, dtype=z.dtype) - solved @ rows.T, solved)
        return gram, (inverse, correction, jnp.diagonal(gram))

    lowest = z[:bottom].T @ z[:bottom] + ridge * jnp.eye(n, dtype=z.dtype)
    _, (inverses, corrections, scales) = lax.scan(
        factorise, lowest, (upper.reshape(blocks, depth, n), is_optional), reverse=True
    )
    removed = prefixes((top - loads.rows - block * depth)[table], depth)

    def apply(vectors: Array) -> Array:
        seated = vectors[table]
        overlaps = jnp.where(removed, seated @ corrections.mT, 0)
        return (seated @ inverses + overlaps @ corrections)[block, seat]

    # The trace of the inverse, after scaling the Gram matrix to a unit diagonal.
    at_top = jnp.sum(jnp.diagonal(inverses, axis1=1, axis2=2) * scales, axis=1, keepdims=True)
    per_row = jnp.sum(corrections**2 * scales[:, None], axis=2)
    condition = at_top + jnp.where(removed, per_row[:, None], 0).sum(axis=2)
    return apply, condition[block, seat]


def regress(x: Array, y: Array, loads: Blocks, ridge: Any = 0.0) -> tuple[Array, Array, Array]:
    """Least squares at each P > N: the weights, the residuals, and which to trust."""
    solve, condition = inverse_grams(x, loads, ridge)
    within = prefixes(loads.rows, len(x))

    def refine(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        weights, residuals = state
        weights += solve(residuals @ x - ridge * weights)
        return weights, jnp.where(within, y - weights @ x.T, 0)

    start = jnp.zeros((len(loads.rows), x.shape[1]), x.dtype), jnp.where(within, y, 0)
    passes = jnp.where(condition.max() * epsilon(x) < tolerance(x), 1, 2)
    weights, residuals = lax.fori_loop(0, passes, refine, start)
    return weights, residuals, well_conditioned(condition)


def regress_by_spectrum(x: Array, y: Array, rows: Array, ridge: Any) -> tuple[Array, Array]:
    """Ridge regression on the first `rows`, and whether to trust it.

    The eigenvectors of the Gram matrix do not depend on the ridge, so a `vmap` over ridges finds
    them once.
    """
    within, n = prefixes(rows, len(x)), x.shape[1]
    x, y = jnp.where(within[:, None], x, 0), jnp.where(within, y, 0)
    values, vectors = eigh(x.T @ x)
    is_spanned = jnp.arange(n) >= n - rows
    gains = jnp.where(is_spanned, 1 / (values + ridge), 0)
    weights = vectors @ (gains * (y @ x @ vectors))
    weights += vectors @ (gains * (((y - x @ weights) @ x - ridge * weights) @ vectors))
    return weights, well_conditioned((values[-1] + ridge) * jnp.abs(gains).max())
