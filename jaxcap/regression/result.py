"""The result of `learning_curve`."""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from jaxcap.core.checks import choice
from jaxcap.results import plotting
from jaxcap.results.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LearningCurve(Result):
    """Errors against the size of the training set. `curve[name]` has shape (size, trial).

    The measures are "test_mse" and "training_mse", summed over the targets, and for two labels the
    fraction "generalization_error" of the held-out rows whose answer is nearer to the wrong one.

    Attributes:
        sizes: the numbers of training rows.
        rows: the number of rows in the data.
        method: how the errors were predicted; None if they were not.
        predictions: each measure's predicted mean at each size.
        caveats: each reason why the prediction is not reliable, with the sizes that it concerns
            as booleans.

    >>> x = np.random.default_rng(0).normal(size=(300, 40))
    >>> curve = jaxcap.learning_curve(x, x[:, 0] > 0, [20, 45, 200], trials=5)
    >>> list(curve.caveats), curve.is_reliable
    (['small training set', 'interpolation peak'], array([False, False,  True]))
    """

    sizes: np.ndarray
    rows: int
    method: str | None = None
    predictions: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    caveats: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    _KIND = "learning_curve"
    _MEASURE = "test_mse"
    _DECIDED_BY = ("sizes", "rows")

    @property
    def axes(self) -> dict[str, np.ndarray]:
        """The values along "size"."""
        return {"size": self.sizes}

    @property
    def predicted(self) -> np.ndarray:
        """The predicted mean of "test_mse" at each size."""
        return self._prediction("test_mse")

    @property
    def predicted_error_rate(self) -> np.ndarray:
        """For two labels, the predicted mean of "generalization_error" at each size."""
        if "generalization_error" not in self:
            raise ValueError("an error rate needs y to be one column with two values")
        return self._prediction("generalization_error")

    @property
    def is_reliable(self) -> np.ndarray:
        """The sizes at which no caveat holds."""
        return ~np.any([np.isnan(self.predicted), *self.caveats.values()], axis=0)

    def plot(self, name: str = "test_mse", *, ax: "Axes | None" = None, label: str = "") -> "Axes":
        """Draw a measure's mean and standard error as markers, and its prediction as a line.

        The line is dotted where a caveat holds, and the legend names it.

        Args:
            name: the measure.
            ax: the axes to draw on; by default new ones.
            label: a name for this curve, among others on the same axes.

        Returns:
            The axes.
        """
        means, errors, ax = self.mean(name), self.sem(name), plotting.axes(ax)
        look, prefix = plotting.next_look(ax), f"{label}, " if label else ""
        plotting.markers(ax, self.sizes, means, errors, f"{prefix}measured", look)
        if self.method:
            order = np.argsort(self.sizes)
            sizes, line = self.sizes[order], self.predictions[name][order]
            solid = np.where(self.is_reliable[order], line, np.nan)
            text = plotting.plain(f"{prefix}predicted ({self.method})")
            ax.plot(sizes, solid, ".-", color=look.color, lw=1, markersize=3, label=text)
            if self.caveats:
                text = "\n".join(["not reliable:", *self.caveats])
                ax.plot(sizes, line, ":", color=look.color, lw=1, label=text)
        if self.sizes.max() > 10 * self.sizes.min():
            plotting.log_counts(ax)
        plotting.scale_for_errors(ax)
        plotting.finish(ax, "training rows $P$", plotting.measure_label(name))
        return ax

    def _prediction(self, name: str) -> np.ndarray:
        if not self.method:
            raise ValueError("this curve was only measured; call learning_curve with predict=True")
        return choice("measure", name, self.predictions)

    def _described_caveats(self) -> list[str]:
        order = np.argsort(self.sizes)
        return [
            f"{name} at P = {plotting.stretches(self.sizes[order], holds[order])}"
            for name, holds in self.caveats.items()
        ]

    def __repr__(self) -> str:
        prediction = f"{self.method} prediction" if self.method else "no prediction"
        heading = (
            f"LearningCurve of {self.rows} rows: {len(self.sizes)} sizes from {self.sizes.min()} "
            f"to {self.sizes.max()}, {self.trials} trials, {prediction}"
        )
        notes = [f"the prediction is not reliable: {each}" for each in self._described_caveats()]
        return "\n  ".join([heading, *notes])
