"""Means over trials, with their standard errors."""

from typing import NamedTuple

import numpy as np
import scipy


class Estimate(NamedTuple):
    mean: np.ndarray
    error: np.ndarray  # the standard error; NaN from fewer than two samples
    samples: np.ndarray  # how many

    @classmethod
    def of(cls, samples: np.ndarray, axis: int, is_kept: np.ndarray) -> "Estimate":
        count = is_kept.sum(axis)
        with np.errstate(all="ignore"):
            mean = np.sum(samples, axis, float, where=is_kept) / count
            squares = np.sum((samples - np.expand_dims(mean, axis)) ** 2, axis, where=is_kept)
            return cls(mean, np.sqrt(squares / (count - 1) / count), count)

    def pooled(self) -> "Estimate":
        """The mean of independent estimates."""
        error = np.sqrt(np.sum(self.error**2)) / len(self.mean)
        return Estimate(self.mean.mean(), error, self.samples.sum())

    def power(self, exponent: float) -> "Estimate":
        """With its error to first order."""
        with np.errstate(all="ignore"):
            mean, slope = self.mean**exponent, exponent * self.mean ** (exponent - 1)
            is_exact = (self.error == 0) & np.isfinite(mean)
            return Estimate(mean, np.where(is_exact, 0, np.abs(slope) * self.error), self.samples)

    def inverse_interval(self) -> tuple[float, float]:
        """Student's 95% interval of the mean, turned into one of 1/mean."""
        reach = scipy.special.stdtrit(self.samples - 1, 0.975) * self.error
        with np.errstate(all="ignore"):
            low, high = 1 / (self.mean + reach), 1 / np.maximum(self.mean - reach, 0)
        return float(low), float(high)


def with_error(value: float, error: float) -> str:
    return f"{value:#.3g}" + (f" ± {error:.2g}" if np.isfinite(error) else "")


def standard_error(samples: np.ndarray) -> np.ndarray:
    """Of the mean over the last axis."""
    return Estimate.of(samples, -1, np.ones(samples.shape, bool)).error
