"""One look for every plot: theory as lines, simulation as markers, one colour per rule.

Matplotlib is imported only when something is drawn, and its global settings are left alone.
"""

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes
else:
    Axes = TypeVar("Axes")  # for annotations, which must not import matplotlib

LOAD = r"load $\alpha = P/N$"
RIDGE_LOAD = "load $p/(d+1)$"
THEORY = "#222222"
# Okabe and Ito's colour-blind-safe set, continued from Paul Tol's muted one.
PALETTE = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#332288"),
    *("#882255", "#999933", "#44AA99", "#AA4499", "#117733", "#777777", "#CC6677"),
)
SHADES = ("#440154", "#3B528B", "#21918C", "#5EC962", "#B5A300")  # for a quantity that is ordered
_LONGEST_INSIDE = 6  # a longer legend would cover the data
_MARKERS = "oD^sv<*PXph>dH8"
_RULE_ORDER = (
    *("inverse_hebb", "feature_matrix", "stabilized_inverse_hebb", "pseudo_inverse", "hebb"),
    *("perceptron", "max_stability", "min_errors", "pocket", "minover", "adatron"),
    *("hyper_ridge", "minimize", "stabilize"),
)
_RULES_IN_WORDS = {
    "adatron": "AdaTron",
    "bayes": "Bayes",
    "clipped_hebb": "clipped Hebb",
    "feature_matrix": "Feature Matrix",
    "gaussian_bump": "Gaussian bump",
    "gibbs": "Gibbs",
    "hebb": "Hebb",
    "hyper_ridge": "hyper-ridge",
    "inverse_hebb": "Inverse-Hebb",
    "least_squares": "least squares",
    "max_stability": "maximum stability",
    "min_errors": "fewest errors",
    "minover": "Minover",
    "pseudo_inverse": "pseudo-inverse",
    "reinforced_bp": "reinforced belief propagation",
    "stabilized_inverse_hebb": "Inverse-Hebb, stabilised",
}
_LABELS = {
    "training_error": "training error",
    "stored": "fraction of sets stored",
    "min_stability": r"least stability $\kappa$",
    "recalled": "fraction recalled",
    "generalization_error": "generalisation error",
    "training_mse": "training mean squared error",
    "test_mse": "test mean squared error",
    "verdicts": "fraction of sets stored",
    "error": "generalisation error",
    "Q": "overlaps $Q$ between students",
    "R": "overlaps $R$ with the teachers",
    "alpha": LOAD,
    "size": "training rows $P$",
    "temperature": "temperature $T$",
}


class Look(NamedTuple):
    color: str
    marker: str


def looks(names: list[str]) -> list[Look]:
    """A built-in rule keeps its own look. Its variants and other rules take unused ones."""
    known = {name: _RULE_ORDER.index(name) for name in names if name in _RULE_ORDER}
    unused = [index for index in range(len(PALETTE)) if index not in known.values()]
    spare = itertools.cycle(unused)
    indices = [known.pop(name) if name in known else next(spare) for name in names]
    return [Look(PALETTE[index], _MARKERS[index]) for index in indices]


def next_look(ax: Axes) -> Look:
    """For one more series on axes that may already have some."""
    return looks([""] * (len(ax.containers) + 1))[-1]


def plain(text: str) -> str:
    """The user's text, safe from being read as mathematics or hidden from a legend."""
    return "\u200b" * text.startswith("_") + text.replace("$", r"\$")


def stretches(positions: np.ndarray, is_marked: np.ndarray) -> str:
    """The runs of marked positions, as in "1 to 3, 7"."""
    edges = np.flatnonzero(np.diff(is_marked, prepend=False, append=False))
    ends = (positions[[first, after - 1]] for first, after in edges.reshape(-1, 2))
    form = "d" if positions.dtype.kind == "i" else ".3g"
    return ", ".join(" to ".join(dict.fromkeys(f"{end:{form}}" for end in pair)) for pair in ends)


def in_words(label: str) -> str:
    """A built-in rule's name as one would print it. Any other label stays as it is."""
    return _RULES_IN_WORDS.get(label, label)


def axis_label(name: str) -> str:
    """That of a measure, or of an axis of a result."""
    return _LABELS.get(name, plain(name))


def axes(ax: "Axes | None") -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(5.6, 4), layout="constrained")[1]


def panels(ax: Any, count: int, size: tuple[float, float], remedy: str = "") -> list[Axes]:
    """Those that were given, or else new ones of this size each."""
    if ax is not None:
        if len(given := list(np.ravel(np.array(ax, object)))) < count:
            raise ValueError(f"this picture needs {count} axes, not {len(given)}{remedy}")
        return given
    if count == 1:
        return [axes(None)]
    from matplotlib import pyplot

    columns = count if count <= 4 else math.ceil(count**0.5)
    rows = math.ceil(count / columns)
    figure = pyplot.figure(figsize=(size[0] * columns + 1.4, size[1] * rows), layout="constrained")
    return [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def is_new(ax: Axes, label: str) -> bool:
    """Whether the legend still lacks it."""
    return label not in ax.get_legend_handles_labels()[1]


def markers(
    ax: Axes, x: Any, y: Any, error: Any, label: str, look: Look, x_error: Any = None
) -> None:
    ax.errorbar(
        x,
        y,
        yerr=error,
        xerr=x_error,
        label=plain(label),
        color=look.color,
        marker=look.marker,
        linestyle="none",
        markersize=4,
        markerfacecolor="white",
        elinewidth=1,
        zorder=3,
    )


def name_cells(ax: Axes, names: Sequence[Any]) -> None:
    """Label the rows and columns of a square heat map, or up to 20 of them."""
    places = range(0, len(names), -(-len(names) // 20))
    texts = [plain(str(names[place])) for place in places]
    ax.set_xticks(places, texts, rotation=90 if sum(map(len, texts)) > 40 else 0)
    ax.set_yticks(places, texts)


def log_counts(ax: Axes) -> None:
    """A logarithmic x axis that is labelled 10, 20, 50, 100, or by decades if it is long."""
    from matplotlib import ticker

    ax.set_xscale("log")
    if ax.dataLim.x1 < 300 * ax.dataLim.x0:
        ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter(ticker.NullFormatter())


def scale_for_errors(ax: Axes) -> None:
    """Logarithmic if a peak would flatten the rest, unless an error is zero but for rounding."""
    low, high = ax.dataLim.intervaly
    if 1e-8 * high < low < high / 20:
        ax.set_yscale("log")


def finish(ax: Axes, x_label: str, y_label: str, legend_at: Any = "best") -> None:
    ax.set(xlabel=x_label, ylabel=y_label)
    ax.spines[["top", "right"]].set_visible(False)
    if sum(1 + text.count("\n") for text in ax.get_legend_handles_labels()[1]) > _LONGEST_INSIDE:
        ax.legend(frameon=False, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
    else:
        ax.legend(frameon=False, fontsize=9, loc=legend_at)
