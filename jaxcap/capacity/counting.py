"""Exact counts of the labellings that one unit can realise on a set of points.

A point is a row (1, x), and m is the rank of those rows: d + 1 unless they lie in a flat. A unit's
parameters fall into cells, cut by the hyperplanes on which some point sits on a face. Each cell
gives one labelling, and touches a vertex at which m independent points sit on the faces.
"""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcap import theory
from jaxcap.compiling.programs import call
from jaxcap.core.checks import choice, flag
from jaxcap.core.data import as_array, as_table, is_frame
from jaxcap.core.fit import CLASSIFYING_UNITS
from jaxcap.core.precision import epsilon, exactly, standard_arithmetic
from jaxcap.core.types import ArrayLike
from jaxcap.engine.progress import progress


def exact_rows(points: Any) -> np.ndarray:
    """Python integers (1, x), after shifting and scaling each column, which changes no count."""
    columns = []
    is_mixed = isinstance(points, list) or is_frame(points)  # one array would round its integers
    for column in np.asarray(points if is_mixed else as_array("points", points), object).T:
        values = list(map(_fraction, column))
        middle, scale = sorted(values)[len(values) // 2], math.lcm(*(v.denominator for v in values))
        whole = [int((value - middle) * scale) for value in values]
        divisor = math.gcd(*whole) or 1
        columns.append([value // divisor for value in whole])
    return np.array([[1] * len(columns[0]), *columns], object).T


def _fraction(value: Any) -> Fraction:
    if isinstance(value, np.floating):
        return Fraction(*value.as_integer_ratio())
    return Fraction(value.item() if isinstance(value, np.generic) else value)


def spanning_columns(rows: np.ndarray) -> np.ndarray:
    """As many of the columns as are independent: coordinates within the points' own flat."""
    rest, previous, kept = rows.astype(object), 1, []
    for column in range(rows.shape[1]):
        if (candidates := np.flatnonzero(rest[:, column])).size:
            pivot_row = rest[candidates[0]]
            rest = (rest * pivot_row[column] - rest[:, [column]] * pivot_row) // previous
            previous = pivot_row[column]
            kept.append(column)
    return rows[:, kept]


def subsets(p: int, size: int, chunk: int, is_long: bool = False) -> Iterator[np.ndarray]:
    """All subsets of `size` points, `chunk` at a time. A long loop over them shows progress."""
    members = itertools.chain.from_iterable(itertools.combinations(range(p), size))
    with progress(math.comb(p, size), "subset") if is_long else contextlib.nullcontext() as bar:
        while (batch := np.fromiter(itertools.islice(members, chunk * size), np.int32)).size:
            yield batch.reshape(-1, size)
            if bar is not None:
                bar.update(batch.size // size)


def splits(m: int) -> np.ndarray:
    """The ways to put m points on a slab's two faces, ±1, using both, less mirror images."""
    return 1 - 2 * ((np.arange(1, 2 ** (m - 1))[:, None] >> np.arange(m)) & 1)


def eliminate(rows: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Bareiss's elimination of rowsᵀ on the points of each subset.

    Returns the tables (subset, m, p), and their determinants, which are 0 for dependent subsets.
    With m members a table is the determinant times each point's coordinates in them. With m − 1,
    its last row tells each point's side of their hyperplane.
    """
    # Every entry is a minor, which Hadamard's inequality bounds.
    squared_minor = math.prod(rows.shape[1] * size**2 for size in np.abs(rows).max(axis=0))
    dtype = np.int64 if squared_minor < 2**61 else object
    each = np.arange(len(members))
    table = np.repeat(rows.T.astype(dtype)[None], len(members), axis=0)
    previous, is_independent = np.ones(len(members), dtype), np.ones(len(members), bool)
    for step, point in enumerate(members.T):
        is_usable = table[each, step:, point] != 0
        is_independent &= is_usable.any(axis=1)
        table[~is_independent] = 0
        found = step + is_usable.argmax(axis=1)
        pivot_row = table[each, found]
        table[each, found] = table[:, step]
        pivot, factors = pivot_row[each, point], table[each, :, point]
        table = table * pivot[:, None, None] - factors[:, :, None] * pivot_row[:, None]
        table //= previous[:, None, None]
        table[:, step] = pivot_row
        previous = np.where(is_independent, pivot, 1).astype(dtype)
    return table, previous * is_independent


# The vectorised route, for points in general position. Labellings are rows of 32-bit words here.
#
# An inside set of fewer than m points is always realisable. Any other cell is bounded, so it has
# one lowest vertex along a fixed direction, and each vertex is the lowest of one cell and the
# highest of another. Every sign comes with a bound on its rounding error, and a subset with a sign
# in doubt is handed back to be done in integers.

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


# The route for any set: every cell around every vertex, in integer arithmetic.
#
# Where more than m points sit on the faces, the cells around that vertex are the perceptron
# dichotomies of those points, which is the same problem on a smaller set. A labelling is a Python
# integer here, with bit i set if point i gets +1.

_EXACT_CHUNK_ENTRIES = 2**20


def _masks(is_member: np.ndarray, points: list[int]) -> list[int]:
    values = np.array([1 << point for point in points], np.int64 if points[-1] < 63 else object)
    return (is_member @ values).ravel().tolist()


class Arrangement:
    def __init__(self, rows: np.ndarray) -> None:
        self.rows = rows
        self.everything = (1 << len(rows)) - 1
        self._known: dict[int, set[int]] = {}

    def halfspaces(self, among: int) -> set[int]:
        """The perceptron dichotomies of the points in the mask `among`."""
        if among not in self._known:
            points = [point for point in range(len(self.rows)) if among >> point & 1]
            rows = spanning_columns(self.rows[points])
            p, m = rows.shape
            if p == m:
                return _all_subsets(among)
            found: set[int] = set()
            planes: dict[int, int] = {}
            for members in subsets(
                p, m - 1, 1 + _EXACT_CHUNK_ENTRIES // rows.size, is_long=among == self.everything
            ):
                table, determinants = eliminate(rows, members)
                sides = table[determinants != 0, -1]
                planes.update(
                    zip(_masks(sides == 0, points), _masks(sides > 0, points), strict=True)
                )
            for on, above in planes.items():
                tilts = _all_subsets(on) if on.bit_count() == m - 1 else self.halfspaces(on)
                found.update(side | tilt for side in (above, among ^ on ^ above) for tilt in tilts)
            self._known[among] = found
        return self._known[among]

    def slabs(self) -> set[int]:
        """The hyper-ridge dichotomies. The vertex w = 0 contributes the perceptron's."""
        p, m = self.rows.shape
        chunks = subsets(p, m, 1 + _EXACT_CHUNK_ENTRIES // (p * 2**m), is_long=True)
        return self.slabs_around(chunks) | self.halfspaces(self.everything)

    def slabs_around(self, chunks: Iterable[np.ndarray]) -> set[int]:
        """The labellings next to each vertex that has one of these subsets on its faces."""
        (p, m), found, seen = self.rows.shape, set(), set()
        for members in chunks:
            table, determinants = eliminate(self.rows, members)
            is_vertex = determinants != 0
            fields = splits(m).astype(table.dtype) @ table[is_vertex]
            face = np.abs(determinants[is_vertex])[:, None, None]
            parts = np.abs(fields) < face, fields == face, fields == -face
            masks = (_masks(part, list(range(p))) for part in parts)
            last, tilts = 0, {0}
            for inside, upper, lower in zip(*masks, strict=True):
                if (on := upper | lower).bit_count() > m:
                    if (on, min(upper, lower)) in seen:
                        continue
                    seen.add((on, min(upper, lower)))
                if on != last:
                    last = on
                    tilts = _all_subsets(on) if on.bit_count() == m else self.halfspaces(on)
                # Raising the field takes a point in at the lower face, and out at the upper.
                found.update([inside | tilt ^ upper for tilt in tilts])
        return found


def _all_subsets(mask: int) -> set[int]:
    found = [0]
    while mask:
        found += [subset | (mask & -mask) for subset in found]
        mask &= mask - 1
    return set(found)


_MOST_COORDINATES = 20_000
_MOST_WORDS = 100_000_000  # of candidate labellings in the vectorised route: 0.4 GB
_MOST_INTEGER_STEPS = 60_000_000
_MOST_LABELS = 1_000_000_000


def count_dichotomies(
    points: ArrayLike, unit: str = "hyper_ridge", *, labellings: bool = False
) -> int | np.ndarray:
    """The exact number of labellings of `points` that one unit with a bias can realise.

    Args:
        points: shape (p, d). Floats are taken at their exact binary values, so give integers for
            points that are meant to be collinear or parallel. Any degeneracy is allowed.
        unit: "hyper_ridge" or "perceptron".
        labellings: return the labellings instead, as ±1 in an array of shape (count, p).

    Returns:
        A Python integer, or the labellings.

    Problems that are too large raise an error. For a hyper-ridge, points in general position may
    number up to 221, 85, 47 and 32 at d = 2, 3, 4 and 5, and degenerate sets up to 96, 43, 25 and
    18.

    >>> square = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> jaxcap.count_dichotomies(square), jaxcap.count_dichotomies(square, "perceptron")
    (16, 14)

    References:
        Cover, IEEE Trans. Electron. Comput. 14, 326 (1965); Flake, The Capacity of a Bump.
    """
    choice("unit", unit, CLASSIFYING_UNITS)
    labellings = flag("labellings", labellings)
    is_ridge, table = unit == "hyper_ridge", as_table(points, "points", may_round=True)
    _refuse_past(table.size, _MOST_COORDINATES, "coordinates", table.shape)
    # The numerical rank refuses large work before any long arithmetic.
    sizes = np.abs(table).max(axis=0)
    rank = np.linalg.matrix_rank(
        np.column_stack([table / np.where(sizes, sizes, 1), table[:, 0] ** 0])
    )
    _check_vectorised(len(np.unique(table, axis=0)), int(rank), is_ridge)

    places: dict[tuple[int, ...], int] = {}
    copies = [places.setdefault(tuple(row), len(places)) for row in exact_rows(points)]
    rows = spanning_columns(np.array(list(places), object))
    p, m = rows.shape
    _check_vectorised(p, m, is_ridge)

    if not labellings and (p == m or (not is_ridge and _is_in_general_position(rows))):
        return theory.cover_count(p, m - 1)
    masks = _vectorised(rows) if is_ridge and p > m else None
    if masks is None:
        masks = _in_integers(rows, is_ridge)
    if not labellings:
        return len(masks)
    _refuse_past(len(masks) * len(copies), _MOST_LABELS, "labels", table.shape)
    bits = np.unpackbits(masks.astype("<u4").view(np.uint8), axis=1, bitorder="little")
    return 2 * bits[:, copies].astype(np.int8) - 1


def _is_in_general_position(rows: np.ndarray) -> bool:
    doubts = (members for _, members in vertices(rows, with_cells=False))
    return all(eliminate(rows, members)[1].all() for members in doubts)


def _vectorised(rows: np.ndarray) -> np.ndarray | None:
    """The hyper-ridge's labellings, or None if the points are not in general position."""
    (p, m), chunks, doubts = rows.shape, [], []
    for cells, members in vertices(rows, with_cells=True):
        if not eliminate(rows, members)[1].all():
            return None
        chunks.append(cells)
        doubts.append(members)
    _check_integer_steps(sum(map(len, doubts)) * _steps_per_subset(p, m), rows)
    chunks += [_as_words(Arrangement(rows).slabs_around(doubts), p), *small_sets(p, m)]
    return distinct(chunks)


def _in_integers(rows: np.ndarray, is_ridge: bool) -> np.ndarray:
    (p, m), arrangement = rows.shape, Arrangement(rows)
    steps = math.comb(p, m - 1) * max(p * m, 2**m)
    if is_ridge and p > m:
        _check_integer_steps(max(steps, math.comb(p, m) * _steps_per_subset(p, m)), rows)
        return distinct([_as_words(arrangement.slabs(), p)])
    _check_integer_steps(steps, rows)
    return distinct([_as_words(arrangement.halfspaces(arrangement.everything), p)])


def _as_words(masks: set[int], p: int) -> np.ndarray:
    words = -(-p // WORD)
    raw = b"".join(mask.to_bytes(4 * words, "little") for mask in masks)
    return np.frombuffer(raw, "<u4").reshape(-1, words)


def _steps_per_subset(p: int, m: int) -> int:
    return 2 ** (m - 1) * (p + 2**m)


def _check_vectorised(p: int, m: int, is_ridge: bool) -> None:
    if p > m:
        candidates = math.comb(p, m) * (2**m if is_ridge else m * m)
        words = (candidates + is_ridge * theory.flake_count(p, max(m - 2, 0))) * -(-p // WORD)
        _refuse_past(words, _MOST_WORDS, "words of candidate labellings", (p, m - 1))


def _check_integer_steps(steps: int, rows: np.ndarray) -> None:
    shape = len(rows), rows.shape[1] - 1
    _refuse_past(steps, _MOST_INTEGER_STEPS, "steps of integer arithmetic", shape)


def _refuse_past(size: int, limit: int, what: str, shape: tuple[int, ...]) -> None:
    if size > limit:
        amount = f"{size:,}" if size < 10**15 else f"about 10^{math.log10(size):.0f}"
        raise ValueError(
            f"counting on {shape[0]} points in {shape[1]} dimensions takes {amount} {what}, over "
            f"the limit of {limit:,}; capacity_curve estimates the fraction instead"
        )
