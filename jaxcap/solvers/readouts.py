"""Many linear readouts of the same rows, which differ in their labels and their row weights.

Each minimises |w|²/2 + Σ cost · max(1 − y w·x, floor)². The floor is 0 for the squared hinge, and
−∞ for the square loss. The readouts run side by side through the cavity method, and those that it
leaves unfinished go to Newton's method. It is all NumPy, since their number falls as they end.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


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

    def gains(self, stiffness: np.ndarray) -> np.ndarray:
        """Of each column, in a ridge regression whose rows have springs of this stiffness."""
        return 1 / (self.squares + 1 / stiffness)


def fit_readouts(
    basis: Basis,
    y: np.ndarray,
    costs: np.ndarray,
    is_hinge: bool,
    pause: Callable[[], None],
    signs_suffice: bool = True,
) -> np.ndarray:
    """The test rows' fields for each row of `y` and of `costs`; NaN if a fit did not converge.

    A fit ends at the tolerances or, if `signs_suffice`, once the sign of each of those fields is
    proved. `pause` is called now and then, and may raise to end the work.
    """
    test = basis.test
    basis = basis if signs_suffice else basis._replace(test=0 * test[:1])  # which has no sign
    floor, largest = 0.0 if is_hinge else -np.inf, basis.squares.max()
    is_in_float32_range = 1e-6 < largest < 1e12 and 1e-6 < costs.max() * largest < 1e10
    if is_hinge and is_in_float32_range:
        # float32 is twice as fast, and float64 then has little to do but check.
        narrow = Basis(*(each.astype(np.float32) for each in basis))
        lanes = least_squares(narrow, y.astype(np.float32), costs.astype(np.float32))
        weights, is_done = iterate(narrow, lanes, floor, pause)
        # Those that ended go on from the state in which they did.
        lanes = Lanes(*(array.astype(float) for array in vars(lanes).values()))
        lanes.costs, near = costs, np.flatnonzero(is_done)
        weights[near], is_done[near] = iterate(basis, lanes[near], floor, pause)
    else:
        lanes = least_squares(basis, y, costs)
        weights, is_done = iterate(basis, lanes, floor, pause)
    for k in np.flatnonzero(~is_done):
        weights[k] = finish(basis.training, y[k], costs[k], weights[k], floor, pause)
    return weights @ test.T


# The cavity method, in the form called vector approximate message passing.
#
# It follows Rangan, Schniter and Fletcher (2019), but with a spring for each row, since sparse
# activity gives rows very different leverages. A step has two halves:
#
# 1. Each row trades its loss against a spring, which ties it to its cavity stability: the stability
#    that the other rows would give it.
# 2. A ridge regression pulls all rows towards those wishes, with springs of one stiffness. In the
#    `Basis` that takes two matrix products for all the readouts.
#
# Whatever the springs, the only fixed point is the optimum, and so they decide the speed alone.

_DAMPING = 0.9
_MOST_STEPS = 8  # in a round, after which the readouts are checked and their springs are tuned
_MOST_ROUNDS = 48
# A step of a few readouts is nearly as slow as one of many, so the last few go to Newton sooner.
_FEWEST_ROUNDS, _ROUNDS_PER_READOUT = 14, 3
_GAP_TOLERANCE = 1e-5  # on each stability, as a fraction of the margin
_FORCE_TOLERANCE = 1e-3  # on the net force on the weights, as a fraction of their length
_EPSILON = float(np.finfo(float).eps)
ROUNDING = 1e-13  # of a field, in units of the margin


@dataclasses.dataclass
class Lanes:
    """The state of the readouts, one to a row. The last three fields have a single column."""

    y: np.ndarray
    costs: np.ndarray
    stabilities: np.ndarray  # those that the loss asks for
    forces: np.ndarray  # with which it asks: the dual variables
    leverages: np.ndarray  # how far each row follows its own spring in the regression
    stiffness: np.ndarray  # of the regression's springs
    trust: np.ndarray  # in the cavity's springs: 1 is message passing, and 0 is ADMM
    misfit: np.ndarray  # the sum of the last step's squared gaps

    def __getitem__(self, which: np.ndarray) -> "Lanes":
        return Lanes(*(array[which] for array in vars(self).values()))

    def __setitem__(self, which: np.ndarray, some: "Lanes") -> None:
        for name, array in vars(self).items():
            array[which] = getattr(some, name)


def least_squares(basis: Basis, y: np.ndarray, costs: np.ndarray) -> Lanes:
    """The start, which is already the answer to the square loss with equal costs."""
    stiffness = 2 * costs.mean(axis=1, keepdims=True)
    stabilities = y * ((y @ basis.training * basis.gains(stiffness)) @ basis.training.T)
    return Lanes(
        y=y,
        costs=costs,
        stabilities=stabilities,
        forces=stiffness * (1 - stabilities),
        leverages=_leverages(basis, stiffness),
        stiffness=stiffness,
        trust=np.ones_like(stiffness),
        misfit=np.full_like(stiffness, np.inf),
    )


def _leverages(basis: Basis, stiffness: np.ndarray) -> np.ndarray:
    """They are kept off 0 and 1, where a row's cavity spring would be rigid or slack."""
    leverages = basis.gains(stiffness) @ basis.training.T**2
    return np.clip(leverages, leverages.mean(axis=1, keepdims=True) / 30, 0.999)


