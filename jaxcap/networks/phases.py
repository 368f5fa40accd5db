"""The phase diagram: the retrieval overlap over load and temperature."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxcap.core.checks import choice, flat_list, non_negative, whole_number
from jaxcap.core.task import Task
from jaxcap.core.types import ArrayLike, pytree, static
from jaxcap.engine.program import trial_keys
from jaxcap.experiments.measures import OwnMeasures
from jaxcap.networks.dynamics import IS_SYNCHRONOUS, Dynamics, evolve
from jaxcap.networks.experiment import Memories, MemoryResult, Work, memory_experiment, run_memories
from jaxcap.networks.pairwise import Memory
from jaxcap.results.curves import Selection
from jaxcap.results.files import PathLike
from jaxcap.results.plotting import Axes
from jaxcap.rules._names import Rules
from jaxcap.theory.memory import hebb

_LINES = "#FF5A36"


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PhaseDiagram(MemoryResult):
    """`result["overlap"]` has shape (memory, alpha, temperature, trial).

    The axes of a grid come after the memory's. "status" is as in `Basins`. The plot's theory is
    replica-symmetric, and is known for Hebb's rule, the dreaming kernel and the Feature Matrix, on
    unbiased random patterns.

    Attributes:
        temperatures: as they were given.

    >>> jaxcap.networks.phase_diagram("hebb", n=100, alphas=[0.02], temperatures=[0, 2], trials=2)
    PhaseDiagram of hebb: n = 100, 1 loads, 2 temperatures, 2 trials
    """

    temperatures: np.ndarray

    _KIND = "phase_diagram"
    _MEASURE = "overlap"
    _DECIDED_BY = ("n", "alphas", "temperatures", "rules")

    @property
    def axes(self) -> dict[str, np.ndarray]:
        """The values along "memory", each grid axis, "alpha" or "patterns", and "temperature"."""
        memories = {"memory": np.array(self.rules)}
        return memories | self._grid_and_loads() | {"temperature": self.temperatures}

    def _sleep(self, at: Selection) -> float | None:
        """That of the dreaming kernel which this memory is, if it is one and has a theory."""
        rule, task = self._rule_at(at), self._task_at(at)
        model = task._model() if task else None
        is_unbiased = model and model.name == "random" and model.input_mean == 0
        is_white = model and model.covariance is None
        return rule.facts.sleep(rule.options) if rule and is_unbiased and is_white else None

    def _theory(self, name: str, at: Selection, values: dict[str, Any]) -> np.ndarray | None:
        if name != "overlap" or (sleep := self._sleep(at)) is None:
            return None
        alphas = values["alpha"] if self.patterns is None else values["patterns"] / self._n_at(at)
        overlaps = hebb.retrieval(alphas, values["temperature"], sleep).overlap
        return np.where(alphas < _most_load(sleep), overlaps, np.nan)

    def _draw_map_theory(self, ax: Axes, name: str, drawn: list[str], at: Selection) -> bool:
        if drawn != list(self.axes)[-2:] or (sleep := self._sleep(at)) is None:
            return False
        ax.set_ylim(bottom=max(ax.get_ylim()[0], 0))
        temperatures = np.linspace(0, 1, 21 if sleep else 41)
        ends = np.minimum(hebb.capacity(temperatures, sleep), _most_load(sleep))
        lines = [("retrieval ends", "-", ends, temperatures)]
        if not sleep:
            first_order = np.array([hebb.first_order_load(each) for each in temperatures])
            roots = np.linspace(0, 1.5 * self.alphas.max() ** 0.5, 40)
            lines += [("first-order line", "--", first_order, temperatures)]
            lines += [("spin-glass line", ":", roots**2, 1 + roots)] * bool(ax.get_ylim()[1] > 1)
        ax.autoscale(False)
        unit = 1 if self.patterns is None else self._n_at(at)
        for label, dash, loads, heights in lines:
            ax.plot(loads * unit, heights, dash, color=_LINES, label=label)
        ax.legend(fontsize=7, loc="center right")
        return True

    def __repr__(self) -> str:
        return self._summary(f"{len(self.temperatures)} temperatures")


def _most_load(sleep: float) -> float:
    """N patterns span all the nodes, and the theory of the projector ends there."""
    return 1 if sleep == hebb.ENDLESS_SLEEP else np.inf


@pytree
class _Heating:
    temperatures: np.ndarray
    sweeps: int = static()
    cues: int = static()
    is_synchronous: bool = static()


def phase_diagram(
    memories: Rules,
    *,
    n: int | None = None,
    alphas: ArrayLike | None = None,
    patterns: ArrayLike | None = None,
    temperatures: ArrayLike,
    trials: int = 10,
    sweeps: int = 100,
    cues: int = 1,
    task: str | Task = "random",
    seed: int = 0,
    dynamics: str = "asynchronous",
    checkpoint: PathLike | None = None,
    grid: Mapping[str, ArrayLike] | None = None,
    measures: OwnMeasures | None = None,
) -> PhaseDiagram:
    """Start from a stored pattern at every load and temperature, and measure the overlap with it.

    The memories are as `store`, `dense` and `softmax` make them, which sets the scale of the
    temperature.

    Args:
        memories: as `rules` in `basins`.
        n, alphas, patterns, trials, task, seed, checkpoint, grid: as in `basins`.
        temperatures: zero or above. Within a trial they share their random numbers.
        sweeps: how often every node is updated. The overlap is the mean over the second half.
        cues: how many stored patterns each memory starts from. Their overlaps are averaged.
        dynamics: as in `recall`.
        measures: as in `basins`, but averaged over the same sweeps as the overlap.

    Returns:
        A `PhaseDiagram`.

    >>> phases = jaxcap.networks.phase_diagram("hebb", n=500, alphas=[0.02], temperatures=[0, 0.6])
    >>> phases.mean("overlap").round(1)
    array([[[1. , 0.9]]])

    References:
        Amit, Gutfreund and Sompolinsky, Ann. Phys. 173, 30 (1987).
    """
    loads = {"n": n, "alphas": alphas, "patterns": patterns}
    experiment = memory_experiment(
        memories, task, "temperature", **loads, grid=grid, measures=measures, seed=seed
    )
    levels = flat_list("temperatures", temperatures, non_negative)
    sweeps, cues = whole_number("sweeps", sweeps), whole_number("cues", cues)
    protocol = _Heating(levels, sweeps, cues, choice("dynamics", dynamics, IS_SYNCHRONOUS))
    settings = {"sweeps": sweeps, "cues": cues, "dynamics": dynamics}
    empty = functools.partial(PhaseDiagram, temperatures=levels)
    work = Work(_run_trial, protocol, cues * len(levels), sweeps)
    return run_memories(experiment, empty, work, settings, trials, checkpoint)


def _run_trial(
    plan: tuple[Memories, _Heating], key: Array, trial: Array, vectorize: bool
) -> dict[str, Array]:
    memories, protocol = plan
    rule_key, _, dynamics_key = jax.random.split(trial_keys(key, trial)[1], 3)
    levels = jnp.asarray(protocol.temperatures)

    def measure(memory: Memory, patterns: Array, count: Array) -> dict[str, Array]:
        # Thermal noise is far above the rounding of float32, which is twice as fast.
        narrow = jax.tree.map(lambda leaf: _in_float32(leaf, patterns.dtype), memory)
        cued = patterns[jnp.arange(protocol.cues) % count].astype(jnp.float32)
        cues = jnp.tile(cued, (len(levels), 1)).T
        record = Partial(_observed, memories, memory, cued)
        dynamics = Dynamics(narrow, dynamics_key, levels, record)
        _, records = evolve(dynamics, cues, protocol.sweeps, protocol.is_synchronous)
        late = slice(protocol.sweeps // 2 + 1, None)
        return {k: v[late].mean(axis=0, dtype=patterns.dtype) for k, v in records.items()}

    return memories.at_each_load((key, rule_key), trial, vectorize, measure)


def _in_float32(leaf: Any, dtype: Any) -> Any:
    return leaf.astype(jnp.float32) if isinstance(leaf, Array) and leaf.dtype == dtype else leaf


def _observed(memories: Memories, memory: Memory, cued: Array, states: Array) -> dict[str, Array]:
    """Each measure at each temperature, averaged over the cues."""
    states = states.T.reshape(-1, *cued.shape)
    overlaps = memories.overlaps(states, cued).mean(axis=1)
    return memories.own_measures(memory, states, cued) | {"overlap": overlaps}
