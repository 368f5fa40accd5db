"""The capacity with all correlations, from projections of Gaussian vectors on a cone."""

import warnings
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.core.checks import as_seed, flag, non_negative, whole_number
from jaxcap.core.precision import computing_in, float_dtype
from jaxcap.core.types import ArrayLike
from jaxcap.engine import memory
from jaxcap.engine.compiling import call
from jaxcap.engine.experiment import Experiment, Program
from jaxcap.engine.run import run
from jaxcap.files import PathLike
from jaxcap.manifolds.capacity_result import ManifoldCapacity
from jaxcap.manifolds.draws import Labelling, Labels, about_mean, as_labelling
from jaxcap.manifolds.groups import Manifolds, as_groups
from jaxcap.solvers.cone.projection import Points, gram_pays, prepare, project


def capacity(
    x: Manifolds,
    groups: ArrayLike | None = None,
    *,
    draws: int = 100,
    seed: int = 0,
    kappa: float = 0.0,
    labels: Labels = "balanced",
    center: bool = True,
    checkpoint: PathLike | None = None,
) -> ManifoldCapacity:
    """How many groups like these a perceptron can separate, per randomly projected dimension.

    Give each of the G groups a sign, and let the rows of S be the points times their signs. For a
    Gaussian vector t, let v be the nearest vector with S v ≤ −κ. The mean of |v − t|² over signs
    and t is the critical dimension N*, and the capacity is G/N*. Nothing is assumed about the
    groups' shapes, or the correlations between them.

    Args:
        x: the points, as (rows, features). Without `groups` it is a (groups, samples, features)
            array, or a list or dictionary of (samples, features) arrays of any lengths.
        groups: each row's group, under any names.
        draws: how many labellings and vectors t to average over.
        seed: the same seed gives the same draws, and more draws extend fewer.
        kappa: the margin, for weights of variance 1. It is in the units of x, so that for points
            of length 1 it is Gardner's κ.
        labels: "balanced" (half of the groups positive), "random" (fair coins), or your own: a
            dictionary from group to either of two labels, a label for each group in the sorted
            order of their names, or a stack of such rows, which the draws take in turn.
        center: subtract the mean of all points first, which stands in for a threshold.
        checkpoint: a file that keeps the finished draws, from which the same call goes on.

    Returns:
        The capacity as `alpha_c`, with its `error`. It warns if that is only an upper bound.

    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(6, 1, 30)) + 0.3 * rng.normal(size=(6, 8, 30))
    >>> jaxcap.manifolds.capacity(x)
    ManifoldCapacity: alpha_c = 1.2... ± 0.0...; 6 groups, 30 features, 100 draws

    References:
        Wakhloo, Sussman and Chung, Phys. Rev. Lett. 131, 027301 (2023).
    """
    draws, seed = whole_number("draws", draws), as_seed(seed)
    kappa, center = non_negative("kappa", kappa), flag("center", center)
    data, dtype = as_groups(x, groups), float_dtype(None)
    labelling = as_labelling(labels, data.members, data.names, draws)
    settings = {
        **{"data": data.fingerprint(), "seed": seed, "kappa": kappa, "center": center},
        **{"labels": labels if labelling.given is None else labelling.given, "dtype": dtype.name},
    }
    blank = ManifoldCapacity(
        data.names, data.rows.shape[1], np.zeros(0), np.zeros(0, bool), settings
    )

    rows = _in_own_span(data.rows)
    has_room = 8 * len(rows) ** 2 <= memory.working_budget()
    with_gram = gram_pays(*rows.shape) and dtype == np.float64 and has_room
    with computing_in(dtype):
        points = call(_points, rows, center=center, with_gram=with_gram)
    from_rows = Program(_one_draw, _Question(points._replace(gram=None), labelling, kappa), seed)
    from_gram = Program(_one_draw, _Question(points, labelling, kappa), seed, retry=from_rows)
    experiment = Experiment(
        programs=[from_gram if with_gram else from_rows],
        dtype=dtype,
        assemble=lambda found: {name: found[name] for name in ("dimensions", "separable")},
        blank=blank,
        remedy="use fewer points",
        unit="draw",
    )
    result = blank._with_trials(run(experiment, draws, checkpoint))
    for doubt in result._doubts():
        warnings.warn(doubt, RuntimeWarning, stacklevel=2)
    return result


class _Question(NamedTuple):
    points: Points
    labelling: Labelling
    kappa: float


def _in_own_span(rows: np.ndarray) -> np.ndarray:
    """Very long rows in an orthonormal basis of their span, which is all that matters of them."""
    return np.transpose(np.linalg.qr(rows.T, mode="r")) if rows.shape[1] > 2 * len(rows) else rows


def _points(rows: Array, center: bool, with_gram: bool) -> Points:
    return prepare(about_mean(rows) if center else rows, with_gram)


def _one_draw(question: _Question, key: Array, index: Array, vectorize: bool) -> dict[str, Array]:
    signs, t = question.labelling.draw(key, index, question.points.directions)
    found = project(question.points, signs, t, question.kappa)
    return {
        "dimensions": found.square,
        "separable": found.is_separable,
        "is_unsure": jnp.isnan(found.square),
    }
