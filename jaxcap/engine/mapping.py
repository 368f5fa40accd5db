"""Loops inside a trial. Accelerators get `vmap`, and a CPU takes the items one by one.

There `lax.map` is as fast, keeps the work in cache, and lets each item stop when it is done.
"""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcap.core.checks import is_key, is_traced
from jaxcap.core.task import static
from jaxcap.core.types import PyTree


def over(vectorize: bool, function: Callable[[Any], PyTree], items: PyTree) -> PyTree:
    return jax.vmap(function)(items) if vectorize else lax.map(function, items)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Alike:
    """Pytrees that differ only in their leaves, and so can share their code.

    Each leaf is either in `shared` or, with one row for each tree, in `stacked`.
    """

    shared: tuple[Any, ...]
    stacked: tuple[Any, ...]
    structure: Any = static()
    count: int = static()

    def only(self) -> PyTree:
        """The tree of a group that has just one."""
        return jax.tree.unflatten(self.structure, self.shared)

    def map(self, function: Callable[[Any], PyTree], vectorize: bool) -> PyTree:
        """The results for each tree, along a new first axis."""

        def one(row: tuple[Any, ...]) -> PyTree:
            pairs = zip(self.shared, row, strict=True)
            leaves = [own if common is None else common for common, own in pairs]
            return function(jax.tree.unflatten(self.structure, leaves))

        if jax.tree.leaves(self.stacked):
            return over(vectorize, one, self.stacked)
        return jax.tree.map(
            lambda a: jnp.broadcast_to(a, (self.count, *a.shape)), one(self.stacked)
        )


def grouped(trees: Sequence[PyTree]) -> tuple[tuple[Alike, ...], np.ndarray]:
    """The trees in groups, and each one's place when the groups' results are put end to end."""
    members: dict[Hashable, list[int]] = {}
    flat = [jax.tree.flatten(tree) for tree in trees]
    for index, (leaves, structure) in enumerate(flat):
        members.setdefault((structure, *map(jax.typeof, leaves)), []).append(index)
    groups = []
    for indices in members.values():
        columns = list(zip(*(flat[index][0] for index in indices), strict=True))
        shared = tuple(column[0] if _is_shared(column) else None for column in columns)
        stacked = tuple(
            _stack(column) if common is None else None
            for column, common in zip(columns, shared, strict=True)
        )
        groups.append(Alike(shared, stacked, flat[indices[0]][1], len(indices)))
    return tuple(groups), np.argsort(np.concatenate(list(members.values())))


def map_groups(
    groups: Sequence[Alike], function: Callable[[Any], PyTree], vectorize: bool
) -> PyTree:
    results = [group.map(function, vectorize) for group in groups]
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), *results)


def _is_shared(column: tuple[Any, ...]) -> bool:
    """Numbers are stacked even if equal, so that the program does not depend on their values."""
    first = column[0]
    if len(column) == 1 or jnp.ndim(first) == 0:
        return len(column) == 1
    can_compare = all(isinstance(leaf, np.ndarray) for leaf in column)
    return all(leaf is first or (can_compare and np.array_equal(leaf, first)) for leaf in column)


def _stack(column: tuple[Any, ...]) -> Any:
    return jnp.stack(column) if is_traced(*column) or is_key(column[0]) else np.stack(column)
