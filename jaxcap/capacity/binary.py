"""Exact answers for weights of ±1: counts, verdicts and capacity curves."""

import math
import sys
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from jaxcap.capacity import binary_search
from jaxcap.capacity.binary_search import exact_fields, level_for
from jaxcap.capacity.proofs import NO, UNDECIDED, YES
from jaxcap.core.checks import is_binary, real
from jaxcap.core.data import as_table, check_same_order
from jaxcap.core.labels import as_two_classes
from jaxcap.core.types import ArrayLike

MOST_INPUTS = 45


class Decision(NamedTuple):
    verdict: int
    weights: np.ndarray | None
    margin: float  # of these weights, which need not be the largest possible
    method: str


def asks_for_binary(
    weights: str,
    *,
    fit_bias: bool = False,
    signs: ArrayLike | None = None,
    unit: str = "perceptron",
) -> bool:
    """Whether ±1 weights are asked for. Options that cannot go with them are refused."""
    if not is_binary(weights):
        return False
    if unit != "perceptron":
        raise ValueError(f"weights='binary' applies to a perceptron only, not to unit={unit!r}")
    if signs is not None:
        raise ValueError("signs cannot go with weights='binary': a sign would fix its weight")
    if fit_bias:
        raise ValueError(
            "fit_bias cannot go with weights='binary'; for a bias of ±c, add a column of c"
        )
    return True


def method(n: int) -> str:
    """The name of the search that shows a set to be infeasible."""
    return "exhaustive" if n <= binary_search.MOST_INPUTS else "milp"


def check_size(p: int, n: int) -> None:
    if n > MOST_INPUTS:
        raise ValueError(
            f"exact verdicts on ±1 weights are limited to {MOST_INPUTS} inputs, not {n}; "
            "rules.reinforced_bp, or capacity_curve with exact=False, gives a lower bound"
        )
    binary_search.check_rows(p, min(n, binary_search.MOST_INPUTS))


def decide(x: np.ndarray, y: np.ndarray, max_nodes: int | None) -> Decision:
    """The verdict on one set. Weights are rechecked in exact arithmetic, on the raw rows."""
    check_size(*x.shape)
    rows, n = y[:, None] * x, x.shape[1]
    if method(n) == "exhaustive":
        weights = binary_search.longest_stored(rows, 0.0)[1]
        verdict = NO if weights is None else YES
    else:
        verdict, weights = binary_search.solve(rows, 0.0, max_nodes)
    if weights is None:
        return Decision(verdict, None, math.nan, method(n))
    least = min(exact_fields(rows, weights))
    if least <= 0:
        return Decision(UNDECIDED, None, math.nan, method(n))
    return Decision(
        YES, weights, float(min(least, Fraction(sys.float_info.max))) / math.sqrt(n), method(n)
    )


def critical_sizes(rows: np.ndarray, kappa: float, max_nodes: int | None) -> tuple[int, int]:
    """The most leading rows proved storable, and the fewest proved not to be, or else P + 1."""
    level = level_for(kappa, rows.shape[1])
    if method(rows.shape[1]) == "milp":
        return binary_search.critical_sizes(rows, level, max_nodes)
    stored = binary_search.longest_stored(rows, level)[0]
    return stored, stored + 1


def count_solutions(
    x: ArrayLike, y: ArrayLike, *, kappa: float = 0.0, nested: bool = False
) -> int | np.ndarray:
    """The exact number of weight vectors in {−1, +1}^N that store every pattern.

    All 2^N are tried, for N up to 31. A pattern is stored when y w·x > 0, so a zero field is an
    error. The count is free of rounding errors: floats are taken at their exact binary values, so
    give integers where fields are meant to cancel.

    Args:
        x: a list, array or data frame of shape (P, N). There is no bias.
        y: any two labels, the larger being +1.
        kappa: if not zero, the stability y w·x/√N that every pattern must reach.
        nested: count for the first 1, 2, … P patterns, which takes no more work.

    Returns:
        The count or, with `nested`, an array of P counts.

    >>> x, y = [[1, 1, 1], [1, -1, 1], [1, 1, -1]], [1, 1, -1]
    >>> jaxcap.count_solutions(x, y)
    1
    >>> jaxcap.count_solutions(x, y, nested=True)
    array([4, 2, 1])

    References:
        Krauth and Opper, J. Phys. A 22, L519 (1989).
        Derrida, Griffiths and Prügel-Bennett, J. Phys. A 24, 4907 (1991).
    """
    check_same_order(x=x, y=y)
    table = as_table(x)
    p, n = table.shape
    labels, level = as_two_classes(y, p), level_for(real("kappa", kappa), n)
    if n > binary_search.MOST_INPUTS:
        raise ValueError(
            f"counting is limited to {binary_search.MOST_INPUTS} inputs, not {n}; "
            "separability(weights='binary') gives a verdict on somewhat more"
        )
    binary_search.check_rows(p, n)
    counts = binary_search.count(labels[:, None] * table, level)
    return counts if nested else int(counts[-1])
