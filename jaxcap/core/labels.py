"""Users' labels: their order, and the way between two of them and ±1."""

import dataclasses
import enum
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.core.data import (
    MISSING,
    as_array,
    as_mask,
    as_matrix,
    as_numbers,
    as_real_targets,
    check_finite,
    check_same_order,
    columns_of,
    is_frame,
    is_missing,
    one_per_row,
)
from jaxcap.core.steps import counted
from jaxcap.core.tables import as_inputs
from jaxcap.core.types import is_narrow, is_traced


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, repr=False)
class Labels:
    """Those that stand for −1 and +1. They may be text, so `jit` does not trace them."""

    values: tuple[Any, Any]
    dtype: np.dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.fromiter(self.values, object).astype(dtype or self.dtype)

    def __repr__(self) -> str:
        return repr(self.values)


# None stands for ±1. Traced labels are ±1 or 0/1, and an array says which.
KnownLabels: TypeAlias = Labels | Array | None


def labels_of(y: Any, mask: Any, rows: int) -> KnownLabels:
    """Those of a training set that has been checked."""
    if is_traced(*jax.tree.leaves(y)):
        y = jnp.asarray(y)
        if y.dtype == bool:
            return Labels((False, True), np.dtype(bool))
        has_bits = jnp.any(mask & (y == 0)) & ~jnp.any(mask & (y < 0))
        return jnp.array([has_bits - jnp.int32(1), 1], jnp.int32)
    if is_traced(mask):  # then the labels are ±1 or 0/1, and masked rows may hold anything
        values = as_numbers("y", y)
        mask = np.isin(values, (-1, 1) if np.any(values == -1) else (0, 1))
    names = as_categories("y", y, rows, np.asarray(mask))[0]
    if set(names.tolist()) <= {-1, 1} and names.dtype != bool:
        return None
    if len(names) == 1 and names[0] in (0, 1):
        names = np.array([0, 1], names.dtype)
    return Labels(tuple(names.tolist()), names.dtype) if len(names) == 2 else None


def as_labels(activations: Any, labels: KnownLabels) -> Any:
    """The label of each answer, which is the one for +1 where the activation is positive."""
    is_on = activations > 0
    if not isinstance(labels, Labels):
        off, on = (np.int32(-1), np.int32(1)) if labels is None else labels
        return is_on.__array_namespace__().where(is_on, on, off)
    if not is_traced(activations):
        return np.asarray(labels)[np.asarray(is_on, int)]
    if not _fits_in_jax(labels):
        raise TypeError(f"JAX cannot hold the labels {labels}; train on small numbers or booleans")
    off, on = np.asarray(labels)
    answers = jnp.where(is_on, on, off)
    return counted("predict", answers, activations) if labels.dtype.kind == "f" else answers


def _fits_in_jax(labels: Labels) -> bool:
    if labels.dtype.kind not in "biuf":
        return False
    narrowed = np.asarray(labels).astype(jax.dtypes.canonicalize_dtype(labels.dtype))
    return np.allclose(narrowed, labels.values) and narrowed[0] != narrowed[1]


def in_signs(y: Any, mask: Any, labels: KnownLabels, rows: int) -> Any:
    """±1 if `y` holds these labels. A `y` of ±1 or 0/1 speaks for itself, and stays as it is."""
    if not isinstance(labels, Labels):
        return y
    off, on = labels.values
    if is_traced(mask, *jax.tree.leaves(y)):
        if not _fits_in_jax(labels):
            return y
        y = jnp.asarray(y)
        return jnp.where(jnp.all(~mask | (y == off) | (y == on)), jnp.where(y == on, 1, -1), y)
    names, indices = as_categories("y", y, rows, np.asarray(mask))
    if not (unknown := [name for name in names.tolist() if name not in labels.values]):
        signs = np.zeros(rows)
        signs[np.asarray(mask)] = np.array([1 if k == on else -1 for k in names.tolist()])[indices]
        return signs
    if set(names.tolist()) <= {-1, 0, 1}:
        return y
    raise ValueError(f"y has the label {unknown[0]!r}, but the unit was trained on {labels}")


