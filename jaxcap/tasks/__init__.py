"""Pattern sets from a key. Pass a task to `sweep`, or call its `sample(key, n, p)`."""

from jaxcap.tasks.data import from_data
from jaxcap.tasks.synthetic import random, teacher

__all__ = ["from_data", "random", "teacher"]
