"""Each group's capacity, radius and dimension, from its anchor points."""

import contextlib
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from jaxcap.compiling import memory
from jaxcap.compiling.programs import call
from jaxcap.core.checks import flag, non_negative, warn, whole_number
from jaxcap.core.groups import Groups, Rows
from jaxcap.core.precision import tolerance
from jaxcap.core.random import as_seed, normal, seed_key
from jaxcap.core.types import Count
from jaxcap.engine.program import Program, trial_keys
from jaxcap.engine.progress import report
from jaxcap.engine.run import run
from jaxcap.manifolds import centres
from jaxcap.manifolds.geometry_result import ManifoldGeometry
from jaxcap.manifolds.groups import Manifolds
from jaxcap.results.files import PathLike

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
