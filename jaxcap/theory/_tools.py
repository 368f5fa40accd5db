"""Gaussian integrals, root finding and argument checks for the formulas."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import scipy
from numpy.typing import NDArray

from jaxcap.core.data import as_numbers
from jaxcap.core.types import ArrayLike
from jaxcap.numerics.linalg import gauss_legendre

Floats: TypeAlias = NDArray[np.float64]
# What a formula returns: a Python number for scalar arguments, and an array otherwise.
Values: TypeAlias = Any

GAUSSIAN_REACH = 9.0  # the normal density is below 1e-18 beyond this
NODES, WEIGHTS = gauss_legendre(96)


def density(t: Floats) -> Floats:
    return np.exp(-t * t / 2) / np.sqrt(2 * np.pi)


def hazard(u: Floats) -> Floats:
    """φ(u)/Φ(u), also where both underflow."""
    return np.sqrt(2 / np.pi) / scipy.special.erfcx(-u / np.sqrt(2))


def shortfall(k: Floats) -> Floats:
    """E (k − t)₊ for a standard normal t."""
    return k * scipy.special.ndtr(k) + density(k)


def square_shortfall(k: Floats) -> Floats:
    """E (k − t)₊² for a standard normal t."""
    return (1 + k * k) * scipy.special.ndtr(k) + k * density(k)


def integrate(
    function: Callable[[Floats], Floats], low: Floats | float, high: Floats | float
) -> Floats:
    """Elementwise integrals. `function` gets the nodes along a new first axis."""
    width = np.asarray(high) - low
    return width * np.tensordot(WEIGHTS, function(low + np.multiply.outer(NODES, width)), 1)


def gaussian_mean(
    function: Callable[[Floats], Floats], slope: Floats, offset: Floats | float = 0.0
) -> Floats:
    """E function(slope z + offset) for a standard normal z, where the function bends near 0."""
    slope, offset = np.broadcast_arrays(slope, offset)
    bends = np.reshape([-np.inf, -20, 0, 20, np.inf], (-1, *[1] * slope.ndim))
    with np.errstate(over="ignore"):
        edges = np.clip((bends - offset) / slope, -GAUSSIAN_REACH, GAUSSIAN_REACH)
    pieces = integrate(lambda z: density(z) * function(slope * z + offset), edges[:-1], edges[1:])
    return pieces.sum(axis=0)


def bisect(rising: Callable[[Floats], Floats], low: Floats | float, high: Floats | float) -> Floats:
    """Where an elementwise function crosses zero from below."""
    lows, highs = np.asarray(low), np.asarray(high)
    for _ in range(56):
        middle = (lows + highs) / 2
        is_above = rising(middle) > 0
        lows, highs = np.where(is_above, lows, middle), np.where(is_above, middle, highs)
    return (lows + highs) / 2


def root(function: Callable[[float], float], low: float, high: float) -> float:
    """Of a function of one number, which changes its sign between `low` and `high`."""
    return scipy.optimize.brentq(function, low, high, xtol=1e-14, rtol=1e-12)


def peak(function: Callable[[float], float], low: float, high: float) -> float:
    """Where a function of one number has its one maximum between `low` and `high`."""
    options = {"xatol": 1e-9}
    return scipy.optimize.minimize_scalar(
        lambda x: -function(x), bounds=(low, high), options=options
    ).x


def elementwise(function: Callable[..., Any], *arguments: ArrayLike, outputs: int = 1) -> Any:
    """A function of numbers, applied to arrays that broadcast."""
    found = np.vectorize(function, [float] * outputs)(*arguments)
    return result(found) if outputs == 1 else tuple(map(result, found))


def checked(
    name: str,
    value: ArrayLike,
    holds: Callable[[Floats], NDArray[np.bool_]] = np.isfinite,
    wanted: str = "finite",
) -> Floats:
    array = np.asarray(as_numbers(name, value), float)
    if (bad := array[~np.isfinite(array)]).size or (bad := array[~holds(array)]).size:
        raise ValueError(f"{name} must be {wanted}, not {bad[0]:g}")
    return array


def loads(alpha: ArrayLike) -> Floats:
    return checked("alpha", alpha, lambda alpha: alpha > 0, "positive and finite")


def zero_or_above(name: str, value: ArrayLike) -> Floats:
    return checked(name, value, lambda value: value >= 0, "finite, and zero or above")


def result(array: ArrayLike) -> Values:
    array = np.asarray(array)
    return array if array.ndim else array.item()


def stability_levels(gamma: ArrayLike) -> Floats:
    """Where to evaluate a distribution. Infinity is a level, but NaN or a masked value is not."""
    levels = np.asarray(as_numbers("gamma", gamma), float)
    if np.isnan(levels).any():
        raise ValueError("gamma must hold numbers, not NaN or masked values")
    return levels
