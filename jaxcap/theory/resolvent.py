"""The resolvent G = (K + ridge + diag ν)⁻¹ of a data set's kernel K, with any bias projected out.

It is kept as H = √ν G √ν, whose entries lie between −1 and 1 at any scale of the data. The same
code runs on NumPy's arrays and on JAX's.
"""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy
from jax import lax

from jaxcap.core.norms import power_of_two
from jaxcap.numerics import linalg
from jaxcap.numerics.iterate import iterate
from jaxcap.theory._tracing import frozen
from jaxcap.theory.data_set import DataSet, eigenvalue_noise, is_kernel_like

_RIDGELESS = 1e-8  # times the mean eigenvalue: the ridge that stands for zero


class Spectrum(NamedTuple):
    """The kernel's leading eigenvalues and eigenvectors, without derivatives. The rest are zero."""

    values: Any
    vectors: Any
    features: Any  # the data set's, turned so that they are orthogonal; None for a kernel
    least_ridge: Any
    noise: Any  # eigenvalues up to this may be nothing but rounding
    penalty: Any = 1.0  # of each feature. It is 1, but may carry the ridge's derivative

    @classmethod
    def of(cls, data: DataSet) -> "Spectrum":
        return cls._of_kernel(data) if data.is_kernel else cls._of_features(data)

    @classmethod
    def _of_kernel(cls, data: DataSet) -> "Spectrum":
        kernel, xp = data.matrix, data.matrix.__array_namespace__()
        values, vectors = np.linalg.eigh(kernel) if xp is np else linalg.eigh(frozen(kernel))
        noise = eigenvalue_noise(frozen(kernel), values, data.rounding)
        # With a bias, one eigenvalue is zero by construction.
        floor = xp.maximum(_RIDGELESS * values.mean(), noise - values[int(data.fit_bias)])
        floor = xp.where(xp is np or is_kernel_like(values), floor, np.nan)
        return cls(xp.maximum(values, 0), vectors, None, floor, xp.maximum(noise, 1e-3 * floor))

    @classmethod
    def _of_features(cls, data: DataSet) -> "Spectrum":
        x, xp = data.matrix, data.matrix.__array_namespace__()
        svd: Any = functools.partial(np.linalg.svd, full_matrices=False) if xp is np else linalg.svd
        # The rank and the span come from columns of one size, so that no unit hides a column.
        eps, scales = xp.finfo(x.dtype).eps, power_of_two(xp.abs(frozen(x)).max(axis=0))
        span, sizes, axes = svd(frozen(x) / scales)
        is_real = sizes > 30 * eps * sizes[0]
        if xp is np:
            span, sizes, axes = span[:, is_real], sizes[is_real], axes[is_real]
            is_real = is_real[is_real]
        turn, roots, axes = svd((sizes * is_real)[:, None] * axes * scales)
        roots = xp.where(is_real, xp.maximum(roots, eps**2 * roots[0]), 0)
        vectors, weakest = span @ turn, xp.where(is_real, roots, np.inf).min()
        floor = xp.minimum(_RIDGELESS * xp.sum(roots**2) / len(x), 1e-4 * weakest**2)
        features = vectors * roots
        if xp is not np:
            # This term is zero, and has the derivative.
            features += (x - frozen(x)) @ (axes.T * is_real)
            # In float32 an offset can bring real directions down to the size of rounding.
            is_unclear = xp.any((sizes > 3 * eps * sizes[0]) & (sizes < 300 * eps * sizes[0]))
            floor = xp.where(is_unclear & (x.dtype == np.float32), np.nan, floor)
        return cls(roots**2, vectors, features, floor, 0.0)


def effective_ridge(spectrum: Spectrum, ridge: Any) -> Any:
    """At least the one that stands for zero. There its derivative is still that from above."""
    xp = spectrum.values.__array_namespace__()
    return ridge + frozen(xp.maximum(spectrum.least_ridge - ridge, 0))


