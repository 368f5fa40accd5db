"""Options split for `jit`: numbers are traced, so a new value does not compile again."""

import dataclasses
import dis
import functools
import hashlib
import inspect
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcap.core.checks import is_key, is_traced


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Options:
    """Keyword arguments as a pytree whose only leaves are the traced ones."""

    traced: tuple[Any, ...]
    fixed: tuple[Any, ...] = dataclasses.field(metadata={"static": True})
    structure: Any = dataclasses.field(metadata={"static": True})

    @classmethod
    def split(cls, options: dict[str, Any], keep_numbers: Collection[str] = ()) -> "Options":
        """Arrays are always traced, and Python numbers unless named in `keep_numbers`."""
        leaves, structure = jax.tree.flatten_with_path(options)
        traced: list[Any] = []
        fixed: list[Any] = []
        for path, leaf in leaves:
            is_number = type(leaf) in (int, float) and path[0].key not in keep_numbers
            if is_number or isinstance(leaf, jax.Array | np.ndarray):
                traced.append(leaf)
                fixed.append(None)
            else:
                # The type tells 1 from 1.0 and True, which hash alike.
                fixed.append((hashable(leaf), type(leaf)))
        return cls(tuple(traced), tuple(fixed), structure)

    def joined(self, dtype: Any) -> dict[str, Any]:
        """The keyword arguments again, with traced floats cast so that they promote nothing."""
        traced = (
            leaf.astype(dtype) if jnp.issubdtype(leaf.dtype, np.floating) else leaf
            for leaf in map(jnp.asarray, self.traced)
        )
        leaves = [next(traced) if leaf is None else leaf[0] for leaf in self.fixed]
        return jax.tree.unflatten(self.structure, leaves)


def hashable(value: Any) -> Any:
    """A callable object that defines `==` has no hash; wrapped, it is told by identity."""
    return functools.partial(value) if callable(value) and value.__hash__ is None else value


def function_name(function: Any) -> str:
    return getattr(function, "__name__", type(getattr(function, "func", function)).__name__)


def fingerprint(array: Any) -> str:
    """Tells arrays apart, and unlike `hash` is the same in every process."""
    values = np.asarray(jax.random.key_data(array) if is_key(array) else array)
    return hashlib.sha256(values.tobytes()).hexdigest()


def outer_values(function: Any, depth: int = 3) -> tuple[Any, ...]:
    """The numbers and arrays that a user's function reads from outside itself.

    JAX knows a function by its identity. As part of the key, these make `for lam in …: sweep(rule)`
    compile again rather than repeat its first answer. What the function assigns is left out, and
    so are integers in containers, since those are how people count calls.
    """
    if not (depth and inspect.isfunction(function)):
        return ()
    seen = inspect.getclosurevars(function)
    assigned = {op.argval for op in dis.get_instructions(function) if op.opname.startswith("STORE")}
    found: list[Any] = []
    for name, value in {**seen.globals, **seen.nonlocals}.items():
        if isinstance(value, int | str) and name not in assigned:
            found.append(value)
        for leaf in jax.tree.leaves(value):
            if isinstance(leaf, float | np.number | np.ndarray | jax.Array):
                if not is_traced(leaf):
                    found.append(fingerprint(leaf))
            elif getattr(leaf, "__module__", None) == function.__module__:
                found.append(outer_values(leaf, depth - 1))
    return tuple(found)
