"""Names for what users pass in."""

from typing import Any, TypeAlias

import numpy.typing
from jax import Array

# An array, nested lists or a data frame.
ArrayLike: TypeAlias = Array | numpy.typing.ArrayLike
# Arrays in any nest of containers.
PyTree: TypeAlias = Any
# One number, which may be traced.
Scalar: TypeAlias = float | Array
# One whole number, which may be traced.
Count: TypeAlias = int | Array
