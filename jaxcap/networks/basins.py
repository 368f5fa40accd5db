"""Basins of attraction: recall swept over the load and the cue's noise."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.core import random
from jaxcap.core.checks import as_numbers, choice, step_count, whole_number
from jaxcap.core.task import Task
from jaxcap.core.types import ArrayLike, Count, static
from jaxcap.engine.program import trial_keys
from jaxcap.networks.dynamics import IS_SYNCHRONOUS, Dynamics, evolve
from jaxcap.networks.experiment import Memories, MemoryResult, Setup, Work
from jaxcap.networks.memories.base import Memory
from jaxcap.results import files
from jaxcap.rules._names import Rules

if TYPE_CHECKING:
    import matplotlib.figure

_NOISE = "fraction of the cue's bits flipped"
_RECALLED = 0.9  # the overlap from which a pattern counts as recalled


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
        return {
            "rule": np.array(self.rules),
            **self.grid,
            **self._load_axis(),
            "noise": self.noise,
        }

    @property
    def overlap(self) -> np.ndarray:
        """Between the final state and the cued pattern, averaged over the cues.

        Unless the task is known to be unbiased, a pattern's on and off nodes have half of the
        weight each, so that a network with every node off scores 0.
        """
        return self["overlap"]

    @property
    def recalled(self) -> np.ndarray:
        """The fraction of the cues that end with an overlap of at least 0.9."""
        return self["recalled"]

    def plot(self, *, at: Mapping[str, Any] | None = None) -> "matplotlib.figure.Figure":
        """Draw the fraction recalled in a new figure, with a map for each rule and grid point.

        With a single load or level of noise it draws curves instead. `at` gives one value for any
        other axis, as in `{"rule": "hebb"}`.
        """
        from matplotlib import pyplot

        if x := self._curve_axis(at):
            self._draw_curves("recalled", x, _NOISE, at)
        else:
            self._draw_maps("recalled", _NOISE, at)
        return pyplot.gcf()

    def __repr__(self) -> str:
        return self._summary(f"{len(self.noise)} levels of noise")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Protocol:
    noise: np.ndarray
    max_steps: Count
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
    checkpoint: files.PathLike | None = None,
    grid: Mapping[str, ArrayLike] | None = None,
) -> Basins:
    """Store, cue and recall at every load and level of noise.

    Args:
        rules: as in `sweep`, and also "storkey", "dreaming", "covariance", "dense" and "softmax".
            Give options as in `partial(networks.dense, degree=4)` or `partial(networks.store,
            rule="dreaming", sleep=10)`.
        n, alphas, trials, seed, checkpoint: as in `sweep`.
        patterns: the numbers of patterns, in place of `alphas`.
        noise: the levels of noise. Each bit of a cue is flipped with that probability.
        cues: how many stored patterns each memory is cued with, at each level.
        task: as in `sweep`. The patterns are its inputs, +1 where positive. A softmax memory takes
            real inputs as they are, its noise flips their signs, and its overlap is the cosine.
        dynamics, max_steps: as in `recall`.
        grid: `{option: values}` for numeric options of the rules or the task, as in `sweep`.

    Returns:
        A `Basins`, with the `overlap` reached and the fraction `recalled`.

    >>> result = jaxcap.networks.basins("hebb", n=50, alphas=[0.04], noise=[0, 0.1], trials=3)
    >>> float(result.overlap.mean())
    1.0
    """
    setup = Setup.checked(rules, n, alphas, patterns, task, seed, grid, "noise")
    levels = np.ravel(np.asarray(as_numbers("noise", noise), float))
    if not (levels.size and np.all((levels >= 0) & (levels <= 1))):
        raise ValueError(f"noise must hold probabilities, from 0 to 1, not {noise!r}")
    cues, max_steps = whole_number("cues", cues), step_count("max_steps", max_steps)
    protocol = _Protocol(levels, max_steps, cues, choice("dynamics", dynamics, IS_SYNCHRONOUS))
    settings = {"cues": cues, "dynamics": dynamics, "max_steps": max_steps}
    empty = functools.partial(Basins, noise=levels)
    work = Work(_run_trial, protocol, cues * len(levels), max_steps)
    return setup.run(empty, work, settings, trials, checkpoint)


def _run_trial(
    plan: tuple[Memories, _Protocol], key: Array, trial: Array, vectorize: bool
) -> dict[str, Array]:
    memories, protocol = plan
    rule_key, noise_key, order_key = jax.random.split(trial_keys(key, trial)[1], 3)
    is_flipped = random.coin(noise_key, (protocol.cues, memories.n), protocol.noise[:, None, None])

    def measure(memory: Memory, patterns: Array, count: Array) -> dict[str, Array]:
        cued = patterns[jnp.arange(protocol.cues) % count]
        cues = jnp.where(is_flipped, -cued, cued).reshape(-1, memories.n)
        dynamics = Dynamics(memory, order_key)
        end, _ = evolve(dynamics, cues.T, protocol.max_steps, protocol.is_synchronous)
        overlaps = memories.overlaps(end.states.T.reshape(is_flipped.shape), cued)
        recalled = jnp.mean(overlaps >= _RECALLED, axis=-1, dtype=cued.dtype)
        return {"overlap": overlaps.mean(axis=-1), "recalled": recalled}

    return memories.measured((key, rule_key), trial, vectorize, measure)
