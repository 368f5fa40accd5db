"""Many linear readouts of the same rows, which differ in their labels and their row weights.

Each minimises |w|²/2 + Σ cost · max(0, 1 − y w·x)², or the same without the max. They run side by
side through ADMM, whose step is two matrix products for all of them. Those that it leaves
unfinished go to Newton's method. It runs in NumPy, since the number of readouts falls as they end.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_RELAXATION = 1.8
_STEPS = 5  # between checks
_ADAPTING_ROUNDS, _MOST_ROUNDS, _MOST_NEWTON_STEPS = 20, 36, 1000
_TOLERANCE = 1e-5  # on the optimality conditions, as a fraction of the margin
ROUNDING = 1e-13  # of a field, in units of the margin


class Basis(NamedTuple):
    """Training and test rows, turned so that the training rows' columns are orthogonal."""

    training: np.ndarray
    test: np.ndarray
    squares: np.ndarray  # of those columns

    @classmethod
    def of(cls, training: np.ndarray, test: np.ndarray, cost: float) -> "Basis":
        if cost * np.vdot(training, training) > 1e10:  # a Gram matrix would lose what matters
            axes = np.linalg.svd(training, full_matrices=False)[2].T
        elif len(training) > training.shape[1]:
            axes = np.linalg.eigh(training.T @ training)[1]
        else:
            squares, vectors = np.linalg.eigh(training @ training.T)
            is_kept = squares > 1e-14 * squares[-1]
            axes = training.T @ (vectors[:, is_kept] / np.sqrt(squares[is_kept]))
        turned = training @ axes
        return cls(turned, test @ axes, np.einsum("ij,ij->j", turned, turned))


class _Lanes(NamedTuple):
    """The unfinished readouts, one to a row."""

    places: np.ndarray
    y: np.ndarray
    costs: np.ndarray
    state: np.ndarray  # each row's stability, less its dual variable over the penalty
    penalty: np.ndarray  # ADMM's ρ

    def where(self, is_kept: np.ndarray) -> "_Lanes":
        return _Lanes(*(array[is_kept] for array in self))

    def astype(self, dtype: type) -> "_Lanes":
        return _Lanes(self.places, *(array.astype(dtype) for array in self[1:]))


def fit_readouts(
    basis: Basis, y: np.ndarray, costs: np.ndarray, is_hinge: bool, pause: Callable[[], None]
) -> np.ndarray:
    """The test rows' fields for each row of `y` and of `costs`; NaN if a fit did not converge.

    A fit ends once the sign of each of those fields is proved, or else at `_TOLERANCE`. `pause` is
    called now and then, and may raise to end the work.
    """
    x, squares, floor = basis.training, basis.squares, 0.0 if is_hinge else -np.inf
    # Least squares with equal costs is the start, and is already the answer if that is the problem.
    curvature = 2 * costs.mean(axis=1, keepdims=True)
    stabilities = y * ((y @ x / (squares + 1 / curvature)) @ x.T)
    typical = np.median(squares[squares > 1e-12 * squares.max()])
    penalty = np.minimum(curvature, 10 / typical) if is_hinge else curvature
    state = stabilities - curvature * (1 - stabilities) / penalty
    lanes = _Lanes(np.arange(len(y)), y, costs, state, penalty)
    rounds = _MOST_ROUNDS
    if is_hinge and 1e-6 < squares.max() < 1e12:
        # float32 is twice as fast, and float64 then has little to do but check.
        narrow = lanes.astype(np.float32)
        _admm(Basis(*(each.astype(np.float32) for each in basis)), narrow, floor, rounds, pause)
        lanes, rounds = narrow.astype(float)._replace(costs=costs), 2
    weights, is_done = _admm(basis, lanes, floor, rounds, pause)
    for place in np.flatnonzero(~is_done):
        pause()
        weights[place] = _newton(x, y[place], costs[place], weights[place], floor)
    return weights @ basis.test.T


