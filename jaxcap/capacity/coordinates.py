"""Coordinates in which a solver sees the user's data, and the way back from them."""

from typing import NamedTuple

import numpy as np

from jaxcap.core.norms import power_of_two


class Coordinates(NamedTuple):
    """`x` is ((raw − origin) / columns / rows) @ rotation. A rotation of None is the identity."""

    x: np.ndarray
    origin: np.ndarray
    columns: np.ndarray
    rows: np.ndarray
    rotation: np.ndarray | None = None

    def raw_unit(self, weights: np.ndarray, bias: float) -> tuple[np.ndarray, float]:
        weights = weights[: self.x.shape[1]]
        weights = (weights if self.rotation is None else self.rotation @ weights) / self.columns
        return weights, float(bias - weights @ self.origin)

    def raw_strengths(self, strengths: np.ndarray) -> np.ndarray:
        return strengths[: len(self.x)] / self.rows


def _origin(x: np.ndarray, fit_bias: bool) -> np.ndarray:
    """A middling entry of each column: a constant one becomes zero, and integers stay integers."""
    if not fit_bias:
        return np.zeros(x.shape[1])
    return np.quantile(x[:: 1 + len(x) // 256], 0.5, axis=0, method="lower")


def balanced(x: np.ndarray, fit_bias: bool) -> Coordinates:
    """All columns at one scale, and with no bias all rows. No verdict changes."""
    origin = _origin(x, fit_bias)
    x = x - origin
    columns = power_of_two(np.abs(x).max(axis=0))
    x /= columns
    rows = np.ones(len(x)) if fit_bias else power_of_two(np.abs(x).max(axis=1))
    return Coordinates(x / rows[:, None], origin, columns, rows)


def whitened(x: np.ndarray, fit_bias: bool) -> Coordinates:
    """Balanced and then decorrelated, which changes a verdict only if signs are constrained."""
    scaled = balanced(x, fit_bias)
    _, values, vt = np.linalg.svd(scaled.x, full_matrices=False)
    is_real = values > 8 * np.finfo(float).eps * values[0]
    rotation = vt.T * is_real / np.where(is_real, values, 1)
    return scaled._replace(x=scaled.x @ rotation, rotation=rotation)


def isometric(x: np.ndarray, fit_bias: bool, may_rotate: bool) -> Coordinates:
    """The raw geometry, so that the optimum is the same, in the rows' span if it may rotate."""
    origin = _origin(x, fit_bias)
    x = x - origin
    scale = power_of_two(np.abs(x).max())
    x /= scale
    rotation = np.linalg.qr(x.T)[0] if may_rotate else None
    return Coordinates(
        x if rotation is None else x @ rotation, origin, scale, np.ones(len(x)), rotation
    )
