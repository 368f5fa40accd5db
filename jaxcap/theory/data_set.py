"""A user's regression data, checked and centred, as features or as a kernel matrix.

Its arrays are NumPy's in float64, so that an offset is taken out before JAX rounds anything. Only
what is traced is JAX's, and there NaN stands for what a plain call refuses.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy

from jaxcap.compiling import memory
from jaxcap.core.checks import choice, flag, nan_unless, positive, real, whole_number
from jaxcap.core.data import as_array, as_matrix, as_numbers, check_finite, check_same_order
from jaxcap.core.labels import as_categories, as_two_classes
from jaxcap.core.tables import nan_if_blurred, without_last_bits, without_rounding
from jaxcap.core.types import ArrayLike, is_narrow, is_traced
from jaxcap.theory._tracing import frozen

_KERNELS = dict.fromkeys(["linear", "rbf", "precomputed"])
_KERNEL_COPIES = 7  # the most that an eigendecomposition or a prediction holds at once
_FEATURE_COPIES = 6
# Rounding a kernel to a few decimals gives it negative eigenvalues, up to this part of their mean.
_MOST_NEGATIVE = 0.1


class DataSet(NamedTuple):
    """With a bias, `matrix` and `y` are centred, which changes no prediction's error."""

    matrix: Any
    y: Any  # (rows, targets)
    is_kernel: bool
    fit_bias: bool
    rounding: Any  # the relative precision of `matrix`
    labels: Any  # for a target of two values, each row's less the midpoint; otherwise None

    @classmethod
    def checked(
        cls, x: ArrayLike, y: ArrayLike, kernel: str, gamma: Any, fit_bias: bool
    ) -> "DataSet":
        choice("kernel", kernel, _KERNELS)
        if gamma is not None and kernel != "rbf":
            raise ValueError(f'gamma is the width of kernel="rbf", and not of {kernel!r}')
        check_same_order(x=x, y=y)
        given, fit_bias = as_matrix("x", x), flag("fit_bias", fit_bias)
        rows, is_kernel = len(given), kernel != "linear"
        size = _KERNEL_COPIES * rows**2 if is_kernel else _FEATURE_COPIES * given.size
        what = f"{'a kernel' if is_kernel else 'a table'} of {rows:,} rows needs"
        memory.check(8.0 * size, what, "use fewer rows", on_host=not is_traced(given))
        check_finite("x", given)
        matrix, targets = _as_floats("x", given), _as_floats("y", as_targets(y, rows))
        labels = _as_labels(targets)
        is_rounded = is_narrow(given) and kernel != "rbf"
        rounding: Any = float(jnp.finfo(given.dtype if is_rounded else matrix.dtype).eps)
        if kernel != "precomputed" and not is_traced(matrix):
            clean = without_rounding if kernel == "linear" else without_last_bits
            matrix = clean(matrix, given.dtype)
        if kernel == "precomputed":
            matrix = _symmetric(matrix, rounding)
        elif kernel == "rbf":
            matrix, rounding = _rbf(matrix, gamma)
        if fit_bias:
            uncentred, matrix, targets = matrix, _centred(matrix), _centred(targets)
            if is_kernel:
                matrix = _centred(matrix.T)
                # Centring shrinks the entries, but not their rounding errors.
                rounding *= frozen(abs(uncentred).max() / (abs(matrix).max() + 1e-30)).clip(1)
        if is_traced(matrix):
            matrix = nan_unless(matrix.any(), matrix)
        elif not matrix.any():
            raise ValueError(
                f"x is {'constant' if fit_bias else 'zero'}, so nothing can be learned"
            )
        elif kernel == "precomputed":
            _check_inner_products(matrix)
        return cls(matrix, targets, is_kernel, fit_bias, rounding, labels)

    def checked_size(self, name: str, size: Any) -> int:
        """Rounded, so that sizes may come from `np.geomspace`."""
        rows, size = len(self.y), whole_number(name, round(real(name, size)))
        if size >= rows:
            raise ValueError(
                f"training on {size} rows leaves none of the {rows} to test on, and a curve cannot "
                f"be trusted beyond the data; {name} may be at most {rows - 1}"
            )
        if size <= self.fit_bias:
            raise ValueError(f"the bias takes up one row, so {name} must be at least 2")
        return size


