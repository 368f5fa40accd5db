"""The result of `capacity_curve`."""

import dataclasses
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from jaxcap import files, plotting, theory
from jaxcap.capacity.axis import Axis
from jaxcap.capacity.half_load import LEAST_TRIALS, half_size, stored_share
from jaxcap.capacity.verdicts import NO, UNDECIDED, YES
from jaxcap.rules._settings import rule_identity
from jaxcap.sweeps.predictions import matching_capacity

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
            that the undecided sets could turn out. With fewer than six trials it is NaN.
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
    _per_trial: dict[str, np.ndarray] | None = None  # what a checkpoint resumes from

    _KIND: ClassVar[str] = "capacity_curve"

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

    def plot(
        self, *, ax: "Axes | None" = None, label: str | None = None, theory: bool = True
    ) -> "Axes":
        """Draw the share of sets that are stored against the load.

        Args:
            ax: the axes to draw on; by default new ones.
            label: for the legend; by default the size.
            theory: add Cover's or Flake's formula, or else the large-N capacity, if it is known.

        Returns:
            The axes.
        """
        ax = plotting.axes(ax)
        look = plotting.next_look(ax)
        is_ridge = self.settings["unit"] == "hyper_ridge"
        if label is None:
            label = f"{'d' if is_ridge else 'n'} = {self.n}" + (
                "" if self.exact else ", lower bound"
            )
        plotting.markers(ax, self.alphas, self.fraction, self.error, label, look)
        if self.undecided.any():
            ax.plot(self.alphas, self.undecided, "x", color=look.color, label="undecided")
        if theory and self._has_random_labels_only():
            (sizes, inputs, _), d = self._axis, self.n - 1 + self.settings["fit_bias"]
            p = np.arange(sizes.min(), sizes.max() + 1)
            name, formula = _FORMULAS[self.settings["unit"]]
            is_first = name not in ax.get_legend_handles_labels()[1]
            ax.plot(p / inputs, formula(p, d), c=look.color, lw=1, label=name if is_first else None)
        elif theory and (limit := self._large_n_capacity()) is not None:
            name = rf"$\alpha_c$ = {limit:.3f} at large $N$"
            if np.isfinite(limit) and name not in ax.get_legend_handles_labels()[1]:
                ax.axvline(limit, color=plotting.THEORY, lw=1, ls="--", label=name)
        load = plotting.RIDGE_LOAD if is_ridge else plotting.LOAD
        if self.features is not None:
            load = "load: groups per " + (
                "projected dimension" if self.settings["task"].get("project") else "feature kept"
            )
        plotting.finish(ax, load, plotting.measure_label("stored"))
        return ax

    def save(self, path: files.PathLike) -> None:
        """Write an `.npz` file that `jaxcap.load` opens."""
        files.write(path, self._KIND, self._content())

    def _large_n_capacity(self) -> float | None:
        return matching_capacity(self.settings) if self.features is None else None

    def _content(self) -> dict[str, Any]:
        return {name.lstrip("_"): value for name, value in vars(self).items()}

    @classmethod
    def _from_saved(cls, content: dict[str, Any]) -> "CapacityCurve":
        interval, per_trial = tuple(content.pop("alpha_c_interval")), content.pop("per_trial", None)
        return cls(alpha_c_interval=interval, _per_trial=per_trial, **content)

    @classmethod
    def _blank(cls, axis: Axis, exact: bool, n: int, settings: dict[str, Any]) -> "CapacityCurve":
        alphas, verdicts = axis.load(axis.sizes), np.empty((len(axis.sizes), 0), np.int8)
        return cls(
            alphas, verdicts, np.nan, (np.nan, np.nan), exact, n, axis.features, settings, {}
        )

    @property
    def _axis(self) -> Axis:
        if self.features is not None:
            groups = round(self.alphas[0] * self.features[0])
            return Axis(self.n + 1 - self.features, self.n, groups)
        inputs = self.n + (self.settings["unit"] == "hyper_ridge")
        return Axis(np.round(self.alphas * inputs).astype(int), inputs)

    def _identity(self) -> dict[str, Any]:
        if self._per_trial is None:
            raise ValueError("it is a curve of format 1, which kept too little to resume from")
        settings = dict(self.settings)
        settings["rule"] = (trained := settings.pop("trained", None)) and rule_identity(trained)
        return {"n": self.n, "alphas": self.alphas, "exact": self.exact} | settings

    def _trial_arrays(self) -> dict[str, np.ndarray]:
        return self._per_trial or {}

    def _with_trials(self, arrays: dict[str, np.ndarray]) -> "CapacityCurve":
        axis = self._axis
        if self.exact:
            # Verdicts at every size, so that α_c does not depend on the loads that are reported.
            sizes, (stored, failed) = axis.every_size, arrays["critical"]
            verdicts = np.full((len(sizes), len(stored)), UNDECIDED, np.int8)
            verdicts[sizes[:, None] <= stored] = YES
            verdicts[sizes[:, None] >= failed] = NO
        else:
            sizes = np.unique(axis.sizes)
            verdicts = np.where(arrays["is_stored"], YES, NO).astype(np.int8)
        alpha_c, low, high = map(float, axis.load(half_size(sizes, verdicts)))
        return dataclasses.replace(
            self,
            verdicts=verdicts[np.searchsorted(sizes, axis.sizes)],
            alpha_c=alpha_c if np.isfinite(alpha_c) else np.nan,
            alpha_c_interval=(float(np.maximum(low, 0)), high),
            _per_trial=arrays,
        )

    def _has_random_labels_only(self) -> bool:
        settings, task = self.settings, self.settings["task"]
        is_fair = task.get("label_mean") == 0 or task.get("labels") == "random"
        is_plain = settings["kappa"] == 0 and settings["signs"] is None
        is_plain &= "weights" not in settings
        return is_fair and is_plain and self.features is None

    def __repr__(self) -> str:
        low, high = self.alpha_c_interval
        found = f"alpha_c = {self.alpha_c:.3f} (95%: {low:.3f} to {high:.3f})"
        if np.isnan(low):
            found = f"alpha_c = {self.alpha_c:.3f} (no interval under {LEAST_TRIALS} trials)"
        if np.isnan(self.alpha_c):
            found = (
                f"alpha_c lies outside the loads, {self.alphas.min():g} to {self.alphas.max():g}"
            )
        return (
            f"CapacityCurve: {found}"
            f"{'' if self.exact else ', a lower bound'}; n = {self.n}, {len(self.alphas)} loads, "
            f"{self.verdicts.shape[1]} trials, {self.undecided.mean():.2%} undecided"
            + "; the noes rest on SciPy's milp"
            * (self.settings.get("method") == "milp")
        )
