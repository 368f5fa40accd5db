"""The last word on a verdict: NumPy, float64, the raw input, and none of the solver's code."""

import numpy as np

CERTIFICATE_TOLERANCE = 1e-12
_EPS = np.finfo(float).eps


def proved_margin(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray, bias: float, unit: str
) -> float:
    """The least stability, if every pattern is right by more than rounding can explain; else 0."""
    fields = x @ weights + bias
    activations = fields if unit == "perceptron" else 1 - np.abs(fields)
    rounding = (x.shape[1] + 2) * _EPS * (np.abs(x) @ np.abs(weights) + abs(bias))
    if not np.all(y * activations > rounding):
        return 0.0
    length = np.hypot.reduce(np.abs(weights))
    return float(np.min(y * activations) / length) if length else np.inf


def proved_certificate(
    x: np.ndarray, y: np.ndarray, strengths: np.ndarray, fit_bias: bool, signs: np.ndarray | None
) -> np.ndarray | None:
    """`strengths` as convex weights under which the y·x cancel, or None if they do not.

    Each column must cancel relative to its own terms. Then the set is exactly inseparable after
    moving each entry of x by at most `CERTIFICATE_TOLERANCE` of itself.
    """
    for negligible in (0, 1e-13, 1e-10):  # a stray weight spoils a column that is otherwise zero
        certificate = np.where(strengths > negligible * strengths.max(), strengths, 0)
        halves = [y > 0, y < 0] if fit_bias else [y != 0]
        if not all(certificate[half].sum() > 0 for half in halves):
            return None
        for half in halves:
            certificate[half] /= len(halves) * certificate[half].sum()
        excess = (certificate * y) @ x
        if signs is not None:
            excess[signs * excess < 0] = 0
        if np.all(np.abs(excess) <= CERTIFICATE_TOLERANCE * (certificate @ np.abs(x))):
            return certificate
    return None
