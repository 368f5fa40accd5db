"""Finite-size scaling of the capacity."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcap.capacity.curve import capacity_curve
from jaxcap.capacity.result import CapacityCurve
from jaxcap.core.checks import seed_key, whole_number
from jaxcap.engine import files, style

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

    @property
    def ns(self) -> np.ndarray:
        """The number of inputs of each curve."""
        return np.array([curve.n for curve in self.curves])

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Draw α_c against 1/N with 95% intervals, and the fit. Returns the axes."""
        ax, (measured, limit) = style.axes(ax), style.looks(["", ""])
        values, errors = _points(self.curves)
        line = np.array([0, 1 / self.ns.min()])
        ax.plot(line, self.alpha_c + self.slope * line, color=style.THEORY, lw=1, label="fit")
        style.markers(ax, 1 / self.ns, values, _Z_95 * errors, "measured", measured)
        reach = self.alpha_c_interval[1] - self.alpha_c
        style.markers(ax, [0], [self.alpha_c], [reach], "extrapolated", limit)
        style.finish(ax, "$1/N$", r"capacity $\alpha_c$")
        return ax

    def save(self, path: files.PathLike) -> None:
        """Write an `.npz` file that `jaxcap.load` opens."""
        files.write(path, "capacity_scaling", dataclasses.asdict(self))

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


def capacity_scaling(ns: Any, *, seed: int = 0, **options: Any) -> CapacityScaling:
    """`capacity_curve(n=n, **options)` for each of `ns`, extrapolated to N → ∞.

    Each size gets its own seed, derived from `seed`, so that the points are independent.

    >>> low, high = jaxcap.capacity_scaling([10, 20], alphas=[1, 2, 4], trials=200).alpha_c_interval
    >>> low < 2 < high
    True
    """
    sizes = sorted({whole_number("each of ns", n) for n in np.ravel(ns).tolist()})
    if len(sizes) < 2:
        raise ValueError("ns must hold at least two different sizes")
    seed_key(seed)
    curves = []
    for n in sizes:
        own_seed = int(np.random.SeedSequence([int(seed), n]).generate_state(1)[0])
        curves.append(capacity_curve(n=n, seed=own_seed, **options))
        if not np.isfinite([curves[-1].alpha_c, *curves[-1].alpha_c_interval]).all():
            raise ValueError(f"at n = {n} the curve does not clearly cross 1/2; widen alphas")

    values, errors = _points(curves)
    inverse = 1 / np.array(sizes)
    (slope, limit), covariance = np.polyfit(inverse, values, 1, w=1 / errors, cov="unscaled")
    misfit = np.sum(((values - limit - slope * inverse) / errors) ** 2) / max(len(sizes) - 2, 1)
    reach = _Z_95 * float(np.sqrt(covariance[1, 1] * max(misfit, 1)))
    limit = float(limit)
    return CapacityScaling(curves, limit, (limit - reach, limit + reach), float(slope))


def _points(curves: list[CapacityCurve]) -> tuple[np.ndarray, np.ndarray]:
    """Each α_c and its standard error, which is kept above zero so that it can weight a fit."""
    widths = np.array([np.ptp(curve.alpha_c_interval) for curve in curves])
    return np.array([curve.alpha_c for curve in curves]), np.maximum(widths / (2 * _Z_95), 1e-6)
