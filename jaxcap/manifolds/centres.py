"""The structure that the groups' centres share, which the mean-field theory assumes away.

These are small problems of changing shape, so they run in NumPy and SciPy.
"""

import itertools

import numpy as np
import scipy

from jaxcap.engine.hosts import blas_threads

# Starts for each number of directions. With few groups they are cheap, and end further apart.
_STARTS, _STARTS_FOR_FEW, _FEW_GROUPS = 5, 15, 20
_MAX_STEPS = 300  # of L-BFGS, from each start
# The search ends after so many rises in a row, once it has tried more than so many directions.
_RISES, _LEAST_TRIED = 3, 4
# Removal that leaves a centre less `_evenness` than this has collapsed it. Ordinary removals on
# a ResNet's activations leave about a fifth, so a stricter limit would part from published numbers.
_LEAST_EVENNESS = 1 / 6
_NEGLIGIBLE = 1e-10


def correlation(centres: np.ndarray) -> float:
    """The mean |cos| between different rows."""
    directions = _directions(centres)[0]
    cosines = np.abs(directions @ directions.T)
    return float(cosines[~np.eye(len(centres), dtype=bool)].mean())


def shared_directions(centres: np.ndarray) -> np.ndarray:
    """Orthonormal columns whose removal leaves the least `correlation`. There may be none.

    For K = 1, 2, … it finds the K directions whose removal minimises the summed cos², from the
    K − 1 before and one of the leading principal axes of what they leave. So the data alone decide
    the answer. A K that collapses a centre is passed over. The centres must have mean 0.
    """
    _, spreads, axes = np.linalg.svd(centres, full_matrices=False)
    axes = axes[spreads > _NEGLIGIBLE * spreads[0]]
    centres = centres @ axes.T
    found, scores = [np.zeros((len(axes), 0))], [correlation(centres)]
    starts = _STARTS_FOR_FEW if len(centres) <= _FEW_GROUPS else _STARTS
    with blas_threads(1):  # threads only slow products this small
        while len(found) < len(axes) and not _keeps_rising(scores):
            left = _directions(without(centres, found[-1]))[0]
            mixes = np.linalg.svd(left, full_matrices=False)[2][
                : min(starts, len(axes) - len(found) + 1)
            ]
            tries = [_minimised(centres, np.column_stack([found[-1], mix])) for mix in mixes]
            # The lowest cost may come from shrinking one centre to nothing, and its group's
            # radius would be huge. So the choice goes by the centre that shrinks most.
            found.append(max(tries, key=lambda removed: _evenness(centres, removed)))
            scores.append(correlation(without(centres, found[-1])))
    is_sound = [_evenness(centres, removed) >= _LEAST_EVENNESS for removed in found]
    return axes.T @ found[int(np.argmin(np.where(is_sound, np.round(scores, 9), np.inf)))]


def without(points: np.ndarray, directions: np.ndarray) -> np.ndarray:
    return points - points @ directions @ directions.T


def cost_and_gradient(spanning: np.ndarray, centres: np.ndarray) -> tuple[float, np.ndarray]:
    """Half the summed cos² once the span of some columns is removed, and its gradient in them."""
    parts = centres @ spanning @ np.linalg.inv(spanning.T @ spanning)
    directions, lengths = _directions(centres - parts @ spanning.T)
    cosines = directions @ directions.T
    np.fill_diagonal(cosines, 0)
    squares = np.sum(cosines**2, axis=1, keepdims=True)
    by_rest = 2 * (cosines @ directions - squares * directions) / lengths
    return squares.sum() / 2, -by_rest.T @ parts


def _minimised(centres: np.ndarray, start: np.ndarray) -> np.ndarray:
    def flat_cost(flat: np.ndarray) -> tuple[float, np.ndarray]:
        cost, gradient = cost_and_gradient(flat.reshape(start.shape), centres)
        return cost, gradient.ravel()

    options = {"maxiter": _MAX_STEPS, "ftol": 1e-7}
    first = np.linalg.qr(start)[0].ravel()
    best = scipy.optimize.minimize(flat_cost, first, jac=True, method="L-BFGS-B", options=options).x
    return np.linalg.qr(best.reshape(start.shape))[0]


def _evenness(centres: np.ndarray, removed: np.ndarray) -> float:
    """How much is left of the centre that fares worst, where 1 is as much as of the median one.

    A centre fares well if it keeps either the usual length or the usual share of its own. So one
    that was short from the start, or long only along the shared directions, does not count.
    """
    lengths = _directions(without(centres, removed))[1]
    shares = lengths / _directions(centres)[1]
    return np.maximum(lengths / np.median(lengths), shares / np.median(shares)).min()


def _keeps_rising(scores: list[float]) -> bool:
    is_rising = all(a < b for a, b in itertools.pairwise(scores[-_RISES - 1 :]))
    return len(scores) - 1 > _LEAST_TRIED and is_rising


def _directions(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows at length 1, and a column of their lengths. A zero row stays zero."""
    lengths = np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-150)
    return rows / lengths, lengths
