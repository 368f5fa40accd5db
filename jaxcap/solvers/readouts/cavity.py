"""The cavity method, in the form called vector approximate message passing.

It follows Rangan, Schniter and Fletcher (2019), but with a spring for each row, since sparse
activity gives rows very different leverages. A step has two halves:

1. Each row trades its loss against a spring, which ties it to its cavity stability: the stability
   that the other rows would give it.
2. A ridge regression pulls all rows towards those wishes, with springs of one stiffness. In the
   `Basis` that takes two matrix products for all the readouts.

Whatever the springs, the only fixed point is the optimum, and so they decide the speed alone.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from jaxcap.solvers.readouts.basis import Basis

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
