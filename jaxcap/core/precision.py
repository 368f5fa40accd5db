"""Floating-point precision, rounding and full-precision products. No global setting changes."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, ParamSpec, TypeVar

import jax
import jax.experimental
import jax.numpy as jnp
import numpy as np

from jaxcap.core.checks import as_numbers, choice, is_narrow, is_traced, is_transformed
from jaxcap.core.target import host_device, target

P = ParamSpec("P")
T = TypeVar("T")


def computing_in(dtype: Any) -> AbstractContextManager[Any]:
    """A thread-local scope whose default float is `dtype`. Return its results as NumPy arrays."""
    home: Any = jax if hasattr(jax, "enable_x64") else jax.experimental  # moved in JAX 0.8
    return home.enable_x64(np.dtype(dtype) == np.float64)


@contextlib.contextmanager
def exactly() -> Iterator[None]:
    """A scope for proofs, which need float64. A TPU has none, so there they go to the host."""
    device = None if target().has_float64 else host_device()
    with jax.default_device(device or jax.default_device.value), computing_in(np.float64):
        yield


def float_dtype(dtype: Any) -> np.dtype:
    """The requested precision. By default the highest that the device has."""
    if dtype is None:
        return np.dtype(np.float64 if target().has_float64 else np.float32)
    widths = {"float32": np.float32, "float64": np.float64}
    return np.dtype(
        choice("dtype", dtype if isinstance(dtype, str) else np.dtype(dtype).name, widths)
    )


def standard_arithmetic(function: Callable[P, T]) -> Callable[P, T]:
    """Full-precision products and JAX's standard promotion, whatever the user has set.

    TF32 and bfloat16 products can flip the sign of a small stability.
    """

    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        with (
            jax.default_matmul_precision("highest"),
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
        ):
            return function(*args, **kwargs)

    return wrapped


def in_precision_of(name: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """`standard_arithmetic`, and float64 unless the argument `name` has chosen less.

    JAX's arrays cannot hold such results while x64 is off, so they come back as NumPy's. Inside
    the user's `jit`, `grad` or `vmap` the precision is JAX's.
    """

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        place = list(inspect.signature(function).parameters).index(name)
        standard = standard_arithmetic(function)

        @functools.wraps(function)
        def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
            data = args[place] if place < len(args) else kwargs.get(name)
            if _needs_widening(name, data) and not is_transformed(args, list(kwargs.values())):
                with computing_in(np.float64):
                    result = standard(*args, **kwargs)
                # Only the result shows a tracer that a function of the user's has captured.
                if not is_traced(*jax.tree.leaves(result)):
                    return jax.tree.map(lambda leaf: np.array(leaf)[()], result)
            return standard(*args, **kwargs)

        return wrapped

    return decorate


def _needs_widening(name: str, data: Any) -> bool:
    if jnp.result_type(float) == np.float64 or isinstance(data, jax.Array):
        return False
    return target().has_float64 and not is_narrow(as_numbers(name, data))


def epsilon(array: Any) -> float:
    return float(jnp.finfo(array.dtype).eps)


def tolerance(array: Any) -> float:
    """Where iterations stop: 4e-11 in float64 and 2e-5 in float32."""
    return epsilon(array) ** (2 / 3)
