"""Verdicts from SciPy's `milp`, for more weights than can be listed.

A solution is rechecked in exact arithmetic. Infeasibility is shown by HiGHS's branch and bound, in
floating point, which is given constraints that are no stricter than the true ones.
"""

import time
from typing import Any

import numpy as np
import scipy

from jaxcap.capacity.binary.fields import as_integers, stored_rows
from jaxcap.capacity.bisection import Answer, bisect
from jaxcap.capacity.verdicts import NO, UNDECIDED, YES

_MAX_NODES = 1_000_000
_LARGEST_WHOLE = 10_000  # a step of 1 in such a row is far above HiGHS's tolerances
_SLACK = 1e-6  # of a row's largest entry: more than its rounding and the entries that HiGHS drops
_MOST_CUTS = 50
_AT_A_LIMIT, _INFEASIBLE = 1, 2
_DEAF_SECONDS = 1.0


def solve(rows: np.ndarray, level: float, max_nodes: int | None) -> tuple[int, np.ndarray | None]:
    """The verdict, and weights if there are any. The unknowns are z = (w + 1)/2, each 0 or 1."""
    n = rows.shape[1]
    constraints = [_constraint(row, level) for row in rows]
    for _ in range(_MOST_CUTS):
        matrix, least = map(np.array, zip(*constraints, strict=True))
        result = _interruptible_milp(
            np.zeros(n),
            integrality=np.ones(n),
            bounds=scipy.optimize.Bounds(0, 1),
            constraints=scipy.optimize.LinearConstraint(matrix, lb=least),
            options={"node_limit": _MAX_NODES if max_nodes is None else max_nodes},
        )
        if result.x is None:
            return NO if result.status == _INFEASIBLE else UNDECIDED, None
        weights = np.where(result.x > 0.5, 1.0, -1.0)
        is_stored = stored_rows(rows, weights, level)
        if is_stored.all():
            return YES, weights
        constraints += [_cut(row, weights) for row in rows[~is_stored]]
    return UNDECIDED, None


def critical_sizes(rows: np.ndarray, level: float, max_nodes: int | None) -> tuple[int, int]:
    """The most leading rows shown to be storable, and the fewest shown not to be."""

    def decide(size: int, _: None) -> Answer:
        verdict, weights = solve(rows[:size], level, max_nodes)
        if weights is None:
            return Answer(verdict, size)
        # They may store some later rows too.
        return Answer(YES, np.cumprod(stored_rows(rows, weights, level)).sum())

    stored, failed = bisect(np, decide, len(rows)).tolist()
    return stored, failed


def _interruptible_milp(cost: np.ndarray, options: dict[str, Any], **problem: Any) -> Any:
    """HiGHS does not hear Ctrl-C, so a long search starts again in a process that can be killed."""
    began = time.monotonic()
    result = scipy.optimize.milp(cost, options=options | {"time_limit": _DEAF_SECONDS}, **problem)
    if result.status != _AT_A_LIMIT or time.monotonic() - began < _DEAF_SECONDS:
        return result
    import loky  # slow to import

    worker = loky.ProcessPoolExecutor(1)
    try:
        return worker.submit(scipy.optimize.milp, cost, options=options, **problem).result()
    finally:
        worker.shutdown(kill_workers=True)


def _constraint(row: np.ndarray, level: float) -> tuple[np.ndarray, float]:
    """row·w > level as coefficients·z ≥ least: exact for small integers, else a bit looser."""
    whole, whole_level = as_integers(row, level)
    largest = max(map(abs, whole))
    least = (whole_level + sum(whole)) // 2 + 1
    if largest <= _LARGEST_WHOLE:
        return np.array(whole, float), least
    return np.array([entry / largest for entry in whole]), least / largest - _SLACK


def _cut(row: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, float]:
    """Weights that miss a row must change at least one of those that work against it."""
    against = np.where(row * weights < 0, weights, 0)
    return -against, 1 - float(np.sum(against > 0))
