"""What a capacity curve asks of each of its pattern sets."""

import numpy as np

from jaxcap.core.task import Task
from jaxcap.core.types import Count, Scalar, pytree, static


@pytree
class Question:
    """Sets get harder with their size: the rows taken or, `by_columns`, n + 1 less the columns."""

    task: Task
    kappa: Scalar
    signs: np.ndarray | None
    max_steps: Count | None
    n: int = static()
    p: int = static()
    unit: str = static("perceptron")
    fit_bias: bool = static(False)
    by_columns: bool = static(False)
    is_binary: bool = static(False)

    def likely_size(self) -> Scalar:
        """Roughly Gardner's capacity for random labels."""
        constrained = 0 if self.signs is None else abs(self.signs).sum()
        return (2 * (self.n + self.fit_bias) - constrained) / (1 + self.kappa) ** 2
