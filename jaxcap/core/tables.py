"""The user's own data: tables, labels and groups."""

import contextlib
import enum
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.core.checks import (
    MISSING,
    as_inputs,
    as_matrix,
    as_numbers,
    check_finite,
    describe_labels,
    is_missing,
    is_narrow,
    is_traced,
    keeping_masks,
    one_per_row,
)

_GAP = 30
# By whether the precision is float32 or lower: the relative error of a mean or a sum.
_LAST_BITS = {False: 64 * np.finfo(np.float64).eps, True: 4 * float(np.finfo(np.float32).eps)}


def as_table(x: Any, name: str = "x", may_round: bool = False) -> np.ndarray:
    """A finite float64 copy of a list, an array or a data frame."""
    given = as_matrix(name, x)
    table = np.array(given, float)
    check_finite(name, table)
    is_large = given.dtype.kind in "iu" and np.abs(table).max() >= 2**53
    if is_large and not may_round and np.any(table.astype(object) != np.asarray(given, object)):
        raise ValueError(f"{name} has integers that float64 would round; subtract an origin first")
    return table


def as_mask(mask: Any, rows: int) -> Any:
    """One 0 or 1 for each row, in the type that it came in."""
    mask = np.ones(rows, bool) if mask is None else as_numbers("mask", mask)
    one_per_row("mask", mask, rows)
    if not is_traced(mask) and not np.isin(mask, (0, 1)).all():
        raise ValueError("mask must hold booleans, one per row, not row numbers or weights")
    return mask


def as_training_set(x: Any, y: Any, mask: Any, is_real: bool = False) -> tuple[Array, Any, Any]:
    """Checked patterns, labels and mask. Masked rows may hold anything."""
    check_same_order(x=x, y=y, mask=mask)
    x = as_matrix("x", x)
    mask = as_mask(mask, len(x))
    is_on = mask.astype(bool)
    check_finite("x", x, is_on)
    if is_real or is_traced(mask, *jax.tree.leaves(y)):
        y = (
            as_real_targets(y, len(x), is_on)
            if is_real
            else one_per_row("y", as_numbers("y", y), len(x))
        )
        if mask.dtype != bool:  # a bad mask cannot raise here, but can spoil the labels
            y = jnp.where(mask == is_on, y, np.nan)
        return as_inputs(x, finite=False), y, is_on
    signs = as_two_classes(y, len(x), mask=np.asarray(is_on))
    if abs(signs.sum()) == np.count_nonzero(signs) > 0:
        _check_lone_label(np.ravel(y).tolist(), int(np.argmax(is_on)))
    return as_inputs(x, finite=False), signs, is_on


def as_real_targets(y: Any, rows: int, mask: Any = True) -> Any:
    """One finite number for each row. A matrix with one column is that column."""
    values = as_numbers("y", y)
    values = one_per_row("y", values[:, 0] if values.shape[1:] == (1,) else values, rows)
    check_finite("y", values, mask)
    return values.astype(float)


def _check_lone_label(labels: list[Any], row: int) -> None:
    """Of two labels the larger is +1, so one alone is known only if it is ±1, 0/1 or a boolean."""
    lone, others = labels[row], set(labels) - {labels[row]}
    is_lower = len(others) == 1 and all(isinstance(k, int | float) and k > 1 for k in others)
    if lone not in (-1, 0, 1) or (lone == 1 and is_lower):
        raise ValueError(
            f"the unmasked rows have only the label {lone!r}, which may be +1 or −1; pass "
            "booleans, as in y == label"
        )


def check_same_order(**named: Any) -> None:
    """Rows are paired by position, which is wrong if their indices say otherwise."""
    indexed = [(name, each.index) for name, each in named.items() if hasattr(each, "iloc")]
    for (one, first), (other, second) in itertools.pairwise(indexed):
        if not first.equals(second) and len(first) == len(second) and first.isin(second).all():
            raise ValueError(
                f"{one} and {other} have the same index in different orders; pass "
                f"{other}.loc[{one}.index], or {other}.to_numpy() to pair them by position"
            )


def without_last_bits(table: np.ndarray, dtype: Any) -> np.ndarray:
    """A float64 table whose columns are constant wherever they differ only by rounding.

    Scaling a column would make such differences as large as any signal.
    """
    if not jnp.issubdtype(dtype, jnp.floating):
        return table
    rounding = _LAST_BITS[is_narrow(np.empty(0, dtype))]
    spreads = np.ptp(table / 2, axis=0)  # halved, so that it cannot overflow
    is_blurred = (spreads > 0) & (spreads <= rounding / 2 * np.abs(table[0]))
    return np.where(is_blurred, table[0], table) if is_blurred.any() else table


