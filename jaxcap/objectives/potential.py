"""A potential V(γ), and its slopes in the form that optimisers and the replica equations need."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.compiling.snapshots import Snapshot, check_elementwise, taylor, with_derivatives
from jaxcap.core.checks import function_name
from jaxcap.core.precision import epsilon, standard_arithmetic
from jaxcap.core.types import pytree, static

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
