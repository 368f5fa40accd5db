"""A recording, checked: its rows, their conditions and trials, and the named variables."""

import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxcap.core.checks import as_matrix, is_traced
from jaxcap.core.tables import as_categories, check_same_order, storable, without_last_bits
from jaxcap.core.types import ArrayLike

# One value for each row, or a frame or dictionary with a column for each variable.
Conditions: TypeAlias = ArrayLike | Mapping[str, ArrayLike]


class Recording(NamedTuple):
    x: np.ndarray  # float64, without the neurons that never change if it is to be standardised
    members: np.ndarray  # each row's condition, as an index into `names`
    names: np.ndarray
    trials: np.ndarray  # each row's trial, as an index into `trial_names`
    trial_names: np.ndarray
    variables: dict[str, np.ndarray]  # each condition's level, from 0 up
    factors: list[str]  # the variables that define the conditions

    @classmethod
    def checked(
        cls,
        x: ArrayLike,
        conditions: Conditions,
        trial_ids: ArrayLike | None,
        variables: Mapping[str, ArrayLike] | None,
        standardize: bool,
    ) -> "Recording":
        if is_traced(x):
            raise TypeError("decoding counts errors, so it cannot be traced or differentiated")
        check_same_order(x=x, conditions=conditions, trial_ids=trial_ids)
        given = as_matrix("x", x)
        table = np.array(given, float, order="C")
        columns, more = _columns(conditions), _columns(variables, "variables")
        for name, column in (columns | more).items():
            check_same_order(**{"x": x, str(name): column})
        check_same_order(**{str(name): column for name, column in columns.items()})
        names, members = _conditions(conditions, columns, len(table))
        if len(names) < 2:
            raise ValueError("there is only one condition, and decoding takes at least two")
        ids = np.arange(len(table)) if trial_ids is None else trial_ids
        trial_names, trials = as_categories("trial_ids", ids, len(table))
        levels = {
            str(name): _levels(str(name), values, members, names)
            for name, values in (columns | more).items()
        }
        factors = list(map(str, columns if len(columns) > 1 else more))
        recording = cls(table, members, names, trials, storable(trial_names), levels, factors)
        recording._check_finite()
        recording.per_trial("conditions", members, names)
        table = without_last_bits(table, given.dtype)
        varies = np.any(table != table[0], axis=0)
        if not varies.any():
            raise ValueError("all rows of x are equal, so there is nothing to decode")
        return recording._replace(x=table[:, varies] if standardize else table)

    def per_trial(self, what: str, indices: np.ndarray, names: np.ndarray) -> np.ndarray:
        """Each trial's index among `names`, from each row's."""
        of_trial = indices[np.unique(self.trials, return_index=True)[1]]
        if (rows := np.flatnonzero(of_trial[self.trials] != indices)).size:
            trial = self.trials[rows[0]]
            both = names[[of_trial[trial], indices[rows[0]]]].tolist()
            raise ValueError(
                f"the trial {self.trial_names[trial].item()!r} has rows in two {what}, {both[0]!r} "
                f"and {both[1]!r}; trial_ids must not repeat between {what}"
            )
        return of_trial

    def fingerprint(self) -> str:
        digest = hashlib.sha256(np.ascontiguousarray(self.x).data)
        digest.update(repr((self.members.tolist(), self.trials.tolist())).encode())
        return digest.hexdigest()

    def _check_finite(self) -> None:
        if (bad := np.argwhere(~np.isfinite(self.x))).size:
            row, column = bad[0]
            raise ValueError(
                f"x has NaN or infinity in row {row}, column {column}, which is in the trial "
                f"{self.trial_names[self.trials[row]].item()!r} of the condition "
                f"{self.names[self.members[row]].item()!r}"
            )


def _columns(table: Any, name: str | None = None) -> dict[Any, Any]:
    if isinstance(table, Mapping) or hasattr(table, "columns"):
        return {column: table[column] for column in getattr(table, "columns", table)}
    if name and table is not None:
        raise ValueError(f'{name} must map names to values, as in {{"context": contexts}}')
    return {}


def _conditions(
    conditions: Any, columns: dict[Any, Any], rows: int
) -> tuple[np.ndarray, np.ndarray]:
    """With several variables, each combination that occurs is a condition."""
    if (
        not columns
        and np.ndim(np.asarray(conditions, object)) == 2
        and not isinstance(conditions[0], tuple)
    ):
        columns = dict(enumerate(np.asarray(conditions).T))
    if len(columns) <= 1:
        names, members = as_categories("conditions", next(iter(columns.values()), conditions), rows)
        return storable(names), members
    levels, indices = zip(
        *(as_categories(f"conditions[{k!r}]", v, rows) for k, v in columns.items()), strict=True
    )
    combinations, members = np.unique(np.transpose(indices), axis=0, return_inverse=True)
    joined = [
        ", ".join(str(level[k]) for level, k in zip(levels, each, strict=True))
        for each in combinations
    ]
    return np.array(joined), members.ravel()


def in_order_of(names: np.ndarray, what: str, values: Any) -> Any:
    """A dictionary or a series has the conditions' names, unless pandas numbered it by itself."""
    if not hasattr(values, "keys"):
        return values
    named, wanted = {str(key): values[key] for key in values.keys()}, list(map(str, names.tolist()))  # noqa: SIM118
    if set(wanted) <= set(named):
        return [named[name] for name in wanted]
    if list(values.keys()) == list(range(len(names))):
        return list(named.values())
    raise ValueError(f"{what} has no entry for the condition {min(set(wanted) - set(named))!r}")


def _levels(name: str, values: Any, members: np.ndarray, names: np.ndarray) -> np.ndarray:
    """From a value for each row, or for each condition."""
    if len(values) == len(names) < len(members):
        what = f"the variable {name!r}"
        return as_categories(what, in_order_of(names, what, values), len(names))[1]
    indices = as_categories(f"the variable {name!r}", values, len(members))[1]
    levels = indices[np.unique(members, return_index=True)[1]]
    if (rows := np.flatnonzero(levels[members] != indices)).size:
        raise ValueError(
            f"the variable {name!r} takes two values in the condition "
            f"{names[members[rows[0]]].item()!r}; make it one of the columns of conditions"
        )
    return levels
