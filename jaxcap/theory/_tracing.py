"""How one formula serves both a plain call, in NumPy's float64, and JAX's transformations."""

import functools
import math
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import lax

from jaxcap.core.steps import singular
from jaxcap.core.types import is_traced

P = ParamSpec("P")
T = TypeVar("T")

_PLAIN = {np.ndarray, np.float64, np.bool_, float, int, bool}


def is_jax(*values: Any) -> bool:
    """Whether any of these, or of a list among them, is JAX's."""
    for value in values:
        if type(value) not in _PLAIN and (
            is_jax(*value) if isinstance(value, list) else isinstance(value, jax.Array)
        ):
            return True
    return False


class _Either:
    """A module's functions, each of which gives way to JAX's if an argument is JAX's."""

    def __init__(self, plain: Callable[[str], Any], traced: Callable[[str], Any]) -> None:
        self._plain, self._traced = plain, traced

    def __getattr__(self, name: str) -> Any:
        plain = self._plain(name)

        def function(*arguments: Any, **options: Any) -> Any:
            return (self._traced(name) if is_jax(*arguments) else plain)(*arguments, **options)

        setattr(self, name, function)
        return function


def _erfcx(x: Any) -> Any:
    """Older versions of JAX lack it."""
    return 2 * jnp.exp(x * x + jax.scipy.special.log_ndtr(-math.sqrt(2) * x))


xp: Any = _Either(functools.partial(getattr, np), functools.partial(getattr, jnp))
special: Any = _Either(
    lambda name: getattr(scipy.special, name),
    lambda name: _erfcx if name == "erfcx" else getattr(jax.scipy.special, name),
)


def frozen(values: Any) -> Any:
    """Without derivatives."""
    return jax.tree.map(lambda a: lax.stop_gradient(a) if is_jax(a) else a, values)


def only_where(holds: Any, values: Any, otherwise: float = np.nan) -> Any:
    """Elsewhere there is no gradient. `values` must be finite there, or they spoil all others."""
    return (singular if is_jax(holds, values) else np.where)(holds, values, otherwise)


def safe_root(square: Any) -> Any:
    """The square root of what may stay at 0, where its slope would be 0 × ∞."""
    return xp.where(square <= 0, 0, xp.sqrt(xp.where(square <= 0, 1, square)))


def implicit(function: Callable[[Any], Any], found: Any) -> Any:
    """`found`, moving so that an elementwise function stays zero there."""

    def divide(linear: Callable[[Any], Any], target: Any) -> Any:
        slope = linear(jnp.ones_like(target))
        return target / jnp.where(slope == 0, np.inf, slope)  # no root, so the caller ignores it

    if not is_jax(found):
        return found
    return lax.custom_root(function, lax.stop_gradient(found), lambda _, root: root, divide)


def never_traced(function: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        if is_traced(*jax.tree.leaves((args, kwargs))):
            raise TypeError(
                f"{function.__name__} cannot be traced; call it outside jax.grad, jit and vmap. "
                "It takes arrays, so differences give its slope"
            )
        return function(*args, **kwargs)

    return checked
