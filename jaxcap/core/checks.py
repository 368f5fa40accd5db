"""Checks of options: numbers, lists of numbers, flags and names. A traced number becomes NaN."""

import inspect
import numbers
import sys
import traceback
import warnings
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.core.data import as_numbers, check_finite
from jaxcap.core.types import is_traced

T = TypeVar("T")
Check = Callable[[str, Any], Any]


def function_name(function: Any) -> str:
    return getattr(function, "__name__", type(getattr(function, "func", function)).__name__)


def choice(what: str, name: Any, options: Mapping[str, T]) -> T:
    if not isinstance(name, str) or name not in options:
        raise ValueError(f"unknown {what} {name!r}; choose from {', '.join(options)}")
    return options[name]


def nan_unless(is_valid: Any, values: Any) -> Array:
    """NaN in the gradient too, where `jnp.where` alone would leave a zero."""
    return values * jnp.where(is_valid, 1.0, np.nan)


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
probability = number_that(lambda value: (value >= 0) & (value <= 1), "a probability, from 0 to 1")


def flat_list(name: str, value: Any, check: Check = real) -> np.ndarray:
    """One or more numbers, each of which passes `check`."""
    listed = np.atleast_1d(as_numbers(name, value))
    if listed.ndim != 1:
        raise ValueError(f"{name} must be a flat list of numbers, not of shape {listed.shape}")
    if not listed.size:
        raise ValueError(f"{name} is empty")
    return np.array([check(f"each of {name}", each) for each in listed.tolist()])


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


def as_optimizer(name: str, value: Any) -> Any:
    if not (hasattr(value, "init") and hasattr(value, "update")):
        raise ValueError(f"{name} must come from optax, as in optax.adam(0.01), not {value!r}")
    return value


def is_binary(weights: str) -> bool:
    return choice("weights", weights, {"real": False, "binary": True})


def keywords_of(function: Callable[..., Any], after: int) -> list[str]:
    """The options of a function that is called with `after` positional arguments."""
    parameters = list(inspect.signature(function).parameters.values())
    named = [p for p in parameters[after:] if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    return list(dict.fromkeys([*(p.name for p in named), *getattr(function, "keywords", ())]))


def warn(message: str, category: type[Warning] = RuntimeWarning) -> None:
    """A warning that points at the user's own line, however deep in jaxcap it arises."""
    modules = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe())
    )
    depth = next((k for k, name in enumerate(modules) if name.split(".")[0] != "jaxcap"), 0)
    warnings.warn(message, category, stacklevel=depth + 1)
