"""The one door for users' data: any container becomes a checked array before other code sees it.

Containers are known by what they offer, and convert themselves, so jaxcap imports none of their
libraries. `labels.py` and `groups.py` take labels and recordings through this door.
"""

import itertools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcap.core.types import is_narrow, is_traced

MISSING = " (masked and missing values count as NaN)"


def as_array(name: str, value: Any) -> Any:
    """A NumPy array, masked if `value` was. JAX's arrays stay as they are."""
    if isinstance(value, jax.Array | np.ma.MaskedArray):
        return value
    if hasattr(type(value), "toarray"):
        raise ValueError(f"{name} is a sparse matrix; pass {name}.toarray()")
    if hasattr(type(value), "detach"):  # a torch tensor, which NumPy cannot take in bfloat16
        value = value.detach().cpu()
        if str(value.dtype).endswith("bfloat16"):
            return np.asarray(value.float()).astype(jnp.bfloat16)
    if hasattr(type(value), "iloc") and value.ndim == 2:
        value = _of_pandas_frame(value)
    parts = [as_array(name, part) for part in value] if _holds_special_arrays(value) else None
    try:
        if parts is not None:
            return jnp.stack(parts) if is_traced(*parts) else np.ma.stack(parts)
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not rectangular: its rows differ in length") from error
    first = array.flat[0] if array.size else None
    if isinstance(first, list | np.ndarray) and len(set(map(np.shape, array.flat))) == 1:
        return as_array(name, array.tolist())  # a column of equal arrays
    if array.dtype.kind in "SO" and any(isinstance(each, bytes) for each in array.flat):
        # Escapes keep apart the names that are not UTF-8, and a missing entry stays missing.
        cells = [_as_text(each) for each in array.flat]
        is_text = all(isinstance(each, str) for each in cells)
        return np.fromiter(cells, object).astype(str if is_text else object).reshape(array.shape)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def _as_text(cell: Any) -> Any:
    return cell.decode("utf-8", "backslashreplace") if isinstance(cell, bytes) else cell


def _of_pandas_frame(frame: Any) -> Any:
    """NumPy would make an object of each entry if columns are nullable, or some are boolean."""
    dtypes = {getattr(dtype, "numpy_dtype", dtype) for dtype in frame.dtypes}
    if not (dtypes and all(isinstance(each, np.dtype) and each.kind in "biuf" for each in dtypes)):
        return frame
    if frame.isna().any(axis=None):
        return frame.to_numpy(float, na_value=np.nan)
    return frame.to_numpy(dtypes.pop() if len(dtypes) == 1 else np.result_type(*dtypes, np.int32))


def _holds_special_arrays(value: Any) -> bool:
    """Whether it is a list with masked arrays, tracers or tensors, which NumPy would mistreat."""
    if not isinstance(value, list | tuple) or set(map(type, value)) <= {int, float, bool, str}:
        return False
    has_special = any(np.ma.isMA(item) or hasattr(item, "detach") for item in value)
    return has_special or is_traced(*value) or any(map(_holds_special_arrays, value))


def as_numbers(name: str, value: Any) -> Any:
    """A real array. What is masked or missing becomes NaN."""
    array = as_array(name, value)
    if array.dtype.kind == "c":
        raise ValueError(f"{name} must be real, not complex")
    if isinstance(array, jax.Array):
        return array
    numbers = np.asarray(array)
    if numbers.dtype.kind not in "biuf" and not is_narrow(numbers):
        numbers = _numbers_from_objects(name, numbers, names_along(value, 1))
    return np.where(array.mask, np.nan, numbers) if np.ma.is_masked(array) else numbers


def is_missing(item: Any) -> bool:
    """For one entry: None, NaN, NaT or pandas' NA."""
    return not isinstance(item, str) and str(item) in ("nan", "None", "<NA>", "NaT", "--")


def _numbers_from_objects(name: str, array: np.ndarray, columns: Any) -> np.ndarray:
    numbers = np.empty(array.shape)
    for index, item in np.ndenumerate(array):
        try:
            numbers[index] = np.nan if is_missing(item) else float(item)
        except (TypeError, ValueError):
            where = f" in row {index[0]}" if index else ""
            if array.ndim == 2:
                where += f", column {index[1] if columns is None else columns[index[1]]!r}"
            raise ValueError(f"{name} must hold numbers, but has {str(item)!r}{where}") from None
    return numbers


