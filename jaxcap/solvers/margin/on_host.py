"""The interior-point method in NumPy, which compiles nothing.

A step is a few large products, and BLAS does the symmetric one in half of the work that XLA needs.
Nothing here is a proof: the caller must check what it gets.
"""

import functools
from collections.abc import Callable, Iterator

import numpy as np
import scipy

from jaxcap.core.precision import tolerance
from jaxcap.numerics.iterate import iterate
from jaxcap.solvers.margin import interior
from jaxcap.solvers.margin.exchange import Candidate, solve_by_exchange
from jaxcap.solvers.margin.newton import Backend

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
