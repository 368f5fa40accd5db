"""Memories whose couplings come from a function of the user's."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct, lax

from jaxcap.compiling.snapshots import Snapshot, shapes_of, snapshot
from jaxcap.core.checks import function_name
from jaxcap.core.random import seed_key
from jaxcap.core.types import pytree, static
from jaxcap.rules._names import unwrapped


def from_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """A memory with your own couplings, for `basins`, `phase_diagram` and `store`.

    Args:
        function: a JAX function `function(patterns, key)`. It gets the P stored patterns as rows of
            ±1, and a random key, and returns the N × N couplings. They are used as they are, with
            any diagonal. A grid may hold any further keyword arguments that it has.

    Returns:
        The memory, under the function's name.

    >>> def clipped(patterns, key):
    ...     n = patterns.shape[1]
    ...     return jnp.sign(patterns.T @ patterns) * (1 - jnp.eye(n)) / n
    >>> memory = jaxcap.networks.from_function(clipped)
    >>> found = jaxcap.networks.basins(memory, n=100, alphas=[0.03, 0.5], noise=[0], trials=3)
    >>> found.mean().ravel()
    array([1., 0.])
    """
    try:
        inspect.signature(function).bind_partial(None, None)
    except TypeError as error:
        raise ValueError(f"from_function needs a function(patterns, key): {error}") from None
    inner, options = unwrapped(function)
    return functools.partial(OwnMemory(inner), **options)


class OwnMemory:
    """It has the function's name and signature, so that labels and grids find them."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.__wrapped__, self.__name__ = function, function_name(function)

    def __call__(self, patterns: Array, key: Array, **options: Any) -> Array:
        couplings, n = jnp.asarray(self.__wrapped__(patterns, key, **options)), patterns.shape[1]
        if couplings.shape != (n, n):
            raise ValueError(
                f"{self.__name__} must return couplings of shape {n, n}, not {couplings.shape}"
            )
        return couplings.astype(patterns.dtype)


@pytree
class ByLoad:
    """The function, traced for each number of patterns, so that it never sees padding."""

    functions: tuple[Snapshot, ...]
    counts: tuple[int, ...] = static()

    @classmethod
    def of(
        cls, function: Any, counts: np.ndarray, n: int, dtype: Any, key: Array | None
    ) -> "ByLoad":
        distinct, key = tuple(np.unique(counts).tolist()), seed_key(0) if key is None else key
        shapes = (ShapeDtypeStruct((p, n), dtype) for p in distinct)
        return cls(tuple(snapshot(function, each, shapes_of(key)) for each in shapes), distinct)

    def couplings(self, states: Array, count: Array, key: Array) -> Array:
        pairs = zip(self.functions, self.counts, strict=True)
        branches = [functools.partial(function, states[:p], key) for function, p in pairs]
        return lax.switch(jnp.argmax(jnp.array(self.counts) == count), branches)
