"""Finite-size scaling of the capacity."""

import dataclasses
from typing import Any

import numpy as np

from jaxcap.capacity.curve import Request, on_suitable_device, plan_curve
from jaxcap.capacity.proofs import YES
from jaxcap.capacity.result import LEAST_TRIALS, CapacityCurve
from jaxcap.core.checks import flat_list, whole_number
from jaxcap.core.random import as_seed
from jaxcap.core.types import ArrayLike
from jaxcap.engine.run import run
from jaxcap.results import plotting
from jaxcap.results.curves import Curves
from jaxcap.results.plotting import Axes
from jaxcap.results.result import Z_95

_EXPONENTS = (1, 1 / 2, 1 / 3)


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CapacityScaling(Curves):
    """Capacity curves at several N, and the fit α_c(N) = `alpha_c` + `slope` / N.

    `alpha_c_interval` is the 95% interval of the extrapolation, widened if the points scatter
    about the line by more than their own intervals allow. Only for Cover's problem is the form of
    the fit known. Elsewhere the interval also spans corrections in N^(−1/2) and N^(−1/3).
    Its measure is "largest_load", the largest load that each trial stores, with shape (n, trial).

    >>> jaxcap.capacity_scaling([10, 20], alphas=[1, 2, 4], trials=200).ns
    array([10, 20])
    """

    curves: list[CapacityCurve]
    alpha_c: float
    alpha_c_interval: tuple[float, float]
    slope: float

    _KIND = "capacity_scaling"
    _MEASURE = "largest_load"

    @property
    def axes(self) -> dict[str, np.ndarray]:
        """The values along "n"."""
        return {"n": self.ns}

    @property
    def ns(self) -> np.ndarray:
        """The number of inputs of each curve."""
        return np.array([curve.n for curve in self.curves])

    def plot(
        self, name: str | None = None, *, ax: Any = None, label: str | None = None, **more: Any
    ) -> Axes:
        """Draw α_c against 1/N with 95% intervals and the fit, or else a measure against N."""
        if name is not None:
            return super().plot(name, ax=ax, label=label, **more)
        ax = plotting.axes(ax)
        measured, limit = plotting.looks([""] * (len(ax.containers) + 2))[-2:]
        values, errors = _points(self.curves)
        line = np.array([0, 1 / self.ns.min()])
        ax.plot(line, self.alpha_c + self.slope * line, color=plotting.THEORY, lw=1, label="fit")
        plotting.markers(ax, 1 / self.ns, values, Z_95 * errors, label or "measured", measured)
        reach = np.abs(np.array(self.alpha_c_interval) - self.alpha_c)[:, None]
        plotting.markers(ax, [0], [self.alpha_c], reach, "extrapolated", limit)
        plotting.finish(ax, "$1/N$", r"capacity $\alpha_c$")
        return ax

    @classmethod
    def _of(
        cls, curves: list[CapacityCurve], alpha_c: float, interval: Any, slope: float
    ) -> "CapacityScaling":
        largest = [_largest_loads(curve) for curve in curves if curve.arrays]
        arrays = {"largest_load": np.array(largest)} if largest else {}
        settings = {name: value for name, value in curves[0].settings.items() if name != "seed"}
        fit = {"alpha_c": alpha_c, "alpha_c_interval": interval, "slope": slope}
        return cls(curves=curves, arrays=arrays, settings=settings, **fit)

    def _subject(self) -> str:
        return "measured"

    def _content(self) -> dict[str, Any]:
        fit = {name: getattr(self, name) for name in ("alpha_c", "alpha_c_interval", "slope")}
        return fit | {"curves": [curve._content() for curve in self.curves]}

    def _identity(self) -> dict[str, Any]:
        each = [curve._identity() for curve in self.curves]
        if "cannot_resume" in each[0]:
            return each[0]
        names = [name for name, value in each[0].items() if value is not None]
        return {name: [identity[name] for identity in each] for name in names}

    def _trial_arrays(self) -> list[dict[str, np.ndarray]]:
        return [curve._trial_arrays() for curve in self.curves]

    def _with_trials(self, arrays: list[dict[str, np.ndarray]]) -> "CapacityScaling":
        pairs = zip(self.curves, arrays, strict=True)
        return _extrapolated([curve._with_trials(own) for curve, own in pairs])

    @classmethod
    def _from_saved(cls, content: dict[str, Any]) -> "CapacityScaling":
        curves = [CapacityCurve._from_saved(curve) for curve in content.pop("curves")]
        return cls._of(
            curves, content["alpha_c"], tuple(content["alpha_c_interval"]), content["slope"]
        )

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
        **options: those of `capacity_curve`, except `grid`. One `checkpoint` keeps all sizes.

    Returns:
        A `CapacityScaling`, with the `curves` and the extrapolated `alpha_c`.

    >>> low, high = jaxcap.capacity_scaling([10, 20], alphas=[1, 2, 4], trials=200).alpha_c_interval
    >>> low < 2 < high
    True
    """
    sizes = np.unique(flat_list("ns", ns, whole_number)).tolist()
    if len(sizes) < 2:
        raise ValueError("ns must hold at least two different sizes")
    if options.get("grid"):
        raise ValueError("capacity_scaling takes no grid; call it once for each value")
    trials, checkpoint = options.pop("trials", 100), options.pop("checkpoint", None)
    seeds = [np.random.SeedSequence([as_seed(seed), n]).generate_state(1).item() for n in sizes]
    asked = [Request(n=n, seed=own, **options) for n, own in zip(sizes, seeds, strict=True)]
    with on_suitable_device(asked[0], checkpoint) as checkpoint:
        curves, programs = zip(*(plan_curve(each, trials) for each in asked), strict=True)

        def assemble(results: list[Any]) -> list[dict[str, np.ndarray]]:
            return list(map(CapacityCurve._assemble, curves, results))

        scaling = run(_extrapolated(list(curves)), programs, assemble, trials, checkpoint)
    for curve in scaling.curves:
        if not _crosses(curve):
            raise ValueError(f"at n = {curve.n} the curve does not clearly cross 1/2; widen alphas")
        curve._warn_of_breakdowns(f"count as not stored at n = {curve.n}")
    return scaling


def _largest_loads(curve: CapacityCurve) -> np.ndarray:
    if "last_stored" in curve:
        return curve._sizes({}).load(curve["last_stored"])
    return np.where(curve.verdicts == YES, curve.alphas[:, None], 0).max(axis=0)


def _crosses(curve: CapacityCurve) -> bool:
    return bool(np.isfinite(curve.alpha_c) and not np.isinf(curve.alpha_c_interval).any())


def _extrapolated(curves: list[CapacityCurve]) -> CapacityScaling:
    """NaN where the curves do not yet tell."""
    if not all(map(_crosses, curves)):
        return CapacityScaling._of(curves, np.nan, (np.nan, np.nan), np.nan)
    values, errors = _points(curves)
    inverse = 1 / np.array([curve.n for curve in curves])
    if curves[0].verdicts.shape[1] < LEAST_TRIALS:
        slope, limit = np.polyfit(inverse, values, 1).tolist()
        return CapacityScaling._of(curves, limit, (np.nan, np.nan), slope)
    exponents = _EXPONENTS[: 1 if curves[0]._is_covers_problem() else None]
    limits, reaches, slopes = np.transpose([_line(inverse**k, values, errors) for k in exponents])
    interval = max(float(np.min(limits - reaches)), 0.0), float(np.max(limits + reaches))
    return CapacityScaling._of(curves, float(limits[0]), interval, float(slopes[0]))


def _line(x: np.ndarray, values: np.ndarray, errors: np.ndarray) -> tuple[float, float, float]:
    """A weighted fit's value at x = 0, the reach of its 95% interval, and its slope."""
    (slope, limit), covariance = np.polyfit(x, values, 1, w=1 / errors, cov="unscaled")
    misfit = np.sum(((values - limit - slope * x) / errors) ** 2) / max(len(x) - 2, 1)
    return limit, Z_95 * np.sqrt(covariance[1, 1] * max(misfit, 1)), slope


def _points(curves: list[CapacityCurve]) -> tuple[np.ndarray, np.ndarray]:
    """Each α_c and its standard error, which is kept above zero so that it can weight a fit."""
    widths = np.array([np.ptp(curve.alpha_c_interval) for curve in curves])
    return np.array([curve.alpha_c for curve in curves]), np.maximum(widths / (2 * Z_95), 1e-6)
