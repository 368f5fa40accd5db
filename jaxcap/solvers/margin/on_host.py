"""The hard margin in NumPy, which compiles nothing."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy

from jaxcap.core.precision import tolerance
from jaxcap.numerics.iterate import iterate
from jaxcap.solvers.margin import interior
from jaxcap.solvers.margin.interior import Backend

# The hard margin of a large set on which few patterns are tight, in NumPy.
#
# The weights are w = Σ a y x, for the a ≥ 0 that minimise |w|²/2 − Σ a. Each round takes in a block
# of the most violated patterns, and lets go of those whose a falls to zero. It factorises only the
# tight patterns' Gram matrix, where an interior-point step needs that of all the columns.
#
# Nothing here is a proof: the caller must check what it gets.
#
# References:
#     Moré and Toraldo, SIAM J. Optim. 1, 93 (1991), for the projected search.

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


# The interior-point method in NumPy, which compiles nothing.
#
# A step is a few large products, and BLAS does the symmetric one in half of the work that XLA
# needs. Nothing here is a proof: the caller must check what it gets.

_LEAST_COLUMNS_FOR_FLOAT32 = 128
_LEAST_PIVOT_IN_FLOAT32 = 1e-4  # relative to its diagonal entry
# A certificate is first looked for at this duality gap, and again when that has fallen so much.
_FIRST_GAP, _GAP_FALL = 3e-3, 30

# A large set goes over to the exchange at this duality gap, relative to its least field. A pattern
# then counts as tight from this ratio of its multiplier to its slack, each relative to its scale.
_LEAST_TO_CROSS_OVER, _CROSSING_GAP, _TIGHT_RATIO = 256, 0.05, 0.1
_CANCELLING_ROUNDS, _CANCELLED = 25, 1e-13


def solve_on_host(
    x: np.ndarray,
    y: np.ndarray,
    fit_bias: bool,
    signs: np.ndarray | None,
    any_margin: bool = False,
) -> Candidate:
    """The best weights or a certificate. With `any_margin`, any weights that store the set."""
    if fit_bias and np.all(y == y[0]):
        return Candidate(np.zeros(x.shape[1]), y[0], np.zeros(len(x)))
    with np.errstate(all="ignore"):
        backend = Backend(np, _Inverter(x.shape[1]), functools.partial(iterate, on_host=True))
        problem = interior.pose(backend, x, y, fit_bias, signs)
        may_cross = signs is None and not any_margin and min(x.shape) >= _LEAST_TO_CROSS_OVER
        for state in _steps(problem, 0.0 if any_margin else None):
            if may_cross and (guess := _guess(problem, state)) is not None:
                if found := solve_by_exchange(x, y, fit_bias, guess):
                    return found
                may_cross = False
    unknowns, _, multipliers = (np.nan_to_num(part, posinf=0, neginf=0) for part in state.point)
    weights, (bias, least) = unknowns[:-2], unknowns[-2:]
    if signs is not None and not state.is_decided:  # as in `silenced`
        is_faint = signs * weights * np.abs(x).max(axis=0) <= tolerance(x) * least
        weights = np.where((signs != 0) & (state.is_tight[len(x) : -2] | is_faint), 0, weights)
    return Candidate(weights, float(bias), multipliers[: len(x)])


def _guess(problem: interior.Problem, state: interior.State) -> Candidate | None:
    """Once the tight patterns are nearly known, a few exchanges cost less than the last steps."""
    (unknowns, slacks, multipliers), count = state.point, len(problem.rows)
    least = unknowns[-1]
    if state.is_done or not slacks @ multipliers < _CROSSING_GAP * least:
        return None
    ratios = multipliers[:count] / multipliers.max() / (slacks[:count] / least)
    is_tight = ratios >= max(_TIGHT_RATIO, np.sort(ratios)[-min(count, len(unknowns) - 3)])
    return Candidate(
        unknowns[:-2] / least, unknowns[-2] / least, is_tight * multipliers[:count] / least
    )


def _steps(problem: interior.Problem, kappa: float | None) -> Iterator[interior.State]:
    """Each state of `interior.run`. A set with no margin ends as soon as a certificate is found."""
    state, promising_gap = interior.init(problem), _FIRST_GAP
    for _ in range(interior.MOST_STEPS):
        state = interior.step(problem, state, kappa)
        unknowns, slacks, multipliers = state.point
        gap, least = slacks @ multipliers / problem.scale, unknowns[-1] / problem.scale
        # With no margin, the least field rises to zero about as fast as the gap falls.
        if not state.is_decided and least < -gap / 4 and (gap < promising_gap or state.is_done):
            if (certificate := _cancelling(problem, multipliers)) is not None:
                yield state._replace(point=state.point._replace(multipliers=certificate))
                return
            promising_gap = gap / _GAP_FALL
        if state.is_done:
            break
        yield state
    yield interior.polished(problem, state, interior.MOST_STEPS)[0]


def _cancelling(problem: interior.Problem, multipliers: np.ndarray) -> np.ndarray | None:
    """Nearby multipliers under which the constraints cancel in every column, if there are any.

    Each round makes the least relative change that cancels them. On sparse data some must be
    exactly zero, so one that would all but vanish is dropped.
    """
    rows, walls, count = problem.rows[:, :-1], problem.walls[:-1], len(problem.rows)
    is_kept = np.ones(count, bool)
    strengths, pushes = multipliers[:count], multipliers[count:-1]
    inverter, sizes = _Inverter(rows.shape[1]), np.abs(rows)
    for _ in range(_CANCELLING_ROUNDS):
        left, terms = strengths @ rows + pushes * walls, strengths @ sizes
        if np.all(np.abs(left) <= _CANCELLED * terms):
            certificate = np.zeros_like(multipliers)
            certificate[:count][is_kept] = strengths
            return certificate
        diagonal = (pushes * walls) ** 2 + 1e-15 * terms**2 + (terms == 0)
        change = inverter(rows, strengths**2, diagonal)(left)
        factors, wall_factors = 1 - strengths * (rows @ change), 1 - pushes * walls * change
        strengths, stays = strengths * factors, factors > 0.1
        pushes = np.where(wall_factors > 0.1, pushes * wall_factors, 0)
        if not stays.all():
            is_kept[is_kept] = stays
            rows, sizes, strengths = rows[stays], sizes[stays], strengths[stays]
            if len(rows) + np.count_nonzero(pushes) <= np.count_nonzero(sizes.any(axis=0)):
                break  # too few are left to cancel, unless by coincidence
    return None


class _Inverter:
    """A `Backend`'s `inverse`, in float32 until the matrices get too ill-conditioned for that.

    Each step makes up for the error of the one before, so early ones need few digits.
    """

    def __init__(self, columns: int) -> None:
        self._dtype: type = np.float32 if columns >= _LEAST_COLUMNS_FOR_FLOAT32 else np.float64

    def __call__(
        self, rows: np.ndarray, weights: np.ndarray, diagonal: np.ndarray
    ) -> Callable[[np.ndarray], np.ndarray]:
        if not weights.all():
            rows, weights = rows[weights != 0], weights[weights != 0]
        scaled: np.ndarray = rows.astype(self._dtype)
        scaled *= np.sqrt(weights[:, None]).astype(self._dtype)
        matrix = scaled.T @ scaled
        matrix[np.diag_indices_from(matrix)] += diagonal
        try:  # not SciPy's: it has threads of its own, which would fight NumPy's for the cores
            factor = np.linalg.cholesky(matrix.T)
        except np.linalg.LinAlgError:
            factor = np.full_like(matrix, np.nan)
        is_sharp = np.all(factor.diagonal() ** 2 > _LEAST_PIVOT_IN_FLOAT32 * matrix.diagonal())
        if self._dtype is np.float32 and not is_sharp:
            self._dtype = np.float64
            return self(rows, weights, diagonal)
        substitute = scipy.linalg.get_blas_funcs("trsv", (factor,))

        def inverse(vector: np.ndarray) -> np.ndarray:
            half = substitute(factor.T, vector, trans=True)
            return substitute(factor.T, half).astype(float)

        return inverse
