"""What the engine needs from a task."""

import abc
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.core.checks import whole_number
from jaxcap.core.fit import Fit
from jaxcap.core.precision import standard_arithmetic
from jaxcap.core.random import as_key, released_streams
from jaxcap.core.types import is_traced

TEST_ROWS = 2000
IS_REAL = {"labels": False, "real": True}  # by a task's option `targets`


class Sample(NamedTuple):
    """One trial's patterns and their ±1 labels or real targets, with any teacher's weights.

    >>> jaxcap.tasks.teacher().sample(jax.random.key(0), n=3, p=5).teacher.shape
    (3,)
    """

    x: Array
    y: Array
    teacher: Array | None = None


class Draw(NamedTuple):
    sample: Sample
    test: Callable[[Fit, Any], Array] | None = None  # (fit, rows trained on) -> its fresh error
    is_valid: Array | bool = True  # a user's function may draw NaN, or other labels
    is_real: bool = False  # whether targets are real, so that errors are squared and not counted


def held_out(x: Array, fields: Array) -> Callable[[Fit, Any], Array]:
    """A test on fresh patterns, whose right answer is +1 where `fields` is positive."""
    return lambda fit, _: jnp.mean((fit.activation(x) > 0) != (fields > 0), dtype=x.dtype)


def squared_error(fit: Fit, x: Array, y: Array, mask: Array | None = None) -> Array:
    """The mean over the rows in `mask`."""
    return jnp.mean((y - x @ fit.weights - fit.bias) ** 2, where=mask)


def refuse_even(n: int) -> None:
    if n % 2 == 0:
        raise ValueError(
            f"with ±1 weights on {n} inputs of ±1 many fields are exactly zero, and count as "
            f'errors; take an odd n, such as {n + 1}, or inputs="gaussian"'
        )


def check_draws(is_valid: np.ndarray | Array | bool) -> None:
    if not is_traced(is_valid) and not np.all(is_valid):
        raise ValueError(
            "the task's function drew NaN or infinity, or labels that are not ±1, 0/1 or booleans "
            "(jnp.sign gives 0 for a zero field: compare with > 0 instead; for a regression, pass "
            'targets="real")'
        )


class DataModel(NamedTuple):
    """A task as the theory knows it. The fields are the options of the functions in `tasks`."""

    name: str
    inputs: str = "gaussian"
    input_mean: Any = 0.0
    label_mean: Any = 0.0
    covariance: Any = None
    noise: Any = 0.5  # labels that no teacher gives are as good as flipped half of the time
    sharpness: Any = None
    weights: str = "gaussian"
    separation: Any = 0.0
    ratio: Any = None
    activation: Callable[[Array], Array] = jnp.sign
    teacher: Any = None


class Task(abc.ABC):
    """A source of pattern sets, as the functions in `jaxcap.tasks` make them.

    It is a pytree, so its numbers can change without compiling again.

    >>> jaxcap.tasks.mixture(2.0)
    mixture(separation=2.0)
    """

    @standard_arithmetic
    def sample(self, key: Any, n: int, p: int, dtype: Any = float) -> Sample:
        """Draw one pattern set. With the same key, a larger `p` adds rows to the same set.

        Args:
            key: a JAX key.
            n, p: the numbers of inputs and of patterns.
            dtype: by default JAX's default float.

        Returns:
            `x` of shape (p, n), the ±1 labels or real targets `y`, and any `teacher`.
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

    def _options(self) -> dict[str, Any]:
        """The arguments with which `_maker` makes this task."""
        return {}

    def _maker(self) -> Callable[..., "Task"]:
        """The function in `jaxcap.tasks` that makes it."""
        return type(self)

    def _option_names(self) -> list[str]:
        """Those that a grid may vary."""
        return list(inspect.signature(self._maker()).parameters)

    def _with(self, **options: Any) -> "Task":
        """A checked copy with other values for some options."""
        return self._maker()(**self._options() | options)

    def _model(self) -> DataModel | None:
        """What the theory needs to know, if there is a theory of this task."""
        return None

    def _has_real_targets(self) -> bool:
        return False

    def _counts_errors(self, n: int) -> bool:
        """Whether its test counts errors, rather than using a smooth formula for their rate."""
        return True

    def _revision(self, n: int) -> int:
        """That of the last correction which altered its measures in a sweep."""
        return 1

    def _has_integer_fields(self) -> bool:
        """Whether all inputs are ±1, so that ±1 weights give a field of zero at even N."""
        return False

    def _check_size(self, n: int, p: int) -> None:  # noqa: B027
        """Refuse sizes that this task cannot supply."""

    def _own_n(self) -> int | None:
        """The number of inputs, if the task has one of its own."""
        return None

    def _usual_n(self) -> int:
        return 100

    def _rows_near(self, needed: int, wanted: int) -> int:
        """How many rows up to `wanted` it can draw, without changing the first `needed`."""
        return wanted

    def __repr__(self) -> str:
        shown = (
            f"{option}=<array {value.shape}>" if np.ndim(value) else f"{option}={value!r}"
            for option, value in self._options().items()
        )
        return f"{self._maker().__name__}({', '.join(shown)})"
