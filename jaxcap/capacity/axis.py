"""The sizes along a capacity curve. Sets get harder with their size."""

from typing import NamedTuple

import numpy as np

from jaxcap.core.checks import as_numbers, whole_number
from jaxcap.core.task import Task
from jaxcap.core.types import ArrayLike
from jaxcap.sweeps.arguments import pattern_counts
from jaxcap.tasks.data import Data

_DEFAULT_LOADS = 40


class Axis(NamedTuple):
    """A size is the number of rows or, with groups, `inputs` + 1 less the features kept."""

    sizes: np.ndarray  # those that were asked for
    inputs: int
    groups: int = 0

    @property
    def by_columns(self) -> bool:
        return self.groups > 0

    @property
    def features(self) -> np.ndarray | None:
        return self.inputs + 1 - self.sizes if self.by_columns else None

    @property
    def every_size(self) -> np.ndarray:
        return np.arange(1, self.inputs + 1) if self.by_columns else np.arange(self.sizes.max() + 1)

    def load(self, sizes: np.ndarray) -> np.ndarray:
        if not self.by_columns:
            return sizes / self.inputs
        with np.errstate(divide="ignore"):
            return np.where(np.isinf(sizes), sizes, self.groups / (self.inputs + 1 - sizes))


def row_axis(task: Task, inputs: int, alphas: ArrayLike | None, highest: float) -> Axis:
    if alphas is not None:
        return Axis(np.array(pattern_counts(alphas, inputs)), inputs)
    rows = int(np.ceil(highest * inputs))
    rows = min(rows, len(task.x)) if isinstance(task, Data) else rows
    return Axis(np.unique(-(-rows * np.arange(1, _DEFAULT_LOADS + 1) // _DEFAULT_LOADS)), inputs)


def column_axis(groups: int, n: int, alphas: ArrayLike | None, features: ArrayLike | None) -> Axis:
    if alphas is not None and features is not None:
        raise ValueError("give alphas or features, not both")
    if alphas is not None:
        pattern_counts(alphas, 2**30)  # for its checks
        features = np.round(groups / np.asarray(alphas, float))
    elif features is None:
        features = np.unique(np.geomspace(1, n, _DEFAULT_LOADS).round())[::-1]
    given = np.ravel(as_numbers("features", features)).tolist()
    kept = [whole_number("the number of features kept", count, most=n) for count in given]
    if not kept:
        raise ValueError("features is empty")
    return Axis(n + 1 - np.array(kept), n, groups)
