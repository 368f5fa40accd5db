"""`jaxcap.manifolds` against a one-thread loop over SciPy's `nnls`, on the same draws."""

import functools
import os
from collections.abc import Iterator

import numpy as np
from scipy.optimize import nnls
from threadpoolctl import threadpool_limits

from bench.checks import Rows, agreement
from bench.races import row
from bench.timing import Timing, call, timed

_DRAWS, _PEER_DRAWS, _GEOMETRY_DRAWS = 100, 4, 200
# The vectors t are drawn in float32, whose last digit depends on how the draw was compiled.
_TOLERANCE = 1e-5
_PEER = "SciPy `nnls`"
_SIZE, _WIDE, _MANY = (50, 50, 512), (50, 50, 4096), (100, 100, 512)

# The shape (groups, samples, features) of data to make, or the path of an .npz file.
Source = tuple[int, int, int] | str


def races(size: Source = _SIZE) -> Rows:
    """The `capacity` peer runs the first few draws, and its time is scaled up."""
    for name, source in sources(size):
        draws = call("manifolds:capacity_draws", source, _PEER_DRAWS)
        few = timed("manifolds:peer_capacity", source, *draws)
        ours = timed("manifolds:our_capacity", source, _DRAWS)
        answers = agreement(ours.answer[:_PEER_DRAWS] / few.answer, 1, _TOLERANCE)
        scaled = few.scaled(_DRAWS / _PEER_DRAWS)
        yield row(f"`manifolds.capacity`, {name}", _PEER, scaled, ours, answers)

        ts = call("manifolds:geometry_draws", source)
        theirs = timed("manifolds:peer_geometry", source, ts)
        ours = timed("manifolds:our_geometry", source, False)
        answers = agreement(ours.answer / theirs.answer, 1, _TOLERANCE)
        yield row(f"`manifolds.geometry`, {name}", _PEER, theirs, ours, answers)

        ours = timed("manifolds:our_geometry", source, True)
        yield row(
            "the same, decorrelated",
            f"{_PEER_DRAWS} draws of `capacity`'s",
            few,
            ours,
            "not comparable",
        )


def sizes(shapes: tuple[tuple[int, int, int], ...] = (_WIDE, _MANY)) -> Rows:
    """The time of 100 draws. Beyond 5000 points it is scaled up from a few."""
    for shape in shapes:
        draws = _DRAWS if shape[0] * shape[1] <= 5000 else _PEER_DRAWS
        ours: Timing = timed("manifolds:our_capacity", shape, draws)
        yield {
            "`manifolds.capacity`": " × ".join(map(str, shape)),
            "s": f"{ours.warm * _DRAWS / draws:.1f}",
            "cold less warm, s": f"{ours.cold - ours.warm:.1f}",
            "peak GB": f"{ours.gigabytes:.2f}",
            "N*": f"{np.nanmean(ours.answer):.0f}",
            "failed": f"{np.isnan(ours.answer).sum()}",
        }


def sources(size: Source = _SIZE) -> Iterator[tuple[str, Source]]:
    path = os.environ.get("JAXCAP_ACTIVATIONS")
    yield ("real activations", path) if path else ("made-up activations", size)


@functools.cache
def activations(source: Source) -> tuple[np.ndarray, np.ndarray]:
    """Made-up ones are a random network's sparse responses to six view angles of each object."""
    if isinstance(source, str):
        with np.load(source) as file:
            groups = np.unique(file["groups"], return_inverse=True)[1]
            order = np.argsort(groups, kind="stable")
            return file["x"][order], groups[order]
    (count, samples, features), rng = source, np.random.default_rng(0)
    views = rng.normal(size=(count, samples, 6)) @ rng.normal(size=(count, 6, 24)) / 6**0.5
    inputs = (rng.normal(size=(count, 1, 24)) + 0.6 * views).reshape(-1, 24)
    hidden = np.sin(inputs @ rng.normal(size=(24, 256)) / 24**0.5 + rng.normal(size=256))
    fields = hidden @ rng.normal(size=(256, features))
    x = np.maximum(fields / fields.std() - 0.95, 0).astype(np.float16)  # 83% zeros
    return x, np.repeat(np.arange(count), samples)


def our_capacity(source: Source, draws: int) -> np.ndarray:
    import jaxcap

    return jaxcap.manifolds.capacity(*activations(source), draws=draws).dimensions


def our_geometry(source: Source, decorrelate: bool) -> np.ndarray:
    import jaxcap

    x, groups = activations(source)
    found = jaxcap.manifolds.geometry(x, groups, draws=_GEOMETRY_DRAWS, decorrelate=decorrelate)
    return np.array([found.capacity, found.radius, found.dimension])


def capacity_draws(source: Source, draws: int) -> tuple[np.ndarray, np.ndarray]:
    """The signs and the vectors t that `capacity` uses, given at most two features per point."""
    from jaxcap.core.precision import computing_in
    from jaxcap.core.random import seed_key
    from jaxcap.manifolds.draws import Labelling

    x, groups = activations(source)
    labelling = Labelling(groups, None, is_balanced=True)
    with computing_in(np.float64):
        drawn = [labelling.draw(seed_key(0), index, x.astype(float)) for index in range(draws)]
        return np.array([signs for signs, _ in drawn]), np.array([t for _, t in drawn])


def geometry_draws(source: Source) -> np.ndarray:
    from jaxcap.core.precision import computing_in
    from jaxcap.core.random import seed_key
    from jaxcap.manifolds.mean_field import gaussian_vectors

    x, groups = activations(source)
    sizes = np.bincount(groups)
    shape = _GEOMETRY_DRAWS, min(sizes.max(), x.shape[1])
    with computing_in(np.float64):
        return np.array([gaussian_vectors(seed_key(0), k, *shape) for k in range(len(sizes))])


@threadpool_limits.wrap(limits=1)
def peer_capacity(source: Source, signs: np.ndarray, ts: np.ndarray) -> np.ndarray:
    x = activations(source)[0].astype(float)
    x -= x.mean(axis=0)
    residuals = [nnls(x.T * y, t)[1] for y, t in zip(signs, ts, strict=True)]
    return np.sum(ts**2, axis=1) - np.square(residuals)


@threadpool_limits.wrap(limits=1)
def peer_geometry(source: Source, all_ts: np.ndarray) -> np.ndarray:
    """Only `nnls` is called once per draw, and only where a constraint is violated."""
    x, groups = activations(source)
    x = x - x.mean(axis=0, dtype=float)
    found = []
    for group, ts in enumerate(all_ts):
        points = x[groups == group]
        centre = points.mean(axis=0)
        s = (points - centre) / np.linalg.norm(centre)
        if s.shape[1] > len(s):
            s = np.linalg.qr(s.T, mode="r").T
            s *= np.sign(s.diagonal())
        within, columns = ts[:, : s.shape[1]], np.vstack([s.T, np.ones(len(s))])
        ts = np.column_stack([within, ts[:, -1]])
        fields = ts @ columns
        is_held, anchors = fields.max(axis=1) > 0, s[fields.argmax(axis=1)]
        shifts = np.array([nnls(columns, t)[0] for t in ts[is_held]]) @ columns.T
        anchors[is_held] = shifts[:, :-1] / shifts[:, -1:]
        lengths = np.linalg.norm(anchors, axis=1) * np.linalg.norm(within, axis=1)
        cosine = np.mean(np.sum(anchors * within, axis=1) / lengths)
        radius = np.sqrt(anchors.var(axis=0).sum())
        found.append([len(ts) / np.sum(shifts**2), radius, s.shape[1] * cosine**2])
    return np.transpose(found)
