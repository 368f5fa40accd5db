"""The fewest errors that any perceptron makes on random labels beyond its capacity."""

import numpy as np
import scipy

from jaxcap.core.types import ArrayLike
from jaxcap.theory._tools import (
    GAUSSIAN_REACH,
    Values,
    bisect,
    checked,
    density,
    integrate,
    loads,
    result,
    square_shortfall,
)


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
    if rsb not in (0, 1):
        raise ValueError(f"rsb must be 0 or 1, not {rsb!r}")
    alpha, kappa = np.broadcast_arrays(loads(alpha), checked("kappa", kappa))

    def cost(gap: np.ndarray) -> np.ndarray:
        """Of lifting to κ every stability that falls short by less than the gap."""
        return alpha * integrate(lambda t: density(t) * (kappa - t) ** 2, kappa - gap, kappa) - 1

    gap = bisect(cost, np.zeros_like(kappa), abs(kappa) + GAUSSIAN_REACH)
    error = np.where(alpha * square_shortfall(kappa) > 1, scipy.special.ndtr(kappa - gap), 0)
    if rsb == 1:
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
