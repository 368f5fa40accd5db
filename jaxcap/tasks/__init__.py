"""Pattern sets from a key. Pass a task to `sweep`, or call its `sample(key, n, p)`."""

from jaxcap.tasks.synthetic import random, teacher

__all__ = ["random", "teacher"]
