"""A recording, checked: its rows, their conditions and trials, and the named variables."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxcap.compiling.snapshots import fingerprint
from jaxcap.core.data import check_same_order, columns_of
from jaxcap.core.groups import Groups, Rows, as_groups, as_rows, for_each_group
from jaxcap.core.labels import as_categories, storable
from jaxcap.core.tables import without_last_bits
from jaxcap.core.types import ArrayLike, refuse_traced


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
        x: Rows,
        conditions: Groups,
        trial_ids: ArrayLike | None,
        variables: Mapping[str, ArrayLike] | None,
        standardize: bool,
    ) -> "Recording":
        given, conditions = as_rows(x, conditions, "conditions")
        refuse_traced(given, "there is no decoding, since it counts errors")
        check_same_order(x=x, conditions=conditions, trial_ids=trial_ids, variables=variables)
        table = np.array(given, float, order="C")
        columns, more = columns_of(conditions), columns_of(variables)
        if variables is not None and not (more or isinstance(variables, Mapping)):
            raise ValueError('variables must map names to values, as in {"context": contexts}')
        names, members = as_groups(conditions, len(table), "conditions")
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

    def settings(self, seed: int) -> dict[str, Any]:
        data = fingerprint(self.x, self.members, self.trials)
        return {"data": data, "seed": seed, "dtype": "float64"}

    def _check_finite(self) -> None:
        if (bad := np.argwhere(~np.isfinite(self.x))).size:
            row, column = bad[0]
            raise ValueError(
                f"x has NaN or infinity in row {row}, column {column}, which is in the trial "
                f"{self.trial_names[self.trials[row]].item()!r} of the condition "
                f"{self.names[self.members[row]].item()!r}"
            )


def _levels(name: str, values: Any, members: np.ndarray, names: np.ndarray) -> np.ndarray:
    """From a value for each row, or for each condition."""
    if len(values) == len(names) < len(members):
        what = f"the variable {name!r}"
        return as_categories(what, for_each_group(what, values, names, "condition"), len(names))[1]
    indices = as_categories(f"the variable {name!r}", values, len(members))[1]
    levels = indices[np.unique(members, return_index=True)[1]]
    if (rows := np.flatnonzero(levels[members] != indices)).size:
        raise ValueError(
            f"the variable {name!r} takes two values in the condition "
            f"{names[members[rows[0]]].item()!r}; make it one of the columns of conditions"
        )
    return levels
