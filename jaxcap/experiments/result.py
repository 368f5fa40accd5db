"""What the results of experiments on drawn patterns have in common."""

import dataclasses
from collections.abc import Collection
from typing import Any

import numpy as np

from jaxcap.core.fit import Status, count_failures
from jaxcap.core.task import Task
from jaxcap.experiments.experiment import (
    Experiment,
    remedy_if_diverged,
    rule_from_settings,
    task_from_settings,
)
from jaxcap.experiments.grid import Grid
from jaxcap.results.curves import Curves, Selection
from jaxcap.rules._rule import Rule


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OverLoads(Curves):
    """Measures at several loads.

    Attributes:
        alphas: the actual loads, round(α n) / n. If the grid holds `n`, they are those asked for.
        n: the number of inputs, or the grid's array of them.
    """

    alphas: np.ndarray
    n: Any
    _experiment: Experiment | None = None  # with the user's functions, which no file keeps

    @property
    def axes(self) -> dict[str, np.ndarray]:
        """The values along each axis of the grid, and along "alpha"."""
        return {**self.grid, "alpha": self.alphas}

    def _n_at(self, at: Selection) -> int:
        return int(self.n[at["n"]] if "n" in self.grid else self.n)

    def _positions(self, axis: str, at: Selection) -> np.ndarray:
        if axis != "alpha":
            return self.axes[axis]
        return np.round(self.alphas * self._n_at(at)) / self._n_at(at)

    def _task_at(self, at: Selection) -> Task | None:
        """None if it needs code that is lost."""
        known = self._experiment
        task = known.task if known else task_from_settings(self.settings["task"])
        return task and Grid.of(self).task_at(task, tuple(at[name] for name in self.grid))

    def _described_grid(self) -> str:
        return ", ".join(f"{len(values)} values of {name}" for name, values in self.grid.items())


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OverRules(OverLoads):
    """Measures of several rules, which are the first axis.

    Attributes:
        rules: their labels.
    """

    rules: tuple[str, ...]

    @property
    def axes(self) -> dict[str, np.ndarray]:
        """The values along "rule", each axis of the grid, and "alpha"."""
        return {"rule": np.array(self.rules), **super().axes}

    def _rule_name(self, at: Selection) -> str:
        return self.settings["rules"][next(iter(at.values()))]["name"]

    def _rule_at(self, at: Selection) -> Rule | None:
        """None if it needs code that is lost."""
        place, known = next(iter(at.values())), self._experiment
        settings = self.settings["rules"][place]
        rule = known.rules[self.rules[place]] if known else rule_from_settings(settings)
        return rule and Grid.of(self).rule_at(rule, tuple(at[name] for name in self.grid))

    def _failures(self, also: Collection[Status] = ()) -> str:
        remedies = dict(
            zip(self.rules, map(remedy_if_diverged, self.settings["rules"]), strict=True)
        )
        return count_failures(dict(zip(self.rules, self["status"], strict=True)), also, remedies)
