"""Generators of pattern sets. Pass a task to `sweep`, or call its `sample(key, n, p)`."""

from jaxcap.core.task import Sample, Task
from jaxcap.tasks.boolean import count, negate, parity, symmetry, xor
from jaxcap.tasks.clouds import mixture
from jaxcap.tasks.data import Data, from_data
from jaxcap.tasks.features import random_features
from jaxcap.tasks.function import from_function
from jaxcap.tasks.regression import linear
from jaxcap.tasks.synthetic import random, teacher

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
