"""A learning curve's predictions, and the sizes at which they are known to fail."""

from typing import NamedTuple

import numpy as np
import scipy

from jaxcap.compiling import memory
from jaxcap.engine.progress import progress
from jaxcap.theory import held_out
from jaxcap.theory.data_set import DataSet
from jaxcap.theory.resolvent import Spectrum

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
    predictions, doubts = [], []
    with progress(len(sizes), "size") as bar:
        for size in sizes.tolist():
            found, holds = held_out.predict_with_caveats(data, spectrum, size, ridge, method)
            predictions.append(_measures(data, found))
            doubts.append(holds)
            bar.update()
    by_name = [
        {k: np.array([at[k] for at in each]) for k in each[0]} for each in (predictions, doubts)
    ]
    return Predicted(method, *by_name)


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
