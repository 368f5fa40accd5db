"""The second moments of groups of points, free of the bias that few points would give them."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcap.compiling import memory
from jaxcap.core.types import is_traced


class Moments(NamedTuple):
    """For groups a and b with covariances A and B, whose means differ by Δ. NumPy's or JAX's.

    What needs four points in a group is NaN with fewer.
    """

    counts: np.ndarray
    means: Any
    traces: Any  # tr A
    products: Any  # tr AB, and so tr A² on the diagonal
    distances: Any  # |Δ|², which noise can make negative
    overlaps: Any  # ΔᵀAΔ; skewed points leave it a bias of order 1/n

    @classmethod
    def of(cls, rows: Any, members: np.ndarray) -> "Moments":
        xp, n = rows.__array_namespace__(), np.bincount(members)
        is_own, same = members == np.arange(len(n))[:, None], np.eye(len(n), dtype=bool)
        sums, n = xp.asarray(is_own, rows.dtype), np.where(n > 1, n, np.nan).astype(rows.dtype)
        means = sums @ rows / is_own.sum(axis=1, keepdims=True).astype(rows.dtype)
        residuals = rows - means[members]
        squares = xp.sum(residuals**2, axis=1)
        traces = sums @ squares / (n - 1)
        products = _scatter_products(residuals, sums, is_own) / np.outer(n - 1, n - 1)
        # This combination is an unbiased estimate of tr A², whatever the distribution.
        fourth = (n - 1) * (n - 2) * products.diagonal() + traces**2
        fourth -= n * (sums @ squares**2) / (n - 1)
        own = fourth * (n - 1) / (n * (n - 2) * np.where(n > 3, n - 3, np.nan))

        lengths, along = xp.sum(means**2, axis=1) - traces / n, residuals @ means.T
        distances = lengths[:, None] + lengths - 2 * means @ means.T
        overlaps = sums @ (along - along[np.arange(len(rows)), members, None]) ** 2
        overlaps = xp.maximum(overlaps / (n - 1)[:, None] - (own / n)[:, None] - products / n, 0)
        products = xp.where(same, own, products)
        return cls(n, means, traces, products, distances * ~same, overlaps * ~same)

    def distance_errors(self) -> Any:
        """The standard errors of `distances` if the true ones are zero."""
        scaled = self.products / np.outer(self.counts, self.counts)
        own = scaled.diagonal()
        return np.sqrt(2 * np.maximum(own[:, None] + own + 2 * scaled, 0))


def _scatter_products(residuals: Any, sums: Any, is_own: np.ndarray) -> Any:
    """tr AB for the scatter matrices: from those, or from the points' overlaps if fewer."""
    xp, (rows, columns) = residuals.__array_namespace__(), residuals.shape
    numbers = min(rows**2, len(sums) * columns**2)
    memory.check(16.0 * numbers, "the covariances need", "use fewer points or features", xp is np)
    if numbers == rows**2:
        return sums @ (residuals @ residuals.T) ** 2 @ sums.T
    parts = (residuals[np.flatnonzero(own)] for own in is_own)
    scatters = xp.stack([(part.T @ part).ravel() for part in parts])
    return scatters @ scatters.T


def mean_rows(rows: Any, members: np.ndarray, units: np.ndarray) -> tuple[Any, np.ndarray]:
    """One row for each unit, such as a trial, within each group; and that row's group."""
    cells, places = np.unique([members, units], axis=1, return_inverse=True)
    places = places.ravel()
    if is_traced(rows):
        totals: Any = jax.ops.segment_sum(rows, places, cells.shape[1])
    else:
        np.add.at(totals := np.zeros((cells.shape[1], rows.shape[1])), places, rows)
    return totals / np.bincount(places)[:, None].astype(rows.dtype), cells[0]
