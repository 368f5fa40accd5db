"""Dichotomies: a side, +1 or −1, for each condition."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxcap.core.checks import choice, whole_number
from jaxcap.core.groups import as_dichotomies
from jaxcap.core.labels import as_cells
from jaxcap.core.types import ArrayLike
from jaxcap.decoding.recording import Recording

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
