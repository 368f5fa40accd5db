"""The held-out error of ridge regression on a given data set, predicted without resampling.

Training on a random fraction f of the rows acts like training on all of them with a further ridge
ν. The spectral prediction gives all rows one ν, and the row-wise prediction gives each its own.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcap.compiling import memory
from jaxcap.compiling.programs import call
from jaxcap.core.checks import choice, flat_list, nan_unless, non_negative, warn
from jaxcap.core.data import as_array
from jaxcap.core.precision import epsilon, standard_arithmetic
from jaxcap.core.types import ArrayLike, Scalar, is_float, is_traced
from jaxcap.numerics.iterate import differentiated_as, iterate
from jaxcap.theory._tools import result
from jaxcap.theory._tracing import frozen
from jaxcap.theory.data_set import DataSet
from jaxcap.theory.resolvent import (
    Resolvent,
    Spectrum,
    effective_ridge,
    is_tall,
    resolvent,
    spread,
    uniform_resolvent,
    uniform_shift,
)

# The conditions under which a prediction of the held-out error is known to fail.
#
# The thresholds come from comparing predictions with measured curves.

# Under these the prediction can be wrong by any factor. Each has its remedy.
FATAL = {
    "nearly singular kernel": "the kernel is too nearly singular for this ridge; pass a larger one",
    "repeated rows": "x has repeated rows, which the prediction cannot allow for; drop the repeats",
}


def caveats(
    data: DataSet, spectrum: Spectrum, size: int, ridge: Any, method: str
) -> dict[str, Any]:
    """Whether each holds at this size."""
    is_raised, ridge = ridge < spectrum.least_ridge, effective_ridge(spectrum, ridge)
    is_swamped = (spectrum.values > spectrum.noise) & (spectrum.values < 100 * ridge)
    nu, fraction = uniform_shift(data, spectrum, size, ridge), size / len(data.y)
    distance_to_peak = spread(data, spectrum, ridge, nu) / (1 - fraction)
    matrix = uniform_resolvent(data, spectrum, ridge, nu)
    # One less each row's leverage, over its mean.
    slack = matrix.main_diagonal() / (1 - fraction)
    is_uneven = (slack.std() > min(fraction / 4, 0.1)) | (slack.min() < 0.25)
    # The eigenvectors that are only rounding would tell repeats apart. A bias has the last column.
    xp = spectrum.values.__array_namespace__()
    is_real = xp.append(spectrum.values > spectrum.noise, xp.ones(int(data.fit_bias), bool))
    coupling = _coupling_of_repeats(matrix.thin * is_real, nu / (ridge + nu))
    return {
        "small training set": fraction < 1 / 5,
        # The prediction is low by about one over that distance.
        "interpolation peak": distance_to_peak < min(20, size / 2),
        "nearly singular kernel": is_raised & is_swamped.any() & (nu < 1e3 * ridge),
        "rare features": slack.min() < 0.01,
        "repeated rows": coupling > 0.2 * fraction * (1 - fraction),
        "uneven leverage": is_uneven & (method != "rowwise"),
    }


def _coupling_of_repeats(thin: Any, diagonal: Any) -> Any:
    """The mean entry of H between a row and its repeat, where the fit follows them closely.

    The theory takes each other row to have a small effect, but a repeat gives the answer away.
    """
    xp = thin.__array_namespace__()
    keys = thin @ np.cos(np.arange(thin.shape[1]) ** 2.0).astype(thin.dtype)
    thin, keys = thin[xp.argsort(keys)], xp.sort(keys)  # which puts repeats side by side
    squares = xp.sum(thin**2, axis=1)
    is_repeat = xp.sum(xp.diff(thin, axis=0) ** 2, axis=1) < 1e-4 * squares[1:]
    reach = xp.finfo(thin.dtype).eps ** 0.5 * xp.sqrt(squares)
    copies = xp.searchsorted(keys, keys + reach) - xp.searchsorted(keys, keys - reach)
    leverages = squares / diagonal
    is_followed = (leverages > 0.15) | (copies * leverages > 0.9)
    return xp.mean(is_repeat * (is_followed * squares)[1:])


def rests_on_few_rows(errors: np.ndarray, residuals: np.ndarray) -> bool:
    """Whether one row's variance between training sets is much of the whole predicted error."""
    largest = np.max(errors - np.sum(residuals**2, axis=1))
    return bool(largest > max(0.1 * errors.sum(), 20 * errors.mean()))