def eigenvalue_noise(kernel: Any, values: Any, rounding: Any) -> Any:
    """Given a kernel's eigenvalues in rising order, the size up to which they may be rounding."""
    xp = values.__array_namespace__()
    of_entries = 4 * rounding * len(kernel) ** 0.5 * xp.abs(kernel.diagonal()).max()
    return xp.maximum(of_entries + 30 * xp.finfo(values.dtype).eps * values[-1], -10 * values[0])


def is_kernel_like(values: Any) -> Any:
    """The test of `_check_inner_products`, from eigenvalues in rising order."""
    return values[0] > -_MOST_NEGATIVE * values.mean()


def _check_inner_products(kernel: np.ndarray) -> None:
    shifted = kernel + _MOST_NEGATIVE * kernel.diagonal().mean() * np.eye(len(kernel))
    if scipy.linalg.lapack.dpotrf(shifted.T, overwrite_a=True)[1]:
        raise ValueError(
            "the kernel has a large negative eigenvalue, so it is no matrix of inner products; is "
            "it one of distances, or rounded to too few digits?"
        )


def _as_floats(name: str, table: Any) -> Any:
    if is_traced(table):
        return nan_if_blurred(table.astype(float))
    table = np.asarray(table, float)
    if (size := np.abs(table).max()) and not 1e-60 < size < 1e60:
        raise ValueError(
            f"{name} is of the size {size:.0e}, whose powers are out of range; rescale it"
        )
    return table


def _as_labels(targets: Any) -> np.ndarray | None:
    if is_traced(targets) or targets.shape[1] > 1:
        return None
    values = np.union1d(targets, [-1, 1] if np.all(np.abs(targets) == 1) else [])
    return targets[:, 0] - values.mean() if len(values) == 2 else None


def as_targets(y: Any, rows: int) -> Any:
    """Numbers stay as they are. Booleans or two names become ±1."""
    cells = as_array("y", y)
    is_column = not is_traced(cells) and cells.shape in ((rows,), (rows, 1))
    if is_column and (cells.dtype == bool or isinstance(cells.ravel()[0], str | bool)):
        if (count := len(as_categories("y", y, rows)[0])) > 2:
            raise ValueError(
                f"y must hold numbers or two labels, but has {count} names; give each a column, "
                "as pandas.get_dummies does"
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


def _symmetric(kernel: Any, rounding: float) -> Any:
    if kernel.shape != kernel.T.shape:
        raise ValueError(f"a precomputed kernel must be square, not of shape {kernel.shape}")
    is_symmetric = abs(kernel - kernel.T).max() <= rounding**0.5 * abs(kernel).max()
    if is_traced(kernel):
        return nan_unless(is_symmetric, kernel)
    if not is_symmetric:
        raise ValueError("a precomputed kernel must be symmetric")
    return kernel


def _rbf(x: Any, gamma: Any) -> tuple[Any, Any]:
    """The kernel, and the relative precision of its entries."""
    xp, x = x.__array_namespace__(), _centred(x)
    squares = xp.sum(x**2, axis=1)
    if gamma is None:
        gamma = 1 / xp.maximum(squares.mean(), xp.finfo(x.dtype).tiny)
    exponents = positive("gamma", gamma) * (2 * (x @ x.T) - squares[:, None] - squares)
    lost = frozen(gamma * squares.mean()) if is_traced(x) else 0  # by that subtraction
    kernel = exponents.__array_namespace__().exp(exponents)
    return kernel, jnp.finfo(kernel.dtype).eps * (1 + lost)
