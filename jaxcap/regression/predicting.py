"""A learning curve's predictions, and the sizes at which they are known to fail."""

import numpy as np
import scipy

from jaxcap.engine.progress import progress
from jaxcap.theory import held_out
from jaxcap.theory.data_set import DataSet
from jaxcap.theory.resolvent import Spectrum, uniform_resolvent

Curves = dict[str, np.ndarray]
# With leverages more spread out than this, one ν for all rows is often over 10% too low.
_MOST_UNEVEN = 0.1


def predict_curve(
    data: DataSet, spectrum: Spectrum, sizes: np.ndarray, ridge: float, method: str
) -> tuple[Curves, Curves]:
    """Each measure's prediction at each size, and each caveat with the sizes that it holds at."""
    predictions, caveats = [], []
    with progress(len(sizes), "size") as bar:
        for size in sizes.tolist():
            found = held_out.predict(data, spectrum, size, ridge, method)
            predictions.append(_measures(data, found))
            is_solved = np.isfinite(found.errors).all()
            caveats.append(
                _caveats(data, spectrum, size, ridge, method) | {"no solution": ~is_solved}
            )
            bar.update()
    by_name = [
        {k: np.array([at[k] for at in each]) for k in each[0]} for each in (predictions, caveats)
    ]
    return by_name[0], {name: holds for name, holds in by_name[1].items() if holds.any()}


def _measures(data: DataSet, found: held_out.HeldOut) -> dict[str, float]:
    measures = {"test_mse": found.errors.mean(), "training_mse": found.training_mse}
    if data.labels is not None:
        # Between training sets, a held-out row's residual is nearly Gaussian.
        means = found.residuals[:, 0]
        spreads = np.sqrt(np.maximum(found.errors - means**2, 1e-18))
        chances = scipy.special.ndtr((data.labels * means - 1) / spreads)
        measures["generalization_error"] = chances.mean()
    return measures


def _caveats(
    data: DataSet, spectrum: Spectrum, size: int, ridge: float, method: str
) -> dict[str, bool]:
    is_raised, ridge = ridge < spectrum.least_ridge, held_out.effective_ridge(spectrum, ridge)
    is_swamped = (spectrum.values > 1e-3 * ridge) & (spectrum.values < 100 * ridge)
    nu, fraction = held_out.uniform_shift(data, spectrum, size, ridge), size / len(data.y)
    distance_to_peak = held_out.spread(data, spectrum, ridge, nu) / (1 - fraction)
    # One less each row's leverage, over its mean.
    slack = uniform_resolvent(data, spectrum, ridge, nu).main_diagonal() / (1 - fraction)
    return {
        "small training set": fraction < 1 / 5,
        # The prediction is low by about one over that distance.
        "interpolation peak": distance_to_peak < min(20, size / 2),
        "nearly singular kernel": is_raised and is_swamped.any() and nu < 1e3 * ridge,
        "rare features": slack.min() < 0.01,
        "uneven leverage": method != "rowwise" and slack.std() > _MOST_UNEVEN,
    }
