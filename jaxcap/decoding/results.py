"""The results of `decode` and `abstraction`: a score for each dichotomy, beside its null."""

import dataclasses
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from jaxcap.core.checks import choice
from jaxcap.results import plotting
from jaxcap.results.plotting import Axes
from jaxcap.results.result import Result

if TYPE_CHECKING:
    import xarray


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


_MOST_LISTED = 8


def p_values(observed: Any, null: np.ndarray) -> np.ndarray:
    """(1 + k)/(1 + n), where k of n nulls reach the observed score. One that failed counts."""
    reached = np.sum(~(null < np.expand_dims(observed, -1) - 1e-9), axis=-1)
    return np.where(
        np.isnan(observed) | (null.shape[-1] == 0), np.nan, (1 + reached) / (1 + null.shape[-1])
    )


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Scores(Result):
    conditions: np.ndarray
    dichotomies: np.ndarray
    labels: np.ndarray

    _SCORES: ClassVar[dict[str, str]]  # the fields, and their titles
    _DECIDED_BY = ("dichotomies",)

    @property
    def axes(self) -> dict[str, np.ndarray]:
        """The name of each "dichotomy": its label, or else the conditions on its two sides."""
        sides = (
            " vs ".join(" | ".join(map(str, self.conditions[signs == side])) for side in (1, -1))
            for signs in self.dichotomies
        )
        return {"dichotomy": np.array([a or b for a, b in zip(self.labels, sides, strict=True)])}

    def __getitem__(self, name: str) -> np.ndarray:
        """A score, its null, or the main score of the dichotomy of this name."""
        scores = {score: getattr(self, score) for score in self._SCORES}
        if name in scores or name in self.arrays:
            return (scores | self.arrays)[name]
        named = dict(zip(self.axes["dichotomy"].tolist(), scores[self._score], strict=True))
        return choice("measure or dichotomy", name, scores | self.arrays | named)

    def __contains__(self, name: str) -> bool:
        return name in (*self._SCORES, *self.arrays, *self.axes["dichotomy"])

    def mean(self, name: str | None = None) -> np.ndarray:
        """A score, by default the main one. Of a null, it is the mean over its trials."""
        return super().mean(name) if name in self.arrays else self[name or self._score]

    def sem(self, name: str | None = None) -> np.ndarray:
        """The standard error of a null's `mean`. A score has none, and gives NaN."""
        return super().sem(name) if name in self.arrays else self.mean(name) * np.nan

    @property
    def _score(self) -> str:
        return next(iter(self._SCORES))

    @property
    def failed(self) -> int:
        """How many scores are NaN because a fit did not converge."""
        return int(np.isnan(self.mean()).sum() + np.isnan(self[self._MEASURE]).sum())

    def to_xarray(self) -> "xarray.Dataset":
        """The nulls, with the observed scores and their p-values. It needs the `xarray` extra."""
        columns = {}
        for name in self._SCORES:
            columns[name] = "dichotomy", getattr(self, name)
            columns[f"{name}_p_value"] = "dichotomy", self._p(name)
            columns[f"{name}_p_familywise"] = "dichotomy", self._p(name, familywise=True)
        return super().to_xarray().assign(columns)

    def _p(self, name: str, familywise: bool = False) -> np.ndarray:
        observed, null = getattr(self, name), self[f"null_{name}"]
        if familywise:
            null = null[~np.isnan(observed)].max(axis=0, initial=-np.inf)
        return p_values(observed, null)

    def _columns(self, name: str | None) -> list[Column]:
        titles = self._SCORES if name is None else {name: choice("score", name, self._SCORES)}
        return [
            Column(title, self[k], self[f"null_{k}"], self._p(k, True), self.labels, self._TRIAL)
            for k, title in titles.items()
        ]

    def _table(self) -> list[str]:
        """The labelled dichotomies, or all if they are few."""
        names = self.axes["dichotomy"]
        rows = np.flatnonzero((self.labels != "") | (len(names) <= _MOST_LISTED))[:_MOST_LISTED]
        p = {name: (self._p(name), self._p(name, True)) for name in self._SCORES}

        def cell(name: str, row: int) -> str:
            tests = f" (p = {p[name][0][row]:.2g}, familywise {p[name][1][row]:.2g})"
            return f"{name} {getattr(self, name)[row]:.3f}" + tests * bool(self.trials)

        lines = [f"{names[row]}: {', '.join(cell(k, row) for k in self._SCORES)}" for row in rows]
        return lines + [f"{self.failed} scores are NaN: a fit did not converge"] * bool(self.failed)


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Decoding(_Scores):
    """Cross-validated accuracies. `result["null_accuracy"]` has shape (dichotomy, shuffle).

    Attributes:
        conditions: their names, in sorted order.
        dichotomies: ±1, with shape (dichotomy, condition).
        labels: each dichotomy's name, or "" if it has none.
        accuracy: for each dichotomy, the fraction of held-out rows that fall on the right side,
            averaged over each side's conditions and then over the two sides.
        drawn_from: the number of balanced dichotomies, if these are a sample of them.

    >>> x = np.repeat([[-1.0], [1.0]], 10, axis=0)
    >>> jaxcap.decoding.decode(x, ["left"] * 10 + ["right"] * 10, shuffles=0)
    Decoding of 2 conditions: 1 dichotomy, mean accuracy 1.000, 10 folds, 0 shuffles
      left vs right: accuracy 1.000
    """

    accuracy: np.ndarray
    drawn_from: int | None = None

    _KIND = "decoding"
    _MEASURE = "null_accuracy"
    _TRIAL = _UNIT = "shuffle"
    _SCORES: ClassVar = {"accuracy": "decoding accuracy"}

    @property
    def p_value(self) -> np.ndarray:
        """For each dichotomy, the probability of such an accuracy if trials are exchangeable."""
        return self._p("accuracy")

    @property
    def p_familywise(self) -> np.ndarray:
        """The same against each shuffle's best dichotomy, which corrects for testing them all."""
        return self._p("accuracy", familywise=True)

    @property
    def shattering(self) -> float:
        """The shattering dimensionality: the mean accuracy over the dichotomies."""
        return float(self.accuracy.mean())

    @property
    def shattering_p_value(self) -> float:
        """That of `shattering`."""
        return float(p_values(self.shattering, self["null_accuracy"].mean(axis=0)))

    @property
    def shattering_error(self) -> float:
        """The standard error of `shattering` from sampling the dichotomies; 0 if they were not."""
        if self.drawn_from is None:
            return 0.0
        count = len(self.accuracy)
        spread = self.accuracy.std(ddof=1) if count > 1 else np.nan
        return float(spread * np.sqrt((1 - count / self.drawn_from) / count))

    def plot(self, name: str | None = None, *, ax: Any = None, label: str | None = None) -> Axes:
        """Draw every dichotomy's accuracy against the shuffles' band, beside any earlier plot."""
        return draw(self._columns(name), ax, label)

    def __repr__(self) -> str:
        count = "1 dichotomy" if len(self.accuracy) == 1 else f"{len(self.accuracy)} dichotomies"
        error = f" ± {self.shattering_error:.2g} over sampled dichotomies" * bool(self.drawn_from)
        heading = (
            f"Decoding of {len(self.conditions)} conditions: {count}, "
            f"mean accuracy {self.shattering:.3f}{error}, {self.settings['folds']} folds, "
            f"{self.trials} shuffles"
        )
        return "\n  ".join([heading, *self._table()])


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Abstraction(_Scores):
    """CCGP and parallelism. "null_ccgp" and "null_parallelism" have shape (dichotomy, null).

    Attributes:
        conditions, dichotomies, labels: as in `Decoding`.
        ccgp: each dichotomy's cross-condition generalisation performance.
        parallelism: its parallelism score; NaN if its sides cannot be paired one to one.

    >>> corners = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], 3, axis=0)
    >>> jaxcap.decoding.abstraction(corners, corners, nulls=0).parallelism.round(2)
    array([ 1.,  1., -1.])
    """

    ccgp: np.ndarray
    parallelism: np.ndarray

    _KIND = "abstraction"
    _MEASURE = "null_ccgp"
    _TRIAL = _UNIT = "null"
    _SCORES: ClassVar = {"ccgp": "CCGP", "parallelism": "parallelism score"}

    @property
    def ccgp_p_value(self) -> np.ndarray:
        """For each dichotomy, the probability of such a CCGP among randomly placed conditions."""
        return self._p("ccgp")

    @property
    def ccgp_p_familywise(self) -> np.ndarray:
        """The same against each null's best dichotomy."""
        return self._p("ccgp", familywise=True)

    @property
    def parallelism_p_value(self) -> np.ndarray:
        """As `ccgp_p_value`."""
        return self._p("parallelism")

    @property
    def parallelism_p_familywise(self) -> np.ndarray:
        """As `ccgp_p_familywise`."""
        return self._p("parallelism", familywise=True)

    def plot(
        self,
        name: str | Decoding | None = None,
        *,
        ax: Any = None,
        label: str | None = None,
        decoding: Decoding | None = None,
        axes: list[Axes] | None = None,
    ) -> Any:
        """Draw every dichotomy's scores against the null bands, in one panel for each score.

        Args:
            name, ax, label: as in `Result.plot`. One `ax` gets the CCGP, unless a score is named.
            decoding: a result of `decode`, whose accuracies fill a first panel. It may come first.
            axes: the panels to draw on.

        Returns:
            The panels, or the axes if there is only one.
        """
        if isinstance(name, Decoding):
            name, decoding = None, name
        name = name or (self._score if np.size(ax) == 1 and ax is not None else None)
        columns = [*(decoding._columns(None) if decoding else []), *self._columns(name)]
        return draw(columns, axes if ax is None else ax, label)

    def __repr__(self) -> str:
        heading = (
            f"Abstraction of {len(self.conditions)} conditions: {len(self.ccgp)} dichotomies, "
            f"{self.trials} geometric nulls"
        )
        return "\n  ".join([heading, *self._table()])
