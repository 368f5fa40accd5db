"""Points as exact integers, and linear algebra on them that never rounds or overflows."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from jaxcap.core.data import as_array, is_frame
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
