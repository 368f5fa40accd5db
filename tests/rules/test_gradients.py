"""Derivatives of solutions against central differences, in both modes, under jit and vmap."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import hadamard

import jaxcap
from jaxcap import objectives, rules
from tests.helpers import gaussian_set

pytestmark = pytest.mark.usefixtures("x64")

P, N = 16, 5
ORTHOGONAL = np.vstack([np.linalg.qr(gaussian_set(0, N, N)[0])[0][:3], np.zeros((P - 3, N))])
# The label and all inputs but one are orthogonal columns of equal length: a fourfold eigenvalue.
COLUMNS = hadamard(P)[:, 1 : N + 2].astype(float)
REPEATED = np.column_stack([0.5 * COLUMNS[:, 1] + 0.3 * COLUMNS[:, 0], COLUMNS[:, 2:]])
SETS = {
    "few": (*gaussian_set(1, P, N), np.isin(np.arange(P), [1, 2, 7, 9])),
    "many": (*gaussian_set(2, P, N, teacher=True), np.arange(P) != 4),
    "inseparable": (*gaussian_set(5, P, N), np.ones(P, bool)),
    "orthogonal": (ORTHOGONAL, np.resize([1.0, -1], P), np.arange(P) < 3),
    "repeated": (REPEATED, COLUMNS[:, 0], np.ones(P, bool)),
}
CLOSED, CONVEX = list(SETS), ["few", "many", "orthogonal"]
# Each rule as a function of one hyperparameter, and the sets on which it has a derivative.
CASES = {
    "pseudo_inverse": (lambda _: rules.pseudo_inverse, CLOSED),
    "ridge": (lambda s: partial(rules.pseudo_inverse, ridge=s, fit_bias=True), CLOSED),
    "inverse_hebb": (lambda _: rules.inverse_hebb, CLOSED),
    "feature_matrix": (lambda _: rules.feature_matrix, CLOSED),
    "feature_matrix-bias": (lambda _: partial(rules.feature_matrix, fit_bias=True), CLOSED),
    "stabilized": (lambda s: partial(rules.stabilized_inverse_hebb, sharpness=s), CONVEX),
    "minimize": (
        lambda s: partial(rules.minimize, potential=objectives.logistic(s), fit_bias=True),
        CONVEX,
    ),
    "closure": (lambda s: partial(rules.minimize, potential=lambda g: jnp.exp(-s * g)), CONVEX),
    "max_stability": (lambda _: rules.max_stability, [*CONVEX, "inseparable"]),
    "max_stability-bias-signs": (
        lambda _: partial(rules.max_stability, fit_bias=True, signs=[1, 0, 0, -1, 1]),
        ["few", "many", "inseparable"],
    ),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_matches_finite_differences(case):
    make_rule, names = CASES[case]
    x, y, mask = (np.stack(parts) for parts in zip(*(SETS[name] for name in names), strict=True))
    rng = np.random.default_rng(0)
    probe, dx, ds = rng.normal(size=N + 2), rng.normal(size=x.shape), rng.normal(size=len(x))
    s = np.full(len(x), 1.5)

    def outcome(x, s, y, mask):
        fit = make_rule(s)(x, y, mask)
        # Other rules give ties in stability that a perturbation breaks, so the least has a kink.
        margin = jaxcap.stabilities(fit, x, y, mask).min() * float(case.startswith("max_stability"))
        return jnp.append(fit.weights, jnp.stack([fit.bias, margin])) @ probe

    @jax.jit
    def forward(x, s):
        return jax.jvp(lambda x, s: jax.vmap(outcome)(x, s, y, mask), (x, s), (dx, ds))

    h = 1e-5
    numeric = (forward(x + h * dx, s + h * ds)[0] - forward(x - h * dx, s - h * ds)[0]) / (2 * h)
    x = np.where(mask[..., None], x, np.nan)
    by_x, by_s = jax.jit(jax.vmap(jax.grad(outcome, (0, 1))))(x, s, y, mask)
    assert_allclose(forward(x, s)[1], numeric, rtol=1e-5, atol=1e-6)
    assert_allclose(np.sum(by_x * dx, axis=(1, 2)) + by_s * ds, numeric, rtol=1e-5, atol=1e-6)
    assert np.all(np.asarray(by_x)[~mask] == 0)


def test_the_ridge_has_a_derivative_at_zero():
    x, y, _ = SETS["many"]
    slope = jax.jacfwd(lambda ridge: rules.pseudo_inverse(x, y, ridge=ridge).weights)(0.0)
    assert_allclose(slope, -np.linalg.solve(x.T @ x, np.linalg.pinv(x) @ y))


@pytest.mark.parametrize(
    "make_rule",
    [
        lambda s: partial(rules.pseudo_inverse, ridge=s),
        lambda s: partial(rules.minimize, potential=objectives.exponential(s)),
    ],
    ids=["fast-path", "general-path"],
)
@pytest.mark.slow
def test_gradient_through_a_whole_sweep(make_rule):
    @jax.jit
    @jax.value_and_grad
    def error(option):
        run = jaxcap.make_sweep(
            make_rule(option),
            n=8,
            alphas=[0.5, 1, 2],
            trials=3,
            task=jaxcap.tasks.teacher(inputs="gaussian"),
        )
        return run(jax.random.key(0))["generalization_error"].mean()

    numeric = (error(1.5 + 1e-5)[0] - error(1.5 - 1e-5)[0]) / 2e-5
    assert abs(numeric) > 1e-4
    assert_allclose(error(1.5)[1], numeric, rtol=1e-5)


@pytest.mark.slow
def test_a_sweep_over_an_options_values_compiles_once(caplog):
    def run(*values):
        variants = [partial(rules.minimize, potential=objectives.exponential(v)) for v in values]
        return jaxcap.sweep(variants, n=8, alphas=[1], trials=2)["min_stability"]

    jax.config.update("jax_log_compiles", True)  # the context manager covers only this thread
    try:
        first, second = run(1, 2), run(2, 3)
    finally:
        jax.config.update("jax_log_compiles", False)
    assert sum("Compiling" in line and "_chunk" in line for line in caplog.messages) == 1
    assert_allclose(first[1], second[0])


@pytest.mark.parametrize(
    "make",
    [
        lambda s: partial(rules.pseudo_inverse, ridge=s),
        lambda s: lambda x, y, mask, key: jaxcap.Fit(y @ x + s),
    ],
)
def test_a_gradient_of_sweep_points_to_make_sweep(make):
    with pytest.raises(TypeError, match=r"use jaxcap\.make_sweep"):
        jax.grad(lambda s: jaxcap.sweep(make(s), n=4, alphas=[1], trials=2).mean("steps").sum())(
            1.0
        )
