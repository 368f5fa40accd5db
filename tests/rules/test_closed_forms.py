"""Hebb, the pseudo-inverse, Inverse-Hebb and the Feature Matrix against the equations in NumPy."""

import subprocess
import sys

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose

import jaxcap
from jaxcap import Status, rules
from jaxcap.core import random
from jaxcap.core.precision import standard_arithmetic
from tests.helpers import direction, gaussian_set

pytestmark = pytest.mark.usefixtures("x64")

ROWS, N = 30, 8
X, Y = gaussian_set(1, ROWS, N)
LOADS = [1, 4, N, N + 1, ROWS]


def fit_first(rule, p, **options):
    return rule(X, Y, np.arange(ROWS) < p, **options)


def test_hebb():
    assert_allclose(rules.hebb(X, Y).weights, Y @ X)
    fit, above, below = rules.hebb(X, Y, fit_bias=True), X[Y > 0].mean(0), X[Y < 0].mean(0)
    assert_allclose(fit.weights, (Y - Y.mean()) @ X)
    assert_allclose(fit.weights @ (above + below) / 2, -fit.bias)


@pytest.mark.parametrize("p", LOADS)
def test_pseudo_inverse_and_ridge(p):
    x, y = X[:p], Y[:p]
    assert_allclose(fit_first(rules.pseudo_inverse, p).weights, np.linalg.pinv(x) @ y)
    assert_allclose(fit_first(rules.pseudo_inverse, p, ridge=0).weights, np.linalg.pinv(x) @ y)
    ridged = np.linalg.solve(x.T @ x + 0.7 * np.eye(N), y @ x)
    assert_allclose(fit_first(rules.pseudo_inverse, p, ridge=0.7).weights, ridged)


@pytest.mark.parametrize("p", LOADS)
def test_threshold_is_outside_the_norm(p):
    x, y = X[:p], Y[:p]
    weights = np.linalg.pinv(x - x.mean(0), rtol=1e-10) @ (y - y.mean())
    fit = fit_first(rules.pseudo_inverse, p, fit_bias=True)
    assert_allclose(fit.weights, weights, atol=1e-12)
    assert_allclose(fit.bias, y.mean() - x.mean(0) @ weights)
    assert fit.status == Status.OK


@pytest.mark.parametrize("p", LOADS)
def test_inverse_hebb_is_eq_5(p):
    key = jax.random.key(3)
    padding = standard_arithmetic(random.signs)(key, (N + 1, N + 1), float)[p:]
    z = np.vstack([np.column_stack([Y, X])[:p], padding])
    fit = fit_first(rules.inverse_hebb, p, key=key)
    assert_allclose(fit.weights, -np.linalg.inv(z.T @ z / len(z))[0, 1:], rtol=1e-7)
    assert fit.status == Status.OK


def test_inverse_hebb_falls_back_on_least_squares_where_c_is_singular():
    x = np.column_stack([2 * Y, X[:, 1:]])
    fit = rules.inverse_hebb(x, Y)
    assert fit.status == Status.RANK_DEFICIENT
    assert_allclose(fit.weights, np.eye(N)[0] / 2, atol=1e-12)


@pytest.mark.parametrize("p", LOADS)
def test_feature_matrix_is_eq_7(p):
    z = np.column_stack([Y, X])[:p]
    features = np.linalg.eigh(z.T @ z / p)[1][:, ::-1][:, : min(p, N)]
    weights = fit_first(rules.feature_matrix, p).weights
    assert_allclose(weights, (features @ features.T)[0, 1:], atol=1e-12)
    if p <= N:
        assert_allclose(direction(weights), direction(np.linalg.pinv(X[:p]) @ Y[:p]))


def test_feature_matrix_drops_the_weakest_nonzero_feature_of_dependent_inputs():
    x = np.column_stack([X[:, :-1], X[:, 0]])
    weakest = np.linalg.svd(np.column_stack([Y, x]))[2][-2]
    fit = rules.feature_matrix(x, Y)
    assert_allclose(fit.weights, -weakest[0] * weakest[1:], atol=1e-12)
    assert fit.status == Status.RANK_DEFICIENT


@given(arrays(int, (5, 4), elements=st.integers(-2, 2)), arrays(bool, 5), arrays(bool, 5))
def test_pseudo_inverse_at_any_rank(x, y, mask):
    fit, rows = rules.pseudo_inverse(x, y, mask), x * mask[:, None]
    assert_allclose(fit.weights, np.linalg.pinv(rows, rtol=1e-10) @ (2 * y - 1), atol=1e-10)
    deficient = np.linalg.matrix_rank(rows) < min(mask.sum(), 4)
    assert fit.status == (Status.RANK_DEFICIENT if deficient else Status.OK)


@pytest.mark.parametrize("scale", [1e6, 1e12, 1e-25])
def test_mixed_scales_in_float32(scale):
    fit = rules.pseudo_inverse(np.diag([scale, 1]).astype(np.float32), [1, -1])
    assert_allclose(fit.weights, [1 / scale, -1], rtol=1e-6)
    assert fit.status == Status.OK
    wide = np.array([[1, 0, scale], [1, 1, 0]], np.float32)
    assert jaxcap.training_error(rules.pseudo_inverse(wide, [1, -1]), wide, [1, -1]) == 0


def test_duplicate_rows():
    fit = rules.pseudo_inverse([[1, 1, 1, 1], [1, 1, 1, 1], [1, -1, 1, -1]], [1, 1, -1])
    assert_allclose(fit.weights, [0, 0.5, 0, 0.5], atol=1e-12)
    assert fit.status == Status.RANK_DEFICIENT


def test_derivative_at_equal_singular_values():
    x = np.array([[1.0, 1, 1, 1], [1, -1, 1, -1]])
    gradient = jax.grad(lambda x: rules.pseudo_inverse(x, [1, -1]).weights[0])(x)
    assert gradient[0, 0] == pytest.approx(0.125)


@pytest.mark.slow
def test_a_users_vmap_does_not_deadlock():
    """Batched LAPACK calls side by side hang JAX 0.10, so this runs where it can be killed."""
    script = """
import jax, numpy as np
from jaxcap import rules
x = np.random.default_rng(0).normal(size=(16, 64, 64))
each = (rules.pseudo_inverse, rules.inverse_hebb, rules.feature_matrix)
run = jax.jit(jax.vmap(lambda x: [rule(x, x[0] > 0).weights for rule in each]))
text = run.lower(x).as_text()
lapack = [line for line in text.splitlines() if "@lapack" in line]
assert lapack and not any("tensor<16x" in line for line in lapack)
for _ in range(20):
    jax.block_until_ready(run(x))
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=200)
