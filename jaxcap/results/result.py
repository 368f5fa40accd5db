"""The one kind of result that every experiment over trials returns, and its means and errors."""

import abc
import dataclasses
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
import scipy

from jaxcap.core.checks import choice
from jaxcap.core.fit import has_broken_down
from jaxcap.core.types import PyTree
from jaxcap.results import files

if TYPE_CHECKING:
    import xarray

Z_95 = 1.959964  # standard errors in half of a 95% interval


class Estimate(NamedTuple):
    mean: np.ndarray
    error: np.ndarray  # the standard error; NaN from fewer than two samples
    samples: np.ndarray  # how many

    @classmethod
    def of(cls, samples: np.ndarray, axis: int, is_kept: np.ndarray) -> "Estimate":
        count = is_kept.sum(axis)
        with np.errstate(all="ignore"):
            mean = np.sum(samples, axis, float, where=is_kept) / count
            squares = np.sum((samples - np.expand_dims(mean, axis)) ** 2, axis, where=is_kept)
            return cls(mean, np.sqrt(squares / (count - 1) / count), count)

    def pooled(self) -> "Estimate":
        """The mean of independent estimates."""
        error = np.sqrt(np.sum(self.error**2)) / len(self.mean)
        return Estimate(self.mean.mean(), error, self.samples.sum())

    def power(self, exponent: float) -> "Estimate":
        """With its error to first order."""
        with np.errstate(all="ignore"):
            mean, slope = self.mean**exponent, exponent * self.mean ** (exponent - 1)
            is_exact = (self.error == 0) & np.isfinite(mean)
            return Estimate(mean, np.where(is_exact, 0, np.abs(slope) * self.error), self.samples)

    def inverse_interval(self) -> tuple[float, float]:
        """Student's 95% interval of the mean, turned into one of 1/mean."""
        reach = scipy.special.stdtrit(self.samples - 1, 0.975) * self.error
        with np.errstate(all="ignore"):
            low, high = 1 / (self.mean + reach), 1 / np.maximum(self.mean - reach, 0)
        return float(low), float(high)


def with_error(value: float, error: float) -> str:
    return f"{value:#.3g}" + (f" ± {error:.2g}" if np.isfinite(error) else "")


def with_interval(value: float, low: float, high: float) -> str:
    return f"{value:.3f}" + f" (95%: {low:.3f} to {high:.3f})" * bool(np.isfinite(low))


