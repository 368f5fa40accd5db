"""Input checks for the states and couplings of a memory."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.core.data import as_array, as_matrix, as_numbers, check_finite
from jaxcap.core.labels import describe_labels
from jaxcap.core.precision import standard_arithmetic
from jaxcap.core.steps import counted
from jaxcap.core.tables import as_inputs
from jaxcap.core.types import ArrayLike, is_narrow, is_traced

_LONE_VALUES = {-1, 0, 1, 255}  # those that tell by themselves whether a node is on


def flattened(name: str, value: ArrayLike) -> Array:
    """One row for each entry along the first axis, so that pictures become vectors."""
    array = as_numbers(name, value)
    if array.ndim > 2:
        array = array.reshape(len(array), math.prod(array.shape[1:]))
    return as_matrix(name, array)


def as_states(name: str, value: ArrayLike, n: int | None = None) -> Array:
    """Rows of ±1 in a float dtype, from any two values. The larger is +1."""
    states = flattened(name, value)
    check_finite(name, states)
    if n not in (None, states.shape[1]):
        raise ValueError(f"{name} has {states.shape[1]} columns, but the network has {n} nodes")
    return _as_signs(name, states, np.True_)


class Cues(NamedTuple):
    rows: Array  # 0 where masked
    is_known: np.ndarray
    shape: tuple[int, ...]  # that they came in
    is_single: bool


def as_cues(value: ArrayLike, n: int, name: str = "cues", is_real: bool = False) -> Cues:
    """One state or a stack of them, as rows of ±1 unless they are real."""
    value = as_array(name, value)
    is_masked = np.ma.isMA(value)
    cues = as_numbers(name, np.ma.filled(value, 0) if is_masked else value)
    shape = cues.shape
    is_single = len(shape) < 2 or (math.prod(shape[1:]) != n and math.prod(shape) == n)
    cues = flattened(name, cues.reshape(1, -1) if is_single else cues)
    check_finite(name, cues)
    if cues.shape[1] != n:
        raise ValueError(f"{name} has {cues.shape[1]} columns, but the network has {n} nodes")
    is_known = (
        ~np.ma.getmaskarray(value).reshape(cues.shape) if is_masked else np.ones(cues.shape, bool)
    )
    rows = as_inputs(signed_if_boolean(cues)) if is_real else _as_signs(name, cues, is_known)
    return Cues(rows, is_known, shape, is_single)


def signed_if_boolean(array: Array) -> Array:
    return 2 * array.astype(np.int8) - 1 if array.dtype == bool else array


@standard_arithmetic
def _as_signs(name: str, states: Array, is_known: np.ndarray | np.bool_) -> Array:
    if is_traced(states):
        states = states.astype(np.int8) if states.dtype == bool else states
        low = jnp.where(is_known, states, states.max()).min()
        high = jnp.where(is_known, states, low).max()
        is_on: Any = states > jnp.where(low < high, low, jnp.zeros_like(low))
        # What a plain call refuses becomes NaN.
        has_two_values = jnp.all((states == low) | (states == high) | ~is_known)
        is_valid = has_two_values & jnp.isfinite(high - low)
        is_on = counted(f"the sign of the {name}", jnp.where(is_valid, is_on, np.nan), states)
    else:
        given = np.asarray(states)
        values = set(np.unique(given[np.broadcast_to(is_known, given.shape)]).tolist())
        # In a cue of −1 and 0, the zeros were most likely meant as blanks.
        if len(values) > 2 or (name == "cues" and values == {-1, 0}):
            raise ValueError(
                f"{name} must hold two values, for off and on, but has {describe_labels(values)}"
                + "; mask the nodes that are unknown, with np.ma" * (name == "cues")
            )
        if len(values) == 1 and not values <= _LONE_VALUES:
            raise ValueError(
                f"{name} holds only {min(values)}, which may be off or on; use booleans"
            )
        is_on = given > (min(values) if len(values) == 2 else 0)
    dtype = np.float32 if is_narrow(states) else jnp.result_type(float)
    return ((2.0 * is_on - 1) * is_known).astype(dtype)


def as_couplings(value: ArrayLike) -> Array:
    couplings = as_numbers("couplings", value)
    if len(shape := couplings.shape) != 2 or shape[0] != shape[1]:
        raise ValueError(f"couplings must be a square matrix, not of shape {shape}")
    check_finite("couplings", as_matrix("couplings", couplings))
    return as_inputs(couplings, finite=False)


def without_diagonal(matrix: Array) -> Array:
    return jnp.where(jnp.eye(len(matrix), dtype=bool), 0, matrix)
