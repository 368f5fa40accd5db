"""The capacity of a unit whose fields must lie in a union of intervals, by the replica method.

D(h) is the distance from the field h to those intervals, and z is standard normal. With replica
symmetry 1/α = E D(z)². One step of symmetry breaking needs only the function

    G(h, v, c) = E exp(−c D(h + √v z)²/2),

and gives the least value over c > 0 and the overlap q of

    α = (ln λ + c q/λ) / (−2 E ln G(√q z, 1 − q, c)),    λ = 1 + c (1 − q).
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy

from jaxcap.core.types import ArrayLike
from jaxcap.numerics.linalg import gauss_legendre
from jaxcap.theory._tools import (
    GAUSSIAN_REACH,
    Values,
    checked,
    density,
    elementwise,
    panels,
    peak,
    zero_or_above,
)
from jaxcap.theory._tracing import never_traced, special, xp

Intervals = Sequence[tuple[Any, Any]]  # rising, and apart
Demands = Sequence[tuple[float, Intervals]]  # each fraction of the patterns, with its intervals

# The search is in ln c and −ln(1 − q). It starts from several q, as α can have two valleys.
_STARTS = -np.log([0.8, 0.4, 0.1])
_LOG_STIFFNESSES = np.arange(-2.0, 25, 2)  # ln c
_NODES, _WEIGHTS = gauss_legendre(32)
_BOUNDS, _STEP = [(1e-9, 14), (-7, 40)], 1e-6
_FAR = 40  # the normal density underflows before this


@never_traced
def hyper_ridge_capacity(
    label_mean: ArrayLike = 0.0, *, half_width: ArrayLike | None = None, rsb: int = 1
) -> Values:
    """The load p/d up to which a hyper-ridge stores random labels as d → ∞. A replica prediction.

    The inputs are Gaussian, and the slab is centred on their mean, which is its best place. For
    fair labels the capacity is 3.887, and further steps of symmetry breaking lower that to 3.882.

    Args:
        label_mean: the mean of the ±1 labels. Those of +1 lie inside the slab.
        half_width: that of the slab, for weights of length 1; by default the best one.
        rsb: the steps of replica symmetry breaking. 0 gives only an upper bound.

    Returns:
        α_c, with the common shape of `label_mean` and `half_width`.

    >>> [round(jaxcap.theory.hyper_ridge_capacity(rsb=rsb), 3) for rsb in (0, 1)]
    [5.504, 3.887]

    References:
        Boffetta, Monasson and Zecchina, J. Phys. A 26, L507 (1993), for the method.
    """
    mean = checked("label_mean", label_mean, lambda mean: abs(mean) < 1, "between −1 and 1")
    inside, rsb = (1 + mean) / 2, checked_rsb(rsb)
    if half_width is None:
        return elementwise(_at_best_width, inside, rsb)
    return elementwise(_of_slab, inside, zero_or_above("half_width", half_width), rsb)


def checked_rsb(rsb: Any) -> int:
    if np.ndim(rsb) or rsb not in (0, 1):
        raise ValueError(f"rsb must be 0 or 1, not {rsb!r}")
    return int(rsb)


def slab(half_width: Any) -> Intervals:
    return [(-half_width, half_width)]


def outside_slab(half_width: Any) -> Intervals:
    return [(-np.inf, -half_width), (half_width, np.inf)]


def _of_slab(inside: float, half_width: float, rsb: int) -> float:
    return capacity([(inside, slab(half_width)), (1 - inside, outside_slab(half_width))], rsb)


@functools.lru_cache(256)
def _at_best_width(inside: float, rsb: int) -> float:
    def load(log_width: float) -> float:
        return _of_slab(inside, np.exp(log_width), rsb)

    # A slab of this width holds the right fraction of the patterns before any learning.
    natural = np.log(scipy.special.ndtri((1 + inside) / 2))
    return load(peak(load, natural - 0.5, natural + 1 if rsb else 2, 1e-3 if rsb else 1e-9))


def capacity(demands: Demands, rsb: int) -> float:
    with np.errstate(divide="ignore", over="ignore"):
        symmetric = 1 / sum(share * _mean_square_distance(allowed) for share, allowed in demands)
    if not rsb or symmetric > 1e100:
        return np.inf if rsb else symmetric

    def with_slopes(point: np.ndarray) -> tuple[float, np.ndarray]:
        here, *near = _one_step(demands, *(point + _STEP * np.eye(3, 2, -1)).T)
        return here, (near - here) / _STEP

    best, options = np.log(symmetric), {"ftol": 1e-11, "gtol": 1e-7}
    for depth in _STARTS[:, None]:
        start = *depth, _LOG_STIFFNESSES[_one_step(demands, depth, _LOG_STIFFNESSES).argmin()]
        found = scipy.optimize.minimize(
            with_slopes, start, jac=True, bounds=_BOUNDS, options=options
        )
        best = min(best, found.fun)
    return np.exp(best)


class _Cell(NamedTuple):
    """A stretch of forbidden fields, all of which are nearest to one allowed `end`."""

    low: Any
    high: Any
    end: Any


def _cells(allowed: Intervals) -> list[_Cell]:
    first, last = allowed[0][0], allowed[-1][1]
    cells = [] if _is_infinite(first) else [_Cell(-np.inf, first, first)]
    for (_, left), (right, _) in itertools.pairwise(allowed):
        middle = (left + right) / 2
        cells += [_Cell(left, middle, left), _Cell(middle, right, right)]
    return cells if _is_infinite(last) else [*cells, _Cell(last, np.inf, last)]


def _is_infinite(end: Any) -> bool:
    return isinstance(end, float) and np.isinf(end)


def _mean_square_distance(allowed: Intervals) -> np.float64:
    total = np.float64(0)
    for *edges, end in _cells(allowed):
        low, high = np.clip(edges, -_FAR, _FAR)
        total += (1 + end**2) * np.exp(_log_between(low, high))
        total += (2 * end - high) * density(high) - (2 * end - low) * density(low)
    return abs(total)


def _log_between(low: Any, high: Any) -> Any:
    """ln(Φ(high) − Φ(low)), from the left tail, where it keeps its digits."""
    upper, lower = (special.log_ndtr(xp.minimum(a, -b)) for a, b in ((high, low), (low, high)))
    return upper + xp.log(-xp.expm1(xp.minimum(lower - upper, 0)))


def log_weight(allowed: Intervals, h: Any, v: Any, c: Any) -> Any:
    """ln G. The numbers may be traced."""
    terms = [_log_between((low - h) / v**0.5, (high - h) / v**0.5) for low, high in allowed]
    s = 1 + c * v
    for low, high, end in _cells(allowed):
        mean, spread = (h + c * v * end) / s, (v / s) ** 0.5
        inside = _log_between((low - mean) / spread, (high - mean) / spread)
        terms.append(inside - xp.log(s) / 2 - c * (h - end) ** 2 / (2 * s))
    return functools.reduce(xp.logaddexp, terms)


def _one_step(demands: Demands, depth: np.ndarray, log_c: np.ndarray) -> np.ndarray:
    """ln α, for vectors of −ln(1 − q) and ln c. The overlaps must lie close together."""
    energy, q, c = np.zeros(()), -np.expm1(-depth), np.exp(log_c)
    for share, allowed in demands:
        # The quadrature's panels end where ln G bends.
        bends = np.append(0, _cells(allowed))
        reach = GAUSSIAN_REACH + abs(bends[np.isfinite(bends)]).max()
        edges = np.unique(np.clip([-reach, *bends / q[0] ** 0.5, reach], -reach, reach))
        z, weights = panels(edges, _NODES, _WEIGHTS)
        with np.errstate(divide="ignore"):
            logs = log_weight(allowed, q[:, None] ** 0.5 * z, 1 - q[:, None], c[:, None])
        energy = energy - 2 * share * logs @ (weights * density(z))
    spread = 1 + c * (1 - q)
    return np.log((np.log(spread) + c * q / spread) / energy)
