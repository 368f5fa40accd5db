"""Dichotomies: a side, +1 or −1, for each condition."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxcap.core.checks import choice, describe_labels, whole_number
from jaxcap.core.tables import as_two_classes
from jaxcap.core.types import ArrayLike
from jaxcap.decoding.recording import Recording, in_order_of

DichotomiesLike: TypeAlias = ArrayLike | Sequence[str] | Mapping[str, ArrayLike] | None
_MOST_BY_DEFAULT, _MOST = 10_000, 1_000_000


class Dichotomies(NamedTuple):
    signs: np.ndarray  # (dichotomy, condition)
    labels: np.ndarray  # "" where there is none
    drawn_from: int | None = None  # how many there are, if these are a random sample

    @classmethod
    def checked(cls, given: DichotomiesLike, recording: Recording, seed: int) -> "Dichotomies":
        count, named = len(recording.names), named_dichotomies(recording.variables)
        listed: Any = [given] if isinstance(given, str) else given
        if isinstance(given, Mapping):
            rows = [
                in_order_of(recording.names, f"the dichotomy {k!r}", v) for k, v in given.items()
            ]
            return cls(_as_signs(rows, recording), np.array(list(map(str, given))))
        if hasattr(listed, "columns"):
            listed = [
                in_order_of(recording.names, "dichotomies", row) for _, row in listed.iterrows()
            ]
        elif np.iterable(listed):
            listed = list(in_order_of(recording.names, "dichotomies", listed))
        if isinstance(listed, list) and listed and all(isinstance(k, str) for k in listed):
            signs = [choice("variable with two values", name, named) for name in listed]
            return cls(np.array(signs), np.array(listed))
        if given is None or np.isscalar(given):
            table, total = _balanced(count, given, seed)
        else:
            table, total = _as_signs(listed, recording), None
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


def _as_signs(given: Any, recording: Recording) -> np.ndarray:
    names = recording.names.tolist()
    table = np.atleast_2d(np.asarray(given, object))
    if table.ndim != 2 or table.shape[1] != len(names) or not len(table):
        raise ValueError(
            f"each dichotomy needs +1 or −1 for each of the {len(names)} conditions, in their "
            f"sorted order, but dichotomies has shape {table.shape}"
        )
    if len(values := set(np.ravel(table.tolist()).tolist())) > 2:
        raise ValueError(
            f"dichotomies must hold only +1 and −1, but has {describe_labels(values)}; to leave a "
            "condition out, drop its rows"
        )
    signs = as_two_classes(table.ravel().tolist(), table.size, "dichotomies").reshape(table.shape)
    if (rows := np.flatnonzero(np.ptp(signs, axis=1) == 0)).size:
        raise ValueError(f"dichotomy {rows[0]} puts every condition on one side")
    return signs.astype(int)
