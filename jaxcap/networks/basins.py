"""Basins of attraction: recall swept over the load and the cue's noise."""

import dataclasses
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.compiling import memory
from jaxcap.compiling.snapshots import own_code_digest, tracing_once
from jaxcap.core import random
from jaxcap.core.checks import as_numbers, as_seed, choice, step_count, whole_number
from jaxcap.core.precision import computing_in, float_dtype
from jaxcap.core.task import Task
from jaxcap.core.types import ArrayLike, Count, static
from jaxcap.engine.failures import LEFT_OUT_OF_MEANS, has_broken_down, has_failed, warn_of_failures
from jaxcap.engine.mapping import over
from jaxcap.engine.program import Program, trial_keys, trial_set
from jaxcap.engine.run import refuse_traced, run
from jaxcap.experiments.arguments import as_task, input_count, pattern_counts
from jaxcap.experiments.grid import Grid, Point
from jaxcap.experiments.settings import rule_settings, task_settings
from jaxcap.networks.couplings import couple, memory_rule
from jaxcap.networks.recall import IS_SYNCHRONOUS, relax
from jaxcap.results import curves, files, plotting
from jaxcap.results.result import Result
from jaxcap.rules._names import Rules, bind_all
from jaxcap.rules._padding import check_padding
from jaxcap.rules._rule import Rule

if TYPE_CHECKING:
    import matplotlib.figure

