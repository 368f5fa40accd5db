"""A task made from the user's own patterns."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.core.checks import choice
from jaxcap.core.fit import Fit
from jaxcap.core.random import signs
from jaxcap.core.tables import as_categories, as_table, as_two_classes
from jaxcap.core.task import Draw, Sample, Task, static


def from_data(
    x: Any,
    y: Any = None,
    *,
    labels: str | None = None,
    groups: Any = None,
    subsample_columns: bool = False,
) -> Task:
    """Real patterns: each trial takes the rows of `x` in a new random order, without repeats.

    Args:
        x: a list, array or data frame of shape (rows, columns). It is used as it is, unscaled.
        y: any two labels, the larger being +1.
        labels: "true" (the default with `y`), "shuffled" (`y` dealt out anew in each trial) or
            "random" (fair coins; the default without `y`).
        groups: a name for each row. All rows of a group then share one random label, and
            `capacity_curve` runs over the number of columns kept: the manifold capacity.
        subsample_columns: let a sweep's `n` be less than the number of columns. Each trial then
            keeps a random choice of them.

    With true labels or groups, a sweep's `generalization_error` is the error on all the rows that
    a fit was not trained on; NaN if there are none.

    >>> task = jaxcap.tasks.from_data([[0, 1], [1, 1], [2, 1]], ["no", "no", "yes"])
    >>> x, y, _ = task.sample(jax.random.key(0), n=2, p=3)
    >>> x[y > 0]
    Array([[2., 1.]], dtype=float32)
    """
    table = as_table(x)
    labels = ("random" if y is None else "true") if labels is None else labels
    if choice("labels", labels, {"true": True, "shuffled": True, "random": False}) and y is None:
        raise ValueError(f"labels={labels!r} needs y")
    if groups is not None and labels != "random":
        raise ValueError("groups get random labels, so leave y out")
    classes = None if labels == "random" else as_two_classes(y, len(table))
    members = None if groups is None else as_categories("groups", groups, len(table))[1]
    return Data(table, classes, members, labels, bool(subsample_columns))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Data(Task):
    x: np.ndarray
    y: np.ndarray | None
    groups: np.ndarray | None
    labels: str = static()
    subsample_columns: bool = static()

    def _draw(self, key: Array, n: int, p: int, dtype: Any) -> Draw:
        row_key, label_key, column_key = jax.random.split(key, 3)
        rows, columns = self.x.shape
        x, order = jnp.asarray(self.x, dtype), jax.random.permutation(row_key, rows)
        if self.subsample_columns:
            x = x[:, jax.random.permutation(column_key, columns)[:n]]
        y = signs(label_key, (rows,), dtype) if self.y is None else jnp.asarray(self.y, dtype)
        if self.groups is not None:
            y = y[self.groups]
        if self.labels == "shuffled":
            y = jax.random.permutation(label_key, y)
        x, y = x[order], y[order]

        def held_out_error(fit: Fit, trained: Array) -> Array:
            is_wrong = ~(y * fit.activation(x) > 0)
            return jnp.mean(is_wrong, where=jnp.arange(rows) >= trained, dtype=dtype)

        can_generalize = self.labels == "true" or self.groups is not None
        return Draw(Sample(x[:p], y[:p]), held_out_error if can_generalize else None)

    def _own_n(self) -> int:
        return self.x.shape[1]

    def _elements(self) -> int:
        return 2 * self.x.size

    def _check_size(self, n: int, p: int) -> None:
        rows, columns = self.x.shape
        if n > columns:
            raise ValueError(f"n is {n}, but the data has only {columns} columns")
        if n < columns and not self.subsample_columns:
            raise ValueError(
                f"n is {n}, but the data has {columns} columns; leave n out to use them all, or "
                "pass subsample_columns=True to from_data"
            )
        if p > rows:
            raise ValueError(f"the largest load needs {p} rows, but the data has only {rows}")

    def _settings(self) -> dict[str, Any]:
        return {"name": "from_data", **vars(self)}
