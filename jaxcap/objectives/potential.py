"""A potential V(γ), and its slopes in the form that optimisers and the replica equations need."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxcap.compiling.snapshots import Snapshot, taylor, with_derivatives
from jaxcap.core.checks import function_name
from jaxcap.core.precision import epsilon, standard_arithmetic
from jaxcap.core.types import static


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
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


@standard_arithmetic
def as_potential(name: str, value: Any) -> Potential:
    if isinstance(value, Potential):
        return value
    if not callable(value):
        raise ValueError(f"{name} must be a function of the stability, not {value!r}")
    if getattr(value, "__module__", None) == "jaxcap.objectives":
        raise ValueError(f"{name} must be made first, as in objectives.{value.__name__}()")
    for shape in ((3,), ()):
        try:
            result = jax.eval_shape(lambda gamma: value(gamma), jnp.zeros(shape))
        except (TypeError, ValueError) as error:
            error.add_note(f"{name} gets a JAX array: use jnp.exp, jnp.maximum and jnp.where.")
            raise
        if getattr(result, "shape", None) != shape:
            raise ValueError(
                f"{name} must return V(γ) for each stability γ, but for shape {shape} it gave "
                f"{getattr(result, 'shape', type(result).__name__)}; jaxcap takes the sum itself"
            )
    return Potential((), value)
