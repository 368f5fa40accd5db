"""The learning curve of ridge regression on Gaussian inputs, from their spectrum."""

from typing import NamedTuple

import numpy as np

from jaxcap.core.checks import flag, non_negative
from jaxcap.core.types import ArrayLike
from jaxcap.theory._tools import Floats, Values, bisect, checked, result, zero_or_above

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
    p, r = np.broadcast_arrays(
        checked("sizes", sizes, lambda p: p > 0, "positive and finite"),
        zero_or_above("ridge", ridge),
    )
    values, powers = _spectrum(eigenvalues, powers)
    bias, noise = flag("fit_bias", fit_bias), non_negative("noise", noise)
    if max(noise, powers.sum() ** 0.5) > 1e150:
        raise ValueError("the targets' variance would overflow; rescale noise and powers")
    # A few sizes at a time, since each takes a row as long as the spectrum.
    blocks = 1 + p.size * len(values) // _NUMBERS_IN_A_BLOCK
    parts = [
        _errors(some, ridges, values, powers, noise, bias)
        for some, ridges in zip(*(np.array_split(a.ravel(), blocks) for a in (p, r)), strict=True)
    ]
    return RidgeCurve(*(result(each.reshape(p.shape)) for each in np.concatenate(parts, axis=1)))


def _errors(
    p: Floats, r: Floats, values: Floats, powers: Floats, noise: float, bias: bool
) -> RidgeCurve:
    scale = values.max()

    def learned(kappa: Floats) -> Floats:
        return np.where(values > 0, values / (values + (kappa / p)[:, None]), 0)

    def excess(log_kappa: Floats) -> Floats:
        kappa = scale * np.exp(log_kappa)
        return p * (1 - r / kappa) - bias - learned(kappa).sum(axis=-1)

    with np.errstate(divide="ignore", invalid="ignore"):
        is_determined = (r == 0) & (p >= np.count_nonzero(values) + bias)
        kappa = np.where(
            is_determined, 0, scale * np.exp(bisect(excess, np.full_like(p, -200), 200))
        )
        shares = learned(kappa)
        bias_squared = (1 - shares) ** 2 @ powers
        amplification = np.minimum((bias + np.sum(shares**2, axis=-1)) / p, 1)
        unlearned = bias_squared + noise**2
        test = np.where(unlearned > 0, unlearned / (1 - amplification), 0)
        unfitted = np.where(is_determined | (r > 0), 1 - (bias + shares.sum(axis=-1)) / p, 0)
        training = np.where(unfitted > 0, unfitted**2 * test, 0)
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
    if values.ndim != 1 or values.shape != powers.shape or not np.any(values > 0):
        raise ValueError(
            "eigenvalues and powers must be flat lists of one length, with a positive eigenvalue, "
            f"but have the shapes {values.shape} and {powers.shape}"
        )
    # A solver gives the zero eigenvalues of a matrix as rounding errors of either sign.
    rounding = max(-10 * values.min(), 0)
    if rounding > 1e-5 * values.max():
        raise ValueError(f"eigenvalues must be zero or above, not {values.min():g}")
    return np.where(values > rounding, values, 0), powers