def as_matrix(name: str, value: Any) -> Any:
    matrix = as_numbers(name, value)
    if matrix.ndim != 2:
        raise ValueError(f"{name} must have shape (patterns, inputs), not {matrix.shape}")
    if 0 in matrix.shape:
        raise ValueError(f"{name} has no {'columns' if len(matrix) else 'rows'}")
    return matrix


def check_finite(name: str, array: Any, mask: Any = True) -> None:
    if is_traced(array, mask):
        return
    bad = ~np.isfinite(np.asarray(array)).reshape(len(array), -1) & np.reshape(mask, (-1, 1))
    if bad.any():
        row, column = np.argwhere(bad)[0]
        where = f"row {row}" + f", column {column}" * (array.ndim > 1)
        raise ValueError(f"{name} has NaN or infinity in {where}{MISSING}")


def one_per_row(name: str, array: Any, rows: int) -> Any:
    if (shape := np.shape(array)) != (rows,):
        raise ValueError(f"{name} must have shape ({rows},), one per row of x, not {shape}")
    return array


def one_per_input(name: str, vector: Any, n: int) -> Any:
    if (shape := np.shape(vector)) != (n,):
        raise ValueError(f"{name} must have shape ({n},), one per column of x, not {shape}")
    return vector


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


def as_real_targets(y: Any, rows: int, mask: Any = True) -> Any:
    """One finite number for each row. A matrix with one column is that column."""
    values = as_numbers("y", y)
    values = one_per_row("y", values[:, 0] if values.shape[1:] == (1,) else values, rows)
    check_finite("y", values, mask)
    return values.astype(float)


def names_along(value: Any, axis: int) -> Any:
    """What a container calls its rows (0) or its columns (1); None if it does not say."""
    if hasattr(type(value), "indexes") and not isinstance(value, Mapping):  # xarray
        return value.indexes.get(value.dims[axis]) if axis < value.ndim else None
    if axis == 0:
        return value.index if hasattr(type(value), "iloc") else None
    return getattr(value, "column_names", value.columns) if is_frame(value) else None


def is_frame(value: Any) -> bool:
    return hasattr(type(value), "columns")


def columns_of(table: Any) -> dict[Any, Any]:
    """Those of a data frame or a dictionary, by name. Anything else has none."""
    if isinstance(table, Mapping):
        return dict(table)
    names = list(names_along(table, 1)) if is_frame(table) else []
    if len(set(names)) < len(names):
        raise ValueError(f"two columns have the same name, among {names}; rename one")
    return {name: table[name] for name in names}


def check_same_order(**named: Any) -> None:
    """Rows are paired by position, which is wrong if their names say otherwise."""
    for name, table in list(named.items()):
        if isinstance(table, Mapping) and not name.startswith("x"):  # its columns
            named |= {f"{name}[{key!r}]": column for key, column in table.items()}
    for (one, first), (other, second) in itertools.combinations(named.items(), 2):
        rows, others = names_along(first, 0), names_along(second, 0)
        if rows is None or others is None or len(rows) != len(others) or rows.equals(others):
            continue
        if rows.isin(others).all():
            raise ValueError(
                f"{one} and {other} have the same index in different orders; give {other} the "
                f"order of {one} with .loc, or pass {other}.to_numpy() to pair them by position"
            )


def with_same_columns(name: str, tables: Mapping[Any, Any]) -> dict[Any, Any]:
    """Each table as numbers. Those that name their columns get the order of the first that does."""
    arrays, first = {}, list[Any]()
    for key, table in tables.items():
        arrays[key], own = as_numbers(f"{name}[{key!r}]", table), names_along(table, 1)
        own = [] if own is None else list(own)
        first = first or own
        if own == first or len(own) != len(first):
            continue
        if set(own) != set(first) or len(set(own)) < len(own):
            raise ValueError(
                f"the columns of {name}[{key!r}] are not named as the first frame's; rename them, "
                "or pass to_numpy() of each to match them by position"
            )
        places = {column: place for place, column in enumerate(own)}
        arrays[key] = arrays[key][:, [places[column] for column in first]]
    return arrays
