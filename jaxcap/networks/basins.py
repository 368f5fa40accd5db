"""Basins of attraction: recall swept over the load and the cue's noise."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap import files, plotting
from jaxcap.core import random
from jaxcap.core.checks import (
    as_numbers,
    as_seed,
    choice,
    step_count,
    whole_number,
)
from jaxcap.core.precision import computing_in, float_dtype, full_precision
from jaxcap.core.task import Task, check_draws, static
from jaxcap.core.tracing import own_code_digest
from jaxcap.core.types import ArrayLike, Count
from jaxcap.engine.experiment import Experiment, Program, trial_keys
from jaxcap.engine.failures import has_failed, warn_of_failures
from jaxcap.engine.mapping import Alike, grouped, map_groups, over
from jaxcap.engine.run import refuse_traced, run
from jaxcap.networks.memory import couple, memory_rule
from jaxcap.networks.recall import IS_SYNCHRONOUS, relax
from jaxcap.rules._binding import Rules, TracedRule, labelled
from jaxcap.rules._settings import rule_identity, rule_settings
from jaxcap.sweeps.arguments import as_task, input_count, pattern_counts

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
    _status: np.ndarray | None = None  # of each memory: that of a failed node, if there is one

    _KIND: ClassVar[str] = "basins"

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
            ax.set(title=plotting.plain(label), xlabel=plotting.LOAD)
        axes[0].set(ylabel="share of the cue's bits flipped")
        figure.colorbar(mesh, ax=axes, label="share recalled")
        return figure

    def save(self, path: files.PathLike) -> None:
        """Write an `.npz` file that `jaxcap.load` opens."""
        files.write(path, self._KIND, {name.lstrip("_"): v for name, v in vars(self).items()})

    @classmethod
    def _from_saved(cls, content: dict[str, Any]) -> "Basins":
        rules, status = tuple(content.pop("rules")), content.pop("status", None)
        return cls(rules=rules, _status=status, **content)

    def _identity(self) -> dict[str, Any]:
        if self._status is None:
            raise ValueError("it is of format 1, which kept too little to resume from")
        axes = {"n": self.n, "alphas": self.alphas, "noise": self.noise, "labels": self.rules}
        return axes | self.settings | {"rules": list(map(rule_identity, self.settings["rules"]))}

    def _trial_arrays(self) -> dict[str, Any]:
        return {"overlap": self.overlap, "recalled": self.recalled, "_status": self._status}

    def _with_trials(self, arrays: dict[str, Any]) -> "Basins":
        return dataclasses.replace(self, **arrays)

    def __repr__(self) -> str:
        _, loads, levels, trials = self.overlap.shape
        return (
            f"Basins of {', '.join(self.rules)}: n = {self.n}, {loads} loads, "
            f"{levels} levels of noise, {trials} trials"
        )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Plan:
    rules: tuple[Alike, ...]
    task: Task
    loads: np.ndarray
    noise: np.ndarray
    max_steps: Count
    n: int = static()
    p: int = static()
    cues: int = static()
    is_synchronous: bool = static()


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
) -> Basins:
    """Store, cue and recall at every load and level of noise, in one compiled program.

    Args:
        rules, n, alphas, trials, seed, checkpoint: as in `sweep`.
        noise: the levels of noise. Each bit of a cue is flipped with that probability.
        cues: how many stored patterns each memory is cued with, at each level.
        task: as in `sweep`. The patterns are its inputs, +1 where positive.
        dynamics, max_steps: as in `recall`.

    Returns:
        A `Basins`, with the `overlap` reached and the share `recalled`.

    >>> result = jaxcap.networks.basins("hebb", n=50, alphas=[0.04], noise=[0, 0.1], trials=3)
    >>> float(result.overlap.mean())
    1.0
    """
    by_label, task, dtype = labelled(rules), as_task(task), float_dtype(None)
    n = input_count(n, task)
    loads = np.array(pattern_counts(alphas, n))
    task._check_size(n, p := int(loads.max()))
    levels = np.ravel(np.asarray(as_numbers("noise", noise), float))
    if not (levels.size and np.all((levels >= 0) & (levels <= 1))):
        raise ValueError(f"noise must hold probabilities, from 0 to 1, not {noise!r}")
    cues, max_steps = whole_number("cues", cues), step_count("max_steps", max_steps)
    is_synchronous = choice("dynamics", dynamics, IS_SYNCHRONOUS)
    seed = as_seed(seed)

    with computing_in(dtype), random.released_streams():
        traced = [memory_rule(rule, p, n, dtype) for rule in by_label.values()]
        traced_task = task._traced(n, p, dtype)
        groups, places = grouped(traced)
    refuse_traced(traced, traced_task)
    settings = {
        **{"rules": list(map(rule_settings, by_label.values())), "task": task._settings()},
        **{"seed": seed, "cues": cues, "dynamics": dynamics, "max_steps": max_steps},
        **{"dtype": dtype.name, "program": own_code_digest((traced, traced_task))},
    }

    def assemble(results: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        check_draws(results.pop("is_valid"))
        return {name: values[places] for name, values in results.items()}

    none = np.empty(0)
    blank = Basins(tuple(by_label), loads / n, levels, n, none, none, settings, none)
    plan = _Plan(groups, traced_task, loads, levels, max_steps, n, p, cues, is_synchronous)
    least_bytes = 4.0 * n * (n + p + cues * len(levels))
    experiment = Experiment([Program(_run_trial, plan, seed)], dtype, assemble, blank, least_bytes)
    arrays = run(experiment, trials, checkpoint)
    warn_of_failures(dict(zip(by_label, arrays["_status"], strict=True)), "means include them")
    return blank._with_trials(arrays)


@full_precision
def _run_trial(plan: _Plan, key: Array, trial: Array, vectorize: bool) -> dict[str, Array]:
    (pattern_key, own_key), dtype = trial_keys(key, trial), jnp.result_type(float)
    rule_key, noise_key, order_key = jax.random.split(own_key, 3)
    drawn = plan.task._draw(pattern_key, plan.n, plan.p, dtype)
    states = jnp.where(drawn.sample.x > 0, 1, -1).astype(dtype)
    is_flipped = random.coin(noise_key, (plan.cues, plan.n), plan.noise[:, None, None])

    def one_memory(rule: TracedRule, rows: Array) -> dict[str, Array]:
        mask = jnp.arange(plan.p) < rows
        couplings, statuses = couple(rule, states, mask, rule_key, vectorize=vectorize)
        cued = states[jnp.arange(plan.cues) % rows]
        cues = jnp.where(is_flipped, -cued, cued).reshape(-1, plan.n)
        ends = relax(couplings, cues, order_key, plan.max_steps, is_synchronous=plan.is_synchronous)
        overlaps = jnp.mean(ends.states.reshape(is_flipped.shape) * cued, axis=-1)
        return {
            "overlap": overlaps.mean(axis=-1),
            "recalled": jnp.mean(overlaps >= _RECALLED, axis=-1, dtype=dtype),
            "_status": statuses[jnp.argmax(has_failed(statuses))],
        }

    def all_loads(rule: TracedRule) -> dict[str, Array]:
        return over(vectorize, functools.partial(one_memory, rule), plan.loads)

    return map_groups(plan.rules, all_loads, vectorize) | {"is_valid": jnp.asarray(drawn.is_valid)}
