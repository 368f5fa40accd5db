"""Tables in floating point: their precision, and what rounding has put into them or taken out."""

import contextlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.core.checks import nan_unless, warn
from jaxcap.core.data import as_matrix, check_finite
from jaxcap.core.types import is_narrow

_GAP = 30
# By whether the precision is float32 or lower: the relative error of a mean or a sum.
_LAST_BITS = {False: 64 * np.finfo(np.float64).eps, True: 4 * float(np.finfo(np.float32).eps)}


def without_last_bits(table: np.ndarray, dtype: Any) -> np.ndarray:
    """A float64 table whose columns are constant wherever they differ only by rounding.

    Scaling a column would make such differences as large as any signal.
    """
    if not jnp.issubdtype(dtype, jnp.floating):
        return table
    rounding = _LAST_BITS[is_narrow(np.empty(0, dtype))]
    spreads = np.ptp(table / 2, axis=0)  # halved, so that it cannot overflow
    is_blurred = (spreads > 0) & (spreads <= rounding / 2 * np.abs(table[0]))
    return np.where(is_blurred, table[0], table) if is_blurred.any() else table


def without_rounding(table: np.ndarray, dtype: Any) -> np.ndarray:
    """A float64 table without the directions that only its rounding to `dtype` has given it."""
    table = without_last_bits(table, dtype)
    if not (is_narrow(np.empty(0, dtype)) and table.any()):
        return table
    lengths = np.linalg.norm(table, axis=0)
    unit = table[:, lengths > 0] / lengths[lengths > 0]
    noise = 2 * float(jnp.finfo(dtype).eps) * (1 + (unit.shape[1] / len(unit)) ** 0.5)
    gram = unit.T @ unit if len(unit) > unit.shape[1] else unit @ unit.T
    with contextlib.suppress(np.linalg.LinAlgError):  # a quick proof of full rank
        np.linalg.cholesky(gram - noise**2 * np.eye(len(gram)))
        return table
    _, spreads, axes = np.linalg.svd(unit, full_matrices=False)
    rank = np.sum(spreads > noise)
    # Without a clear gap, the small directions may be the data's own.
    if (
        rank in (0, len(spreads))
        or spreads[rank - 1] < _GAP * spreads[rank]
        or spreads[rank] < 1e-12
    ):
        return table
    kept = unit @ axes[:rank].T @ axes[:rank]
    if np.any(np.linalg.norm(kept - unit, axis=1) > _GAP * noise * np.linalg.norm(unit, axis=1)):
        return table  # some rows are merely small beside the others
    cleaned = np.zeros_like(table)
    cleaned[:, lengths > 0] = kept * lengths[lengths > 0]
    return cleaned


def first_equal_rows(table: np.ndarray) -> np.ndarray:
    """For each row, the number of the first one that equals it."""
    _, firsts, kinds = np.unique(table, axis=0, return_index=True, return_inverse=True)
    return firsts[kinds.ravel()]


def padded(array: np.ndarray, *least: int) -> np.ndarray:
    """Zeros appended up to a round shape, so that data of a similar size compiles only once."""

    def extra(size: int, floor: int) -> int:
        digits = 2 if size <= 256 else 4  # beyond that, the work costs more than compiling
        return max(floor - size, -size % 2 ** max(0, size.bit_length() - digits))

    return np.pad(array, [(0, extra(*pair)) for pair in zip(array.shape, least, strict=True)])


def as_inputs(x: Any, finite: bool = True) -> Array:
    """Patterns as a float matrix. Integers and booleans become the default float."""
    x = as_matrix("x", x)
    if finite:
        check_finite("x", x)
    dtype = jnp.result_type(float)
    if is_narrow(x):
        dtype = np.dtype(np.float32)
    elif isinstance(x, np.ndarray) and dtype == np.float32:
        _warn_if_blurred(x)
    return x.astype(dtype, copy=False)


def _warn_if_blurred(x: np.ndarray) -> None:
    """Dates and time stamps differ only in the digits that float32 drops."""
    with np.errstate(all="ignore"):
        wide = np.asarray(x, float)
        spread, loss = np.ptp(wide, axis=0), np.abs(wide.astype(np.float32) - wide).max(axis=0)
        # A column that is constant but for rounding has nothing to lose.
        is_blurred = (loss > 1e-3 * spread) & (spread > 1e-13 * np.abs(wide[0]))
    if is_blurred.any():
        warn(
            f"float32 blurs the differences in column {is_blurred.argmax()} of x; subtract an "
            "origin first, or call jax.config.update('jax_enable_x64', True)"
        )


def nan_if_blurred(x: Any) -> Array:
    """For a traced table: NaN if an offset has left too few digits for the differences in it."""
    fixed = jax.lax.stop_gradient(x)
    spreads = jnp.ptp(fixed, axis=0)
    rounding = jnp.finfo(x.dtype).eps * jnp.max(jnp.abs(fixed[0]), where=spreads > 0, initial=0)
    return nan_unless(rounding <= 2e-3 * spreads.max(), x)
