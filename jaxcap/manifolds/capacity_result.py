"""The result of `manifolds.capacity`."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from jaxcap.results import plotting
from jaxcap.results.estimates import Estimate, with_error
from jaxcap.results.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# With this share of labellings not seen to be separable, the capacity is called a bound.
_BOUND_SHARE = 0.1


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ManifoldCapacity(Result):
    """The capacity with all correlations, and the draws behind it.

    Attributes:
        groups: their names, in sorted order.
        n: the number of features.
        settings: the other arguments, with a fingerprint of the data.

    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(6, 1, 30)) + 0.3 * rng.normal(size=(6, 8, 30))
    >>> result = jaxcap.manifolds.capacity(x)
    >>> round(result.alpha_c * result.critical_dimension), result.failed, result.is_bound
    (6, 0, False)
    """

    groups: np.ndarray
    n: int

    _KIND = "manifold_capacity"
    _MEASURE = "dimensions"
    _TRIAL = _UNIT = "draw"

    @property
    def axes(self) -> dict[str, np.ndarray]:
        """There are none: each measure has one value for each draw."""
        return {}

    @property
    def dimensions(self) -> np.ndarray:
        """Each draw's |v − t|²: NaN if it failed its check, and ∞ if no weights reach κ."""
        return self["dimensions"]

    @property
    def separable(self) -> np.ndarray:
        """Whether each draw's projection also led to weights that separate its labelling."""
        return self["separable"]

    @property
    def critical_dimension(self) -> float:
        """N*: in about so many random projections, half of the labellings are separable."""
        return float(self.mean())

    @property
    def alpha_c(self) -> float:
        """The capacity: the number of groups over N*."""
        return float(self._per_group().power(-1).mean)

    @property
    def error(self) -> float:
        """The standard error of `alpha_c` over draws, for these very points."""
        return float(self._per_group().power(-1).error)

    @property
    def alpha_c_interval(self) -> tuple[float, float]:
        """Its 95% interval."""
        return self._per_group().inverse_interval()

    @property
    def failed(self) -> int:
        """The number of draws whose projection failed its check. They are left out."""
        return int(np.isnan(self.dimensions).sum())

    @property
    def is_bound(self) -> bool:
        """Whether a tenth or more of the labellings were not seen to be separable.

        N* cannot pass the rank of the data, so `alpha_c` is then only an upper bound.
        """
        return self._unseparated() >= _BOUND_SHARE and self.alpha_c > 0

    def plot(self, *, ax: "Axes | None" = None, label: str | None = None) -> "Axes":
        """Draw a histogram of `dimensions`, with a line at their mean N*. Returns the axes."""
        ax = plotting.axes(ax)
        color = plotting.next_look(ax).color
        found = (
            rf"$\alpha_c$ {'≤' if self.is_bound else '='} {with_error(self.alpha_c, self.error)}"
        )
        label = found if label is None else f"{plotting.plain(label)}: {found}"
        finite = self.dimensions[np.isfinite(self.dimensions)]
        ax.hist(finite, bins="sqrt", color=color, alpha=0.4, label=label)
        if np.isfinite(self.critical_dimension):
            ax.axvline(self.critical_dimension, color=color)
        plotting.finish(ax, "dimensions needed, $|v - t|^2$", "draws")
        return ax

    def _has_value(self, name: str) -> np.ndarray:
        return ~np.isnan(self.dimensions)

    def _per_group(self) -> Estimate:
        return Estimate.of(self.dimensions / len(self.groups), 0, self._has_value("dimensions"))

    def _unseparated(self) -> float:
        checked = self.separable[~np.isnan(self.dimensions)]
        return float(np.sum(~checked) / max(len(checked), 1))

    def _doubts(self) -> Iterator[str]:
        draws = len(self.dimensions)
        if self.failed:
            yield (
                f"{self.failed} of {draws} projections failed their check and are left out; if the "
                "features differ in scale by many orders, standardise them"
            )
        causes = "the data has too few dimensions, or groups overlap or repeat"
        if self.settings["center"] and str(self.settings["labels"]) == "random":
            causes += ', or random labels gave all groups one sign (try labels="balanced")'
        if impossible := np.isinf(self.dimensions).sum():
            yield f"alpha_c is 0, as {impossible} of {draws} labellings have no margin: {causes}"
        elif self.is_bound:
            yield (
                f"alpha_c is only an upper bound, as {self._unseparated():.0%} of the labellings "
                f"were not seen to be separable with all {self.n} features: {causes}"
            )

    def __repr__(self) -> str:
        return (
            f"ManifoldCapacity: alpha_c = {with_error(self.alpha_c, self.error)}"
            f"{', an upper bound' * self.is_bound}; {len(self.groups)} groups, {self.n} features, "
            f"{len(self.dimensions)} draws{f', {self.failed} failed' * bool(self.failed)}"
        )
