"""The means of any result along its axes: curves with their theory, and heat maps."""

import itertools
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcap.core.checks import choice, real
from jaxcap.results import plotting

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.collections import QuadMesh

    from jaxcap.results.result import Result

# An index along each axis, or a slice along those that are drawn.
_Selection = dict[str, Any]
_DIVERGED = "diverged fits, left out"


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
) -> tuple[list[_Selection], list[str]]:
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


def draw(
    result: "Result",
    name: str,
    theory: bool,
    ax: "Axes | None",
    x: str,
    y: str | None,
    at: Mapping[str, Any] | None,
) -> "Axes":
    axes = result.axes
    if result[name].ndim > len(axes) + 1:
        raise ValueError(
            f"the measure {name!r} is an array; plot a part of mean({name!r}) yourself"
        )
    series, free = selections(axes, [x] if y is None else [x, y], at)
    if y is None:
        return _curves(result, name, theory, plotting.axes(ax), x, series, free)
    if theory:
        raise ValueError("a heat map has no theory; draw curves instead, by leaving y out")
    if free:
        raise ValueError(f"a heat map shows one value of {free[0]}; choose it with at=")
    ax = plotting.axes(ax)
    mesh = heat_map(result, name, ax, x, y, series[0])
    ax.figure.colorbar(mesh, ax=ax, label=plotting.measure_label(name))
    return ax


def _curves(
    result: "Result",
    name: str,
    theory: bool,
    ax: "Axes",
    x: str,
    series: list[_Selection],
    free: list[str],
) -> "Axes":
    axes, means, errors = result.axes, result.mean(name), result.sem(name)
    subject = next(iter(axes))  # "rule" or "memory"
    looks = plotting.looks([result.settings["rules"][each[subject]]["name"] for each in series])
    named = free or [subject]
    labels = [describe(axes, each, named) for each in series]
    for each, label, look in zip(series, labels, looks, strict=True):
        index = tuple(each.values())
        plotting.markers(ax, result._positions(x, each), means[index], errors[index], label, look)
    _mark_breakdowns(result, name, ax, x, list(zip(series, looks, strict=True)))
    if theory:
        _draw_theory(result, name, ax, x, list(zip(series, labels, looks, strict=True)))
    if result.grid:
        others = [axis for axis in axes if axis not in (*named, x)]
        ax.set_title(plotting.plain(describe(axes, series[0], others)), fontsize=10)
    ax.set_xscale(_scale(x, axes[x]))
    if name == "test_mse":
        plotting.scale_for_errors(ax)
    plotting.finish(ax, _axis_label(x), plotting.measure_label(name))
    return ax


def _mark_breakdowns(
    result: "Result", name: str, ax: "Axes", x: str, series: list[tuple[Any, plotting.Look]]
) -> None:
    """A cross at the top, wherever a mean is of fewer fits or of none."""
    has_lost, row = np.asarray(result._has_broken_down(name).any(axis=-1)), 0
    for selection, look in series:
        if len(places := result._positions(x, selection)[has_lost[tuple(selection.values())]]):
            heights = np.full(len(places), 0.98 - 0.03 * row)
            ax.plot(places, heights, "x", color=look.color, transform=ax.get_xaxis_transform())
            row += 1
    if row:
        ax.margins(y=0.07 + 0.04 * row)  # so that no cross is taken for a value
        ax.plot([], [], "x", color=plotting.THEORY, label=_DIVERGED)


def _draw_theory(
    result: "Result", name: str, ax: "Axes", x: str, series: list[tuple[Any, str, plotting.Look]]
) -> None:
    """Where a curve is missing, wholly or in part, the legend says so."""
    positions = result.axes[x]
    if x == "alpha":
        low, high = positions.min(), positions.max()
        positions = np.union1d(np.linspace(low, high, 80), np.clip([1, 2], low, high))
    order, gaps, is_drawn = np.argsort(positions), [], False
    for selection, label, look in series:
        curve = _theory(result, name, x, positions, selection)[order]
        if np.isnan(curve).all():
            gaps.append(f"none for {label}")
            continue
        ax.plot(positions[order], curve, color=look.color, lw=1)
        is_drawn = True
        if stretches := plotting.stretches(positions[order], np.isnan(curve)):
            gaps.append(f"none for {label} at {'α' if x == 'alpha' else x} = {stretches}")
    if is_drawn:
        label = plotting.plain("\n".join(["theory", *gaps]))
        ax.plot([], [], color=plotting.THEORY, lw=1, label=label)
    else:
        message = f"no theory curve of {name} is known for these rules on this task"
        warnings.warn(message, RuntimeWarning, stacklevel=5)


def _theory(
    result: "Result", name: str, x: str, positions: np.ndarray, selection: _Selection
) -> np.ndarray:
    def along_loads(selection: _Selection, alphas: np.ndarray) -> np.ndarray:
        curve = result._theory(name, selection, alphas)
        return np.full(len(alphas), np.nan) if curve is None else np.asarray(curve, float)

    if x == "alpha":
        return along_loads(selection, positions)
    points = [selection | {x: k} for k in range(len(positions))]
    loads = (result._positions("alpha", at)[[at["alpha"]]] for at in points)
    return np.concatenate(list(map(along_loads, points, loads)))


def heat_map(
    result: "Result", name: str, ax: "Axes", x: str, y: str, selection: _Selection
) -> "QuadMesh":
    axes, means = result.axes, result.mean(name)[tuple(selection.values())]
    if list(axes).index(x) < list(axes).index(y):
        means = means.T
    (across, columns), (up, rows) = (np.unique(axes[axis], return_index=True) for axis in (x, y))
    mesh = ax.pcolormesh(_edges(x, across), _edges(y, up), means[rows][:, columns])
    has_lost = np.asarray(result._has_broken_down(name).any(axis=-1))[tuple(selection.values())]
    if has_lost.any():
        in_order = has_lost if list(axes).index(x) < list(axes).index(y) else has_lost.T
        at_x, at_y = np.nonzero(in_order)
        ax.plot(axes[x][at_x], axes[y][at_y], "x", color="tab:red", label=_DIVERGED)
        ax.legend(fontsize=8)
    title = describe(axes, selection, [axis for axis in axes if axis not in (x, y)])
    ax.set_title(plotting.plain(title), fontsize=10)
    ax.set(xlabel=_axis_label(x), xscale=_scale(x, across))
    ax.set(ylabel=_axis_label(y), yscale=_scale(y, up))
    return mesh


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


def _axis_label(axis: str) -> str:
    return plotting.LOAD if axis == "alpha" else plotting.plain(axis)


def describe(axes: Mapping[str, np.ndarray], selection: _Selection, names: list[str]) -> str:
    values = {name: axes[name][selection[name]] for name in names}
    return ", ".join(v if isinstance(v, str) else f"{name} = {v:g}" for name, v in values.items())
