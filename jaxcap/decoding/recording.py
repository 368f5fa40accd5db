"""A recording, checked: its conditions, trials and variables, and their dichotomies."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxcap.compiling.snapshots import fingerprint
from jaxcap.core.checks import choice, whole_number
from jaxcap.core.data import check_same_order, columns_of
from jaxcap.core.groups import Groups, Rows, as_dichotomies, as_groups, as_rows, for_each_group
from jaxcap.core.labels import as_categories, as_cells, storable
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


DichotomiesLike: TypeAlias = ArrayLike | Sequence[str] | Mapping[str, ArrayLike] | None
_MOST_BY_DEFAULT, _MOST = 10_000, 1_000_000


class Dichotomies(NamedTuple):
    signs: np.ndarray  # (dichotomy, condition)
    labels: np.ndarray  # "" where there is none
    drawn_from: int | None = None  # how many there are, if these are a random sample

    @classmethod
    def checked(cls, given: DichotomiesLike, recording: Recording, seed: int) -> "Dichotomies":
        count, named = len(recording.names), named_dichotomies(recording.variables)
        if isinstance(given, Mapping):
            rows = [_as_signs(f"the dichotomy {k!r}", v, recording) for k, v in given.items()]
            if any(len(row) > 1 for row in rows) or not rows:
                raise ValueError("a dictionary of dichotomies needs one row for each name")
            return cls(np.concatenate(rows), np.array(list(map(str, given))))
        if given is None or (np.isscalar(given) and not isinstance(given, str)):
            table, total = _balanced(count, given, seed)
        elif (cells := np.atleast_1d(as_cells("dichotomies", given))).size and isinstance(
            cells[0], str
        ):
            signs = [choice("variable with two values", name, named) for name in cells.tolist()]
            return cls(np.array(signs), cells.astype(str))
        else:
            table, total = _as_signs("dichotomies", given, recording), None
        labels = [next((k for k, v in named.items() if abs(v @ row) == count), "") for row in table]
        return cls(table, np.array(labels), total)


def named_dichotomies(variables: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Each variable that has two values, and then the XOR of each two of them."""
    binary = {name: 2 * levels - 1 for name, levels in variables.items() if levels.max() == 1}
    pairs = itertools.combinations(binary, 2)
    crossed = {f"{one} XOR {two}": -binary[one] * binary[two] for one, two in pairs}
    return binary | {name: signs for name, signs in crossed.items() if np.ptp(signs)}


def _balanced(count: int, wanted: Any, seed: int) -> tuple[np.ndarray, int | None]:
    """All of them, or a random sample without repeats. The first condition is always +1."""
    if count % 2:
        raise ValueError(
            f"{count} conditions cannot be split in half; pass dichotomies, with +1 or −1 for each "
            "condition in sorted order"
        )
    total = math.comb(count, count // 2) // 2
    if wanted is None and total > _MOST_BY_DEFAULT:
        raise ValueError(
            f"{count} conditions have {total:.3g} balanced dichotomies; sample some with "
            "dichotomies=500, or pass your own"
        )
    size = total if wanted is None else whole_number("dichotomies", wanted, most=min(total, _MOST))
    halves: Any = itertools.combinations(range(1, count), count // 2 - 1)
    if size < total:
        rng, halves = np.random.default_rng([seed, 2]), {}
        while len(halves) < size:
            halves[tuple(np.sort(1 + rng.permutation(count - 1)[: count // 2 - 1]))] = None
    signs = np.full((size, count), -1)
    for row, half in zip(signs, halves, strict=True):
        row[[0, *half]] = 1
    return signs, total if size < total else None


def _as_signs(what: str, given: Any, recording: Recording) -> np.ndarray:
    signs = as_dichotomies(what, given, recording.names, "condition")
    if (rows := np.flatnonzero(np.ptp(signs, axis=1) == 0)).size:
        raise ValueError(f"dichotomy {rows[0]} puts every condition on one side")
    return signs.astype(int)
