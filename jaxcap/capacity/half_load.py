"""The load at which half of the sets are storable, with an interval over whole trials."""

import itertools

import numpy as np

from jaxcap.capacity.verdicts import NO, YES

_RESAMPLES = 2000
LEAST_TRIALS = 6  # fewer hold the median between their extremes less than 95% of the time


def half_size(sizes: np.ndarray, verdicts: np.ndarray) -> np.ndarray:
    """The crossing and the ends of its 95% interval, from `verdicts` of shape (size, trial).

    The interval takes undecided sets as failures at its lower end, and as stored at its upper end.
    A crossing outside the sizes is −∞ or +∞. With too few trials the ends are NaN.
    """
    # Equal trials are resampled together, which keeps this cheap for any number of them.
    kinds, counts = np.unique(verdicts, axis=1, return_counts=True)
    trials = verdicts.shape[1]
    resampled = np.random.default_rng(0).multinomial(trials, counts / trials, _RESAMPLES) / trials
    low = np.quantile(_crossings(sizes, resampled @ (kinds == YES).T), 0.025, method="lower")
    high = np.quantile(_crossings(sizes, resampled @ (kinds != NO).T), 0.975, method="higher")
    low, high = _outwards(sizes, low, high)
    shares = stored_share(verdicts)
    is_known = ~np.isnan(shares)
    middle = _crossings(sizes[is_known], shares[None, is_known])[0] if is_known.any() else np.nan
    return np.array([middle, low, high] if trials >= LEAST_TRIALS else [middle, np.nan, np.nan])


def _outwards(sizes: np.ndarray, low: float, high: float) -> tuple[float, float]:
    """Between two sizes with others left out, the curve may fall anywhere."""
    for start, end in itertools.pairwise(sizes):
        if end - start > 1:
            low = start if start < low < end else low
            high = end if start < high < end else high
    return low, high


def stored_share(verdicts: np.ndarray) -> np.ndarray:
    """Among the decided sets; NaN where there are none."""
    stored, failed = np.sum(verdicts == YES, axis=-1), np.sum(verdicts == NO, axis=-1)
    return stored / np.where(stored + failed, stored + failed, np.nan)


def _crossings(sizes: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """For each row of fractions, by linear interpolation; a stretch at 1/2 gives its middle."""

    def first_fall(level: float) -> np.ndarray:
        is_below = shares < level
        after = is_below.argmax(axis=1)
        before, rows = np.maximum(after - 1, 0), np.arange(len(shares))
        drop = np.maximum(shares[rows, before] - shares[rows, after], 1e-300)
        part = np.minimum(shares[rows, before] - level, drop) / drop
        crossing = np.where(
            after > 0, sizes[before] + part * (sizes[after] - sizes[before]), -np.inf
        )
        return np.where(is_below.any(axis=1), crossing, np.inf)

    early, late = first_fall(0.5 + 1e-12), first_fall(0.5 - 1e-12)
    early, late = np.where(np.isinf(early), late, early), np.where(np.isinf(late), early, late)
    return np.round((early + late) / 2, 6)
