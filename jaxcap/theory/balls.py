"""The capacity of a perceptron for balls in place of points."""

import numpy as np
import scipy

from jaxcap.core.types import ArrayLike
from jaxcap.theory._tools import (
    Floats,
    Values,
    density,
    integrate,
    result,
    square_shortfall,
    zero_or_above,
)

_REACH = 8.0  # Φ rounds to 1 not far beyond this
_WHOLE_SUBSPACE = 1e100  # a larger radius changes nothing, but its square would overflow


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
