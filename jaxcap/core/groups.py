"""Recordings, which are rows in named groups, in any of the forms in which users have them."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np

from jaxcap.core.data import (
    as_array,
    as_matrix,
    as_numbers,
    check_same_order,
    columns_of,
    names_along,
    with_same_columns,
)
from jaxcap.core.labels import (
    as_categories,
    as_cells,
    as_two_classes,
    describe_labels,
    ranks_of,
    storable,
)
from jaxcap.core.types import ArrayLike, is_traced

# Rows that come with a group each, or else one (samples, features) array for each group.
Rows: TypeAlias = ArrayLike | Sequence[ArrayLike] | Mapping[Hashable, ArrayLike]
# One value for each row, or a frame or dictionary with a column for each variable.
Groups: TypeAlias = ArrayLike | Mapping[str, ArrayLike] | None


def as_rows(x: Any, groups: Groups, name: str = "groups") -> tuple[Any, Any]:
    """One matrix and each row's group. Either may be traced."""
    if groups is not None:
        check_same_order(**{"x": x, name: groups})
        if isinstance(x, Mapping) or (rows := as_numbers("x", x)).ndim > 2:
            raise ValueError(
                f"with {name}, x must have shape (rows, features): flatten each row, as in "
                f"x.reshape(len(x), -1), or leave {name} out if x holds one array for each"
            )
        return as_matrix("x", rows), groups
    names = names_along(x, 0)
    names = names if names is not None and names.is_unique else None
    if isinstance(x, np.ndarray) and x.dtype == object and x.size and np.ndim(x.flat[0]) == 2:
        x = list(x.flat)  # a cell array, as `loadmat` gives it
    elif hasattr(x, "iloc") and x.dtypes is np.dtype(object):  # a series of matrices
        x = list(x)
    if not isinstance(x, Mapping | list | tuple):
        if (stack := as_numbers("x", x)).ndim != 3 or not stack.size:
            raise ValueError(_needs_groups(name, f"an array of shape {stack.shape}"))
        names = np.arange(len(stack)) if names is None else names
        return stack.reshape(-1, stack.shape[2]), names.repeat(stack.shape[1])
    parts = with_same_columns("x", x if isinstance(x, Mapping) else dict(enumerate(x)))
    rows, names = _joined(parts, name), np.fromiter(parts, object) if names is None else names
    return rows, names.repeat(list(map(len, parts.values())))


def _joined(parts: dict[Any, Any], name: str) -> Any:
    arrays = list(parts.values())
    if all(part.ndim < 2 for part in arrays):
        raise ValueError(_needs_groups(name, "a list of rows" if parts else "nothing"))
    for key, part in parts.items():
        if part.ndim != 2 or 0 in part.shape:
            raise ValueError(f"x[{key!r}] must have shape (samples, features), not {part.shape}")
        if part.shape[1] != arrays[0].shape[1]:
            raise ValueError(
                f"x[{key!r}] has {part.shape[1]} features, but the first group has "
                f"{arrays[0].shape[1]}; if the arrays are (features, samples), transpose each"
            )
    return jnp.concatenate(arrays) if is_traced(*arrays) else np.concatenate(arrays)


def _needs_groups(name: str, found: str) -> str:
    return (
        f"without {name}, x must have shape ({name}, samples, features), or be a list of "
        f"(samples, features) arrays, but it is {found}; for rows, pass each one's group in {name}"
    )


def as_groups(groups: Any, rows: int, name: str = "groups") -> tuple[np.ndarray, np.ndarray]:
    """The names in order, and each row's index among them.

    With several variables, each combination of their values that occurs is a group.
    """
    columns = columns_of(groups)
    if not columns and (cells := as_cells(name, groups)).ndim == 2:
        columns = dict(enumerate(cells.T))
    if len(columns) <= 1:
        names, members = as_categories(name, next(iter(columns.values()), groups), rows)
    else:
        each = [as_categories(f"{name}[{key!r}]", values, rows) for key, values in columns.items()]
        indices = np.transpose([index for _, index in each])
        _, firsts, members = np.unique(indices, axis=0, return_index=True, return_inverse=True)
        names = np.array([", ".join(str(v[index[row]]) for v, index in each) for row in firsts])
    return storable(names), members.ravel()


def for_each_group(what: str, values: Any, names: np.ndarray, kind: str = "group") -> Any:
    """Values with one entry or column for each group, in the order of `names`.

    Those that carry names are matched by them, unless their container numbered them by itself.
    Ordered categories become their ranks.
    """
    if isinstance(values, Mapping):
        keys, cells = list(values), as_cells(what, list(values.values()))
    else:
        ranks = ranks_of(values)
        cells = as_cells(what, values) if ranks is None else ranks
        if (keys := names_along(values, cells.ndim - 1)) is None:
            return values if ranks is None else ranks
    # Groups that are named by tuples or enums are known by their text.
    places = {known: k for k, key in enumerate(keys) for known in (str(key), key)}
    found = [places.get(name, places.get(str(name))) for name in names.tolist()]
    if None not in found:
        return cells[..., found]
    numbers = range(len(names))
    if list(keys) in (list(numbers), [f"column_{k}" for k in numbers]):
        return cells
    raise ValueError(f"{what} has no entry for the {kind} {names.tolist()[found.index(None)]!r}")


def as_dichotomies(what: str, values: Any, names: np.ndarray, kind: str = "group") -> np.ndarray:
    """Rows of ±1, from either of two labels for each group, or from a stack of such rows."""
    ordered = for_each_group(what, values, names, kind)
    is_stack = isinstance(ordered, tuple | list) and len(ordered) and np.iterable(ordered[0])
    if is_stack and not isinstance(ordered[0], str | bytes):
        ordered = [as_array(what, for_each_group(what, row, names, kind)) for row in ordered]
    table = np.ma.atleast_2d(as_array(what, ordered))
    if table.ndim != 2 or table.shape[1] != len(names) or not len(table):
        raise ValueError(
            f"{what} must have one entry for each of the {len(names)} {kind}s, in the order of "
            f"their names or categories, or be a stack of such rows; it has shape {table.shape}"
        )
    if len(labels := as_categories(what, table.ravel(), table.size)[0]) > 2:
        raise ValueError(
            f"{what} must hold two labels, but has "
            f"{describe_labels(labels.tolist())}; to leave a {kind} out, drop its rows"
        )
    return as_two_classes(table.ravel(), table.size, what).reshape(table.shape)


def per_unit(what: str, indices: np.ndarray, names: np.ndarray, unit: str, ids: Any) -> np.ndarray:
    """Each trial's or block's index among `names`, from each row's. `ids` are `as_categories`."""
    unit_names, units = ids
    of_unit = indices[np.unique(units, return_index=True)[1]]
    if (rows := np.flatnonzero(of_unit[units] != indices)).size:
        one, two = names[[of_unit[units[rows[0]]], indices[rows[0]]]].tolist()
        raise ValueError(
            f"the {unit} {unit_names.tolist()[units[rows[0]]]!r} has rows in two {what}, {one!r} "
            f"and {two!r}; its name must not repeat between {what}"
        )
    return of_unit
