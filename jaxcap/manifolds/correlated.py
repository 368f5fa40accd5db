"""The capacity with all correlations, from projections of Gaussian vectors on a cone."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcap.compiling import memory
from jaxcap.compiling.programs import call
from jaxcap.compiling.snapshots import fingerprint
from jaxcap.core.checks import flag, non_negative, warn, whole_number
from jaxcap.core.data import check_same_order
from jaxcap.core.groups import Groups, Rows
from jaxcap.core.precision import computing_in, float_dtype
from jaxcap.core.random import as_seed
from jaxcap.core.types import ArrayLike, pytree, static
from jaxcap.engine.program import Program
from jaxcap.engine.run import run
from jaxcap.manifolds.capacity_result import ManifoldCapacity, Parts, deletions
from jaxcap.manifolds.draws import (
    GroupLabels,
    Labelling,
    Manifolds,
    about_mean,
    as_labelling,
    with_constant,
    with_narrow_gaps,
)
from jaxcap.results.files import PathLike
from jaxcap.solvers.cone import Points, gram_pays, moved, prepare, project

# About N* constraints are active in a draw, which is seldom more than this for each group.
_ACTIVE_PER_GROUP, _LEAST_SLOTS = 7, 64


def capacity(
    x: Rows,
    groups: Groups = None,
    *,
    draws: int = 100,
    seed: int = 0,
    kappa: float = 0.0,
    labels: GroupLabels = "balanced",
    center: bool = True,
    checkpoint: PathLike | None = None,
    over: str = "draws",
    trial_ids: ArrayLike | None = None,
) -> ManifoldCapacity:
    """How many groups like these a perceptron can separate, per randomly projected dimension.

    Give each of the G groups a sign, and let the rows of S be the points times their signs. For a
    Gaussian vector t, let v be the nearest vector with S v ≤ −κ. The mean of |v − t|² over signs
    and t is the critical dimension N*, and the capacity is G/N*. Nothing is assumed about the
    groups' shapes, or the correlations between them.

    Args:
        x: the points, as (rows, features). Without `groups` it is a (groups, samples, features)
            array, or a list or dictionary of (samples, features) arrays of any lengths.
        groups: each row's group, under any names. A data frame or a dictionary of columns names
            several variables, and each combination of their values is a group.
        draws: how many labellings and vectors t to average over.
        seed: the same seed gives the same draws, and more draws extend fewer.
        kappa: the margin, for weights of variance 1. It is in the units of x, so that for points
            of length 1 it is Gardner's κ.
        labels: "balanced" (half of the groups positive), "random" (fair coins), or your own: a
            dictionary or series from group to either of two labels, a label for each group in the
            order of the result's `groups`, or a stack of such rows, which the draws take in turn.
        center: subtract the mean of the groups' centres first, which stands in for a bias. Where
            your own labels are unbalanced it cannot, so a bias is fitted too.
        checkpoint: a file that keeps the finished draws, from which the same call goes on.
        over: what `error` and `alpha_c_interval` cover. "draws" is the Monte Carlo error for these
            very points. "points" adds new points of the same groups, and "groups" new groups with
            their points, both by the jackknife.
        trial_ids: each row's trial, so that `over="points"` deletes whole trials. The other errors
            do not depend on it.

    Returns:
        The capacity as `alpha_c`, with its `error`. It warns if that is only an upper bound.

    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(6, 1, 30)) + 0.3 * rng.normal(size=(6, 8, 30))
    >>> jaxcap.manifolds.capacity(x)
    ManifoldCapacity: alpha_c = 1.2... ± 0.0... over draws; 6 groups, 30 features, 100 draws

    References:
        Wakhloo, Sussman and Chung, Phys. Rev. Lett. 131, 027301 (2023).
    """
    draws, seed = whole_number("draws", draws), as_seed(seed)
    kappa, center = non_negative("kappa", kappa), flag("center", center)
    check_same_order(x=x, trial_ids=trial_ids)
    data, dtype = Manifolds.checked(x, groups), float_dtype(None)
    parts = Parts.of(over, data, trial_ids, seed)
    labelling = as_labelling(labels, data.members, data.names, draws, center)
    settings = {
        **{"data": data.fingerprint(), "seed": seed, "kappa": kappa, "center": center},
        **{"labels": labels if labelling.given is None else labelling.given, "dtype": dtype.name},
        "fit_bias": labelling.has_bias or None,
        # Revision 1 centred on the mean point, and not on the mean centre.
        "revision": 1 + bool(center and np.ptp(np.bincount(data.members))),
    }
    if parts is not None:
        settings |= {"over": over, "parts": fingerprint(parts.of_row), "deleted": parts.fraction}
        settings["sets"] = parts.sets
    empty = ManifoldCapacity(groups=data.names, n=data.rows.shape[1], arrays={}, settings=settings)

    rows = _in_own_span(data.rows if kappa else with_narrow_gaps(data.rows, center))
    has_room = 8 * len(rows) ** 2 <= memory.working_budget()
    with_gram = gram_pays(*rows.shape) and dtype == np.float64 and has_room
    with computing_in(dtype):
        points = call(_points, rows, labelling, optimise=False, center=center, with_gram=with_gram)
        moves = None
        if parts is not None:
            weights, recentres = parts.weights(data.members), center and not labelling.has_bias
            moves = call(deletions, points, weights, optimise=False, center=recentres)
    rank, usual = min(rows.shape), max(_ACTIVE_PER_GROUP * len(data.names), _LEAST_SLOTS)
    # Each attempt is compiled only if some draw fails in the one before it.
    slots = [usual * 2**k for k in range(rank.bit_length()) if 1.2 * usual * 2**k < rank]
    attempts = [_Draws(points, labelling, kappa, moves, each, True) for each in (*slots, None)]
    if with_gram or parts is not None:
        attempts.append(_Draws(points._replace(gram=None), labelling, kappa, moves, None, False))
    program = None
    for attempt in reversed(attempts):
        program = Program(_one_draw, attempt, seed, program)
    result = run(empty, program, dict, draws, checkpoint, "use fewer points")
    for doubt in result._doubts():
        warn(doubt)
    return result


@pytree
class _Draws:
    points: Points
    labelling: Labelling
    kappa: float
    moves: tuple[Array, Array, Array] | None  # by set and part, for the jackknife
    slots: int | None = static()
    starts_warm: bool = static()


def _in_own_span(rows: np.ndarray) -> np.ndarray:
    """Very long rows in an orthonormal basis of their span, which is all that matters of them."""
    return np.transpose(np.linalg.qr(rows.T, mode="r")) if rows.shape[1] > 2 * len(rows) else rows


def _points(rows: Array, labelling: Labelling, center: bool, with_gram: bool) -> Points:
    rows = about_mean(rows, labelling.members) if center else rows
    return prepare(with_constant(rows) if labelling.has_bias else rows, with_gram)


def _one_draw(draws: _Draws, key: Array, index: Array, vectorize: bool) -> dict[str, Array]:
    signs, t = draws.labelling.draw(key, index, draws.points.directions)
    found = project(draws.points, signs, t, draws.kappa, draws.slots)
    results = {"dimensions": found.square, "separable": found.is_separable}
    if draws.moves is None:
        return results | {"is_unsure": jnp.isnan(found.square)}

    def without_part(move: tuple[Array, Array, Array]) -> Array:
        rest, guess = moved(draws.points, *move), found.multipliers if draws.starts_warm else None
        return project(rest, signs, t, draws.kappa, draws.slots, guess).square

    squares = lax.map(without_part, tuple(each[index % len(each)] for each in draws.moves))
    return results | {"deletions": squares, "is_unsure": jnp.isnan(found.square + squares.sum())}
