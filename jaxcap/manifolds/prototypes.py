"""Few-shot learning by prototypes: its error, measured and predicted from the groups' geometry."""

from typing import Any

import jax
import numpy as np
import scipy

from jaxcap.compiling import memory
from jaxcap.core.checks import choice, flat_list, nan_unless, positive, whole_number
from jaxcap.core.data import as_numbers, check_finite, check_same_order
from jaxcap.core.groups import Groups, Rows, as_rows, per_unit
from jaxcap.core.labels import as_categories
from jaxcap.core.precision import standard_arithmetic
from jaxcap.core.random import as_seed
from jaxcap.core.tables import nan_if_blurred
from jaxcap.core.types import ArrayLike, is_traced, pytree, static
from jaxcap.engine.progress import progress
from jaxcap.manifolds.draws import several_groups
from jaxcap.numerics.moments import Moments, mean_rows
from jaxcap.results import files, plotting
from jaxcap.results.plotting import Axes
from jaxcap.results.result import with_interval

_PARTS, _STUDENT_95 = 10, 2.262  # of the jackknife
_MOST_TESTED = 50  # points of a group in one draw; more would hardly lower the noise
_TIE = 1e-12


@pytree
class FewShot(files.Saved):
    """Entry [a, b] of each matrix is for points of group a, when the other group is b.

    Let Δ be the difference of the means, A and B the covariances, and r = tr A. Each term is
    corrected for the number of points, and those beyond `signal` and `bias` need four in a group.

    Attributes:
        measured: `error`, or None if it was not measured.
        mean_error_interval: the 95% interval of `mean_error`, over new points of the same groups.
            It is NaN if deleting a tenth of a group would leave no more than the shots.
        predicted: the formula's error, Φ(−`snr`).
        snr: (`signal` + `bias`/m)/2 for m shots, over the standard deviation of that difference.
        signal: |Δ|²/r.
        bias: tr B/r − 1.
        dimension: each group's participation ratio, r²/tr A².
        overlap_own: ΔᵀAΔ/r².
        overlap_other: ΔᵀBΔ/r².
        overlap_noise: tr AB/r².
        shots: m. If that is a list, it gives the errors and `snr` a first axis.
        groups: their names, in order.

    >>> x = np.random.default_rng(0).normal(size=(2, 500, 10)) + [[[0]], [[1]]]
    >>> print(jaxcap.manifolds.few_shot(x).signal[1, 0].round(1))
    1.0
    """

    measured: Any
    mean_error_interval: tuple[Any, Any]
    predicted: Any
    snr: Any
    signal: Any
    bias: Any
    dimension: Any
    overlap_own: Any
    overlap_other: Any
    overlap_noise: Any
    shots: Any
    groups: tuple[Any, ...] = static()

    _KIND = "few_shot"

    @property
    def error(self) -> np.ndarray:
        """The measured error. It is ½ on the diagonal, where a group meets itself."""
        if self.measured is None:
            raise TypeError(
                "the error is counted only in a plain call with draws; under jax.grad, jit or "
                "vmap, use predicted or mean_predicted"
            )
        return self.measured

    @property
    def mean_error(self) -> Any:
        """The mean of `error` over all pairs of different groups."""
        return _over_pairs(self.error)

    @property
    def mean_predicted(self) -> Any:
        """The same of `predicted`."""
        return _over_pairs(self.predicted)

    def plot(self, name: str | None = None, *, ax: Any = None, label: str | None = None) -> Axes:
        """Draw a matrix, by default `error`, as a heat map. With several shots, draw its mean."""
        ax, count = plotting.axes(ax), len(self.groups)
        name = name or ("predicted" if self.measured is None else "error")
        matrices = {k: v for k, v in vars(self).items() if np.shape(v)[-2:] == (count, count)}
        values = choice("matrix", name, matrices | {"error": self.measured})
        title = {"error": "few-shot error", "predicted": "predicted few-shot error"}.get(name, name)
        if np.ndim(values) > 2:
            look, means, reach = plotting.next_look(ax), _over_pairs(values), None
            if name == "error":
                reach, order = abs(self.mean_error_interval - means), np.argsort(self.shots)
                curve = self.shots[order], self.mean_predicted[order]
                ax.plot(*curve, color=look.color, lw=1, label="predicted")
            plotting.markers(ax, self.shots, means, reach, label or "all pairs", look)
            plotting.finish(ax, "shots", title)
            return ax
        values = np.where(np.eye(count), np.nan, values)
        image = ax.imshow(values, cmap="magma_r", vmin=np.nanmin(values, initial=0))
        ax.figure.colorbar(image, ax=ax, label=title)
        plotting.name_cells(ax, self.groups)
        ax.set(xlabel="against the group", ylabel="points of the group")
        ax.set_title(plotting.plain(label or ""))
        return ax

    def __repr__(self) -> str:
        lines = [f"FewShot of {len(self.groups)} groups"]
        if is_traced(self.predicted) or np.ndim(self.predicted) > 2 + np.ndim(self.shots):
            return lines[0]
        errors = np.nan if self.measured is None else self.mean_error
        columns = self.shots, errors, *self.mean_error_interval, self.mean_predicted
        for shots, error, low, high, predicted in np.broadcast(*columns):
            found = f"error {with_interval(error, low, high)}, " * (self.measured is not None)
            lines.append(f"{shots:g} shot{'s' * int(shots != 1)}: {found}predicted {predicted:.3f}")
        return "\n  ".join(lines)


