"""Comparing representations of the same stimuli: by a paired ratio, and in one plot."""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxcap.core.data import check_same_order
from jaxcap.core.groups import Groups, Rows, as_rows
from jaxcap.manifolds.capacity_result import COVERS, ManifoldCapacity, log_error, log_interval
from jaxcap.manifolds.correlated import capacity
from jaxcap.manifolds.draws import several_groups
from jaxcap.manifolds.mean_field import ManifoldGeometry
from jaxcap.results import files, plotting
from jaxcap.results.files import comparable
from jaxcap.results.plotting import Axes


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison(files.Saved):
    """Two capacities with the same labellings and deletions.

    >>> x = np.random.default_rng(0).normal(size=(6, 3, 30))
    >>> jaxcap.manifolds.compare(x, 2 * x)
    Comparison: first/second = 1.00, 95% interval 1.00 to 1.00 over new groups
    """

    first: ManifoldCapacity
    second: ManifoldCapacity

    _KIND = "manifold_comparison"

    def __post_init__(self) -> None:
        one, two = (
            (each.trials, each.groups.tolist(), comparable(each.settings | {"data": None}))
            for each in (self.first, self.second)
        )
        if one != two:
            raise ValueError("paired capacities need the same groups, draws, seed and options")

    @property
    def ratio(self) -> float:
        """The first capacity over the second."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return float(np.divide(self.first.alpha_c, self.second.alpha_c))

    @property
    def ratio_error(self) -> float:
        """Its standard error; NaN if either capacity is only a bound."""
        is_bound = self.first.is_bound or self.second.is_bound
        return np.nan if is_bound else self.ratio * log_error(self.first, self.second)

    @property
    def ratio_interval(self) -> tuple[float, float]:
        """Its nominal 95% interval, which is only tested to cover 88%.

        It is open on the side of a capacity that is only a bound.
        """
        low, high = log_interval(self.ratio, self.first, self.second)
        return 0.0 if self.first.is_bound else low, np.inf if self.second.is_bound else high

    def plot(self, name: str | None = None, *, ax: Any = None, label: str | None = None) -> Axes:
        """Draw both histograms of `ManifoldCapacity.plot` on the same axes."""
        for which, result in vars(self).items():
            ax = result.plot(name, ax=ax, label=f"{label}, {which}" if label else which)
        return ax

    def _content(self) -> dict[str, Any]:
        return {which: result._content() for which, result in vars(self).items()}

    @classmethod
    def _from_saved(cls, content: dict[str, Any]) -> "Comparison":
        return cls(**{which: ManifoldCapacity._from_saved(v) for which, v in content.items()})

    def __repr__(self) -> str:
        low, high = self.ratio_interval
        return (
            f"Comparison: first/second = {self.ratio:#.3g}, 95% interval {low:#.3g} to {high:#.3g} "
            f"{COVERS[self.first.over]}"
        )


def compare(
    x1: Rows,
    x2: Rows,
    groups: Groups = None,
    over: str = "groups",
    **options: Any,
) -> Comparison:
    """The ratio of the capacities of two layers or areas, which responded to the same stimuli.

    Much of a capacity's error comes from the choice of stimuli, and cancels in the ratio. So this
    is far more sensitive than comparing two error bars.

    Args:
        x1, x2: as `x` in `capacity`. Their rows must be the same stimuli, in the same order. Their
            numbers of features may differ.
        groups, over: as in `capacity`.
        **options: any others of `capacity`, but for `checkpoint`.

    Returns:
        A `Comparison`, whose `ratio` is the capacity of `x1` over that of `x2`.

    >>> rng = np.random.default_rng(0)
    >>> centres, noise = rng.normal(size=(6, 1, 30)), rng.normal(size=(6, 8, 30))
    >>> result = jaxcap.manifolds.compare(centres + 0.2 * noise, centres + 0.8 * noise)
    >>> result.ratio_interval[0] > 1
    True
    """
    if "checkpoint" in options:
        raise ValueError(
            "one checkpoint cannot hold two results; call capacity for each, and pass both to "
            "manifolds.Comparison"
        )
    check_same_order(x1=x1, x2=x2)
    members = []
    for x in (x1, x2):
        rows, labels = as_rows(x, groups)
        names, indices = several_groups(labels, len(rows))
        members.append(names[indices])
    if not np.array_equal(*members):
        raise ValueError("x1 and x2 must have the same groups, with the same numbers of points")
    return Comparison(*(capacity(x, groups, over=over, **options) for x in (x1, x2)))


# A panel's title, and the attributes that hold its value and its error.
_PANELS = (
    (r"capacity $\alpha_c$", "alpha_c", "error"),
    ("radius", "mean_radius", "mean_radius_error"),
    ("dimension", "mean_dimension", "mean_dimension_error"),
)
_UPPER_BOUND = "upper bound"


def plot_layers(
    results: Mapping[Hashable, ManifoldCapacity] | Mapping[Hashable, ManifoldGeometry],
    *,
    axes: Sequence[Axes] | None = None,
    label: str | None = None,
) -> list[Axes]:
    """Draw one result for each layer, in the order given, with standard errors.

    The legend says what the bars cover. For those of the jackknife, pass results of
    `capacity(…, over="groups")`.

    Args:
        results: from each layer's name to its result. Those of `capacity` fill one panel, in which
            a triangle without a bar marks an upper bound. Those of `geometry` also fill radius and
            dimension.
        axes: the panels of an earlier call, to add to. Layers of the same name share a place.
        label: for the legend; by default the method's name.

    Returns:
        The panels.

    >>> rng = np.random.default_rng(0)
    >>> centres, noise = rng.normal(size=(6, 1, 30)), rng.normal(size=(6, 8, 30))
    >>> layers = {"early": centres + 0.5 * noise, "late": centres + 0.2 * noise}
    >>> results = {name: jaxcap.manifolds.geometry(x) for name, x in layers.items()}
    >>> [ax.get_ylabel() for ax in jaxcap.manifolds.plot_layers(results)][1:]
    ['radius', 'dimension']
    """
    kinds = set(map(type, results.values())) if isinstance(results, Mapping) else set()
    if kinds not in ({ManifoldCapacity}, {ManifoldGeometry}):
        raise ValueError(
            "results must be a dictionary from each layer's name to its result, all from "
            "manifolds.capacity or all from manifolds.geometry"
        )
    is_geometry = kinds == {ManifoldGeometry}
    panels = _PANELS if is_geometry else _PANELS[:1]
    axes = plotting.panels(axes, len(panels), (3.6, 3.6))
    if label is None:
        label = "mean field" if is_geometry else "with all correlations"
    overs = {getattr(result, "over", "draws") for result in results.values()}
    if len(overs) > 1:
        raise ValueError(
            f"these errors are over {' and '.join(sorted(overs))}; plot each kind apart"
        )
    label += f" (± s.e. {COVERS[overs.pop()]})"

    names = np.array([plotting.plain(str(name)) for name in results])
    look = plotting.next_look(axes[0])
    for ax, (title, value, error) in zip(axes, panels, strict=False):
        values, errors = np.array(
            [(getattr(r, value), getattr(r, error)) for r in results.values()]
        ).T
        plotting.markers(ax, names, values, errors, label, look)
        ax.plot(names, values, color=look.color, lw=1)
        if any(is_bound := [getattr(result, "is_bound", False) for result in results.values()]):
            bounds = names[is_bound], values[is_bound]
            legend = _UPPER_BOUND * plotting.is_new(ax, _UPPER_BOUND)
            ax.plot(*bounds, "v", markersize=9, color=look.color, zorder=4, label=legend)
        ax.tick_params("x", labelrotation=90 if sum(map(len, names)) > 40 else 0)
        ax.margins(y=0.2)  # the legend does not steer clear of error bars by itself
        plotting.finish(ax, "layer", title)
    return axes
