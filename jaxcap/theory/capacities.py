"""Capacities beside Gardner's: of balls, of excitatory weights, and beyond saturation."""

from typing import NamedTuple

import numpy as np
import scipy

from jaxcap.core.types import ArrayLike
from jaxcap.theory._tools import (
    GAUSSIAN_REACH,
    Floats,
    Values,
    bisect,
    checked,
    density,
    elementwise,
    integrate,
    loads,
    peak,
    result,
    shortfall,
    square_shortfall,
    zero_or_above,
)
from jaxcap.theory._tracing import never_traced
from jaxcap.theory.gardner import gardner_capacity
from jaxcap.theory.intervals import checked_rsb

_REACH = 8.0  # Φ rounds to 1 not far beyond this
_WHOLE_SUBSPACE = 1e100  # a larger radius changes nothing, but its square would overflow


@never_traced
def ball_capacity(radius: ArrayLike, dimension: ArrayLike, kappa: ArrayLike = 0.0) -> Values:
    """The number of random balls per input that a perceptron can separate. Asymptotic.

    The balls have radius R, dimension D, random centres and random labels, and κ is the margin.
    With t standard normal, r the length of a standard normal vector in D dimensions and
    I(k) = E (k − t)₊², the capacity is (1 + R²) / E [I(κ + R r) + R² I(κ − r/R)]. At κ = 0 that
    falls from 2 for many single points, through 2/(D + 1) at R = 1, to 1/(D + ½) for whole
    subspaces.

    Args:
        radius: R, in units of the distance of a ball's centre from the origin.
        dimension: D. It need not be an integer, so it may come from `manifolds.geometry`.
        kappa: the margin, zero or above.

    Returns:
        α_c, with the arguments' common shape.

    >>> jaxcap.theory.ball_capacity([0, 1, 1e9], dimension=4).round(3)
    array([2.   , 0.4  , 0.222])

    References:
        Chung, Lee and Sompolinsky, Phys. Rev. E 93, 060301 (2016).
    """
    given = {"radius": radius, "dimension": dimension, "kappa": kappa}
    radius, dimension, kappa = np.broadcast_arrays(*map(zero_or_above, given, given.values()))
    radius = np.minimum(radius, _WHOLE_SUBSPACE)
    tilt = np.arctan(radius)

    def cost(z: Floats) -> Floats:
        # r is the quantile that matches a standard normal z, which is smooth at any dimension.
        squares = 2 * scipy.special.gammainccinv(dimension / 2, scipy.special.ndtr(-z))
        r = np.where(dimension > 0, np.sqrt(squares), 0)
        near = square_shortfall(kappa + radius * r) / (1 + radius**2)
        far = square_shortfall(kappa - r / np.maximum(radius, 1e-20)) * np.sin(tilt) ** 2
        return density(z) * (near + far)

    return result(1 / integrate(cost, np.full_like(kappa, -_REACH), _REACH))


class ExcitatoryCapacity(NamedTuple):
    """The capacity `alpha_c`, and the fraction of `silent` synapses, whose weight there is zero.

    >>> np.round(jaxcap.theory.excitatory_capacity(0), 4)
    array([1. , 0.5])
    """

    alpha_c: Values
    silent: Values


@never_traced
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


@never_traced
def gardner_min_error(alpha: ArrayLike, kappa: ArrayLike = 0.0, rsb: int = 0) -> Values:
    """The minimum fraction of random patterns with stability below `kappa`; 0 up to capacity.

    Args:
        alpha: the loads.
        kappa: the stability that a pattern must reach.
        rsb: the steps of replica symmetry breaking. 0 gives the replica-symmetric result, a lower
            bound that is not attained. 1 gives the one-step result (1RSB), which is approximate,
            and lies 9 to 27% higher for α from 2.25 to 8.

    Returns:
        The fraction, with the common shape of `alpha` and `kappa`.

    >>> [round(jaxcap.theory.gardner_min_error(3, rsb=rsb), 4) for rsb in (0, 1)]
    [0.0325, 0.0391]

    References:
        Gardner and Derrida, J. Phys. A 21, 271 (1988). Erichsen and Theumann,
        J. Phys. A 26, L61 (1993).
    """
    alpha, kappa = np.broadcast_arrays(loads(alpha), checked("kappa", kappa))

    def cost(gap: np.ndarray) -> np.ndarray:
        """Of lifting to κ every stability that falls short by less than the gap."""
        return alpha * integrate(lambda t: density(t) * (kappa - t) ** 2, kappa - gap, kappa) - 1

    gap = bisect(cost, np.zeros_like(kappa), abs(kappa) + GAUSSIAN_REACH)
    error = np.where(alpha * square_shortfall(kappa) > 1, scipy.special.ndtr(kappa - gap), 0)
    if checked_rsb(rsb):
        error = np.vectorize(_break_symmetry, otypes=[float])(alpha, kappa, gap, error)
    return result(error)


def _break_symmetry(alpha: float, kappa: float, symmetric_gap: float, symmetric: float) -> float:
    if symmetric < 1e-12:
        return symmetric

    def loss(point: np.ndarray) -> float:
        log_gap, logit_q, log_weight = point
        gap, q = symmetric_gap * np.exp(log_gap), scipy.special.expit(logit_q)
        weight = np.exp(log_weight)
        return -_one_step_error(alpha, kappa, gap, q, weight / gap**2) / symmetric

    bounds = [(-6, 1), (-3, 9), (-2, 6)]
    best = scipy.optimize.minimize(
        loss, [-0.7, 1.4, 2.4], method="L-BFGS-B", bounds=bounds, tol=1e-12
    )
    return symmetric * max(1, -best.fun)


def _one_step_error(alpha: float, kappa: float, gap: float, q: float, w: float) -> float:
    """The expression whose maximum over the gap c, the overlap q and the weight w is the error."""
    spread, g = np.sqrt(1 - q), 1 + w * (1 - q)

    def log_inner_average(z: np.ndarray) -> np.ndarray:
        """Of exp(−w D/2), with D = min(c², (κ − h)₊²) and h normal about √q z."""
        short = kappa - np.sqrt(q) * z
        stored = scipy.special.ndtr(-short / spread)
        given_up = np.exp(-w * gap**2 / 2) * scipy.special.ndtr((short - gap) / spread)
        width = spread / np.sqrt(g)
        inside = scipy.special.ndtr((gap - short / g) / width) - scipy.special.ndtr(
            -short / g / width
        )
        return np.log(stored + given_up + np.exp(-w * short**2 / (2 * g)) / np.sqrt(g) * inside)

    edges = GAUSSIAN_REACH * np.array([-1, -1 / 3, 1 / 3, 1])
    energy = -integrate(lambda z: density(z) * log_inner_average(z), edges[:-1], edges[1:]).sum()
    entropy = (np.log(g) + w * q / g) / 2
    return (energy - entropy / alpha) / (w * gap**2 / 2)
