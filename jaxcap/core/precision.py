"""Float widths, their rounding, and products at full precision. No global setting is touched."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, ParamSpec, TypeVar

import jax
import jax.experimental
import jax.numpy as jnp
import numpy as np

from jaxcap.core.checks import choice

P = ParamSpec("P")
T = TypeVar("T")


def computing_in(dtype: Any) -> AbstractContextManager[Any]:
    """A scope, for this thread alone, whose default float is `dtype`. Take NumPy arrays out."""
    home: Any = jax if hasattr(jax, "enable_x64") else jax.experimental  # moved in JAX 0.8
    return home.enable_x64(np.dtype(dtype) == np.float64)


def platform() -> str:
    """Where work runs: the platform of `jax.default_device`, or else JAX's default one."""
    pinned: Any = jax.default_device.value
    return jax.default_backend() if pinned is None else getattr(pinned, "platform", pinned)


@contextlib.contextmanager
def exactly() -> Iterator[None]:
    """A scope for proofs, which need float64. A TPU has none, so there they go to the host."""
    device = jax.local_devices(backend="cpu")[0] if platform() == "tpu" else None
    with jax.default_device(device or jax.default_device.value), computing_in(np.float64):
        yield


def float_dtype(dtype: Any) -> np.dtype:
    """The requested width. By default the widest that the device has."""
    if dtype is None:
        return np.dtype(np.float32 if platform() == "tpu" else np.float64)
    widths = {"float32": np.float32, "float64": np.float64}
    return np.dtype(
        choice("dtype", dtype if isinstance(dtype, str) else np.dtype(dtype).name, widths)
    )


def full_precision(function: Callable[P, T]) -> Callable[P, T]:
    """Forbid TF32 and bfloat16 products, which can flip the sign of a small stability."""

    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    return wrapped


def epsilon(array: Any) -> float:
    return float(jnp.finfo(array.dtype).eps)


def tolerance(array: Any) -> float:
    """Where iterations stop: 4e-11 in float64 and 2e-5 in float32."""
    return epsilon(array) ** (2 / 3)
