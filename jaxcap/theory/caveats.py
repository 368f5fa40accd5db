"""The conditions under which a prediction of the held-out error is known to fail.

The thresholds come from comparing predictions with measured curves.
"""

from typing import Any

import numpy as np

from jaxcap.theory.data_set import DataSet
from jaxcap.theory.resolvent import (
    Spectrum,
    effective_ridge,
    spread,
    uniform_resolvent,
    uniform_shift,
)

# Under these the prediction can be wrong by any factor. Each has its remedy.
FATAL = {
    "nearly singular kernel": "the kernel is too nearly singular for this ridge; pass a larger one",
    "repeated rows": "x has repeated rows, which the prediction cannot allow for; drop the repeats",
}


def caveats(
    data: DataSet, spectrum: Spectrum, size: int, ridge: Any, method: str
) -> dict[str, Any]:
    """Whether each holds at this size."""
    is_raised, ridge = ridge < spectrum.least_ridge, effective_ridge(spectrum, ridge)
    is_swamped = (spectrum.values > spectrum.noise) & (spectrum.values < 100 * ridge)
    nu, fraction = uniform_shift(data, spectrum, size, ridge), size / len(data.y)
    distance_to_peak = spread(data, spectrum, ridge, nu) / (1 - fraction)
    matrix = uniform_resolvent(data, spectrum, ridge, nu)
    # One less each row's leverage, over its mean.
    slack = matrix.main_diagonal() / (1 - fraction)
    is_uneven = (slack.std() > min(fraction / 4, 0.1)) | (slack.min() < 0.25)
    # The eigenvectors that are only rounding would tell repeats apart. A bias has the last column.
    xp = spectrum.values.__array_namespace__()
    is_real = xp.append(spectrum.values > spectrum.noise, xp.ones(int(data.fit_bias), bool))
    coupling = _coupling_of_repeats(matrix.thin * is_real, nu / (ridge + nu))
    return {
        "small training set": fraction < 1 / 5,
        # The prediction is low by about one over that distance.
        "interpolation peak": distance_to_peak < min(20, size / 2),
        "nearly singular kernel": is_raised & is_swamped.any() & (nu < 1e3 * ridge),
        "rare features": slack.min() < 0.01,
        "repeated rows": coupling > 0.2 * fraction * (1 - fraction),
        "uneven leverage": is_uneven & (method != "rowwise"),
    }


def _coupling_of_repeats(thin: Any, diagonal: Any) -> Any:
    """The mean entry of H between a row and its repeat, where the fit follows them closely.

    The theory takes each other row to have a small effect, but a repeat gives the answer away.
    """
    xp = thin.__array_namespace__()
    keys = thin @ np.cos(np.arange(thin.shape[1]) ** 2.0).astype(thin.dtype)
    thin, keys = thin[xp.argsort(keys)], xp.sort(keys)  # which puts repeats side by side
    squares = xp.sum(thin**2, axis=1)
    is_repeat = xp.sum(xp.diff(thin, axis=0) ** 2, axis=1) < 1e-4 * squares[1:]
    reach = xp.finfo(thin.dtype).eps ** 0.5 * xp.sqrt(squares)
    copies = xp.searchsorted(keys, keys + reach) - xp.searchsorted(keys, keys - reach)
    leverages = squares / diagonal
    is_followed = (leverages > 0.15) | (copies * leverages > 0.9)
    return xp.mean(is_repeat * (is_followed * squares)[1:])


def rests_on_few_rows(errors: np.ndarray, residuals: np.ndarray) -> bool:
    """Whether one row's variance between training sets is much of the whole predicted error."""
    largest = np.max(errors - np.sum(residuals**2, axis=1))
    return bool(largest > max(0.1 * errors.sum(), 20 * errors.mean()))
