"""Gaussian integrals, root finding and argument checks for the formulas."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import scipy
from numpy.typing import NDArray

from jaxcap.core.data import as_numbers
from jaxcap.core.types import ArrayLike, is_traced
from jaxcap.numerics.iterate import iterate
from jaxcap.numerics.linalg import gauss_legendre
from jaxcap.theory._tracing import frozen, implicit, is_jax, only_where, special, xp

Floats: TypeAlias = NDArray[np.float64]
# What a formula returns: a Python number for scalar arguments, and an array otherwise.
Values: TypeAlias = Any

GAUSSIAN_REACH = 9.0  # the normal density is below 1e-18 beyond this
NODES, WEIGHTS = gauss_legendre(96)


def density(t: Values) -> Values:
    return xp.exp(-t * t / 2) / math.sqrt(2 * math.pi)


def hazard(u: Floats) -> Floats:
    """φ(u)/Φ(u), also where both underflow."""
    return np.sqrt(2 / np.pi) / special.erfcx(-u / np.sqrt(2))


def shortfall(k: Floats) -> Floats:
    """E (k − t)₊ for a standard normal t."""
    return k * special.ndtr(k) + density(k)


def square_shortfall(k: Floats) -> Floats:
    """E (k − t)₊² for a standard normal t."""
    return (1 + k * k) * special.ndtr(k) + k * density(k)


def integrate(
    function: Callable[[Floats], Floats], low: Floats | float, high: Floats | float
) -> Floats:
    """Elementwise integrals. `function` gets the nodes along a new first axis."""
    width = xp.asarray(high - low)
    return width * xp.tensordot(WEIGHTS, function(low + _outer(NODES, width)), 1)


def panels(edges: Floats, nodes: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The nodes and weights of a rule on [0, 1], laid between each pair of neighbouring edges."""
    widths = np.diff(edges)[:, None]
    return (edges[:-1, None] + widths * nodes).ravel(), (widths * weights).ravel()


def _outer(vector: Floats, array: Floats) -> Floats:
    return vector.reshape(-1, *[1] * array.ndim) * array


def gaussian_nodes(slope: Floats, offset: Floats | float = 0.0) -> tuple[Floats, Floats]:
    """Values of slope z + offset for a standard normal z, and their weights, along a first axis.

    They suit a function that bends near 0.
    """
    fixed_slope, fixed_offset = frozen(xp.broadcast_arrays(slope, offset))
    bends = np.reshape([-np.inf, -20, 0, 20, np.inf], (-1, *[1] * fixed_slope.ndim))
    with np.errstate(over="ignore"):
        edges = xp.clip((bends - fixed_offset) / fixed_slope, -GAUSSIAN_REACH, GAUSSIAN_REACH)
    widths, shape = xp.diff(edges, axis=0), (-1, *fixed_slope.shape)
    z = (edges[:-1] + _outer(NODES, widths)).reshape(shape)
    return slope * z + offset, _outer(WEIGHTS, widths).reshape(shape) * density(z)


def gaussian_mean(
    function: Callable[[Floats], Floats], slope: Floats, offset: Floats | float = 0.0
) -> Floats:
    """E function(slope z + offset), at the `gaussian_nodes`."""
    values, weights = gaussian_nodes(slope, offset)
    return xp.sum(weights * function(values), axis=0)


def bisect(rising: Callable[[Floats], Floats], low: Floats | float, high: Floats | float) -> Floats:
    """Where an elementwise function crosses zero from below. Its derivative is implicit."""

    def halve(bounds: tuple[Any, Any]) -> tuple[Any, Any]:
        middle = (bounds[0] + bounds[1]) / 2
        is_above = rising(middle) > 0
        return xp.where(is_above, bounds[0], middle), xp.where(is_above, middle, bounds[1])

    bounds = halve((xp.asarray(low), xp.asarray(high)))
    is_plain = not is_jax(*bounds)
    (lows, highs), _ = iterate(halve, frozen(bounds), lambda _: False, 55, on_host=is_plain)
    found = (lows + highs) / 2
    return found if is_plain else implicit(rising, only_where(~xp.isnan(rising(found)), found))


def root(function: Callable[[float], float], low: float, high: float) -> float:
    """Of a function of one number, which changes its sign between `low` and `high`."""
    return scipy.optimize.brentq(function, low, high, xtol=1e-14, rtol=1e-12)


def peak(
    function: Callable[[float], float], low: float, high: float, tolerance: float = 1e-9
) -> float:
    """Where a function of one number has its one maximum between `low` and `high`."""
    options = {"xatol": tolerance}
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
    holds: Callable[[Floats], NDArray[np.bool_]] = xp.isfinite,
    wanted: str = "finite",
) -> Floats:
    """In float64. A traced value cannot be refused, so it becomes NaN."""
    if is_traced(array := as_numbers(name, value)):
        return only_where(xp.isfinite(array) & holds(array), array.astype(float))
    array = np.asarray(array, float)
    if (bad := array[~np.isfinite(array)]).size or (bad := array[~holds(array)]).size:
        raise ValueError(f"{name} must be {wanted}, not {bad[0]:g}")
    return array


def loads(alpha: ArrayLike) -> Floats:
    return checked("alpha", alpha, lambda alpha: alpha > 0, "positive and finite")


def zero_or_above(name: str, value: ArrayLike) -> Floats:
    return checked(name, value, lambda value: value >= 0, "finite, and zero or above")


def result(array: ArrayLike) -> Values:
    found = xp.asarray(array)
    return found if found.ndim or is_jax(found) else found.item()


def stability_levels(gamma: ArrayLike) -> Floats:
    """Where to evaluate a distribution. Infinity is a level, but NaN or a masked value is not."""
    levels = np.asarray(as_numbers("gamma", gamma), float)
    if np.isnan(levels).any():
        raise ValueError("gamma must hold numbers, not NaN or masked values")
    return levels
