"""What `basins` and `phase_diagram` share: memories of a task's patterns, at several loads."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array, ShapeDtypeStruct

from jaxcap.compiling import memory
from jaxcap.compiling.programs import call
from jaxcap.compiling.snapshots import Snapshot
from jaxcap.core.fit import LEFT_OUT_OF_MEANS, has_broken_down, has_failed, warn_of_failures
from jaxcap.core.norms import unit_length
from jaxcap.core.precision import target
from jaxcap.core.random import seed_key
from jaxcap.core.task import DataModel, Task
from jaxcap.core.types import PyTree, is_traced, pytree, static
from jaxcap.engine.program import Program, Trial, over, trial_set
from jaxcap.engine.run import run
from jaxcap.experiments.experiment import Experiment, as_task
from jaxcap.experiments.grid import Point
from jaxcap.experiments.measures import measured, traced_measures, where_sound
from jaxcap.experiments.result import OverRules
from jaxcap.networks.couplings import as_builder, build, memory_rule
from jaxcap.networks.dynamics import stretch_of
from jaxcap.networks.modern import Dense
from jaxcap.networks.pairwise import Memory
from jaxcap.results.curves import Selection
from jaxcap.results.files import PathLike
from jaxcap.results.plotting import Axes
from jaxcap.rules._names import bind_all
from jaxcap.rules._rule import Rule
from jaxcap.theory.memory import sparse_capacity, sparse_retrieval

LINES = "#FF5A36"  # the colour of theory on a map


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MemoryResult(OverRules):
    """Its last two axes are the load and one of the experiment's own, which "status" lacks.

    Attributes:
        patterns: the numbers P, if those were given. They then name the load's axis.
    """

    patterns: np.ndarray | None = None

    def _grid_and_loads(self) -> dict[str, np.ndarray]:
        loads = {"alpha": self.alphas} if self.patterns is None else {"patterns": self.patterns}
        return self.grid | loads

    def _axes_of(self, name: str) -> list[str]:
        return list(self.axes)[: -1 if name == "status" else None]

    def _drawn_axes(self, x: str | None, y: str | None, at: Mapping[str, Any]) -> list[str]:
        """Those of the last two that have several values."""
        free = [axis for axis in list(self.axes)[-2:] if axis not in at]
        varying = [axis for axis in free if np.ptp(self.axes[axis])] or free[:1] or list(self.grid)
        if varying and not (x or y):
            return varying
        return super()._drawn_axes(x or list(self.axes)[-2], y, at)

    def _sparse(self, at: Selection) -> tuple[float, float] | None:
        """The coding level and threshold of a covariance memory whose theory is known."""
        rule, model = self._rule_at(at), self._white_model(at)
        if not (rule and model and rule.definition and rule.name == "covariance"):
            return None
        mean, given = model.input_mean, rule.options
        f = {"binary": (1 + mean) / 2, "sparse": mean, "gaussian": scipy.special.ndtr(mean)}[
            model.inputs
        ]
        if not (0 < f < 1 and np.isclose(given["coding_level"] or f, f)):
            return None
        return f, 0.5 - f if given["threshold"] is None else given["threshold"]

    def _white_model(self, at: Selection) -> DataModel | None:
        model = (task := self._task_at(at)) and task._model()
        return model if model and model.name == "random" and model.covariance is None else None

    def _loads(self, at: Selection, values: dict[str, Any]) -> np.ndarray:
        return values["alpha"] if self.patterns is None else values["patterns"] / self._n_at(at)

    def _theory(self, name: str, at: Selection, values: dict[str, Any]) -> np.ndarray | None:
        """That of a covariance memory, which holds where the last axis is zero."""
        if name != "overlap" or (numbers := self._sparse(at)) is None:
            return None
        axis, levels = list(self.axes.items())[-1]
        level = values[axis] if axis in values else levels[at[axis]]
        return np.where(
            level == 0, sparse_retrieval(self._loads(at, values), *numbers).overlap, np.nan
        )

    def _draw_map_theory(self, ax: Axes, name: str, drawn: list[str], at: Selection) -> bool:
        if drawn != list(self.axes)[-2:] or (numbers := self._sparse(at)) is None:
            return False
        load = sparse_capacity(*numbers) * (1 if self.patterns is None else self._n_at(at))
        ax.autoscale(False)
        ax.plot(load, 0, "^", color=LINES, label=f"capacity at the threshold {numbers[1]:.3g}")
        ax.legend(fontsize=7, loc="upper right")
        return True

    def _summary(self, own: str) -> str:
        sizes = [self._described_grid(), f"{self.alphas.shape[-1]} loads", own]
        return (
            f"{type(self).__name__} of {', '.join(self.rules)}: n = {self.n}, "
            f"{', '.join(filter(None, sizes))}, {self.trials} trials"
        )


R = TypeVar("R", bound=MemoryResult)


@pytree
class Memories:
    """One rule's memories on one task. Each load takes the first patterns of one set."""

    rule: Rule
    task: Task
    loads: np.ndarray
    measures: dict[str, Snapshot]  # the user's
    n: int = static()
    p: int = static()
    is_biased: bool = static()
    is_real: bool = static()  # whether the memory takes inputs of many values as they are
    has_matrix: bool = static()

    def at_each_load(
        self,
        keys: tuple[Array, Array],
        trial: Array,
        vectorize: bool,
        measure: Callable[[Memory, Array, Array], dict[str, Array]],
    ) -> dict[str, Array]:
        """`measure(memory, patterns, count)` at each load, given the seed's key and the rule's."""
        states, is_valid = call(_patterns, self, keys[0], trial)

        def one_load(rows: Array) -> dict[str, Array]:
            found, status = call(_memory, self, states, rows, keys[1], vectorize=vectorize)
            return where_sound(status, measure(found, states, rows)) | {"status": status}

        if is_traced(states):
            return over(vectorize, one_load, self.loads) | {"is_valid": is_valid}
        by_load = [one_load(rows) for rows in self.loads]
        return jax.tree.map(lambda *each: np.stack(each), *by_load) | {"is_valid": is_valid}

    def own_measures(self, memory: Memory, states: Array, cued: Array) -> dict[str, Array]:
        """The user's at each level, averaged over the cues, from states by level, cue and node."""
        dtype, couplings = jnp.result_type(float), getattr(memory, "couplings", None)

        def of_one(state: Array, pattern: Array) -> dict[str, Array]:
            state, pattern = (memory._shown(each.astype(dtype)) for each in (state, pattern))
            return measured(self.measures, state, pattern, couplings=couplings)

        values = jax.vmap(jax.vmap(of_one), (0, None))(states, cued)
        return {name: each.mean(axis=1, dtype=dtype) for name, each in values.items()}

    def overlaps(self, states: Array, patterns: Array) -> Array:
        """Along the last axis. If biased, the on and off nodes have half of the weight each."""
        overlaps = jnp.mean(states * patterns, axis=-1)
        if self.is_biased:
            sides = jnp.stack([patterns > 0, patterns < 0]).astype(states.dtype)
            weights = sides / jnp.maximum(sides.sum(axis=-1, keepdims=True), 1)
            total = jnp.sum(states * patterns * weights.sum(axis=0), axis=-1)
            overlaps = total / weights.sum(axis=(0, -1))
        if not self.is_real:
            return overlaps
        # A product with real patterns would be largest for the longest, and not for the right one.
        cosines = jnp.sum(unit_length(states) * unit_length(patterns), axis=-1)
        return jnp.where(jnp.all(jnp.abs(patterns) == 1), overlaps, cosines)


