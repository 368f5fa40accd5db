"""Learning curves at large N, for unbiased white inputs and a noiseless teacher."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import erfcx, ndtr, owens_t

from jaxcap.core.checks import choice
from jaxcap.theory._tools import (
    GAUSSIAN_REACH,
    bisect,
    density,
    has_teacher,
    integrate,
    loads,
    result,
)
from jaxcap.theory.gardner import optimal_student

_GAIN = np.sqrt(2 / np.pi)  # the mean of |t|: how much of the teacher's field its sign carries


def training_error(rule: str, alpha: Any, task: str = "random") -> Any:
    """The training error of "hebb", "pseudo_inverse" or "max_stability". Asymptotic.

    "pseudo_inverse" also describes Inverse-Hebb. For "max_stability" beyond α = 2 on random
    labels no formula is known, and the result is NaN: see `gardner_min_error`.

    >>> round(jaxcap.theory.training_error("pseudo_inverse", 2.0), 4)
    0.1587
    """
    curves = {"hebb": _hebb, "pseudo_inverse": _least_squares, "max_stability": _optimal}
    return result(choice("rule", rule, curves)(loads(alpha), has_teacher(task)))


def generalization_error(rule: str, alpha: Any) -> Any:
    """arccos(R)/π for "hebb", "pseudo_inverse", "max_stability", "gibbs" or "bayes". Asymptotic.

    "pseudo_inverse" also describes the Feature Matrix for α ≤ 1 and Inverse-Hebb for α ≥ 1.
    "gibbs" is a random student among those that fit the labels, and "bayes" their centre of mass.

    >>> [round(jaxcap.theory.generalization_error(r, 2), 4) for r in ("max_stability", "bayes")]
    [0.1885, 0.1745]

    Reference: Opper, Kinzel, Kleinz and Nehl, J. Phys. A 23, L581 (1990).
    """
    angles: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "hebb": lambda alpha: np.arctan(np.sqrt(np.pi / (2 * alpha))),
        "pseudo_inverse": _least_squares_angle,
        "max_stability": lambda alpha: optimal_student(alpha)[0],
        "gibbs": _gibbs_angle,
        "bayes": lambda alpha: np.arccos(np.sqrt(np.cos(_gibbs_angle(alpha)))),
    }
    return result(choice("rule", rule, angles)(loads(alpha)) / np.pi)


def feature_matrix_stability(alpha: Any, *, task: str = "random") -> Any:
    """The stability that the Feature Matrix, like the pseudo-inverse, gives every pattern.

    For random labels it is √((1 − α)/α), so that α = 1/(1 + κ²). Asymptotic; NaN beyond α = 1.

    >>> jaxcap.theory.feature_matrix_stability(0.2)
    2.0
    """
    alpha = loads(alpha)
    alpha = np.where(alpha <= 1, alpha, np.nan)
    return result(np.sqrt((1 - alpha) / alpha / (1 - has_teacher(task) * alpha * _GAIN**2)))


def _hebb(alpha: np.ndarray, teacher: bool) -> np.ndarray:
    return _wrong_side(alpha**-0.5, teacher * _GAIN * np.sqrt(alpha))


def _least_squares(alpha: np.ndarray, teacher: bool) -> np.ndarray:
    excess = np.sqrt(np.where(alpha > 1, alpha - 1, 1))
    noise = np.sqrt(1 - teacher * _GAIN**2)
    return (alpha > 1) * _wrong_side(1 / (noise * excess), teacher * _GAIN * excess / noise)


def _optimal(alpha: np.ndarray, teacher: bool) -> np.ndarray:
    return np.where(teacher | (alpha <= 2), 0, np.nan)


def _wrong_side(offset: np.ndarray, slope: np.ndarray) -> np.ndarray:
    """P(z > offset + slope |u|) for independent standard normals, through Owen's T."""
    level = offset / np.sqrt(1 + slope**2)
    return np.maximum(ndtr(-level) - 2 * owens_t(level, slope), 0)


def _least_squares_angle(alpha: np.ndarray) -> np.ndarray:
    below, beyond = np.minimum(alpha, 1), np.maximum(alpha, 1)
    # Each term is R² on its own side of α = 1, and 0 on the other.
    square = 2 * below * (1 - below) / (np.pi - 2 * below)
    square += 2 * (beyond - 1) / (np.pi + 2 * beyond - 4)
    return np.arccos(np.sqrt(square))


def _gibbs_angle(alpha: np.ndarray) -> np.ndarray:
    """arccos q, where q/√(1 − q) = (α/π) E exp(−q z²/2) / H(√q z)."""

    def surplus(angle: np.ndarray) -> np.ndarray:
        q, reach = np.cos(angle), np.full_like(alpha, GAUSSIAN_REACH)
        mean = integrate(lambda z: 2 * density(z) / erfcx(np.sqrt(q / 2) * z), -reach, reach)
        return alpha / np.pi * mean * np.sqrt(2) * np.sin(angle / 2) - q

    return bisect(surplus, np.zeros_like(alpha), np.pi / 2)
