"""Distributions of the inputs."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcap.core import random
from jaxcap.core.checks import choice, number_that, real
from jaxcap.core.data import as_numbers, as_table
from jaxcap.core.steps import decisive
from jaxcap.core.types import ArrayLike, Scalar, is_traced, pytree, static
from jaxcap.numerics.linalg import symmetric_root

signed_mean = number_that(lambda mean: abs(mean) < 1, "between −1 and 1")
_MEAN_CHECKS = {
    "binary": signed_mean,
    "gaussian": real,
    "sparse": number_that(
        lambda mean: (mean > 0) & (mean < 1), "the fraction of ones, between 0 and 1"
    ),
}


@pytree
class Inputs:
    """Independent ±1, 0/1 or Gaussian inputs of a given mean; Gaussian ones may be correlated."""

    kind: str = static()
    mean: Scalar = 0.0
    covariance: np.ndarray | None = None
    root: np.ndarray | None = None  # the covariance's symmetric square root

    @classmethod
    def checked(
        cls, kind: str | None, mean: Scalar | None, covariance: ArrayLike | None
    ) -> "Inputs":
        if kind is None:
            kind = "binary" if covariance is None else "gaussian"
        check_mean = choice("kind of inputs", kind, _MEAN_CHECKS)
        mean = check_mean("input_mean", (0.1 if kind == "sparse" else 0) if mean is None else mean)
        if covariance is None:
            return cls(kind, mean)
        if kind != "gaussian":
            raise ValueError(f"covariance needs gaussian inputs, not {kind}")
        matrix = _as_covariance(covariance)
        return cls(kind, mean, matrix, symmetric_root(matrix))

    def is_skewed(self) -> bool:
        """Whether a field may be far from Gaussian unless N is large."""
        return self.kind != "gaussian" and (is_traced(self.mean) or bool(self.mean != 0))

    def options(self) -> dict[str, Any]:
        correlated = {} if self.covariance is None else {"covariance": self.covariance}
        return {"inputs": self.kind, "input_mean": self.mean, **correlated}

    def draw(self, key: Array, n: int, p: int) -> Array:
        """Always in float32, so that the patterns do not depend on a sweep's dtype."""
        mean = jnp.float32(self.mean)
        if self.kind == "gaussian":
            return self._correlate(random.normal(key, (p, n), jnp.float32)) + mean
        mean = decisive("input_mean", mean)
        if self.kind == "sparse":
            return random.coin(key, (p, n), mean).astype(jnp.float32)
        return lax.cond(
            mean == 0,
            lambda: random.signs(key, (p, n), jnp.float32),
            lambda: biased_signs(key, (p, n), mean),
        )

    def fluctuations(self, weights: Array) -> Array:
        """The vector v for which the field w·x is its mean plus v·z, with white z."""
        if self.kind == "gaussian":
            return self._correlate(weights)
        mean = jnp.asarray(self.mean, weights.dtype)
        return weights * jnp.sqrt((1 - mean) * (mean if self.kind == "sparse" else 1 + mean))

    def _correlate(self, rows: Array) -> Array:
        return rows if self.root is None else rows @ jnp.asarray(self.root, rows.dtype)


def biased_signs(key: Array, shape: tuple[int, ...], mean: Scalar) -> Array:
    return 2 * random.coin(key, shape, (1 + jnp.float32(mean)) / 2).astype(jnp.float32) - 1


def _as_covariance(given: ArrayLike) -> np.ndarray:
    """From a matrix or its diagonal."""
    numbers = as_numbers("covariance", given)
    matrix = as_table(np.diag(numbers) if numbers.ndim == 1 else numbers, "covariance")
    rounding = 1e-6 * np.abs(matrix).max()
    if matrix.shape != matrix.T.shape or np.abs(matrix - matrix.T).max() > rounding:
        raise ValueError("covariance must be a square, symmetric matrix")
    if (least := np.linalg.eigvalsh(matrix)[0]) < -rounding:
        raise ValueError(f"covariance has the negative eigenvalue {least:.3g}")
    return matrix