def _patterns(memories: Memories, key: Array, trial: Array) -> tuple[Array, Array]:
    (x, _, _), is_valid = trial_set(memories.task, key, trial, memories.n, memories.p)
    signs = jnp.where(x > 0, 1, -1).astype(x.dtype)
    if not memories.is_real:
        return signs, is_valid
    has_two_values = jnp.all((x == x.min()) | (x == x.max()))
    return jnp.where(has_two_values, signs, x), is_valid


def _memory(
    memories: Memories, states: Array, rows: Array, key: Array, vectorize: bool
) -> tuple[Memory, Array]:
    """That of the first `rows` patterns, and the status of its worst node."""
    mask = jnp.arange(len(states)) < rows
    if not (memories.has_matrix or memories.rule.facts.keeps_patterns):  # Hebb's rule
        return Dense(states * mask[:, None], 2), jnp.int32(0)
    found, statuses = build(memories.rule, states, mask, key, vectorize)
    return found, statuses[jnp.argmax(jnp.int32(has_failed(statuses)) + has_broken_down(statuses))]


class Work(NamedTuple):
    """`trial` gets its `Memories` and the `protocol`, and runs so many cues for so many steps."""

    trial: Trial
    protocol: PyTree
    cues: int
    steps: int


def memory_experiment(rules: Any, task: str | Task, own_axis: str, **shared: Any) -> Experiment:
    if (shared["alphas"] is None) == (shared["patterns"] is None):
        raise ValueError("give either alphas, which are loads P/N, or patterns, the numbers P")
    shared["axes"] = [own_axis, "patterns", "memory"]
    return Experiment.checked(bind_all(rules, named=as_builder), as_task(task), **shared)


