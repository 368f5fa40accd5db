"""A recording, checked: its conditions, trials and variables, and their dichotomies."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxcap.compiling.snapshots import fingerprint
from jaxcap.core.checks import choice, whole_number
from jaxcap.core.data import as_numbers, check_same_order, columns_of, names_along
from jaxcap.core.groups import (
    Groups,
    Rows,
    as_dichotomies,
    as_groups,
    as_rows,
    for_each_group,
    per_unit,
)
from jaxcap.core.labels import as_categories, as_cells, storable
from jaxcap.core.tables import without_last_bits
from jaxcap.core.types import ArrayLike, refuse_traced


class Recording(NamedTuple):
    x: np.ndarray  # (time, row, neuron); if it is standardised, without neurons that never change
    times: Any  # None if `x` came without that axis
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
        check_same_order(x=x, conditions=conditions, trial_ids=trial_ids, variables=variables)
        given, times, conditions = _with_time_first(x, conditions)
        refuse_traced(given, "there is no decoding, since it counts errors")
        tables, rows = np.array(given, float, order="C"), given.shape[1]
        columns, more = columns_of(conditions), columns_of(variables)
        if variables is not None and not (more or isinstance(variables, Mapping)):
            raise ValueError('variables must map names to values, as in {"context": contexts}')
        names, members = as_groups(conditions, rows, "conditions")
        if len(names) < 2:
            raise ValueError("there is only one condition, and decoding takes at least two")
        ids = np.arange(rows) if trial_ids is None else trial_ids
        trial_names, trials = as_categories("trial_ids", ids, rows)
        levels = {
            str(name): _levels(str(name), values, members, names)
            for name, values in (columns | more).items()
        }
        factors = list(map(str, columns if len(columns) > 1 else more))
        recording = cls(
            tables, times, members, names, trials, storable(trial_names), levels, factors
        )
        recording._check_finite()
        recording.per_trial("conditions", members, names)
        for table in tables:
            table[:] = without_last_bits(table, given.dtype)
        varies = np.any(tables != tables[:, :1], axis=(0, 1))
        if not varies.any():
            raise ValueError("all rows of x are equal, so there is nothing to decode")
        return recording._replace(x=tables.compress(varies, axis=2)) if standardize else recording

    @property
    def conditions(self) -> np.ndarray:
        """Each trial's."""
        return self.per_trial("conditions", self.members, self.names)

    def per_trial(self, what: str, indices: np.ndarray, names: np.ndarray) -> np.ndarray:
        """Each trial's index among `names`, from each row's."""
        return per_unit(what, indices, names, "trial", (self.trial_names, self.trials))

    def settings(self, seed: int) -> dict[str, Any]:
        data = fingerprint(self.x, self.members, self.trials)
        times = None if self.times is None else len(self.times)
        return {"data": data, "times": times, "seed": seed, "dtype": "float64"}

    def _check_finite(self) -> None:
        if (bad := np.argwhere(~np.isfinite(self.x))).size:
            time, row, column = bad[0]
            when = "" if self.times is None else f" at time {self.times[time]:g}"
            raise ValueError(
                f"x has NaN or infinity{when} in row {row}, column {column}, which is in the trial "
                f"{self.trial_names[self.trials[row]].item()!r} of the condition "
                f"{self.names[self.members[row]].item()!r}"
            )


def _with_time_first(x: Any, conditions: Any) -> tuple[Any, np.ndarray | None, Any]:
    """The activity, its times if it has that axis, and each row's condition."""
    is_table = conditions is not None and not isinstance(x, Mapping)
    given = as_numbers("x", x) if is_table else x
    if not (is_table and given.ndim == 3 and given.size):
        rows, conditions = as_rows(given, conditions, "conditions")
        return rows[None], None, conditions
    times = np.asarray(names_along(x, 2))
    times = times if times.dtype.kind in "iuf" else np.arange(given.shape[2])
    return given.transpose(2, 0, 1), times, conditions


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
_FOR_CLASSES = "use decoding.classify to tell any number of classes apart"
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
        cells = np.atleast_1d(as_cells("dichotomies", given))
        if given is None or (np.isscalar(given) and not isinstance(given, str)):
            table, total = _balanced(count, given, seed)
        elif isinstance(next(iter(cells), None), str):
            if many := (recording.variables.keys() - named.keys()) & set(cells.tolist()):
                raise ValueError(f"{min(many)!r} does not have two values; {_FOR_CLASSES}")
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
            f"condition in order, or {_FOR_CLASSES}"
        )
    total = math.comb(count, count // 2) // 2
    if wanted is None and total > _MOST_BY_DEFAULT:
        raise ValueError(
            f"{count} conditions have {total:.3g} balanced dichotomies; sample some with "
            f"dichotomies=500, pass your own, or {_FOR_CLASSES}"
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
