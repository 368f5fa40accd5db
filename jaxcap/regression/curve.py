"""`learning_curve`: its result, its predictions, and where they are known to fail."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import scipy

from jaxcap.compiling import memory
from jaxcap.compiling.snapshots import fingerprint
from jaxcap.core.checks import choice, flag, flat_list, non_negative, whole_number
from jaxcap.core.data import as_numbers, check_same_order
from jaxcap.core.labels import as_categories
from jaxcap.core.random import as_seed
from jaxcap.core.tables import without_last_bits
from jaxcap.core.types import ArrayLike, is_narrow, refuse_traced
from jaxcap.engine.program import Program
from jaxcap.engine.run import run, run_each
from jaxcap.regression.measuring import Resampling, run_draw
from jaxcap.results import plotting
from jaxcap.results.curves import Curves, Series
from jaxcap.results.files import PathLike
from jaxcap.results.plotting import Axes
from jaxcap.theory import held_out
from jaxcap.theory.data_set import DataSet, as_targets
from jaxcap.theory.resolvent import Spectrum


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
        constant_guess: each measure for the best constant answer, which the plot shows too.

    >>> x = np.random.default_rng(0).normal(size=(300, 40))
    >>> curve = jaxcap.learning_curve(x, x[:, 0] > 0, [20, 45, 200], trials=5)
    >>> list(curve.caveats), curve.is_reliable
    (['interpolation peak', 'small training set'], array([False, False,  True]))
    """

    sizes: np.ndarray
    rows: int
    method: str | None = None
    predictions: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    caveats: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    constant_guess: dict[str, float] = dataclasses.field(default_factory=dict)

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
        if name in self.constant_guess:
            label = "constant guess" * plotting.is_new(ax, "constant guess")
            ends, heights = [self.sizes.min(), self.sizes.max()], [self.constant_guess[name]] * 2
            ax.plot(ends, heights, "--", color="grey", lw=1, label=label)
        if self.sizes.max() > 10 * self.sizes.min():
            plotting.log_counts(ax)
        plotting.scale_for_errors(ax)
        plotting.finish(ax, self._axis_label(x), self._axis_label(name))

    def _prediction(self, name: str) -> np.ndarray:
        if not self.method:
            raise ValueError(
                "this curve was only measured; a prediction needs predict=True and no trial_ids"
            )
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


BySize = dict[str, np.ndarray]
# With a rows × rows matrix, a size takes about a second for the first and a minute for the second.
_FEW_ROWS, _MOST_ROWS = 2500, 8000


class Predicted(NamedTuple):
    """Each measure's prediction at each size, and whether each caveat holds there."""

    method: str
    measures: BySize
    caveats: BySize


def best_curve(
    data: DataSet, spectrum: Spectrum, sizes: np.ndarray, ridge: float, measured: np.ndarray
) -> Predicted:
    """The row-wise one where it is quick, or where it can be had and the other is seen to fail."""
    rows, size = len(data.y), held_out.rowwise_bytes(data)
    is_possible = size <= memory.limit(on_host=True) and not (size and rows > _MOST_ROWS)
    if rows > _FEW_ROWS or not is_possible:
        quick = predict_curve(data, spectrum, sizes, ridge, "leverage")
        is_off = np.abs(quick.measures["test_mse"] - measured) > 0.05 * measured
        if not (is_possible and np.any(is_off & quick.caveats["uneven leverage"])):
            return quick
    return predict_curve(data, spectrum, sizes, ridge, "rowwise")


def predict_curve(
    data: DataSet, spectrum: Spectrum, sizes: np.ndarray, ridge: float, method: str
) -> Predicted:
    each = held_out.rowwise_bytes(data) * (method == "rowwise") + 4 * data.matrix.nbytes
    plan = data, spectrum, sizes, ridge, method
    program = Program(_predict_size, plan, on_host=True, host_bytes=int(each))
    found = run_each(program, len(sizes), np.dtype(float), "size", "")
    predictions = {name: found.pop(name) for name in list(found) if name.endswith(("mse", "error"))}
    return Predicted(method, predictions, found)


def _predict_size(plan: tuple[DataSet, Spectrum, np.ndarray, float, str], index: int) -> Any:
    """Its measures, and whether each caveat holds."""
    data, spectrum, sizes, ridge, method = plan
    size = int(sizes[index])
    found, holds = held_out.predict_with_caveats(data, spectrum, size, ridge, method, is_rough=True)
    return {name: np.asarray(each) for name, each in (_measures(data, found) | holds).items()}


def _measures(data: DataSet, found: held_out.HeldOut) -> dict[str, float]:
    measures = {"test_mse": found.errors.mean(), "training_mse": found.training_mse}
    if data.labels is not None:
        # Between training sets, a held-out row's residual is nearly Gaussian.
        means = found.residuals[:, 0]
        spreads = np.sqrt(np.maximum(found.errors - means**2, 1e-18))
        chances = scipy.special.ndtr((np.sign(data.labels) * means - abs(data.labels)) / spreads)
        measures["generalization_error"] = chances.mean()
    return measures


def against_measurement(predicted: np.ndarray, measured: np.ndarray, variance: float) -> BySize:
    """Caveats whatever the cause. A wide error bar excuses nothing, since it confirms nothing."""
    negligible = 1e-9 * variance
    return {
        "far below the measurement": measured > 1.25 * predicted + negligible,
        "far above the measurement": predicted > 1.25 * measured + negligible,
    }


