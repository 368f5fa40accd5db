"""Can ±1 weights store this set? The limits, and the choice of method."""

import math
import sys
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from jaxcap.capacity.binary import exhaustive, integer_program
from jaxcap.capacity.binary.fields import exact_fields, level_for
from jaxcap.capacity.verdicts import NO, UNDECIDED, YES
from jaxcap.core.checks import is_binary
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
    return "exhaustive" if n <= exhaustive.MOST_INPUTS else "milp"


def check_size(p: int, n: int) -> None:
    if n > MOST_INPUTS:
        raise ValueError(
            f"exact verdicts on ±1 weights are limited to {MOST_INPUTS} inputs, not {n}; "
            "rules.reinforced_bp, or capacity_curve with exact=False, gives a lower bound"
        )
    exhaustive.check_rows(p, min(n, exhaustive.MOST_INPUTS))


def decide(x: np.ndarray, y: np.ndarray, max_nodes: int | None) -> Decision:
    """The verdict on one set. Weights are rechecked in exact arithmetic, on the raw rows."""
    check_size(*x.shape)
    rows, n = y[:, None] * x, x.shape[1]
    if method(n) == "exhaustive":
        weights = exhaustive.longest_stored(rows, 0.0)[1]
        verdict = NO if weights is None else YES
    else:
        verdict, weights = integer_program.solve(rows, 0.0, max_nodes)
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
        return integer_program.critical_sizes(rows, level, max_nodes)
    stored = exhaustive.longest_stored(rows, level)[0]
    return stored, stored + 1
