"""A user's regression data, checked and centred, as features or as a kernel matrix.

Its arrays are NumPy's in float64, or JAX's if anything is traced.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcap.compiling import memory
from jaxcap.core.checks import (
    as_matrix,
    as_numbers,
    check_finite,
    choice,
    flag,
    is_narrow,
    is_traced,
    positive,
    whole_number,
)
from jaxcap.core.tables import as_categories, as_two_classes, check_same_order, without_rounding
from jaxcap.core.types import ArrayLike

_KERNELS = dict.fromkeys(["linear", "rbf", "precomputed"])
_KERNEL_COPIES = 7  # the most that an eigendecomposition or a prediction holds at once
_FEATURE_COPIES = 6


class DataSet(NamedTuple):
    """With a bias, `matrix` and `y` are centred, which changes no prediction's error."""

    matrix: Any
    y: Any  # (rows, targets)
    is_kernel: bool
    fit_bias: bool
    rounding: Any  # the relative precision of `matrix`
    labels: Any  # the targets, if they are ±1; otherwise None

    @classmethod
    def checked(
        cls, x: ArrayLike, y: ArrayLike, kernel: str, gamma: Any, fit_bias: bool, xp: Any = np
    ) -> "DataSet":
        choice("kernel", kernel, _KERNELS)
        if gamma is not None and kernel != "rbf":
            raise ValueError(f'gamma is the width of kernel="rbf", and not of {kernel!r}')
        check_same_order(x=x, y=y)
        given, fit_bias = as_matrix("x", x), flag("fit_bias", fit_bias)
        rows, is_kernel = len(given), kernel != "linear"
        size = _KERNEL_COPIES * rows**2 if is_kernel else _FEATURE_COPIES * given.size
        what = f"{'a kernel' if is_kernel else 'a table'} of {rows:,} rows needs"
        memory.check(8.0 * size, what, "use fewer rows", on_host=xp is np)
        check_finite("x", given)
        matrix = xp.asarray(given, float)
        targets = xp.asarray(_as_targets(y, rows), float)
        is_rounded = is_narrow(given) and kernel != "rbf"
        rounding: Any = float(jnp.finfo(given.dtype if is_rounded else matrix.dtype).eps)
        if kernel == "precomputed":
            _check_symmetric(matrix, rounding)
        elif kernel == "rbf":
            matrix = _rbf(matrix, gamma)
        elif xp is np:
            matrix = without_rounding(matrix, given.dtype)
        is_signs = targets.shape[1] == 1 and xp is np and np.all(np.abs(targets) == 1)
        labels = targets[:, 0] if is_signs else None
        if fit_bias:
            uncentred, matrix, targets = matrix, _centred(matrix), _centred(targets)
            if is_kernel:
                matrix = _centred(matrix.T)
                # Centring shrinks the entries, but not their rounding errors.
                rounding *= xp.maximum(frozen(uncentred.max() / (matrix.max() + 1e-30)), 1)
        if not is_traced(matrix) and not matrix.any():
            raise ValueError(
                f"x is {'constant' if fit_bias else 'zero'}, so nothing can be learned"
            )
        return cls(matrix, targets, is_kernel, fit_bias, rounding, labels)

    def checked_size(self, name: str, size: Any) -> int:
        rows, size = len(self.y), whole_number(name, size)
        if size >= rows:
            raise ValueError(
                f"training on {size} rows leaves none of the {rows} to test on, and a curve cannot "
                f"be trusted beyond the data; {name} may be at most {rows - 1}"
            )
        if size <= self.fit_bias:
            raise ValueError(f"the bias takes up one row, so {name} must be at least 2")
        return size


def frozen(values: Any) -> Any:
    """Without derivatives."""
    return jax.tree.map(
        lambda a: jax.lax.stop_gradient(a) if isinstance(a, jax.Array) else a, values
    )


def _as_targets(y: Any, rows: int) -> Any:
    """Numbers stay as they are. Booleans or two names become ±1."""
    if not is_traced(y) and np.shape(y) in ((rows,), (rows, 1)):
        values = np.asarray(y).ravel()
        if values.dtype.kind in "bUS" or (rows and isinstance(values[0], str | bool)):
            if (count := len(as_categories("y", y, rows)[0])) > 2:
                raise ValueError(
                    f"y must hold numbers or two labels, but has {count} names; give each a "
                    "column, as pandas.get_dummies does"
                )
            return as_two_classes(y, rows)[:, None]
    targets = as_numbers("y", y)
    if targets.ndim not in (1, 2) or len(targets) != rows or not targets.size:
        raise ValueError(f"y must have shape ({rows},) or ({rows}, targets), not {targets.shape}")
    check_finite("y", targets)
    return targets.reshape(rows, -1)


def _centred(columns: Any) -> Any:
    shifted = columns - columns[0]  # which leaves a constant column exactly zero
    return shifted - shifted.mean(axis=0)


def _check_symmetric(kernel: Any, rounding: float) -> None:
    if kernel.shape != kernel.T.shape:
        raise ValueError(f"a precomputed kernel must be square, not of shape {kernel.shape}")
    if not is_traced(kernel) and abs(kernel - kernel.T).max() > rounding**0.5 * abs(kernel).max():
        raise ValueError("a precomputed kernel must be symmetric")


def _rbf(x: Any, gamma: Any) -> Any:
    xp, x = x.__array_namespace__(), _centred(x)
    squares = xp.sum(x**2, axis=1)
    if gamma is None:
        gamma = 1 / xp.maximum(squares.mean(), xp.finfo(x.dtype).tiny)
    return xp.exp(positive("gamma", gamma) * (2 * (x @ x.T) - squares[:, None] - squares))
