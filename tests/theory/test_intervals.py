"""Capacities of fields in intervals, against an independent computation and closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

from jaxcap import theory
from jaxcap.theory import intervals
from tests.helpers import reference

KNOWN, LEVELS = reference("intervals"), list(enumerate(["rs", "one_step"]))


@pytest.mark.parametrize(("rsb", "name"), LEVELS)
def test_reference_values(rsb, name):
    for row in KNOWN["perceptron"]:
        assert_allclose(theory.gardner_capacity(row["kappa"], rsb=rsb), row[name], 0, 1e-5)
    for row in KNOWN["wedge"]:
        wedge = [(-row["gamma"], 0.0), (row["gamma"], np.inf)]
        assert_allclose(intervals.capacity([(1, wedge)], rsb), row[name], 0, 1e-5)
    for row in KNOWN["slab"]:
        low, high = row["centre"] - row["width"], row["centre"] + row["width"]
        demands = [(0.5, [(low, high)]), (0.5, [(-np.inf, low), (high, np.inf)])]
        assert_allclose(intervals.capacity(demands, rsb), row[name], 0, 1e-5)
    for row in KNOWN["best_slab"][::2]:
        assert_allclose(theory.hyper_ridge_capacity(2 * row["f"] - 1, rsb=rsb), row[name], 0, 1e-5)


def test_closed_forms():
    assert_allclose(theory.hyper_ridge_capacity(rsb=0), 2 / (1 - 2 / np.pi))
    # Without a width, each inside pattern is one linear equation, and the others are free.
    assert_allclose(theory.hyper_ridge_capacity([0, -0.6], half_width=0), [2, 5], 1e-6)


@pytest.mark.parametrize("h", [-3, 0, 0.55])
def test_the_weight_is_its_integral(h):
    def weight(z):
        return stats.norm.pdf(z) * np.exp(-7 * max(0.6 - abs(h + 0.3 * z), 0) ** 2 / 2)

    wanted = integrate.quad(weight, -12, 12, points=(np.array([-0.6, 0, 0.6]) - h) / 0.3)[0]
    assert_allclose(np.exp(intervals.log_weight(intervals.outside_slab(0.6), h, 0.09, 7)), wanted)


def test_symmetry_breaking_only_lowers_a_capacity():
    kappa = np.array([-8, -4, -2, -0.2, -0.02, 0, 1])
    ratio = theory.gardner_capacity(kappa, rsb=1) / theory.gardner_capacity(kappa)
    assert np.all(np.diff(ratio[:-1]) > 0)
    assert_allclose(ratio[-2:], 1)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: theory.hyper_ridge_capacity(1), "label_mean"),
        (lambda: theory.hyper_ridge_capacity(half_width=-1), "half_width"),
        (lambda: theory.hyper_ridge_capacity(rsb=2), "rsb"),
        (lambda: theory.gardner_capacity(-1, rsb=1, label_mean=0.5), "label_mean"),
        (lambda: theory.gardner_capacity(-1, rsb=1, signs=1), "signs"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


@pytest.mark.slow
def test_a_shallow_valley_beside_no_overlap_against_a_double_sum():
    z = np.linspace(-8, 8, 641)
    weights = stats.norm.pdf(z) * (z[1] - z[0])

    def load(point):
        q, c = point
        h, spread = abs(q**0.5 * z[:, None] + (1 - q) ** 0.5 * z), 1 + c * (1 - q)
        logs = [np.log(np.exp(-c * d.clip(0) ** 2 / 2) @ weights) for d in (h - 1.4, 1.4 - h)]
        return (np.log(spread) + c * q / spread) / (-2 * np.dot([0.9, 0.1], logs) @ weights)

    wanted = optimize.minimize(load, [0.3, 10], bounds=[(0, 0.9), (1, 50)], tol=1e-12).fun
    assert_allclose(theory.hyper_ridge_capacity(0.8, half_width=1.4), wanted, 1e-5)
