"""The result of `learning_curve`."""

import dataclasses

import numpy as np

from jaxcap.core.checks import choice
from jaxcap.results import plotting
from jaxcap.results.curves import Curves, Series
from jaxcap.results.plotting import Axes


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LearningCurve(Curves):
    """Errors against the size of the training set. `curve[name]` has shape (size, trial).

    The measures are "test_mse" and "training_mse", summed over the targets, and for two labels the
    fraction "generalization_error" of the held-out rows whose answer is nearer to the wrong one.
    In its plot the prediction is a line, which is dotted where a caveat holds.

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

    def _subject(self) -> str:
        return "measured"

    def _draw_theory(self, ax: Axes, name: str, x: str, series: list[Series]) -> bool:
        if not self.method:
            return False
        order, color = np.argsort(self.sizes), series[0].look.color
        sizes, line = self.sizes[order], self.predictions[name][order]
        solid = np.where(self.is_reliable[order], line, np.nan)
        text = f"{series[0].label}, ".removeprefix("measured, ") + f"predicted ({self.method})"
        ax.plot(sizes, solid, ".-", c=color, lw=1, markersize=3, label=plotting.plain(text))
        if self.caveats:
            ax.plot(
                sizes, line, ":", c=color, lw=1, label="\n".join(["not reliable:", *self.caveats])
            )
        return True

    def _finish(self, ax: Axes, name: str, x: str) -> None:
        if self.sizes.max() > 10 * self.sizes.min():
            plotting.log_counts(ax)
        plotting.scale_for_errors(ax)
        plotting.finish(ax, self._axis_label(x), self._axis_label(name))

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
