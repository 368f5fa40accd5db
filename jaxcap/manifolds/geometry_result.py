"""The result of `manifolds.geometry`."""

import dataclasses
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from jaxcap import files, plotting
from jaxcap.manifolds.estimates import Estimate, with_error

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SAMPLED = ("distance", "spread", "alignment")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ManifoldGeometry:
    """Each group's mean-field capacity, radius and dimension.

    Errors are standard errors over draws, for these very points and shared directions.

    Attributes:
        groups: their names in sorted order, which is that of `capacity`, `radius` and `dimension`.
        center_correlation: the mean |cos| between different centres, less their mean.
        residual_correlation: the same, once the shared directions are removed.
        shared_directions: how many were removed.
        samples: arrays of shape (draws, groups): "distance" is |v − t|², "spread" |s̃ − E s̃|², and
            "alignment" √D cos(t′, s̃). They are NaN where a projection failed its check.
        settings: the other arguments, with a fingerprint of the data.

    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(6, 1, 30)) + 0.3 * rng.normal(size=(6, 8, 30))
    >>> jaxcap.manifolds.geometry(x)
    ManifoldGeometry: alpha_c = 1.0... ± ..., radius 0.3... ± ..., dimension 2... ± ...; 6 groups...
    """

    _KIND: ClassVar[str] = "manifold_geometry"

    groups: np.ndarray
    center_correlation: float
    residual_correlation: float
    shared_directions: int
    samples: dict[str, np.ndarray]
    settings: dict[str, Any]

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
        """Each group's extent as a perceptron sees it, in units of its centre's length."""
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
        return float(self._distance().over_groups().power(-1).mean)

    @property
    def error(self) -> float:
        """The standard error of `alpha_c`."""
        return float(self._distance().over_groups().power(-1).error)

    @property
    def alpha_c_interval(self) -> tuple[float, float]:
        """Its 95% interval."""
        return self._distance().over_groups().inverse_interval()

    @property
    def mean_radius(self) -> float:
        """The mean of `radius` over the groups."""
        return float(self._radius().over_groups().mean)

    @property
    def mean_radius_error(self) -> float:
        """Its standard error."""
        return float(self._radius().over_groups().error)

    @property
    def mean_dimension(self) -> float:
        """The mean of `dimension` over the groups."""
        return float(self._dimension().over_groups().mean)

    @property
    def mean_dimension_error(self) -> float:
        """Its standard error."""
        return float(self._dimension().over_groups().error)

    @property
    def failed(self) -> int:
        """The number of projections that failed their check. They are left out."""
        return int(np.isnan(self.samples["distance"]).sum())

    def plot(self, *, ax: "Axes | None" = None, label: str = "groups") -> "Axes":
        """Draw each group's radius against its dimension. Returns the axes."""
        ax = plotting.axes(ax)
        look = plotting.next_look(ax)
        plotting.markers(
            ax, self.dimension, self.radius, self.radius_error, label, look, self.dimension_error
        )
        plotting.finish(ax, "dimension", "radius")
        return ax

    def save(self, path: files.PathLike) -> None:
        """Write an `.npz` file that `jaxcap.load` opens."""
        files.write(path, self._KIND, vars(self))

    @classmethod
    def _from_saved(cls, content: dict[str, Any]) -> Self:
        return cls(**content)

    def _identity(self) -> dict[str, Any]:
        return self.settings

    def _with_trials(self, arrays: dict[str, np.ndarray]) -> Self:
        finished = arrays["distance"].shape[-1]
        return dataclasses.replace(self, groups=self.groups[:finished], samples=arrays)

    def _trial_arrays(self) -> dict[str, np.ndarray]:
        return self.samples

    def _distance(self) -> Estimate:
        return Estimate.of(self.samples["distance"])

    def _radius(self) -> Estimate:
        return Estimate.of(self.samples["spread"]).power(0.5)

    def _dimension(self) -> Estimate:
        return Estimate.of(self.samples["alignment"]).power(2)

    def __repr__(self) -> str:
        return (
            f"ManifoldGeometry: alpha_c = {with_error(self.alpha_c, self.error)}, "
            f"radius {with_error(self.mean_radius, self.mean_radius_error)}, "
            f"dimension {with_error(self.mean_dimension, self.mean_dimension_error)}; "
            f"{len(self.groups)} groups, centre correlation {self.center_correlation:.2f}, "
            f"shared directions removed: {self.shared_directions}"
            f"{f', {self.failed} projections failed' * bool(self.failed)}"
        )
