"""Whether this device gives the right answers, in each precision that it has."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bench.timing import call

Rows = Iterator[dict[str, str]]

N, LOADS, CAPACITY_LOADS = 100, np.arange(10, 401, 10), np.arange(150, 251, 5)
WRONG = "**WRONG**"
_TRIALS = 5
_RULES = ("hebb", "pseudo_inverse", "inverse_hebb", "feature_matrix", "max_stability", "perceptron")


def agreement(ours: Any, theirs: Any, tolerance: float) -> str:
    gap = np.max(np.abs(np.asarray(ours, float) - theirs))
    if not gap <= tolerance:
        return f"{WRONG} by {gap:.0e}"
    return f"within {gap:.0e}" if gap else "equal"


def stability_tolerance(dtype: str) -> float:
    """A solver certifies half of the digits, and stabilities reach about ten."""
    return 10 * np.finfo(dtype).eps ** 0.5


def comparable(rule: str) -> np.ndarray:
    """Below saturation each side draws its own padding for Inverse-Hebb."""
    return np.greater(LOADS, N if rule == "inverse_hebb" else 0)


def answers() -> Rows:
    """Each set's least stability or separability, against NumPy, SciPy and scikit-learn."""
    dtypes, sets = call("ours:dtypes"), call("ours:pattern_sets", "teacher", _TRIALS, N, LOADS[-1])
    for rule in _RULES:
        theirs, kept = call("peers:least_stabilities", rule, sets, LOADS), comparable(rule)
        row = {"work": f"`{rule}`"}
        for dtype in dtypes:
            options = {"trials": _TRIALS, "task": "teacher", "dtype": dtype}
            ours = call("ours:measured", "min_stability", rule, N, LOADS, **options)
            row[dtype] = agreement(ours[kept], theirs[kept], stability_tolerance(dtype))
        yield row

    sets = call("ours:pattern_sets", "random", _TRIALS, N, CAPACITY_LOADS[-1], "gaussian")
    theirs, row = call("peers:separable", sets, CAPACITY_LOADS), {"work": "`capacity_curve`"}
    for dtype in dtypes:
        ours = call("ours:separable", N, CAPACITY_LOADS, trials=_TRIALS, dtype=dtype)
        decided = ours >= 0
        row[dtype] = f"{agreement(ours[decided], theirs[decided], 0)}, {decided.mean():.0%} decided"
    yield row
