"""Capacities from signal and noise: of one step, and of dense and softmax memories."""

import functools
import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
import scipy

from jaxcap.core.checks import choice, positive, whole_number
from jaxcap.core.precision import standard_arithmetic
from jaxcap.core.types import ArrayLike
from jaxcap.theory._tools import (
    GAUSSIAN_REACH,
    Floats,
    Values,
    checked,
    density,
    elementwise,
    integrate,
    loads,
    result,
    zero_or_above,
)
from jaxcap.theory._tracing import is_jax, never_traced, only_where, safe_root, special, xp
from jaxcap.theory.gardner import gardner_stability


@standard_arithmetic
def first_step(
    overlap: ArrayLike, stabilities: ArrayLike | str, alpha: ArrayLike | None = None
) -> Values:
    """The overlap after one synchronous step at zero temperature, from a random cue. Asymptotic.

    It is the mean of erf(m γ/√(2(1 − m²))) over the stabilities γ. Iterating it does not give the
    later steps, whose errors are correlated.

    Args:
        overlap: m, the cue's overlap with a stored pattern.
        stabilities: any memory's, from `networks.stabilities`. Or else "hebb", "feature_matrix" or
            "max_stability", for that rule on random patterns.
        alpha: with the name of a rule, the loads.

    Returns:
        The new overlap, with the common shape of `overlap` and `alpha`. It is NaN at a load that
        the rule cannot store.

    >>> round(jaxcap.theory.memory.first_step(0.3, "hebb", alpha=0.1), 4)
    0.6572

    References:
        Kepler and Abbott, J. Physique 49, 1657 (1988).
    """
    m = checked("overlap", overlap, lambda m: abs(m) <= 1, "from −1 to 1")
    if isinstance(stabilities, str) != (alpha is not None):
        raise ValueError("give either a memory's stabilities, or the name of a rule and alpha")
    if isinstance(stabilities, str) and alpha is not None:
        return result(choice("rule", stabilities, _RULES)(*xp.broadcast_arrays(m, loads(alpha))))
    gamma = checked("stabilities", stabilities)
    # NumPy's takes one m at a time, which saves memory.
    over = jnp.vectorize if is_jax(m, gamma) else functools.partial(np.vectorize, otypes=[float])
    return result(over(lambda each: _agreement(each, gamma).mean())(m))


def _agreement(m: Floats | float, gamma: Floats) -> Floats:
    spread = safe_root(2 * (1 - m**2))
    noisy = special.erf(m * gamma / xp.where(spread == 0, 1, spread))
    return xp.where(spread == 0, xp.sign(m * gamma), noisy)


def _hebb(m: Floats, alpha: Floats) -> Floats:
    return special.erf(m / xp.sqrt(2 * alpha))


def _projector(m: Floats, alpha: Floats) -> Floats:
    kappa = only_where(alpha < 1, xp.sqrt(xp.where(alpha < 1, 1 / alpha - 1, alpha)), 0)
    return only_where(alpha <= 1, _agreement(m, kappa))


def _optimal(m: Floats, alpha: Floats) -> Floats:
    """The stabilities are standard normal, with those below κ raised to it."""
    kappa = xp.asarray(gardner_stability(alpha))
    above = integrate(lambda z: density(z) * _agreement(m, z), kappa, kappa + GAUSSIAN_REACH)
    return only_where(alpha <= 2, special.ndtr(kappa) * _agreement(m, kappa) + above)


_RULES = {"hebb": _hebb, "feature_matrix": _projector, "max_stability": _optimal}


_MOST_EXACT_WORK, _SOME_FREQUENCIES = 4e7, 20_000


@never_traced
def dense_bit_error(n: ArrayLike, p: ArrayLike, degree: ArrayLike) -> Values:
    """The probability that one update flips a bit of a stored pattern in `networks.dense`. Exact.

    With D(c) = (c + 1)^degree − (c − 1)^degree, the bit flips if P − 1 independent terms ±D(c) sum
    to more than D(N − 1), where each c is a sum of N − 1 random signs. Their tails are heavy, so
    the usual Gaussian estimate is too low. Probabilities below 1e-12 are rounding.

    Args:
        n, p: the numbers of nodes and of random patterns.
        degree: that of the energy; 2 is Hebb's rule.

    Returns:
        The probability, with the common shape of the arguments.

    >>> round(jaxcap.theory.memory.dense_bit_error(100, 362, degree=3), 6)
    0.001357
    """
    return elementwise(_bit_error, *map(checked, ("n", "p", "degree"), (n, p, degree)))


