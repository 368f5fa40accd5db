"""The learning curve of ridge regression on Gaussian inputs, from their spectrum."""

from typing import NamedTuple

import numpy as np

from jaxcap.core.checks import flag, non_negative
from jaxcap.core.precision import standard_arithmetic
from jaxcap.core.types import ArrayLike, is_narrow
from jaxcap.theory._tools import Floats, Values, bisect, checked, result, zero_or_above
from jaxcap.theory._tracing import implicit, is_jax, only_where, xp

_NUMBERS_IN_A_BLOCK = 2**17


class RidgeCurve(NamedTuple):
    """Mean squared errors. `test_mse` is `bias_squared` plus `variance` plus the noise's variance.

    >>> jaxcap.theory.ridge_curve(200, np.ones(100), np.full(100, 0.01), noise=0.5)
    RidgeCurve(test_mse=0.5, training_mse=0.125, bias_squared=0.0, variance=0.25)
    """

    test_mse: Values
    training_mse: Values
    bias_squared: Values
    variance: Values


@standard_arithmetic
def ridge_curve(
    sizes: ArrayLike,
    eigenvalues: ArrayLike,
    powers: ArrayLike,
    noise: float = 0.0,
    ridge: ArrayLike = 0.0,
    fit_bias: bool = False,
) -> RidgeCurve:
    """The errors of `rules.least_squares` on Gaussian inputs with a linear teacher. Asymptotic.

    Training on P rows shrinks the mode of eigenvalue λ to the fraction L = Pλ/(Pλ + κ) of its true
    weight, where the effective ridge κ solves ΣL = P(1 − ridge/κ).

    Args:
        sizes: the numbers of training rows P.
        eigenvalues: those of the inputs' covariance.
        powers: the variance of the noiseless targets along each eigenvector, which is its
            eigenvalue times the square of the teacher's weight.
        noise: the standard deviation of the noise on the targets.
        ridge: as in `rules.least_squares`. An array broadcasts against `sizes`.
        fit_bias: whether a bias is fitted too.

    Returns:
        The errors, with the common shape of `sizes` and `ridge`. With noise and no ridge, the test
        error is infinite where P equals the number of fitted parameters.

    >>> curve = jaxcap.theory.ridge_curve([50, 100, 200], np.ones(100), np.full(100, 0.01), 0.5)
    >>> curve.test_mse.round(4)
    array([1. , inf, 0.5])

    References:
        Canatar, Bordelon and Pehlevan, Nat. Commun. 12, 2914 (2021). Hastie, Montanari, Rosset and
        Tibshirani, Ann. Stat. 50, 949 (2022).
    """
    p, r = xp.broadcast_arrays(
        checked("sizes", sizes, lambda p: p > 0, "positive and finite"),
        zero_or_above("ridge", ridge),
    )
    values, powers = _spectrum(eigenvalues, powers)
    bias, noise = flag("fit_bias", fit_bias), non_negative("noise", noise)
    if not is_jax(noise, powers) and max(noise, powers.sum() ** 0.5) > 1e150:
        raise ValueError("the targets' variance would overflow; rescale noise and powers")
    # A few sizes at a time, since each takes a row as long as the spectrum.
    is_plain = not is_jax(p, values, powers, noise)
    blocks = 1 + is_plain * p.size * len(values) // _NUMBERS_IN_A_BLOCK
    parts = [
        _errors(some, ridges, values, powers, noise, bias)
        for some, ridges in zip(*(xp.array_split(a.ravel(), blocks) for a in (p, r)), strict=True)
    ]
    return RidgeCurve(
        *(
            result(each.reshape(p.shape))
            for each in xp.concatenate([xp.stack(list(each)) for each in parts], axis=1)
        )
    )


def _errors(
    p: Floats, r: Floats, values: Floats, powers: Floats, noise: float, bias: bool
) -> RidgeCurve:
    def learned(kappa: Floats) -> Floats:
        return values / (xp.where(values > 0, values, 1) + (kappa / p)[:, None])

    def excess(kappa: Floats) -> Floats:
        return kappa * (p - bias - learned(kappa).sum(axis=-1)) - p * r

    # The search is in logarithms, but only κ itself has a slope where the ridge is zero.
    scale, reach = values.max(), xp.full_like(p, 70 if is_narrow(p + noise + values[0]) else 200)
    found = scale * xp.exp(bisect(lambda at: excess(scale * xp.exp(at)), -reach, reach))
    is_determined = (r == 0) & (p >= xp.count_nonzero(values) + bias)
    kappa = implicit(excess, xp.where(is_determined, 0, found))
    shares = learned(kappa)
    bias_squared = (1 - shares) ** 2 @ powers
    amplification = xp.minimum((bias + xp.sum(shares**2, axis=-1)) / p, 1)
    unlearned = bias_squared + noise**2
    with np.errstate(divide="ignore", invalid="ignore"):
        test = xp.where(unlearned == 0, 0, unlearned / (1 - amplification))
        unfitted = xp.where(is_determined | (r != 0), 1 - (bias + shares.sum(axis=-1)) / p, 0)
        training = xp.where(unfitted <= 0, 0, unfitted**2 * test)
    return RidgeCurve(test, training, bias_squared, amplification * test)


def modes_of(covariance: Floats | None, teacher: Floats | None, n: int) -> tuple[Floats, Floats]:
    """The eigenvalues and powers of `tasks.linear`."""
    if covariance is None:
        values, along = np.ones(n), teacher
    else:
        values, vectors = np.linalg.eigh(covariance)
        values = np.where(values > n * np.finfo(float).eps * values[-1], values, 0)
        along = None if teacher is None else np.asarray(teacher) @ vectors
    return values, _mean_powers(values) if along is None else values * np.square(along)


def _mean_powers(values: Floats) -> Floats:
    """E[λz²/Σλz²] for standard normal z, which is ∫ λ/(1 + 2λt) Π(1 + 2λt)^(−1/2) dt."""
    terms = 2 * np.outer(np.exp(np.arange(-30, 60, 0.25)), values / values.sum())
    powers = np.exp(-np.log1p(terms).sum(axis=1) / 2) @ (terms / (1 + terms))
    return powers / powers.sum()


def _spectrum(eigenvalues: ArrayLike, powers: ArrayLike) -> tuple[Floats, Floats]:
    values, powers = checked("eigenvalues", eigenvalues), zero_or_above("powers", powers)
    if (
        values.ndim != 1
        or values.shape != powers.shape
        or not (is_jax(values) or np.any(values > 0))
    ):
        raise ValueError(
            "eigenvalues and powers must be flat lists of one length, with a positive eigenvalue, "
            f"but have the shapes {values.shape} and {powers.shape}"
        )
    # A solver gives the zero eigenvalues of a matrix as rounding errors of either sign.
    rounding = xp.maximum(-10 * values.min(), 0)
    is_valid = rounding < 1e-5 * values.max()
    if not (is_jax(values) or is_valid):
        raise ValueError(f"eigenvalues must be zero or above, not {values.min():g}")
    return only_where(is_valid, xp.where(values > rounding, values, 0)), powers