_MOST_STEPS = 50
_ROUGH, _MOST_CONDITION = 5e-4, 1e4
_ROWWISE_COPIES = 5  # of a rows × rows matrix


class HeldOut(NamedTuple):
    """A prediction at one size. Errors are summed over the targets."""

    errors: Any  # each row's mean squared error when it is held out
    residuals: Any  # each row's mean residual when it is held out, for each target
    training_mse: Any


@standard_arithmetic
def held_out_mse(
    x: ArrayLike,
    y: ArrayLike,
    size: ArrayLike,
    ridge: Scalar = 0.0,
    kernel: str = "linear",
    fit_bias: bool = True,
    method: str = "rowwise",
    *,
    gamma: Scalar | None = None,
) -> Any:
    """The mean squared error on the other rows, after training on `size` random ones. Approximate.

    This is the prediction of `jaxcap.learning_curve`, as a pure function. It works under `jit`,
    `vmap` and `grad`, in `x`, `y`, `ridge` and `gamma`, and then has JAX's precision. A plain call
    computes in float64. It refuses repeated rows and a nearly singular kernel where they would
    spoil the prediction, and warns of `learning_curve`'s other caveats.

    Args:
        x, y, ridge, kernel, fit_bias, gamma: as in `learning_curve`.
        size: the number of training rows, or a list of such numbers.
        method: "rowwise", "leverage" or "spectral", from the most accurate to the least.

    Returns:
        The error at each size, summed over the targets. It is NaN if the equations cannot be
        solved, and under a transformation also where a plain call is refused or the precision is
        too low.

    >>> x = np.random.default_rng(0).normal(size=(200, 10))
    >>> y = x[:, 0] + np.sin(100 * x[:, 1])
    >>> error = lambda ridge: jaxcap.theory.held_out_mse(x, y, 40, ridge)
    >>> bool(jax.grad(error)(0.1) < 0)  # more ridge would help
    True

    References:
        Malzahn and Opper, J. Mach. Learn. Res. 4, 1151 (2003). Simon, Dickens, Karkada and
        DeWeese, Trans. Mach. Learn. Res. (2023).
    """
    choice("method", method, METHODS)
    ridge, data = non_negative("ridge", ridge), DataSet.checked(x, y, kernel, gamma, fit_bias)
    sizes, shape = flat_list("size", size, data.checked_size).tolist(), as_array("size", size).shape
    check_memory(data, method, is_plain := not is_traced(data.matrix, data.y, ridge))
    if is_plain:
        at_size = functools.partial(_plain_mse, data, Spectrum.of(data), ridge, method)
        return result(np.reshape(list(map(at_size, sizes)), shape))
    if data.is_kernel:  # how small its eigenvalues may be depends on the precision to come
        matrix = data.matrix.astype(jnp.result_type(float))
        data = data._replace(matrix=matrix, rounding=data.rounding + jnp.finfo(matrix.dtype).eps)
    spectrum = None if is_traced(data.matrix) else Spectrum.of(data)
    arguments = data.matrix, data.y, data.rounding, spectrum, ridge
    static: Any = {"form": (data.is_kernel, data.fit_bias), "method": method}
    return jnp.stack([call(_traced_mse, *arguments, size=k, **static) for k in sizes]).reshape(
        shape
    )


def _plain_mse(data: DataSet, spectrum: Spectrum, ridge: float, method: str, size: int) -> float:
    found, holds = predict_with_caveats(data, spectrum, size, ridge, method)
    for name, reason in FATAL.items():
        if holds[name]:
            raise ValueError(f"{reason}, or measure the error with jaxcap.learning_curve")
    if doubts := [name for name in holds if holds[name]]:
        warn(f"the prediction is not reliable ({', '.join(doubts)}); see jaxcap.learning_curve")
    return float(found.errors.mean())


