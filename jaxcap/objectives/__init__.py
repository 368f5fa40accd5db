"""Potentials for `rules.minimize` and `theory.predict`.

A potential V(γ) is the loss of one pattern as a function of its stability γ.

Each function here returns a callable pytree, whose parameters may be traced. Any elementwise JAX
function of γ works in their place.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.compiling.snapshots import Snapshot, check_elementwise, taylor, with_derivatives
from jaxcap.core.checks import function_name, number_that, positive, real
from jaxcap.core.precision import epsilon, standard_arithmetic
from jaxcap.core.types import ArrayLike, Scalar, pytree, static

__all__ = [
    "Potential",
    "error_count",
    "exponential",
    "gardner_derrida",
    "logistic",
    "quadratic",
    "soft_min",
]

# Where convexity is checked: out to ±10⁶, in steps of 0.0007 near 0 and of 1.4% far out.
_CHECKED = np.sinh(np.linspace(-17.5, 17.5, 2501)) / 20


@pytree
class Potential:
    """`function(γ, *parameters)`, elementwise. The parameters are a pytree's leaves.

    With `is_log` the function is ln V, and smooth. Nothing then needs V itself, which may overflow.

    >>> jaxcap.objectives.logistic(2.0)
    logistic(sharpness=2.0)
    """

    parameters: tuple[Any, ...]
    function: Callable[..., Array] = static()
    is_log: bool = static(False)
    name: str = static("")
    parameter_names: tuple[str, ...] = static(())

    @standard_arithmetic
    def __call__(self, gamma: Any) -> Array:
        value = self.raw(jnp.asarray(gamma, jnp.result_type(jnp.asarray(gamma), 1.0)))
        return jnp.exp(value) if self.is_log else value

    def raw(self, gamma: Array) -> Array:
        return jnp.asarray(self.function(gamma, *self.parameters), gamma.dtype)

    def derivatives(self, gamma: Any, width: Any) -> tuple[Array, Array, Array]:
        """(s, a, b) with V′ = eˢ a and V″ = eˢ b.

        With a positive `width`, V is first averaged over γ ± width, which rounds off its kinks.
        """
        value, slope, curvature = taylor(self.raw, gamma)
        if self.is_log:
            return value, slope, curvature + slope**2
        reach = jnp.where(width > 0, width, 0)
        (above, slope_above, _), (below, slope_below, _) = (
            taylor(self.raw, gamma + side * reach) for side in (1, -1)
        )
        span = jnp.where(width > 0, 2 * reach, 1)
        # Away from a kink the average differs from the slope only by rounding, which is left out.
        rounding = 2 * epsilon(value) * (jnp.abs(above) + jnp.abs(below) + jnp.abs(gamma * slope))
        is_plain = (width <= 0) | (jnp.abs(above - below - span * slope) <= rounding)
        slope = jnp.where(is_plain, slope, (above - below) / span)
        curvature = jnp.where(width > 0, (slope_above - slope_below) / span, curvature)
        return jnp.zeros_like(value), jnp.where(jnp.isfinite(value), slope, jnp.nan), curvature

    def is_convex(self, dtype: Any) -> Array:
        """Whether V′ never falls, and V never jumps against its slope, from point to point."""
        gamma = jnp.asarray(_CHECKED, dtype)
        _, slopes, curvatures = self.derivatives(gamma, 0.0)
        slack = narrowest(gamma) * jnp.abs(slopes)
        if self.is_log:
            return ~jnp.any(curvatures < -slack)
        values, spans = self.raw(gamma), jnp.diff(gamma)
        chords = jnp.diff(values) / spans
        slack = slack[1:] + slack[:-1] + 100 * epsilon(gamma) * (1 + jnp.abs(values[1:])) / spans
        is_bent = (chords < slopes[:-1] - slack) | (chords > slopes[1:] + slack)
        return ~jnp.any(is_bent & jnp.isfinite(chords))

    def traced(self, dtype: Any) -> "Potential":
        """A user's V as it is now, for stabilities of this dtype. Only this may go into `jit`."""
        if self.name or self.function is _elementwise:
            return self
        value = with_derivatives(self.function, jax.ShapeDtypeStruct((), dtype))
        return Potential((value,), _elementwise)

    def numbers(self) -> dict[str, Any]:
        """A built-in potential's parameters, by name."""
        return dict(zip(self.parameter_names, self.parameters, strict=True))

    def __repr__(self) -> str:
        if not self.name:
            return "your potential" if self.parameters else function_name(self.function)
        pairs = self.numbers().items()
        return f"{self.name}({', '.join(f'{name}={value}' for name, value in pairs)})"


def _elementwise(gamma: Array, value: Snapshot) -> Array:
    return jnp.vectorize(lambda one: value(one))(gamma)


def narrowest(array: Any) -> float:
    """The smoothing width at which the smoothing error is about equal to the rounding error."""
    return epsilon(array) ** (1 / 3)


def as_potential(name: str, value: Any) -> Potential:
    if isinstance(value, Potential):
        return value
    if getattr(value, "__module__", None) == "jaxcap.objectives":
        raise ValueError(f"{name} must be made first, as in objectives.{value.__name__}()")
    return Potential((), check_elementwise(name, value, (3,), ()))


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
