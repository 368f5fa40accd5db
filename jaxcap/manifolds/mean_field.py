"""Each group's capacity, radius and dimension, from its anchor points."""

import dataclasses
import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcap.compiling import memory
from jaxcap.core.checks import as_seed, flag, non_negative, whole_number
from jaxcap.core.norms import or_one, unit_length
from jaxcap.core.precision import float_dtype
from jaxcap.core.random import normal
from jaxcap.core.types import ArrayLike, Count, static
from jaxcap.engine.program import Program, trial_keys
from jaxcap.engine.run import compiling_meanwhile, run
from jaxcap.manifolds import centres
from jaxcap.manifolds.geometry_result import ManifoldGeometry
from jaxcap.manifolds.groups import Groups, Manifolds, as_groups
from jaxcap.results.files import PathLike
from jaxcap.solvers.cone.projection import prepare, project_each

# The most draws that are solved side by side. They all wait for the slowest.
LANES = 32
_MOST_POINTS_FOR_GRAM = 2048
# A centre this much shorter than the data's largest entry is taken to be at the origin.
_NEGLIGIBLE = 1e-10
# Up to so many draws × groups × points × axes, and axes, compiling takes longer than running.
_BRIEF, _FEW_AXES = 1.5e7, 64
_REMEDY = "use fewer draws or points"


def geometry(
    x: Manifolds,
    groups: ArrayLike | None = None,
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
    data, dtype = as_groups(x, groups), float_dtype(None)
    middles, offsets = _centres_and_offsets(data)
    _check_off_origin(middles, data.names, "the mean of all centres")

    most = max(map(len, offsets))
    blank = np.zeros((len(offsets), most, min(most, middles.shape[1])))
    sizes = np.minimum([len(points) for points in offsets], middles.shape[1])
    memory.check_trial(8.0 * draws * blank.shape[2], _REMEDY)

    correlation, shared = centres.correlation(middles), np.zeros((middles.shape[1], 0))
    if decorrelate:
        with compiling_meanwhile(_program(blank, sizes, kappa, draws, seed, dtype), dtype):
            shared = centres.shared_directions(middles)
        middles = centres.without(middles, shared)
        offsets = [centres.without(points, shared) for points in offsets]
        _check_off_origin(middles, data.names, "the origin, unless decorrelate=False")

    settings = {
        **{"data": data.fingerprint(), "draws": draws, "seed": seed, "kappa": kappa},
        **{"decorrelate": decorrelate, "dtype": dtype.name},
    }
    if decorrelate or np.ptp(np.bincount(data.members)):
        settings["revision"] = 2  # so that checkpoints of another origin or search are refused
    empty = ManifoldGeometry(
        groups=data.names,
        center_correlation=correlation,
        residual_correlation=centres.correlation(middles),
        shared_directions=shared.shape[1],
        arrays={},
        settings=settings,
    )
    program = _program(_in_own_axes(middles, offsets, blank), sizes, kappa, draws, seed, dtype)
    result = run(empty, program, dict, len(data.names), checkpoint, _REMEDY)
    if result.failed:
        message = f"{result.failed} projections failed their check and are left out"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return result


def _program(
    shapes: np.ndarray, sizes: np.ndarray, kappa: float, draws: int, seed: int, dtype: np.dtype
) -> Program:
    """A group that fails with its Gram matrix is tried again without."""
    is_brief = draws * shapes.size <= _BRIEF and shapes.shape[2] <= _FEW_AXES
    groups = _Shapes(shapes, sizes, kappa, draws, with_gram=False, is_brief=is_brief)
    program = Program(_one_group, groups, seed)
    if shapes.shape[1] > _MOST_POINTS_FOR_GRAM or dtype != np.float64:
        return program
    return Program(_one_group, dataclasses.replace(groups, with_gram=True), seed, retry=program)


def _centres_and_offsets(data: Groups) -> tuple[np.ndarray, list[np.ndarray]]:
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


def _in_own_axes(middles: np.ndarray, offsets: list[np.ndarray], blank: np.ndarray) -> np.ndarray:
    """The points s of all groups, at the shape of `blank`.

    A small group is filled up with its first point, and with axes in which it has no extent.
    """
    shapes, features = blank.copy(), middles.shape[1]
    for shape, middle, points in zip(shapes, middles, offsets, strict=True):
        own = points
        if features > len(points):
            own = np.transpose(np.linalg.qr(points.T, mode="r"))
            own *= np.where(own.diagonal() < 0, -1, 1)  # or rounding would choose each axis's sense
        shape[: len(own), : own.shape[1]] = own / np.linalg.norm(middle)
        shape[len(own) :] = shape[0]
    return shapes


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Shapes:
    shapes: np.ndarray  # (groups, points, axes)
    sizes: np.ndarray  # the number of axes that each group has
    kappa: float
    draws: int = static()
    with_gram: bool = static()
    is_brief: bool = static()


def gaussian_vectors(key: Array, group: Count, draws: int, axes: int) -> Array:
    """A group's t, with t₀ last."""
    return normal(trial_keys(key, group)[0], (draws, axes + 1), jnp.result_type(float))


def _one_group(groups: _Shapes, key: Array, group: Array, vectorize: bool) -> dict[str, Array]:
    shape, size = jnp.asarray(groups.shapes)[group], jnp.asarray(groups.sizes)[group]
    ts = gaussian_vectors(key, group, groups.draws, shape.shape[1])
    within = jnp.where(jnp.arange(shape.shape[1]) < size, ts[:, :-1], 0)
    fields = within @ shape.T
    points = prepare(jnp.column_stack([shape, jnp.ones(len(shape))]), groups.with_gram)

    # The worst violation predicts the number of pivots, so similar draws are batched together.
    batches = -(-groups.draws // LANES)
    order = jnp.argsort(fields.max(axis=1) + ts[:, -1])
    padded = jnp.pad(order, (-groups.draws % batches, 0), "edge").reshape(batches, -1)
    found = lax.map(
        lambda batch: project_each(points, batch, groups.kappa, groups.is_brief), ts[padded]
    )
    places = padded.size - groups.draws + jnp.argsort(order)
    squares = found.square.ravel()[places]
    multipliers = found.multipliers.reshape(padded.size, -1)[places]

    total = multipliers.sum(axis=1, keepdims=True)
    mixed = multipliers @ shape / or_one(total)
    anchors = jnp.where(total > 0, mixed, shape[fields.argmax(axis=1)])
    is_exact = jnp.isfinite(squares)
    samples = {
        "distance": squares,
        "spread": jnp.sum((anchors - anchors.mean(axis=0, where=is_exact[:, None])) ** 2, axis=1),
        "alignment": size**0.5 * jnp.sum(unit_length(within) * unit_length(anchors), axis=1),
    }
    samples = {name: jnp.where(is_exact, values, jnp.nan) for name, values in samples.items()}
    return samples | {"is_unsure": ~is_exact.all()}
