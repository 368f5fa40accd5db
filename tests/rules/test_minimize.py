from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize as scipy_minimize

import jaxcap
from jaxcap import Status, objectives, rules
from tests.helpers import direction, gaussian_set

pytestmark = pytest.mark.usefixtures("x64")

X, Y = gaussian_set(0, 24, 16)
SIGNED = Y[:, None] * X


def fit(potential, **options):
    return rules.minimize(X, Y, potential=potential, **options)


def test_the_potentials_are_their_formulas():
    g = np.linspace(-3, 30, 34)
    assert_allclose(objectives.exponential(3)(g), np.exp(-3 * g))
    assert_allclose(objectives.logistic(3)(g), np.logaddexp(0, -3 * g))
    assert_allclose(objectives.gardner_derrida(0.5, 1.5)(g), np.maximum(0.5 - g, 0) ** 1.5)
    assert_allclose(objectives.error_count(0.5, 2)(g), 1 / (1 + np.exp((g - 0.5) / 2)))
    assert_allclose(objectives.quadratic(2)(g), (g - 2) ** 2)
    assert_allclose(objectives.soft_min(3)(g), np.log(np.exp(-3 * g).sum()) / 3)


@pytest.mark.parametrize("fit_bias", [False, True])
@pytest.mark.slow
def test_the_exponentials_minimiser_is_the_fixed_point_of_eq_6(fit_bias):
    found = fit(objectives.exponential(2.0), fit_bias=fit_bias)
    fixed_point = rules.stabilized_inverse_hebb(X, Y, fit_bias=fit_bias)
    assert_allclose(found.weights, fixed_point.weights, atol=1e-8)
    assert_allclose(found.bias, fixed_point.bias, atol=1e-8)


@pytest.mark.slow
def test_a_sharp_one_tends_to_max_stability():
    best = jaxcap.stabilities(rules.max_stability(X, Y), X, Y).min()
    for sharpness in (10, 100, 1000):
        least = jaxcap.stabilities(fit(objectives.exponential(sharpness)), X, Y).min()
        assert 0 < best - least < np.log(len(Y)) / sharpness


def test_a_linear_one_gives_hebb():
    found = fit(lambda gamma: -gamma, initial=np.ones(16))
    assert_allclose(found.weights, direction(Y @ X), atol=1e-9)


def test_a_hinge_converges_to_the_solution_of_its_quadratic_programme():
    best = scipy_minimize(
        lambda v: v[16:].sum(),
        np.append(np.zeros(16), np.ones(24)),
        bounds=[(None, None)] * 16 + [(0, None)] * 24,
        constraints=[
            {"type": "ineq", "fun": lambda v: SIGNED @ v[:16] + v[16:] - 1},
            {"type": "ineq", "fun": lambda v: 1 - v[:16] @ v[:16]},
        ],
        tol=1e-12,
    )
    found = fit(lambda gamma: jnp.maximum(0, 1 - gamma))
    assert found.status == Status.OK
    assert_allclose(found.weights, best.x[:16], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_converges_untuned_from_blunt_to_sharp(dtype):
    variants = [partial(rules.minimize, potential=objectives.exponential(s)) for s in (0.1, 2, 50)]
    result = jaxcap.sweep(variants, n=40, alphas=[0.05, 0.5, 1.5, 4], trials=5, dtype=dtype)
    assert result.rules[2] == "minimize(potential=exponential(sharpness=50.0))"
    assert np.all(result["status"] == Status.OK)
    assert result["steps"].max() < 100


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", [optax.sgd(0.1), optax.adam(0.01), optax.lbfgs()])
def test_optax_optimisers_find_the_same_minimum(optimizer):
    found = fit(objectives.exponential(), optimizer=optimizer)
    assert found.status == Status.OK
    assert_allclose(found.weights, fit(objectives.exponential()).weights, atol=1e-4)


def test_the_trajectory_runs_from_the_start_to_the_fit():
    found = fit(objectives.exponential(), optimizer=optax.sgd(0.05), max_steps=30, record=True)
    weights, _, loss = found.trajectory
    assert (found.status, weights.shape) == (Status.MAX_STEPS, (31, 16))
    assert_allclose(weights[0], direction(Y @ X))
    assert_allclose(weights[-1], found.weights)
    assert_allclose(loss, np.log(np.exp(-2 * weights @ SIGNED.T).mean(axis=1)))
    assert np.all(np.diff(loss) < 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("potential", "options", "status"),
    [
        (jnp.log, {}, Status.NON_FINITE),
        (jnp.log, {"optimizer": optax.sgd(0.1)}, Status.NON_FINITE),
        (lambda gamma: jnp.log(jnp.abs(gamma)), {}, Status.DIVERGED),
        (lambda gamma: 1.0 * (gamma < 0), {}, Status.MAX_STEPS),
        (lambda gamma: -gamma, {"fit_bias": True}, Status.MAX_STEPS),
    ],
    ids=["nan", "nan-optax", "pole", "step", "runaway-threshold"],
)
def test_hopeless_potentials_get_a_status(potential, options, status):
    assert Y.sum() != 0
    found = fit(potential, **options)
    assert found.status == status
    assert np.isfinite(found.weights).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit(jnp.sum), r"must return one number for each number.* gave \(\)"),
        (lambda: fit(lambda g: (g, g)), "gave tuple"),
        (lambda: fit(objectives.exponential), r"objectives\.exponential\(\)"),
        (lambda: fit("exponential"), "must be a JAX function"),
        (lambda: fit(jnp.exp, optimizer=optax.adam), "must come from optax"),
        (lambda: fit(jnp.exp, max_steps=10**9, record=True), "lower max_steps"),
        (lambda: objectives.exponential(-1), "sharpness must be a positive number"),
        (lambda: objectives.gardner_derrida(power=0), "error_count"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.slow
def test_gradient_memory_does_not_grow_with_the_steps():
    def memory(steps):
        loss = jax.grad(lambda x: rules.minimize(x, Y, max_steps=steps).weights[0])
        return jax.jit(loss).lower(X).compile().memory_analysis().temp_size_in_bytes

    assert memory(10**6) == memory(10)


@pytest.mark.slow
def test_underflow_is_not_taken_for_a_minimum():
    x, y = np.array([[30.0, 0], [0, 60]]), [1, 1]
    assert rules.minimize(x, y, potential=lambda g: jnp.exp(-50 * g)).status == Status.NON_FINITE
    assert rules.minimize(x, y, potential=objectives.gardner_derrida()).status == Status.OK
    found = rules.minimize(x, y, potential=objectives.exponential(50))
    assert jaxcap.stabilities(found, x, y).min() == pytest.approx(60 / 5**0.5, abs=0.02)
