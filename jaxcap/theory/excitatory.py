"""The capacity of a unit whose weights are all excitatory, and whose threshold is fixed."""

from typing import NamedTuple

import numpy as np
import scipy

from jaxcap.core.types import ArrayLike
from jaxcap.theory._tools import (
    Values,
    checked,
    elementwise,
    peak,
    shortfall,
    square_shortfall,
    zero_or_above,
)
from jaxcap.theory.gardner import gardner_capacity


class ExcitatoryCapacity(NamedTuple):
    """The capacity `alpha_c`, and the fraction of `silent` synapses, whose weight there is zero.

    >>> np.round(jaxcap.theory.excitatory_capacity(0), 4)
    array([1. , 0.5])
    """

    alpha_c: Values
    silent: Values


def excitatory_capacity(
    reliability: ArrayLike, output_level: ArrayLike = 0.5
) -> ExcitatoryCapacity:
    """The capacity for weights w ≥ 0 and 0/1 inputs of mean f, if ±(w·x − θ) ≥ κ. Asymptotic.

    The fixed threshold θ fixes the sum of the weights, where `gardner_capacity(signs=1)` fixes
    their length.

    Args:
        reliability: ρ = (κ/θ) √(fN/(1 − f)).
        output_level: the fraction of the patterns for which the unit must fire.

    Returns:
        An `ExcitatoryCapacity`, whose fields have the common shape of the arguments.

    >>> np.round(jaxcap.theory.excitatory_capacity(2.1, output_level=0.25), 3)
    array([0.335, 0.785])

    References:
        Brunel, Hakim, Isope, Nadal and Barbour, Neuron 43, 745 (2004).
    """
    level = checked("output_level", output_level, lambda f: (f > 0) & (f < 1), "between 0 and 1")
    return ExcitatoryCapacity(
        *elementwise(_capacity, zero_or_above("reliability", reliability), level, outputs=2)
    )


def _capacity(reliability: float, level: float) -> tuple[float, float]:
    def load(cut: float) -> float:
        """For weights that are distributed as (z − cut)₊, with z standard normal."""
        mean, square = shortfall(np.array(-cut)), square_shortfall(np.array(-cut))
        kappa = reliability * mean / np.sqrt(square)
        free = gardner_capacity(kappa, label_mean=2 * level - 1, fit_bias=True)
        return scipy.special.ndtr(-cut) ** 2 * free / square

    cut = peak(load, -1, 8)
    return load(cut), scipy.special.ndtr(cut)
