"""What `basins` and `phase_diagram` share: memories of a task's patterns, at several loads."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap import rules as built_in
from jaxcap.compiling import memory
from jaxcap.compiling.programs import call
from jaxcap.compiling.snapshots import own_code_digest, tracing_once
from jaxcap.core.checks import as_numbers, as_seed, is_traced, whole_number
from jaxcap.core.norms import unit_length
from jaxcap.core.precision import computing_in, float_dtype
from jaxcap.core.random import released_streams
from jaxcap.core.target import target
from jaxcap.core.task import Task
from jaxcap.core.types import ArrayLike, PyTree, static
from jaxcap.engine.failures import LEFT_OUT_OF_MEANS, has_broken_down, has_failed, warn_of_failures
from jaxcap.engine.mapping import over
from jaxcap.engine.program import Program, Trial, trial_set
from jaxcap.engine.run import refuse_traced, run
from jaxcap.experiments.arguments import as_task, input_count, pattern_counts
from jaxcap.experiments.grid import Grid, Point
from jaxcap.experiments.settings import rule_settings, task_settings
from jaxcap.networks.couplings import as_builder
from jaxcap.networks.dynamics import stretch_of
from jaxcap.networks.memories.base import Memory
from jaxcap.networks.memories.polynomial import Dense
from jaxcap.networks.recipes import RECIPES, build, memory_rule
from jaxcap.results import curves, plotting
from jaxcap.results.files import PathLike
from jaxcap.results.result import Result
from jaxcap.rules._definition import DEFINITIONS
from jaxcap.rules._names import Rules, bind_all
from jaxcap.rules._padding import check_padding
from jaxcap.rules._rule import Rule

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MemoryResult(Result):
    """Its last two axes are the load and one of the experiment's own, which "status" lacks."""

    rules: tuple[str, ...]
    alphas: np.ndarray
    n: int
    patterns: np.ndarray | None = None

    def _load_axis(self) -> dict[str, np.ndarray]:
        return {"alpha": self.alphas} if self.patterns is None else {"patterns": self.patterns}

    def _axes_of(self, name: str) -> list[str]:
        return list(self.axes)[: -1 if name == "status" else None]

    def _has_broken_down(self, name: str) -> np.ndarray:
        if name == "status" or "status" not in self:
            return super()._has_broken_down(name)
        return np.broadcast_to(has_broken_down(self["status"])[..., None, :], self[name].shape)

    def _curve_axis(self, at: Mapping[str, Any] | None) -> str | None:
        """The one of the last two axes that has several values, or None if both have."""
        load, own = list(self.axes)[-2:]
        varying = [
            k for k in (load, own) if len(np.unique(self.axes[k])) > 1 and k not in (at or {})
        ]
        return (
            None if len(varying) == 2 else next(iter(varying), own if load in (at or {}) else load)
        )

    def _draw_curves(
        self, name: str, x: str, own_label: str, at: Mapping[str, Any] | None
    ) -> "Axes":
        ax = curves.draw(self, name, False, None, x, None, at)
        if x == list(self.axes)[-1]:
            ax.set_xlabel(own_label)
        return ax

    def _draw_maps(
        self, name: str, y_label: str, at: Mapping[str, Any] | None
    ) -> "list[tuple[Axes, dict[str, Any]]]":
        """A heat map for each memory and grid point, in a new figure."""
        from matplotlib import pyplot

        drawn = list(self.axes)[-2:]
        panels, _ = curves.selections(self.axes, drawn, at)
        columns = len(panels) if len(panels) <= 4 else math.ceil(len(panels) ** 0.5)
        rows = math.ceil(len(panels) / columns)
        figure = pyplot.figure(figsize=(3.4 * columns + 1.4, 3.6 * rows), layout="constrained")
        axes = [figure.add_subplot(rows, columns, place + 1) for place in range(len(panels))]
        for place, (ax, panel) in enumerate(zip(axes, panels, strict=True)):
            mesh = curves.heat_map(self, name, ax, drawn[0], drawn[1], panel)
            mesh.set_clim(0, 1)
            ax.set_ylabel("" if place % columns else y_label)
        figure.colorbar(mesh, ax=axes, label=plotting.measure_label(name))
        return list(zip(axes, panels, strict=True))

    def _summary(self, own: str) -> str:
        grid = "".join(f"{len(values)} values of {name}, " for name, values in self.grid.items())
        return (
            f"{type(self).__name__} of {', '.join(self.rules)}: n = {self.n}, {grid}"
            f"{len(self.alphas)} loads, {own}, {self.trials} trials"
        )