def standard_error(samples: np.ndarray) -> np.ndarray:
    """Of the mean over the last axis."""
    return Estimate.of(samples, -1, np.ones(samples.shape, bool)).error


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(files.Saved, abc.ABC):
    """Measures over trials, with named axes. `result[name]` is a measure's NumPy array.

    An array has the result's `axes`, then the trial, and then any axes of the measure's own.

    Attributes:
        arrays: every measure, by name.
        settings: the experiment's other arguments. Its "revision", by default 1, is raised where
            a correction alters the numbers, so that no checkpoint mixes old ones with new.
        grid: the values along each axis of the grid, by name.

    >>> result = jaxcap.capacity_curve(n=20, alphas=[1, 4], trials=20, grid={"kappa": [0, 2]})
    >>> list(result.axes), result.mean("verdicts")
    (['kappa', 'alpha'], array([[1., 0.],
           [0., 0.]]))
    """

    arrays: dict[str, np.ndarray]
    settings: dict[str, Any]
    grid: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    _MEASURE: ClassVar[str]  # the one that is meant if none is named
    _TRIAL: ClassVar[str] = "trial"  # the axis that means are taken over
    _UNIT: ClassVar[str] = "trial"  # the axis along which a run proceeds, and resumes
    _DECIDED_BY: ClassVar[tuple[str, ...]] = ()  # the fields that a checkpoint must agree on

    @property
    @abc.abstractmethod
    def axes(self) -> dict[str, np.ndarray]:
        """The values along each axis that comes before the trial's, by name."""

    @property
    def trials(self) -> int:
        """The number of trials."""
        return self._along(self._TRIAL, self._main_measure()).shape[-1]

    def __getitem__(self, name: str) -> np.ndarray:
        return choice("measure", name, self.arrays)

    def __contains__(self, name: str) -> bool:
        return name in self.arrays

    def mean(self, name: str | None = None) -> np.ndarray:
        """A measure's mean over the trials that have a value; NaN if none has."""
        return self._estimate(name or self._main_measure()).mean

    def sem(self, name: str | None = None) -> np.ndarray:
        """The standard error of `mean`; NaN from fewer than two trials."""
        return self._estimate(name or self._main_measure()).error

    @abc.abstractmethod
    def plot(self, name: str | None = None, *, ax: Any = None, label: str | None = None) -> Any:
        """Draw the result. Each kind has its own picture, and some have more options.

        Args:
            name: the measure; by default the one of `mean()`.
            ax: the axes to draw on; by default new ones.
            label: a name for this result in the legend, among others on the same axes.

        Returns:
            The axes, or a list of them if the picture has several panels.
        """

    def to_xarray(self) -> "xarray.Dataset":
        """All measures, with named dimensions. It needs the `xarray` extra.

        The axes of an array measure are called NAME_0, NAME_1 and so on.
        """
        import xarray

        return xarray.Dataset(
            {name: (self._dimensions(name), array) for name, array in self.arrays.items()},
            coords=self.axes | {self._TRIAL: np.arange(self.trials)},
            attrs=self._attributes(),
        )

    # What an experiment may change.

    def _main_measure(self) -> str:
        return self._MEASURE

    def _axes_of(self, name: str) -> list[str]:
        """Those that this measure has."""
        return list(self.axes)

    def _has_value(self, name: str) -> np.ndarray:
        """Which of a measure's entries count in its mean."""
        return ~self._has_broken_down(name)

    def _has_broken_down(self, name: str) -> np.ndarray:
        """Which entries are missing because a fit diverged. Counts and flags never are."""
        values, own = self[name], self._dimensions(name)
        has = self._dimensions("status") if "status" in self else None
        if values.dtype.kind != "f" or has is None or not set(has) <= set(own):
            return np.zeros(values.shape, bool)
        lacking = [k for k, axis in enumerate(own) if axis not in has]
        is_broken = np.expand_dims(has_broken_down(self["status"]), lacking)
        return np.broadcast_to(is_broken, values.shape)

    def _attributes(self) -> dict[str, Any]:
        return {name: v for name, v in self.settings.items() if isinstance(v, int | float | str)}

    # What files, checkpoints and plots use.

    def _dimensions(self, name: str) -> list[str]:
        shared = [*self._axes_of(name), self._TRIAL]
        own = [f"{name}_{k}" for k in range(self[name].ndim - len(shared))]
        while any(axis in self.arrays or axis in shared for axis in own):
            own = [axis + "_" for axis in own]
        return shared + own

    def _place(self, axis: str, name: str) -> int:
        return [*self._axes_of(name), self._TRIAL].index(axis)

    def _along(self, axis: str, name: str) -> np.ndarray:
        """A measure with this axis last."""
        return np.moveaxis(self[name], self._place(axis, name), -1)

    def _estimate(self, name: str) -> Estimate:
        return Estimate.of(self[name], self._place(self._TRIAL, name), self._has_value(name))

    def _trial_arrays(self) -> PyTree:
        """The arrays as the engine has them, with its unit last."""
        return {name: self._along(self._UNIT, name) for name in self.arrays}

    def _with_trials(self, arrays: PyTree) -> Self:
        """The result that has these `_trial_arrays`."""
        names = [name for name in self.arrays | arrays if name in arrays]  # in this one's order
        moved = {k: np.moveaxis(arrays[k], -1, self._place(self._UNIT, k)) for k in names}
        return dataclasses.replace(self, arrays=moved)

    def _identity(self) -> dict[str, Any]:
        """All that decides a trial's outcome, under names that a user would recognise."""
        fields = {{"rules": "labels"}.get(k, k): getattr(self, k) for k in self._DECIDED_BY}
        grid = [*self.grid.items(), self.settings.get("grid")]
        return fields | {"revision": 1} | self.settings | {"grid": grid}

    def __getstate__(self) -> dict[str, Any]:
        return files.Saved._content(self)
