"""Nested loads, and the factorisations that they share."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcap.core.patterns import Centred, Patterns
from jaxcap.core.precision import epsilon, tolerance
from jaxcap.core.types import PyTree, pytree, static
from jaxcap.numerics.iterate import scan_first
from jaxcap.numerics.linalg import cholesky_whiten, eigh, inverse_cholesky, inverse_r

# The loads of a nested set, as data: the set at load P is the first P rows.
#
# Only their shapes are compiled in. With `is_rounded` those are rounded up, and the spare places
# repeat the last load, so that editing the loads seldom compiles.

_USUAL = 16


@pytree
class Loads:
    rows: Any  # rising
    count: Any  # how many are not spare; None if all
    most_rows: int = static()
    split: "Split | None" = None

    @classmethod
    def of(
        cls, rows: Sequence[int] | np.ndarray, most_rows: int, is_rounded: bool = False
    ) -> "Loads":
        count = np.array(len(rows), np.int32) if is_rounded else None
        room = _room(len(rows), is_rounded)
        # Side by side, a few more loads cost little, and most sweeps have from 5 to 16.
        room = max(room, _USUAL) if is_rounded and room > 4 else room
        return cls(_filled(np.asarray(rows), room), count, most_rows)

    def split_at(self, n: int, fit_bias: bool) -> "Loads":
        """With the `split` that least squares needs. A threshold uses up one row."""
        is_rounded = self.count is not None
        sizes = np.unique(self.rows) - fit_bias
        low, high = sizes[sizes <= n], sizes[sizes > n]
        below = beyond = None
        if len(low):
            most = round_up(low[-1], (n + 1) // 2) if is_rounded else low[-1]
            below = Loads.of(low, int(np.clip(most, 1, min(n, self.most_rows))), is_rounded)
        if len(high):
            bottom = (high[0] + fit_bias) // n * n - fit_bias if is_rounded else high[0]
            beyond = Blocks.of(high, n, int(bottom), self.most_rows - fit_bias, is_rounded)
        order = np.searchsorted(sizes, self.rows - fit_bias)
        spare = 0 if below is None else len(below.rows) - len(low)
        order = np.where(order < len(low), order, order + spare).astype(np.int32)
        return dataclasses.replace(self, split=Split(below, beyond, order))

    def map(self, function: Callable[[Array], PyTree], vectorize: bool = False) -> PyTree:
        """`function(rows)` for each load. One by one, the spare places cost nothing."""
        if vectorize:
            return jax.vmap(function)(self.rows)
        return self.scan(lambda _, rows: (None, function(rows)), None)

    def scan(self, step: Callable[[Any, Array], tuple[Any, PyTree]], start: Any) -> PyTree:
        """The results of `lax.scan` over the loads, with no work for the spare places."""
        if self.count is None:
            return lax.scan(step, start, self.rows)[1]
        places = jnp.minimum(jnp.arange(len(self.rows)), self.count - 1)
        results = scan_first(step, start, self.rows, self.count)
        return jax.tree.map(lambda stack: stack[places], results)


@pytree
class Blocks:
    """The rows from `top` down to `bottom` in blocks, with each load seated in its block.

    One product then serves all the loads of a block.
    """

    rows: Any
    block: Any  # of each load
    seat: Any
    table: Any  # the load in each block and seat
    bottom: int = static()
    top: int = static()
    depth: int = static()  # the rows in a block

    @classmethod
    def of(cls, rows: np.ndarray, n: int, bottom: int, top: int, is_rounded: bool) -> "Blocks":
        blocks = max(1, -((bottom - top) // n))
        depth = max(1, -((bottom - top) // blocks))
        block = np.minimum((top - rows) // depth, blocks - 1)
        seat = np.arange(len(rows)) - np.searchsorted(-block, -block)
        seats = int(seat.max()) + 1
        table = np.zeros(
            (blocks, round_up(seats, 4) if is_rounded and seats > 2 else seats), np.int32
        )
        table[block, seat] = np.arange(len(rows))
        rows, block, seat = (
            _filled(each, _room(len(rows), is_rounded)) for each in (rows, block, seat)
        )
        return cls(rows, block, seat, table, bottom, top, depth)


class Split(NamedTuple):
    """The loads up to saturation, and those beyond it."""

    below: Loads | None
    beyond: Blocks | None
    order: Any  # of each load among those two, end to end


def round_up(number: int, step: int) -> int:
    return int(number + -number % step)


def _room(count: int, is_rounded: bool) -> int:
    """1, 2, 4, and then multiples of 8."""
    if not is_rounded:
        return count
    return round_up(count, 8) if count > 4 else 1 << (count - 1).bit_length()


def _filled(values: np.ndarray, room: int) -> np.ndarray:
    return np.pad(values, (0, room - len(values)), "edge").astype(np.int32)


# Linear algebra shared by all the loads of a nested set.
#
# The set at load P is the first P rows. Results have one leading entry per load.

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
