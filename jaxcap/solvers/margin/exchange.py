"""The hard margin of a large set on which few patterns are tight, in NumPy.

The weights are w = Σ a y x, for the a ≥ 0 that minimise |w|²/2 − Σ a. Each round takes in a
block of the most violated patterns, and lets go of those whose a falls to zero. It factorises
only the tight patterns' Gram matrix, where an interior-point step needs that of all the columns.

Nothing here is a proof: the caller must check what it gets.

References:
    Moré and Toraldo, SIAM J. Optim. 1, 93 (1991), for the projected search.
"""

from typing import NamedTuple

import numpy as np
import scipy

_MOST_ROUNDS, _ROUNDS_FROM_A_GUESS, _LEAST_BLOCK = 100, 12, 32
_MOST_TIGHT = 0.6  # per column; with more, the interior-point method is the faster
_MET = 1e-10
_RIDGE = 1e-13  # so that a repeated pattern is no obstacle; its effect is taken out again
_LENGTHS = 0.5 ** np.arange(8)


class Candidate(NamedTuple):
    """What a solver offers, not yet checked."""

    weights: np.ndarray
    bias: float
    strengths: np.ndarray


def solve_by_exchange(
    x: np.ndarray, y: np.ndarray, fit_bias: bool, guess: Candidate | None = None
) -> Candidate | None:
    """The best weights; None if too many patterns are tight, as in any set that cannot be stored.

    From a `guess` whose least field is about 1, and which has strengths only where it expects a
    tight pattern, any number may be.
    """
    (p, n), bias = x.shape, 0.0
    # The threshold moves as the weight of a large constant input, and is then fixed there.
    pull = 100 * fit_bias * np.vdot(x, x) / p
    gram, most_tight, rounds = np.zeros((0, 0)), _MOST_TIGHT * n, _MOST_ROUNDS
    if guess is None:
        tight, strengths, order = np.zeros(0, int), np.zeros(0), np.argsort(y * (x @ (y @ x)))
    else:
        tight, order, bias = np.flatnonzero(guess.strengths), np.zeros(0, int), guess.bias
        strengths, most_tight, rounds = guess.strengths[tight], n, _ROUNDS_FROM_A_GUESS
    for _ in range(rounds):
        block = min(max(len(tight) // 2, _LEAST_BLOCK), max(n - len(tight), 1))
        entering = order[: p if p <= n else block]
        tight, strengths = np.append(tight, entering), np.pad(strengths, (0, len(entering)))
        gram = _extended(gram, x[tight], y[tight], pull)
        try:
            kept, strengths, gram = _descend(gram, strengths, 1 - y[tight] * bias)
        except np.linalg.LinAlgError:
            return None
        tight = tight[kept]
        weights, shift = (strengths * y[tight]) @ x[tight], pull * (strengths @ y[tight])
        bias += shift
        fields = y * (x @ weights + bias)
        fields[tight] = 1
        order = np.argsort(fields)[: np.count_nonzero(fields < 1 - _MET)]
        if not len(order) and abs(shift) <= _MET:
            return Candidate(weights, bias, np.bincount(tight, strengths, p))
        if p > n and len(tight) > most_tight:
            break
    return None


def _extended(gram: np.ndarray, x: np.ndarray, y: np.ndarray, pull: float) -> np.ndarray:
    """The Gram matrix of the y·x, from that of the first few."""
    old = len(gram)
    rows = y[old:, None] * (x[old:] @ x.T + pull) * y
    rows[:, old:][np.diag_indices(len(rows))] *= 1 + _RIDGE
    return np.block([[gram, rows[:, :old].T], [rows]])


def _descend(
    gram: np.ndarray, strengths: np.ndarray, targets: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Go down to a minimum where all that are left are positive: which, they and their matrix."""
    kept = np.arange(len(gram))
    while len(kept):
        factor = np.linalg.cholesky(gram.T).T
        best = _substitute(factor, targets[kept])
        if not np.isfinite(best).all():
            break
        if not (is_falling := best <= 0).any():
            return kept, best + _substitute(factor, _RIDGE * gram.diagonal() * best), gram
        # Every length tried reaches the first zero, so each pass lets go of at least one pattern.
        way = best - strengths
        room = np.divide(
            strengths, -way, np.where(is_falling, 0, np.inf), where=is_falling & (way < 0)
        )
        lengths = np.append(np.maximum(_LENGTHS, room.min()), room.min())
        tries = np.maximum(strengths + lengths[:, None] * way, 0)
        chosen = np.sum((tries @ gram / 2 - targets[kept]) * tries, axis=1).argmin()
        stays = room > lengths[chosen]
        kept, strengths, gram = kept[stays], tries[chosen, stays], gram[stays][:, stays]
    raise np.linalg.LinAlgError("no positive minimum")


def _substitute(factor: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return scipy.linalg.blas.dtrsv(factor, scipy.linalg.blas.dtrsv(factor, vector, trans=True))
