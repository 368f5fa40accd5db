"""`count_dichotomies`: the limits, and the choice of route."""

import math

import numpy as np

from jaxcap import theory
from jaxcap.capacity.counting import generic
from jaxcap.capacity.counting.degenerate import Arrangement
from jaxcap.capacity.counting.integers import eliminate, exact_rows, spanning_columns
from jaxcap.core.checks import choice, flag
from jaxcap.core.data import as_table
from jaxcap.core.fit import CLASSIFYING_UNITS
from jaxcap.core.types import ArrayLike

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
    doubts = (members for _, members in generic.vertices(rows, with_cells=False))
    return all(eliminate(rows, members)[1].all() for members in doubts)


def _vectorised(rows: np.ndarray) -> np.ndarray | None:
    """The hyper-ridge's labellings, or None if the points are not in general position."""
    (p, m), chunks, doubts = rows.shape, [], []
    for cells, members in generic.vertices(rows, with_cells=True):
        if not eliminate(rows, members)[1].all():
            return None
        chunks.append(cells)
        doubts.append(members)
    _check_integer_steps(sum(map(len, doubts)) * _steps_per_subset(p, m), rows)
    chunks += [_as_words(Arrangement(rows).slabs_around(doubts), p), *generic.small_sets(p, m)]
    return generic.distinct(chunks)


def _in_integers(rows: np.ndarray, is_ridge: bool) -> np.ndarray:
    (p, m), arrangement = rows.shape, Arrangement(rows)
    steps = math.comb(p, m - 1) * max(p * m, 2**m)
    if is_ridge and p > m:
        _check_integer_steps(max(steps, math.comb(p, m) * _steps_per_subset(p, m)), rows)
        return generic.distinct([_as_words(arrangement.slabs(), p)])
    _check_integer_steps(steps, rows)
    return generic.distinct([_as_words(arrangement.halfspaces(arrangement.everything), p)])


def _as_words(masks: set[int], p: int) -> np.ndarray:
    words = -(-p // generic.WORD)
    raw = b"".join(mask.to_bytes(4 * words, "little") for mask in masks)
    return np.frombuffer(raw, "<u4").reshape(-1, words)


def _steps_per_subset(p: int, m: int) -> int:
    return 2 ** (m - 1) * (p + 2**m)


def _check_vectorised(p: int, m: int, is_ridge: bool) -> None:
    if p > m:
        candidates = math.comb(p, m) * (2**m if is_ridge else m * m)
        words = (candidates + is_ridge * theory.flake_count(p, max(m - 2, 0))) * -(
            -p // generic.WORD
        )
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
