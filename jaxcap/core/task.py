"""What the engine needs from a task."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.core.checks import as_key, whole_number
from jaxcap.core.fit import Fit
from jaxcap.core.linalg import full_precision


class Sample(NamedTuple):
    """One trial's patterns and ±1 labels, with the teacher's weights if there is one."""

    x: Array
    y: Array
    teacher: Array | None = None


class Draw(NamedTuple):
    sample: Sample
    test: Callable[[Fit, Any], Array] | None = None  # (fit, rows trained on) -> its fresh error


def static(default: Any = dataclasses.MISSING) -> Any:
    """A dataclass field that `jit` compiles in rather than traces."""
    return dataclasses.field(default=default, metadata={"static": True})


class Task(abc.ABC):
    """A source of pattern sets. It is a pytree: its numbers can change without compiling again."""

    @full_precision
    def sample(self, key: Any, n: int, p: int, dtype: Any = float) -> Sample:
        """Draw `p` patterns of `n` inputs. With the same key, a larger `p` extends a smaller."""
        n, p = whole_number("n", n), whole_number("p", p)
        self._check_size(n, p)
        return self._draw(as_key(key), n, p, jnp.result_type(dtype)).sample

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

    def _elements(self) -> int:
        """How many numbers a draw handles beside the patterns that it returns."""
        return 0

    def __repr__(self) -> str:
        settings = self._settings()
        name = settings.pop("name")
        shown = (
            f"{option}=<array {value.shape}>" if np.ndim(value) else f"{option}={value!r}"
            for option, value in settings.items()
        )
        return f"{name}({', '.join(shown)})"
