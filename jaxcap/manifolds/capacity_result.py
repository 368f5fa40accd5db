"""The result of `manifolds.capacity`, and the jackknife behind its errors."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array, lax

from jaxcap.core.checks import choice
from jaxcap.core.labels import as_categories
from jaxcap.core.norms import wide_norm
from jaxcap.core.precision import epsilon
from jaxcap.core.types import ArrayLike
from jaxcap.manifolds.draws import Manifolds
from jaxcap.results import plotting
from jaxcap.results.plotting import Axes
from jaxcap.results.result import Estimate, Result, with_error
from jaxcap.solvers.cone import Points

COVERS = {"draws": "over draws", "points": "over new points", "groups": "over new groups"}
_MOST_GROUP_PARTS, _POINT_PARTS = 10, 5
_LEAST_GROUPS, _LEAST_POINTS = 4, 3


class Parts(NamedTuple):
    """All parts are of one size, since N* depends on it. What is left over is never deleted."""

    of_row: np.ndarray  # −1 for those
    number: int
    fraction: float  # of the groups or the points, that one part holds
    sets: int = 1  # the parts fall into so many sets, and the draws take those in turn

    @classmethod
    def of(
        cls, over: str, data: Manifolds, trial_ids: ArrayLike | None, seed: int
    ) -> "Parts | None":
        choice("value of over", over, COVERS)
        ids = np.arange(len(data.rows)) if trial_ids is None else trial_ids
        trials = as_categories("trial_ids", ids, len(data.rows))[1][data.order]
        if over == "draws":
            return None
        return cls._of_groups(data, seed) if over == "groups" else cls._of_points(data, trials)

    @classmethod
    def _of_groups(cls, data: Manifolds, seed: int) -> "Parts":
        if (groups := len(data.names)) < _LEAST_GROUPS:
            raise ValueError(f'over="groups" needs at least {_LEAST_GROUPS} groups, not {groups}')
        size = -(-groups // _MOST_GROUP_PARTS)
        parts = np.random.default_rng(seed).permutation(groups) // size
        # Among many groups a deletion costs most of a fresh solution, so each draw does only half.
        sets = 2 if size > 1 and groups // size > 6 else 1
        count = groups // size // sets * sets
        return cls(np.where(parts < count, parts, -1)[data.members], count, size / groups, sets)

    @classmethod
    def _of_points(cls, data: Manifolds, trials: np.ndarray) -> "Parts":
        by_group = [trials[data.members == k] for k in range(len(data.names))]
        places = np.concatenate([np.unique(own, return_inverse=True)[1] for own in by_group])
        sizes = np.array([places[data.members == k].max() + 1 for k in range(len(data.names))])
        if sizes.min() < _LEAST_POINTS:
            unit = "points" if trials.max() + 1 == len(trials) else "trials"
            raise ValueError(
                f'over="points" needs at least {_LEAST_POINTS} {unit} '
                f"in every group, but {data.names[sizes.argmin()].item()!r} has {sizes.min()}"
            )
        count = int(min(_POINT_PARTS, sizes.min()))
        is_deleted = places < (sizes // count * count)[data.members]
        return cls(
            np.where(is_deleted, places % count, -1), count, float(np.mean(sizes // count / sizes))
        )

    def weights(self, members: np.ndarray) -> np.ndarray:
        """By set and part, each remaining row's weight in the mean of the remaining centres."""
        is_kept = self.of_row != np.arange(self.number)[:, None]
        sizes = np.array([np.bincount(members, kept)[members] for kept in is_kept])
        weights = is_kept / np.maximum(sizes, 1)
        weights /= weights.sum(axis=1, keepdims=True)
        return weights.reshape(self.sets, -1, len(members))


def deletions(points: Points, weights: Array, center: bool) -> tuple[Array, Array, Array]:
    """The arguments of `moved`, by set and part."""
    rows = points.directions * points.lengths[:, None]
    origins = center * weights @ rows
    lengths = lax.map(lambda some: lax.map(lambda origin: wide_norm(rows - origin), some), origins)
    # A row at the new origin has no direction. It stays zero, with a length of one.
    lengths = jnp.where(lengths > 8 * epsilon(rows) * points.lengths, lengths, 1)
    return origins, origins @ points.directions.T, jnp.where(weights > 0, lengths, jnp.inf)


