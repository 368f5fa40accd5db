"""The vectorised route, for points in general position. Labellings are rows of 32-bit words here.

An inside set of fewer than m points is always realisable. Any other cell is bounded, so it has one
lowest vertex along a fixed direction, and each vertex is the lowest of one cell and the highest of
another. Every sign comes with a bound on its rounding error, and a subset with a sign in doubt is
handed back to be done in integers.
"""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcap.capacity.counting.integers import splits, subsets
from jaxcap.compiling.programs import call
from jaxcap.core.precision import epsilon, exactly, standard_arithmetic

WORD = 32
_CHUNK_ENTRIES = 2**20


def vertices(rows: np.ndarray, with_cells: bool) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Chunk by chunk, the labellings that are certain and the subsets that are in doubt."""
    p, m = rows.shape
    points = np.pad((rows / np.abs(rows).max(axis=0)).astype(float), ((0, -p % WORD), (0, 0)))
    chunk = 1 + _CHUNK_ENTRIES // (len(points) * (2 ** (m - 1) if with_cells else m))
    for members in subsets(p, m, chunk, is_long=True):
        with exactly():
            results = call(_cells, points, np.resize(members, (chunk, m)), p, with_cells=with_cells)
            cells, is_certain = (np.asarray(result)[: len(members)] for result in results)
        yield cells[is_certain].reshape(-1, cells.shape[-1]), members[~is_certain]


@standard_arithmetic
def _cells(points: Array, chunk: Array, p: int, *, with_cells: bool) -> tuple[Array, Array]:
    return jax.vmap(lambda members: _vertex_cells(points, members, p, with_cells))(chunk)


def _vertex_cells(points: Array, members: Array, p: int, with_cells: bool) -> tuple[Array, Array]:
    m, corners = len(members), points[members]
    inverse = _invert(corners)
    # No entry of a point exceeds 1, which is what bounds the rounding of its products.
    rounding = 4 * m * m * epsilon(points) * jnp.abs(inverse).sum(axis=1).max()
    defect = jnp.abs(jnp.eye(m) - corners @ inverse).sum(axis=1).max() + rounding
    if not with_cells:
        return jnp.zeros((0, 1), jnp.uint32), defect < 0.25

    def coordinates(vectors: Array) -> tuple[Array, Array]:
        found = vectors @ inverse
        return found, 4 * (defect * jnp.abs(found).sum(axis=-1) + rounding)

    # The direction has no part along the bias, so the vertex w = 0 is never needed.
    slopes, slope_error = coordinates(jnp.sin(jnp.arange(m, dtype=points.dtype) ** 1.5))
    shares, error = coordinates(points)
    faces = splits(m).astype(points.dtype)
    clearance = jnp.abs(faces @ shares.T) - 1
    is_member = members[:, None] == jnp.arange(len(points))
    is_other = ~is_member.any(axis=0) & (jnp.arange(len(points)) < p)
    is_certain = jnp.all((jnp.abs(clearance) > error) | ~is_other)
    is_certain &= (defect < 0.25) & jnp.all(jnp.abs(slopes) > slope_error)

    others, bits = _pack(is_other & (clearance < 0)), _pack(is_member)
    inward = jnp.where((faces * slopes < 0)[:, :, None], bits, 0).sum(axis=1, dtype=jnp.uint32)
    outward = bits.sum(axis=0, dtype=jnp.uint32) ^ inward
    return jnp.vstack([others | inward, others | outward]), is_certain


def _pack(is_set: Array) -> Array:
    words = is_set.reshape(len(is_set), -1, WORD).astype(jnp.uint32)
    return jnp.sum(words << jnp.arange(WORD, dtype=jnp.uint32), axis=-1, dtype=jnp.uint32)


def _invert(matrix: Array) -> Array:
    """Gauss-Jordan with row pivots. For many tiny matrices it is far faster than LAPACK."""
    m = len(matrix)

    def clear(column: Array, table: Array) -> Array:
        row = jnp.where(jnp.arange(m) >= column, jnp.abs(table[:, column]), -1).argmax()
        pivot = table[row] / table[row, column]
        table = jnp.where(jnp.arange(m)[:, None] == row, table[column], table)
        return (table - table[:, column, None] * pivot).at[column].set(pivot)

    return lax.fori_loop(0, m, clear, jnp.hstack([matrix, jnp.eye(m, dtype=matrix.dtype)]))[:, m:]


def small_sets(p: int, m: int) -> Iterator[np.ndarray]:
    """The labellings with fewer than m points inside."""
    words = -(-p // WORD)
    yield np.zeros((1, words), np.uint32)
    for size in range(1, m):
        for members in subsets(p, size, 2**16):
            masks = np.zeros((len(members), words), np.uint32)
            for point in members.T:
                masks[np.arange(len(members)), point // WORD] |= 1 << (point % WORD).astype(
                    np.uint32
                )
            yield masks


def distinct(chunks: list[np.ndarray]) -> np.ndarray:
    masks = np.concatenate(chunks)
    chunks.clear()
    words = masks.shape[1]
    keys = masks.view({1: "u4", 2: "u8"}.get(words, f"V{4 * words}")).ravel()
    keys.sort()
    return masks[np.append(True, keys[1:] != keys[:-1])]
