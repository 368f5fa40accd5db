"""The one plotter of curves: a result's means along its axes, with their theory, or as maps."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from jaxcap.core.checks import choice, flag, real, warn
from jaxcap.results import plotting
from jaxcap.results.plotting import Axes
from jaxcap.results.result import Result

# An index along each axis, or a slice along those that are drawn.
Selection = dict[str, Any]
_DIVERGED = "diverged fits, left out"
# A theory is drawn between the points of these axes too.
_SMOOTH = ("alpha", "patterns", "temperature")
_FRACTIONS = ("recalled", "overlap")


class Series(NamedTuple):
    """One curve of a plot."""

    at: Selection
    label: str
    look: plotting.Look

    def of(self, array: np.ndarray) -> np.ndarray:
        return array[tuple(self.at.values())]


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Curves(Result):
    """A result whose picture is a measure against one of its axes, or a map over two."""

    _SHOWS_THEORY: ClassVar[bool] = True

    def plot(
        self,
        name: str | None = None,
        *,
        ax: Any = None,
        label: str | None = None,
        theory: bool | None = None,
        x: str | None = None,
        y: str | None = None,
        at: Mapping[str, Any] | None = None,
    ) -> Any:
        """Draw a measure's mean and standard error, with a curve for each rule and grid point.

        Args:
            name: the measure; by default the one of `mean()`.
            ax: the axes to draw on, or a list of them for several maps; by default new ones.
            label: a name for this result in the legend, among others on the same axes.
            theory: add each prediction that is known, as a line. That is the default, except for a
                sweep. The legend says where none is.
            x: the horizontal axis; by default the load.
            y: a second axis, which makes each curve a heat map in a panel of its own. A memory's
                picture is such a map of its load and its noise or temperature, if both vary.
            at: one value for any other axis, as in `{"rule": "hebb", "noise": 0.1}`.

        Returns:
            The axes, or a list of them if there are several maps.
        """
        name, drawn = name or self._main_measure(), self._drawn_axes(x, y, at or {})
        shows_theory, is_known = (
            self._SHOWS_THEORY if theory is None else flag("theory", theory),
            False,
        )
        self._check_drawable(name, drawn)
        chosen, free = selections(self.axes, drawn, at)
        if len(drawn) == 2:
            remedy = f"; choose one value of {free[0]} with at=" if free else ""
            panels = plotting.panels(ax, len(chosen), (3.4, 3.6), remedy)[: len(chosen)]
            self._draw_maps(panels, name, drawn, chosen, label)
            for panel, selection in zip(panels, chosen, strict=True):
                is_known |= shows_theory and self._draw_map_theory(panel, name, drawn, selection)
        else:
            panels = [ax := plotting.axes(ax)]
            series = self._series(ax, drawn[0], chosen, free, label)
            self._draw_points(ax, name, drawn[0], series)
            is_known = shows_theory and self._draw_theory(ax, name, drawn[0], series)
            self._finish(ax, name, drawn[0])
        if theory and not is_known:
            warn(f"no theory curve of {name} is known for this experiment")
        return panels[0] if len(panels) == 1 else panels

    # What a kind of result may change.

    def _drawn_axes(self, x: str | None, y: str | None, at: Mapping[str, Any]) -> list[str]:
        return list(filter(None, [x or list(self.axes)[-1], y]))

    def _check_drawable(self, name: str, drawn: list[str]) -> None:
        if self[name].ndim > len(self._axes_of(name)) + 1:
            raise ValueError(f"the measure {name!r} is an array; plot a part of its mean yourself")
        if missing := set(self.axes) - set(self._axes_of(name)):
            raise ValueError(f"the measure {name!r} has no {min(missing)}; plot its mean yourself")

    def _subject(self) -> str:
        """For the legend, if there is no axis of rules."""
        return ""

    def _rule_name(self, at: Selection) -> str:
        """That of a built-in rule, which has a look of its own."""
        return ""

    def _axis_label(self, name: str) -> str:
        return plotting.axis_label(name)

    def _positions(self, axis: str, at: Selection) -> np.ndarray:
        """Where a curve's points lie along this axis, at these indices of the others."""
        return self.axes[axis]

    def _theory(self, name: str, at: Selection, values: dict[str, Any]) -> np.ndarray | None:
        """A measure's predicted mean at these values of the smooth axes and indices of the rest."""
        return None

    def _draw_map_theory(self, ax: Axes, name: str, drawn: list[str], at: Selection) -> bool:
        return False

    def _draw_points(self, ax: Axes, name: str, x: str, series: list[Series]) -> None:
        """With a cross at the top, wherever a mean is of fewer fits or of none."""
        means, errors, row = self.mean(name), self.sem(name), 0
        has_lost = np.asarray(self._has_broken_down(name).any(axis=-1))
        for each in series:
            positions = self._positions(x, each.at)
            plotting.markers(ax, positions, each.of(means), each.of(errors), each.label, each.look)
            if len(lost := positions[each.of(has_lost)]):
                heights, frame = np.full(len(lost), 0.98 - 0.03 * row), ax.get_xaxis_transform()
                ax.plot(lost, heights, "x", color=each.look.color, transform=frame)
                row += 1
        if row:
            ax.margins(y=0.07 + 0.04 * row)  # so that no cross is taken for a value
            ax.plot([], [], "x", color=plotting.THEORY, label=_DIVERGED)

    def _draw_theory(self, ax: Axes, name: str, x: str, series: list[Series]) -> bool:
        """Whether there was any. The legend says where a curve is missing, wholly or in part."""
        positions = self.axes[x]
        if x in _SMOOTH:
            low, high = positions.min(), positions.max()
            positions = np.union1d(np.linspace(low, high, 80), np.clip([1, 2], low, high))
        order, gaps, is_drawn = np.argsort(positions), [], False
        for each in series:
            curve = self._theory_along(name, x, positions, each.at)[order]
            if np.isnan(curve).all():
                gaps.append(f"none for {each.label}")
                continue
            ax.plot(positions[order], curve, color=each.look.color, lw=1)
            is_drawn = True
            if missing := plotting.stretches(positions[order], np.isnan(curve)):
                gaps.append(f"none for {each.label} at {'α' if x == 'alpha' else x} = {missing}")
        if is_drawn:
            label = plotting.plain("\n".join(["theory", *gaps]))
            ax.plot([], [], color=plotting.THEORY, lw=1, label=label)
        return is_drawn

    def _finish(self, ax: Axes, name: str, x: str) -> None:
        ax.set_xscale(_scale(x, self.axes[x]))
        if name == "test_mse":
            plotting.scale_for_errors(ax)
        plotting.finish(ax, self._axis_label(x), self._axis_label(name))

    # The steps of `plot`.

    def _series(
        self, ax: Axes, x: str, chosen: list[Selection], free: list[str], label: str | None
    ) -> list[Series]:
        named = free or [axis for axis, values in self.axes.items() if values.dtype.kind == "U"]
        if others := [axis for axis in self.axes if axis not in (*named, x)]:
            ax.set_title(plotting.plain(describe(self.axes, chosen[0], others)), fontsize=10)
        # A rule keeps its look, unless a label sets this result apart from others.
        names = ["" if label else self._rule_name(at) for at in chosen]
        looks = plotting.looks([""] * len(ax.containers) + names)[-len(chosen) :]
        texts = ([label or self._subject(), describe(self.axes, at, named)] for at in chosen)
        labels = [", ".join(filter(None, parts)) for parts in texts]
        return list(map(Series, chosen, labels, looks))

    def _theory_along(self, name: str, x: str, positions: np.ndarray, at: Selection) -> np.ndarray:
        def predicted(at: Selection, given: dict[str, np.ndarray]) -> np.ndarray:
            fixed = [axis for axis in _SMOOTH if axis in at and axis not in given]
            values = {axis: self._positions(axis, at)[[at[axis]]] for axis in fixed}
            curve = self._theory(name, at, values | given)
            return np.full(len(given.get(x, [0])), np.nan) if curve is None else curve

        if x in _SMOOTH:
            return predicted(at, {x: positions})
        return np.concatenate([predicted(at | {x: k}, {}) for k in range(len(positions))])

    def _draw_maps(
        self, panels: list[Axes], name: str, drawn: list[str], chosen: list[Selection], label: Any
    ) -> None:
        axes, (x, y) = self.axes, drawn
        (across, columns), (up, rows) = (np.unique(axes[k], return_index=True) for k in drawn)
        turn = np.transpose if list(axes).index(x) < list(axes).index(y) else np.asarray
        means, has_lost = (
            np.array([turn(array[tuple(at.values())])[rows][:, columns] for at in chosen])
            for array in (self.mean(name), np.any(self._has_broken_down(name), axis=-1))
        )
        known = np.ma.masked_invalid(means)
        low, high = (0, 1) if name in _FRACTIONS else (known.min(), known.max())
        for ax, at, values, is_lost in zip(panels, chosen, means, has_lost, strict=True):
            mesh = ax.pcolormesh(_edges(x, across), _edges(y, up), values, vmin=low, vmax=high)
            if is_lost.any():
                at_y, at_x = np.nonzero(is_lost)
                ax.plot(across[at_x], up[at_y], "x", color="tab:red", label=_DIVERGED)
                ax.legend(fontsize=8)
            title = [label, describe(axes, at, [axis for axis in axes if axis not in drawn])]
            ax.set_title(plotting.plain(", ".join(filter(None, title))), fontsize=10)
            ax.set(xlabel=self._axis_label(x), xscale=_scale(x, across))
            ax.set(ylabel=self._axis_label(y), yscale=_scale(y, up))
            if ax.get_xscale() == "linear":
                ax.locator_params("x", nbins=5)  # a map is narrow
        ax.figure.colorbar(mesh, ax=panels, label=self._axis_label(name))