def as_categories(
    name: str, values: Any, rows: int, mask: Any = True
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values in order, and the index among them of each row's that is in `mask`.

    Ordered categories and enums keep their own order, and anything else is sorted.
    """
    if is_frame(values) and values.shape[1] == 1:
        (values,) = columns_of(values).values()
    array = as_cells(name, values)
    array = one_per_row(name, array[:, 0] if array.shape[1:] == (1,) else array, rows)
    is_absent, array = np.ma.getmaskarray(array), np.asarray(array)
    if array.dtype.kind == "f" or is_narrow(array):
        is_absent = is_absent | ~np.isfinite(array)
    elif array.dtype.kind not in "biu":
        # NumPy turns a NaN in a list of text into text.
        is_list = isinstance(values, list | tuple) and array.dtype != object
        cells = np.array(values, object) if is_list else array
        is_absent = is_absent | np.fromiter(map(is_missing, cells.flat), bool)
    if np.any(is_absent := is_absent & mask):
        raise ValueError(f"{name} has NaN or no value in row {np.argmax(is_absent)}{MISSING}")
    is_on, ranks = np.broadcast_to(mask, rows), ranks_of(values)
    array = array[is_on]
    if array.dtype.kind == "T":  # NumPy's text of any length, which files cannot hold
        array = np.array(array.tolist(), str)
    keys = array if ranks is None else ranks[is_on]
    if keys.dtype == object and all(isinstance(each, enum.Enum) for each in keys):
        keys = np.array([list(each.__class__.__members__).index(each.name) for each in keys])
    try:
        _, firsts, indices = np.unique(keys, return_index=True, return_inverse=True)
    except TypeError:
        raise ValueError(f"{name} mixes text with numbers, so its values have no order") from None
    return array[firsts], indices


def as_cells(name: str, values: Any) -> Any:
    """`as_array`, where a tuple or an enum in a list is one name."""
    if isinstance(values, list | tuple) and values and isinstance(values[0], tuple | enum.Enum):
        return np.fromiter(values, object)
    return np.asanyarray(as_array(name, values))


def ranks_of(column: Any) -> np.ndarray | None:
    """Each entry's place among ordered categories, or NaN. None if the column has no such order."""
    dtype: Any = getattr(column, "dtype", None)
    in_arrow = column.array.__arrow_array__() if hasattr(dtype, "pyarrow_dtype") else column
    if getattr(dtype, "ordered", False) or type(dtype).__name__ == "Enum":  # pandas; polars
        categories = dtype.categories
    elif getattr(getattr(in_arrow, "type", None), "ordered", False):
        categories = in_arrow.unique().dictionary
    else:
        return None
    places = {each: k for k, each in enumerate(as_cells("categories", categories).tolist())}
    return np.array([places.get(each, np.nan) for each in as_cells("categories", column).tolist()])


def storable(names: np.ndarray) -> np.ndarray:
    """Without objects, which a file without pickles cannot hold."""
    if names.dtype != object:
        return names
    is_plain = all(isinstance(name, str | int | float | np.generic) for name in names)
    return np.array(names.tolist() if is_plain else [str(name) for name in names])


def describe_labels(labels: Any) -> str:
    shown = ", ".join(map(repr, sorted(labels)[:5]))
    return f"{len(labels)}: {shown}{', …' * (len(labels) > 5)}"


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


def as_training_set(x: Any, y: Any, mask: Any, is_real: bool = False) -> tuple[Array, Any, Any]:
    """Checked patterns, labels and mask. Masked rows may hold anything."""
    check_same_order(x=x, y=y, mask=mask)
    x = as_matrix("x", x)
    mask = as_mask(mask, len(x))
    is_on = mask.astype(bool)
    check_finite("x", x, is_on)
    if is_real or is_traced(mask, *jax.tree.leaves(y)):
        y = as_real_targets(y, len(x), is_on) if is_real else as_numbers("y", y)
        one_per_row("y", y, len(x))
        if mask.dtype != bool:  # a bad mask cannot raise here, but can spoil the labels
            y = jnp.where(mask == is_on, y, np.nan)
        return as_inputs(x, finite=False), y, is_on
    signs = as_two_classes(y, len(x), mask=np.asarray(is_on))
    if abs(signs.sum()) == np.count_nonzero(signs) > 0:
        _check_lone_label(as_cells("y", y).ravel().tolist(), int(np.argmax(is_on)))
    return as_inputs(x, finite=False), signs, is_on


def _check_lone_label(labels: list[Any], row: int) -> None:
    """Of two labels the larger is +1, so one alone is known only if it is ±1, 0/1 or a boolean."""
    lone, others = labels[row], set(labels) - {labels[row]}
    is_lower = len(others) == 1 and all(isinstance(k, int | float) and k > 1 for k in others)
    if lone not in (-1, 0, 1) or (lone == 1 and is_lower):
        raise ValueError(
            f"the unmasked rows have only the label {lone!r}, which may be +1 or −1; pass "
            "booleans, as in y == label"
        )


def as_labellings(y: Any, rows: int) -> tuple[np.ndarray, bool]:
    """A stack of ±1 labellings of the rows, and whether a single one was given."""
    cells = np.asanyarray(as_array("y", y))
    if cells.ndim != 2 or cells.shape == (rows, 1):
        return as_two_classes(y, rows)[None], True
    if is_frame(y):
        stack = list(columns_of(y).values())
    else:
        stack = list(cells if cells.shape[1] == rows else cells.T)
    if not stack or len(stack[0]) != rows:
        raise ValueError(f"y must have shape ({rows},) or (labellings, {rows}), not {cells.shape}")
    return np.array([as_two_classes(one, rows, f"y[{k}]") for k, one in enumerate(stack)]), False
