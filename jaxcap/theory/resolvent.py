"""The resolvent G = (K + ridge + diag ν)⁻¹ of a data set's kernel K, with any bias projected out.

It is kept as H = √ν G √ν, whose entries lie between −1 and 1 at any scale of the data. The same
code runs on NumPy's arrays and on JAX's.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
import scipy
from jax import lax

from jaxcap.numerics import linalg
from jaxcap.theory.data_set import DataSet, frozen

_RIDGELESS = 1e-8  # times the mean eigenvalue: the ridge that stands for zero


class Spectrum(NamedTuple):
    """The kernel's leading eigenvalues and eigenvectors, without derivatives. The rest are zero."""

    values: Any
    vectors: Any
    features: Any  # the data set's, turned so that they are orthogonal; None for a kernel
    least_ridge: Any

    @classmethod
    def of(cls, data: DataSet) -> "Spectrum":
        return cls._of_kernel(data) if data.is_kernel else cls._of_features(data)

    @classmethod
    def _of_kernel(cls, data: DataSet) -> "Spectrum":
        kernel, xp = data.matrix, data.matrix.__array_namespace__()
        values, vectors = np.linalg.eigh(kernel) if xp is np else linalg.eigh(frozen(kernel))
        noise = 30 * data.rounding * values[-1]
        if xp is np and values[0] < -max(noise, 1e-6 * values[-1]):
            raise ValueError(
                f"the kernel has the negative eigenvalue {values[0]:.3g}, so it is no matrix of "
                "inner products; is it one of distances?"
            )
        # With a bias, one eigenvalue is zero by construction.
        least = values[int(data.fit_bias)]
        floor = xp.maximum(_RIDGELESS * values.mean(), xp.maximum(noise - least, -30 * least))
        return cls(xp.maximum(values, 0), vectors, None, floor)

    @classmethod
    def _of_features(cls, data: DataSet) -> "Spectrum":
        x, xp = data.matrix, data.matrix.__array_namespace__()
        vectors, roots, axes = np.linalg.svd(x, False) if xp is np else linalg.svd(frozen(x))
        is_real = roots > 30 * xp.finfo(x.dtype).eps * roots[0]
        values = xp.where(is_real, roots**2, 0)
        # A column in small units must not be taken for zero.
        weakest = xp.where(is_real, values, np.inf).min()
        floor = xp.minimum(_RIDGELESS * values.sum() / len(x), 1e-4 * weakest)
        return cls(values, vectors, x @ (axes.T * is_real), floor)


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

    def stiffness(self) -> Any:
        """diag(H) − H∘H, the derivative of H's diagonal in ln ν. It is positive definite."""
        diagonal = self.main_diagonal()
        off = self.thin @ self.thin.T if self.dense is None else self.dense
        return _with_diagonal(-(off**2), diagonal * (1 - diagonal))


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
        penalties = xp.ones(x.shape[1])
        if data.fit_bias:
            x, penalties = xp.column_stack([x, xp.ones(rows)]), xp.append(penalties, 0)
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
    factor, failed_at = scipy.linalg.lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
    return factor * np.nan if failed_at else factor


def _inverse(matrix: Any) -> Any:
    if not isinstance(matrix, np.ndarray):
        return solve(matrix, jax.numpy.eye(len(matrix)))
    lower, _ = scipy.linalg.lapack.dpotri(_cholesky(matrix), lower=True, overwrite_c=True)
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
