"""Basins of attraction: recall swept over the load and the cue's noise."""

import dataclasses
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.core import random
from jaxcap.core.checks import as_numbers, choice, seed_key, step_count, whole_number
from jaxcap.core.linalg import full_precision
from jaxcap.core.precision import float_dtype
from jaxcap.core.task import static
from jaxcap.engine import files, style
from jaxcap.engine.batching import run_trials
from jaxcap.engine.binding import labelled, rule_settings
from jaxcap.engine.budget import check_memory
from jaxcap.engine.plan import Plan, make_plan
from jaxcap.engine.program import each_rule, over, trial_keys
from jaxcap.engine.result import Sweep, warn_of_failures
from jaxcap.networks.memory import bind_for_memory, couple, memory_bytes
from jaxcap.networks.recall import IS_SYNCHRONOUS, relax

if TYPE_CHECKING:
    import matplotlib.figure

_RECALLED = 0.9  # the overlap from which a pattern counts as recalled


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Basins:
    """How well each rule's memory recalls. Both arrays have shape (rule, alpha, noise, trial).

    Attributes:
        overlap: between the final state and the cued pattern, averaged over the cues.
        recalled: the share of the cues that end with an overlap of at least 0.9.

    >>> jaxcap.networks.basins("hebb", n=50, alphas=[0.04], noise=[0, 0.1], trials=3).recalled.shape
    (1, 1, 2, 3)
    """

    rules: tuple[str, ...]
    alphas: np.ndarray
    noise: np.ndarray
    n: int
    overlap: np.ndarray
    recalled: np.ndarray
    settings: dict[str, Any]

    def plot(self) -> "matplotlib.figure.Figure":
        """One map per rule of the share recalled, in a new pyplot figure."""
        from matplotlib import pyplot

        count = len(self.rules)
        figure = pyplot.figure(figsize=(3.2 * count + 1.2, 3.4), layout="constrained")
        axes = figure.subplots(1, count, sharey=True, squeeze=False)[0]
        (alphas, columns), (noise, rows) = (
            np.unique(a, return_index=True) for a in (self.alphas, self.noise)
        )
        for ax, label, shares in zip(axes, self.rules, self.recalled.mean(axis=-1), strict=True):
            mesh = ax.pcolormesh(alphas, noise, shares[columns][:, rows].T, vmin=0, vmax=1)
            ax.set(title=style.plain(label), xlabel=style.LOAD)
        axes[0].set(ylabel="share of the cue's bits flipped")
        figure.colorbar(mesh, ax=axes, label="share recalled")
        return figure

    def save(self, path: files.PathLike) -> None:
        """Write an `.npz` file that `jaxcap.load` opens."""
        files.write(path, "basins", vars(self))

    @classmethod
    def _from_saved(cls, content: dict[str, Any]) -> "Basins":
        return cls(rules=tuple(content.pop("rules")), **content)

    def __repr__(self) -> str:
        _, loads, levels, trials = self.overlap.shape
        return (
            f"Basins of {', '.join(self.rules)}: n = {self.n}, {loads} loads, "
            f"{levels} levels of noise, {trials} trials"
        )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Experiment:
    plan: Plan
    noise: np.ndarray
    max_steps: Any
    cues: int = static()
    is_synchronous: bool = static()


def basins(
    rules: Any,
    *,
    n: int | None = None,
    alphas: Any,
    noise: Any = (0.0, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4),
    trials: int = 20,
    cues: int = 8,
    task: Any = "random",
    seed: int = 0,
    dynamics: str = "asynchronous",
    max_steps: int = 100,
) -> Basins:
    """Store, cue and recall at every load and level of noise, in one compiled program.

    `rules`, `n`, `alphas`, `trials` and `seed` are as in `sweep`, and `dynamics` and `max_steps` as
    in `recall`. The patterns are the task's inputs, +1 where positive. Each memory gets `cues`
    stored patterns per level, with each bit flipped with probability `noise`.

    >>> result = jaxcap.networks.basins("hebb", n=50, alphas=[0.04], noise=[0, 0.1], trials=3)
    >>> float(result.overlap.mean())
    1.0
    """
    by_label = labelled(rules)
    for rule in by_label.values():
        bind_for_memory(rule)
    plan = make_plan(by_label, n, alphas, task, True, float_dtype(None), None)
    levels = np.ravel(np.asarray(as_numbers("noise", noise), float))
    if not (levels.size and np.all((levels >= 0) & (levels <= 1))):
        raise ValueError(f"noise must hold probabilities, from 0 to 1, not {noise!r}")
    trials, cues = whole_number("trials", trials), whole_number("cues", cues)
    is_synchronous = choice("dynamics", dynamics, IS_SYNCHRONOUS)
    experiment = _Experiment(plan, levels, step_count("max_steps", max_steps), cues, is_synchronous)
    trial_bytes = memory_bytes(max(plan.loads) + cues * len(levels), plan.n)
    check_memory(trial_bytes, 24.0 * len(by_label) * len(plan.loads) * len(levels) * trials)
    arrays = run_trials(
        _run_trial, experiment, seed_key(seed), np.arange(trials), plan.dtype, trial_bytes
    )

    labels, loads = tuple(by_label), np.array(plan.loads) / plan.n
    warn_of_failures(Sweep(labels, loads, plan.n, {"status": arrays.pop("status")}, {}))
    settings = {
        **{"rules": list(map(rule_settings, by_label.values())), "task": plan.task._settings()},
        **{"seed": int(seed), "cues": cues, "dynamics": dynamics, "max_steps": max_steps},
    }
    return Basins(labels, loads, levels, plan.n, settings=settings, **arrays)


@full_precision
def _run_trial(
    experiment: _Experiment, key: Array, trial: Array, vectorize: bool
) -> dict[str, Array]:
    plan, (pattern_key, own_key) = experiment.plan, trial_keys(key, trial)
    rule_key, noise_key, order_key = jax.random.split(own_key, 3)
    inputs = plan.task._draw(pattern_key, plan.n, max(plan.loads), plan.dtype).sample.x
    states = jnp.where(inputs > 0, 1, -1).astype(plan.dtype)
    is_flipped = random.coin(noise_key, (experiment.cues, plan.n), experiment.noise[:, None, None])

    def one_memory(rule: Any, rows: Array) -> dict[str, Array]:
        couplings, statuses = couple(
            rule, states, jnp.arange(len(states)) < rows, rule_key, vectorize
        )
        cued = states[jnp.arange(experiment.cues) % rows]
        cues = jnp.where(is_flipped, -cued, cued).reshape(-1, plan.n)
        ends = relax(couplings, cues, order_key, experiment.max_steps, experiment.is_synchronous)
        overlaps = jnp.mean(ends.states.reshape(is_flipped.shape) * cued, axis=-1)
        return {
            "overlap": overlaps.mean(axis=-1),
            "recalled": jnp.mean(overlaps >= _RECALLED, axis=-1, dtype=plan.dtype),
            "status": statuses.max(),
        }

    loads = np.array(plan.loads, np.int32)
    return each_rule(
        lambda rule: over(vectorize, lambda rows: one_memory(rule, rows), loads), plan.rules
    )
