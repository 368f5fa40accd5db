"""Basins of attraction: recall swept over the load and the cue's noise."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.core import random
from jaxcap.core.checks import choice, flat_list, probability, step_count, whole_number
from jaxcap.core.task import Task
from jaxcap.core.types import ArrayLike, Count, pytree, static
from jaxcap.engine.program import trial_keys
from jaxcap.experiments.measures import OwnMeasures
from jaxcap.networks.dynamics import IS_SYNCHRONOUS, Dynamics, evolve
from jaxcap.networks.experiment import Memories, MemoryResult, Work, memory_experiment, run_memories
from jaxcap.networks.pairwise import Memory
from jaxcap.results import files, plotting
from jaxcap.rules._names import Rules

_USUAL_OVERLAP, _ROUNDING = 0.9, 1e-6
_MEASURES = "overlap", "recalled"


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Basins(MemoryResult):
    """How well each rule's memory recalls, with shape (rule, alpha, noise, trial).

    The axes of a grid come after the rule's. The measure "status" has no axis for the noise: it is
    that of a failed node of the memory, if there is one.

    >>> jaxcap.networks.basins("hebb", n=50, alphas=[0.04], noise=[0, 0.1], trials=3).recalled.shape
    (1, 1, 2, 3)
    """

    noise: np.ndarray

    _KIND = "basins"
    _MEASURE = "recalled"
    _DECIDED_BY = ("n", "alphas", "noise", "rules")

    @property
    def axes(self) -> dict[str, np.ndarray]:
        """The values along "rule", each axis of the grid, "alpha" or "patterns", and "noise"."""
        return {"rule": np.array(self.rules), **self._grid_and_loads(), "noise": self.noise}

    @property
    def overlap(self) -> np.ndarray:
        """Between the final state and the cued pattern, averaged over the cues.

        Unless the task is known to be unbiased, a pattern's on and off nodes have half of the
        weight each, so that a network with every node off scores 0.
        """
        return self["overlap"]

    @property
    def recalled(self) -> np.ndarray:
        """The fraction of the cues that end with an overlap of at least `min_overlap`."""
        return self["recalled"]

    def _axis_label(self, name: str) -> str:
        return (
            "fraction of the cue's bits flipped" if name == "noise" else plotting.axis_label(name)
        )

    def __repr__(self) -> str:
        return self._summary(f"{len(self.noise)} levels of noise")


@pytree
class _Cueing:
    noise: np.ndarray
    max_steps: Count
    min_overlap: float
    cues: int = static()
    is_synchronous: bool = static()


def basins(
    rules: Rules,
    *,
    n: int | None = None,
    alphas: ArrayLike | None = None,
    patterns: ArrayLike | None = None,
    noise: ArrayLike = (0.0, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4),
    trials: int = 20,
    cues: int = 8,
    task: str | Task = "random",
    seed: int = 0,
    dynamics: str = "asynchronous",
    max_steps: int = 100,
    min_overlap: float = _USUAL_OVERLAP,
    checkpoint: files.PathLike | None = None,
    grid: Mapping[str, ArrayLike] | None = None,
    measures: OwnMeasures | None = None,
) -> Basins:
    """Store, cue and recall at every load and level of noise.

    Args:
        rules: as in `sweep`, and also "storkey", "dreaming", "covariance", "dense" and "softmax",
            or a memory of your own from `from_function`.
            Give options as in `partial(networks.dense, degree=4)` or `partial(networks.store,
            rule="dreaming", sleep=10)`.
        n, alphas, trials, seed, checkpoint: as in `sweep`.
        patterns: the numbers of patterns, in place of `alphas`.
        noise: the levels of noise. Each bit of a cue is flipped with that probability.
        cues: how many stored patterns each memory is cued with, at each level.
        task: as in `sweep`. The patterns are its inputs, +1 where positive. A softmax memory takes
            real inputs as they are, its noise flips their signs, and its overlap is the cosine.
        dynamics, max_steps: as in `recall`.
        min_overlap: the overlap from which a cue counts as recalled. 1 asks for every bit.
        grid: `{option: values}` for `n` and the numbers of the rules or the task, as in `sweep`.
        measures: more measures, as `{name: function(state, pattern)}`, of each final state and the
            pattern that was cued. They are averaged over the cues. A function with a parameter
            `couplings` is given the memory's matrix.

    Returns:
        A `Basins`, with the `overlap` reached and the fraction `recalled`.

    >>> result = jaxcap.networks.basins("hebb", n=50, alphas=[0.04], noise=[0, 0.1], trials=3)
    >>> float(result.overlap.mean())
    1.0
    """
    loads = {"n": n, "alphas": alphas, "patterns": patterns}
    experiment = memory_experiment(
        rules, task, "noise", **loads, grid=grid, measures=measures, seed=seed, recorded=_MEASURES
    )
    levels = flat_list("noise", noise, probability)
    cues, max_steps = whole_number("cues", cues), step_count("max_steps", max_steps)
    least = probability("min_overlap", min_overlap)
    protocol = _Cueing(levels, max_steps, least, cues, choice("dynamics", dynamics, IS_SYNCHRONOUS))
    settings: dict[str, Any] = {"cues": cues, "dynamics": dynamics, "max_steps": max_steps}
    settings["min_overlap"] = None if least == _USUAL_OVERLAP else least
    empty = functools.partial(Basins, noise=levels)
    work = Work(_run_trial, protocol, cues * len(levels), max_steps)
    return run_memories(experiment, empty, work, settings, trials, checkpoint)


def _run_trial(
    plan: tuple[Memories, _Cueing], key: Array, trial: Array, vectorize: bool
) -> dict[str, Array]:
    memories, protocol = plan
    rule_key, noise_key, order_key = jax.random.split(trial_keys(key, trial)[1], 3)
    is_flipped = random.coin(noise_key, (protocol.cues, memories.n), protocol.noise[:, None, None])

    def measure(memory: Memory, patterns: Array, count: Array) -> dict[str, Array]:
        cued = patterns[jnp.arange(protocol.cues) % count]
        cues = jnp.where(is_flipped, -cued, cued).reshape(-1, memories.n)
        dynamics = Dynamics(memory, order_key)
        end, _ = evolve(dynamics, cues.T, protocol.max_steps, protocol.is_synchronous)
        overlaps = memories.overlaps(states := end.states.T.reshape(is_flipped.shape), cued)
        recalled = jnp.mean(overlaps > protocol.min_overlap - _ROUNDING, axis=-1, dtype=cued.dtype)
        own = memories.own_measures(memory, states, cued)
        return own | {"overlap": overlaps.mean(axis=-1), "recalled": recalled}

    return memories.at_each_load((key, rule_key), trial, vectorize, measure)
