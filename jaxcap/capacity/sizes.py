"""The sizes along a capacity curve. Sets get harder with their size."""

import functools
from typing import NamedTuple

import numpy as np

from jaxcap.core.checks import flat_list, positive, whole_number
from jaxcap.core.task import Task
from jaxcap.core.types import ArrayLike
from jaxcap.experiments.experiment import pattern_counts
from jaxcap.tasks.data import Data

_DEFAULT_LOADS = 40


class Sizes(NamedTuple):
    """A size is the number of rows or, with groups, `inputs` + 1 less the features kept."""

    asked: np.ndarray
    inputs: int
    groups: int = 0

    @property
    def by_columns(self) -> bool:
        return self.groups > 0

    @property
    def features(self) -> np.ndarray | None:
        return self.inputs + 1 - self.asked if self.by_columns else None

    @property
    def every_size(self) -> np.ndarray:
        return np.arange(1, self.inputs + 1) if self.by_columns else np.arange(self.asked.max() + 1)

    def load(self, sizes: np.ndarray) -> np.ndarray:
        if not self.by_columns:
            return sizes / self.inputs
        with np.errstate(divide="ignore"):
            return np.where(np.isinf(sizes), sizes, self.groups / (self.inputs + 1 - sizes))


def row_sizes(task: Task, inputs: int, alphas: ArrayLike | None, highest: float) -> Sizes:
    if alphas is not None:
        return Sizes(pattern_counts(alphas, inputs), inputs)
    rows = int(np.ceil(highest * inputs))
    rows = min(rows, len(task.x)) if isinstance(task, Data) else rows
    return Sizes(np.unique(-(-rows * np.arange(1, _DEFAULT_LOADS + 1) // _DEFAULT_LOADS)), inputs)


def column_sizes(
    groups: int, n: int, alphas: ArrayLike | None, features: ArrayLike | None
) -> Sizes:
    if alphas is not None and features is not None:
        raise ValueError("give alphas or features, not both")
    if alphas is not None:
        features = np.round(groups / flat_list("alphas", alphas, positive))
    elif features is None:
        features = np.unique(np.geomspace(1, n, _DEFAULT_LOADS).round())[::-1]
    kept = flat_list("features", features, functools.partial(whole_number, most=n))
    return Sizes(n + 1 - kept, n, groups)
