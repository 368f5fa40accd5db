"""The stepwise rules as compiled loops on the Gram matrix, with jaxcap's default stopping rules.

Each returns the embedding strengths, and keeps the aligned fields up to date.
"""

import numba
import numpy as np

from bench.peers import measures
from bench.timing import one_thread

_compiled = numba.njit(fastmath=True)


@_compiled
def _add(
    gram: np.ndarray, strengths: np.ndarray, fields: np.ndarray, row: int, size: float
) -> None:
    strengths[row] += size
    for other in range(len(fields)):
        fields[other] += size * gram[row, other]


@_compiled
def _is_closed(strengths: np.ndarray, fields: np.ndarray, tolerance: float) -> bool:
    return fields.min() * strengths.sum() >= (1 - tolerance) * np.sum(strengths * fields)


@_compiled
def perceptron(gram: np.ndarray, strengths: np.ndarray, fields: np.ndarray) -> np.ndarray:
    for _ in range(1000):
        is_done = True
        for row in range(len(fields)):
            if fields[row] <= 0:
                _add(gram, strengths, fields, row, 1.0)
                is_done = False
        if is_done:
            break
    return strengths


@_compiled
def adatron(gram: np.ndarray, strengths: np.ndarray, fields: np.ndarray) -> np.ndarray:
    for passes in range(1, 5001):
        for row in range(len(fields)):
            change = max(-strengths[row], (1 - fields[row]) / gram[row, row])
            if change != 0:
                _add(gram, strengths, fields, row, change)
        if passes % 4 == 0 and _is_closed(strengths, fields, 1e-4):
            break
    return strengths


@_compiled
def minover(gram: np.ndarray, strengths: np.ndarray, fields: np.ndarray) -> np.ndarray:
    for steps in range(1, 200_001):
        _add(gram, strengths, fields, fields.argmin(), 1.0)
        if steps % 50 == 0 and _is_closed(strengths, fields, 0.01):
            break
    return strengths


@_compiled
def pocket(gram: np.ndarray, strengths: np.ndarray, fields: np.ndarray) -> np.ndarray:
    best, fewest, wrong = strengths.copy(), len(fields) + 1, np.empty(len(fields) + 1, np.int64)
    for steps in range(5001):
        errors = 0
        for row in range(len(fields)):
            wrong[errors] = row
            errors += fields[row] <= 0
        if errors < fewest:
            best, fewest = strengths.copy(), errors
        if errors == 0:
            break
        _add(gram, strengths, fields, wrong[int(steps * 0.618034 % 1 * errors)], 1.0)
    return best


@one_thread
def measured(rule: str, sets: np.ndarray, loads: np.ndarray) -> np.ndarray:
    """The pocket's training error, or else the least stability, by load and trial."""
    learn, found = globals()[rule], np.empty((len(loads), len(sets)))
    for trial, z in enumerate(sets.astype(float)):
        signed = z[:, :1] * z[:, 1:]
        gram = signed @ signed.T
        for place, p in enumerate(loads):
            weights = learn(gram, np.zeros(p), np.zeros(p)) @ signed[:p]
            found[place, trial] = measures(weights, z[:p])[rule != "pocket"]
    return found