@never_traced
def dense_capacity(n: ArrayLike, degree: ArrayLike) -> Values:
    """N^(degree − 1)/(2 (2 degree − 3)!! ln N) patterns, at which most are stable. Approximate.

    Args:
        n, degree: as in `dense_bit_error`.

    Returns:
        The number of patterns, with the common shape of the arguments. For degrees from 3 to 5,
        about 87% of that many have no wrong bit.

    >>> round(jaxcap.theory.memory.dense_capacity(100, degree=3))
    362

    References:
        Krotov and Hopfield, NeurIPS (2016).
    """
    n, degree = (
        checked(k, v, lambda v: v >= 2, "2 or more") for k, v in (("n", n), ("degree", degree))
    )
    log_factorial = (
        (degree - 1) * np.log(2) + scipy.special.gammaln(degree - 0.5) - np.log(np.pi) / 2
    )
    with np.errstate(over="ignore"):
        return result(np.exp((degree - 1) * np.log(n) - log_factorial) / (2 * np.log(n)))


@never_traced
def softmax_capacity(beta: ArrayLike, patterns: str = "gaussian") -> Values:
    """The largest ln(P)/N at which `networks.softmax` retrieves a typical pattern. Asymptotic.

    Args:
        beta: as in `networks.softmax`, with `similarity="dot"`.
        patterns: "gaussian", "binary" or "spherical", each with squared length N.

    Returns:
        The threshold, with the shape of `beta`.

    >>> jaxcap.theory.memory.softmax_capacity([0.3, 2.0])
    array([0.255, 0.5  ])

    References:
        Lucibello and Mézard, Phys. Rev. Lett. 132, 077301 (2024).
    """
    return result(choice("kind of patterns", patterns, _THRESHOLDS)(zero_or_above("beta", beta)))


def _on_the_sphere(beta: Floats) -> Floats:
    root = np.hypot(1, 2 * beta)
    return (1 - 1 / (root + 2 * beta) + np.log((1 + root) / 2)) / 2


_THRESHOLDS: dict[str, Callable[[Floats], Floats]] = {
    "gaussian": lambda beta: np.minimum(beta, 1) * (1 - np.minimum(beta, 1) / 2),
    "binary": lambda beta: np.log(2) - np.log1p(np.exp(-2 * beta)),
    "spherical": _on_the_sphere,
}


def _bit_error(nodes: float, patterns: float, power: float) -> float:
    """By Fourier inversion on the lattice of the sum's values, in Python's exact integers."""
    n, degree = whole_number("n", nodes, 2, 10**6), whole_number("degree", power, 2, 1000)
    others = round(positive("p", patterns)) - 1
    sums = np.arange((n - 1) % 2, n, 2)
    chances = scipy.stats.binom.pmf((n - 1 + sums) // 2, n - 1, 0.5) * np.where(sums > 0, 2, 1)
    is_likely = chances * float(others) > 1e-18
    *terms, signal = (
        (c + 1) ** degree - (c - 1) ** degree for c in [*sums[is_likely].tolist(), n - 1]
    )
    if not terms or others * max(terms) <= signal:
        return 0.0
    unit, chances = math.gcd(signal, *terms), chances[is_likely]
    spread = math.sqrt(others * chances @ np.square([term / signal for term in terms]))
    period = 2 * math.ceil(5 + 12 * spread) * (signal // unit) + 1
    count, blur = period // 2, 0.0
    if count * len(terms) > _MOST_EXACT_WORK:  # the lattice is then far too fine to matter
        count, blur = _SOME_FREQUENCIES, 8 / _SOME_FREQUENCIES
    k = np.arange(1, count + 1)
    loss = sum(
        2 * chance * np.sin(np.pi * k * (term // unit / period)) ** 2
        for term, chance in zip(terms, chances, strict=True)
    )
    with np.errstate(divide="ignore"):
        size = np.exp(
            float(others) * np.log1p(-np.minimum(loss, np.abs(2 - loss))) - (blur * k) ** 2 / 2
        )
    transform = np.where((loss > 1) & (others % 2 == 1), -size, size)
    edge = (2 * (signal // unit) + 1) / period
    waves = np.sin(np.pi * k * edge) / (np.pi * k * np.sinc(k * (1 / period)))
    return max(0.0, (1 - edge) / 2 - transform @ waves)