def iterate(
    basis: Basis, whole: Lanes, floor: float, pause: Callable[[], None]
) -> tuple[np.ndarray, np.ndarray]:
    """Each lane's last weights, and whether it converged. If so, its state is left in `whole`."""
    lanes, places = whole, np.arange(len(whole.y))
    found, has_ended = np.empty((len(places), len(basis.squares))), np.zeros(len(places), bool)
    for count in range(1, _MOST_ROUNDS + 1):
        pause()
        weights, gap = _round(basis, lanes, floor, min(count, _MOST_STEPS))
        found[places] = weights
        has_ended[places] = is_done = _is_converged(basis, lanes, weights, gap)
        if is_done.any():
            whole[places[is_done]] = lanes[is_done]
            lanes, places, gap = lanes[~is_done], places[~is_done], gap[~is_done]
        if not len(places) or count >= _FEWEST_ROUNDS + _ROUNDS_PER_READOUT * len(places):
            break
        _tune(basis, lanes, gap)
    return found, has_ended


def _round(basis: Basis, lanes: Lanes, floor: float, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Advance the lanes. Returns the weights, and the gap from the wanted stabilities to theirs."""
    x, y, gains = basis.training, lanes.y, basis.gains(lanes.stiffness)
    # Of the cavity's spring to the regression's. NumPy's power would take three times as long.
    ratios = np.exp(lanes.trust * np.log(1 / lanes.leverages - 1))
    springs = ratios * lanes.stiffness
    pulls = lanes.costs / (springs / 2 + lanes.costs)  # the part of its slack that a row makes up
    strides = _DAMPING * (1 + 1 / ratios)  # how far a gap moves the cavity stability
    cavity = lanes.stabilities - lanes.forces / springs
    gaps = np.empty((len(y), steps, len(x)), x.dtype)
    for step in range(steps):
        lifts = pulls * np.maximum(1 - cavity, floor)  # how far the loss stretches each spring
        wanted = cavity + lifts
        weights = (y * (wanted + ratios * lifts)) @ x * gains
        gaps[:, step] = gap = y * (weights @ x.T) - wanted
        cavity += strides * gap
    if steps > 1:
        cavity -= strides * _overshoot(gaps)
    lifts = pulls * np.maximum(1 - cavity, floor)
    lanes.stabilities, lanes.forces = cavity + lifts, springs * lifts
    return weights, gap


def _overshoot(gaps: np.ndarray) -> np.ndarray:
    """How far the steps went past the mixture of them that has the least gap (Anderson, 1965).

    It is zero unless that mixture at least halves the squared gap of the last step.
    """
    overlaps = (gaps @ gaps.mT).astype(float)
    overlaps /= overlaps[:, -1:, -1:] + 1e-100
    overlaps += 1e-6 * np.eye(gaps.shape[1]) * (1 + overlaps)
    mixture = np.linalg.solve(overlaps, np.ones(gaps.shape[1]))
    gain = mixture.sum(axis=1, keepdims=True)
    undone = np.where(gain > 2, (mixture.cumsum(axis=1) - mixture) / gain, 0)
    return (undone[:, None].astype(gaps.dtype) @ gaps)[:, 0]


def _tune(basis: Basis, lanes: Lanes, gap: np.ndarray) -> None:
    """Make the regression as stiff as the loss is, as far as the rows' cavities can tell."""
    springs = (1 / lanes.leverages - 1) * lanes.stiffness
    pulls = lanes.costs / (springs / 2 + lanes.costs) * (lanes.forces != 0)
    leverage, pull = (each.mean(axis=1, keepdims=True) for each in (lanes.leverages, pulls))
    pull = np.clip(pull, leverage / 100, 0.9999)
    lanes.stiffness = lanes.stiffness * pull / (1 - pull) * (1 - leverage) / leverage
    lanes.leverages = _leverages(basis, lanes.stiffness)
    # On rows that are far from random message passing can diverge, but ADMM cannot.
    misfit = np.vecdot(gap, gap)[:, None]
    lanes.trust = np.where(misfit > lanes.misfit, lanes.trust / 2, np.minimum(1.1 * lanes.trust, 1))
    lanes.misfit = misfit


def _is_converged(basis: Basis, lanes: Lanes, weights: np.ndarray, gap: np.ndarray) -> np.ndarray:
    sizes, largest = np.abs(gap) + _EPSILON, np.abs(lanes.stabilities).max(axis=1)
    if gap.dtype == np.float32:
        # It need only be likely that float64 will agree, and float32 has about six digits.
        sizes *= 1.5
        is_near = sizes.max(axis=1) <= _GAP_TOLERANCE + 1e-6 * largest
        return is_near | _are_signs_proved(basis, lanes, weights, sizes)
    is_done = _are_signs_proved(basis, lanes, weights, sizes)
    is_near = sizes.max(axis=1) <= _GAP_TOLERANCE * np.minimum(largest, 1) + ROUNDING
    near = np.flatnonzero(is_near & ~is_done)
    is_done[near] = _is_at_rest(basis, lanes[near], weights[near], gap[near])
    return is_done


def _are_signs_proved(
    basis: Basis, lanes: Lanes, weights: np.ndarray, gap_sizes: np.ndarray
) -> np.ndarray:
    """The duality gap bounds the distance to the best weights, and so the error of each field."""
    curvatures = 2 * lanes.costs + lanes.stiffness**2 * basis.squares.max()
    distances = np.sqrt(np.vecdot(curvatures, gap_sizes**2))
    doubts = np.outer(distances, np.sqrt(np.vecdot(basis.test, basis.test)))
    return np.all(np.abs(weights @ basis.test.T) > doubts, axis=1)


def _is_at_rest(basis: Basis, lanes: Lanes, weights: np.ndarray, gap: np.ndarray) -> np.ndarray:
    """Stiff springs can hide a large force on the weights in a small gap, or in its rounding."""
    stretch = np.linalg.norm((lanes.y * gap) @ basis.training, axis=1)
    force = lanes.stiffness[:, 0] * (stretch + _EPSILON * np.sqrt(basis.squares.max()))
    return force <= _FORCE_TOLERANCE * np.linalg.norm(weights, axis=1)


_MOST_NEWTON_STEPS = 1000


def finish(
    x: np.ndarray,
    y: np.ndarray,
    costs: np.ndarray,
    weights: np.ndarray,
    floor: float,
    pause: Callable[[], None],
) -> np.ndarray:
    """The best weights, or NaN. The loss is quadratic as long as the same rows are active."""
    slack, lengths = 1 - y * (x @ weights), np.sqrt(np.vecdot(x, x))
    for _ in range(_MOST_NEWTON_STEPS):
        pause()
        is_active = slack > floor
        try:
            target, target_slack = _quadratic_optimum(x, y, costs, is_active)
        except np.linalg.LinAlgError:  # rounding has swallowed the penalty
            break
        # A row that changes sides matters if it breaks the margin, or has been holding it back.
        forces = 2 * costs * target_slack * lengths
        is_held = is_active & (target_slack < floor) & (forces < -1e-6 * np.linalg.norm(target))
        if not np.any(is_held | (~is_active & (target_slack > 1e-9))):
            return target
        step, fall = target - weights, slack - target_slack
        low, high = 0.0, 1.0
        for _ in range(40):  # the length at which the slope along the step is zero
            length = (low + high) / 2
            pull = 2 * (costs * fall) @ np.maximum(slack - length * fall, floor)
            low, high = (length, high) if (weights + length * step) @ step < pull else (low, length)
        weights, slack = weights + high * step, slack - high * fall
    return weights * np.nan


def _quadratic_optimum(
    x: np.ndarray, y: np.ndarray, costs: np.ndarray, is_active: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The best weights for the square loss on the active rows, and every row's slack there."""
    roots = np.sqrt(2 * costs[is_active])
    rows = x[is_active]
    rows *= (y[is_active] * roots)[:, None]
    if len(rows) >= x.shape[1]:
        weights = np.linalg.solve(rows.T @ rows + np.eye(x.shape[1]), roots @ rows)
        return weights, 1 - y * (x @ weights)
    strengths = np.linalg.solve(rows @ rows.T + np.eye(len(rows)), roots)
    weights = strengths @ rows
    slack = 1 - y * (x @ weights)
    slack[is_active] = strengths / roots  # near a hard margin the difference is all rounding
    return weights, slack
