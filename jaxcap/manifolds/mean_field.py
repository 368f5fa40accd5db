"""Each group's capacity, radius and dimension, from its anchor points."""

import contextlib
import dataclasses
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from jaxcap.compiling import memory
from jaxcap.compiling.programs import call
from jaxcap.core.checks import flag, non_negative, warn, whole_number
from jaxcap.core.groups import Groups, Rows
from jaxcap.core.precision import on_the_host, tolerance
from jaxcap.core.random import as_seed, normal, seed_key
from jaxcap.core.types import Count
from jaxcap.engine.program import Program, trial_keys
from jaxcap.engine.progress import report
from jaxcap.engine.run import run
from jaxcap.manifolds import centres
from jaxcap.manifolds.draws import Manifolds
from jaxcap.results import plotting
from jaxcap.results.files import PathLike
from jaxcap.results.plotting import Axes
from jaxcap.results.result import Estimate, Result, with_error


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ManifoldGeometry(Result):
    """Each group's mean-field capacity, radius and dimension.

    Errors are standard errors over draws, with the points and shared directions held fixed. The
    measures have shape (group, draw). In the notation of `geometry`, "distance" is |v − t|²,
    "spread" |s̃ − E s̃|², and "alignment" √D cos(t′, s̃). They are NaN where a projection failed
    its check.

    Attributes:
        groups: their names in order, which is that of `capacity`, `radius` and `dimension`.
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


# A centre this much shorter than the data's largest entry is taken to be at the origin.
_NEGLIGIBLE = 1e-10


def geometry(
    x: Rows,
    groups: Groups = None,
    *,
    draws: int = 200,
    seed: int = 0,
    kappa: float = 0.0,
    decorrelate: bool = True,
    checkpoint: PathLike | None = None,
) -> ManifoldGeometry:
    """Each group's mean-field capacity, radius and dimension.

    The mean of the centres is subtracted. A group with centre c is then described by its points
    s = (x − c)/|c|, in D = min(samples, features) dimensions. For a Gaussian vector t = (t′, t₀),
    let v be the nearest vector with (s, 1)·v ≤ −κ for all s. The points whose constraints are
    active are the support vectors, and their weighted mean is the anchor point s̃. With E the mean
    over t,

        capacity = 1/E |v − t|²,   radius = √(E |s̃ − E s̃|²),   dimension = D (E cos(t′, s̃))².

    The theory assumes that the groups are uncorrelated. `manifolds.capacity` does not, so prefer
    its result, and use `geometry` to see why the capacity is high or low.

    Args:
        x, groups: as in `capacity`.
        draws: how many vectors t to average over, for each group.
        seed: the random seed of the draws.
        kappa: the margin, in units of the length of the group's centre.
        decorrelate: first remove the directions that make the centres most correlated.
        checkpoint: a file that keeps the finished groups, from which the same call resumes.

    Returns:
        `capacity`, `radius` and `dimension` for each group, their means, and standard errors.

    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(6, 1, 30)) + 0.3 * rng.normal(size=(6, 8, 30))
    >>> result = jaxcap.manifolds.geometry(x)
    >>> result.radius.shape, round(result.mean_radius, 1)
    ((6,), 0.3)

    References:
        Chung, Lee and Sompolinsky, Phys. Rev. X 8, 031003 (2018).
        Cohen, Chung, Lee and Sompolinsky, Nat. Commun. 11, 746 (2020).
    """
    draws, seed = whole_number("draws", draws), as_seed(seed)
    kappa, decorrelate = non_negative("kappa", kappa), flag("decorrelate", decorrelate)
    data = Manifolds.checked(x, groups)
    middles, offsets = _centres_and_offsets(data)
    _check_off_origin(middles, data.names, "the mean of all centres")

    axes = min(max(map(len, offsets)), middles.shape[1])
    size = 8 * 4 * draws * (axes + max(map(len, offsets)))
    memory.check(size, "one group needs", "use fewer draws or points", on_host=True)

    correlation, shared = centres.correlation(middles), np.zeros((middles.shape[1], 0))
    if decorrelate:
        shared = centres.shared_directions(middles)
        middles = centres.without(middles, shared)
        offsets = [centres.without(points, shared) for points in offsets]
        _check_off_origin(middles, data.names, "the origin, unless decorrelate=False")

    settings = {
        **{"data": data.fingerprint(), "draws": draws, "seed": seed, "kappa": kappa},
        **{"decorrelate": decorrelate, "dtype": "float64"},
        # Revision 1 had another origin, and another search for shared directions.
        "revision": 1 + bool(decorrelate or np.ptp(np.bincount(data.members))),
    }
    empty = ManifoldGeometry(
        groups=data.names,
        center_correlation=correlation,
        residual_correlation=centres.correlation(middles),
        shared_directions=shared.shape[1],
        arrays={},
        settings=settings,
    )
    shapes = _Shapes(middles, offsets, axes, kappa, draws, seed)
    program = Program(_one_group, shapes, on_host=True, host_bytes=size)
    result = run(empty, program, dict, len(data.names), checkpoint)
    if result.failed:
        warn(f"{result.failed} projections failed their check and are left out")
    return result


def _centres_and_offsets(data: Manifolds) -> tuple[np.ndarray, list[np.ndarray]]:
    """Each centre from the mean of them all, and each group's points from its centre."""
    sizes, rows = np.bincount(data.members), data.rows
    scale = np.max(rows.max(axis=0) - rows.min(axis=0))  # the results do not depend on it
    middles, offsets = [], []
    for points in np.split(rows, np.cumsum(sizes)[:-1]):
        # Subtracting a point first leaves equal points exactly equal to their centre.
        from_first = (points - points[0]) / scale
        mean = from_first.mean(axis=0)
        middles.append((points[0] - rows[0]) / scale + mean)
        offsets.append(from_first - mean)
    return middles - np.mean(middles, axis=0), offsets


