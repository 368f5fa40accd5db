"""Derivatives of a solution from the conditions it meets, so memory does not grow with steps.

JAX traces a derivative's rule later, outside the caller's scope, so each sets the precision itself.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.precision import standard_arithmetic
from jaxcap.numerics.least_squares import pseudo_invert

T = TypeVar("T")


def at_root(residual: Callable[..., Array], root: Array, *args: Any) -> Array:
    """`root`, moving with `args` so that `residual(root, *args)` stays 0.

    Nothing is traced unless a derivative is taken.
    """

    @standard_arithmetic
    def solve_linear(linear: Callable[[Array], Array], target: Array) -> Array:
        return pseudo_invert(jax.jacfwd(linear)(jnp.zeros_like(root)))[0] @ target

    def moving(root: Array, args: Any) -> Array:
        closed = standard_arithmetic(lambda point: residual(point, *args))
        return lax.custom_root(closed, root, lambda _, found: found, solve_linear)

    return differentiated_as(moving, root, lax.stop_gradient(root), args)


def differentiated_as(twin: Callable[..., T], value: T, *args: Any) -> T:
    """`value`, with the derivative of `twin(*args)`, which is equal to it but slower."""

    @jax.custom_jvp
    def attach(value: T, args: Any) -> T:
        return value

    @attach.defjvp
    @standard_arithmetic
    def attach_jvp(primals: Any, tangents: Any) -> tuple[T, T]:
        return attach(*primals), jax.jvp(lambda args: twin(*args), primals[1:], tangents[1:])[1]

    return attach(lax.stop_gradient(value), args)