def uniform_shift(data: DataSet, spectrum: Spectrum, size: int, ridge: Any) -> Any:
    """The ν at which a fit to all the rows has as many degrees of freedom as there are to train."""
    xp, values = spectrum.values.__array_namespace__(), spectrum.values + ridge
    rows, wanted = len(data.y), size - data.fit_bias
    zero_modes = rows - data.fit_bias - len(values)

    def halve(bounds: tuple[Any, Any]) -> tuple[Any, Any]:
        middle = (bounds[0] + bounds[1]) / 2
        nu = xp.exp(middle)
        is_low = xp.sum(values / (values + nu)) + zero_modes * ridge / (ridge + nu) > wanted
        return xp.where(is_low, middle, bounds[0]), xp.where(is_low, bounds[1], middle)

    odds = (rows - size) / wanted
    bounds = xp.log(odds * ridge), xp.log(odds * values.max())
    return xp.exp(iterate(halve, bounds, lambda _: False, 60, on_host=xp is np)[0][0])


def spread(data: DataSet, spectrum: Spectrum, ridge: Any, nu: Any) -> Any:
    """Σ u(1 − u) over the eigenvalues u of H. Without a ridge, it is about |P − rank|."""
    u, at_zero = nu / (spectrum.values + ridge + nu), nu / (ridge + nu)
    zero_modes = len(data.y) - data.fit_bias - len(u)
    return u @ (1 - u) + zero_modes * at_zero * (1 - at_zero)


class Resolvent(NamedTuple):
    """H = diag(`diagonal`) − `thin` `thin`ᵀ, or else the matrix `dense`."""

    diagonal: Any = None
    thin: Any = None
    dense: Any = None

    def __matmul__(self, columns: Any) -> Any:
        if self.dense is not None:
            return self.dense @ columns
        return self.diagonal[:, None] * columns - self.thin @ (self.thin.T @ columns)

    def main_diagonal(self) -> Any:
        if self.dense is not None:
            return self.dense.diagonal()
        return self.diagonal - (self.thin**2).sum(axis=1)

    def sum_of_squares(self) -> Any:
        if self.dense is not None:
            return (self.dense**2).sum()
        on_diagonal = self.diagonal @ (2 * self.main_diagonal() - self.diagonal)
        return on_diagonal + ((self.thin.T @ self.thin) ** 2).sum()

    def response(self, sources: Any) -> Any:
        """Solve with diag(H) − H∘H, the derivative of H's diagonal in ln ν."""
        diagonal = self.main_diagonal()
        if isinstance(self.thin, np.ndarray) and is_tall(*self.thin.shape):
            return np.transpose([self._by_products(diagonal, each) for each in sources.T])
        off = self.thin @ self.thin.T if self.dense is None else self.dense
        return solve(_with_diagonal(-(off**2), diagonal * (1 - diagonal)), sources)

    def _by_products(self, diagonal: np.ndarray, source: np.ndarray) -> np.ndarray:
        """By conjugate gradients, which need no rows × rows matrix."""
        thin, scales = self.thin, np.sqrt(diagonal * (1 - diagonal))
        own = 1 + (np.vecdot(thin, thin) / scales) ** 2

        def times(vector: np.ndarray) -> np.ndarray:
            inner = (thin.T * (vector / scales)) @ thin
            return own * vector - np.vecdot(thin @ inner, thin) / scales

        matrix = scipy.sparse.linalg.LinearOperator((len(thin),) * 2, times, dtype=float)
        found, has_failed = scipy.sparse.linalg.cg(matrix, source / scales, rtol=1e-5, maxiter=200)
        return found / scales * (np.nan if has_failed else 1)


def is_tall(rows: int, columns: int) -> bool:
    """Whether some twenty products with the features cost less than a rows × rows factorisation."""
    return rows > max(16 * columns, 1000)


