"""The result of a sweep."""

import dataclasses
import warnings
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcap.core.checks import choice
from jaxcap.core.fit import Status
from jaxcap.engine import files, style
from jaxcap.engine.predictions import matching_curve

if TYPE_CHECKING:
    import xarray
    from matplotlib.axes import Axes


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """The measures of every fit. `result[name]` is a NumPy array of shape (rule, alpha, trial).

    Attributes:
        rules: the rules' labels.
        alphas: the realised loads, round(α n) / n.
        n: the number of inputs.
        arrays: every measure, by name.
        settings: the rules' options, the task, the seed, the nesting and the dtype.

    >>> result = jaxcap.sweep("pseudo_inverse", n=40, alphas=[0.5, 3], trials=20)
    >>> result
    Sweep of pseudo_inverse: n = 40, 2 loads from 0.5 to 3, 20 trials of the random task
      measures: training_error, stored, min_stability, status, steps
    """

    rules: tuple[str, ...]
    alphas: np.ndarray
    n: int
    arrays: dict[str, np.ndarray]
    settings: dict[str, Any]

    @property
    def trials(self) -> int:
        """The number of pattern sets."""
        return self["status"].shape[-1]

    def __getitem__(self, name: str) -> np.ndarray:
        return choice("measure", name, self.arrays)

    def __contains__(self, name: str) -> bool:
        return name in self.arrays

    def mean(self, name: str) -> np.ndarray:
        """The mean over all trials, failed fits included, with shape (rule, alpha)."""
        return self[name].mean(axis=-1, dtype=float)

    def sem(self, name: str) -> np.ndarray:
        """The standard error of `mean`; NaN for a single trial."""
        return standard_error(self[name])

    def plot(
        self, name: str = "training_error", *, theory: bool = False, ax: "Axes | None" = None
    ) -> "Axes":
        """Draw a measure's mean and standard error against the load. Returns the axes.

        With `theory`, each rule that has a large-N curve for this task gets it as a line.
        """
        if isinstance(theory, str):
            raise ValueError("theory is True or False; plot any other curve from jaxcap.theory")
        means, errors = self.mean(name), self.sem(name)
        ax = style.axes(ax)
        looks = style.looks([rule["name"] for rule in self.settings["rules"]])
        for label, mean, error, look in zip(self.rules, means, errors, looks, strict=True):
            style.markers(ax, self.alphas, mean, error, label, look)
        if theory:
            self._draw_theory(ax, name, looks)
        style.finish(ax, style.LOAD, style.measure_label(name))
        return ax

    def _draw_theory(self, ax: "Axes", name: str, looks: list[style.Look]) -> None:
        low, high = self.alphas.min(), self.alphas.max()
        alphas = np.union1d(np.linspace(low, high, 80), np.clip([1, 2], low, high))
        task, is_drawn = self.settings["task"], False
        for rule, look in zip(self.settings["rules"], looks, strict=True):
            if (curve := matching_curve(rule, task, name, alphas)) is not None:
                ax.plot(alphas, curve, color=look.color, lw=1)
                is_drawn = True
        if is_drawn:
            ax.plot([], [], color=style.THEORY, lw=1, label="theory")
        else:
            message = f"no theory curve of {name} is known for these rules on this task"
            warnings.warn(message, RuntimeWarning, stacklevel=3)

    def to_xarray(self) -> "xarray.Dataset":
        """All measures, with the dimensions rule, alpha and trial. Needs the `xarray` extra."""
        import xarray

        return xarray.Dataset(
            {name: (("rule", "alpha", "trial"), array) for name, array in self.arrays.items()},
            coords={"rule": list(self.rules), "alpha": self.alphas, "trial": range(self.trials)},
            attrs={"n": self.n, "seed": self.settings["seed"], "task": self._task},
        )

    def save(self, path: files.PathLike) -> None:
        """Write an `.npz` file, to exactly this path, that `jaxcap.load` opens."""
        files.write(path, "sweep", vars(self))

    @classmethod
    def _from_saved(cls, content: dict[str, Any]) -> "Sweep":
        return cls(rules=tuple(content.pop("rules")), **content)

    @property
    def _task(self) -> str:
        return self.settings["task"]["name"]

    def __repr__(self) -> str:
        lines = [
            f"Sweep of {', '.join(self.rules)}: n = {self.n}, {len(self.alphas)} loads from "
            f"{self.alphas.min():g} to {self.alphas.max():g}, {self.trials} trials of the "
            f"{self._task} task",
            f"measures: {', '.join(self.arrays)}",
            _describe_failures(self),
        ]
        return "\n  ".join(filter(None, lines))


def standard_error(samples: np.ndarray) -> np.ndarray:
    """Of the mean over the last axis."""
    count = samples.shape[-1]
    if count < 2:
        return np.full(samples.shape[:-1], np.nan)
    return samples.std(axis=-1, ddof=1, dtype=float) / np.sqrt(count)


def warn_of_failures(result: Sweep, expected: Collection[str] = ()) -> None:
    if failures := _describe_failures(result, expected):
        warnings.warn(failures, RuntimeWarning, stacklevel=3)


def _describe_failures(result: Sweep, expected: Collection[str] = ()) -> str:
    """A count of the fits that did not end well. `NOT_SEPARABLE` is an answer, not a failure."""
    counts = [
        f"{label}: {count} of {statuses.size} {status.name} ({status.remedy})"
        for label, statuses in zip(result.rules, result["status"], strict=True)
        if label not in expected
        for status in Status
        if status not in (Status.OK, Status.NOT_SEPARABLE) and (count := np.sum(statuses == status))
    ]
    return f"some fits did not end OK, and means include them. {'; '.join(counts)}" * bool(counts)
