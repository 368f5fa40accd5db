"""The kinds of value that jaxcap handles: their names, how to tell them, and its pytrees."""

import dataclasses
from typing import Any, TypeAlias, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy.typing
from jax import Array

T = TypeVar("T")
# An array, nested lists or a data frame.
ArrayLike: TypeAlias = Array | numpy.typing.ArrayLike
# Arrays in any nest of containers.
PyTree: TypeAlias = Any
# One number, which may be traced.
Scalar: TypeAlias = float | Array
# One integer, which may be traced.
Count: TypeAlias = int | Array


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(dataclasses.field,))
def pytree(cls: type[T]) -> type[T]:
    """A frozen dataclass that passes through JAX's transformations, and inherits its repr."""
    dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
    return jax.tree_util.register_dataclass(cls)


def static(default: Any = dataclasses.MISSING) -> Any:
    """A dataclass field that `jit` compiles in rather than traces."""
    return dataclasses.field(default=default, metadata={"static": True})


class OwnCode(str):
    """What a result keeps of a function of the user's: a description, and not the code."""

    @classmethod
    def of(cls, value: Any) -> "OwnCode":
        return cls(value if isinstance(value, str) else repr(value))


def is_traced(*values: Any) -> bool:
    return any(isinstance(value, jax.core.Tracer) for value in values)


def is_transformed(*trees: PyTree) -> bool:
    """Whether these hold a tracer, or this call is itself being traced by `jit`."""
    return is_traced(*jax.tree.leaves(trees), jax.device_put(0))


def is_narrow(array: Any) -> bool:
    """Whether the precision is float32 or lower."""
    return jnp.issubdtype(array.dtype, jnp.floating) and array.dtype.itemsize <= 4


def is_float(value: Any) -> bool:
    return jnp.issubdtype(jnp.result_type(value), jnp.floating)


def is_key(value: Any) -> bool:
    return isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def refuse_traced(values: PyTree, instead: str) -> None:
    if is_traced(*jax.tree.leaves(values)):
        raise TypeError(f"this returns NumPy arrays; under jax.grad, jit or vmap, {instead}")