def uniform_resolvent(data: DataSet, spectrum: Spectrum, ridge: Any, nu: Any) -> Resolvent:
    """For one ν, from the eigenvectors. It is quick, but has no derivative."""
    xp, rows, shift = data.y.__array_namespace__(), len(data.y), ridge + nu
    thin = spectrum.vectors * xp.sqrt(spectrum.values / (spectrum.values + shift))
    if data.fit_bias:
        thin = xp.column_stack([thin, xp.full(rows, rows**-0.5)])
    return Resolvent(xp.full(rows, nu / shift), thin * xp.sqrt(nu / shift))


def resolvent(data: DataSet, spectrum: Spectrum, ridge: Any, nu: Any) -> Resolvent:
    """For one ν for each row, by a Cholesky factorisation, which has derivatives."""
    xp, rows, shift = data.y.__array_namespace__(), len(data.y), ridge + nu
    if spectrum.features is not None:
        # Woodbury's identity. The bias is one more feature, with no penalty.
        x = spectrum.features
        penalties = spectrum.penalty * xp.ones(x.shape[1], x.dtype)
        if data.fit_bias:
            x, penalties = xp.column_stack([x, xp.ones(rows, x.dtype)]), xp.pad(penalties, (0, 1))
        x = x / xp.sqrt(shift)[:, None]
        thin = _whitened(x.T @ x + xp.diag(penalties), x.T).T
        return Resolvent(nu / shift, thin * xp.sqrt(nu / shift)[:, None])
    kernel, weights = data.matrix, 1 / xp.sqrt(nu)
    if data.fit_bias:  # it absorbs any constant, and this one keeps the matrix well conditioned
        kernel = kernel + spectrum.values.mean() / rows
    kernel = kernel * weights[:, None] * weights
    dense = _inverse(_with_diagonal(kernel, kernel.diagonal() + shift / nu))
    if data.fit_bias:
        along = dense @ weights
        dense -= xp.outer(along, along / (weights @ along))
    return Resolvent(dense=dense)


def solve(matrix: Any, columns: Any) -> Any:
    """For a positive definite matrix, which a NumPy call overwrites."""
    if isinstance(matrix, np.ndarray):
        return scipy.linalg.cho_solve((_cholesky(matrix), True), columns, check_finite=False)
    return lax.custom_linear_solve(
        lambda each: matrix @ each,
        columns,
        lambda _, each: linalg.cholesky_solve(frozen(matrix), each),
        symmetric=True,
    )


def _cholesky(matrix: np.ndarray) -> np.ndarray:
    """The lower factor, in place of the matrix; NaN if there is none."""
    potrf = scipy.linalg.get_lapack_funcs("potrf", [matrix])
    factor, failed_at = potrf(matrix.T, lower=True, overwrite_a=True)
    return factor * np.nan if failed_at else factor


def _inverse(matrix: Any) -> Any:
    if not isinstance(matrix, np.ndarray):
        return solve(matrix, jax.numpy.eye(len(matrix)))
    potri = scipy.linalg.get_lapack_funcs("potri", [matrix])
    lower, _ = potri(_cholesky(matrix), lower=True, overwrite_c=True)
    return _with_diagonal(np.add(lower, lower.T, order="C"), lower.diagonal())


def _whitened(matrix: Any, rows: Any) -> Any:
    """L⁻¹ rows, where L Lᵀ = matrix."""
    if isinstance(matrix, np.ndarray):
        return scipy.linalg.solve_triangular(
            _cholesky(matrix), rows, lower=True, check_finite=False
        )
    # Any root will do. With the factor held fixed, the series of (1 + E)^(−1/2) gives derivatives.
    fixed = linalg.inverse_cholesky(frozen(matrix))
    change = fixed @ (matrix - frozen(matrix)) @ fixed.T
    return (fixed - change @ fixed / 2 + 3 * (change @ change) @ fixed / 8) @ rows


def _with_diagonal(matrix: Any, diagonal: Any) -> Any:
    """A NumPy matrix is changed in place."""
    if isinstance(matrix, np.ndarray):
        np.fill_diagonal(matrix, diagonal)
        return matrix
    return jax.numpy.fill_diagonal(matrix, diagonal, inplace=False)
