"""Finite-size scaling of the capacity."""

import dataclasses
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from jaxcap import files, plotting
from jaxcap.capacity.curve import Request, breakdowns, curve_experiment, on_suitable_device
from jaxcap.capacity.half_load import LEAST_TRIALS
from jaxcap.capacity.result import CapacityCurve
from jaxcap.core.checks import as_numbers, as_seed, whole_number
from jaxcap.core.types import ArrayLike
from jaxcap.engine.experiment import side_by_side
from jaxcap.engine.failures import warn_of_failures
from jaxcap.engine.run import run

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_Z_95 = 1.959964


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class CapacityScaling:
    """Capacity curves at several N, and the fit α_c(N) = `alpha_c` + `slope` / N.

    `alpha_c_interval` is the 95% interval of the extrapolation, widened if the points scatter
    about the line by more than their own intervals allow. It trusts the form of the fit.

    >>> jaxcap.capacity_scaling([10, 20], alphas=[1, 2, 4], trials=200).ns
    array([10, 20])
    """

    curves: list[CapacityCurve]
    alpha_c: float
    alpha_c_interval: tuple[float, float]
    slope: float

    _KIND: ClassVar[str] = "capacity_scaling"

    @property
    def ns(self) -> np.ndarray:
        """The number of inputs of each curve."""
        return np.array([curve.n for curve in self.curves])

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Draw α_c against 1/N with 95% intervals, and the fit. Returns the axes."""
        ax, (measured, limit) = plotting.axes(ax), plotting.looks(["", ""])
        values, errors = _points(self.curves)
        line = np.array([0, 1 / self.ns.min()])
        ax.plot(line, self.alpha_c + self.slope * line, color=plotting.THEORY, lw=1, label="fit")
        plotting.markers(ax, 1 / self.ns, values, _Z_95 * errors, "measured", measured)
        reach = self.alpha_c_interval[1] - self.alpha_c
        plotting.markers(ax, [0], [self.alpha_c], [reach], "extrapolated", limit)
        plotting.finish(ax, "$1/N$", r"capacity $\alpha_c$")
        return ax

    def save(self, path: files.PathLike) -> None:
        """Write an `.npz` file that `jaxcap.load` opens."""
        curves = [curve._content() for curve in self.curves]
        files.write(path, self._KIND, vars(self) | {"curves": curves})

    def _identity(self) -> dict[str, Any]:
        each = [curve._identity() for curve in self.curves]
        return {name: [identity.get(name) for identity in each] for name in each[0]}

    def _trial_arrays(self) -> list[dict[str, np.ndarray]]:
        return [curve._trial_arrays() for curve in self.curves]

    def _with_trials(self, arrays: list[dict[str, np.ndarray]]) -> "CapacityScaling":
        pairs = zip(self.curves, arrays, strict=True)
        return _extrapolated([curve._with_trials(own) for curve, own in pairs])

    @classmethod
    def _from_saved(cls, content: dict[str, Any]) -> "CapacityScaling":
        curves = [CapacityCurve._from_saved(curve) for curve in content.pop("curves")]
        return cls(curves, alpha_c_interval=tuple(content.pop("alpha_c_interval")), **content)

    def __repr__(self) -> str:
        low, high = self.alpha_c_interval
        return (
            f"CapacityScaling: alpha_c → {self.alpha_c:.3f} (95%: {low:.3f} to {high:.3f}) "
            f"from n = {', '.join(map(str, self.ns))}"
        )


def capacity_scaling(ns: ArrayLike, *, seed: int = 0, **options: Any) -> CapacityScaling:
    """A capacity curve at each of several sizes, extrapolated to N → ∞.

    Args:
        ns: the numbers of inputs.
        seed: each size gets its own seed from it, so that the points are independent.
        **options: those of `capacity_curve`. One `checkpoint` keeps the trials of all sizes.

    Returns:
        A `CapacityScaling`, with the `curves` and the extrapolated `alpha_c`.

    >>> low, high = jaxcap.capacity_scaling([10, 20], alphas=[1, 2, 4], trials=200).alpha_c_interval
    >>> low < 2 < high
    True
    """
    given = np.ravel(as_numbers("ns", ns)).tolist()
    sizes = sorted({whole_number("each of ns", n) for n in given})
    if len(sizes) < 2:
        raise ValueError("ns must hold at least two different sizes")
    seed = as_seed(seed)
    trials, requests = options.get("trials", 100), [Request.of(n=n, **options) for n in sizes]
    seeds = [int(np.random.SeedSequence([seed, n]).generate_state(1)[0]) for n in sizes]
    with on_suitable_device(requests[0], options.get("dtype")) as dtype:
        pairs = [
            curve_experiment(r, trials, s, dtype) for r, s in zip(requests, seeds, strict=True)
        ]
        blank = _extrapolated([curve for _, curve in pairs])
        experiment = side_by_side([each for each, _ in pairs], blank)
        scaling = blank._with_trials(run(experiment, trials, options.get("checkpoint")))
    for curve in scaling.curves:
        if not _crosses(curve):
            raise ValueError(f"at n = {curve.n} the curve does not clearly cross 1/2; widen alphas")
        warn_of_failures(breakdowns(curve), f"count as not stored at n = {curve.n}")
    return scaling


def _crosses(curve: CapacityCurve) -> bool:
    return bool(np.isfinite(curve.alpha_c) and not np.isinf(curve.alpha_c_interval).any())


def _extrapolated(curves: list[CapacityCurve]) -> CapacityScaling:
    """NaN where the curves do not yet tell."""
    if not all(map(_crosses, curves)):
        return CapacityScaling(curves, np.nan, (np.nan, np.nan), np.nan)
    values, errors = _points(curves)
    inverse = 1 / np.array([curve.n for curve in curves])
    if curves[0].verdicts.shape[1] < LEAST_TRIALS:
        slope, limit = np.polyfit(inverse, values, 1).tolist()
        return CapacityScaling(curves, limit, (np.nan, np.nan), slope)
    (slope, limit), covariance = np.polyfit(inverse, values, 1, w=1 / errors, cov="unscaled")
    misfit = np.sum(((values - limit - slope * inverse) / errors) ** 2) / max(len(curves) - 2, 1)
    reach = _Z_95 * float(np.sqrt(covariance[1, 1] * max(misfit, 1)))
    limit = float(limit)
    return CapacityScaling(curves, limit, (limit - reach, limit + reach), float(slope))


def _points(curves: list[CapacityCurve]) -> tuple[np.ndarray, np.ndarray]:
    """Each α_c and its standard error, which is kept above zero so that it can weight a fit."""
    widths = np.array([np.ptp(curve.alpha_c_interval) for curve in curves])
    return np.array([curve.alpha_c for curve in curves]), np.maximum(widths / (2 * _Z_95), 1e-6)
