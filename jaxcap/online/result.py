"""The result of `online.simulate`."""

import dataclasses
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax import Array, lax

from jaxcap.compiling.programs import call
from jaxcap.compiling.snapshots import own_code_digest
from jaxcap.core.checks import whole_number
from jaxcap.core.precision import computing_in, float_dtype, standard_arithmetic
from jaxcap.core.types import ArrayLike, OwnCode
from jaxcap.engine.failures import count_failures
from jaxcap.online import overlaps
from jaxcap.online.committees import committee
from jaxcap.online.equations import Trajectory, checked_times, solve
from jaxcap.online.model import Model, Rates
from jaxcap.online.overlaps import Overlaps
from jaxcap.online.perceptrons import perceptron
from jaxcap.online.principal_component import oja
from jaxcap.results import plotting
from jaxcap.results.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAKERS: dict[str, Any] = {make.__name__: make for make in (perceptron, committee, oja)}
_MOST_DRAWN = 8  # trials


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Simulation(Result):
    """Trials of online learning. `result["error"]` and `result["status"]` are (alpha, trial).

    "Q", "R" and "v" have their own axes after those. "start_Q" and "start_R" are each trial's
    overlaps at α = 0. From where a trial is `DIVERGED`, its values are NaN and means leave it out.

    Attributes:
        alphas: the realised times, round(α n)/n.
        n: the number of inputs.

    >>> result = jaxcap.online.simulate(jaxcap.online.oja(), n=100, alphas=[1, 10], trials=5)
    >>> result, result["R"].shape
    (Simulation of oja: n = 100, 2 times up to α = 10, 5 trials, (2, 5, 1, 1))
    """

    alphas: np.ndarray
    n: int

    _KIND = "online_simulation"
    _MEASURE = "error"
    _DECIDED_BY = ("n", "alphas")

    @property
    def axes(self) -> dict[str, np.ndarray]:
        """The values along "alpha"."""
        return {"alpha": self.alphas}

    @standard_arithmetic
    def predict(self, alphas: ArrayLike | None = None, trials: int | None = None) -> Trajectory:
        """Solve the equations from each trial's own start, which decides its plateau's length.

        Args:
            alphas: the times; by default the simulation's.
            trials: only the first so many; by default all.

        Returns:
            A `Trajectory` whose arrays have the axes (alpha, trial, …), like the simulation's.
        """
        if reason := self._why_no_equations():
            raise ValueError(f"there are no equations for this simulation, as {reason}")
        count = self.trials if trials is None else whole_number("trials", trials, most=self.trials)
        model, times = self._model(), checked_times(self.alphas if alphas is None else alphas)
        given = self.settings["start"] or model._usual_start()._asdict()
        start = overlaps.checked(Overlaps(**given), model.students, model.teachers)
        q, r = self["start_Q"][:count], self["start_R"][:count]
        if self.settings["start"] is not None:
            q, r = q[:1], r[:1]
        elif model._needs_overlap():
            r = np.sqrt(q / self.n)  # as the rule took it to be
        with computing_in(dtype := float_dtype(None)):
            traced = (
                model._traced(dtype),
                Rates(*map(self.settings.get, Rates._fields)).traced(dtype),
            )
            if own_code_digest(traced) != self.settings["equations"]:
                raise ValueError("your functions have changed since this simulation")
            found = call(_from_each, *traced, start, times, q, r)
            return Trajectory._make(
                np.moveaxis(np.repeat(np.asarray(each), count // len(q), 0), 0, 1) for each in found
            )

    def plot(self, *, theory: bool = True, ax: "Axes | None" = None, label: str = "") -> "Axes":
        """Draw the errors of the first trials and the median of all, on logarithmic axes.

        Args:
            theory: add the equations' solution from each drawn trial's own start, if there is one.
            ax: the axes to draw on; by default new ones.
            label: a name for this simulation, among others on the same axes.

        Returns:
            The axes.
        """
        ax, order = plotting.axes(ax), [k for k in np.argsort(self.alphas) if self.alphas[k] > 0]
        if not order:
            raise ValueError("a logarithmic plot needs a time above zero")
        look, prefix = plotting.next_look(ax), f"{label}, " if label else ""
        alphas, errors, count = (
            self.alphas[order],
            self["error"][order],
            min(self.trials, _MOST_DRAWN),
        )
        lines = ax.plot(alphas, errors[:, :count], color=look.color, lw=2.5, alpha=0.25)
        lines[0].set_label(plotting.plain(f"{prefix}{count} of the trials"))
        median = np.ma.median(np.ma.masked_invalid(errors), axis=1)
        lost = np.count_nonzero(self["status"].max(axis=0))
        text = f"{prefix}median of {self.trials}" + f", of which {lost} diverged" * bool(lost)
        plotting.markers(ax, alphas, median.filled(np.nan), None, text, look)
        ax.set(xscale="log", yscale="log")
        if theory and not self._why_no_equations():
            times = np.geomspace(alphas[0], alphas[-1], 300)
            # The equations may fall far below any trial, and would stretch the axis.
            curves = np.ma.masked_less(self.predict(times, count).error, ax.get_ylim()[0] / 3)
            lines = ax.plot(times, curves, color=plotting.THEORY, lw=0.6)
            if "their equations" not in ax.get_legend_handles_labels()[1]:
                lines[0].set_label("their equations")
        plotting.finish(ax, r"examples per input, $\alpha$", "generalisation error", "lower left")
        return ax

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
        return [] if name.startswith("start_") else ["alpha"]

    def _has_broken_down(self, name: str) -> np.ndarray:
        return np.isnan(self[name])

    def __repr__(self) -> str:
        name = self.settings["model"]["name"]
        failures = count_failures({"trials": self["status"].max(axis=0)})
        return (
            f"Simulation of {name}: n = {self.n}, {len(self.alphas)} times up to α = "
            f"{self.alphas.max():g}, {self.trials} trials" + f"\n  {failures}" * bool(failures)
        )


def _from_each(
    model: Model, rates: Rates, start: Overlaps, alphas: Array, q: Array, r: Array
) -> Trajectory:
    return lax.map(
        lambda own: solve(model, rates, start._replace(Q=own[0], R=own[1]), alphas), (q, r)
    )
