"""Names for what users pass in, and the static fields of pytrees."""

import dataclasses
from typing import Any, TypeAlias

import numpy.typing
from jax import Array

# An array, nested lists or a data frame.
ArrayLike: TypeAlias = Array | numpy.typing.ArrayLike
# Arrays in any nest of containers.
PyTree: TypeAlias = Any
# One number, which may be traced.
Scalar: TypeAlias = float | Array
# One integer, which may be traced.
Count: TypeAlias = int | Array


def static(default: Any = dataclasses.MISSING) -> Any:
    """A dataclass field that `jit` compiles in rather than traces."""
    return dataclasses.field(default=default, metadata={"static": True})


class OwnCode(str):
    """What a result keeps of a function of the user's: a description, and not the code."""

    @classmethod
    def of(cls, value: Any) -> "OwnCode":
        return cls(value if isinstance(value, str) else repr(value))
