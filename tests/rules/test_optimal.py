"""`max_stability` against SciPy, and the rules that approach it."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose
from scipy.optimize import minimize, nnls
from sklearn.datasets import load_breast_cancer

import jaxcap
from jaxcap import Status, rules, theory
from tests.helpers import assert_mean, direction, gaussian_set, lp_separable

pytestmark = pytest.mark.usefixtures("x64")

SIGNS = np.resize([1, -1, 0], 20)
OPTIONS = [
    pytest.param(False, None, id="free"),
    pytest.param(True, SIGNS, id="threshold-dale"),
    pytest.param(True, None, id="threshold", marks=pytest.mark.slow),
    pytest.param(False, SIGNS, id="dale", marks=pytest.mark.slow),
]


def margin(fit, x, y, mask=None):
    return float(jaxcap.stabilities(fit, x, y, mask).min())


def scipy_optimum(x, y, fit_bias, signs):
    rows = y[:, None] * np.column_stack([x, np.full(len(y), float(fit_bias))])
    signs = np.append(np.zeros(x.shape[1]) if signs is None else signs, 0)
    best = minimize(
        lambda v: (v[:-1] @ v[:-1] / 2, np.append(v[:-1], 0)),
        np.zeros(len(signs)),
        jac=True,
        bounds=[(0 if sign > 0 else None, 0 if sign < 0 else None) for sign in signs],
        constraints={"type": "ineq", "fun": lambda v: rows @ v - 1, "jac": lambda v: rows},
        options={"ftol": 1e-13, "maxiter": 1000},
    )
    return best.x / np.linalg.norm(best.x[:-1])


@pytest.mark.parametrize(("fit_bias", "signs"), OPTIONS)
def test_agrees_with_scipy(fit_bias, signs):
    for seed in range(5):
        x = gaussian_set(seed, 60, 20)[0]
        y = np.sign(x @ (SIGNS + 0.3) + fit_bias)
        fit = rules.max_stability(x, y, fit_bias=fit_bias, signs=signs)
        assert fit.status == Status.OK
        expected = scipy_optimum(x, y, fit_bias, signs)
        assert_allclose(np.append(fit.weights, fit.bias), expected, atol=1e-6)


@pytest.mark.slow
def test_agrees_with_nnls_close_to_capacity():
    x, y = gaussian_set(1, 185, 100)
    system = np.vstack([y * x.T, np.ones(185)])
    nearest = system[:-1] @ nnls(system, np.eye(101)[-1])[0]
    assert_allclose(rules.max_stability(x, y).weights, direction(nearest), atol=1e-8)


@pytest.mark.parametrize(("fit_bias", "signs"), OPTIONS)
@pytest.mark.slow
def test_beyond_capacity_it_returns_a_local_optimum(fit_bias, signs):
    x, y = gaussian_set(0, 60, 20)
    fit = rules.max_stability(x, y, fit_bias=fit_bias, signs=signs)
    best, signs = margin(fit, x, y), np.zeros(20) if signs is None else signs
    assert fit.status == Status.NOT_SEPARABLE
    assert best < 0
    assert np.all(signs * np.asarray(fit.weights) >= 0)
    # Optimality: −w is a positive combination of the constraints that are tight.
    rows = y[:, None] * np.column_stack([x, np.full(60, float(fit_bias))])
    tight = rows[np.asarray(jaxcap.stabilities(fit, x, y)) < best + 1e-9]
    walls = np.diag(np.append(signs * (np.abs(fit.weights) < 1e-12), 0))
    assert nnls(np.vstack([tight, walls]).T, -np.append(fit.weights, 0))[1] < 1e-8
    assert np.linalg.matrix_rank(np.vstack([tight, walls])) == 20 + fit_bias


@pytest.mark.slow
@given(
    arrays(int, (9, 3), elements=st.integers(-2, 2)),
    arrays(bool, 9),
    arrays(bool, 9),
    st.booleans(),
)
def test_degenerate_sets_get_the_right_status(x, labels, mask, fit_bias):
    y, mask[0] = 2 * labels - 1, True
    fit = rules.max_stability(x, y, mask, fit_bias=fit_bias)
    is_separable = lp_separable(x[mask], y[mask], fit_bias)
    assert fit.status == (Status.OK if is_separable else Status.NOT_SEPARABLE)
    assert (margin(fit, x, y, mask) > 1e-9) == is_separable


@pytest.mark.parametrize(
    ("x", "y", "options", "expected"),
    [
        ([[100], [101]], [-1, 1], {"fit_bias": True}, 0.5),
        ([[100], [101]], [-1, 1], {}, None),
        ([[1, 0.001], [1, 0.003]], [-1, 1], {}, 0.000999998),
        ([[2, 1], [2, 1]], [1, -1], {}, None),
        ([[1, 0], [1, 1]], [1, 0], {}, 0.4472136),
        ([[1, 0], [1, 1]], [1, 0], {"signs": 1}, None),
        ([[3e200, 0], [0, 4e200]], [1, -1], {}, 2.4e200),
        ([[3, 4], [0, 0]], [1, 1], {"mask": [True, False]}, 5),
        ([[3, 4], [0, 0]], [1, 1], {}, None),
    ],
)
@pytest.mark.slow
def test_small_cases(x, y, options, expected):
    fit = rules.max_stability(x, y, **options)
    assert fit.status == (Status.NOT_SEPARABLE if expected is None else Status.OK)
    assert expected is None or margin(fit, x, y, options.get("mask")) == pytest.approx(expected)


@pytest.mark.slow
def test_raw_breast_cancer_is_stored():
    x, y = load_breast_cancer(return_X_y=True)
    fit = rules.max_stability(x, y, fit_bias=True)
    assert (fit.status, jaxcap.training_error(fit, x, y)) == (Status.OK, 0)


def test_running_out_of_pivots_proves_nothing():
    x, y = gaussian_set(0, 60, 20)
    assert rules.max_stability(x, y, max_steps=5).status == Status.MAX_STEPS


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_teacher_sweep_follows_theory(dtype):
    result = jaxcap.sweep(
        "max_stability", alphas=[0.5, 2, 4], trials=40, task="teacher", dtype=dtype
    )
    for index, alpha in enumerate(result.alphas):
        error = theory.generalization_error("max_stability", alpha)
        assert_mean(result["generalization_error"][0, index], error)
        assert_mean(
            result["min_stability"][0, index], theory.gardner_stability(alpha, task="teacher")
        )


@pytest.mark.slow
@pytest.mark.parametrize("fit_bias", [False, True])
@pytest.mark.parametrize(("name", "tolerance"), [("minover", 0.02), ("adatron", 1e-6)])
def test_iterative_rules_reach_the_optimum_within_their_tolerance(name, tolerance, fit_bias):
    rule = partial(getattr(rules, name), tolerance=tolerance, fit_bias=fit_bias)
    for seed in range(3):
        x, y = gaussian_set(seed, 60, 20, teacher=True)
        fit, best = rule(x, y), margin(rules.max_stability(x, y, fit_bias=fit_bias), x, y)
        assert fit.status == Status.OK
        assert (1 - tolerance) * best <= margin(fit, x, y) <= best + 1e-12
    assert rule(*gaussian_set(0, 60, 20)).status == Status.MAX_STEPS


@pytest.mark.slow
def test_min_errors_meets_its_aims_and_beats_pocket():
    result = jaxcap.sweep(["min_errors", "pocket", "hebb"], alphas=[1.5, 3, 4], trials=12)
    fewest, pocket, hebb = result.mean("training_error")
    assert np.all(fewest <= [0, 0.06, 0.11])
    assert np.all(fewest[1:] > theory.gardner_min_error([3, 4]))
    assert np.all(fewest[1:] < pocket[1:])
    assert pocket[0] < hebb[0]


def test_min_errors_leaves_no_pattern_that_would_still_fit():
    x, y = gaussian_set(0, 60, 20)
    x = x * np.geomspace(1e-3, 1e3, 20) + 50
    is_right = np.asarray(jaxcap.stabilities(rules.min_errors(x, y, fit_bias=True), x, y) > 0)
    assert 0 < np.sum(~is_right) < 8
    for row in np.flatnonzero(~is_right):
        kept = is_right | (np.arange(60) == row)
        assert not lp_separable((x[kept] - 50) / x.std(0), y[kept], fit_bias=True)


def test_pocket_never_gets_worse_with_more_steps():
    x, y = gaussian_set(0, 60, 20)
    errors = [
        jaxcap.training_error(rules.pocket(x, y, max_steps=k), x, y) for k in (0, 5, 50, 5000)
    ]
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] < errors[1] < errors[0] == 1