def run_memories(
    experiment: Experiment,
    make_empty: Callable[..., R],
    work: Work,
    settings: dict[str, Any],
    trials: int,
    checkpoint: PathLike | None,
) -> R:
    grid, programs = experiment.grid, []
    with experiment.tracing():
        for rule in experiment.rules.values():
            points, places = grid.distinct(rule, experiment.task, own=True)
            distinct = [_program(experiment, rule, point, work) for point in points]
            programs.append([distinct[place] for place in places.flat])
    every = [program.parameters[0] for row in programs for program in row]
    first_rule = every[: len(programs[0])]
    traced = [[each.rule for each in every], [each.task for each in first_rule]]
    # Revision 2 balanced the overlaps of biased patterns, and 3 kept real patterns as they are.
    revision = max(3 if each.is_real else 1 + each.is_biased for each in every)
    settings = (
        experiment.settings([*traced, [each.measures for each in every]], revision) | settings
    )
    fields = experiment.fields() | {
        "rules": tuple(experiment.rules),
        "patterns": experiment.patterns,
    }
    empty = make_empty(arrays={}, settings=settings, **fields)

    def assemble(results: list[Any]) -> dict[str, np.ndarray]:
        return jax.tree.map(lambda *by_rule: np.stack(by_rule), *map(grid.stack, results))

    result = run(empty, programs, assemble, trials, checkpoint)
    warn_of_failures(result._failures(), LEFT_OUT_OF_MEANS)
    return result


def _program(experiment: Experiment, given: Rule, point: Point, work: Work) -> Program:
    grid, n, dtype = experiment.grid, experiment.n_at(point), experiment.dtype
    rule, task = grid.rule_at(given, point), grid.task_at(experiment.task, point)
    counts = experiment.counts(n)
    p, facts, model = int(counts.max()), rule.facts, task._model()
    # Hebb's fields are quicker from a few patterns than from their matrix.
    is_hebb = facts.sleep(rule.options) == 0 and not facts.makes_memory
    has_matrix = not (facts.keeps_patterns or (is_hebb and p <= n and not experiment.measures))
    numbers = n * (n * has_matrix + p)
    memory.check_trial(size := 4 * (numbers + n * work.cues))

    traced, state = memory_rule(rule, counts, n, dtype), ShapeDtypeStruct((n,), dtype)
    couplings = ShapeDtypeStruct((n, n), dtype) if has_matrix else None
    measures = traced_measures(experiment.measures, state, state, couplings=couplings)
    is_biased = model is None or bool(model.input_mean != 0)
    is_real = facts.has_real_states and (model is None or model.inputs == "gaussian")
    memories = Memories(
        traced, task._traced(n, p, dtype), counts, measures, n, p, is_biased, is_real, has_matrix
    )

    # A long trial runs in stretches from the host, so that Ctrl-C stops it.
    is_node_by_node = facts.keeps_patterns and not facts.has_real_states
    is_long = work.steps * len(counts) > 2 * stretch_of(n, numbers, work.cues, is_node_by_node)
    if is_long and target().is_cpu and len(target().devices) == 1:
        parameters = memories, work.protocol, work.trial, experiment.seed
        return Program(_from_the_host, parameters, on_host=True, host_bytes=8 * size)
    return Program(work.trial, (memories, work.protocol), experiment.seed)


def _from_the_host(parameters: tuple[Memories, PyTree, Trial, int], index: int) -> PyTree:
    memories, protocol, trial, seed = parameters
    return trial((memories, protocol), seed_key(seed), np.int32(index), False)
