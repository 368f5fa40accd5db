"""Gaussian integrals, root finding and argument checks for the formulas."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import ndtr

from jaxcap.core.checks import as_numbers, choice

GAUSSIAN_REACH = 9.0  # the normal density is below 1e-18 beyond this
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(96)


def density(t: Any) -> Any:
    return np.exp(-t * t / 2) / np.sqrt(2 * np.pi)


def shortfall(k: Any) -> Any:
    """E (k − t)₊ for a standard normal t."""
    return k * ndtr(k) + density(k)


def square_shortfall(k: Any) -> Any:
    """E (k − t)₊² for a standard normal t."""
    return (1 + k * k) * ndtr(k) + k * density(k)


def integrate(function: Callable[[np.ndarray], Any], low: Any, high: Any) -> Any:
    """Elementwise integrals. `function` gets the nodes along a new first axis."""
    half = (np.asarray(high) - low) / 2
    return half * np.tensordot(_WEIGHTS, function(low + np.multiply.outer(_NODES + 1, half)), 1)


def bisect(rising: Callable[[np.ndarray], Any], low: Any, high: Any) -> Any:
    """Where an elementwise function crosses zero from below."""
    for _ in range(56):
        middle = (low + high) / 2
        is_above = rising(middle) > 0
        low, high = np.where(is_above, low, middle), np.where(is_above, middle, high)
    return (low + high) / 2


def checked(
    name: str, value: Any, holds: Callable[[np.ndarray], Any] = np.isfinite, wanted: str = "finite"
) -> np.ndarray:
    array = np.asarray(as_numbers(name, value), float)
    if (bad := array[~np.isfinite(array)]).size or (bad := array[~holds(array)]).size:
        raise ValueError(f"{name} must be {wanted}, not {bad[0]:g}")
    return array


def loads(alpha: Any) -> np.ndarray:
    return checked("alpha", alpha, lambda alpha: alpha > 0, "positive and finite")


def has_teacher(task: str) -> bool:
    return choice("task", task, {"random": False, "teacher": True})


def result(array: Any) -> Any:
    """A Python number for scalar arguments, and an array otherwise."""
    array = np.asarray(array)
    return array if array.ndim else array.item()
