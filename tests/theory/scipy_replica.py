"""The replica equations in their textbook form, by SciPy, independent of `jaxcap.theory`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import root
from scipy.special import expit, ndtr

NODES, WEIGHTS = np.polynomial.legendre.leggauss(24)


class Loss(NamedTuple):
    slope: Callable
    curvature: Callable
    kinks: tuple  # also any sharp bend


def power_loss(kappa, power):
    def raised(gamma, exponent):
        return (gamma < kappa) * np.maximum(kappa - gamma, 1e-100) ** exponent

    return Loss(
        lambda gamma: -power * raised(gamma, power - 1),
        lambda gamma: power * (power - 1) * raised(gamma, power - 2),
        tuple(kappa - np.array([0, *np.logspace(-8, -1, 8)] if power > 1 else [0])),
    )


def normal(t, spread=1.0):
    return np.exp(-((t / spread) ** 2) / 2) / (np.sqrt(2 * np.pi) * spread)


def rule(edges):
    edges = np.unique(edges)
    half = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half * (NODES + 1)).ravel(), (half * WEIGHTS).ravel()


def prox(loss, v, h):
    low, high = h - 1e4, h + 1e4
    for _ in range(64):
        middle = (low + high) / 2
        with np.errstate(over="ignore"):
            is_above = middle - h + v * loss.slope(middle) > 0
        low, high = np.where(is_above, low, middle), np.where(is_above, middle, high)
    return middle


def densities(t, angle, noise, sharpness):
    """That of the standardised field t, and twice its joint density weighted by π′(s)."""
    if sharpness is None:
        agreement = noise + (1 - 2 * noise) * ndtr(t / np.tan(angle))
        return 2 * normal(t) * agreement, 2 * (1 - 2 * noise) * normal(0) * normal(t, np.sin(angle))
    z, weights = rule(np.linspace(-8, 8, 9))
    chance = expit(sharpness * (np.cos(angle) * t[:, None] + np.sin(angle) * z))
    given_t = (f @ (weights * normal(z)) for f in (chance, sharpness * chance * (1 - chance)))
    return tuple(2 * normal(t) * each for each in given_t)


def solve(loss, alpha, penalty, start, noise=0.0, sharpness=None):
    """(v, √q, angle) for white inputs, from a nearby `start`. A penalty of None is the sphere."""

    def equations(logs):
        v, spread, angle = np.exp(logs)
        corners = [k + v * loss.slope(k + side) for k in loss.kinks for side in (-1e-13, 1e-13)]
        grid = np.linspace(-10, 10, 11)
        t, weights = rule(
            [*grid, *grid * np.sin(angle), *np.clip(np.array(corners) / spread, -10, 10)]
        )
        h = spread * t
        gamma = prox(loss, v, h)
        f, is_held = (gamma - h) / v, np.abs(gamma[:, None] - loss.kinks).min(axis=1) < 1e-12
        follows = np.where(is_held, 0, 1 / (1 + v * loss.curvature(gamma)))
        density, boundary = densities(t, angle, noise, sharpness)
        q_hat, m_hat = alpha * weights @ (density * f**2), alpha * weights @ (boundary * f)
        v_hat = alpha * weights @ (density * (1 - follows)) / v
        d = 1 / v if penalty is None else penalty + v_hat
        first = spread if penalty is None else v * d
        second, third = np.hypot(m_hat, np.sqrt(q_hat)) / d, np.arctan2(np.sqrt(q_hat), m_hat)
        return np.log([first, second / spread, third / angle])

    found = root(equations, np.log(start), options={"eps": 1e-10, "xtol": 1e-9})
    assert np.abs(found.fun).max() < 1e-7, found
    return np.exp(found.x)
