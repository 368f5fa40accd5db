"""Float64 for one call, without touching JAX's global setting."""

from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.experimental
import numpy as np


def computing_in(dtype: Any) -> AbstractContextManager[Any]:
    """A scope, for this thread alone, whose default float is `dtype`. Take NumPy arrays out."""
    home: Any = jax if hasattr(jax, "enable_x64") else jax.experimental  # moved in JAX 0.8
    return home.enable_x64(np.dtype(dtype) == np.float64)
