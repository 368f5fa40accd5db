"""`learning_curve`."""

import dataclasses

import numpy as np

from jaxcap.compiling import memory
from jaxcap.compiling.snapshots import fingerprint
from jaxcap.core.checks import choice, flag, flat_list, non_negative, whole_number
from jaxcap.core.data import as_numbers
from jaxcap.core.random import as_seed
from jaxcap.core.tables import without_last_bits
from jaxcap.core.types import ArrayLike, is_narrow, refuse_traced
from jaxcap.engine.program import Program
from jaxcap.engine.run import run
from jaxcap.regression.measuring import Resampling, run_draw
from jaxcap.regression.predicting import against_measurement, best_curve, predict_curve
from jaxcap.regression.result import LearningCurve
from jaxcap.results.files import PathLike
from jaxcap.theory import held_out
from jaxcap.theory.data_set import DataSet, as_targets
from jaxcap.theory.resolvent import Spectrum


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
    memory.check(draws.working_bytes, "one trial needs", "use fewer sizes or targets", on_host=True)
    if predict and method:
        held_out.check_memory(data, method)

    settings = {
        **{"ridge": ridge, "kernel": kernel, "gamma": gamma, "fit_bias": data.fit_bias},
        **{"seed": seed, "dtype": "float64"},
        "data": [fingerprint(np.asarray(as_numbers("x", x))), fingerprint(data.y)],
        "revision": 1 + _has_changed(as_numbers("x", x), y, data, kernel),
    }
    empty = LearningCurve(sizes=counts, rows=len(data.y), arrays={}, settings=settings)
    program = Program(run_draw, draws, on_host=True, host_bytes=draws.working_bytes)
    curve = run(
        empty, program, lambda found: {k: v[places] for k, v in found.items()}, trials, checkpoint
    )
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
