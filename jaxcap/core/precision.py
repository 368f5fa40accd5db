"""Float64 for one call, without touching JAX's global setting."""

from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.experimental
import numpy as np

from jaxcap.core.checks import choice


def computing_in(dtype: Any) -> AbstractContextManager[Any]:
    """A scope, for this thread alone, whose default float is `dtype`. Take NumPy arrays out."""
    home: Any = jax if hasattr(jax, "enable_x64") else jax.experimental  # moved in JAX 0.8
    return home.enable_x64(np.dtype(dtype) == np.float64)


def float_dtype(dtype: Any) -> np.dtype:
    """The requested width. By default the widest that the device has."""
    if dtype is None:
        return np.dtype(np.float32 if jax.default_backend() == "tpu" else np.float64)
    widths = {"float32": np.float32, "float64": np.float64}
    return np.dtype(
        choice("dtype", dtype if isinstance(dtype, str) else np.dtype(dtype).name, widths)
    )