def deviations(table: np.ndarray) -> np.ndarray:
    """From N* by draw and deleted part, each part's effect on ln N* within each draw."""
    relative = table / table.mean()
    return relative - relative.mean(axis=1, keepdims=True)


def jackknife_variance(effects: np.ndarray, fraction: float) -> Any:
    """That of ln N* over new data, from its `deviations`, less the noise of the draws."""
    draws, parts = effects.shape
    if draws < 2:
        return np.nan
    squares = np.sum(effects.mean(axis=0) ** 2 - effects.var(axis=0, ddof=1) / draws)
    return (1 - fraction) ** 2 / (fraction * (parts - 1)) * squares


# With this share of labellings not seen to be separable, the capacity is called a bound.
_BOUND_SHARE = 0.1


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ManifoldCapacity(Result):
    """The capacity with all correlations, and the draws behind it.

    Attributes:
        groups: their names, sorted or in the order of their categories.
        n: the number of features.
        arrays: "dimensions" and "separable" for each draw. With the jackknife, "deletions" has
            shape (draw, part), and holds |v − t|² without each part that the draw deletes.
        settings: the other arguments, with a fingerprint of the data.

    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(6, 1, 30)) + 0.3 * rng.normal(size=(6, 8, 30))
    >>> result = jaxcap.manifolds.capacity(x)
    >>> round(result.alpha_c * result.critical_dimension), result.failed, result.is_bound
    (6, 0, False)
    """

    groups: np.ndarray
    n: int

    _KIND = "manifold_capacity"
    _MEASURE = "dimensions"
    _TRIAL = _UNIT = "draw"

    @property
    def axes(self) -> dict[str, np.ndarray]:
        """There are none: each measure has one value for each draw."""
        return {}

    @property
    def dimensions(self) -> np.ndarray:
        """Each draw's |v − t|²: NaN if it failed its check, and ∞ if no weights reach κ."""
        return self["dimensions"]

    @property
    def separable(self) -> np.ndarray:
        """Whether each draw's projection also led to weights that separate its labelling."""
        return self["separable"]

    @property
    def critical_dimension(self) -> float:
        """N*: in about so many random projections, half of the labellings are separable."""
        return float(self.mean())

    @property
    def alpha_c(self) -> float:
        """The capacity: the number of groups over N*."""
        return float(self._per_group().power(-1).mean)

    @property
    def over(self) -> str:
        """What `error` and `alpha_c_interval` cover: "draws", "points" or "groups"."""
        return self.settings.get("over", "draws")

    @property
    def error(self) -> float:
        """The standard error of `alpha_c`. A bound has none, and gives NaN."""
        if self.is_bound:
            return np.nan
        if self.over == "draws" or not self.alpha_c:
            return float(self._per_group().power(-1).error)
        return self.alpha_c * log_error(self)

    @property
    def alpha_c_interval(self) -> tuple[float, float]:
        """Its nominal 95% interval. By the jackknife it is only tested to cover 88%.

        For a bound it starts at 0.
        """
        low, high = self._per_group().inverse_interval()
        if self.over != "draws" and self.alpha_c:
            low, high = log_interval(self.alpha_c, self)
        return 0.0 if self.is_bound else low, high

    @property
    def failed(self) -> int:
        """The number of draws whose projection failed its check. They are left out."""
        return int(np.isnan(self.dimensions).sum())

    @property
    def is_bound(self) -> bool:
        """Whether a tenth or more of the labellings were not seen to be separable.

        N* cannot pass the rank of the data, so `alpha_c` is then only an upper bound.
        """
        return self._unseparated() >= _BOUND_SHARE and self.alpha_c > 0

    def plot(self, name: str | None = None, *, ax: Any = None, label: str | None = None) -> Axes:
        """Draw a histogram of a measure, by default `dimensions`, with a line at its mean."""
        name, ax = name or "dimensions", plotting.axes(ax)
        color, values = plotting.next_look(ax).color, self[name].astype(float)
        found = rf"$\alpha_c$ {'≤' if self.is_bound else '='} {self._with_error()}"
        label = found if label is None else f"{plotting.plain(label)}: {found}"
        ax.hist(values[np.isfinite(values)], bins="sqrt", color=color, alpha=0.4, label=label)
        if np.isfinite(mean := self.mean(name).mean()):
            ax.axvline(mean, color=color)
        plotting.finish(
            ax, "dimensions needed, $|v - t|^2$" if name == "dimensions" else name, "draws"
        )
        return ax

    def _has_value(self, name: str) -> np.ndarray:
        return ~np.isnan(self["dimensions" if name == "separable" else name])

    def _with_error(self) -> str:
        covers = f" {COVERS[self.over]}" if np.isfinite(self.error) else ""
        return with_error(self.alpha_c, self.error) + covers

    def _per_group(self) -> Estimate:
        return Estimate.of(self.dimensions / len(self.groups), 0, self._has_value("dimensions"))

    def _unseparated(self) -> float:
        checked = self.separable[~np.isnan(self.dimensions)]
        return float(np.sum(~checked) / max(len(checked), 1))

    def _doubts(self) -> Iterator[str]:
        draws = len(self.dimensions)
        if self.failed:
            yield (
                f"{self.failed} of {draws} projections failed their check and are left out; if the "
                "features differ in scale by many orders, standardise them"
            )
        causes = "the data has too few dimensions, or groups overlap or repeat"
        if self.settings["center"] and str(self.settings["labels"]) == "random":
            causes += ', or random labels gave all groups one sign (try labels="balanced")'
        if impossible := np.isinf(self.dimensions).sum():
            yield f"alpha_c is 0, as {impossible} of {draws} labellings have no margin: {causes}"
        elif self.is_bound:
            yield (
                f"alpha_c is only an upper bound, as {self._unseparated():.0%} of the labellings "
                f"were not seen to be separable with all {self.n} features: {causes}; "
                "manifolds.geometry is not limited by the number of features"
            )
        if "deletions" in self and (lost := np.isnan(self["deletions"]).any(axis=1).sum()):
            yield f"the jackknife leaves out {lost} of {draws} draws, in which a projection failed"

    def __repr__(self) -> str:
        return (
            f"ManifoldCapacity: alpha_c = {self._with_error()}"
            f"{', an upper bound (see geometry)' * self.is_bound}; "
            f"{len(self.groups)} groups, {self.n} features, "
            f"{len(self.dimensions)} draws{f', {self.failed} failed' * bool(self.failed)}"
        )


