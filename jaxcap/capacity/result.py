"""The result of `capacity_curve`."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from jaxcap import theory
from jaxcap.capacity.half_load import LEAST_TRIALS, half_size
from jaxcap.capacity.sizes import Sizes
from jaxcap.capacity.verdicts import NO, UNDECIDED, YES
from jaxcap.core.fit import Status
from jaxcap.core.task import Task
from jaxcap.engine.failures import warn_of_failures
from jaxcap.experiments.grid import Grid, Point
from jaxcap.experiments.settings import task_from_settings
from jaxcap.results import curves, plotting
from jaxcap.results.result import Result
from jaxcap.tasks.data import Data
from jaxcap.tasks.synthetic import RandomLabels
from jaxcap.theory.model import NotCoveredError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_LINES = 12
_FORMULAS = {
    "perceptron": ("Cover", theory.cover_fraction),
    "hyper_ridge": ("Flake's eq. 7", theory.flake_fraction),
}


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CapacityCurve(Result):
    """The fraction of storable sets against the load.

    Its measure is "verdicts". An exact curve also keeps each trial's "last_stored" and
    "first_failed" size, and a rule's curve each fit's "status". A grid's axes come first in all.

    Attributes:
        alphas: the actual loads, after rounding to whole patterns.
        alpha_c: the load at which half of the sets are stored; NaN if it lies outside the range.
        alpha_c_interval: its 95% interval, from resampling whole trials. It is widened to cover
            every possible outcome of the undecided sets and, for a rule, the gap between its loads.
            With fewer than six trials it is NaN.
        exact: whether an exact solver decided the sets. If not, a learning rule did, and the curve
            is a lower bound.
        n: the number of inputs.
        features: with groups, the number of columns kept at each load; else None.

    >>> curve = jaxcap.capacity_curve(n=20, alphas=[1, 2, 4], trials=200)
    >>> curve.fraction.round(1), curve.undecided
    (array([1. , 0.5, 0. ]), array([0., 0., 0.]))
    """

    alphas: np.ndarray
    exact: bool
    n: int
    features: np.ndarray | None
    alpha_c: Any = np.nan
    alpha_c_interval: tuple[Any, Any] = (np.nan, np.nan)

    _KIND = "capacity_curve"
    _MEASURE = "verdicts"
    _DECIDED_BY = ("n", "alphas", "exact")

    @property
    def axes(self) -> dict[str, np.ndarray]:
        """The values along each axis of the grid, and along "alpha"."""
        return {**self.grid, "alpha": self.alphas}

    @property
    def verdicts(self) -> np.ndarray:
        """Shape (alpha, trial): 1 for stored, 0 for not, and −1 for undecided."""
        return self["verdicts"]

    @property
    def fraction(self) -> np.ndarray:
        """The fraction stored, among the sets that were decided."""
        return self.mean()

    @property
    def undecided(self) -> np.ndarray:
        """The fraction of all sets that were not decided."""
        return np.mean(self.verdicts == UNDECIDED, axis=-1)

    @property
    def error(self) -> np.ndarray:
        """The binomial standard error of `fraction`."""
        decided = np.maximum(np.sum(self.verdicts != UNDECIDED, axis=-1), 1)
        return np.sqrt(self.fraction * (1 - self.fraction) / decided)

    def plot(
        self,
        *,
        ax: "Axes | None" = None,
        label: str | None = None,
        theory: bool = True,
        at: Mapping[str, Any] | None = None,
    ) -> "Axes":
        """Draw the fraction of sets that are stored against the load, for each point of a grid.

        Args:
            ax: the axes to draw on; by default new ones.
            label: for the legend; by default the size.
            theory: add Cover's or Flake's formula, or else the large-N capacity, if it is known.
            at: one value for any axis of the grid, as in `{"kappa": 0.5}`.

        Returns:
            The axes.
        """
        ax, is_ridge = plotting.axes(ax), self.settings["unit"] == "hyper_ridge"
        if label is None:
            label = f"{'d' if is_ridge else 'n'} = {self.n}{', lower bound' * (not self.exact)}"
        fraction, error, undecided = self.fraction, self.error, self.undecided
        for selection in curves.selections(self.axes, ["alpha"], at)[0]:
            look, point = plotting.next_look(ax), tuple(selection.values())[:-1]
            text = ", ".join(
                filter(None, [label, curves.describe(self.axes, selection, list(self.grid))])
            )
            plotting.markers(ax, self.alphas, fraction[point], error[point], text, look)
            if undecided[point].any():
                ax.plot(self.alphas, undecided[point], "x", color=look.color, label="undecided")
            if theory and self.features is None:
                self._draw_theory(ax, point, look.color)
        load = plotting.RIDGE_LOAD if is_ridge else plotting.LOAD
        if self.features is not None:
            kept = "projected dimension" if self.settings["task"].get("project") else "feature kept"
            load = f"load: groups per {kept}"
        plotting.finish(ax, load, plotting.measure_label("stored"))
        return ax

    def _draw_theory(self, ax: "Axes", point: Point, color: str) -> None:
        settings, grid, shown = self.settings, Grid.of(self), ax.get_legend_handles_labels()[1]
        if (task := task_from_settings(settings["task"])) is None:
            return
        task, kappa = grid.task_at(task, point), grid.own_at(point).get("kappa", settings["kappa"])
        is_plain = kappa == 0 and settings["signs"] is None and "weights" not in settings
        if is_plain and _has_fair_random_labels(task):
            (asked, inputs, _), d = self._sizes, self.n - 1 + settings["fit_bias"]
            p, (name, formula) = (
                np.arange(asked.min(), asked.max() + 1),
                _FORMULAS[settings["unit"]],
            )
            ax.plot(p / inputs, formula(p, d), c=color, lw=1, label=None if name in shown else name)
        elif np.isfinite(limit := large_n_capacity(task, kappa, settings)):
            name = rf"$\alpha_c$ = {limit:.3f} at large $N$"
            if name not in shown:
                ax.axvline(
                    limit, color=color if self.grid else plotting.THEORY, lw=1, ls="--", label=name
                )

    def _is_covers_problem(self) -> bool:
        """Exact verdicts on plain random labels, where counting gives α_c at every N."""
        settings, task = self.settings, task_from_settings(self.settings["task"])
        is_plain = (
            settings["kappa"] == 0
            and settings["unit"] == "perceptron"
            and "weights" not in settings
        )
        return self.exact and is_plain and task is not None and _has_fair_random_labels(task)

    @property
    def _sizes(self) -> Sizes:
        if self.features is not None:
            groups = round(self.alphas[0] * self.features[0])
            return Sizes(self.n + 1 - self.features, self.n, groups)
        inputs = self.n + (self.settings["unit"] == "hyper_ridge")
        return Sizes(np.round(self.alphas * inputs).astype(int), inputs)

    def _axes_of(self, name: str) -> list[str]:
        return list(self.grid if name in ("last_stored", "first_failed") else self.axes)

    def _has_value(self, name: str) -> np.ndarray:
        return self[name] != UNDECIDED if name == "verdicts" else super()._has_value(name)

    def _assemble(self, results: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
        """The arrays, from the results of each point of the grid."""
        arrays = Grid.of(self).stack(results)
        if not self.exact:
            return arrays
        stored, failed = np.moveaxis(arrays["critical"], -2, 0)
        verdicts = _verdicts_at(self._sizes.asked, stored, failed)
        return {"verdicts": verdicts, "last_stored": stored, "first_failed": failed}

    def _with_trials(self, arrays: dict[str, np.ndarray]) -> Self:
        sizes, places = np.unique(self._sizes.asked, return_index=True)
        verdicts = arrays["verdicts"][..., places, :]
        if self.exact:  # at every size, so that α_c does not depend on the loads that are reported
            sizes = self._sizes.every_size
            verdicts = _verdicts_at(sizes, arrays["last_stored"], arrays["first_failed"])
        grid = Grid.of(self)
        halves = self._sizes.load(
            grid.stack([half_size(sizes, verdicts[at]) for at in grid.points()])
        )
        middle, low, high = np.moveaxis(halves, -1, 0)
        found = np.where(np.isfinite(middle), middle, np.nan), np.maximum(low, 0), high
        alpha_c, *interval = found if self.grid else map(float, found)
        return dataclasses.replace(
            self, arrays=arrays, alpha_c=alpha_c, alpha_c_interval=(interval[0], interval[1])
        )

    def _warn_of_breakdowns(self, consequence: str) -> None:
        """Giving up on a set is what a rule's curve measures, and no failure."""
        statuses = self.arrays.get("status", np.zeros(0, int))
        statuses = np.where(statuses == Status.MAX_STEPS, Status.OK, statuses)
        warn_of_failures({"the rule": statuses}, consequence, stacklevel=4)

    def _summary(self, point: Point) -> str:
        alpha_c, low, high = (
            np.asarray(each)[point] for each in (self.alpha_c, *self.alpha_c_interval)
        )
        if np.isnan(alpha_c):
            return f"alpha_c lies outside the loads, {self.alphas.min():g} to {self.alphas.max():g}"
        if np.isnan(low):
            return f"alpha_c = {alpha_c:.3f} (no interval under {LEAST_TRIALS} trials)"
        return f"alpha_c = {alpha_c:.3f} (95%: {low:.3f} to {high:.3f})"

    def __repr__(self) -> str:
        about = (
            f"{'' if self.exact else ', a lower bound'}; n = {self.n}, {len(self.alphas)} loads, "
            f"{self.trials} trials, {self.undecided.mean():.2%} undecided"
        ) + "; infeasibility by SciPy's milp" * (self.settings.get("method") == "milp")
        if not self.grid:
            return f"CapacityCurve: {self._summary(())}{about}"
        names, points = list(self.grid), Grid.of(self).points()
        lines = [
            curves.describe(self.grid, dict(zip(names, at, strict=True)), names)
            + f": {self._summary(at)}"
            for at in points[:_MOST_LINES]
        ]
        return "\n  ".join([f"CapacityCurve{about}", *lines, *["…"] * (len(points) > _MOST_LINES)])


def large_n_capacity(task: Task, kappa: float, settings: Mapping[str, Any]) -> float:
    """The large-N capacity of the optimal weights, whatever the rule; NaN if it is not known."""
    if settings["unit"] != "perceptron" or kappa < 0:  # the formula is only a bound there
        return np.nan
    options = {
        name: settings[name] for name in ("fit_bias", "signs", "weights") if name in settings
    }
    try:
        return theory.gardner_capacity(kappa, task=task, **options)
    except NotCoveredError:
        return np.nan


def _has_fair_random_labels(task: Task) -> bool:
    if isinstance(task, Data):
        return task.labels == "random"
    return isinstance(task, RandomLabels) and bool(task.label_mean == 0)


def _verdicts_at(sizes: np.ndarray, stored: np.ndarray, failed: np.ndarray) -> np.ndarray:
    sizes, stored, failed = sizes[:, None], stored[..., None, :], failed[..., None, :]
    return np.where(
        sizes >= failed, np.int8(NO), np.where(sizes <= stored, np.int8(YES), np.int8(UNDECIDED))
    )