def without_rounding(table: np.ndarray, dtype: Any) -> np.ndarray:
    """A float64 table without the directions that only its rounding to `dtype` has given it."""
    table = without_last_bits(table, dtype)
    if not (is_narrow(np.empty(0, dtype)) and table.any()):
        return table
    lengths = np.linalg.norm(table, axis=0)
    unit = table[:, lengths > 0] / lengths[lengths > 0]
    noise = 2 * float(jnp.finfo(dtype).eps) * (1 + (unit.shape[1] / len(unit)) ** 0.5)
    gram = unit.T @ unit if len(unit) > unit.shape[1] else unit @ unit.T
    with contextlib.suppress(np.linalg.LinAlgError):  # a quick proof of full rank
        np.linalg.cholesky(gram - noise**2 * np.eye(len(gram)))
        return table
    _, spreads, axes = np.linalg.svd(unit, full_matrices=False)
    rank = np.sum(spreads > noise)
    # Without a clear gap, the small directions may be the data's own.
    if (
        rank in (0, len(spreads))
        or spreads[rank - 1] < _GAP * spreads[rank]
        or spreads[rank] < 1e-12
    ):
        return table
    kept = unit @ axes[:rank].T @ axes[:rank]
    if np.any(np.linalg.norm(kept - unit, axis=1) > _GAP * noise * np.linalg.norm(unit, axis=1)):
        return table  # some rows are merely small beside the others
    cleaned = np.zeros_like(table)
    cleaned[:, lengths > 0] = kept * lengths[lengths > 0]
    return cleaned


def first_equal_rows(table: np.ndarray) -> np.ndarray:
    """For each row, the number of the first one that equals it."""
    _, firsts, kinds = np.unique(table, axis=0, return_index=True, return_inverse=True)
    return firsts[kinds.ravel()]


def as_categories(
    name: str, values: Any, rows: int, mask: Any = True
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values in order, and the index among them of each row's that is in `mask`."""
    values = _as_column(keeping_masks(values))
    array = one_per_row(name, np.asarray(values), rows)
    is_absent = np.ma.getmaskarray(values if np.ma.isMA(values) else array)
    if array.dtype.kind == "f" or is_narrow(array):
        is_absent = is_absent | ~np.isfinite(array)
    elif array.dtype.kind not in "biu":
        # As objects, since NumPy turns a NaN in a list of text into text.
        is_absent = is_absent | np.fromiter(map(is_missing, np.asarray(values, object).flat), bool)
    if np.any(is_absent := is_absent & mask):
        raise ValueError(f"{name} has NaN or no value in row {np.argmax(is_absent)}{MISSING}")
    array = array[np.broadcast_to(mask, rows)]
    if array.dtype.kind == "T":  # NumPy's text of any length, which files cannot hold
        array = np.array(array.tolist(), str)
    if array.dtype == object and all(isinstance(each, enum.Enum) for each in array):
        order = np.array([list(each.__class__.__members__).index(each.name) for each in array])
        _, firsts, indices = np.unique(order, return_index=True, return_inverse=True)
        return array[firsts], indices
    try:
        return np.unique(array, return_inverse=True)
    except TypeError:
        raise ValueError(f"{name} mixes text with numbers, so its values have no order") from None


def storable(names: np.ndarray) -> np.ndarray:
    """Without objects, which a file without pickles cannot hold."""
    if names.dtype != object:
        return names
    is_plain = all(isinstance(name, str | int | float | np.generic) for name in names)
    return np.array(names.tolist() if is_plain else [str(name) for name in names])


def _as_column(values: Any) -> Any:
    """A tuple or an enum in a list is one name, and a matrix with one column is that column."""
    if isinstance(values, list | tuple) and values and isinstance(values[0], tuple | enum.Enum):
        return np.fromiter(values, object)
    return np.asanyarray(values)[:, 0] if np.asarray(values).shape[1:] == (1,) else values


def as_two_classes(y: Any, rows: int, name: str = "y", mask: Any = True) -> np.ndarray:
    """±1 from any two labels, the larger being +1. A lone label is +1 unless it is a number ≤ 0."""
    labels, indices = as_categories(name, y, rows, mask)
    if len(labels) > 2:
        hint = '; a regression needs least_squares and targets="real"' * (name == "y")
        raise ValueError(
            f"{name} must hold two labels, but has {describe_labels(labels.tolist())}; "
            f"set one class against the rest, as in y == label{hint}"
        )
    is_off = [isinstance(each, int | float) and each <= 0 for each in labels.tolist()]
    signs = np.zeros(rows)
    signs[np.broadcast_to(mask, rows)] = (
        2 * indices - 1 if len(labels) == 2 else 1 - 2 * any(is_off)
    )
    return signs


def padded(array: np.ndarray, *least: int) -> np.ndarray:
    """Zeros appended up to a round shape, so that data of a similar size compiles only once."""

    def extra(size: int, floor: int) -> int:
        digits = 2 if size <= 256 else 4  # beyond that, the work costs more than compiling
        return max(floor - size, -size % 2 ** max(0, size.bit_length() - digits))

    return np.pad(array, [(0, extra(*pair)) for pair in zip(array.shape, least, strict=True)])
