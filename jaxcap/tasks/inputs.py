"""What synthetic tasks are made of: inputs, noisy labels, and their Gaussian fields."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtr

from jaxcap.core import random
from jaxcap.core.checks import choice, number_that, positive, probability, real
from jaxcap.core.data import as_numbers, as_table
from jaxcap.core.norms import or_one
from jaxcap.core.random import coin
from jaxcap.core.steps import decisive
from jaxcap.core.types import ArrayLike, Scalar, is_traced, pytree, static
from jaxcap.numerics.linalg import gauss_legendre, symmetric_root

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


@pytree
class LabelNoise:
    """The sign of the field, flipped at a fixed rate or more often near the boundary."""

    noise: Scalar
    sharpness: Scalar | None

    @classmethod
    def checked(cls, noise: Scalar, sharpness: Scalar | None) -> "LabelNoise":
        noise = probability("noise", noise)
        if sharpness is None:
            return cls(noise, None)
        if is_traced(noise) or noise != 0:
            raise ValueError(
                "noise and sharpness are two models of label noise, flips at a fixed rate and "
                "logistic labels; give only one"
            )
        return cls(noise, positive("sharpness", sharpness))

    def options(self) -> dict[str, Any]:
        logistic = {} if self.sharpness is None else {"sharpness": self.sharpness}
        return {"noise": self.noise, **logistic}

    def draw(self, key: Array, fields: Array, spread: Scalar) -> Array:
        """±1 for each of the teacher's `fields`, whose standard deviation is `spread`."""
        flip, fields = self.noise, decisive("the teacher's field", fields)
        if self.sharpness is not None:
            flip = jax.nn.sigmoid(-jnp.float32(self.sharpness) * jnp.abs(fields) / spread)
        return jnp.where(
            (fields > 0) ^ coin(key, fields.shape, decisive("the label noise", flip)), 1, -1
        )


_NODES, _NODE_WEIGHTS = gauss_legendre(32)
_CERTAIN = 40  # this many standard deviations leave a tail that rounds to zero


def standardised(gap: Array, spread: Array) -> Array:
    """A gap in standard deviations. A field that does not vary is never above a gap of zero."""
    return jnp.where(spread > 0, gap / or_one(spread), jnp.where(gap < 0, -_CERTAIN, _CERTAIN))


def chance_above(gap: Array, spread: Array) -> Array:
    """The probability that a Gaussian field exceeds its mean by more than `gap`."""
    return ndtr(-standardised(gap, spread))


def both_above(a: Array, b: Array, angle: Array) -> Array:
    """P(u > a, v > b) for standard normals of correlation cos(angle), by Sheppard's integral."""
    span = jnp.pi / 2 - angle
    t = angle + span * _NODES.astype(angle.dtype)
    density = jnp.exp(-((a - b * jnp.cos(t)) ** 2 / jnp.sin(t) ** 2 + b**2) / 2)
    return ndtr(-a) * ndtr(-b) + span * (density @ _NODE_WEIGHTS.astype(t.dtype)) / (2 * jnp.pi)
