"""A task made from the user's own data model."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxcap.compiling.snapshots import Snapshot, shapes_of, snapshot
from jaxcap.core.checks import choice, function_name, keywords_of, whole_number
from jaxcap.core.fit import Fit
from jaxcap.core.random import seed_key
from jaxcap.core.task import IS_REAL, Draw, Sample, Task, squared_error
from jaxcap.core.types import Count, OwnCode, pytree, static

_SHUFFLE_STREAM = 2**31 - 1  # far from the keys that the user's function splits off


def from_function(
    draw: Callable[..., tuple[Any, ...]], test_size: int = 1000, *, targets: str = "labels"
) -> Task:
    """A task whose patterns come from a JAX function of your own.

    Each trial calls `draw` once, for its patterns and `test_size` more, so that both share
    whatever else it draws, such as a teacher. The lower loads take the first rows. If a longer draw
    does not extend a shorter one, as when the rows are sorted by class, they are shuffled first.

    Args:
        draw: `draw(key, n, p)` returns `(x, y)` or `(x, y, teacher)`, with `x` of shape (p, n) and
            labels that are ±1, 0/1 or booleans. Give it options with `functools.partial`. A sweep's
            `grid` can vary the numeric options.
        test_size: the rows held out for `generalization_error` or `test_mse`; 0 for none.
        targets: "labels", or "real" for a regression with `rules.least_squares`.

    Returns:
        A task for `sweep`, `make_sweep`, `capacity_curve` and `networks.basins`.

    >>> def two_clouds(key, n, p, distance=3.0):
    ...     label_key, noise_key = jax.random.split(key)
    ...     y = jax.random.rademacher(label_key, (p,))
    ...     return jax.random.normal(noise_key, (p, n)).at[:, 0].add(distance * y), y
    >>> jaxcap.tasks.from_function(two_clouds).sample(jax.random.key(0), n=5, p=8).x.shape
    (8, 5)
    """
    if not callable(draw):
        raise ValueError(
            f"draw must be a function of (key, n, p), not a {type(draw).__name__}; "
            "for fixed patterns, use tasks.from_data(x, y)"
        )
    is_real = choice("kind of targets", targets, IS_REAL)
    return Function(draw, whole_number("test_size", test_size, least=0), is_real)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Function(Task):
    draw: Callable[..., tuple[Any, ...]]
    test_size: int
    is_real: bool

    def _has_real_targets(self) -> bool:
        return self.is_real

    def _traced(self, n: int, p: int, dtype: Any) -> Task:
        rows, key = p + self.test_size, shapes_of(seed_key(0))
        try:
            whole, half = (snapshot(self.draw, key, n, size) for size in (rows, -(-rows // 2)))
        except jax.errors.JAXTypeError as error:
            error.add_note("A task's function runs compiled: use jax.numpy and jax.random.")
            raise
        return _Traced(whole, half, self.test_size, self.is_real)

    def _draw(self, key: Array, n: int, p: int, dtype: Any) -> Draw:
        return self._traced(n, p, dtype)._draw(key, n, p, dtype)

    def _options(self) -> dict[str, Any]:
        options = self.draw.keywords if isinstance(self.draw, functools.partial) else {}
        name = OwnCode(function_name(getattr(self.draw, "func", self.draw)))
        targets = {"targets": "real"} if self.is_real else {}
        return {"draw": name, "options": options, "test_size": self.test_size, **targets}

    def _maker(self) -> Callable[..., Task]:
        return from_function

    def _option_names(self) -> list[str]:
        return keywords_of(self.draw, after=3)

    def _with(self, **options: Any) -> Task:
        return dataclasses.replace(self, draw=functools.partial(self.draw, **options))

    def _rows_near(self, needed: int, wanted: int) -> int:
        return needed


@pytree
class _Traced(Task):
    """The user's function at one size, and at half of it to see whether its sets are nested."""

    whole: Snapshot
    half: Snapshot
    test_size: int = static()
    is_real: bool = static()

    def _draw(self, key: Array, n: int, p: int, dtype: Any) -> Draw:
        rows = p + self.test_size
        x, y, teacher = _sample(self.whole, key, n, rows, dtype)
        first = _sample(self.half, key, n, -(-rows // 2), dtype)
        is_nested = jnp.allclose(first.x, x[: len(first.x)], 1e-4, 1e-4)
        is_nested &= jnp.allclose(first.y, y[: len(first.y)], 1e-4, 1e-4)
        shuffled = jax.random.permutation(jax.random.fold_in(key, _SHUFFLE_STREAM), rows)
        order = jnp.where(is_nested, jnp.arange(rows), shuffled)

        is_valid = jnp.isfinite(x).all() & jnp.isfinite(y).all()
        if not self.is_real:
            is_valid &= jnp.all(jnp.abs(y) == 1) | jnp.all((y == 0) | (y == 1))
            y = jnp.where(y > 0, 1, -1).astype(dtype)
        x, y = x[order], y[order]

        def held_out_error(fit: Fit, _: Count) -> Array:
            if self.is_real:
                return squared_error(fit, x[p:], y[p:])
            return jnp.mean(~(y[p:] * fit.activation(x[p:]) > 0), dtype=dtype)

        test = held_out_error if self.test_size else None
        return Draw(Sample(x[:p], y[:p], teacher), test, is_valid, self.is_real)


def _sample(draw: Snapshot, key: Array, n: int, p: int, dtype: Any) -> Sample:
    parts = draw(key, n, p)
    if not isinstance(parts, tuple | list) or len(parts) not in (2, 3):
        raise ValueError("a task's function must return (x, y) or (x, y, teacher)")
    x, y, teacher = Sample(*parts)
    if (jnp.shape(x), jnp.shape(y)) != ((p, n), (p,)):
        raise ValueError(
            f"for n = {n} and p = {p}, a task's function must return x of shape ({p}, {n}) and y "
            f"of shape ({p},), not {jnp.shape(x)} and {jnp.shape(y)}"
        )
    return Sample(jnp.asarray(x, dtype), jnp.asarray(y, dtype), teacher)
