"""Input checks. Shapes are always checked, and values whenever they are concrete."""

import inspect
import numbers
import warnings
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.core.types import PyTree

T = TypeVar("T")
MISSING = " (masked and missing values count as NaN)"
Check = Callable[[str, Any], Any]


def is_traced(*values: Any) -> bool:
    return any(isinstance(value, jax.core.Tracer) for value in values)


def is_transformed(*trees: PyTree) -> bool:
    """Whether these hold a tracer, or this call is itself being traced by `jit`."""
    return is_traced(*jax.tree.leaves(trees), jax.device_put(0))


def function_name(function: Any) -> str:
    return getattr(function, "__name__", type(getattr(function, "func", function)).__name__)


def choice(what: str, name: Any, options: Mapping[str, T]) -> T:
    if not isinstance(name, str) or name not in options:
        raise ValueError(f"unknown {what} {name!r}; choose from {', '.join(options)}")
    return options[name]


def keeping_masks(value: Any) -> Any:
    """A list that holds masked arrays as one masked array. NumPy would drop their masks."""

    def holds_masks(item: Any) -> bool:
        if not isinstance(item, list | tuple):
            return isinstance(item, np.ma.MaskedArray)
        return not set(map(type, item)) <= {int, float, bool, str} and any(map(holds_masks, item))

    if isinstance(value, list | tuple) and holds_masks(value):
        return np.ma.stack([keeping_masks(item) for item in value])
    return value


def is_missing(item: Any) -> bool:
    """For one entry: None, NaN, NaT or pandas' NA."""
    return not isinstance(item, str) and str(item) in ("nan", "None", "<NA>", "NaT", "--")


def as_numbers(name: str, value: Any) -> Any:
    """A real array from an array, a nested list or a data frame. What is missing becomes NaN."""
    if hasattr(value, "toarray"):
        raise ValueError(f"{name} is a sparse matrix; pass {name}.toarray()")
    try:
        given = _frame_of_numbers(keeping_masks(value))
        array: Any = given if isinstance(given, jax.Array) else np.asarray(given)
    except ValueError as error:
        raise ValueError(f"{name} is not rectangular: its rows differ in length") from error
    if array.dtype.kind == "c":
        raise ValueError(f"{name} must be real, not complex")
    if isinstance(array, np.ndarray):
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
        if array.dtype.kind not in "biuf" and not is_narrow(array):
            array = _numbers_from_objects(name, array, getattr(value, "columns", None))
    if isinstance(given, np.ma.MaskedArray) and np.ma.is_masked(given):
        return np.where(given.mask, np.nan, array)
    return array


def _frame_of_numbers(value: Any) -> Any:
    """NumPy would make objects of a frame that has both booleans and numbers."""
    kinds = (
        {getattr(each, "kind", "O") for each in getattr(value, "dtypes", [])}
        if hasattr(value, "columns")
        else set()
    )
    is_mixed = "b" in kinds and len(kinds) > 1 and kinds <= set("biuf")
    return value.to_numpy(float, na_value=np.nan) if is_mixed else value


def _numbers_from_objects(name: str, array: np.ndarray, columns: Any) -> np.ndarray:
    numbers = np.empty(array.shape)
    for index, item in np.ndenumerate(array):
        try:
            numbers[index] = np.nan if is_missing(item) else float(item)
        except (TypeError, ValueError):
            where = f" in row {index[0]}" if index else ""
            if array.ndim == 2:
                where += f", column {index[1] if columns is None else columns[index[1]]!r}"
            raise ValueError(f"{name} must hold numbers, but has {str(item)!r}{where}") from None
    return numbers


def as_matrix(name: str, value: Any) -> Any:
    matrix = as_numbers(name, value)
    if matrix.ndim != 2:
        raise ValueError(f"{name} must have shape (patterns, inputs), not {matrix.shape}")
    if 0 in matrix.shape:
        raise ValueError(f"{name} has no {'columns' if len(matrix) else 'rows'}")
    return matrix


def check_finite(name: str, array: Any, mask: Any = True) -> None:
    if is_traced(array, mask):
        return
    bad = ~np.isfinite(np.asarray(array)).reshape(len(array), -1) & np.reshape(mask, (-1, 1))
    if bad.any():
        row, column = np.argwhere(bad)[0]
        where = f"row {row}" + f", column {column}" * (array.ndim > 1)
        raise ValueError(f"{name} has NaN or infinity in {where}{MISSING}")


def is_narrow(array: Any) -> bool:
    """Whether the precision is float32 or lower."""
    return jnp.issubdtype(array.dtype, jnp.floating) and array.dtype.itemsize <= 4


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
        warnings.warn(
            f"float32 blurs the differences in column {is_blurred.argmax()} of x; subtract an "
            "origin first, or call jax.config.update('jax_enable_x64', True)",
            RuntimeWarning,
            stacklevel=5,
        )


