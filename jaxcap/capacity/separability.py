"""Whether a data set is separable, and with what margin."""

from typing import Any

import numpy as np

from jaxcap.capacity import binary
from jaxcap.capacity.decide import Separability, decide_planes, decide_slabs
from jaxcap.capacity.proofs import NAMES, NO, YES
from jaxcap.core.checks import choice, flag, optional, step_count, weight_signs
from jaxcap.core.data import as_table, check_same_order, one_per_input
from jaxcap.core.fit import CLASSIFYING_UNITS
from jaxcap.core.labels import as_labellings
from jaxcap.core.precision import exactly
from jaxcap.core.types import ArrayLike


def separability(
    x: ArrayLike,
    y: ArrayLike,
    fit_bias: bool = False,
    *,
    signs: ArrayLike | None = None,
    unit: str = "perceptron",
    max_steps: int | None = None,
    weights: str = "real",
) -> Any:
    """Decide whether one unit can store the patterns: for a perceptron, linear separability.

    For a perceptron with real weights, either some weights make every y (w·x + b) positive, or some
    convex combination of the y·x is zero, and never both. The result contains whichever was found,
    as a proof that you can check. It is always computed in float64. For ±1 weights and for
    hyper-ridges, "not_separable" comes with no such proof.

    Args:
        x: a list, array or data frame of shape (rows, columns). It needs no scaling.
        y: any two labels, the larger being +1. For many labellings, give a stack of shape
            (labellings, rows) or a data frame with one in each column.
        fit_bias: allow a bias.
        signs: +1, −1 or 0 (free) for each weight, or one value for all.
        unit: "perceptron", or "hyper_ridge", whose +1 class lies inside a slab. A hyper-ridge
            always has a bias. Its margin need not be the largest possible, and "not_separable"
            rests on a tree of certificates that are checked and not returned.
        max_steps: the limit after which the verdict is "undecided": the solver's steps for a
            perceptron, and nodes of the branch and bound for a hyper-ridge (by default 100,000)
            and for ±1 weights.
        weights: "real", or "binary" for weights of ±1, on up to 45 columns and with no bias,
            signs or hyper-ridge. The margin is then that of the weights found.

    Returns:
        A `Separability`, or a list of them for many labellings.

    >>> jaxcap.separability([[100], [101]], ["a", "b"], fit_bias=True)
    Separability(separable, margin 0.5)
    >>> xor = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> jaxcap.separability(*xor, fit_bias=True)
    Separability(not_separable, with a certificate on 4 rows)
    >>> jaxcap.separability(*xor, unit="hyper_ridge").verdict
    'separable'

    References:
        Gordan, Math. Ann. 6, 23 (1873), for the two alternatives.
    """
    check_same_order(x=x, y=y)
    table = as_table(x)
    labellings, is_single = as_labellings(y, len(table))
    max_steps = optional(step_count)("max_steps", max_steps)
    fit_bias = flag("fit_bias", fit_bias)
    constraints = checked_signs(signs, table.shape[1], unit)
    with exactly():
        if binary.asks_for_binary(weights, fit_bias=fit_bias, signs=signs, unit=unit):
            answers = [_decide_binary(table, labels, max_steps) for labels in labellings]
        elif unit == "hyper_ridge":
            answers = decide_slabs(table, labellings, max_steps)
        else:
            answers = decide_planes(table, labellings, fit_bias, constraints, max_steps)
    return answers[0] if is_single else answers


def checked_signs(signs: ArrayLike | None, n: int, unit: str) -> np.ndarray | None:
    choice("unit", unit, CLASSIFYING_UNITS)
    if signs is None:
        return None
    if unit != "perceptron":
        raise ValueError("signs apply to a perceptron only")
    given = np.asarray(weight_signs("signs", signs), float)
    return one_per_input("signs", np.full(n, given) if given.ndim == 0 else given, n)


def _decide_binary(x: np.ndarray, y: np.ndarray, max_nodes: int | None) -> Separability:
    found = binary.decide(x, y, max_nodes)
    return Separability(
        NAMES[found.verdict],
        found.margin,
        margin_bound=0.0 if found.verdict == NO else np.inf,
        weights=found.weights,
        bias=0.0 if found.verdict == YES else None,
        method=found.method,
    )