def _traced_mse(
    matrix: Any,
    y: Any,
    rounding: Any,
    spectrum: Spectrum | None,
    ridge: Any,
    *,
    form: tuple[bool, bool],
    size: int,
    method: str,
) -> Any:
    data = DataSet(matrix, y, *form, rounding, None)
    spectrum = spectrum or Spectrum.of(data)
    holds = caveats(data, frozen(spectrum), size, frozen(ridge), method)
    is_refused = jnp.any(jnp.array([holds[name] for name in FATAL]))
    return nan_unless(~is_refused, predict(data, spectrum, size, ridge, method).errors.mean())


def rowwise_bytes(data: DataSet, is_plain: bool = True) -> float:
    """What the row-wise prediction needs beyond a few copies of the data."""
    is_thin = is_plain and not data.is_kernel and is_tall(len(data.y), data.matrix.shape[1] + 1)
    return 0 if is_thin else 8.0 * _ROWWISE_COPIES * len(data.y) ** 2


def check_memory(data: DataSet, method: str, is_plain: bool = True) -> None:
    if method == "rowwise":
        what = f"the row-wise prediction for {len(data.y):,} rows needs"
        memory.check(rowwise_bytes(data, is_plain), what, 'use method="leverage"', on_host=True)


def predict_with_caveats(
    data: DataSet, spectrum: Spectrum, size: int, ridge: float, method: str, is_rough: bool = False
) -> tuple[HeldOut, dict[str, Any]]:
    """On the host, with whether each caveat holds. A rough one has about four digits."""
    is_rough &= method == "rowwise"
    found = _rough_rowwise(data, spectrum, size, ridge) if is_rough else None
    found = found or predict(data, spectrum, size, ridge, method)
    holds = caveats(data, spectrum, size, ridge, method)
    holds["rare features"] |= rests_on_few_rows(found.errors, found.residuals)
    return found, holds | {"no solution": not np.isfinite(found.errors).all()}


def predict(data: DataSet, spectrum: Spectrum, size: int, ridge: Any, method: str) -> HeldOut:
    ridge = effective_ridge(spectrum, ridge)
    nu = uniform_shift(data, spectrum, size, frozen(ridge))
    if is_traced(ridge):
        spectrum, ridge = _with_accurate_slope(data, spectrum, ridge, frozen(ridge) + nu)
    return METHODS[method](data, spectrum, size, ridge, nu)


def _with_accurate_slope(
    data: DataSet, spectrum: Spectrum, ridge: Any, shift: Any
) -> tuple[Spectrum, Any]:
    """Far below the eigenvalues, ν follows the ridge, and their two derivatives nearly cancel."""
    values, fixed = spectrum.values, frozen(ridge)
    real_values = jnp.where(values > spectrum.noise, values, np.inf)
    if not data.is_kernel:
        # Scaling the penalty of the features does the same as the ridge, and cancels nothing.
        is_small = shift**2 < fixed * real_values.min()
        penalty = jnp.where(is_small, ridge / fixed, 1)
        return spectrum._replace(penalty=penalty), jnp.where(is_small, fixed, ridge)
    # A kernel has no such way round, so a slope that would be rounding is NaN.
    effect = jnp.max(shift / (real_values + shift))
    rounding = epsilon(values) * values[-1] / (shift + values[int(data.fit_bias)])
    factor = jnp.where(rounding > effect / 100, np.nan, 1).astype(values.dtype)
    return spectrum, differentiated_as(lambda ridge, by: ridge * frozen(by), ridge, ridge, factor)


def _uniform(has_leverage: bool) -> Callable[..., HeldOut]:
    def method(data: DataSet, spectrum: Spectrum, size: int, ridge: Any, nu: Any) -> HeldOut:
        xp, rows = data.y.__array_namespace__(), len(data.y)
        if xp is np:
            matrix = uniform_resolvent(data, spectrum, ridge, nu)
            slope = spread(data, spectrum, ridge, nu)
        else:
            # One Newton step from the root gives the root its derivative.
            trace = resolvent(data, spectrum, ridge, xp.full(rows, nu)).main_diagonal().sum()
            nu *= xp.exp((rows - size - trace) / frozen(spread(data, spectrum, ridge, nu)))
            matrix = resolvent(data, spectrum, ridge, xp.full(rows, nu))
            slope = matrix.main_diagonal().sum() - matrix.sum_of_squares()
        held_out, plain = 1 - size / rows, matrix @ data.y
        diagonal = matrix.main_diagonal() if has_leverage else xp.full(rows, held_out)
        residuals = plain / diagonal[:, None]
        squares, gain = xp.sum(residuals**2, axis=1), size * held_out / slope
        # The variance between training sets is shared out as a Gaussian process would have it.
        doubts = 1 / diagonal - 1
        errors = squares + (gain - 1) * squares.mean() * doubts / doubts.mean()
        training = gain * xp.sum(plain**2) / rows * (ridge * rows / (size * nu)) ** 2
        return HeldOut(errors, residuals, training)

    return method


