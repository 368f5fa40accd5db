"""Each score of all the dichotomies as a column of points, over the band of its null."""

from typing import Any, NamedTuple

import numpy as np

from jaxcap.results import plotting
from jaxcap.results.plotting import Axes

_OTHERS, _BAND = "#555555", "#DDDDDD"
_WIDTH = 1.6  # of a column
_NULLS = {"shuffle": "shuffled trials", "null": "random geometry"}


class Column(NamedTuple):
    title: str
    scores: np.ndarray
    null: np.ndarray
    p_familywise: np.ndarray
    labels: np.ndarray
    kind_of_null: str


def draw(columns: list[Column], axes: Any, title: str | None) -> Any:
    """On axes that have columns already, the new one stands to their right."""
    axes = plotting.panels(axes, len(columns), (2.4, 4))[: len(columns)]
    names = list(dict.fromkeys(k for column in columns for k in column.labels.tolist() if k))
    looks = dict(zip(names, plotting.looks([""] * len(names)), strict=True))
    looks[""] = plotting.Look(_OTHERS, "o")
    for ax, column in zip(axes, columns, strict=True):
        _draw_column(ax, column, looks, title)
    last = axes[-1]
    for entry in last.get_legend_handles_labels()[0]:  # the legend of an earlier column
        entry.remove()
    for name in [*names, *[""] * any("" in column.labels for column in columns)]:
        label = plotting.plain(name) or ("other dichotomies" if names else "dichotomies")
        last.plot([], [], looks[name].marker, color=looks[name].color, label=label)
    if any(column.null.size for column in columns):
        last.plot([], [], "o", color=_OTHERS, markerfacecolor="white", label="familywise p > 0.05")
        last.fill_between([], [], color=_BAND, label="null, 5% to 95%")
    last.legend(frameon=False, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
    return axes[0] if len(axes) == 1 else axes


def _draw_column(
    ax: Axes, column: Column, looks: dict[str, plotting.Look], title: str | None
) -> None:
    titles = [text.get_text() for text in ax.get_xticklabels()] if ax.collections else []
    middle = _WIDTH * len(titles)
    if (null := column.null[~np.isnan(column.null)]).size:
        ends = middle + np.array([-0.5, 0.5]) * _WIDTH
        ax.fill_between(ends, *np.quantile(null, [0.05, 0.95]), color=_BAND, lw=0)
        ax.set_xlabel(f"null: {_NULLS[column.kind_of_null]}", fontsize=9)
    # Steps of the golden ratio keep points of similar score apart.
    across = (np.argsort(np.argsort(column.scores)) * 0.618 + 0.5) % 1 - 0.5 + middle
    for name, look in looks.items():
        rows = column.labels == name
        faces = np.where(column.p_familywise[rows] > 0.05, "white", look.color)
        size, layer = (45, 4) if name else (16, 3)
        style: Any = {"marker": look.marker, "facecolors": faces, "edgecolors": look.color}
        ax.scatter(across[rows], column.scores[rows], size, zorder=layer, **style)
    is_accuracy = column.title != "parallelism score"
    ax.axhline(0.5 if is_accuracy else 0, color=_OTHERS, lw=0.8, ls="--")
    lowest = min(ax.get_ylim()[0], 0.2 if is_accuracy else -0.3)
    ax.set(xlim=(-_WIDTH / 2, middle + _WIDTH / 2), ylim=(lowest, 1.03), ylabel=column.title)
    ax.set_xticks(_WIDTH * np.arange(len(titles) + 1), [*titles, plotting.plain(title or "")])
    ax.tick_params("x", length=0)
    ax.spines[["top", "right", "bottom"]].set_visible(False)
