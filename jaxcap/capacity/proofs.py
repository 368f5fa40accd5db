"""The final check of a verdict, in NumPy and float64, on the raw input and without solver code."""

import contextlib

import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

CERTIFICATE_TOLERANCE = 1e-12
_EPS = np.finfo(float).eps
_CHEAP = 2e7  # rows × columns²


def proved_margin(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray, bias: float, unit: str
) -> float:
    """The minimum stability, if every stability exceeds its rounding error; else 0."""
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
    sizes = np.abs(x)
    for negligible in (0, 1e-13, 1e-10):  # a stray weight spoils a column that is otherwise zero
        kept = np.where(strengths > negligible * strengths.max(), strengths, 0)
        certificate = _convex(kept, y, fit_bias)
        if certificate is None:
            return None
        left = np.abs(_excess(x, y, certificate, signs))
        if np.all(left <= CERTIFICATE_TOLERANCE * (certificate @ sizes)):
            return certificate
    return None


def is_down_to_rounding(
    x: np.ndarray, y: np.ndarray, certificate: np.ndarray, signs: np.ndarray | None
) -> bool:
    """Whether the rounding of its sums explains all that a certificate leaves uncancelled."""
    rounding = 4 * len(x) * _EPS * (certificate @ np.abs(x))
    return bool(np.all(np.abs(_excess(x, y, certificate, signs)) <= rounding))


def margin_bound(
    x: np.ndarray, y: np.ndarray, strengths: np.ndarray, fit_bias: bool, signs: np.ndarray | None
) -> float:
    """No margin exceeds the length of a convex combination of the y·x."""
    convex = _convex(np.maximum(strengths, 0), y, fit_bias)
    return np.inf if convex is None else float(np.linalg.norm(_excess(x, y, convex, signs)))


def on_few_rows(
    x: np.ndarray, y: np.ndarray, certificate: np.ndarray, fit_bias: bool, signs: np.ndarray | None
) -> np.ndarray:
    """A certificate on about as many rows as there are columns, where that is cheap to find."""
    rows, n = np.flatnonzero(certificate), x.shape[1]
    if len(rows) <= n + 1 + fit_bias or len(rows) * n**2 > _CHEAP:
        return certificate
    sizes = certificate @ np.abs(x)
    signed = y[rows] * (x[rows] / np.where(sizes > 0, sizes, 1)).T
    system = np.vstack([signed, y[rows] * fit_bias, np.ones(len(rows))])
    if signs is not None:
        system = np.hstack([system, np.eye(n + 2, n) * signs])
    strengths = np.zeros_like(certificate)
    with contextlib.suppress(RuntimeError):  # it gave up, and the certificate stays as it is
        strengths[rows] = scipy.optimize.nnls(system, np.eye(n + 2)[-1])[0][: len(rows)]
    shorter = proved_certificate(x, y, strengths, fit_bias, signs)
    return certificate if shorter is None else shorter


def _convex(strengths: np.ndarray, y: np.ndarray, fit_bias: bool) -> np.ndarray | None:
    """Scaled to sum to 1, with half in each class if there is a bias."""
    halves = [y > 0, y < 0] if fit_bias else [y != 0]
    if not all(strengths[half].sum() > 0 for half in halves):
        return None
    return np.sum([strengths * half / strengths[half].sum() for half in halves], 0) / len(halves)


def _excess(
    x: np.ndarray, y: np.ndarray, convex: np.ndarray, signs: np.ndarray | None
) -> np.ndarray:
    excess = (convex * y) @ x
    return excess if signs is None else np.where(signs * excess < 0, 0, excess)


NO, YES, UNDECIDED = 0, 1, -1
NAMES = {YES: "separable", NO: "not_separable", UNDECIDED: "undecided"}


def verdict(is_proved: Array, is_refuted: Array) -> Array:
    return jnp.where(is_proved, YES, jnp.where(is_refuted, NO, UNDECIDED)).astype(jnp.int8)
