"""The optimal perceptron at large N: its capacity, its stability and its overlap with a teacher."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from jaxcap.theory._tools import (
    GAUSSIAN_REACH,
    bisect,
    checked,
    density,
    has_teacher,
    integrate,
    loads,
    result,
    shortfall,
    square_shortfall,
)


def gardner_capacity(
    kappa: Any = 0.0, *, input_mean: Any = 0.0, label_mean: Any = 0.0, fit_bias: bool = False
) -> Any:
    """The largest load at which random labels can all have stability `kappa`: 1 / E (κ − t)₊².

    Asymptotic for κ ≥ 0, and an upper bound below. The means are those of ±1 inputs and labels, as
    in `tasks.random`. Biased labels raise the capacity if the unit can shift its field, either
    by a threshold or through biased inputs.

    >>> jaxcap.theory.gardner_capacity([0, 0.5]).round(3)
    array([2.   , 0.961])
    >>> round(jaxcap.theory.gardner_capacity(input_mean=0.8, label_mean=0.8), 3)
    3.913

    Reference: Gardner, J. Phys. A 21, 257 (1988).
    """
    input_mean, label_mean = (
        checked(name, mean, lambda mean: abs(mean) < 1, "between −1 and 1")
        for name, mean in (("input_mean", input_mean), ("label_mean", label_mean))
    )
    k = checked("kappa", kappa) / np.sqrt(1 - input_mean**2)
    on, off = (1 + label_mean) / 2, (1 - label_mean) / 2
    reach = (abs(k) + GAUSSIAN_REACH) * (fit_bias | (input_mean != 0))
    shift = bisect(lambda v: off * shortfall(k + v) - on * shortfall(k - v), -reach, reach)
    with np.errstate(divide="ignore", over="ignore"):
        return result(1 / (on * square_shortfall(k - shift) + off * square_shortfall(k + shift)))


def gardner_stability(alpha: Any, *, task: str = "random") -> Any:
    """The largest stability that all patterns can have at load `alpha`.

    For random labels it inverts `gardner_capacity`. Asymptotic, except for random labels beyond
    α = 2, where it is negative and an upper bound.

    >>> round(jaxcap.theory.gardner_stability(1.0), 4)
    0.4707
    """
    alpha = loads(alpha)
    if has_teacher(task):
        return result(optimal_student(alpha)[1])
    return result(bisect(lambda k: alpha * square_shortfall(k) - 1, -40.0, alpha**-0.5))


class OptimalStabilities(NamedTuple):
    """The distribution of max(t, κ): a mass at κ, and the normal density above it."""

    kappa: Any
    support_fraction: Any
    mean: Any

    def cdf(self, gamma: Any) -> Any:
        """The share of the stabilities that are at most `gamma`."""
        return result(np.where(np.asarray(gamma) < self.kappa, 0, ndtr(gamma)))

    def density(self, gamma: Any) -> Any:
        """The density of the stabilities above κ."""
        return result(np.where(np.asarray(gamma) < self.kappa, 0, density(np.asarray(gamma))))


def optimal_stabilities(alpha: Any) -> OptimalStabilities:
    """How stabilities are distributed at the optimum, for random labels and α ≤ 2. Asymptotic.

    The result has `kappa`, the `support_fraction` that sits at κ, the `mean`, and the functions
    `cdf` and `density`.

    >>> round(jaxcap.theory.optimal_stabilities(1.0).support_fraction, 3)
    0.681
    """
    kappa = gardner_stability(checked("alpha", alpha, lambda alpha: alpha <= 2, "at most 2"))
    return OptimalStabilities(kappa, result(ndtr(kappa)), result(shortfall(kappa)))


def optimal_student(alpha: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The optimal perceptron's angle to its teacher, and its stability κ.

    With R and s the angle's cosine and sine, and k = κ/s, the two equations are
    R = α √(2/π) s E (k − t)₊ and α s ∫ (k − u)₊² 2 φ(s u) Φ(R u) du = 1.
    """

    def scaled_stability(angle: np.ndarray) -> np.ndarray:
        wanted = np.sqrt(np.pi / 2) / (alpha * np.tan(angle))
        return bisect(lambda k: shortfall(k) - wanted, -GAUSSIAN_REACH, wanted)

    def slack(angle: np.ndarray) -> np.ndarray:
        r, s, k = np.cos(angle), np.sin(angle), scaled_stability(angle)
        edges = (
            np.full_like(k, -GAUSSIAN_REACH),
            np.minimum(k, 0),
            np.minimum(k, GAUSSIAN_REACH / s),
        )
        integral = sum(
            integrate(lambda u: 2 * (k - u) ** 2 * density(s * u) * ndtr(r * u), *ends)
            for ends in (edges[:2], edges[1:])
        )
        return 1 - alpha * s * integral

    angle = bisect(slack, np.zeros_like(alpha), np.pi / 2)
    return angle, np.sin(angle) * scaled_stability(angle)