def log_error(first: ManifoldCapacity, second: ManifoldCapacity | None = None) -> float:
    """The standard error of ln α_c, or of the log of the ratio of two that share their draws."""
    results = [first] if second is None else [first, second]
    tables = [
        np.column_stack([each[k] for k in ("dimensions", "deletions") if k in each])
        for each in results
    ]
    is_whole = np.isfinite(np.hstack(tables)).all(axis=1)
    if is_whole.sum() < 2:
        return np.nan
    signed = list(zip((1, -1), (table[is_whole] for table in tables), strict=False))
    relative = sum(sign * table[:, 0] / table[:, 0].mean() for sign, table in signed)
    variance = np.var(relative, ddof=1) / is_whole.sum()
    if first.over != "draws":
        effects: Any = sum(sign * deviations(table[:, 1:]) for sign, table in signed)
        sets, fraction = first.settings["sets"], first.settings["deleted"]
        turns = np.flatnonzero(is_whole) % sets
        each = [jackknife_variance(effects[turns == k], fraction) for k in range(sets)]
        variance += np.maximum(np.mean(each), 0)
    return float(np.sqrt(variance))


def log_interval(
    value: float, first: ManifoldCapacity, second: ManifoldCapacity | None = None
) -> tuple[float, float]:
    """Student's 95% interval around a value that has that `log_error`."""
    freedom = first.trials - 1
    if first.over != "draws":
        freedom = first.settings["sets"] * (first["deletions"].shape[1] - 1)
    reach = scipy.special.stdtrit(freedom, 0.975) * log_error(first, second)
    return float(value * np.exp(-reach)), float(value * np.exp(reach))
