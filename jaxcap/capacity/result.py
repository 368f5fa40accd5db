"""The result of `capacity_curve`."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcap import theory
from jaxcap.capacity.half_load import stored_share
from jaxcap.capacity.verdicts import UNDECIDED
from jaxcap.engine import files, style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FORMULAS = {
    "perceptron": ("Cover", theory.cover_fraction),
    "hyper_ridge": ("Flake's eq. 7", theory.flake_fraction),
}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class CapacityCurve:
    """The share of storable sets against the load.

    Attributes:
        alphas: the realised loads.
        verdicts: shape (alpha, trial): 1 for stored, 0 for not, and −1 for undecided.
        alpha_c: the load at which half of the sets are stored; NaN if it lies outside the range.
        alpha_c_interval: its 95% interval, from resampling whole trials. It also spans every way
            that the undecided sets could turn out.
        exact: whether failures are proved. If not, they are a rule's: the curve is a lower bound.
        n: the number of inputs.
        features: with groups, the number of columns kept at each load; else None.
        settings: the other arguments.

    >>> curve = jaxcap.capacity_curve(n=20, alphas=[1, 2, 4], trials=200)
    >>> curve.fraction.round(1), curve.undecided
    (array([1. , 0.5, 0. ]), array([0., 0., 0.]))
    """

    alphas: np.ndarray
    verdicts: np.ndarray
    alpha_c: float
    alpha_c_interval: tuple[float, float]
    exact: bool
    n: int
    features: np.ndarray | None
    settings: dict[str, Any]

    @property
    def fraction(self) -> np.ndarray:
        """The share stored, among the sets that were decided."""
        return stored_share(self.verdicts)

    @property
    def undecided(self) -> np.ndarray:
        """The share of all sets that were not decided."""
        return np.mean(self.verdicts == UNDECIDED, axis=1)

    @property
    def error(self) -> np.ndarray:
        """The binomial standard error of `fraction`."""
        decided = np.maximum(np.sum(self.verdicts != UNDECIDED, axis=1), 1)
        return np.sqrt(self.fraction * (1 - self.fraction) / decided)

    def plot(self, *, ax: "Axes | None" = None, label: str | None = None) -> "Axes":
        """Draw the curve, with Cover's or Flake's formula where that applies. Returns the axes."""
        ax = style.axes(ax)
        look = style.looks([""] * (len(ax.containers) + 1))[-1]
        is_ridge = self.settings["unit"] == "hyper_ridge"
        if label is None:
            label = f"{'d' if is_ridge else 'n'} = {self.n}" + (
                "" if self.exact else ", lower bound"
            )
        style.markers(ax, self.alphas, self.fraction, self.error, label, look)
        if self.undecided.any():
            ax.plot(self.alphas, self.undecided, "x", color=look.color, label="undecided")
        if self._has_random_labels_only():
            inputs, d = self.n + is_ridge, self.n - 1 + self.settings["fit_bias"]
            p = np.arange(round(self.alphas.min() * inputs), round(self.alphas.max() * inputs) + 1)
            name, formula = _FORMULAS[self.settings["unit"]]
            is_first = name not in ax.get_legend_handles_labels()[1]
            ax.plot(p / inputs, formula(p, d), c=look.color, lw=1, label=name if is_first else None)
        load = style.RIDGE_LOAD if is_ridge else style.LOAD
        if self.features is not None:
            load = "load: groups per feature kept"
        style.finish(ax, load, style.measure_label("stored"))
        return ax

    def save(self, path: files.PathLike) -> None:
        """Write an `.npz` file that `jaxcap.load` opens."""
        files.write(path, "capacity_curve", vars(self))

    @classmethod
    def _from_saved(cls, content: dict[str, Any]) -> "CapacityCurve":
        return cls(alpha_c_interval=tuple(content.pop("alpha_c_interval")), **content)

    def _has_random_labels_only(self) -> bool:
        settings, task = self.settings, self.settings["task"]
        is_fair = task.get("label_mean") == 0 or task.get("labels") == "random"
        is_plain = settings["kappa"] == 0 and settings["signs"] is None
        return is_fair and is_plain and self.features is None

    def __repr__(self) -> str:
        low, high = self.alpha_c_interval
        found = f"alpha_c = {self.alpha_c:.3f} (95%: {low:.3f} to {high:.3f})"
        if np.isnan(self.alpha_c):
            found = (
                f"alpha_c lies outside the loads, {self.alphas.min():g} to {self.alphas.max():g}"
            )
        return (
            f"CapacityCurve: {found}"
            f"{'' if self.exact else ', a lower bound'}; n = {self.n}, {len(self.alphas)} loads, "
            f"{self.verdicts.shape[1]} trials, {self.undecided.mean():.2%} undecided"
        )
