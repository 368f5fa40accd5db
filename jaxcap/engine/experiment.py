"""What the engine runs."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.core.precision import full_precision
from jaxcap.core.task import Sample, Task
from jaxcap.core.types import PyTree
from jaxcap.files import PathLike

# (parameters, key, the trial's index, whether to vmap inner loops) -> a pytree of arrays
Trial = Callable[[Any, Array, Array, bool], PyTree]


class Stage(NamedTuple):
    """Part of a trial. It gets its parameters paired with a list of the earlier stages' results."""

    trial: Trial
    parameters: PyTree


@dataclasses.dataclass(frozen=True)
class Program:
    """One compiled piece of an experiment.

    Attributes:
        trial: a pure function, defined at the top of a module.
        parameters: a pytree, whose leaves can change without compiling again.
        seed: gives the key that every trial gets.
        retry: a slower program for the trials whose results are true under "is_unsure". It is
            compiled only if there is such a trial.
        on_host: the trial is plain Python, and is not compiled.
        stages: the same trial in parts, for the devices on which that saves compiling.
    """

    trial: Trial
    parameters: PyTree
    seed: int = 0
    retry: "Program | None" = None
    on_host: bool = False
    stages: tuple[Stage, ...] = ()


class Resumable(Protocol):
    """A result that can serve as a checkpoint. Its arrays here have the trial as the last axis."""

    _KIND: ClassVar[str]

    def _identity(self) -> dict[str, Any]:
        """All that decides a trial's outcome, under names that a user would recognise."""

    def _with_trials(self, arrays: PyTree) -> Self:
        """The result of these trials."""

    def _trial_arrays(self) -> PyTree:
        """What `_with_trials` was given."""

    def save(self, path: PathLike) -> None: ...

    @classmethod
    def _from_saved(cls, content: dict[str, Any]) -> Self: ...


@dataclasses.dataclass(frozen=True)
class Experiment:
    """Independent trials of some programs.

    Attributes:
        programs: each is run on every trial.
        dtype: the default float while they run.
        assemble: from each program's NumPy results, as arguments, to the experiment's arrays.
            The trial is the last axis of both. The default suits a single program.
        blank: the result before any trial, with its settings resolved. A checkpoint needs it.
        least_bytes: what one trial needs at the least, so that absurd sizes are never traced.
        remedy: how to make a trial smaller.
        unit: what the progress bar calls a trial.
    """

    programs: Sequence[Program]
    dtype: np.dtype
    assemble: Callable[..., PyTree] = lambda results: results
    blank: Resumable | None = None
    least_bytes: float = 0
    remedy: str = "lower n or the largest load"
    unit: str = "trial"


def side_by_side(experiments: Sequence[Experiment], blank: Resumable | None) -> Experiment:
    """One experiment whose arrays are the list of theirs."""

    def assemble(*results: PyTree) -> list[PyTree]:
        rest = iter(results)
        return [each.assemble(*(next(rest) for _ in each.programs)) for each in experiments]

    return dataclasses.replace(
        experiments[0],
        programs=[program for each in experiments for program in each.programs],
        assemble=assemble,
        blank=blank,
        least_bytes=max(each.least_bytes for each in experiments),
    )


def trial_keys(key: Array, trial: Array | int) -> tuple[Array, Array]:
    """The keys of a trial's patterns and of its rules. Releases promise these."""
    pattern_key, rule_key = jax.random.split(jax.random.fold_in(key, trial))
    return pattern_key, rule_key


@full_precision
def trial_set(task: Task, key: Array, trial: Array, n: int, p: int) -> tuple[Sample, Array]:
    """A trial's patterns in the default float, and whether the task drew valid ones."""
    drawn = task._draw(trial_keys(key, trial)[0], n, p, jnp.result_type(float))
    return drawn.sample, jnp.asarray(drawn.is_valid)


def joined(parts: Sequence[PyTree]) -> PyTree:
    """The results of several runs of trials, as one."""
    return jax.tree.map(lambda *arrays: np.concatenate(arrays, axis=-1), *parts)
