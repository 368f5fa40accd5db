"""Generators of pattern sets. Pass a task to `sweep`, or call its `sample(key, n, p)`."""

from jaxcap.core.task import Sample, Task
from jaxcap.tasks.data import Data, count, from_data, negate, parity, symmetry, xor
from jaxcap.tasks.function import from_function
from jaxcap.tasks.structured import mixture, random_features
from jaxcap.tasks.synthetic import linear, random, teacher

__all__ = [
    "Data",
    "Sample",
    "Task",
    "count",
    "from_data",
    "from_function",
    "linear",
    "mixture",
    "negate",
    "parity",
    "random",
    "random_features",
    "symmetry",
    "teacher",
    "xor",
]