def _admm(
    basis: Basis, whole: _Lanes, floor: float, rounds: int, pause: Callable[[], None]
) -> tuple[np.ndarray, np.ndarray]:
    """Each lane's last weights, and whether it has converged. Its state is left in `whole`."""
    x, lanes, earlier = basis.training, whole, None
    found, has_ended = np.empty((len(whole.y), x.shape[1])), np.zeros(len(whole.y), bool)
    is_rough, test_lengths = x.dtype == np.float32, np.linalg.norm(basis.test, axis=1)
    for round_ in range(rounds):
        pause()
        places, y, costs, state, penalty = lanes
        pull, gains = 2 * costs / (penalty + 2 * costs), 1 / (basis.squares + 1 / penalty)
        for _ in range(_STEPS if round_ else 1):
            lift = pull * np.maximum(1 - state, floor)
            wanted = state + lift  # the stabilities that the loss asks for
            weights = (y * (wanted + lift)) @ x * gains
            gap = y * (weights @ x.T) - wanted
            state += _RELAXATION * gap
        # The duality gap bounds the distance to the best weights, and so the error of each field.
        gap, fields = np.abs(gap) * (1.5 if is_rough else 1), weights @ basis.test.T
        distance = np.sqrt(np.vecdot(2 * costs + penalty**2 * basis.squares.max(), gap**2))
        is_done = np.all(np.abs(fields) > distance[:, None] * test_lengths, axis=1)
        scale = 1 if is_rough else np.minimum(np.abs(wanted).max(axis=1), 1)
        is_done |= gap.max(axis=1) <= _TOLERANCE * scale + ROUNDING
        found[places], has_ended[places] = weights, is_done
        if round_ % 2 == 0 and round_ < _ADAPTING_ROUNDS and floor == 0:
            earlier = _adapt(lanes, pull * np.maximum(1 - state, floor), earlier, ~is_done)
        whole.state[places], whole.penalty[places] = state, penalty
        if is_done.all():
            break
        if is_done.any():
            lanes, earlier = (
                lanes.where(~is_done),
                None if earlier is None else earlier[:, ~is_done],
            )
    return found, has_ended


def _adapt(
    lanes: _Lanes, lift: np.ndarray, earlier: np.ndarray | None, may_change: np.ndarray
) -> np.ndarray:
    """Set ρ to the duals' movement over the stabilities' (McCann and Wohlberg, 2024), in place."""
    now = np.stack([lanes.state + lift, lanes.penalty * lift])
    if earlier is not None:
        primal, dual = np.linalg.norm(now - earlier, axis=2, keepdims=True)
        ratio = np.clip(dual / (lanes.penalty * primal + np.finfo(now.dtype).tiny ** 0.5), 0.1, 10)
        lanes.penalty[may_change] *= ratio[may_change]
        lanes.state[:] = now[0] - now[1] / lanes.penalty
    return now


def _newton(
    x: np.ndarray, y: np.ndarray, costs: np.ndarray, weights: np.ndarray, floor: float
) -> np.ndarray:
    """One readout, from weights that are near its optimum. The loss is piecewise quadratic."""
    slack = 1 - y * (x @ weights)
    for _ in range(_MOST_NEWTON_STEPS):
        is_active = slack > floor
        roots = np.sqrt(2 * costs[is_active])
        rows = x[is_active] * (y[is_active] * roots)[:, None]
        if len(rows) < len(weights):
            target = np.linalg.solve(rows @ rows.T + np.eye(len(rows)), roots) @ rows
        else:
            target = np.linalg.solve(rows.T @ rows + np.eye(len(weights)), roots @ rows)
        step = target - weights
        fall = y * (x @ step)
        if np.array_equal(slack - fall > floor, is_active) or np.abs(fall).max() < 1e-9:
            return target
        low, high = 0.0, 1.0
        for _ in range(40):  # the length at which the slope along the step is zero
            length = (low + high) / 2
            pull = 2 * (costs * fall) @ np.maximum(slack - length * fall, floor)
            low, high = (length, high) if (weights + length * step) @ step < pull else (low, length)
        weights, slack = weights + high * step, slack - high * fall
    return weights * np.nan
