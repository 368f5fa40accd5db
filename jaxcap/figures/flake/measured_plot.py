"""The picture of the measured hyper-ridge, against the paper's formulas."""

from typing import Any

import numpy as np

from jaxcap import theory
from jaxcap.figures.figure import Arrays, Figure
from jaxcap.figures.flake import measured
from jaxcap.figures.flake.formulas import SHARE
from jaxcap.results import plotting
from jaxcap.results.estimates import standard_error

_RIDGE = plotting.looks(["hyper_ridge"])[0]
_DIMENSION_LOOKS = plotting.Look(plotting.SHADES[0], "o"), plotting.Look(plotting.SHADES[2], "s")


def _draw(figure: Any, arrays: Arrays) -> None:
    grid = figure.add_gridspec(2, 2)
    _shares(figure.add_subplot(grid[0, 0]), arrays)
    _half_loads(figure.add_subplot(grid[0, 1]), arrays)
    _ratios(figure.add_subplot(grid[1, 0]), arrays)
    corner = grid[1, 1].subgridspec(1, len(arrays["slab_only"]), wspace=0.1)
    for place, labels in zip(corner, arrays["slab_only"], strict=True):
        _slab(figure.add_subplot(place), arrays["convex_points"], labels > 0)
    title = figure.add_subplot(grid[1, 1], title="labellings that only a slab realises")
    title.set_axis_off()


def _formula_legend(ax: Any, cover: str) -> None:
    ax.plot([], [], color=plotting.THEORY, lw=1, label="eq. 7")
    ax.plot([], [], ":", color=plotting.THEORY, lw=1, label=cover)


def _shares(ax: Any, arrays: Arrays) -> None:
    p = arrays["p"]
    for index, look in zip((1, -1), _DIMENSION_LOOKS, strict=True):
        d, share, error = (arrays[name][index] for name in ("d", "share", "share_error"))
        ax.plot(p / (d + 1), theory.flake_fraction(p, d), color=look.color, lw=1)
        ax.plot(p / (d + 1), theory.cover_fraction(p, d), ":", color=look.color, lw=1)
        plotting.markers(ax, p / (d + 1), share, error, f"d = {d}, measured", look)
    _formula_legend(ax, "Cover")
    ax.set(xlim=(0.5, 5.5))
    plotting.finish(ax, plotting.RIDGE_LOAD, SHARE, "upper right")


def _half_loads(ax: Any, arrays: Arrays) -> None:
    d, (half, low, high) = arrays["d"], arrays["half_load_and_interval"].T
    line = np.linspace(1, d[-1])
    ax.plot(line, 2 + 1 / (line + 1), color=plotting.THEORY, lw=1, label="eq. 7")
    ax.plot(line, np.full_like(line, 2), ":", color=plotting.THEORY, lw=1, label="Cover")
    reach = np.nan_to_num(np.abs([half - low, high - half]), posinf=0)
    plotting.markers(ax, d, half, reach, "measured, 95% interval", _RIDGE)
    plotting.finish(ax, "dimension $d$", "load at which half are realisable", "center right")


def _ratios(ax: Any, arrays: Arrays) -> None:
    p = arrays["counted_p"]
    for d, counts, look in zip(
        arrays["counted_d"], arrays["counts"], _DIMENSION_LOOKS, strict=True
    ):
        cover = theory.cover_count(p, d).astype(float)
        ratios = counts / cover[:, None]
        ax.plot(p, theory.flake_count(p, d) / cover, color=look.color, lw=1)
        ax.plot(p, p / (2 * (d + 1)), ":", color=look.color, lw=1)
        plotting.markers(
            ax, p, ratios.mean(axis=1), standard_error(ratios), f"d = {d}, counted", look
        )
    _formula_legend(ax, "$p/2(d+1)$")
    plotting.finish(ax, "patterns $p$", "ratio to the perceptron $D_h/D_p$", "upper left")


def _slab(ax: Any, points: np.ndarray, is_inside: np.ndarray) -> None:
    """A slab along the two inside points, reaching half-way to the nearest other."""
    start, end = points[is_inside]
    along = (end - start) / np.linalg.norm(end - start)
    across = np.array([-along[1], along[0]])
    across *= np.abs((points[~is_inside] - start) @ across).min() / 2
    corners = start + np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) @ np.array(
        [30 * along, across]
    )
    ax.fill(*corners.T, color=_RIDGE.color, alpha=0.2, lw=0)
    colors = np.where(is_inside, _RIDGE.color, "white")
    ax.scatter(*points.T, c=colors, edgecolors=plotting.THEORY, zorder=3)
    (left, bottom), (right, top) = points.min(axis=0), points.max(axis=0)
    ax.set(xlim=(left - 1, right + 1), ylim=(bottom - 3, top + 3), aspect="equal")
    ax.set(xticks=[], yticks=[], xlabel="$x_1$", ylabel="$x_2$")
    ax.yaxis.label.set_visible(ax.get_subplotspec().is_first_col())


FIGURES = {
    "flake-measured": Figure(
        "What a hyper-ridge really stores, by exact search",
        measured.compute,
        _draw,
        measured.check,
        "This figure is not in the paper. Points are Gaussian and labels random. Fractions are by "
        "branch and bound, and counts by enumeration. The witness is the pentagon (0, 10), "
        "(9, 4), (6, −8), (−5, −9), (−10, 3): all 32 of its labellings are realised.",
        (9.0, 7.4),
        measured.compile_ahead,
    )
}
