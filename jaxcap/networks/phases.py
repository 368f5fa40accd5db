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

from jaxcap.core.checks import choice, flat_list, nan_unless, non_negative, whole_number
from jaxcap.core.task import Task
from jaxcap.core.types import ArrayLike, pytree, static
from jaxcap.engine.program import trial_keys
from jaxcap.experiments.measures import OwnMeasures
from jaxcap.networks.dynamics import IS_SYNCHRONOUS, Dynamics, evolve
from jaxcap.networks.experiment import (
    LINES,
    Memories,
    MemoryResult,
    Work,
    memory_experiment,
    run_memories,
)
from jaxcap.networks.pairwise import Memory
from jaxcap.results.curves import Selection
from jaxcap.results.files import PathLike
from jaxcap.results.plotting import Axes
from jaxcap.rules._names import Rules
from jaxcap.theory.memory import hebb

_MEASURES = {"overlap": "overlap $m$", "q": "Edwards–Anderson $q$", "energy": "energy per node"}


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PhaseDiagram(MemoryResult):
    """The measures "overlap", "q" and "energy" have shape (memory, alpha, temperature, trial).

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
        rule, model = self._rule_at(at), self._white_model(at)
        return rule.facts.sleep(rule.options) if rule and model and model.input_mean == 0 else None

    def _axis_label(self, name: str) -> str:
        return _MEASURES.get(name) or super()._axis_label(name)

    def _theory(self, name: str, at: Selection, values: dict[str, Any]) -> np.ndarray | None:
        if name not in ("overlap", "q") or (sleep := self._sleep(at)) is None:
            return super()._theory(name, at, values)
        found = hebb.retrieval(alphas := self._loads(at, values), values["temperature"], sleep)
        return np.where(alphas < _most_load(sleep), getattr(found, name), np.nan)

    def _draw_map_theory(self, ax: Axes, name: str, drawn: list[str], at: Selection) -> bool:
        if drawn != list(self.axes)[-2:] or (sleep := self._sleep(at)) is None:
            return super()._draw_map_theory(ax, name, drawn, at)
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
            ax.plot(loads * unit, heights, dash, color=LINES, label=label)
        if not sleep:
            _name_phases(ax, unit)
        ax.legend(fontsize=7, loc="center right")
        return True

    def __repr__(self) -> str:
        return self._summary(f"{len(self.temperatures)} temperatures")


def _name_phases(ax: Axes, unit: int) -> None:
    """Each name stands in the middle of what the picture shows of its phase of Hebb's memory."""
    x, y = np.meshgrid(*(np.linspace(*ends, 23)[2:-2] for ends in (ax.get_xlim(), ax.get_ylim())))
    has_retrieval = x / unit < hebb.capacity(y[:, :1])
    is_hot = y > 1 + np.sqrt(abs(x) / unit)
    phases = {
        "retrieval": has_retrieval,
        "spin glass": ~has_retrieval & ~is_hot,
        "paramagnet": is_hot,
    }
    for name, where in phases.items():
        if where.mean() > 0.03:
            box = {"color": "white", "alpha": 0.7, "lw": 0, "pad": 1.5}
            ax.text(x[where].mean(), y[where].mean(), name, ha="center", size=8, bbox=box)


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
    """Start from a stored pattern at every load and temperature, and measure what follows.

    The "overlap" with that pattern is the mean over the second half of the run. "q" is the
    Edwards-Anderson parameter, the squared mean state of a node. It is measured as the product of
    the means over the first and the last third of that half, so that thermal noise adds no bias.
    The "energy" is that of the last state s, which for couplings J is −sᵀJs/2N. For a covariance
    memory both are of its states 0 and 1, so q never vanishes, and the threshold is left out.

    The memories are as `store`, `dense` and `softmax` make them, which sets the scale of the
    temperature.

    Args:
        memories: as `rules` in `basins`.
        n, alphas, patterns, trials, task, seed, checkpoint, grid: as in `basins`.
        temperatures: zero or above. Within a trial they share their random numbers.
        sweeps: how often every node is updated. With fewer than 3, q is NaN.
        cues: how many stored patterns each memory starts from. Their measures are averaged.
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
        memories,
        task,
        "temperature",
        **loads,
        grid=grid,
        measures=measures,
        seed=seed,
        recorded=_MEASURES,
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
        first, last = protocol.sweeps // 2 + 1, protocol.sweeps
        span = max((last - first + 1) // 3, 1)
        windows = np.array([[first, first + span - 1], [last - span + 1, last]], np.int32)
        dynamics = Dynamics(narrow, dynamics_key, levels, record, windows)
        end, records = evolve(dynamics, cues, last, protocol.is_synchronous)
        assert end.sums is not None
        by_cue = {
            "q": nan_unless(first < last, jnp.mean(end.sums[0] * end.sums[1], axis=0) / span**2),
            "energy": narrow._energy(end.states),
        }
        late = {k: v[first:] for k, v in records.items()} | {
            k: v.reshape(len(levels), -1).T for k, v in by_cue.items()
        }
        return {k: v.mean(axis=0, dtype=patterns.dtype) for k, v in late.items()}

    return memories.at_each_load((key, rule_key), trial, vectorize, measure)


def _in_float32(leaf: Any, dtype: Any) -> Any:
    return leaf.astype(jnp.float32) if isinstance(leaf, Array) and leaf.dtype == dtype else leaf


def _observed(memories: Memories, memory: Memory, cued: Array, states: Array) -> dict[str, Array]:
    """Each measure at each temperature, averaged over the cues."""
    states = states.T.reshape(-1, *cued.shape)
    overlaps = memories.overlaps(states, cued).mean(axis=1)
    return memories.own_measures(memory, states, cued) | {"overlap": overlaps}