class _Newton(NamedTuple):
    nu: Any
    step: Any  # in ln ν
    found: HeldOut


def _rough_rowwise(data: DataSet, spectrum: Spectrum, size: int, ridge: Any) -> HeldOut | None:
    """In float32 if the problem is well conditioned, and in ordinary units. None if it fails."""
    ridge = float(effective_ridge(spectrum, ridge))
    nu = float(uniform_shift(data, spectrum, size, ridge))
    is_ordinary = all(1e-8 < each < 1e8 for each in (nu, np.abs(data.y).max()))
    if is_ordinary and spectrum.values.max() < _MOST_CONDITION * (ridge + nu):
        data, spectrum = jax.tree.map(
            lambda leaf: np.float32(leaf) if is_float(leaf) else leaf, (data, spectrum)
        )
    found = jax.tree.map(np.float64, _rowwise(data, spectrum, size, ridge, nu, _ROUGH))
    # An error rate needs the variance between training sets, which may be a small difference.
    least = 0 if data.labels is None else 1.01 * np.sum(found.residuals**2)
    return found if found.errors.sum() > least else None


def _rowwise(
    data: DataSet, spectrum: Spectrum, size: int, ridge: Any, nu: Any, tolerance: float = 0.0
) -> HeldOut:
    """Newton's method finds the ν at which every entry on H's diagonal is 1 − f."""
    xp, trained = data.y.__array_namespace__(), size / len(data.y)
    odds, tolerance = trained / (1 - trained), tolerance or xp.finfo(data.y.dtype).eps ** (1 / 3)

    def at(nu: Any, data: DataSet, spectrum: Spectrum, ridge: Any) -> _Newton:
        matrix: Resolvent = resolvent(data, spectrum, ridge, nu)
        diagonal, roots = matrix.main_diagonal(), xp.sqrt(nu)[:, None]
        scaled = matrix @ (data.y / roots)
        sources = xp.column_stack([1 - trained - diagonal, xp.sum(scaled**2, axis=1)])
        step, response = matrix.response(sources).T
        errors = odds * nu * response
        training = xp.mean(errors * (ridge / (odds * nu)) ** 2)
        return _Newton(nu, step, HeldOut(errors, scaled * roots / diagonal[:, None], training))

    def advance(state: _Newton) -> _Newton:
        return at(state.nu * xp.exp(xp.clip(state.step, -2, 2)), *fixed)

    def has_ended(state: _Newton) -> Any:
        return ~(xp.abs(state.step).max() > tolerance)

    # Each row starts at the ν that would be right if the others kept the uniform one.
    fixed = frozen((data, spectrum, ridge))
    uniform = uniform_resolvent(fixed[0], spectrum, fixed[2], nu)
    diagonal = xp.clip(uniform.main_diagonal(), 1e-6, 1 - 1e-6)
    start = at((nu * (1 / diagonal - 1) / odds).astype(data.y.dtype), *fixed)
    end, _ = iterate(advance, start, has_ended, _MOST_STEPS, on_host=xp is np)
    is_solved = xp.abs(end.step).max() <= tolerance
    if xp is not np:  # one more step gives the root its derivative
        end = at(end.nu * xp.exp(at(end.nu, data, spectrum, ridge).step), data, spectrum, ridge)
    return jax.tree.map(lambda values: values * xp.where(is_solved, 1, np.nan), end.found)


METHODS = {"rowwise": _rowwise, "leverage": _uniform(True), "spectral": _uniform(False)}