def places(axes: Mapping[str, np.ndarray], values: Mapping[str, Any]) -> dict[str, int]:
    """The index of each value along the axis of its name."""
    return {name: _place(name, choice("axis", name, axes), value) for name, value in values.items()}


def _place(name: str, axis: np.ndarray, value: Any) -> int:
    if axis.dtype.kind == "U":
        return choice(name, value, {label: k for k, label in enumerate(axis.tolist())})
    distances = np.abs(axis - real(name, value))
    if distances.min() > 1e-6 * abs(real(name, value)):
        raise ValueError(
            f"this result has no {name} = {value}; the nearest is {axis[distances.argmin()]:.8g}"
        )
    return int(distances.argmin())


def selections(
    axes: Mapping[str, np.ndarray], drawn: list[str], at: Mapping[str, Any] | None
) -> tuple[list[Selection], list[str]]:
    """One selection for each curve or map, and the axes along which they differ."""
    for axis in drawn:
        choice("axis", axis, {name: None for name, v in axes.items() if v.dtype.kind != "U"})
    fixed = places(axes, at or {})
    if len({*drawn, *fixed}) < len(drawn) + len(fixed):
        raise ValueError("x, y and at must name different axes")
    ranges = {
        axis: [slice(None)] if axis in drawn else [fixed[axis]] if axis in fixed else range(len(v))
        for axis, v in axes.items()
    }
    series = [dict(zip(axes, each, strict=True)) for each in itertools.product(*ranges.values())]
    return series, [axis for axis, indices in ranges.items() if len(indices) > 1]


def describe(axes: Mapping[str, np.ndarray], selection: Selection, names: list[str]) -> str:
    values = {name: axes[name][selection[name]] for name in names}
    return ", ".join(
        plotting.in_words(v) if isinstance(v, str) else f"{name} = {v:g}"
        for name, v in values.items()
    )


def _scale(axis: str, values: np.ndarray) -> str:
    """Logarithmic for an option whose values grow by ratios rather than by steps."""
    values = np.unique(values)
    if axis == "alpha" or len(values) < 3 or values[0] <= 0:
        return "linear"
    steps, ratios = np.diff(values), np.diff(np.log(values))
    return "log" if ratios.max() / ratios.min() < steps.max() / steps.min() else "linear"


def _edges(axis: str, values: np.ndarray) -> np.ndarray:
    """Of the cells around these values, half-way between them on the axis's scale."""
    is_log = _scale(axis, values) == "log"
    centres = np.log(values) if is_log else values.astype(float)
    steps = np.diff(centres) if len(centres) > 1 else np.ones(1)
    edges = np.append(
        centres - np.append(steps[0], np.diff(centres)) / 2, centres[-1] + steps[-1] / 2
    )
    return np.exp(edges) if is_log else edges
