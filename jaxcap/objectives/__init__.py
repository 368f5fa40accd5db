"""Potentials for `rules.minimize` and `theory.predict`.

A potential V(γ) is the loss of one pattern as a function of its stability γ.

Each function here returns a callable pytree, whose parameters may be traced. Any elementwise JAX
function of γ works in their place.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxcap.core.checks import number_that, positive, real
from jaxcap.core.types import ArrayLike, Scalar, pytree
from jaxcap.objectives.potential import Potential

__all__ = [
    "Potential",
    "error_count",
    "exponential",
    "gardner_derrida",
    "logistic",
    "quadratic",
    "soft_min",
]


def exponential(sharpness: Scalar = 2.0) -> Potential:
    """V = exp(−λγ) with λ = `sharpness`: the loss that Coombes and Campbell's eq. 6 minimises.

    Its minimiser tends to Hebb's rule for small λ, and to `max_stability` for large λ.

    Args:
        sharpness: λ, a positive number.

    Returns:
        V, for `rules.minimize` and `theory.predict`.

    >>> jaxcap.objectives.exponential(sharpness=2.0)(0.0)
    Array(1., dtype=float32)

    References:
        Coombes and Campbell (1996), eq. 6.
    """
    return _named("exponential", _log_exponential, True, sharpness=positive("sharpness", sharpness))


def logistic(sharpness: Scalar = 1.0) -> Potential:
    """V = ln(1 + exp(−λγ)) with λ = `sharpness`: logistic regression with weights of length λ.

    Args:
        sharpness: λ, a positive number. Under a penalty, 1 is ordinary logistic regression.

    Returns:
        V, for `rules.minimize` and `theory.predict`.

    >>> print(f"{jaxcap.objectives.logistic()(0.0):.4f}")
    0.6931
    """
    return _named("logistic", _log_logistic, True, sharpness=positive("sharpness", sharpness))


def gardner_derrida(kappa: Scalar = 1.0, power: Scalar = 2.0) -> Potential:
    """V = (κ − γ)₊^r with r = `power`: the perceptron cost at 1, and the AdaTron cost at 2.

    Here κ = `kappa`, and (u)₊ means max(u, 0). With r = 0 the potential would count errors and have
    no gradient, so use the smooth `error_count` for that.

    Args:
        kappa: the stability below which a pattern costs something.
        power: r, at least 1. With κ = 1 and r = 1 this is the hinge loss of a support vector
            machine.

    Returns:
        V, for `rules.minimize` and `theory.predict`.

    >>> jaxcap.objectives.gardner_derrida(kappa=1, power=2)([-1, 3])
    Array([4., 0.], dtype=float32)

    References:
        Gardner and Derrida, J. Phys. A 21, 271 (1988);
        Griniasty and Gutfreund, J. Phys. A 24, 715 (1991).
    """
    check = number_that(lambda r: r >= 1, "at least 1 (for 0, use objectives.error_count)")
    parameters = {"kappa": real("kappa", kappa), "power": check("power", power)}
    return _named("gardner_derrida", _shortfall, False, **parameters)


def error_count(kappa: Scalar = 0.0, width: Scalar = 0.1) -> Potential:
    """V = 1/(1 + exp((γ − κ)/`width`)): a smoothed count of stabilities below κ. It is not convex.

    Args:
        kappa: κ, the stability at which a pattern counts as half an error.
        width: the range of stabilities over which the count falls from 1 to 0.

    Returns:
        V, for `rules.minimize` and `theory.predict`.

    >>> jaxcap.objectives.error_count()([-9, 0]).round(3)
    Array([1. , 0.5], dtype=float32)
    """
    parameters = {"kappa": real("kappa", kappa), "width": positive("width", width)}
    return _named("error_count", _log_step, True, **parameters)


def quadratic(kappa: Scalar = 1.0) -> Potential:
    """V = (γ − κ)²: least squares on the sphere, and ridge regression under a penalty.

    Args:
        kappa: κ, the target stability of every pattern.

    Returns:
        V, for `rules.minimize` and `theory.predict`.

    >>> jaxcap.objectives.quadratic(kappa=1)([-1, 3])
    Array([4., 4.], dtype=float32)
    """
    return _named("quadratic", _square, False, kappa=real("kappa", kappa))


def soft_min(sharpness: Scalar = 10.0) -> Potential:
    """Minus the soft minimum of all the stabilities: ln(Σ exp(−λγ))/λ with λ = `sharpness`.

    Called on the stabilities it gives one number, within ln(P)/λ of −min γ, so it also serves as a
    loss of your own. Its minimiser and its theory are those of `exponential`.

    Args:
        sharpness: λ, a positive number.

    Returns:
        V, for `rules.minimize` and `theory.predict`.

    >>> print(f"{jaxcap.objectives.soft_min(50)([0.5, 2, 3]):.3f}")
    -0.500
    """
    parameters = (positive("sharpness", sharpness),)
    return _SoftMin(parameters, _log_exponential, True, "soft_min", ("sharpness",))


@pytree
class _SoftMin(Potential):
    def __call__(self, gamma: ArrayLike) -> Array:
        (sharpness,) = self.parameters
        return jax.nn.logsumexp(-sharpness * jnp.atleast_1d(jnp.asarray(gamma)), -1) / sharpness


def _named(name: str, function: Callable[..., Array], is_log: bool, **values: Scalar) -> Potential:
    return Potential(tuple(values.values()), function, is_log, name, tuple(values))


def _log_exponential(gamma: Array, sharpness: Scalar) -> Array:
    return -sharpness * gamma


def _log_logistic(gamma: Array, sharpness: Scalar) -> Array:
    # Far out, ln(1 + eᵘ) underflows and the derivatives of its logarithm overflow, so a series
    # in eᵘ takes over.
    u = -sharpness * gamma
    is_far = u < -12
    small = jnp.exp(jnp.where(is_far, u, -12))
    far = u - small / 2 + 5 * small**2 / 24
    return jnp.where(is_far, far, jnp.log(jax.nn.softplus(jnp.where(is_far, 0, u))))


def _log_step(gamma: Array, kappa: Scalar, width: Scalar) -> Array:
    return jax.nn.log_sigmoid((kappa - gamma) / width)


def _shortfall(gamma: Array, kappa: Scalar, power: Scalar) -> Array:
    is_short = gamma < kappa
    return jnp.where(is_short, jnp.where(is_short, kappa - gamma, 1) ** power, 0)


def _square(gamma: Array, kappa: Scalar) -> Array:
    return (gamma - kappa) ** 2


MAKERS: dict[str, Callable[..., Potential]] = {
    make.__name__: make
    for make in (error_count, exponential, gardner_derrida, logistic, quadratic, soft_min)
}
