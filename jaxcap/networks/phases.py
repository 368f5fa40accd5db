"""The phase diagram: the retrieval overlap over load and temperature."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxcap.core.checks import choice, whole_number
from jaxcap.core.task import Task
from jaxcap.core.types import ArrayLike, static
from jaxcap.engine.program import trial_keys
from jaxcap.experiments.grid import Grid
from jaxcap.networks.dynamics import IS_SYNCHRONOUS, Dynamics, evolve
from jaxcap.networks.experiment import Memories, MemoryResult, Setup, Work
from jaxcap.networks.memories.base import Memory
from jaxcap.results import curves, plotting
from jaxcap.results.files import PathLike
from jaxcap.rules._names import Rules
from jaxcap.theory._tools import zero_or_above
from jaxcap.theory.memory import hebb

if TYPE_CHECKING:
    import matplotlib.figure
    from matplotlib.axes import Axes

_TEMPERATURE = "temperature $T$"
_LINES = "#FF5A36"


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PhaseDiagram(MemoryResult):
    """`result["overlap"]` has shape (memory, alpha, temperature, trial).

    The axes of a grid come after the memory's. "status" is as in `Basins`.

    Attributes:
        rules: the memories' labels.
        alphas: the realised loads P/N.
        patterns: the numbers P, if those were given. They then name the axis.
        temperatures: as they were given.
        n: the number of nodes.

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
        loads = self._load_axis()
        return {
            "memory": np.array(self.rules),
            **self.grid,
            **loads,
            "temperature": self.temperatures,
        }

    def plot(
        self, *, theory: bool = True, at: Mapping[str, Any] | None = None
    ) -> "matplotlib.figure.Figure":
        """Draw the mean overlap in a new pyplot figure, with a map for each memory and grid point.

        With a single load or temperature, or one that `at` picks, it draws curves instead.

        Args:
            theory: add the replica-symmetric lines, for the memories that have them: Hebb's rule,
                the dreaming kernel and the Feature Matrix, on unbiased random patterns.
            at: one value for any other axis, as in `{"memory": "hebb"}`.

        Returns:
            The figure.
        """
        from matplotlib import pyplot

        if x := self._curve_axis(at):
            ax = self._draw_curves("overlap", x, _TEMPERATURE, at)
            if theory:
                self._draw_overlaps(ax, x, at)
            return pyplot.gcf()
        for ax, panel in self._draw_maps("overlap", _TEMPERATURE, at):
            ax.set_ylim(bottom=max(ax.get_ylim()[0], 0))
            if theory and (sleep := self._sleep(panel)) is not None:
                self._draw_lines(ax, sleep, self._most_load(panel))
        return pyplot.gcf()

    def _draw_lines(self, ax: "Axes", sleep: float, most_load: float) -> None:
        temperatures = np.linspace(0, 1, 21 if sleep else 41)
        ends = np.minimum(hebb.capacity(temperatures, sleep), most_load)
        lines = [("retrieval ends", "-", ends, temperatures)]
        if not sleep:
            first_order = np.array([hebb.first_order_load(each) for each in temperatures])
            roots = np.linspace(0, 1.5 * self.alphas.max() ** 0.5, 40)
            lines += [("first-order line", "--", first_order, temperatures)]
            lines += [("spin-glass line", ":", roots**2, 1 + roots)] * bool(ax.get_ylim()[1] > 1)
        ax.autoscale(False)
        for label, dash, loads, heights in lines:
            ax.plot(
                loads * (1 if self.patterns is None else self.n),
                heights,
                dash,
                color=_LINES,
                label=label,
            )
        ax.legend(fontsize=7, loc="center right")

    def _sleep(self, at: Mapping[str, Any]) -> float | None:
        """That of the dreaming kernel which this memory is, if it is one."""
        rule, task = self.settings["rules"][at["memory"]], dict(self.settings["task"])
        options = dict(rule["options"])
        for axis in Grid.of(self).axes:
            (task if axis.owner == "task" else options)[axis.option] = axis.values[at[axis.name]]
        is_unbiased = task["name"] == "random" and task["input_mean"] == 0
        if not (rule["built_in"] and is_unbiased and "covariance" not in task):
            return None
        sleeps = {"hebb": 0, "dreaming": options.get("sleep"), "feature_matrix": hebb.ENDLESS_SLEEP}
        return (sleeps | {"dense": 0 if options.get("degree") == 2 else None}).get(rule["name"])

    def _most_load(self, at: Mapping[str, Any]) -> float:
        """N patterns span all the nodes, and the theory of the projector ends there."""
        return 1 if self.settings["rules"][at["memory"]]["name"] == "feature_matrix" else np.inf

    def _draw_overlaps(self, ax: "Axes", x: str, at: Mapping[str, Any] | None) -> None:
        positions, load = (
            np.linspace(self.axes[x].min(), self.axes[x].max(), 60),
            list(self.axes)[-2],
        )
        cases, label = curves.selections(self.axes, [x], at)[0], "theory"
        for case, markers in zip(cases, ax.containers, strict=True):
            if (sleep := self._sleep(case)) is None:
                continue
            values = {
                k: positions if k == x else self.axes[k][case[k]] for k in (load, "temperature")
            }
            alphas = values[load] / (1 if self.patterns is None else self.n)
            overlaps = hebb.retrieval(alphas, values["temperature"], sleep).overlap
            overlaps = np.where(alphas < self._most_load(case), overlaps, np.nan)
            ax.plot(positions, overlaps, color=markers[0].get_color(), lw=1, label=label)
            label = ""
        plotting.finish(ax, ax.get_xlabel(), ax.get_ylabel())

    def __repr__(self) -> str:
        return self._summary(f"{len(self.temperatures)} temperatures")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Protocol:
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

    Returns:
        A `PhaseDiagram`.

    >>> phases = jaxcap.networks.phase_diagram("hebb", n=500, alphas=[0.02], temperatures=[0, 0.6])
    >>> phases.mean("overlap").round(1)
    array([[[1. , 0.9]]])

    References:
        Amit, Gutfreund and Sompolinsky, Ann. Phys. 173, 30 (1987).
    """
    setup = Setup.checked(memories, n, alphas, patterns, task, seed, grid, "temperature")
    levels = np.ravel(zero_or_above("temperatures", temperatures))
    if not levels.size:
        raise ValueError("temperatures is empty")
    sweeps, cues = whole_number("sweeps", sweeps), whole_number("cues", cues)
    protocol = _Protocol(levels, sweeps, cues, choice("dynamics", dynamics, IS_SYNCHRONOUS))
    settings = {"sweeps": sweeps, "cues": cues, "dynamics": dynamics}
    empty = functools.partial(PhaseDiagram, temperatures=levels)
    work = Work(_run_trial, protocol, cues * len(levels), sweeps)
    return setup.run(empty, work, settings, trials, checkpoint)


def _run_trial(
    plan: tuple[Memories, _Protocol], key: Array, trial: Array, vectorize: bool
) -> dict[str, Array]:
    memories, protocol = plan
    rule_key, _, dynamics_key = jax.random.split(trial_keys(key, trial)[1], 3)
    levels = jnp.asarray(protocol.temperatures)

    def measure(memory: Memory, patterns: Array, count: Array) -> dict[str, Array]:
        # Thermal noise is far above the rounding of float32, which is twice as fast.
        narrow = jax.tree.map(
            lambda a: (
                a.astype(jnp.float32)
                if jnp.result_type(a) == patterns.dtype and isinstance(a, Array)
                else a
            ),
            memory,
        )
        cued = patterns[jnp.arange(protocol.cues) % count].astype(jnp.float32)
        cues, record = jnp.tile(cued, (len(levels), 1)).T, Partial(_overlaps, memories, cued)
        dynamics = Dynamics(narrow, dynamics_key, levels, record)
        _, records = evolve(dynamics, cues, protocol.sweeps, protocol.is_synchronous)
        return {"overlap": records[protocol.sweeps // 2 + 1 :].mean(axis=0, dtype=patterns.dtype)}

    return memories.measured((key, rule_key), trial, vectorize, measure)


def _overlaps(memories: Memories, cued: Array, states: Array) -> Array:
    """At each temperature, averaged over the cues."""
    return memories.overlaps(states.T.reshape(-1, *cued.shape), cued).mean(axis=1)
