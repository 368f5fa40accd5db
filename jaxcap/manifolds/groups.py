"""Groups of points, from the forms in which users have them."""

import hashlib
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.core.checks import as_matrix, as_numbers, is_traced
from jaxcap.core.tables import as_categories, as_table, check_same_order, storable, without_rounding
from jaxcap.core.types import ArrayLike

# Rows that come with a group each, or else one (samples, features) array for each group.
Manifolds: TypeAlias = ArrayLike | Sequence[ArrayLike] | Mapping[Hashable, ArrayLike]


class Groups(NamedTuple):
    """Checked float64 rows, each group's together."""

    rows: np.ndarray
    members: np.ndarray  # each row's group, as an index into `names`
    names: np.ndarray
    order: np.ndarray  # each row's place in the user's table

    def fingerprint(self) -> str:
        """What tells a checkpoint of other data, without storing the data."""
        digest = hashlib.sha256(self.rows.data)
        digest.update(repr((self.members.tolist(), self.names.tolist())).encode())
        return digest.hexdigest()


def as_groups(x: Manifolds, groups: ArrayLike | None) -> Groups:
    rows, groups = as_rows(x, groups)
    if is_traced(rows, groups):
        raise TypeError(
            "this returns NumPy arrays; under jax.grad, jit or vmap, use "
            "jaxcap.manifolds.critical_dimension"
        )
    table = without_rounding(as_table(rows), rows.dtype)
    names, members = group_names(groups, len(table))
    if np.all(table[1] == table[0]) and np.all(table == table[0]):
        raise ValueError("all rows of x are equal, so there is nothing to separate")
    order = np.argsort(members, kind="stable")
    if np.any(np.diff(members) < 0):
        table, members = table[order], members[order]
    return Groups(np.ascontiguousarray(table), members, names, order)


def as_rows(x: Manifolds, groups: ArrayLike | None) -> tuple[Array | np.ndarray, ArrayLike]:
    """One matrix and each row's group. Either may be traced."""
    if groups is not None:
        check_same_order(x=x, groups=groups)
        if isinstance(x, Mapping) or np.ndim(rows := as_numbers("x", x)) > 2:  # type: ignore[arg-type]
            raise ValueError(
                "with groups, x must have shape (rows, features): flatten each row, as in "
                "x.reshape(len(x), -1), or leave groups out if x holds one array for each group"
            )
        return as_matrix("x", x if isinstance(rows, Array) else rows), groups
    if isinstance(x, np.ndarray) and x.dtype == object and x.size and np.ndim(x.flat[0]) == 2:
        x = list(x.flat)  # a cell array, as `loadmat` gives it
    if isinstance(x, Mapping | list | tuple):
        return _joined(x if isinstance(x, Mapping) else dict(enumerate(x)))
    stack = as_numbers("x", x)  # type: ignore[arg-type]
    if stack.ndim != 3 or 0 in stack.shape:
        raise ValueError(_needs_groups(f"an array of shape {stack.shape}"))
    return stack.reshape(-1, stack.shape[2]), np.repeat(np.arange(len(stack)), stack.shape[1])


def group_names(groups: ArrayLike, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The names in sorted order, and the index among them of each row's."""
    names, members = as_categories("groups", groups, rows)
    if len(names) < 2:
        raise ValueError("there is only one group, and separating takes at least two")
    return storable(names), members


def _joined(arrays: Mapping[Hashable, ArrayLike]) -> tuple[Array | np.ndarray, ArrayLike]:
    parts = [as_numbers(f"x[{name!r}]", array) for name, array in _by_column_name(arrays).items()]
    if not parts or all(part.ndim < 2 for part in parts):
        raise ValueError(_needs_groups("a list of rows" if parts else "nothing"))
    for name, part in zip(arrays, parts, strict=True):
        if part.ndim != 2 or 0 in part.shape:
            raise ValueError(f"x[{name!r}] must have shape (samples, features), not {part.shape}")
        if part.shape[1] != parts[0].shape[1]:
            raise ValueError(
                f"x[{name!r}] has {part.shape[1]} features, but the first group has "
                f"{parts[0].shape[1]}; if the arrays are (features, samples), transpose each"
            )
    names = np.fromiter(arrays, object)
    join = jnp.concatenate if is_traced(*parts) else np.concatenate
    return join(parts), np.repeat(names, [len(part) for part in parts])


def _by_column_name(arrays: Mapping[Hashable, Any]) -> Mapping[Hashable, Any]:
    """Data frames with their columns in the order of the first one."""
    frames = {
        name: each for name, each in arrays.items() if hasattr(each, "iloc") and each.ndim == 2
    }
    matched = dict(arrays)
    for name, frame in frames.items():
        first = next(iter(frames.values())).columns
        if len(first) == len(frame.columns) and not frame.columns.equals(first):
            if not (first.is_unique and first.isin(frame.columns).all()):
                raise ValueError(
                    f"the columns of x[{name!r}] are not named as the first frame's; rename them, "
                    "or pass to_numpy() of each to match them by position"
                )
            matched[name] = frame[first]
    return matched


def _needs_groups(found: str) -> str:
    return (
        "without groups, x must have shape (groups, samples, features), or be a list of "
        f"(samples, features) arrays, but it is {found}; for rows, pass each one's group in groups"
    )
