"""Input checks for the states and couplings of a memory."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.core.checks import as_inputs, as_matrix, check_finite, describe_labels, is_traced


def as_states(name: str, value: Any, n: int | None = None) -> Array:
    """±1 in a float dtype, from ±1, 0/1 or booleans."""
    states = as_matrix(name, value)
    check_finite(name, states)
    if not is_traced(states):
        values = set(np.unique(np.asarray(states)).tolist())
        if not (values <= {-1, 1} or values <= {0, 1}):
            raise ValueError(
                f"{name} must hold two values, ±1, 0/1 or booleans, "
                f"but has {describe_labels(values)}"
            )
    if n not in (None, states.shape[1]):
        raise ValueError(f"{name} has {states.shape[1]} columns, but the network has {n} nodes")
    states = as_inputs(states, finite=False)
    return jnp.where(states > 0, 1, -1).astype(states.dtype)


def as_couplings(value: Any) -> Array:
    if len(shape := np.shape(value)) != 2 or shape[0] != shape[1]:
        raise ValueError(f"couplings must be a square matrix, not of shape {shape}")
    couplings = as_matrix("couplings", value)
    check_finite("couplings", couplings)
    return as_inputs(couplings, finite=False)


def without_diagonal(matrix: Array) -> Array:
    return jnp.where(jnp.eye(len(matrix), dtype=bool), 0, matrix)
