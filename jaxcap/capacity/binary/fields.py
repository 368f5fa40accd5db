"""Comparing the field of ±1 weights with a level, so that rounding never decides.

Throughout this package a row is y·x, and weights store it when row·w > level, strictly.
"""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

_EPS = np.finfo(float).eps


def level_for(kappa: float, n: int) -> float:
    """The level of stability κ. It is set a little low, so that a field of 3 reaches κ = 3/√N."""
    level = (kappa - 1e-12 * abs(kappa)) * math.sqrt(n)
    return float(np.nan_to_num(level))


def as_integers(row: np.ndarray, level: float) -> tuple[list[int], int]:
    """The least integers for which row·w > level is the same as whole·w > whole_level."""
    entries = [Fraction(entry) for entry in row.tolist()]
    denominator = max(entry.denominator for entry in entries)  # all are powers of two
    unit = Fraction(math.gcd(*(int(entry * denominator) for entry in entries)) or 1, denominator)
    whole = [int(entry / unit) for entry in entries]
    reach = sum(map(abs, whole))
    return whole, min(max(math.floor(Fraction(level) / unit), -reach - 1), reach)


def exact_fields(rows: np.ndarray, weights: np.ndarray) -> list[Fraction]:
    return [sum(map(Fraction, terms), Fraction()) for terms in (rows * weights).tolist()]


def stored_rows(rows: np.ndarray, weights: np.ndarray, level: float) -> np.ndarray:
    """Which rows the weights store."""
    return np.array([field > level for field in exact_fields(rows, weights)])


def signs_of(number: int, n: int) -> np.ndarray:
    """The weights that `all_fields` lists at position `number`: bit i is set where wᵢ = +1."""
    return 2.0 * (number >> np.arange(n) & 1) - 1


def all_fields(row: np.ndarray) -> np.ndarray:
    """The fields of all the weight vectors."""
    fields = np.zeros(1, row.dtype)
    for entry in row:
        fields = np.concatenate([fields - entry, fields + entry])
    return fields


class Ranks(NamedTuple):
    """With w = (left, right), a row is stored just when `rank[right] >= needed[left]`."""

    rank: np.ndarray
    needed: np.ndarray


def ranks(row: np.ndarray, level: float, n_left: int) -> Ranks:
    """By floats where no field comes within rounding of the level, and by integers otherwise."""
    exponent = -np.frexp(max(np.abs(row).max(), abs(level)))[1]
    scaled, scaled_level = np.ldexp(row, exponent), np.ldexp(level, exponent)
    rounding = (len(row) + 2) * _EPS * (np.abs(scaled).sum() + abs(scaled_level))
    found, supplied, wanted = _compare(scaled, scaled_level, n_left)
    padded = np.concatenate([[-np.inf], supplied, [np.inf]])
    below, above = padded[:-1][found.needed], padded[1:][found.needed]
    if np.all((wanted - below > rounding) & (above - wanted > rounding)):
        return found
    whole, whole_level = as_integers(row, level)
    fits_int64 = sum(map(abs, whole)) < 2**61
    return _compare(np.array(whole, np.int64 if fits_int64 else object), whole_level, n_left)[0]


def _compare(row: np.ndarray, level: float, n_left: int) -> tuple[Ranks, np.ndarray, np.ndarray]:
    """The ranks, the right halves' fields in order, and what each left half needs them to pass."""
    wanted, supplied = level - all_fields(row[:n_left]), all_fields(row[n_left:])
    order = np.argsort(supplied)
    rank, supplied = np.empty(len(order), np.uint16), supplied[order]
    rank[order] = np.arange(len(order))
    needed = np.searchsorted(supplied, wanted, side="right").astype(np.uint16)
    return Ranks(rank, needed), supplied, wanted
