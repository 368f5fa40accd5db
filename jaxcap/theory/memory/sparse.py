"""The covariance rule on 0/1 nodes at zero temperature.

Let a and b be the fields of a pattern's active and silent nodes above the threshold, in units of
the noise. They give the load and the threshold explicitly, so a curve of fixed threshold is
followed from zero load up to the load's first maximum.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxcap.core.types import ArrayLike
from jaxcap.theory._tools import Floats, Values, checked, elementwise, peak, root, zero_or_above
from jaxcap.theory._tracing import never_traced

_STEP = 0.02  # along the curve, in the plane of asinh a and asinh b


class SparseRetrieval(NamedTuple):
    """The overlap, which is 0 without retrieval, and the fraction of active nodes, then NaN.

    >>> jaxcap.theory.memory.sparse_retrieval(1.0, coding_level=0.1, threshold=0.45)
    SparseRetrieval(overlap=0.0, activity=nan)
    """

    overlap: Values
    activity: Values


@never_traced
def sparse_capacity(coding_level: ArrayLike, threshold: ArrayLike | None = None) -> Values:
    """The largest load at which the covariance rule retrieves. Replica-symmetric.

    Args:
        coding_level: f, the probability that a pattern's node is active.
        threshold: as in `networks.store(patterns, "covariance")`; by default `sparse_threshold`.

    Returns:
        α_c, with the common shape of the arguments. It is 0 unless −f < threshold < 1 − f.

    >>> round(jaxcap.theory.memory.sparse_capacity(0.1), 3)
    0.441

    References:
        Tsodyks and Feigelman, Europhys. Lett. 6, 101 (1988).
    """
    threshold = sparse_threshold(coding_level) if threshold is None else threshold
    return elementwise(_capacity, _levels(coding_level), checked("threshold", threshold))


@never_traced
def sparse_threshold(coding_level: ArrayLike) -> Values:
    """The threshold that gives the largest `sparse_capacity`.

    Args:
        coding_level: as in `sparse_capacity`.

    Returns:
        The threshold, with the shape of `coding_level`.

    >>> round(jaxcap.theory.memory.sparse_threshold(0.1), 3)
    0.558
    """
    return elementwise(_best_threshold, _levels(coding_level))


@never_traced
def sparse_retrieval(
    alpha: ArrayLike, coding_level: ArrayLike, threshold: ArrayLike
) -> SparseRetrieval:
    """The retrieval state of the covariance rule. Replica-symmetric.

    The overlap is the fraction of a pattern's active nodes that fire, less that of its silent ones.

    Args:
        alpha: the loads.
        coding_level, threshold: as in `sparse_capacity`.

    Returns:
        A `SparseRetrieval`, whose fields have the common shape of the arguments.

    >>> round(jaxcap.theory.memory.sparse_retrieval(0.3, 0.1, 0.45).overlap, 4)
    0.9927
    """
    levels = _levels(coding_level)
    arguments = zero_or_above("alpha", alpha), levels, checked("threshold", threshold)
    return SparseRetrieval(*elementwise(_retrieval, *arguments, outputs=2))


def _levels(coding_level: ArrayLike) -> Floats:
    return checked("coding_level", coding_level, lambda f: (f > 0) & (f < 1), "between 0 and 1")


class _State(NamedTuple):
    place: complex  # asinh a + i asinh b
    load: float
    threshold: float
    overlap: float
    activity: float

    @classmethod
    def at(cls, place: complex, f: float) -> "_State":
        a, b = math.sinh(place.real), math.sinh(place.imag)
        on, off = math.erfc(-a / 2**0.5) / 2, math.erfc(-b / 2**0.5) / 2
        overlap, activity = on - off, f * on + (1 - f) * off
        sigma = overlap / (a - b)
        heights = f * math.exp(-a * a / 2) + (1 - f) * math.exp(-b * b / 2)
        c = heights / (2 * math.pi) ** 0.5 / sigma
        reaction = sigma**2 * (1 - c) * c / (2 * activity)
        load = (sigma * (1 - c)) ** 2 / activity
        return cls(place, load, reaction - f * overlap - sigma * b, overlap, activity)


def _along(
    start: complex, heading: complex, f: float, threshold: float
) -> Callable[[float], _State]:
    """The curve near a point, as a function of the distance in the direction `heading`."""

    def state(distance: float) -> _State:
        place, across = start + distance * heading, 1j * heading
        for _ in range(30):  # Newton's method, at right angles to the heading
            found = _State.at(place, f)
            if abs(found.threshold - threshold) < 1e-13:
                break
            slope = (_State.at(place + 1e-7 * across, f).threshold - found.threshold) / 1e-7
            place += across * min(max((threshold - found.threshold) / slope, -_STEP), _STEP)
        return found

    return state


@functools.lru_cache(256)
def _branch(f: float, threshold: float) -> list[_State]:
    """States of rising load, of which the last is at the maximum."""
    signals = 1 - f - threshold, -f - threshold
    if min(signals[0], -signals[1]) < 1e-9:
        return []
    scale = 12 / min(signals[0], -signals[1])
    first = complex(*(math.asinh(scale * signal) for signal in signals))
    states, heading = [_State.at(first, f)], complex(-1, 1) / 2**0.5
    while (new := _along(states[-1].place, heading, f, threshold)(_STEP)).load > states[-1].load:
        heading = (new.place - states[-1].place) / abs(new.place - states[-1].place)
        states.append(new)
    near = _along(states[-1].place, heading, f, threshold)
    return [*states[:-1], near(peak(lambda distance: near(distance).load, -_STEP, _STEP))]


def _capacity(f: float, threshold: float) -> float:
    return states[-1].load if (states := _branch(f, threshold)) else 0.0


@functools.lru_cache(256)
def _best_threshold(f: float) -> float:
    grid = np.linspace(-f, 1 - f, 21)
    best = int(np.argmax([_capacity(f, each) for each in grid]))
    return peak(lambda threshold: _capacity(f, threshold), grid[best - 1], grid[best + 1])


def _retrieval(alpha: float, f: float, threshold: float) -> tuple[float, float]:
    if not (states := _branch(f, threshold)) or alpha > states[-1].load:
        return 0.0, np.nan
    if alpha <= states[0].load:
        return 1.0, f
    after = next(k for k, state in enumerate(states) if state.load >= alpha)
    chord = states[after].place - states[after - 1].place
    near = _along(states[after - 1].place, chord / abs(chord), f, threshold)
    alpha = min(alpha, near(abs(chord)).load)
    found = near(root(lambda distance: near(distance).load - alpha, 0, abs(chord)))
    return found.overlap, found.activity
