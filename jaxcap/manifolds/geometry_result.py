"""The result of `manifolds.geometry`."""

import dataclasses
from typing import Any, Self

import numpy as np

from jaxcap.results import plotting
from jaxcap.results.estimates import Estimate, with_error
from jaxcap.results.plotting import Axes
from jaxcap.results.result import Result


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ManifoldGeometry(Result):
    """Each group's mean-field capacity, radius and dimension.

    Errors are standard errors over draws, with the points and shared directions held fixed. The
    measures have shape (group, draw). In the notation of `geometry`, "distance" is |v − t|²,
    "spread" |s̃ − E s̃|², and "alignment" √D cos(t′, s̃). They are NaN where a projection failed
    its check.

    Attributes:
        groups: their names in sorted order, which is that of `capacity`, `radius` and `dimension`.
        center_correlation: the mean |cos| between different centres, after subtracting their mean.
        residual_correlation: the same, once the shared directions are removed.
        shared_directions: how many were removed.
        settings: the other arguments, with a fingerprint of the data.

    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(6, 1, 30)) + 0.3 * rng.normal(size=(6, 8, 30))
    >>> jaxcap.manifolds.geometry(x)
    ManifoldGeometry: alpha_c = 1.0... ± ..., radius 0.3... ± ..., dimension 2... ± ...; 6 groups...
    """

    groups: np.ndarray
    center_correlation: float
    residual_correlation: float
    shared_directions: int

    _KIND = "manifold_geometry"
    _MEASURE = "distance"
    _TRIAL, _UNIT = "draw", "group"

    @property
    def axes(self) -> dict[str, np.ndarray]:
        """The names along "group"."""
        return {"group": self.groups}

    @property
    def samples(self) -> dict[str, np.ndarray]:
        """The measures, with shape (draws, groups)."""
        return {name: array.T for name, array in self.arrays.items()}

    @property
    def capacity(self) -> np.ndarray:
        """Each group's capacity, if all groups were like it and placed at random."""
        return self._distance().power(-1).mean

    @property
    def capacity_error(self) -> np.ndarray:
        """The standard errors of `capacity`."""
        return self._distance().power(-1).error

    @property
    def radius(self) -> np.ndarray:
        """The spread of each group's anchor points, in units of the length of its centre."""
        return self._radius().mean

    @property
    def radius_error(self) -> np.ndarray:
        """The standard errors of `radius`."""
        return self._radius().error

    @property
    def dimension(self) -> np.ndarray:
        """The number of directions in which each group's anchor points spread."""
        return self._dimension().mean

    @property
    def dimension_error(self) -> np.ndarray:
        """The standard errors of `dimension`."""
        return self._dimension().error

    @property
    def alpha_c(self) -> float:
        """The mean-field capacity of all the groups: the harmonic mean of `capacity`."""
        return float(self._distance().pooled().power(-1).mean)

    @property
    def error(self) -> float:
        """The standard error of `alpha_c`."""
        return float(self._distance().pooled().power(-1).error)

    @property
    def alpha_c_interval(self) -> tuple[float, float]:
        """The 95% interval of `alpha_c`."""
        return self._distance().pooled().inverse_interval()

    @property
    def mean_radius(self) -> float:
        """The mean of `radius` over the groups."""
        return float(self._radius().pooled().mean)

    @property
    def mean_radius_error(self) -> float:
        """The standard error of `mean_radius`."""
        return float(self._radius().pooled().error)

    @property
    def mean_dimension(self) -> float:
        """The mean of `dimension` over the groups."""
        return float(self._dimension().pooled().mean)

    @property
    def mean_dimension_error(self) -> float:
        """The standard error of `mean_dimension`."""
        return float(self._dimension().pooled().error)

    @property
    def failed(self) -> int:
        """The number of projections that failed their check. They are left out."""
        return int(np.isnan(self.samples["distance"]).sum())

    def plot(self, name: str | None = None, *, ax: Any = None, label: str | None = None) -> Axes:
        """Draw each group's radius, or its "capacity" or a measure, against its dimension."""
        name, ax = name or "radius", plotting.axes(ax)
        derived = {"radius": self._radius(), "capacity": self._distance().power(-1)}
        values, errors, _ = derived[name] if name in derived else self._estimate(name)
        look, label = plotting.next_look(ax), f"{label or 'groups'} (± s.e. over draws)"
        plotting.markers(ax, self.dimension, values, errors, label, look, self.dimension_error)
        plotting.finish(ax, "dimension", name)
        return ax

    def _with_trials(self, arrays: dict[str, np.ndarray]) -> Self:
        finished = self.groups[: arrays["distance"].shape[-1]]
        return dataclasses.replace(super()._with_trials(arrays), groups=finished)

    def _has_value(self, name: str) -> np.ndarray:
        return ~np.isnan(self[name])

    def _distance(self) -> Estimate:
        return self._estimate("distance")

    def _radius(self) -> Estimate:
        return self._estimate("spread").power(0.5)

    def _dimension(self) -> Estimate:
        return self._estimate("alignment").power(2)

    def __repr__(self) -> str:
        return (
            f"ManifoldGeometry: alpha_c = {with_error(self.alpha_c, self.error)}, "
            f"radius {with_error(self.mean_radius, self.mean_radius_error)}, "
            f"dimension {with_error(self.mean_dimension, self.mean_dimension_error)}, "
            "errors over draws; "
            f"{len(self.groups)} groups, centre correlation {self.center_correlation:.2f}, "
            f"shared directions removed: {self.shared_directions}"
            f"{f', {self.failed} projections failed' * bool(self.failed)}"
        )