R = TypeVar("R", bound=MemoryResult)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Memories:
    """One rule's memories on one task. Each load takes the first patterns of one set."""

    rule: Rule
    task: Task
    loads: np.ndarray
    n: int = static()
    p: int = static()
    is_biased: bool = static()
    is_real: bool = static()  # whether the memory takes inputs of many values as they are

    def measured(
        self,
        keys: tuple[Array, Array],
        trial: Array,
        vectorize: bool,
        measure: Callable[[Memory, Array, Array], dict[str, Array]],
    ) -> dict[str, Array]:
        """`measure(memory, patterns, count)` at each load, given the seed's key and the rule's."""
        states, is_valid = call(_patterns, self, keys[0], trial)

        def one_load(rows: Array) -> dict[str, Array]:
            found, status = call(_memory, self.rule, states, rows, keys[1], vectorize=vectorize)
            results = measure(found, states, rows)
            return {
                k: jnp.where(has_broken_down(status), jnp.nan, v) for k, v in results.items()
            } | {"status": status}

        if is_traced(states):
            return over(vectorize, one_load, self.loads) | {"is_valid": is_valid}
        by_load = [one_load(rows) for rows in self.loads]
        return jax.tree.map(lambda *each: np.stack(each), *by_load) | {"is_valid": is_valid}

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
    rule: Rule, states: Array, rows: Array, key: Array, vectorize: bool
) -> tuple[Memory, Array]:
    """That of the first `rows` patterns, and the status of its worst node."""
    mask = jnp.arange(len(states)) < rows
    if _is_hebb_without_matrix(rule, *states.shape):
        return Dense(states * mask[:, None], 2), jnp.int32(0)
    found, statuses = build(rule, states, mask, key, vectorize)
    return found, statuses[jnp.argmax(jnp.int32(has_failed(statuses)) + has_broken_down(statuses))]


def _is_hebb_without_matrix(rule: Rule, p: int, n: int) -> bool:
    return rule.definition is DEFINITIONS[built_in.hebb] and p <= n


class Work(NamedTuple):
    """`trial` gets its `Memories` and the `protocol`, and runs so many cues in each memory."""

    trial: Trial
    protocol: PyTree
    cues: int
    steps: int


