"""What the engine runs: a trial, and the keys and patterns that a seed gives it."""

import dataclasses
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.core.task import Sample, Task
from jaxcap.core.types import PyTree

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