@standard_arithmetic
def few_shot(
    x: Rows,
    groups: Groups = None,
    shots: ArrayLike = 1,
    *,
    trial_ids: ArrayLike | None = None,
    draws: int = 200,
    seed: int = 0,
) -> FewShot:
    """How often a new point goes to the wrong one of two prototypes, measured and predicted.

    Each group's prototype is the mean of `shots` random examples, and a point goes to the nearer.
    In each draw, up to 50 of a group's other points are tested against every rival prototype, and
    ties count half. The formula beside it takes the deciding difference as Gaussian, so it is rough
    below 0.01. Only the formula works under `jit` and `grad`. A plain call computes in float64.

    Args:
        x, groups: as in `capacity`. Each group needs more points than there are shots.
        shots: the number of examples of each group, or a list of such numbers.
        trial_ids: each row's trial. The mean of a trial's rows is then one point.
        draws: how many prototypes of each group to try. With 0 there is only the formula.
        seed: the random seed of the draws.

    Returns:
        A `FewShot`, with the error of every pair and the geometry behind it.

    >>> rng = np.random.default_rng(0)
    >>> x = 0.5 * rng.normal(size=(6, 1, 30)) + rng.normal(size=(6, 50, 30))
    >>> result = jaxcap.manifolds.few_shot(x, shots=[1, 5])
    >>> result.mean_error.round(2), result.mean_predicted.round(2)
    (array([0.27, 0.1 ]), array([0.27, 0.11]))

    References:
        Sorscher, Ganguli and Sompolinsky, PNAS 119, e2200800119 (2022).
    """
    check_same_order(x=x, trial_ids=trial_ids)
    (given, labels), shots = as_rows(x, groups), as_numbers("shots", shots)
    shots = flat_list("shots", shots, positive) if shots.ndim else positive("shots", shots)
    draws, seed = whole_number("draws", draws, least=0), as_seed(seed)
    if is_traced(labels):
        raise TypeError("groups decide the shapes of the result, so they cannot be traced")
    check_finite("x", given)
    names, members = several_groups(labels, len(given))
    size = 8.0 * len(names) * (4 * len(given) + 16 * len(names))
    memory.check(size, "few_shot needs", "use fewer groups or points", not is_traced(given))
    rows = nan_if_blurred(given.astype(float)) if is_traced(given) else np.asarray(given, float)
    rows = rows - rows[0]
    if trial_ids is not None:
        trials = as_categories("trial_ids", trial_ids, len(rows))
        per_unit("groups", members, names, "trial", trials)
        rows, members = mean_rows(rows, members, trials[1])
    differs = (rows != rows[np.unique(members, return_index=True)[1][members]]).any(axis=1)
    has_radius = (differs & (members == np.arange(len(names))[:, None])).any(axis=1)
    if is_traced(rows):
        rows = nan_unless(has_radius.all(), rows)
    elif not has_radius.all():
        name = names.tolist()[has_radius.argmin()]
        raise ValueError(f"the group {name!r} has no two different points, so it has no radius")
    rows = rows / abs(rows).max()  # no ratio changes, and no fourth power can overflow

    measured: Any = None
    interval: Any = np.nan, np.nan
    if draws and not is_traced(rows, shots):
        fewest, smallest = np.bincount(members).min(), names[np.bincount(members).argmin()].item()
        if np.max(shots) >= fewest:
            raise ValueError(
                f"the group {smallest!r} has {fewest} points, which leaves none to test after "
                f"{np.max(shots):g} shots; with draws=0 you get the formula alone"
            )
        counts = flat_list("shots", shots, whole_number)
        found = zip(*(_measure(rows, members, m, draws, seed) for m in counts), strict=True)
        measured, *interval = (np.array(each) if np.ndim(shots) else each[0] for each in found)
    terms = _formula(Moments.of(rows, members), shots[:, None, None] if np.ndim(shots) else shots)
    listed = (names.astype(str) if names.dtype.kind in "mM" else names).tolist()
    return FewShot(measured, tuple(interval), shots=shots, groups=tuple(listed), **terms)


