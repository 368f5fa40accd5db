"""The user's own data, as the functions that run on the host take it."""

from typing import Any

import numpy as np

from jaxcap.core.checks import (
    MISSING,
    as_matrix,
    check_finite,
    describe_labels,
    is_missing,
    keeping_masks,
    one_per_row,
)


def as_table(x: Any, name: str = "x", may_round: bool = False) -> np.ndarray:
    """A finite float64 copy of a list, an array or a data frame."""
    given = as_matrix(name, x)
    table = np.array(given, float)
    check_finite(name, table)
    is_large = given.dtype.kind in "iu" and np.abs(table).max() >= 2**53
    if is_large and not may_round and np.any(table.astype(object) != np.asarray(given, object)):
        raise ValueError(f"{name} has integers that float64 would round; subtract an origin first")
    return table


def first_equal_rows(table: np.ndarray) -> np.ndarray:
    """For each row, the number of the first one that equals it."""
    _, firsts, kinds = np.unique(table, axis=0, return_index=True, return_inverse=True)
    return firsts[kinds.ravel()]


def as_categories(name: str, values: Any, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values in order, and the index among them of each row's."""
    values = keeping_masks(values)
    array = one_per_row(name, np.asarray(values), rows)
    is_absent = np.ma.getmaskarray(values if np.ma.isMA(values) else array)
    if array.dtype.kind not in "biu":
        # As objects, since NumPy turns a NaN in a list of text into text.
        is_absent = is_absent | np.fromiter(map(is_missing, np.asarray(values, object)), bool)
    if np.any(is_absent):
        raise ValueError(f"{name} has NaN or no value in row {np.argmax(is_absent)}{MISSING}")
    try:
        return np.unique(array, return_inverse=True)
    except TypeError:
        raise ValueError(f"{name} mixes text with numbers, so its values have no order") from None


def as_two_classes(y: Any, rows: int, name: str = "y") -> np.ndarray:
    """±1 from any two labels, the larger being +1. A lone label is +1 unless it is a number ≤ 0."""
    labels, indices = as_categories(name, y, rows)
    if len(labels) > 2:
        raise ValueError(
            f"{name} must hold two labels, but has {describe_labels(labels.tolist())}; "
            "set one class against the rest, as in y == label"
        )
    if len(labels) == 2:
        return 2.0 * indices - 1
    lone = labels.tolist()[0]
    return np.full(rows, -1.0 if isinstance(lone, int | float) and lone <= 0 else 1.0)


def padded(array: np.ndarray, *least: int) -> np.ndarray:
    """Zeros appended up to a round shape, so that data of a similar size compiles only once."""

    def extra(size: int, floor: int) -> int:
        digits = 2 if size <= 256 else 4  # beyond that, the work costs more than compiling
        return max(floor - size, -size % 2 ** max(0, size.bit_length() - digits))

    return np.pad(array, [(0, extra(*pair)) for pair in zip(array.shape, least, strict=True)])
