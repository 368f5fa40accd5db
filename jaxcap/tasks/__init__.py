"""Pattern sets from a key. Pass a task to `sweep`, or call its `sample(key, n, p)`."""

from jaxcap.tasks.boolean import count, negate, parity, symmetry, xor
from jaxcap.tasks.data import from_data
from jaxcap.tasks.synthetic import random, teacher

__all__ = ["count", "from_data", "negate", "parity", "random", "symmetry", "teacher", "xor"]
