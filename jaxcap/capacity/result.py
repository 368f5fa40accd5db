"""The result of `capacity_curve`: sizes, verdicts, and the load at which half are stored."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from jaxcap import theory
from jaxcap.capacity.proofs import NO, UNDECIDED, YES
from jaxcap.core.checks import flat_list, positive, whole_number
from jaxcap.core.fit import Status, count_failures, warn_of_failures
from jaxcap.core.task import Task
from jaxcap.core.types import ArrayLike
from jaxcap.experiments.experiment import pattern_counts, remedy_if_diverged, task_from_settings
from jaxcap.experiments.grid import Grid, Point
from jaxcap.experiments.result import OverLoads
from jaxcap.results import plotting
from jaxcap.results.curves import Selection, Series, describe
from jaxcap.results.plotting import Axes
from jaxcap.tasks.data import Data
from jaxcap.tasks.synthetic import RandomLabels
from jaxcap.theory.model import NotCoveredError

_DEFAULT_LOADS = 40


class Sizes(NamedTuple):
    """A size is the number of rows or, with groups, `inputs` + 1 less the features kept."""

    asked: np.ndarray
    inputs: int
    groups: int = 0

    @property
    def by_columns(self) -> bool:
        return self.groups > 0

    @property
    def features(self) -> np.ndarray | None:
        return self.inputs + 1 - self.asked if self.by_columns else None

    @property
    def every_size(self) -> np.ndarray:
        return np.arange(1, self.inputs + 1) if self.by_columns else np.arange(self.asked.max() + 1)

    def load(self, sizes: np.ndarray) -> np.ndarray:
        if not self.by_columns:
            return sizes / self.inputs
        with np.errstate(divide="ignore"):
            return np.where(np.isinf(sizes), sizes, self.groups / (self.inputs + 1 - sizes))


def row_sizes(task: Task, inputs: int, alphas: ArrayLike | None, highest: float) -> Sizes:
    if alphas is not None:
        return Sizes(pattern_counts(alphas, inputs), inputs)
    rows = int(np.ceil(highest * inputs))
    rows = min(rows, len(task.x)) if isinstance(task, Data) else rows
    return Sizes(np.unique(-(-rows * np.arange(1, _DEFAULT_LOADS + 1) // _DEFAULT_LOADS)), inputs)


def column_sizes(
    groups: int, n: int, alphas: ArrayLike | None, features: ArrayLike | None
) -> Sizes:
    if alphas is not None and features is not None:
        raise ValueError("give alphas or features, not both")
    if alphas is not None:
        features = np.round(groups / flat_list("alphas", alphas, positive))
    elif features is None:
        features = np.unique(np.geomspace(1, n, _DEFAULT_LOADS).round())[::-1]
    kept = flat_list("features", features, functools.partial(whole_number, most=n))
    return Sizes(n + 1 - kept, n, groups)


_RESAMPLES = 2000
LEAST_TRIALS = 6  # fewer hold the median between their extremes less than 95% of the time


def half_size(sizes: np.ndarray, verdicts: np.ndarray) -> np.ndarray:
    """The crossing and the ends of its 95% interval, from `verdicts` of shape (size, trial).

    The interval takes undecided sets as failures at its lower end, and as stored at its upper end.
    A crossing outside the sizes is −∞ or +∞. With too few trials the ends are NaN.
    """
    # Equal trials are resampled together, which keeps this cheap for any number of them.
    kinds, counts = np.unique(verdicts, axis=1, return_counts=True)
    trials = verdicts.shape[1]
    resampled = np.random.default_rng(0).multinomial(trials, counts / trials, _RESAMPLES) / trials
    low = np.quantile(_crossings(sizes, resampled @ (kinds == YES).T), 0.025, method="lower")
    high = np.quantile(_crossings(sizes, resampled @ (kinds != NO).T), 0.975, method="higher")
    low, high = _outwards(sizes, low, high)
    shares = stored_share(verdicts)
    is_known = ~np.isnan(shares)
    middle = _crossings(sizes[is_known], shares[None, is_known])[0] if is_known.any() else np.nan
    return np.array([middle, low, high] if trials >= LEAST_TRIALS else [middle, np.nan, np.nan])


def _outwards(sizes: np.ndarray, low: float, high: float) -> tuple[float, float]:
    """Between two sizes with others left out, the curve may fall anywhere."""
    for start, end in itertools.pairwise(sizes):
        if end - start > 1:
            low = start if start < low < end else low
            high = end if start < high < end else high
    return low, high


def stored_share(verdicts: np.ndarray) -> np.ndarray:
    """Among the decided sets; NaN where there are none."""
    stored, failed = np.sum(verdicts == YES, axis=-1), np.sum(verdicts == NO, axis=-1)
    return stored / np.where(stored + failed, stored + failed, np.nan)


def _crossings(sizes: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """For each row of fractions, by linear interpolation; a stretch at 1/2 gives its middle."""

    def first_fall(level: float) -> np.ndarray:
        is_below = shares < level
        after = is_below.argmax(axis=1)
        before, rows = np.maximum(after - 1, 0), np.arange(len(shares))
        drop = np.maximum(shares[rows, before] - shares[rows, after], 1e-300)
        part = np.minimum(shares[rows, before] - level, drop) / drop
        crossing = np.where(
            after > 0, sizes[before] + part * (sizes[after] - sizes[before]), -np.inf
        )
        return np.where(is_below.any(axis=1), crossing, np.inf)

    early, late = first_fall(0.5 + 1e-12), first_fall(0.5 - 1e-12)
    early = np.where(np.isinf(early), late, early)
    late = np.where(np.isinf(late), early, late)
    return np.round((early + late) / 2, 6)


_MOST_LINES = 12


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CapacityCurve(OverLoads):
    """The fraction of storable sets against the load.

    Its measure is "verdicts". An exact curve also keeps each trial's "last_stored" and
    "first_failed" size, and a rule's curve each fit's "status". A grid's axes come first in all.
    Its plot's theory is Cover's formula, or else the large-N capacity.

    Attributes:
        alpha_c: the load at which half of the sets are stored; NaN if it lies outside the range.
        alpha_c_interval: its 95% interval, from resampling whole trials. It is widened to cover
            every possible outcome of the undecided sets and, for a rule, the gap between its loads.
            With fewer than six trials it is NaN.
        exact: whether an exact solver decided the sets. If not, a learning rule did, and the curve
            is a lower bound.
        features: with groups, the number of columns kept at each load; else None.

    >>> curve = jaxcap.capacity_curve(n=20, alphas=[1, 2, 4], trials=200)
    >>> curve.fraction.round(1), curve.undecided
    (array([1. , 0.5, 0. ]), array([0., 0., 0.]))
    """

    exact: bool
    features: np.ndarray | None
    alpha_c: Any = np.nan
    alpha_c_interval: tuple[Any, ...] = (np.nan, np.nan)

    _KIND = "capacity_curve"
    _MEASURE = "verdicts"
    _DECIDED_BY = ("n", "alphas", "exact")

    @property
    def verdicts(self) -> np.ndarray:
        """Shape (alpha, trial): 1 for stored, 0 for not, and −1 for undecided."""
        return self["verdicts"]

    @property
    def fraction(self) -> np.ndarray:
        """The fraction stored, among the sets that were decided."""
        return self.mean()

    @property
    def undecided(self) -> np.ndarray:
        """The fraction of all sets that were not decided."""
        return np.mean(self.verdicts == UNDECIDED, axis=-1)

    @property
    def error(self) -> np.ndarray:
        """The binomial standard error of `fraction`."""
        decided = np.maximum(np.sum(self.verdicts != UNDECIDED, axis=-1), 1)
        return np.sqrt(self.fraction * (1 - self.fraction) / decided)

    def _subject(self) -> str:
        size = f"{'d' if self._is_ridge else 'n'} = {self.n}" * ("n" not in self.grid)
        return ", ".join(filter(None, [size, "lower bound" * (not self.exact)]))

    def _axis_label(self, name: str) -> str:
        if name == "alpha" and self.features is not None:
            return f"load: {self._quantity}"
        return (
            plotting.RIDGE_LOAD if name == "alpha" and self._is_ridge else plotting.axis_label(name)
        )

    def _positions(self, axis: str, at: Selection) -> np.ndarray:
        if axis != "alpha":
            return self.axes[axis]
        return self._sizes(at).load(self._sizes(at).asked)

    def _draw_points(self, ax: Axes, name: str, x: str, series: list[Series]) -> None:
        super()._draw_points(ax, name, x, series)
        for each in series:
            if name == "verdicts" and (undecided := each.of(self.undecided)).any():
                positions = self._positions(x, each.at)
                ax.plot(positions, undecided, "x", color=each.look.color, label="undecided")

    def _draw_theory(self, ax: Axes, name: str, x: str, series: list[Series]) -> bool:
        has_theory = (name, x) == ("verdicts", "alpha") and self.features is None
        return has_theory and sum(self._draw_formula(ax, each) for each in series) > 0

    def _draw_formula(self, ax: Axes, series: Series) -> bool:
        settings, at, color = self.settings, series.at, series.look.color
        if (task := self._task_at(at)) is None:
            return False
        kappa = self.grid["kappa"][at["kappa"]] if "kappa" in self.grid else settings["kappa"]
        is_plain = kappa == 0 and settings["signs"] is None and "weights" not in settings
        if is_plain and not self._is_ridge and _has_fair_random_labels(task):
            asked, inputs, _ = self._sizes(at)
            p = np.arange(asked.min(), asked.max() + 1)
            shares = theory.cover_fraction(p, self._n_at(at) - 1 + settings["fit_bias"])
            ax.plot(p / inputs, shares, c=color, lw=1, label="Cover" * plotting.is_new(ax, "Cover"))
            return True
        limit = large_n_capacity(task, kappa, settings)
        if np.isfinite(limit) and plotting.is_new(
            ax, name := rf"$\alpha_c$ = {limit:.3f} at large $N$"
        ):
            ax.axvline(limit, c=color if self.grid else plotting.THEORY, lw=1, ls="--", label=name)
        return bool(np.isfinite(limit))

    @property
    def _is_ridge(self) -> bool:
        return self.settings["unit"] == "hyper_ridge"

    @property
    def _quantity(self) -> str:
        if self.features is None:
            return "patterns per input"
        is_projected = self.settings["task"].get("project")
        return f"groups per {'projected dimension' if is_projected else 'feature kept'}"

    def _is_covers_problem(self) -> bool:
        """Exact verdicts on plain random labels, where counting gives α_c at every N."""
        settings, task = self.settings, task_from_settings(self.settings["task"])
        is_plain = settings["kappa"] == 0 and not self._is_ridge and "weights" not in settings
        return self.exact and is_plain and task is not None and _has_fair_random_labels(task)

    def _sizes(self, at: Selection) -> Sizes:
        n = self._n_at(at)
        if self.features is not None:
            return Sizes(n + 1 - self.features, n, round(self.alphas[0] * self.features[0]))
        inputs = n + self._is_ridge
        return Sizes(np.round(self.alphas * inputs).astype(int), inputs)

    def _points(self) -> list[Selection]:
        return [dict(zip(self.grid, point, strict=True)) for point in Grid.of(self).points()]

    def _axes_of(self, name: str) -> list[str]:
        return list(self.grid if name in ("last_stored", "first_failed") else self.axes)

    def _has_value(self, name: str) -> np.ndarray:
        return self[name] != UNDECIDED if name == "verdicts" else super()._has_value(name)

    def _assemble(self, results: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
        """The arrays, from the results of each point of the grid."""
        if self.exact:
            results = [
                self._from_ends(at, *each["critical"])
                for at, each in zip(self._points(), results, strict=True)
            ]
        return Grid.of(self).stack(results)

    def _from_ends(self, at: Selection, stored: np.ndarray, failed: np.ndarray) -> dict[str, Any]:
        verdicts = _verdicts_at(self._sizes(at).asked, stored, failed)
        return {"verdicts": verdicts, "last_stored": stored, "first_failed": failed}

    def _with_trials(self, arrays: dict[str, np.ndarray]) -> Self:
        curve = super()._with_trials(arrays)
        halves = np.reshape(list(map(curve._half_load, self._points())), (*Grid.of(self).shape, 3))
        middle, low, high = np.moveaxis(halves, -1, 0)
        found = np.where(np.isfinite(middle), middle, np.nan), np.maximum(low, 0), high
        alpha_c, *interval = found if self.grid else map(float, found)
        return dataclasses.replace(curve, alpha_c=alpha_c, alpha_c_interval=tuple(interval))

    def _half_load(self, at: Selection) -> np.ndarray:
        sizes, point = self._sizes(at), tuple(at.values())
        if self.exact:  # at every size, so that α_c does not depend on the loads that are reported
            every = sizes.every_size
            ends = self["last_stored"][point], self["first_failed"][point]
            return sizes.load(half_size(every, _verdicts_at(every, *ends)))
        distinct, places = np.unique(sizes.asked, return_index=True)
        return sizes.load(half_size(distinct, self.verdicts[point][places]))

    def _warn_of_breakdowns(self, consequence: str) -> None:
        """Giving up on a set is what a rule's curve measures, and no failure."""
        if not self.exact:
            statuses = np.where(self["status"] == Status.MAX_STEPS, Status.OK, self["status"])
            remedies = {"the rule": remedy_if_diverged(self.settings["rules"][0])}
            warn_of_failures(count_failures({"the rule": statuses}, (), remedies), consequence)

    def _summary(self, point: Point) -> str:
        alpha_c, low, high = (
            np.asarray(each)[point] for each in (self.alpha_c, *self.alpha_c_interval)
        )
        if np.isnan(alpha_c):
            return f"alpha_c lies outside the loads, {self.alphas.min():g} to {self.alphas.max():g}"
        if np.isnan(low):
            return f"alpha_c = {alpha_c:.3f} (no interval under {LEAST_TRIALS} trials)"
        return f"alpha_c = {alpha_c:.3f} (95%: {low:.3f} to {high:.3f})"

    def __repr__(self) -> str:
        about = (
            f"{'' if self.exact else ', a lower bound'}; n = {self.n}, {len(self.alphas)} loads, "
            f"{self.trials} trials, {self.undecided.mean():.2%} undecided"
        ) + "; infeasibility by SciPy's milp" * (self.settings.get("method") == "milp")
        task = self.settings["task"]
        about += f"\n  {self._quantity}, of the {task.get('draw', task['name'])} task"
        about += f" with {task['inputs']} inputs" if "inputs" in task else ""
        about += "; manifolds.capacity counts projected dimensions" * self._quantity.endswith(
            "kept"
        )
        if not self.grid:
            return f"CapacityCurve: {self._summary(())}{about}"
        points = self._points()
        lines = [
            f"{describe(self.grid, at, list(at))}: {self._summary(tuple(at.values()))}"
            for at in points[:_MOST_LINES]
        ]
        return "\n  ".join([f"CapacityCurve{about}", *lines, *["…"] * (len(points) > _MOST_LINES)])


def large_n_capacity(task: Task, kappa: float, settings: Mapping[str, Any]) -> float:
    """The large-N capacity of the optimal weights, whatever the rule; NaN if it is not known."""
    if settings["unit"] == "hyper_ridge":
        # The slab's bias takes up the inputs' mean, and its weights their covariance.
        if isinstance(task, RandomLabels) and kappa == 0:
            return theory.hyper_ridge_capacity(task.label_mean)
        return np.nan
    if kappa < 0:  # the formula is only a bound there
        return np.nan
    options = {
        name: settings[name] for name in ("fit_bias", "signs", "weights") if name in settings
    }
    try:
        return theory.gardner_capacity(kappa, task=task, **options)
    except NotCoveredError:
        return np.nan


def _has_fair_random_labels(task: Task) -> bool:
    if isinstance(task, Data):
        return task.labels == "random"
    return isinstance(task, RandomLabels) and bool(task.label_mean == 0)


def _verdicts_at(sizes: np.ndarray, stored: np.ndarray, failed: np.ndarray) -> np.ndarray:
    sizes = sizes[:, None]
    return np.where(
        sizes >= failed, np.int8(NO), np.where(sizes <= stored, np.int8(YES), np.int8(UNDECIDED))
    )
