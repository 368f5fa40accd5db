"""The result of a sweep."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcap.compiling.snapshots import tracing_once
from jaxcap.core.checks import whole_number
from jaxcap.core.fit import Status
from jaxcap.core.precision import computing_in
from jaxcap.core.random import released_streams
from jaxcap.core.target import on_one_device
from jaxcap.core.task import Task
from jaxcap.engine.failures import LEFT_OUT_OF_MEANS, count_failures, has_broken_down
from jaxcap.experiments.arguments import pattern_counts
from jaxcap.experiments.grid import Grid
from jaxcap.experiments.settings import rule_from_settings, task_from_settings
from jaxcap.results import curves
from jaxcap.results.result import Result
from jaxcap.rules._rule import Rule
from jaxcap.rules._theory import Setting
from jaxcap.sweeps.design import Design
from jaxcap.sweeps.replay import Replay, replay

if TYPE_CHECKING:
    from matplotlib.axes import Axes

NOTED = (Status.RANK_DEFICIENT,)  # no failure, but it tells that the sets are degenerate


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sweep(Result):
    """The measures of every fit. `result[name]` is a NumPy array of shape (rule, alpha, trial).

    The axes of a grid come after the rule's, and those of an array measure after the trial's.

    Attributes:
        rules: the rules' labels.
        alphas: the actual loads, round(α n) / n. If the grid holds `n`, they are those asked for.
        n: the number of inputs, or the grid's array of them.
        settings: the rules' options, the task, the seed, the nesting and the dtype.

    >>> result = jaxcap.sweep("pseudo_inverse", n=40, alphas=[0.5, 3], trials=20)
    >>> result
    Sweep of pseudo_inverse: n = 40, 2 loads from 0.5 to 3, 20 trials of the random task
      measures: training_error, stored, min_stability, status, steps
    """

    rules: tuple[str, ...]
    alphas: np.ndarray
    n: Any
    _design: Design | None = None

    _KIND = "sweep"
    _MEASURE = "training_error"
    _DECIDED_BY = ("n", "alphas", "rules")

    @property
    def axes(self) -> dict[str, np.ndarray]:
        """The values along "rule", each axis of the grid, and "alpha"."""
        return {"rule": np.array(self.rules), **self.grid, "alpha": self.alphas}

    def plot(
        self,
        name: str | None = None,
        *,
        theory: bool = False,
        ax: "Axes | None" = None,
        x: str = "alpha",
        y: str | None = None,
        at: Mapping[str, Any] | None = None,
    ) -> "Axes":
        """Draw a measure's mean and standard error, with a curve for each rule and grid point.

        Args:
            name: the measure; by default "training_error", or "test_mse" for real targets.
            theory: add each large-N curve that is known, as a line. The legend says where none is.
            ax: the axes to draw on; by default new ones.
            x: the horizontal axis: "alpha", or an axis of the grid.
            y: a second such axis, which makes the picture a heat map.
            at: one value for any other axis, as in `{"rule": "hebb", "noise": 0.1}`.

        Returns:
            The axes.
        """
        if isinstance(theory, str):
            raise ValueError("theory is True or False; plot any other curve from jaxcap.theory")
        return curves.draw(self, name or self._main_measure(), theory, ax, x, y, at)

    def replay(self, trial: int, **at: Any) -> Replay:
        """Draw one trial's patterns again, and fit them as the sweep did.

        Args:
            trial: its index.
            **at: the `rule`'s label, the load `alpha`, and a value for each axis of the grid. An
                axis with a single value may be left out.

        Returns:
            The patterns `x`, the labels `y`, the task's `teacher`, the rule's `key` and the `fit`.
        """
        trial, axes = whole_number("trial", trial, least=0, most=self.trials - 1), self.axes
        found = {name: 0 for name, values in axes.items() if len(values) == 1}
        found |= curves.places(axes, at)
        if missing := [name for name in axes if name not in found]:
            raise ValueError(f"this sweep has several values of {missing[0]}; say which to replay")
        rule, task, n = self._case(found)
        if rule is None or task is None:
            raise ValueError(
                "a file does not keep your own functions; repeat the call to sweep with this file "
                "as its checkpoint, which computes nothing, and replay from that result"
            )
        sizes, dtype = {n: pattern_counts(self.alphas, n)}, np.dtype(self.settings["dtype"])
        design = Design({"": rule}, task, self.alphas, sizes, self.settings["nested"], {}, Grid(()))
        with on_one_device(), computing_in(dtype), released_streams(), tracing_once():
            whole = self._design
            if whole and whole.own_code([whole.layouts(dtype)]) != self.settings["program"]:
                raise ValueError(
                    "your functions have changed since this sweep, so it cannot be replayed"
                )
            return replay(design, found["alpha"], self.settings["seed"], trial, dtype)

    def _main_measure(self) -> str:
        return next(name for name in (self._MEASURE, "test_mse", "training_mse") if name in self)

    def _case(self, at: Mapping[str, Any]) -> tuple[Rule | None, Task | None, int]:
        """The rule, the task and `n` at these indices. What needs lost code is None."""
        grid, point = Grid.of(self), tuple(at[name] for name in self.grid)
        rule: Rule | None
        task: Task | None
        if self._design:
            rule, task = self._design.rules[self.rules[at["rule"]]], self._design.task
        else:
            rule = rule_from_settings(self.settings["rules"][at["rule"]])
            task = task_from_settings(self.settings["task"])
        return (
            rule and grid.rule_at(rule, point),
            task and grid.task_at(task, point),
            self._n_at(at),
        )

    def _n_at(self, at: Mapping[str, Any]) -> int:
        return int(self.n[at["n"]] if "n" in self.grid else self.n)

    def _has_broken_down(self, name: str) -> np.ndarray:
        """Counts and flags, such as "stored", have a value for every fit."""
        values, is_lost = self[name], np.asarray(has_broken_down(self["status"]))
        is_lost = is_lost.reshape(is_lost.shape + (1,) * (values.ndim - is_lost.ndim))
        return np.broadcast_to(is_lost & (values.dtype.kind == "f"), values.shape)

    def _positions(self, axis: str, at: Mapping[str, Any]) -> np.ndarray:
        if axis != "alpha":
            return self.axes[axis]
        return np.round(self.alphas * self._n_at(at)) / self._n_at(at)

    def _theory(self, name: str, at: Mapping[str, int], alphas: np.ndarray) -> np.ndarray | None:
        rule, task, n = self._case(at)
        if rule is None or rule.facts.theory is None or not (data := task and task._model()):
            return None
        return rule.facts.theory(Setting(rule.options, data, name, alphas, n, rule.fit_bias))

    def _attributes(self) -> dict[str, Any]:
        return {"n": self.n, "seed": self.settings["seed"], "task": self._task}

    def _statuses(self) -> dict[str, np.ndarray]:
        return dict(zip(self.rules, self["status"], strict=True))

    @property
    def _task(self) -> str:
        return str(self.settings["task"].get("draw", self.settings["task"]["name"]))

    def __repr__(self) -> str:
        grid = ", ".join(f"{len(values)} values of {name}" for name, values in self.grid.items())
        failures = count_failures(self._statuses(), also=(*NOTED, Status.NOT_SEPARABLE))
        lines = [
            f"Sweep of {', '.join(self.rules)}: n = {self.n}, {len(self.alphas)} loads from "
            f"{self.alphas.min():g} to {self.alphas.max():g}, {self.trials} trials of the "
            f"{self._task} task",
            grid and f"grid: {grid}",
            f"measures: {', '.join(self.arrays)}",
            failures and f"some fits did not end OK, and {LEFT_OUT_OF_MEANS}. {failures}",
        ]
        return "\n  ".join(filter(None, lines))
