"""What the engine runs: a trial, the keys that a seed gives it, and the loops inside it."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcap.core.task import Sample, Task
from jaxcap.core.types import PyTree, is_key, is_traced, pytree, static

# (parameters, key, the trial's index, whether to vmap inner loops) -> a pytree of arrays
Trial = Callable[..., PyTree]


@dataclasses.dataclass(frozen=True)
class Program:
    """A trial with all that it needs. Programs that differ only in leaves share their code.

    Attributes:
        trial: a pure function, defined at the top of a module. If it returns a dictionary, a false
            "is_valid" in it says that the user's task drew bad patterns.
        parameters: a pytree, whose leaves can change without compiling again.
        seed: gives the key that every compiled trial gets.
        retry: a slower program for the trials whose results are true under "is_unsure". It is
            compiled only if there is such a trial.
        on_host: the trial is plain Python, is not compiled, and is `trial(parameters, index)`.
        host_bytes: what such a trial needs, which limits how many run at once.
        block: if given, a call on the host gets the index of a block of so many trials, and
            returns them along a last axis. Blocks are fixed, so results do not depend on the pace.
    """

    trial: Trial
    parameters: PyTree
    seed: int = 0
    retry: "Program | None" = None
    on_host: bool = False
    host_bytes: int = 0
    block: int | None = None


def trial_keys(key: Array, trial: Array | int) -> tuple[Array, Array]:
    """The keys of a trial's patterns and of its rules. Releases promise these."""
    pattern_key, rule_key = jax.random.split(jax.random.fold_in(key, trial))
    return pattern_key, rule_key


def trial_set(task: Task, key: Array, trial: Array, n: int, p: int) -> tuple[Sample, Array]:
    """A trial's patterns in the default float, and whether the task drew valid ones."""
    drawn = task._draw(trial_keys(key, trial)[0], n, p, jnp.result_type(float))
    return drawn.sample, jnp.asarray(drawn.is_valid)


def joined(parts: Sequence[PyTree]) -> PyTree:
    """The results of several runs of trials, as one."""
    return jax.tree.map(lambda *arrays: np.concatenate(arrays, axis=-1), *parts)


# Loops inside a trial. Accelerators get `vmap`, and a CPU takes the items one by one.
#
# There `lax.map` is as fast, keeps the work in cache, and lets each item stop when it is done.


def over(vectorize: bool, function: Callable[[Any], PyTree], items: PyTree) -> PyTree:
    return jax.vmap(function)(items) if vectorize else lax.map(function, items)


@pytree
class Stack:
    """Pytrees that differ only in their leaves, and so can share their code.

    Each leaf is either in `shared` or, with one row for each tree, in `varying`.
    """

    shared: PyTree
    varying: PyTree
    count: int = static()

    def map(self, function: Callable[[Any], PyTree], vectorize: bool) -> PyTree:
        """The results for each tree, along a new first axis."""

        def one(row: PyTree) -> PyTree:
            def either(common: Any, own: Any) -> Any:
                return own if common is None else common

            return function(jax.tree.map(either, self.shared, row, is_leaf=lambda x: x is None))

        if jax.tree.leaves(self.varying):
            return over(vectorize, one, self.varying)
        return jax.tree.map(
            lambda a: jnp.broadcast_to(a, (self.count, *a.shape)), one(self.varying)
        )


def stacked(trees: Sequence[PyTree]) -> tuple[tuple[Stack, ...], np.ndarray]:
    """The trees in stacks, and each one's place when the stacks' results are put end to end."""
    members: dict[Hashable, list[int]] = {}
    for index, (leaves, structure) in enumerate(map(jax.tree.flatten, trees)):
        members.setdefault((structure, *map(jax.typeof, leaves)), []).append(index)
    stacks = []
    for indices in members.values():
        alike = [trees[index] for index in indices]
        shared = jax.tree.map(lambda *column: column[0] if _is_shared(column) else None, *alike)
        varying = jax.tree.map(
            lambda *column: None if _is_shared(column) else _stack(column), *alike
        )
        stacks.append(Stack(shared, varying, len(indices)))
    return tuple(stacks), np.argsort(np.concatenate(list(members.values())))


def map_stacks(
    stacks: Sequence[Stack], function: Callable[[Any], PyTree], vectorize: bool
) -> PyTree:
    results = [stack.map(function, vectorize) for stack in stacks]
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), *results)


def _is_shared(column: tuple[Any, ...]) -> bool:
    """Numbers are stacked even if equal, so that the program does not depend on their values."""
    first = column[0]
    if len(column) == 1 or (jnp.ndim(first) == 0 and not isinstance(first, np.ndarray)):
        return len(column) == 1
    can_compare = all(isinstance(leaf, np.ndarray) and leaf.ndim for leaf in column)
    return all(leaf is first or (can_compare and np.array_equal(leaf, first)) for leaf in column)


def _stack(column: tuple[Any, ...]) -> Any:
    return jnp.stack(column) if is_traced(*column) or is_key(column[0]) else np.stack(column)
