"""What the engine needs from a task."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.core.checks import as_key, is_traced, whole_number
from jaxcap.core.fit import Fit
from jaxcap.core.precision import full_precision
from jaxcap.core.random import released_streams


class Sample(NamedTuple):
    """One trial's patterns and ±1 labels, with the teacher's weights if there is one."""

    x: Array
    y: Array
    teacher: Array | None = None


class Draw(NamedTuple):
    sample: Sample
    test: Callable[[Fit, Any], Array] | None = None  # (fit, rows trained on) -> its fresh error
    is_valid: Array | bool = True  # a user's function may draw NaN, or other labels


def check_draws(is_valid: np.ndarray | Array | bool) -> None:
    if not is_traced(is_valid) and not np.all(is_valid):
        raise ValueError(
            "the task's function drew NaN or infinity, or labels that are not ±1, 0/1 or booleans "
            "(jnp.sign gives 0 for a zero field: compare with > 0 instead)"
        )


def static(default: Any = dataclasses.MISSING) -> Any:
    """A dataclass field that `jit` compiles in rather than traces."""
    return dataclasses.field(default=default, metadata={"static": True})


class Task(abc.ABC):
    """A source of pattern sets. It is a pytree: its numbers can change without compiling again."""

    @full_precision
    def sample(self, key: Any, n: int, p: int, dtype: Any = float) -> Sample:
        """Draw one pattern set. With the same key, a larger `p` extends a smaller.

        Args:
            key: a JAX key.
            n, p: the numbers of inputs and of patterns.
            dtype: by default JAX's default float.

        Returns:
            `x` of shape (p, n), the ±1 labels `y`, and the `teacher` if the task has one.
        """
        n, p, dtype = whole_number("n", n), whole_number("p", p), jnp.result_type(dtype)
        self._check_size(n, p)
        with released_streams():
            drawn = self._traced(n, p, dtype)._draw(as_key(key), n, p, dtype)
        check_draws(drawn.is_valid)
        return drawn.sample

    def _traced(self, n: int, p: int, dtype: Any) -> "Task":
        """The task with a snapshot in place of any function of the user's, ready for `jit`."""
        return self

    @abc.abstractmethod
    def _draw(self, key: Array, n: int, p: int, dtype: Any) -> Draw: ...

    @abc.abstractmethod
    def _settings(self) -> dict[str, Any]:
        """The name of the function in `jaxcap.tasks` under "name", and its arguments."""

    def _check_size(self, n: int, p: int) -> None:  # noqa: B027
        """Refuse sizes that this task cannot supply."""

    def _own_n(self) -> int | None:
        """The number of inputs, if the task has one of its own."""
        return None

    def __repr__(self) -> str:
        settings = self._settings()
        name = settings.pop("name")
        shown = (
            f"{option}=<array {value.shape}>" if np.ndim(value) else f"{option}={value!r}"
            for option, value in settings.items()
        )
        return f"{name}({', '.join(shown)})"