def _check_off_origin(middles: np.ndarray, names: np.ndarray, place: str) -> None:
    if (is_lost := np.linalg.norm(middles, axis=1) <= _NEGLIGIBLE).any():
        which = "every group" if is_lost.all() else f"the group {names[is_lost].tolist()[0]!r}"
        raise ValueError(
            f"the centre of {which} lies at {place}; a radius is relative to the centre's length, "
            "so there is none, but manifolds.capacity needs no centres"
        )


class _Shapes(NamedTuple):
    middles: np.ndarray
    offsets: list[np.ndarray]
    axes: int  # the most that any group has
    kappa: float
    draws: int
    seed: int


def gaussian_vectors(key: Array, group: Count, draws: int, axes: int) -> Array:
    """A group's t, with t₀ last."""
    return normal(trial_keys(key, group)[0], (draws, axes + 1), jnp.result_type(float))


@on_the_host()
def _one_group(groups: _Shapes, group: int) -> dict[str, np.ndarray]:
    shape = _in_own_axes(groups.offsets[group]) / np.linalg.norm(groups.middles[group])
    sizes = {"draws": groups.draws, "axes": groups.axes}
    drawn = np.asarray(
        call(gaussian_vectors, seed_key(groups.seed), group, optimise=False, **sizes)
    )
    within = drawn[:, : shape.shape[1]]
    # Raising t₀ by κ moves the constraints' apex to the origin.
    ts = np.column_stack([within, drawn[:, -1] + groups.kappa])
    shifts = _shifts(np.column_stack([shape, np.ones(len(shape))]), ts)

    totals, nearest = shifts[:, -1:], shape[np.argmax(within @ shape.T, axis=1)]
    anchors = np.divide(shifts[:, :-1], totals, nearest, where=totals != 0)
    lengths = np.linalg.norm(within, axis=1) * np.linalg.norm(anchors, axis=1)
    cosines = np.vecdot(within, anchors) / np.maximum(lengths, 1e-300)
    return {
        "distance": np.sum(shifts**2, axis=1),
        "spread": np.sum((anchors - np.nanmean(anchors, axis=0)) ** 2, axis=1),
        "alignment": shape.shape[1] ** 0.5 * cosines,
    }


def _in_own_axes(points: np.ndarray) -> np.ndarray:
    if len(points) >= points.shape[1]:
        return points
    own = np.transpose(np.linalg.qr(points.T, mode="r"))
    return own * np.where(own.diagonal() < 0, -1, 1)  # or rounding would choose each axis's sense


def _shifts(rows: np.ndarray, ts: np.ndarray) -> np.ndarray:
    """Each t − v, for the nearest v with `rows` v ≤ 0. It is NaN if it fails its check."""
    rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    multipliers = np.zeros((len(ts), len(rows)))
    for draw in np.flatnonzero((ts @ rows.T).max(axis=1) > 0):
        with contextlib.suppress(RuntimeError):  # it gave up, which the check then shows
            multipliers[draw] = scipy.optimize.nnls(rows.T, ts[draw])[0]
        report()
    shifts = multipliers @ rows
    violations = (ts - shifts) @ rows.T
    errors = np.where(multipliers > 0, np.abs(violations), violations).max(axis=1)
    allowed = tolerance(ts) * (np.linalg.norm(ts, axis=1) + multipliers.sum(axis=1))
    return np.where((errors <= allowed)[:, None], shifts, np.nan)