class Setup(NamedTuple):
    """The checked arguments."""

    rules: dict[str, Rule]
    task: Task
    n: int
    counts: np.ndarray
    is_by_count: bool
    seed: int
    grid: Grid

    @classmethod
    def checked(
        cls,
        rules: Rules,
        n: int | None,
        alphas: ArrayLike | None,
        patterns: ArrayLike | None,
        task: str | Task,
        seed: int,
        grid: Mapping[str, ArrayLike] | None,
        own_axis: str,
    ) -> "Setup":
        given: Any = rules
        if isinstance(rules, Mapping):
            given = {label: as_builder(each) for label, each in rules.items()}
        else:
            given = list(
                map(
                    as_builder,
                    [given] if isinstance(given, str) or not hasattr(given, "__iter__") else given,
                )
            )
        by_label, task = bind_all(given), as_task(task)
        n = input_count(n, task)
        if (alphas is None) == (patterns is None):
            raise ValueError("give either alphas, which are loads P/N, or patterns, the numbers P")
        if alphas is not None:
            counts = list(pattern_counts(alphas, n))
        else:
            counts = [
                whole_number("patterns", p) for p in np.ravel(as_numbers("patterns", patterns))
            ]
        if not counts:
            raise ValueError("patterns is empty")
        task._check_size(n, max(counts))
        axes = Grid.checked(grid, by_label.values(), task, taken=[own_axis, "patterns", "memory"])
        return cls(by_label, task, n, np.array(counts), alphas is None, as_seed(seed), axes)

    def run(
        self,
        make_empty: Callable[..., R],
        work: Work,
        settings: dict[str, Any],
        trials: int,
        checkpoint: PathLike | None,
    ) -> R:
        n, p, grid, dtype = self.n, int(self.counts.max()), self.grid, float_dtype(None)
        keep_patterns = [DEFINITIONS[RECIPES[name]] for name in ("dense", "softmax")]
        has_matrix = not all(
            rule.definition in keep_patterns or _is_hebb_without_matrix(rule, p, n)
            for rule in self.rules.values()
        )
        numbers = n * (n * has_matrix + p)
        memory.check_trial(size := 4 * (numbers + n * work.cues))
        # A long trial runs in stretches from the host, so that Ctrl-C stops it.
        is_dense = any(rule.definition is keep_patterns[0] for rule in self.rules.values())
        is_long = work.steps * len(self.counts) > 2 * stretch_of(n, numbers, work.cues, is_dense)
        on_host = is_long and target().is_cpu and len(target().devices) == 1

        def program(given: Rule, point: Point) -> Program:
            rule, task = grid.rule_at(given, point), grid.task_at(self.task, point)
            traced, model = memory_rule(rule, p, n, dtype), task._model()
            check_padding(rule, traced, int(self.counts.min()), p, n - 1, dtype)
            is_biased = model is None or bool(model.input_mean != 0)
            is_real = rule.definition is keep_patterns[1]
            is_real &= model is None or model.inputs == "gaussian"
            task = task._traced(n, p, dtype)
            memories = Memories(traced, task, self.counts, n, p, is_biased, is_real)
            parameters = memories, work.protocol
            return Program(work.trial, parameters, self.seed, on_host=on_host, host_bytes=8 * size)

        programs = []
        with computing_in(dtype), released_streams(), tracing_once():
            for rule in self.rules.values():
                points, places = grid.distinct(rule, self.task)
                distinct = [program(rule, point) for point in points]
                programs.append([distinct[place] for place in places.flat])
        traced = [
            [each.parameters[0].rule for row in programs for each in row],
            [each.parameters[0].task for each in programs[0]],
        ]
        refuse_traced(traced)

        first = (0,) * len(grid.shape)
        settings = {
            "rules": [rule_settings(grid.rule_at(rule, first)) for rule in self.rules.values()],
            **{"task": task_settings(self.task), "seed": self.seed, **settings},
            **{"dtype": dtype.name, "grid": grid.meanings, "program": own_code_digest(traced)},
        }
        if any(each.parameters[0].is_biased for each in programs[0]):
            settings["overlap"] = "balanced"
        if any(each.parameters[0].is_real for row in programs for each in row):
            settings["patterns"] = "real"
        empty = make_empty(
            rules=tuple(self.rules),
            alphas=self.counts / n,
            n=n,
            patterns=self.counts if self.is_by_count else None,
            arrays={},
            settings=settings,
            grid=grid.values,
        )

        def assemble(results: list[Any]) -> dict[str, np.ndarray]:
            return jax.tree.map(lambda *by_rule: np.stack(by_rule), *map(grid.stack, results))

        result = run(empty, programs, assemble, trials, checkpoint)
        statuses = dict(zip(self.rules, result["status"], strict=True))
        warn_of_failures(statuses, LEFT_OUT_OF_MEANS, stacklevel=4)
        return result
