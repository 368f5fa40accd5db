"""How many labellings of p points in d dimensions a unit with a bias can realise."""

import math
from collections.abc import Callable

import numpy as np
import scipy

from jaxcap.core.types import ArrayLike
from jaxcap.theory._tools import Values, checked, result
from jaxcap.theory._tracing import never_traced


@never_traced
def cover_count(p: ArrayLike, d: ArrayLike) -> Values:
    """Cover's count of the labellings of p points that a perceptron with a bias can realise.

    It is 2 Σ_{i≤d} C(p − 1, i), where C is the binomial coefficient. This is Flake's eq. 8.

    Exact for points in general position. Without a bias, N inputs count as d = N − 1.

    Args:
        p: the number of points.
        d: their dimension.

    Returns:
        A Python integer, or an array of them, which cannot overflow.

    >>> jaxcap.theory.cover_count(4, 2)
    14

    References:
        Cover, IEEE Trans. Electron. Comput. 14, 326 (1965).
    """
    return _exactly(lambda p, d: 2 * _binomial_sum(p - 1, d), p, d)


@never_traced
def flake_count(p: ArrayLike, d: ArrayLike) -> Values:
    """Flake's eq. 7 for a hyper-ridge, which sums to Σ_{i≤d+1} C(p, i).

    It is the true count only for d = 1. Beyond that the count depends on the points, and this is
    conjectured to be a lower bound for points in general position.

    Args:
        p: the number of points.
        d: their dimension.

    Returns:
        A Python integer, or an array of them, which cannot overflow.

    >>> jaxcap.theory.flake_count(4, 2)
    15

    References:
        Flake, "The Capacity of a Bump", NIPS (1995).
    """
    return _exactly(lambda p, d: _binomial_sum(p, d + 1), p, d)


@never_traced
def three_class_count(p: ArrayLike, d: ArrayLike) -> Values:
    """The number of ways in which a slab can label points as below, inside or above it.

    It is Σ_{k≤d+1} 2^k C(p, k) − 2 C(p − 1, d + 1), where C is the binomial coefficient.

    Exact for generic points: in general position, with no d + 2 of them on two parallel
    hyperplanes. It counts the cells of an arrangement.

    Args:
        p: the number of points.
        d: their dimension.

    Returns:
        A Python integer, or an array of them, which cannot overflow.

    >>> jaxcap.theory.three_class_count(4, 2)
    63

    References:
        Zaslavsky, Mem. Amer. Math. Soc. 154 (1975), for the cells of an arrangement.
    """
    return _exactly(lambda p, d: _binomial_sum(p, d + 1, 2) - 2 * math.comb(p - 1, d + 1), p, d)


@never_traced
def hyper_ridge_bound(p: ArrayLike, d: ArrayLike) -> Values:
    """At most this many hyper-ridge dichotomies: (`three_class_count` − `cover_count` + 3)/2.

    This bound is a conjecture: there is an argument but no proof, and no count has exceeded it. It
    would cap the capacity at 4.40.

    Args:
        p: the number of points.
        d: their dimension.

    Returns:
        A Python integer, or an array of them, which cannot overflow.

    >>> jaxcap.theory.flake_count(8, 2), jaxcap.theory.hyper_ridge_bound(8, 2)
    (93, 226)
    """
    return _exactly(
        lambda p, d: min(2**p, (three_class_count(p, d) - cover_count(p, d) + 3) // 2), p, d
    )


@never_traced
def cover_fraction(p: ArrayLike, d: ArrayLike, *, log: bool = False) -> Values:
    """`cover_count` / 2^p. It is summed in log space, for any size.

    Args:
        p: the number of points.
        d: their dimension.
        log: return the natural logarithm, which cannot underflow.

    Returns:
        The fraction of all labellings, with the common shape of `p` and `d`.

    >>> round(jaxcap.theory.cover_fraction(20_002, 10_000), 6)
    0.5

    References:
        Cover, IEEE Trans. Electron. Comput. 14, 326 (1965).
    """
    p, d = _sizes(p, d)
    return result((np.asarray if log else np.exp)(_log_binomial_tail(p - 1, d)))


@never_traced
def flake_fraction(p: ArrayLike, d: ArrayLike, *, log: bool = False) -> Values:
    """`flake_count` / 2^p. It is summed in log space, for any size.

    Args:
        p: the number of points.
        d: their dimension.
        log: return the natural logarithm, which cannot underflow.

    Returns:
        The fraction of all labellings, with the common shape of `p` and `d`.

    >>> jaxcap.theory.flake_fraction([4, 7], 2).round(4)
    array([0.9375, 0.5   ])

    References:
        Flake, "The Capacity of a Bump", NIPS (1995).
    """
    p, d = _sizes(p, d)
    return result((np.asarray if log else np.exp)(_log_binomial_tail(p, d + 1)))


def _sizes(p: ArrayLike, d: ArrayLike) -> tuple[np.ndarray, ...]:
    return np.broadcast_arrays(
        checked("p", p, lambda p: (p >= 1) & (p % 1 == 0), "a whole number from 1"),
        checked("d", d, lambda d: (d >= 0) & (d % 1 == 0), "a whole number from 0"),
    )


def _exactly(count: Callable[[int, int], int], p: ArrayLike, d: ArrayLike) -> Values:
    return np.frompyfunc(lambda p, d: count(int(p), int(d)), 2, 1)(*_sizes(p, d))


def _binomial_sum(n: int, last: int, base: int = 1) -> int:
    """Σ_{i≤last} base^i C(n, i)."""
    term = total = 1
    for i in range(min(last, n)):
        term = term * base * (n - i) // (i + 1)
        total += term
    return total


def _log_binomial_tail(n: np.ndarray, last: np.ndarray) -> np.ndarray:
    """ln(2⁻ⁿ Σ_{i≤last} C(n, i)), from whichever tail is the smaller."""
    is_upper = 2 * last >= n
    edge = np.where(is_upper, n - last - 1, last).clip(0)
    term, total, step = np.ones_like(n), np.ones_like(n), 0
    while np.any(term > 1e-17):
        term = term * (edge - step).clip(0) / (n - edge + step + 1)
        total, step = total + term, step + 1
    log_gamma = scipy.special.gammaln
    log_edge = log_gamma(n + 1) - log_gamma(edge + 1) - log_gamma(n - edge + 1) - n * np.log(2)
    tail = np.where(last >= n, -np.inf, log_edge + np.log(total))
    return np.where(is_upper, np.log1p(-np.exp(tail)), tail)
