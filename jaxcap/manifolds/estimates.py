"""Means over draws. A draw that failed is NaN, and is left out."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit


class Estimate(NamedTuple):
    mean: np.ndarray
    error: np.ndarray  # the standard error; NaN from fewer than two draws
    draws: np.ndarray

    @classmethod
    def of(cls, samples: np.ndarray) -> "Estimate":
        """Along the first axis."""
        is_kept = ~np.isnan(samples)
        draws = is_kept.sum(axis=0)
        with np.errstate(all="ignore"):
            mean = np.sum(samples, axis=0, where=is_kept) / draws
            variance = np.sum((samples - mean) ** 2, axis=0, where=is_kept) / (draws - 1)
            return cls(mean, np.sqrt(variance / draws), draws)

    def over_groups(self) -> "Estimate":
        """The mean of independent estimates."""
        error = np.sqrt(np.sum(self.error**2)) / len(self.mean)
        return Estimate(self.mean.mean(), error, self.draws.sum())

    def power(self, exponent: float) -> "Estimate":
        """With its error to first order."""
        with np.errstate(all="ignore"):
            mean, slope = self.mean**exponent, exponent * self.mean ** (exponent - 1)
            is_exact = (self.error == 0) & np.isfinite(mean)
            return Estimate(mean, np.where(is_exact, 0, np.abs(slope) * self.error), self.draws)

    def inverse_interval(self) -> tuple[float, float]:
        """Student's 95% interval of the mean, turned into one of 1/mean."""
        reach = stdtrit(self.draws - 1, 0.975) * self.error
        with np.errstate(all="ignore"):
            low, high = 1 / (self.mean + reach), 1 / np.maximum(self.mean - reach, 0)
        return float(low), float(high)


def with_error(value: float, error: float) -> str:
    return f"{value:#.3g}" + (f" ± {error:.2g}" if np.isfinite(error) else "")