def nan_unless(is_valid: Any, values: Any) -> Array:
    """NaN in the gradient too, where `jnp.where` alone would leave a zero."""
    return values * jnp.where(is_valid, 1.0, np.nan)


def nan_if_blurred(x: Any) -> Array:
    """For a traced table: NaN if an offset has left too few digits for the differences in it."""
    fixed = jax.lax.stop_gradient(x)
    spreads = jnp.ptp(fixed, axis=0)
    rounding = jnp.finfo(x.dtype).eps * jnp.max(jnp.abs(fixed[0]), where=spreads > 0, initial=0)
    return nan_unless(rounding <= 2e-3 * spreads.max(), x)


def one_per_row(name: str, array: Any, rows: int) -> Any:
    if (shape := np.shape(array)) != (rows,):
        raise ValueError(f"{name} must have shape ({rows},), one per row of x, not {shape}")
    return array


def one_per_input(name: str, vector: Any, n: int) -> Any:
    if (shape := np.shape(vector)) != (n,):
        raise ValueError(f"{name} must have shape ({n},), one per column of x, not {shape}")
    return vector


def describe_labels(labels: Any) -> str:
    shown = ", ".join(map(repr, sorted(labels)[:5]))
    return f"{len(labels)}: {shown}{', …' * (len(labels) > 5)}"


def whole_number(name: str, value: Any, least: int = 1, most: int = 2**31 - 1) -> int:
    if isinstance(value, jax.Array | np.ndarray) and value.ndim == 0 and not is_traced(value):
        value = value.item()
    valid = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (valid and least <= value <= most and value == int(value)):
        raise ValueError(f"{name} must be a whole number from {least} to {most}, not {value!r}")
    return int(value)


def flag(name: str, value: Any) -> bool:
    """True or False, from those, 0, 1 or None. The text "False" would count as true."""
    if value is not None and (np.ndim(value) or isinstance(value, str) or value not in (0, 1)):
        raise ValueError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def step_count(name: str, value: Any) -> Any:
    return value if is_traced(value) else whole_number(name, value, least=0)


def number_that(holds: Callable[[Any], Any], wanted: str) -> Check:
    """A check for one finite number. A traced one that fails it becomes NaN."""

    def check(name: str, value: Any) -> Any:
        number = as_numbers(name, value)
        if number.ndim == 0 and is_traced(number):
            number = number if jnp.issubdtype(number.dtype, jnp.floating) else number.astype(float)
            return nan_unless(jnp.isfinite(number) & holds(number), number)
        if number.ndim != 0 or not (np.isfinite(number) and holds(float(number))):
            raise ValueError(f"{name} must be {wanted}, not {value!r}")
        return float(number)

    return check


real = number_that(lambda value: True, "a finite number")
positive = number_that(lambda value: value > 0, "a positive number")
non_negative = number_that(lambda value: value >= 0, "a number, zero or above")


def finite_vector(name: str, value: Any) -> Any:
    vector = as_numbers(name, value)
    if vector.ndim != 1 or not len(vector):
        raise ValueError(f"{name} must be a vector with one entry per input, not {vector.shape}")
    check_finite(name, vector)
    return vector


def weight_signs(name: str, value: Any) -> Any:
    signs = as_numbers(name, value)
    if signs.ndim > 1 or not (is_traced(signs) or np.isin(signs, (-1, 0, 1)).all()):
        raise ValueError(f"{name} must be +1, −1 or 0 (free), for each weight or once for all")
    signs = signs.astype(np.float32)
    return jnp.where(signs == jnp.sign(signs), signs, np.nan) if is_traced(signs) else signs


def optional(check: Check) -> Check:
    return lambda name, value: None if value is None else check(name, value)


def is_float(value: Any) -> bool:
    return jnp.issubdtype(jnp.result_type(value), jnp.floating)


def is_key(value: Any) -> bool:
    return isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def as_key(key: Any) -> Array:
    """A typed JAX key. None means a fixed key."""
    if key is None:
        return seed_key(0)
    if isinstance(key, jax.Array | np.ndarray) and key.dtype == np.uint32 and key.shape == (2,):
        return jax.random.wrap_key_data(jax.device_put(key))
    if not is_key(key) or key.shape != ():
        raise ValueError(f"key must be one JAX key, such as jax.random.key(0), not {key!r}")
    return key


def as_seed(seed: Any) -> int:
    return whole_number("seed", seed, least=0, most=2**63 - 1)


def seed_key(seed: Any) -> Array:
    """As `jax.random.key`, but with all 64 bits of the seed also when x64 is off."""
    words = divmod(as_seed(seed), 2**32)
    return jax.random.wrap_key_data(jax.device_put(np.array(words, np.uint32)), impl="threefry2x32")


def keywords_of(function: Callable[..., Any], after: int) -> list[str]:
    """The options of a function that is called with `after` positional arguments."""
    parameters = list(inspect.signature(function).parameters.values())
    named = [p for p in parameters[after:] if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    return list(dict.fromkeys([*(p.name for p in named), *getattr(function, "keywords", ())]))
