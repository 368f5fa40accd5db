"""Tasks of fixed rows: the user's own, and the truth tables of Boolean functions."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxcap.core.checks import choice, flag, whole_number
from jaxcap.core.data import as_real_targets, as_table, check_same_order
from jaxcap.core.fit import Fit
from jaxcap.core.groups import Groups, as_groups
from jaxcap.core.labels import as_two_classes
from jaxcap.core.random import normal, signs
from jaxcap.core.task import IS_REAL, Draw, Sample, Task, squared_error
from jaxcap.core.types import ArrayLike, Count, pytree, static

_NEEDS_Y = {"true": True, "shuffled": True, "random": False, "balanced": False}


def from_data(
    x: ArrayLike,
    y: ArrayLike | None = None,
    *,
    labels: str | None = None,
    groups: Groups = None,
    subsample_columns: bool = False,
    project: bool = False,
    targets: str = "labels",
) -> Task:
    """A task from your own data. Each trial takes the rows of `x` in a new random order.

    No row is repeated within a trial.

    With true labels or groups, a sweep's `generalization_error` is the error on all the rows that
    a fit was not trained on; NaN if there are none. With real targets that is its `test_mse`.

    Args:
        x: a list, array or data frame of shape (rows, columns). It is used as it is, unscaled.
        y: any two labels, the larger being +1, or else one real target for each row.
        labels: "true" (the default with `y`), "shuffled" (`y` permuted in each trial),
            "random" (independent, equally likely labels; the default without `y`) or "balanced" (+1
            for a random half).
        groups: as in `manifolds.capacity`. All rows of a group then share one random or balanced
            label, and `capacity_curve` runs over the number of features, in groups per feature.
        subsample_columns: let a sweep's `n` be less than the number of columns. Each trial then
            keeps a random choice of them.
        project: give each trial `n` random projections of the rows in place of their columns, on
            Gaussian directions of mean square length 1. With `groups`, balanced labels and a
            bias, `capacity_curve` then simulates the manifold capacity.
        targets: "labels", or "real" for a regression with `rules.least_squares`.

    Returns:
        A task for `sweep` and `capacity_curve`.

    >>> task = jaxcap.tasks.from_data([[0, 1], [1, 1], [2, 1]], ["no", "no", "yes"])
    >>> x, y, _ = task.sample(jax.random.key(0), n=2, p=3)
    >>> x[y > 0]
    Array([[2., 1.]], dtype=float32)
    """
    check_same_order(x=x, y=y, groups=groups)
    table = as_table(x)
    labels = ("random" if y is None else "true") if labels is None else labels
    needs_y = choice("labels", labels, _NEEDS_Y)
    if needs_y and y is None:
        raise ValueError(f"labels={labels!r} needs y")
    if needs_y and groups is not None:
        raise ValueError("groups get random labels, so leave y out")
    is_real = choice("kind of targets", targets, IS_REAL)
    if is_real and not needs_y:
        raise ValueError('targets="real" needs y, with labels "true" or "shuffled"')
    subsample_columns = flag("subsample_columns", subsample_columns)
    project = flag("project", project)
    if project and subsample_columns:
        raise ValueError("give project=True or subsample_columns=True, not both")
    values = None
    if needs_y:
        values = np.array((as_real_targets if is_real else as_two_classes)(y, len(table)))
    members = None if groups is None else as_groups(groups, len(table))[1]
    return Data(table, values, members, labels, subsample_columns, project, is_real)


def balanced_signs(key: Array, size: int, count: Count, dtype: DTypeLike) -> Array:
    """±1, with +1 for a random half of the first `count`. If `count` is odd, one sign is random."""
    order_key, odd_key = jax.random.split(key)
    scores = jax.random.uniform(order_key, (size,), jnp.float32)
    ranks = jnp.where(jnp.arange(size) < count, scores, jnp.inf).argsort().argsort()
    return jnp.where(ranks < count // 2, 1, -1).astype(dtype) * signs(odd_key, (1,), dtype)


@pytree
class Data(Task):
    """A task of fixed rows `x`, with their ±1 labels or real targets `y` if it has any.

    >>> jaxcap.tasks.xor().x.shape
    (4, 2)
    """

    x: np.ndarray
    y: np.ndarray | None
    groups: np.ndarray | None
    labels: str = static()
    subsample_columns: bool = static()
    project: bool = static(False)
    is_real: bool = static(False)

    def _draw(self, key: Array, n: int, p: int, dtype: DTypeLike) -> Draw:
        row_key, label_key, column_key = jax.random.split(key, 3)
        rows = len(self.x)
        order = jax.random.permutation(row_key, rows)
        x, y = self._features(column_key, n, dtype)[order], self._labels(label_key, dtype)[order]

        def held_out_error(fit: Fit, trained: Array) -> Array:
            is_fresh = jnp.arange(rows) >= trained
            if self.is_real:
                return squared_error(fit, x, y, is_fresh)
            return jnp.mean(~(y * fit.activation(x) > 0), where=is_fresh, dtype=dtype)

        can_generalize = self.labels == "true" or self.groups is not None
        test = held_out_error if can_generalize else None
        return Draw(Sample(x[:p], y[:p]), test, is_real=self.is_real)

    def _has_real_targets(self) -> bool:
        return self.is_real

    def _features(self, key: Array, n: int, dtype: DTypeLike) -> Array:
        """A smaller `n` gives the first columns of a larger one."""
        x, columns = jnp.asarray(self.x, dtype), self.x.shape[1]
        if self.project:
            return x @ normal(key, (n, columns), dtype).T / columns**0.5
        return x[:, jax.random.permutation(key, columns)[:n]] if self.subsample_columns else x

    def _labels(self, key: Array, dtype: DTypeLike) -> Array:
        rows = len(self.x)
        if self.y is not None:
            y = jnp.asarray(self.y, dtype)
            return jax.random.permutation(key, y) if self.labels == "shuffled" else y
        groups = jnp.arange(rows) if self.groups is None else self.groups
        if self.labels == "balanced":
            return balanced_signs(key, rows, jnp.max(groups) + 1, dtype)[groups]
        return signs(key, (rows,), dtype)[groups]

    def _own_n(self) -> int:
        return self.x.shape[1]

    def _check_size(self, n: int, p: int) -> None:
        rows, columns = self.x.shape
        if n > columns:
            raise ValueError(f"n is {n}, but the data has only {columns} columns")
        if n < columns and not (self.subsample_columns or self.project):
            raise ValueError(
                f"n is {n}, but the data has {columns} columns; leave n out to use them all, or "
                "pass subsample_columns=True or project=True to from_data"
            )
        if p > rows:
            raise ValueError(f"the largest load needs {p} rows, but the data has only {rows}")

    def _rows_near(self, needed: int, wanted: int) -> int:
        return min(wanted, len(self.x))

    def _options(self) -> dict[str, Any]:
        options = dict(vars(self))
        if options.pop("is_real"):
            options["targets"] = "real"
        return options

    def _maker(self) -> Callable[..., Task]:
        return from_data


_MOST_BITS = 20


def _truth_table(bits: int, function: Callable[[np.ndarray], np.ndarray]) -> Data:
    bits = whole_number("the number of inputs", bits, most=_MOST_BITS)
    x = (np.arange(2**bits)[:, None] >> np.arange(bits)[::-1]) & 1
    return Data(x.astype(float), as_two_classes(function(x), len(x)), None, "true", False)


def xor() -> Data:
    """XOR: the label is +1 where exactly one of two bits is set.

    Returns:
        A task whose `x` and `y` are the truth table.

    >>> jaxcap.tasks.xor().y
    array([-1.,  1.,  1., -1.])
    """
    return parity(2)


def parity(n: int) -> Data:
    """Parity: the label is +1 where an odd number of the `n` bits is set.

    With three or more bits, no hyper-ridge stores it.

    Args:
        n: the number of bits, at most 20.

    Returns:
        A task whose `x` and `y` are the truth table.

    >>> jaxcap.tasks.parity(3).x.shape
    (8, 3)

    References:
        Minsky and Papert, Perceptrons (1969).
    """
    return _truth_table(n, lambda x: x.sum(axis=1) % 2)


def count(n: int, m: int) -> Data:
    """COUNT(m): +1 where exactly `m` of the `n` bits are set.

    Args:
        n: the number of bits, at most 20.
        m: how many of them must be set.

    Returns:
        A task whose `x` and `y` are the truth table.

    >>> int((jaxcap.tasks.count(5, 2).y > 0).sum())
    10

    References:
        Flake, The Capacity of a Bump.
    """
    return _truth_table(n, lambda x: x.sum(axis=1) == whole_number("m", m, least=0, most=n))


def symmetry(n: int) -> Data:
    """SYMMETRY: +1 where the `n` bits read the same backwards.

    Args:
        n: the number of bits, at most 20.

    Returns:
        A task whose `x` and `y` are the truth table.

    >>> int((jaxcap.tasks.symmetry(6).y > 0).sum())
    8

    References:
        Flake, The Capacity of a Bump.
    """
    return _truth_table(n, lambda x: np.all(x == x[:, ::-1], axis=1))


def negate(n: int, output: int = 0) -> Data:
    """One `output` of NEGATE, which flips `n` data bits when a control bit, input 0, is set.

    The whole function takes one unit per output.

    Args:
        n: the number of data bits, at most 19.
        output: which data bit's output, counted from 0.

    Returns:
        A task whose `x` and `y` are the truth table.

    >>> jaxcap.tasks.negate(2, output=1).y
    array([-1.,  1., -1.,  1.,  1., -1.,  1., -1.])

    References:
        Flake, The Capacity of a Bump.
    """
    n = whole_number("n", n, most=_MOST_BITS - 1)
    output = whole_number("output", output, least=0, most=n - 1)
    return _truth_table(n + 1, lambda x: x[:, 0] ^ x[:, 1 + output])
