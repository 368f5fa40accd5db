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
from jaxcap.compiling.snapshots import own_code_digest, tracing_once
from jaxcap.core.checks import as_numbers, as_seed, whole_number
from jaxcap.core.precision import computing_in, float_dtype
from jaxcap.core.random import released_streams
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

    def measured(
        self,
        keys: tuple[Array, Array],
        trial: Array,
        vectorize: bool,
        measure: Callable[[Memory, Array, Array], dict[str, Array]],
    ) -> dict[str, Array]:
        """`measure(memory, patterns, count)` at each load, given the seed's key and the rule's."""
        sample, is_valid = trial_set(self.task, keys[0], trial, self.n, self.p)
        states = jnp.where(sample.x > 0, 1, -1).astype(sample.x.dtype)

        def one_load(rows: Array) -> dict[str, Array]:
            mask = jnp.arange(self.p) < rows
            found: Memory = Dense(states * mask[:, None], 2)
            statuses = jnp.zeros(1, jnp.int32)
            if not _is_hebb_without_matrix(self.rule, self.p, self.n):
                found, statuses = build(self.rule, states, mask, keys[1], vectorize)
            status = statuses[
                jnp.argmax(jnp.int32(has_failed(statuses)) + has_broken_down(statuses))
            ]
            results = measure(found, states, rows)
            return {
                k: jnp.where(has_broken_down(status), jnp.nan, v) for k, v in results.items()
            } | {"status": status}

        return over(vectorize, one_load, self.loads) | {"is_valid": is_valid}

    def overlaps(self, states: Array, patterns: Array) -> Array:
        """Along the last axis. If biased, the on and off nodes have half of the weight each."""
        if not self.is_biased:
            return jnp.mean(states * patterns, axis=-1)
        sides = jnp.stack([patterns > 0, patterns < 0]).astype(states.dtype)
        weights = sides / jnp.maximum(sides.sum(axis=-1, keepdims=True), 1)
        return jnp.sum(states * patterns * weights.sum(axis=0), axis=-1) / weights.sum(axis=(0, -1))


def _is_hebb_without_matrix(rule: Rule, p: int, n: int) -> bool:
    return rule.definition is DEFINITIONS[built_in.hebb] and p <= n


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
        trial: Trial,
        protocol: PyTree,
        lanes: int,
        settings: dict[str, Any],
        trials: int,
        checkpoint: PathLike | None,
    ) -> R:
        """`trial` gets its `Memories` and the `protocol`, and runs `lanes` cues in each memory."""
        n, p, grid, dtype = self.n, int(self.counts.max()), self.grid, float_dtype(None)
        keep_patterns = [DEFINITIONS[RECIPES[name]] for name in ("dense", "softmax")]
        has_matrix = not all(
            rule.definition in keep_patterns or _is_hebb_without_matrix(rule, p, n)
            for rule in self.rules.values()
        )
        memory.check_trial(4.0 * n * (n * has_matrix + p + lanes))

        def program(given: Rule, point: Point) -> Program:
            rule, task = grid.rule_at(given, point), grid.task_at(self.task, point)
            traced, model = memory_rule(rule, p, n, dtype), task._model()
            check_padding(rule, traced, int(self.counts.min()), p, n - 1, dtype)
            is_biased = model is None or bool(model.input_mean != 0)
            memories = Memories(traced, task._traced(n, p, dtype), self.counts, n, p, is_biased)
            return Program(trial, (memories, protocol), self.seed)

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