@np.errstate(divide="ignore", invalid="ignore")  # points may be all equally far apart
def _formula(moments: Moments, shots: Any) -> dict[str, Any]:
    _, _, traces, products, distances, overlaps = moments
    r, own, other = traces[:, None], products.diagonal()[:, None], products.diagonal()
    variance = overlaps + (overlaps.T + own + products) / shots + (own + other) / (2 * shots**2)
    snr = (distances + (traces - r) / shots) / (2 * variance**0.5)
    return {
        "predicted": (jax.scipy if is_traced(snr) else scipy).special.ndtr(-snr),
        "snr": snr,
        "signal": distances / r,
        "bias": traces / r - 1,
        "dimension": traces**2 / other,
        "overlap_own": overlaps / r**2,
        "overlap_other": overlaps.T / r**2,
        "overlap_noise": products / r**2,
    }


def _measure(rows: Any, members: np.ndarray, shots: int, draws: int, seed: int) -> tuple[Any, ...]:
    """Each pair's error, and the ends of the interval of their mean.

    The jackknife measures again without each tenth of every group, in the same random orders.
    """
    rng, sizes = np.random.default_rng(seed), np.bincount(members)
    starts, parts = np.cumsum(sizes) - sizes, np.empty(len(rows), int)
    parts[np.lexsort([rng.random(len(rows)), members])] = np.arange(len(rows)) % _PARTS
    has_interval = np.all(sizes - np.ceil(sizes / _PARTS) > shots)
    deleted = np.arange(-1, _PARTS if has_interval else 0)[:, None, None]  # −1 deletes nothing
    places = np.arange(min(sizes.max(), 2 * shots + _MOST_TESTED))
    errors = np.zeros((len(deleted), len(sizes), len(sizes)))
    with progress(draws, "draw") as bar:
        for _ in range(draws):
            order = np.lexsort([rng.random(len(rows)), members])
            points = order[starts[:, None] + np.minimum(places, sizes[:, None] - 1)]
            is_left = (places < sizes[:, None]) & (parts[points] != deleted)
            errors += _errors_of_a_draw(rows, points, is_left, shots) / draws
            bar.update()
    means = _over_pairs(errors)
    reach = _STUDENT_95 * (_PARTS - 1) ** 0.5 * means[1:].std() if has_interval else np.nan
    reach = np.maximum(reach, 1 / len(rows))
    return errors[0], np.maximum(means[0] - reach, 0), np.minimum(means[0] + reach, 1)


def _errors_of_a_draw(rows: np.ndarray, points: np.ndarray, is_left: np.ndarray, shots: int) -> Any:
    """By deletion, group and rival. The first of a group's `points` that are left are its shots."""
    (deletions, groups, _), own = is_left.shape, np.arange(len(points))
    is_shot = is_left & (is_left.cumsum(axis=2) <= shots)
    examples = np.broadcast_to(points, is_left.shape)[is_shot].reshape(-1, shots)
    # Most deletions leave a prototype as it is.
    distinct, places = np.unique(examples, axis=0, return_inverse=True)
    prototypes = rows[distinct].mean(axis=1)
    nearness = prototypes @ rows[points.ravel()].T - np.sum(prototypes**2, axis=1)[:, None] / 2
    tested, errors = is_left & ~is_shot, np.empty((deletions, groups, groups))
    for each, chosen, weights in zip(errors, places.reshape(deletions, -1), tested, strict=True):
        leads = nearness[chosen].reshape(groups, groups, -1)  # by prototype, group and point
        leads -= leads[own, own]
        wrong = np.sum((leads > _TIE) & weights, axis=2) + np.sum((leads > -_TIE) & weights, axis=2)
        each[:] = (wrong / (2 * weights.sum(axis=1))).T
    return errors


def _over_pairs(matrices: Any) -> Any:
    return matrices[..., ~np.eye(matrices.shape[-1], dtype=bool)].mean(axis=-1)
