"""What a figure of the papers is, and how its claims are judged."""

import dataclasses
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxcap.results.result import Estimate

if TYPE_CHECKING:
    import matplotlib.figure


SIGMAS = 3


@dataclasses.dataclass(frozen=True)
class Claim:
    """A statement, read as "`quantity` lies from `low` to `high`", and what was measured.

    `error` is the standard error over whole trials, or 0 for an exact value.

    >>> jaxcap.Claim("It is positive", "the mean", 0.3, 0.1, low=0).verdict
    'holds'
    """

    statement: str
    quantity: str
    value: float
    error: float = 0.0
    low: float = -math.inf
    high: float = math.inf

    @property
    def verdict(self) -> str:
        """Inside the range it "holds"; over three standard errors outside it "fails"."""
        miss = max(self.low - self.value, self.value - self.high)
        return "holds" if miss <= 0 else "fails" if miss > SIGMAS * self.error else "unclear"

    @property
    def measured(self) -> str:
        return f"{self.value:.4g}" + (f" ± {self.error:.2g}" if self.error > 0 else "")

    @property
    def required(self) -> str:
        if self.high == math.inf:
            return f"≥ {self.low:.4g}"
        if self.low == -math.inf:
            return f"≤ {self.high:.4g}"
        ends = dict.fromkeys(f"{end:.4g}" for end in (self.low, self.high))
        return " to ".join(ends)

    def __repr__(self) -> str:
        return (
            f"[{self.verdict}] {self.statement} "
            f"({self.quantity}: {self.measured}; needs {self.required})"
        )


def over_trials(statement: str, quantity: str, samples: Any, **limits: float) -> Claim:
    """A claim on the mean of `samples`, whose last axis is the trial.

    Loads are correlated, so any other axes are averaged within each trial first.
    """
    samples = np.asarray(samples, float)
    per_trial = samples.reshape(-1, samples.shape[-1]).mean(axis=0)
    mean, error, _ = Estimate.of(per_trial, -1, ~np.isnan(per_trial))  # a fit may have diverged
    return Claim(statement, quantity, float(mean), float(error), **limits)


def lowest(samples: np.ndarray) -> np.ndarray:
    """The trials of the rule and load whose mean is least."""
    rows = samples.reshape(-1, samples.shape[-1])
    return rows[Estimate.of(rows, -1, ~np.isnan(rows)).mean.argmin()]


Arrays = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Settings:
    seed: int
    trials: int
    n: int
    dtype: str
    # Work that figures of one run share.
    shared: dict[str, Any] = dataclasses.field(default_factory=dict, compare=False)


class Figure(NamedTuple):
    """Plots and claims see only the arrays, so a saved figure has all that they need."""

    title: str
    compute: Callable[[Settings], Arrays]
    draw: Callable[["matplotlib.figure.Figure", Arrays], None]
    check: Callable[[Arrays], list[Claim]]
    reading: str = ""  # where we depart from the print, and why
    size: tuple[float, float] = (5.6, 4.0)
    compile_ahead: Callable[[Settings], Any] | None = None
