"""Scores beside the band that their null reaches: as columns of points, or against time."""

from typing import Any, NamedTuple

import numpy as np

from jaxcap.results import plotting
from jaxcap.results.plotting import Axes

LEVEL = 0.05
_OTHERS, _BAND = "#555555", "#DDDDDD"
_WIDTH = 1.6  # of a column
_IN_BAND = f"familywise p > {LEVEL}"


class Panel(NamedTuple):
    """One score of some decoders, which are along the first axis. Any second axis is time."""

    title: str
    labels: np.ndarray
    scores: np.ndarray
    interval: np.ndarray  # its two ends, along a first axis
    is_significant: np.ndarray
    chance: float
    threshold: float  # that a significant score passes; NaN if there is no null
    null: str


def draw(panels: list[Panel], axes: Any, label: str | None, times: np.ndarray | None) -> Any:
    """On axes that have a column already, the new one stands to its right."""
    axes = plotting.panels(axes, len(panels), (2.4, 4))[: len(panels)]
    names = list(dict.fromkeys(k for panel in panels for k in panel.labels.tolist() if k))
    last, prefix = axes[-1], f"{label}, " if label and times is not None else ""
    # Columns are told apart by their place, and time courses by their colour.
    earlier = 0 if times is None else len(set(last.get_legend_handles_labels()[1]) - {_IN_BAND})
    looks = dict(zip(names, plotting.looks([""] * (earlier + len(names)))[earlier:], strict=True))
    looks |= {"": plotting.Look(_OTHERS, "o")} if any("" in each.labels for each in panels) else {}
    for ax, panel in zip(axes, panels, strict=True):
        floors = [max(panel.chance - 0.3, 0) if panel.chance else -0.3]
        floors += [ax.get_ylim()[0]] if ax.has_data() else []
        if times is None:
            ends = _draw_column(ax, panel, looks, label)
        else:
            ends = _draw_course(ax, panel, looks, times)
        lowest = np.nanmin([panel.scores, panel.interval[0]], initial=1) - 0.03
        if not np.isnan(panel.threshold):
            ax.fill_between(ends, -2, min(panel.threshold, 2), color=_BAND, lw=0, alpha=0.7)
        ax.axhline(panel.chance, color=_OTHERS, lw=0.8, ls="--")
        ax.set(ylim=(min(lowest, *floors), 1.03), ylabel=panel.title)
        ax.spines[["top", "right"]].set_visible(False)
    for name, look in looks.items():
        text = plotting.plain(prefix + (name or "other " * bool(names) + "dichotomies"))
        last.plot([], [], look.marker, color=look.color, label=text * plotting.is_new(last, text))
    if not np.isnan([panel.threshold for panel in panels]).all():
        last.fill_between([], [], color=_BAND, label=_IN_BAND * plotting.is_new(last, _IN_BAND))
    last.legend(frameon=False, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
    return axes[0] if len(axes) == 1 else axes


def _points(ax: Axes, x: Any, y: Any, is_significant: Any, look: plotting.Look, size: int) -> None:
    faces = np.where(is_significant, look.color, "white")
    ax.scatter(x, y, size, faces, marker=look.marker, edgecolors=look.color, zorder=3 + size / 50)


def _draw_column(ax: Axes, panel: Panel, looks: dict[str, plotting.Look], title: str | None) -> Any:
    titles = [text.get_text() for text in ax.get_xticklabels()] if ax.collections else []
    middle = _WIDTH * len(titles)
    # Steps of the golden ratio keep points of similar score apart.
    across = (np.argsort(np.argsort(panel.scores)) * 0.618 + 0.5) % 1 - 0.5 + middle
    for name, look in looks.items():
        rows, (size, alpha) = panel.labels == name, (45, 1) if name else (16, 0.25)
        low, high = panel.interval[:, rows]
        ax.vlines(across[rows], low, high, colors=look.color, lw=1, alpha=alpha)
        _points(ax, across[rows], panel.scores[rows], panel.is_significant[rows], look, size)
    ax.set_xticks(_WIDTH * np.arange(len(titles) + 1), [*titles, plotting.plain(title or "")])
    ax.set_xlim(-_WIDTH / 2, middle + _WIDTH / 2)
    ax.set_xlabel("" if np.isnan(panel.threshold) else f"null: {panel.null}", fontsize=9)
    ax.tick_params("x", length=0)
    return middle - _WIDTH / 2, middle + _WIDTH / 2


def _draw_course(ax: Axes, panel: Panel, looks: dict[str, plotting.Look], times: np.ndarray) -> Any:
    for row, name in enumerate(panel.labels.tolist()):
        look, is_main = looks[name], bool(name) or len(panel.labels) == 1
        ax.plot(times, panel.scores[row], color=look.color, lw=1, alpha=1 if is_main else 0.3)
        _points(ax, times, panel.scores[row], panel.is_significant[row], look, 20 if is_main else 5)
        if is_main:
            low, high = panel.interval[:, row]
            ax.fill_between(times, low, high, color=look.color, lw=0, alpha=0.15, zorder=2)
    ax.set_xlabel("time")
    return times.min(), times.max()
