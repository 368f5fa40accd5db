"""The perceptron rule and the stabilisation against literal loops in NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize

import jaxcap
from jaxcap import Status, rules
from tests.helpers import direction, gaussian_set

pytestmark = pytest.mark.usefixtures("x64")

X, Y = gaussian_set(2, 12, 20)
START = np.random.default_rng(3).normal(size=20)


@pytest.mark.parametrize(("p", "kappa"), [(12, None), (70, None), (12, 0.5)])
def test_perceptron_is_eqs_1_and_2(p, kappa):
    x, y = gaussian_set(2, p, 20)
    weights, updates = START.copy(), 0
    for _ in range(30):
        for pattern, label in zip(x, y, strict=True):
            if label * pattern @ weights <= (kappa or 0) * np.linalg.norm(weights):
                weights, updates = weights + label * pattern, updates + 1
    fit = rules.perceptron(x, y, initial=START, kappa=kappa, max_passes=30)
    assert_allclose(fit.weights, weights)
    assert fit.steps == updates
    assert fit.status == (Status.OK if p == 12 else Status.MAX_STEPS)
    assert (jaxcap.stabilities(fit, x, y).min() > (kappa or 0)) == (p == 12)


def test_a_zero_field_is_an_error():
    x, y = [[1, 0], [0, 1]], [1, -1]
    fit = rules.perceptron(x, y, initial=[0, 0])
    assert_array_equal(fit.weights, [1, -1])
    assert fit.steps == 2
    assert jaxcap.training_error(jaxcap.Fit(np.zeros(2)), x, y) == 1


def test_a_capped_perceptron_says_only_that_it_gave_up():
    fit = rules.perceptron([[1, 0.001], [1, 0.003]], [-1, 1], initial=[0, 0], max_passes=100)
    assert fit.status == Status.MAX_STEPS


def test_stabilisation_is_eq_6():
    weights = direction(START)
    for _ in range(25):
        h = X @ weights
        weights = weights + 0.05 / 12 * (np.exp(-1.5 * Y * h) * Y) @ (X - np.outer(h, weights))
    fit = rules.stabilize(X, Y, initial=START, rate=0.05, sharpness=1.5, max_steps=25)
    assert_allclose(fit.weights, weights)
    assert (fit.status, fit.steps) == (Status.MAX_STEPS, 25)


def test_the_fixed_point_minimises_the_exponential_on_the_sphere():
    best = minimize(
        lambda w: np.log(np.exp(-2 * Y * (X @ w)).sum()),
        direction(Y @ X),
        constraints={"type": "eq", "fun": lambda w: w @ w - 1},
        tol=1e-14,
    )
    fit = rules.stabilized_inverse_hebb(X, Y)
    assert fit.status == Status.OK
    assert_allclose(fit.weights, direction(best.x), atol=1e-5)


def test_stabilisation_starts_from_inverse_hebb():
    start = rules.stabilized_inverse_hebb(X, Y, max_steps=0).weights
    assert_allclose(start, direction(rules.inverse_hebb(X, Y).weights))


def test_the_printed_constants_diverge():
    assert rules.stabilized_inverse_hebb(X, Y, rate=2, sharpness=0.1).status == Status.DIVERGED


def test_float32_converges_where_a_step_is_below_its_resolution():
    x, y = gaussian_set(4, 8, 100)
    narrow = rules.stabilized_inverse_hebb(x.astype(np.float32), y)
    assert narrow.status == Status.OK
    assert_allclose(narrow.weights, rules.stabilized_inverse_hebb(x, y).weights, atol=1e-4)
