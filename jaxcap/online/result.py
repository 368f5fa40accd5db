"""The result of `online.simulate`."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from jaxcap.compiling.programs import call
from jaxcap.compiling.snapshots import own_code_digest
from jaxcap.core.checks import whole_number
from jaxcap.core.fit import count_failures
from jaxcap.core.precision import in_float64, on_the_host, standard_arithmetic
from jaxcap.core.types import ArrayLike, OwnCode
from jaxcap.experiments.grid import Grid, Point
from jaxcap.experiments.result import OverLoads
from jaxcap.online.committees import committee
from jaxcap.online.equations import (
    Trajectory,
    checked_start,
    checked_times,
    finish_course,
    solve,
    traced_functions,
)
from jaxcap.online.model import Model, Overlaps, Rates, has_students
from jaxcap.online.perceptrons import oja, perceptron
from jaxcap.results import plotting
from jaxcap.results.curves import Series
from jaxcap.results.plotting import Axes

_MAKERS: dict[str, Any] = {make.__name__: make for make in (perceptron, committee, oja)}
_MOST_DRAWN = 8  # trials

_STARTS = ("start_Q", "start_R")


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Simulation(OverLoads):
    """Trials of online learning. `result["error"]` and `result["status"]` are (alpha, trial).

    "Q", "R" and "v" have their own axes after those. "start_Q" and "start_R" are each trial's
    overlaps at α = 0. From where a trial is `DIVERGED`, its values are NaN and means leave it out.
    A grid's axes come first in all. The plot shows the first trials, each beside the solution of
    the equations from its own start, and the median of all. Of "Q", "R" and "v" it shows one trial.

    >>> result = jaxcap.online.simulate(jaxcap.online.oja(), n=100, alphas=[1, 10], trials=5)
    >>> result, result["R"].shape
    (Simulation of oja: n = 100, 2 times up to α = 10, 5 trials, (2, 5, 1, 1))
    """

    _KIND = "online_simulation"
    _MEASURE = "error"
    _DECIDED_BY = ("n", "alphas")

    @standard_arithmetic
    def predict(self, alphas: ArrayLike | None = None, trials: int | None = None) -> Trajectory:
        """Solve the equations from each trial's own start, which decides its plateau's length.

        Args:
            alphas: the times; by default the simulation's.
            trials: only the first so many; by default all.

        Returns:
            A `Trajectory` whose arrays have the simulation's axes, (*grid, alpha, trial, …).
        """
        if reason := self._why_no_equations():
            raise ValueError(f"there are no equations for this simulation, as {reason}")
        count = self.trials if trials is None else whole_number("trials", trials, most=self.trials)
        times, grid = checked_times(self.alphas if alphas is None else alphas), Grid.of(self)
        parts = [vars(self._predicted(point, times, count)) for point in grid.points()]
        return Trajectory(**grid.stack(parts) | {"alphas": times})

    @in_float64(scope=on_the_host)
    def _predicted(self, point: Point, times: np.ndarray, count: int) -> Trajectory:
        options, rates = Grid.of(self).own_at(point), Rates(*map(self.settings.get, Rates._fields))
        model, rates = at_point(self._model(), rates, options)
        given = Overlaps(**self.settings["start"] or {})
        start = checked_start(model, given, rates)
        q, r = self["start_Q"][point][:count], self["start_R"][point][:count]
        if has_students(given):
            q, r = q[:1], r[:1]
        elif model._needs_overlap():
            r = np.sqrt(q / options.get("n", self.n))  # as the rule took it to be
        if own_code_digest(traced := traced_functions(model, rates)) != self.settings["equations"]:
            raise ValueError("your functions have changed since this simulation")
        found = call(_from_each, *traced, start, times, q, r)
        return jax.tree.map(
            lambda a: np.moveaxis(np.repeat(np.asarray(a), count // len(q), 0), 0, 1), found
        )

    def _check_drawable(self, name: str, drawn: list[str]) -> None:
        if drawn != ["alpha"] or name in _STARTS:
            super()._check_drawable(name, drawn)
        elif not self.alphas.any():
            raise ValueError("a logarithmic plot needs a time above zero")

    def _shown(self, values: np.ndarray) -> np.ndarray:
        """From (alpha, trial, …), a column for each line."""
        return (
            values[:, :_MOST_DRAWN] if values.ndim == 2 else values[:, 0].reshape(len(values), -1)
        )

    def _draw_points(self, ax: Axes, name: str, x: str, series: list[Series]) -> None:
        if x != "alpha":
            return super()._draw_points(ax, name, x, series)
        order = [k for k in np.argsort(self.alphas) if self.alphas[k] > 0]
        for each in series:
            alphas, values = self._positions(x, each.at)[order], each.of(self[name])[order]
            prefix, shown = f"{each.label}, " * bool(each.label), self._shown(values)
            lines = ax.plot(alphas, shown, color=each.look.color, lw=2.5, alpha=0.25)
            count = len(lines) if values.ndim == 2 else 1
            lines[0].set_label(plotting.plain(f"{prefix}{count} of the trials"))
            if values.ndim == 2:
                median = np.ma.median(np.ma.masked_invalid(values), axis=1).filled(np.nan)
                lost = np.count_nonzero(each.of(self["status"]).max(axis=0))
                text = f"{prefix}median of {self.trials}" + f", of which {lost} diverged" * bool(
                    lost
                )
                plotting.markers(ax, alphas, median, None, text, each.look)

    def _draw_theory(self, ax: Axes, name: str, x: str, series: list[Series]) -> bool:
        if x != "alpha" or name not in ("error", "Q", "R", "v") or self._why_no_equations():
            return False
        times = np.geomspace(self.alphas[self.alphas > 0].min(), self.alphas.max(), 300)
        count = min(self.trials, _MOST_DRAWN) if name == "error" else 1
        for each in series:
            found = self._predicted(tuple(each.at.values())[:-1], times, count)
            # The equations may fall far below any trial, and would stretch the axis.
            floor = ax.dataLim.minposy / 5 if name == "error" else -np.inf
            shown = np.ma.masked_less(self._shown(getattr(found, name)), floor)
            lines = ax.plot(times, shown, color=plotting.THEORY, lw=0.6)
            lines[0].set_label("their equations" * plotting.is_new(ax, "their equations"))
        return True

    def _finish(self, ax: Axes, name: str, x: str) -> None:
        return (
            finish_course(ax, name, self.alphas) if x == "alpha" else super()._finish(ax, name, x)
        )

    def _model(self) -> Model:
        options = dict(self.settings["model"])
        return _MAKERS[options.pop("name")](**options)

    def _why_no_equations(self) -> str | None:
        settings = self.settings
        if settings["optimizer"] is not None or settings["inputs"] not in ("gaussian", "binary"):
            return "it has an optimiser or inputs of your own"
        if any(isinstance(leaf, OwnCode) for leaf in jax.tree.leaves(settings)):
            return (
                "a file does not keep your own functions; repeat the call with it as the checkpoint"
            )
        return None if self._model()._has_equations() else "it has an activation of your own"

    def _axes_of(self, name: str) -> list[str]:
        return list(self.grid if name in _STARTS else self.axes)

    def _failures(self) -> str:
        return count_failures({"trials": self["status"].max(axis=-2)})

    def __repr__(self) -> str:
        heading = (
            f"Simulation of {self.settings['model']['name']}: n = {self.n}, {len(self.alphas)} "
            f"times up to α = {self.alphas.max():g}, {self.trials} trials"
        )
        grid = self._described_grid()
        return "\n  ".join(filter(None, [heading, grid and f"grid: {grid}", self._failures()]))


def at_point(model: Model, rates: Rates, options: dict[str, Any]) -> tuple[Model, Rates]:
    """With the values that a grid gives them."""
    own = model._settings()
    make = _MAKERS[own.pop("name")]
    model = make(**own | {name: options[name] for name in own.keys() & options.keys()})
    return model, rates._replace(**{name: options[name] for name in options.keys() & Rates._fields})


def _from_each(
    model: Model, rates: Rates, start: Overlaps, alphas: Array, q: Array, r: Array
) -> Trajectory:
    return lax.map(
        lambda own: solve(model, rates, start._replace(Q=own[0], R=own[1]), alphas), (q, r)
    )
