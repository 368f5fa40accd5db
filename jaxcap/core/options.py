"""Options split for `jit`: numbers are traced, so a new value does not compile again."""

import dataclasses
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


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
                fixed.append((leaf, type(leaf)))
        return cls(tuple(traced), tuple(fixed), structure)

    @property
    def has_code(self) -> bool:
        """Whether an option holds functions, as an optax optimiser does."""
        return any(leaf is not None and callable(leaf[0]) for leaf in self.fixed)

    def joined(self, dtype: Any) -> dict[str, Any]:
        """The keyword arguments again, with traced floats cast so that they promote nothing."""
        traced = (
            leaf.astype(dtype) if jnp.issubdtype(leaf.dtype, np.floating) else leaf
            for leaf in map(jnp.asarray, self.traced)
        )
        leaves = [next(traced) if leaf is None else leaf[0] for leaf in self.fixed]
        return jax.tree.unflatten(self.structure, leaves)


def function_name(function: Any) -> str:
    return getattr(function, "__name__", type(getattr(function, "func", function)).__name__)
