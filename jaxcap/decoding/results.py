"""The results of `decode` and `classify`, and their base: scores, each beside its null."""

import dataclasses
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from jaxcap.core.checks import choice
from jaxcap.decoding import plots
from jaxcap.results import plotting
from jaxcap.results.plotting import Axes
from jaxcap.results.result import Z_95, Result, standard_error, with_interval
from jaxcap.theory._tools import result

if TYPE_CHECKING:
    import xarray

_MOST_LISTED, _BEST_LISTED = 8, 3
_ROUNDING = 1e-11


def p_values(observed: Any, null: np.ndarray) -> np.ndarray:
    """(1 + k)/(1 + n), where k of n nulls reach the observed score. One that failed counts."""
    reached = np.sum(~(null < np.expand_dims(observed, -1) - _ROUNDING), axis=-1)
    is_unknown = np.isnan(observed) | (null.shape[-1] == 0)
    return np.where(is_unknown, np.nan, (1 + reached) / (1 + null.shape[-1]))[()]


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Scores(Result):
    """Observed scores, which have the result's axes, and their nulls, which have trials too.

    Attributes:
        conditions: their names, in order.
        times: those of the activity's last axis, from its coordinates if it has any; else None.
        notes: what the design does not allow to be said, and other remarks for the repr.
    """

    conditions: np.ndarray
    times: Any = None
    notes: tuple[str, ...] = ()

    _SCORES: ClassVar[dict[str, str]]  # those that are tested, and their titles

    @property
    def axes(self) -> dict[str, np.ndarray]:
        """The values along "time", if there is such an axis."""
        return {} if self.times is None else {"time": self.times}

    def __getitem__(self, name: str) -> np.ndarray:
        return choice("measure", name, self._named())

    def __contains__(self, name: str) -> bool:
        return name in self._named()

    def mean(self, name: str | None = None) -> np.ndarray:
        """A score, by default the main one. Of a null, it is the mean over its trials."""
        return super().mean(name) if name in self.arrays else self[name or self._score]

    def sem(self, name: str | None = None) -> np.ndarray:
        """The standard error of a null's `mean`. A score has none, and gives NaN."""
        return super().sem(name) if name in self.arrays else self.mean(name) * np.nan

    @property
    def failed(self) -> int:
        """How many scores are NaN because a fit did not converge."""
        return int(np.isnan(self.mean()).sum() + np.isnan(self[self._MEASURE]).sum())

    def to_xarray(self) -> "xarray.Dataset":
        """The nulls, with the observed scores and their p-values. It needs the `xarray` extra."""
        columns = {}
        for name in self._SCORES:
            columns[name] = tuple(self.axes), self[name]
            columns[f"{name}_p_value"] = tuple(self.axes), self._p(name)
            columns[f"{name}_p_familywise"] = tuple(self.axes), self._p(name, familywise=True)
        return super().to_xarray().assign(columns)

    @property
    def _score(self) -> str:
        return next(iter(self._SCORES))

    def _chance(self, name: str) -> float:
        return 0 if name == "parallelism" else 0.5

    def _named(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in self._SCORES} | self.arrays

    def _ranked(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """The observed scores and their nulls, as the p-values compare them."""
        return self[name], self[f"null_{name}"]

    def _interval(self, name: str) -> np.ndarray:
        return np.full((2, *np.shape(self[name])), np.nan)

    def _best_nulls(self, name: str) -> np.ndarray:
        observed, null = self._ranked(name)
        return null[~np.isnan(observed)].max(axis=0, initial=-np.inf)

    def _p(self, name: str, familywise: bool = False) -> np.ndarray:
        observed, null = self._ranked(name)
        return p_values(observed, self._best_nulls(name) if familywise else null)

    def _threshold(self, name: str) -> float:
        """The best null that a score must pass for a familywise p of `plots.LEVEL`."""
        rising = np.sort(np.append(np.nan_to_num(self._best_nulls(name), nan=np.inf), np.inf))
        return rising[::-1][int(plots.LEVEL * len(rising) + 1e-9)] if self.trials else np.nan

    def _panels(self, name: str | None, labels: np.ndarray) -> list[plots.Panel]:
        panels, shape = [], (len(labels), *np.shape(self.times))
        for score in [name] if name else self._SCORES:
            title, chance = choice("score", score, self._SCORES), self._chance(score)
            is_significant = np.reshape(self._p(score, True) <= plots.LEVEL, shape)
            arrays = np.reshape(self[score], shape), self._interval(score).reshape(2, *shape)
            band = self._threshold(score), self._null
            panels.append(plots.Panel(title, labels, *arrays, is_significant, chance, *band))
        return panels

    @property
    def _null(self) -> str:
        return "shuffled trials"

    def _described(self, row: tuple[int, ...]) -> str:
        """The scores of one decoder, at its best time."""
        when = ""
        if self.times is not None:
            row = *row, int(np.nan_to_num(self.mean()[row]).argmax())
            when = f"best at time {self.times[row[-1]]:g}, "
        cells = []
        for name in self._SCORES:
            low, high = self._interval(name)
            cell = f"{name} {with_interval(self[name][row], low[row], high[row])}"
            tests = f", p = {self._p(name)[row]:.2g}"
            tests += f", familywise {self._p(name, True)[row]:.2g}" * (np.size(self[name]) > 1)
            cells.append(cell + tests * bool(self.trials))
        return when + "; ".join(cells)

    def _report(self, heading: str, lines: list[str]) -> str:
        failures = [f"{self.failed} scores are NaN: a fit did not converge"] * bool(self.failed)
        return "\n  ".join([heading, *lines, *failures, *self.notes])


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ByDichotomy(Scores):
    """Scores whose first axis is the dichotomy.

    Attributes:
        dichotomies: ±1, with shape (dichotomy, condition).
        labels: each dichotomy's name, or "" if it has none.
    """

    dichotomies: np.ndarray
    labels: np.ndarray

    _DECIDED_BY = ("dichotomies",)

    @property
    def axes(self) -> dict[str, np.ndarray]:
        """Each "dichotomy", by its label or else by the conditions on its sides, and any "time"."""
        sides = (
            " vs ".join(" | ".join(map(str, self.conditions[signs == side])) for side in (1, -1))
            for signs in self.dichotomies
        )
        names = np.array([a or b for a, b in zip(self.labels, sides, strict=True)])
        return {"dichotomy": names} | super().axes

    def __getitem__(self, name: str) -> np.ndarray:
        """A score, its null, or the main score of the dichotomy of this name."""
        if name in (named := self._named()):
            return named[name]
        by_dichotomy = dict(zip(self.axes["dichotomy"].tolist(), self.mean(), strict=True))
        return choice("measure or dichotomy", name, named | by_dichotomy)

    def _table(self) -> list[str]:
        """All dichotomies if they are few, or else those with labels and the best of the others."""
        names = self.axes["dichotomy"]
        listed = np.flatnonzero((self.labels != "") | (len(names) <= _MOST_LISTED))[:_MOST_LISTED]
        peaks = np.nan_to_num(self.mean()).reshape(len(names), -1).max(axis=1)
        rows = dict.fromkeys([*listed, *np.argsort(-peaks, kind="stable")[:_BEST_LISTED]])
        return [f"{names[row]}: {self._described((row,))}" for row in rows]


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Accuracies(Scores):
    """Cross-validated accuracies, whose null comes from shuffles.

    Attributes:
        effective_trials: the number of independent trials that each interval stands for.
    """

    effective_trials: Any = np.nan

    _MEASURE = "null_accuracy"
    _TRIAL = _UNIT = "shuffle"
    _SCORES: ClassVar = {"accuracy": "decoding accuracy"}

    @property
    def accuracy_interval(self) -> tuple[np.ndarray, np.ndarray]:
        """Wilson's 95% interval. It covers the accuracy on new trials of these neurons."""
        low, high = self._interval("accuracy")
        return low, high

    @property
    def p_value(self) -> np.ndarray:
        """For each accuracy, the probability of one as high if trials are exchangeable."""
        return self._p("accuracy")

    @property
    def p_familywise(self) -> np.ndarray:
        """The same against each shuffle's best dichotomy and time, which corrects for them all."""
        return self._p("accuracy", familywise=True)

    def sem(self, name: str | None = None) -> np.ndarray:
        """The binomial standard error of `accuracy`, or that of a null's `mean`."""
        if name not in (None, "accuracy"):
            return super().sem(name)
        return np.sqrt(self.mean() * (1 - self.mean()) / self._counts())

    def _counts(self) -> np.ndarray:
        return np.expand_dims(self.effective_trials, () if self.times is None else -1)

    def _interval(self, name: str) -> np.ndarray:
        accuracy, extra = self[name], Z_95**2 / self._counts()
        reach = np.sqrt(extra * accuracy * (1 - accuracy) + extra**2 / 4)
        return np.clip(np.array([-reach, reach]) + accuracy + extra / 2, 0, 1 + extra) / (1 + extra)

    def _sizes(self) -> str:
        times = "" if self.times is None else f"{len(self.times)} times, "
        return f"{times}{self.settings['folds']} folds, {self.trials} shuffles"


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Decoding(ByDichotomy, Accuracies):
    """Each dichotomy's accuracy. `result["null_accuracy"]` has shape (dichotomy, shuffle).

    An axis of time comes after the dichotomy's.

    Attributes:
        accuracy: for each dichotomy, the fraction of held-out rows that fall on the right side,
            averaged over each side's conditions and then over the two sides.
        drawn_from: the number of balanced dichotomies, if these are a sample of them.

    >>> x = np.repeat([[-1.0], [1.0]], 10, axis=0)
    >>> jaxcap.decoding.decode(x, ["left"] * 10 + ["right"] * 10, shuffles=0)
    Decoding of 2 conditions: 1 dichotomy, mean accuracy 1.000, 10 folds, 0 shuffles
      left vs right: accuracy 1.000 (95%: 0.722 to 1.000)
    """

    accuracy: np.ndarray
    drawn_from: int | None = None

    _KIND = "decoding"

    @property
    def shattering(self) -> Any:
        """The shattering dimensionality: the mean accuracy over the dichotomies, at each time."""
        return result(self.accuracy.mean(axis=0))

    @property
    def shattering_p_value(self) -> Any:
        """That of `shattering`."""
        return result(p_values(self.shattering, self["null_accuracy"].mean(axis=0)))

    @property
    def shattering_error(self) -> Any:
        """The standard error of `shattering` from sampling the dichotomies; 0 if they were not."""
        if self.drawn_from is None:
            return 0 * self.shattering
        error = standard_error(self.accuracy.T)
        return result(error * np.sqrt(1 - len(self.accuracy) / self.drawn_from))

    def plot(self, name: str | None = None, *, ax: Any = None, label: str | None = None) -> Axes:
        """Draw each accuracy with its interval, against time if there is one. See `Result.plot`.

        A point is filled where its familywise p is at most 0.05, which is above the band.
        """
        return plots.draw(self._panels(name, self.labels), ax, label, self.times)

    def __repr__(self) -> str:
        count = "1 dichotomy" if len(self.accuracy) == 1 else f"{len(self.accuracy)} dichotomies"
        mean = f"mean accuracy {self.accuracy.mean():.3f}"
        if self.drawn_from and self.times is None:
            mean += f" ± {self.shattering_error:.2g} over sampled dichotomies"
        heading = f"Decoding of {len(self.conditions)} conditions: {count}, {mean}, {self._sizes()}"
        return self._report(heading, self._table())


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Classification(Accuracies):
    """The accuracy of telling all conditions apart. `result["null_accuracy"]` has the shuffles'.

    Attributes:
        confusion: entry [a, b] is the fraction of the held-out rows of condition a that were taken
            for b. An axis of time comes last.

    >>> x, objects = np.repeat(np.eye(3), 10, axis=0), np.repeat([*"abc"], 10)
    >>> jaxcap.decoding.classify(x, objects, shuffles=0).confusion.diagonal()
    array([1., 1., 1.])
    """

    confusion: np.ndarray

    _KIND = "classification"

    @property
    def accuracy(self) -> Any:
        """The mean of the diagonal of `confusion`, at each time."""
        return self.confusion.diagonal().mean(axis=-1)

    def plot(self, name: str | None = None, *, ax: Any = None, label: str | None = None) -> Axes:
        """Draw the "confusion" matrix or the "accuracy". See `Result.plot` and `Decoding.plot`.

        With an axis of time the accuracy is the default, and the matrix is that of the best time.
        """
        if (name or ("confusion" if self.times is None else "accuracy")) != "confusion":
            panels = self._panels(name, np.array(["all conditions"]))
            return plots.draw(panels, ax, label, self.times)
        ax = plotting.axes(ax)
        best = () if self.times is None else (np.nan_to_num(self.accuracy).argmax(),)
        image = ax.imshow(self.confusion[..., *best], cmap="magma_r", vmin=0, vmax=1)
        ax.figure.colorbar(image, ax=ax, label="fraction of the condition's rows")
        plotting.name_cells(ax, self.conditions.tolist())
        ax.set(xlabel="decoded as", ylabel="true condition")
        title = "\n".join(filter(None, [label, self._described(()).replace(", p =", ",\np =")]))
        ax.set_title(plotting.plain(title), fontsize=9)
        return ax

    def _chance(self, name: str) -> float:
        return 1 / len(self.conditions)

    def _named(self) -> dict[str, np.ndarray]:
        return super()._named() | {"confusion": self.confusion}

    def __repr__(self) -> str:
        heading = f"Classification of {len(self.conditions)} conditions: {self._sizes()}"
        heading += f", chance {1 / len(self.conditions):.3f}"
        return self._report(heading, [self._described(())])