def learning_curve(
    x: ArrayLike,
    y: ArrayLike,
    sizes: ArrayLike,
    ridge: float = 0.0,
    kernel: str = "linear",
    fit_bias: bool = True,
    trials: int = 20,
    *,
    gamma: float | None = None,
    method: str | None = None,
    predict: bool = True,
    seed: int = 0,
    checkpoint: PathLike | None = None,
    trial_ids: ArrayLike | None = None,
) -> LearningCurve:
    """The held-out error of ridge regression on your data, measured and predicted.

    Each trial shuffles the rows, trains on the first P of them for each size P, and tests on all
    the others. It computes in float64, on the host.

    Args:
        x: the features, with shape (rows, columns), or the kernel matrix of all the rows.
        y: the targets, with shape (rows,) or (rows, targets). Numbers are used as they are. One
            column of booleans or of two names becomes ±1. A column of two values also gets an
            error rate.
        sizes: the numbers of training rows, each less than the number of rows. They are rounded.
        ridge: as in `rules.least_squares`; scikit-learn calls it `alpha`.
        kernel: "linear", "rbf" for exp(−`gamma` |x − x′|²), or "precomputed".
        fit_bias: whether a bias is fitted too. It has no penalty.
        trials: the number of shuffles.
        gamma: by default one over the sum of the columns' variances.
        method: the prediction, as in `theory.held_out_mse`. By default it is "rowwise" for up to
            2,500 rows. Beyond that it is the quicker "leverage", unless that is seen to fail.
        predict: False only measures, which is quicker.
        seed, checkpoint: as in `sweep`. A checkpoint keeps the measurements.
        trial_ids: each row's trial, session or subject, if their rows are correlated. Whole ones
            are then shuffled, and only those that gave no training row are tested. There is no
            prediction, since the formulas describe random rows.

    Returns:
        A `LearningCurve`.

    >>> from sklearn.datasets import load_diabetes
    >>> x, y = load_diabetes(return_X_y=True)
    >>> curve = jaxcap.learning_curve(x, y / y.std(), [100, 300], trials=200)
    >>> curve.predicted.round(2), curve.mean("test_mse").round(2)
    (array([0.56, 0.51]), array([0.55, 0.51]))
    """
    refuse_traced((x, y, ridge, gamma), "use theory.held_out_mse")
    ridge, trials = non_negative("ridge", ridge), whole_number("trials", trials)
    seed = as_seed(seed)
    data, predict = DataSet.checked(x, y, kernel, gamma, fit_bias), flag("predict", predict)
    if method is not None:
        choice("method", method, held_out.METHODS)
    counts = flat_list("sizes", sizes, data.checked_size)
    distinct, places = np.unique(counts, return_inverse=True)
    draws = Resampling.of(data, distinct, ridge, seed)
    if trial_ids is not None:
        check_same_order(x=x, y=y, trial_ids=trial_ids)
        draws = draws.by_trials(as_categories("trial_ids", trial_ids, len(data.y))[1])
        predict = False
    memory.check(draws.working_bytes, "one trial needs", "use fewer sizes or targets", on_host=True)
    if predict and method:
        held_out.check_memory(data, method)

    settings = {
        **{"ridge": ridge, "kernel": kernel, "gamma": gamma, "fit_bias": data.fit_bias},
        **{"seed": seed, "dtype": "float64"},
        "data": [fingerprint(np.asarray(as_numbers("x", x))), fingerprint(data.y)],
        "trial_ids": None if draws.trials is None else fingerprint(draws.trials),
        "revision": 1 + _has_changed(as_numbers("x", x), y, data, kernel),
    }
    empty = LearningCurve(sizes=counts, rows=len(data.y), arrays={}, settings=settings)
    program = Program(run_draw, draws, on_host=True, host_bytes=draws.working_bytes)
    curve = run(
        empty, program, lambda found: {k: v[places] for k, v in found.items()}, trials, checkpoint
    )
    guesses = {"test_mse": data.y.var(axis=0).sum(), "training_mse": data.y.var(axis=0).sum()}
    if data.labels is not None:
        guesses["generalization_error"] = min(np.mean(data.labels > 0), np.mean(data.labels < 0))
    curve = dataclasses.replace(curve, constant_guess=guesses)
    if not predict:
        return curve
    spectrum = Spectrum.of(data)
    if method:
        method, predictions, caveats = predict_curve(data, spectrum, counts, ridge, method)
    else:
        method, predictions, caveats = best_curve(data, spectrum, counts, ridge, curve.mean())
    caveats |= against_measurement(predictions["test_mse"], curve.mean(), data.y.var())
    caveats = {name: holds for name, holds in caveats.items() if holds.any()}
    return dataclasses.replace(curve, method=method, predictions=predictions, caveats=caveats)


def _has_changed(x: np.ndarray, y: ArrayLike, data: DataSet, kernel: str) -> bool:
    """Revision 1 took rounding in `x` for signal, and had an error rate only for ±1."""
    table = np.asarray(x, float)
    is_rounded = (
        is_narrow(x) if kernel == "precomputed" else without_last_bits(table, x.dtype) is not table
    )
    is_signs = np.all(np.abs(as_targets(y, len(table))) == 1)
    return bool(is_rounded or (data.labels is not None and not is_signs))