_NOISE = "share of the cue's bits flipped"
_RECALLED = 0.9  # the overlap from which a pattern counts as recalled


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Basins(Result):
    """How well each rule's memory recalls, with shape (rule, alpha, noise, trial).

    The axes of a grid come after the rule's. The measure "status" has no axis for the noise: it is
    that of a failed node of the memory, if there is one.

    >>> jaxcap.networks.basins("hebb", n=50, alphas=[0.04], noise=[0, 0.1], trials=3).recalled.shape
    (1, 1, 2, 3)
    """

    rules: tuple[str, ...]
    alphas: np.ndarray
    noise: np.ndarray
    n: int

    _KIND = "basins"
    _MEASURE = "recalled"
    _DECIDED_BY = ("n", "alphas", "noise", "rules")

    @property
    def axes(self) -> dict[str, np.ndarray]:
        """The values along "rule", each axis of the grid, "alpha" and "noise"."""
        return {
            "rule": np.array(self.rules),
            **self.grid,
            "alpha": self.alphas,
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
        """The share of the cues that end with an overlap of at least 0.9."""
        return self["recalled"]

    def plot(self, *, at: Mapping[str, Any] | None = None) -> "matplotlib.figure.Figure":
        """Draw the share recalled in a new pyplot figure, with a map for each rule and grid point.

        With a single load or level of noise it draws curves instead. `at` gives one value for any
        other axis, as in `{"rule": "hebb"}`.
        """
        from matplotlib import pyplot

        if min(len(np.unique(self.alphas)), len(np.unique(self.noise))) == 1:
            x = "alpha" if len(np.unique(self.noise)) == 1 else "noise"
            ax = curves.draw(self, "recalled", False, None, x, None, at)
            ax.set_xlabel(plotting.LOAD if x == "alpha" else _NOISE)
            return pyplot.gcf()
        panels, _ = curves.selections(self.axes, ["alpha", "noise"], at)
        columns = len(panels) if len(panels) <= 4 else math.ceil(len(panels) ** 0.5)
        rows = math.ceil(len(panels) / columns)
        figure = pyplot.figure(figsize=(3.2 * columns + 1.2, 3.4 * rows), layout="constrained")
        for place, panel in enumerate(panels):
            ax = figure.add_subplot(rows, columns, place + 1)
            mesh = curves.heat_map(self, "recalled", ax, "alpha", "noise", panel)
            mesh.set_clim(0, 1)
            ax.set_ylabel("" if place % columns else _NOISE)
        figure.colorbar(mesh, ax=figure.axes, label=plotting.measure_label("recalled"))
        return figure

    def _axes_of(self, name: str) -> list[str]:
        return [axis for axis in self.axes if (name, axis) != ("status", "noise")]

    def _has_broken_down(self, name: str) -> np.ndarray:
        if name == "status" or "status" not in self:
            return super()._has_broken_down(name)
        return np.broadcast_to(has_broken_down(self["status"])[..., None, :], self[name].shape)

    def __repr__(self) -> str:
        grid = "".join(f"{len(values)} values of {name}, " for name, values in self.grid.items())
        return (
            f"Basins of {', '.join(self.rules)}: n = {self.n}, {grid}{len(self.alphas)} loads, "
            f"{len(self.noise)} levels of noise, {self.trials} trials"
        )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Memories:
    """One rule's memories on one task, at every load and level of noise."""

    rule: Rule
    task: Task
    loads: np.ndarray
    noise: np.ndarray
    max_steps: Count
    n: int = static()
    p: int = static()
    cues: int = static()
    is_synchronous: bool = static()
    is_biased: bool = static()


def basins(
    rules: Rules,
    *,
    n: int | None = None,
    alphas: ArrayLike,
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
        rules, n, alphas, trials, seed, checkpoint: as in `sweep`.
        noise: the levels of noise. Each bit of a cue is flipped with that probability.
        cues: how many stored patterns each memory is cued with, at each level.
        task: as in `sweep`. The patterns are its inputs, +1 where positive.
        dynamics, max_steps: as in `recall`.
        grid: `{option: values}` for numeric options of the rules or the task, as in `sweep`.

    Returns:
        A `Basins`, with the `overlap` reached and the share `recalled`.

    >>> result = jaxcap.networks.basins("hebb", n=50, alphas=[0.04], noise=[0, 0.1], trials=3)
    >>> float(result.overlap.mean())
    1.0
    """
    by_label, task, dtype = bind_all(rules), as_task(task), float_dtype(None)
    n = input_count(n, task)
    loads = np.array(pattern_counts(alphas, n))
    task._check_size(n, p := int(loads.max()))
    levels = np.ravel(np.asarray(as_numbers("noise", noise), float))
    if not (levels.size and np.all((levels >= 0) & (levels <= 1))):
        raise ValueError(f"noise must hold probabilities, from 0 to 1, not {noise!r}")
    cues, max_steps = whole_number("cues", cues), step_count("max_steps", max_steps)
    is_synchronous = choice("dynamics", dynamics, IS_SYNCHRONOUS)
    seed, axes = as_seed(seed), Grid.checked(grid, by_label.values(), task, taken=["noise"])
    memory.check_trial(4.0 * n * (n + p + cues * len(levels)))

    def program(rule: Rule, point: Point) -> Program:
        traced = (
            memory_rule(axes.rule_at(rule, point), p, n, dtype),
            axes.task_at(task, point)._traced(n, p, dtype),
        )
        check_padding(axes.rule_at(rule, point), traced[0], int(loads.min()), p, n - 1, dtype)
        model = axes.task_at(task, point)._model()
        is_biased = model is None or bool(model.input_mean != 0)
        memories = _Memories(
            *traced, loads, levels, max_steps, n, p, cues, is_synchronous, is_biased
        )
        return Program(_run_trial, memories, seed)

    programs = []
    with computing_in(dtype), random.released_streams(), tracing_once():
        for rule in by_label.values():
            points, places = axes.distinct(rule, task)
            distinct = [program(rule, point) for point in points]
            programs.append([distinct[place] for place in places.flat])
    traced = [
        [each.parameters.rule for row in programs for each in row],
        [each.parameters.task for each in programs[0]],
    ]
    refuse_traced(traced)

    first = (0,) * len(axes.shape)
    settings = {
        "rules": [rule_settings(axes.rule_at(rule, first)) for rule in by_label.values()],
        **{"task": task_settings(task), "seed": seed, "cues": cues, "dynamics": dynamics},
        **{"max_steps": max_steps, "dtype": dtype.name},
        **{"grid": axes.meanings, "program": own_code_digest(traced)},
    }
    if any(each.parameters.is_biased for each in programs[0]):
        settings["overlap"] = "balanced"
    empty = Basins(
        rules=tuple(by_label),
        alphas=loads / n,
        noise=levels,
        n=n,
        arrays={},
        settings=settings,
        grid=axes.values,
    )

    def assemble(results: list[Any]) -> dict[str, np.ndarray]:
        return jax.tree.map(lambda *by_rule: np.stack(by_rule), *map(axes.stack, results))

    result = run(empty, programs, assemble, trials, checkpoint)
    warn_of_failures(dict(zip(by_label, result["status"], strict=True)), LEFT_OUT_OF_MEANS)
    return result


def _run_trial(plan: _Memories, key: Array, trial: Array, vectorize: bool) -> dict[str, Array]:
    sample, is_valid = trial_set(plan.task, key, trial, plan.n, plan.p)
    rule_key, noise_key, order_key = jax.random.split(trial_keys(key, trial)[1], 3)
    states = jnp.where(sample.x > 0, 1, -1).astype(sample.x.dtype)
    is_flipped = random.coin(noise_key, (plan.cues, plan.n), plan.noise[:, None, None])

    def one_memory(rows: Array) -> dict[str, Array]:
        couplings, statuses = couple(
            plan.rule, states, jnp.arange(plan.p) < rows, rule_key, vectorize
        )
        cued = states[jnp.arange(plan.cues) % rows]
        cues = jnp.where(is_flipped, -cued, cued).reshape(-1, plan.n)
        ends = relax(couplings, cues, order_key, plan.max_steps, is_synchronous=plan.is_synchronous)
        agreements = ends.states.reshape(is_flipped.shape) * cued
        overlaps = _balanced(agreements, cued) if plan.is_biased else agreements.mean(axis=-1)
        status = statuses[jnp.argmax(jnp.int32(has_failed(statuses)) + has_broken_down(statuses))]
        recalled = jnp.mean(overlaps >= _RECALLED, axis=-1, dtype=states.dtype)
        return {
            "overlap": jnp.where(has_broken_down(status), jnp.nan, overlaps.mean(axis=-1)),
            "recalled": jnp.where(has_broken_down(status), jnp.nan, recalled),
            "status": status,
        }

    return over(vectorize, one_memory, plan.loads) | {"is_valid": is_valid}


def _balanced(agreements: Array, patterns: Array) -> Array:
    """The mean of the overlaps on a pattern's on nodes and on its off nodes, if it has both."""
    sides = jnp.stack([patterns > 0, patterns < 0])[:, None]
    means = jnp.sum(agreements * sides, axis=-1) / jnp.maximum(sides.sum(axis=-1), 1)
    return (means.sum(axis=0) / sides.any(axis=-1).sum(axis=0)).astype(agreements.dtype)
