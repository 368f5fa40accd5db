"""The classic formulas as the papers print them, in SciPy. They share no code with jaxcap."""

import numpy as np
from scipy.integrate import quad
from scipy.optimize import brentq, minimize_scalar
from scipy.special import log_ndtr
from scipy.stats import norm


def gaussian_mean(function, low=-12, high=12):
    return quad(lambda t: norm.pdf(t) * function(t), low, high, epsabs=1e-13)[0]


def cost(kappa, low=-12):
    return gaussian_mean(lambda t: (kappa - t) ** 2, low, kappa)


def capacity(kappa):
    return 1 / cost(kappa)


def stability(alpha):
    return brentq(lambda kappa: alpha * cost(kappa) - 1, -3, 10)


def biased_labels(m, kappa):
    def shifted(v):
        return (1 + m) / 2 * cost(kappa - v) + (1 - m) / 2 * cost(kappa + v)

    return 1 / minimize_scalar(shifted, bounds=(0, 5), options={"xatol": 1e-9}).fun


def biased(m, kappa):
    return biased_labels(m, kappa / np.sqrt(1 - m**2))


def min_error(alpha, kappa):
    """Gardner and Derrida's: the patterns within a gap of κ are lifted, and the rest are lost."""
    return norm.cdf(brentq(lambda low: alpha * cost(kappa, low) - 1, -12, kappa))


def support_fraction(alpha):
    return norm.cdf(stability(alpha))


def mean_stability(alpha):
    kappa = stability(alpha)
    return kappa * norm.cdf(kappa) + gaussian_mean(lambda t: t, kappa)


def projector_stability(alpha):
    return np.sqrt((1 - alpha) / alpha)


def least_squares_error(alpha):
    return norm.cdf(-1 / np.sqrt(alpha - 1))


def hebb_error(alpha):
    return norm.cdf(-1 / np.sqrt(alpha))


def hebb_generalization(alpha):
    return np.arccos((1 + np.pi / (2 * alpha)) ** -0.5) / np.pi


def posterior_overlap(alpha):
    def excess(q):
        mean = gaussian_mean(lambda t: np.exp(-q * t * t / 2 - log_ndtr(np.sqrt(q) * t)))
        return q - alpha / np.pi * np.sqrt(1 - q) * mean

    return brentq(excess, 1e-9, 0.999)


def gibbs_generalization(alpha):
    return np.arccos(posterior_overlap(alpha)) / np.pi


def bayes_generalization(alpha):
    return np.arccos(np.sqrt(posterior_overlap(alpha))) / np.pi
