"""Formulas under `jit`, `vmap` and `grad`, against differences of the plain call in float64."""

import inspect
from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxcap import objectives, rules, tasks, theory
from jaxcap.core.precision import computing_in
from jaxcap.theory import memory
from tests.helpers import compilations, slow_unless

SPECTRUM = np.append(1 / np.arange(1.0, 40), 0)
GAMMA = np.linspace(-0.5, 3, 24).reshape(4, 6)


def errors(rule, make_task=lambda noise: tasks.teacher(noise=noise)):
    measures = theory.training_error, theory.generalization_error
    return lambda alpha, number: [f(rule, alpha, make_task(number)) for f in measures]


def logistic(penalty):
    return partial(rules.minimize, potential=objectives.logistic(), penalty=penalty)


# A function of numbers, and points that lie in each of its regimes.
CASES = {
    "capacity": (
        lambda k, m, y: theory.gardner_capacity(k, input_mean=m, label_mean=y),
        [(0.5, 0.3, 0.6), (-1, 0.8, -0.2), (0, 0.1, 0)],
    ),
    "capacity, ±1": (partial(theory.gardner_capacity, weights="binary"), [(0.05,), (1.5,)]),
    "capacity, flips": (
        lambda k, noise: theory.gardner_capacity(k, task=tasks.teacher(noise=noise)),
        [(0.3, 0.1), (0, 0.8)],
    ),
    "capacity, logistic": (
        lambda k, s: theory.gardner_capacity(k, task=tasks.teacher(sharpness=s)),
        [(0.3, 5), (0, 1)],
    ),
    "capacity, features": (
        lambda ratio: theory.gardner_capacity(task=tasks.random_features(ratio)),
        [(0.5,), (3,)],
    ),
    "stability": (
        lambda alpha, noise: theory.gardner_stability(alpha, task=tasks.teacher(noise=noise)),
        [(0.2, 0.1), (8, 0.01), (1, 0.9), (1, 0.5)],
    ),
    "feature matrix's stability": (
        lambda alpha, s: theory.feature_matrix_stability(alpha, task=tasks.mixture(s)),
        [(0.2, 1), (0.9, 2)],
    ),
    "hebb": (errors("hebb", tasks.mixture), [(0.3, 1), (20, 0.5)]),
    "clipped_hebb": (errors("clipped_hebb"), [(0.3, 0.1), (20, 0.7)]),
    "clipped_hebb, ±1": (
        errors("clipped_hebb", lambda noise: tasks.teacher(noise=noise, weights="binary")),
        [(1, 0.1), (60, 0.01), (4000, 0.01)],
    ),
    "pseudo_inverse": (errors("pseudo_inverse"), [(0.5, 0.1), (1.2, 0.5), (30, 0.01)]),
    "on features": (errors("pseudo_inverse", tasks.random_features), [(0.5, 0.5), (3, 2)]),
    "feature_matrix": (errors("feature_matrix"), [(0.5, 0.1), (4, 0.1), (1.3, 0.1)]),
    "max_stability": (errors("max_stability"), [(0.5, 0.1), (2.5, 0.1), (1, 0.5)]),
    "minimize": (lambda alpha, penalty: errors(logistic(penalty))(alpha, 0.1), [(2, 0.1)]),
    **{
        f"{name}, {weights}": (
            lambda alpha, noise, name=name, weights=weights: theory.generalization_error(
                name, alpha, tasks.teacher(noise=noise, weights=weights)
            ),
            [(0.1, 0.2), (1.2, 0.01), (30, 0.1)],
        )
        for name, weights in [("gibbs", "gaussian"), ("bayes", "gaussian"), ("bayes", "binary")]
    },
    "ridge": (
        lambda p, ridge, noise, power: theory.ridge_curve(
            p, SPECTRUM * np.arange(1, 41) ** -power, SPECTRUM, noise, ridge, True
        ),
        [(10, 0.1, 0.3, 0.5), (300, 5, 0.1, 1), (20, 0, 0.3, 0.1), (60, 0, 0.3, 0.1)],
    ),
    "retrieval": (
        lambda alpha, t: memory.retrieval(alpha, t)[:3],
        [(0.05, 0.4), (0.13, 0), (0.12, 0.01), (0, 0.5), (0.3, 0.5), (0.3, 0), (0.1, 2)],
    ),
    "dreaming": (
        lambda *point: memory.retrieval(*point)[:2],
        [(0.3, 0.2, 2), (0.1, 0.2, 0), (0.7, 0, 20), (0.9, 0.5, 1)],
    ),
    "first_step": (lambda m, scale: memory.first_step(m, scale * GAMMA), [(0.3, 1), (-0.9, 0.2)]),
    **{
        f"first_step, {rule}": (
            lambda m, alpha, rule=rule: memory.first_step(m, rule, alpha),
            [(0.3, 0.1), (0.9, 0.8)],
        )
        for rule in ("hebb", "feature_matrix", "max_stability")
    },
}


def slopes(function, point, h=1e-5):
    """Second-order differences from above, since some arguments stop at zero."""
    values = [[function(*point + k * step) for k in range(3)] for step in h * np.eye(len(point))]
    return np.tensordot([-1.5, 2, -0.5], np.array(values), (0, 1)).T / h


@pytest.mark.parametrize("name", slow_unless(CASES, {"capacity"}))
def test_values_and_gradients_in_float32(name):
    assert_as_differences(name, np.float32, 5e-3)


@pytest.mark.parametrize("name", ["stability", "on features", "bayes, binary", "ridge", "dreaming"])
@pytest.mark.slow
def test_values_and_gradients_in_float64(name):
    assert_as_differences(name, np.float64, 1e-5)


def assert_as_differences(name, dtype, tolerance):
    function, points = CASES[name][0], np.array(CASES[name][1], float)

    def both(point):
        values = jax.numpy.array(function(*point))
        return values, values

    with computing_in(dtype), jax.numpy_dtype_promotion("standard"):
        found, values = jax.jit(jax.vmap(jax.jacrev(both, has_aux=True)))(points)
    for point, value, slope in zip(points, values, found, strict=True):
        wanted = np.array(function(*point))
        assert_allclose(value, wanted, tolerance / 50, tolerance / 5000, err_msg=str(point))
        exists = np.isfinite(wanted)
        if exists.all() or name == "dreaming":
            differences = slopes(function, point)[exists]
            floor = tolerance * max(1e-2, abs(differences).max() / 10)
            assert_allclose(
                np.array(slope)[exists], differences, tolerance, floor, err_msg=str(point)
            )


@pytest.mark.slow
def test_a_second_derivative_of_a_root():
    wanted = np.diff(theory.gardner_stability([0.999, 1, 1.001]), 2).item() / 1e-6
    assert jax.grad(jax.grad(theory.gardner_stability))(1.0) == pytest.approx(wanted, 1e-4)


def test_a_plain_call_compiles_nothing():
    with compilations() as compiled:
        for name in CASES.keys() - {"minimize", "on features", "capacity, features"}:
            function, points = CASES[name]
            assert np.array(function(*points[0])).dtype == np.float64
    assert not compiled


@pytest.mark.parametrize(
    "function",
    [
        theory.gardner_stability,
        theory.feature_matrix_stability,
        lambda kappa: theory.gardner_capacity(kappa, task="teacher"),
        lambda kappa: theory.gardner_capacity(kappa, weights="binary"),
        lambda alpha: theory.training_error("pseudo_inverse", alpha),
        lambda alpha: theory.generalization_error("bayes", alpha),
        lambda alpha: theory.generalization_error("pseudo_inverse", alpha),
        lambda alpha: theory.generalization_error("feature_matrix", alpha),
        lambda noise: theory.training_error("pseudo_inverse", 0.5, tasks.teacher(noise=noise)),
        lambda noise: theory.training_error("feature_matrix", 0.5, tasks.teacher(noise=noise)),
        lambda noise: theory.generalization_error("feature_matrix", 3, tasks.teacher(noise=noise)),
        lambda ridge: theory.ridge_curve(10, SPECTRUM, SPECTRUM, ridge=ridge).test_mse,
        lambda alpha: memory.retrieval(alpha).overlap,
        lambda m: memory.first_step(m, GAMMA),
    ],
)
@pytest.mark.slow
def test_what_a_plain_call_refuses_is_nan(function):
    with pytest.raises(ValueError, match=r"\w"):
        function(-2.0)
    assert np.isnan(jax.jit(function)(-2.0))


@pytest.mark.parametrize(
    "function",
    [
        lambda z, alpha: errors("pseudo_inverse")(alpha, z)[1],
        lambda z, alpha: errors("feature_matrix")(alpha, z)[1],
        lambda z, alpha: errors("max_stability")(alpha, z)[1],
        lambda z, alpha: memory.first_step(z, "feature_matrix", alpha),
        lambda z, alpha: theory.feature_matrix_stability(alpha, task=tasks.random(input_mean=z)),
    ],
)
@pytest.mark.slow
def test_a_load_without_a_slope_spoils_only_its_own(function):
    loads = np.array([0.5, 1, 9])
    found = jax.jit(jax.jacrev(lambda z: function(z, loads)))(0.1)
    assert found[0] == pytest.approx(
        slopes(lambda z: function(z, 0.5), np.array([0.1])).item(), 1e-3
    )
    assert np.isnan(found[np.isnan(function(0.1, loads))]).all()


def test_a_clean_cue_counts_the_signs():
    assert memory.first_step([1, -1], [1e-20, 0, 3]).tolist() == [2 / 3, -2 / 3]
    assert memory.first_step([], GAMMA).shape == (0,)


def test_jax_arrays_that_are_not_traced_are_plain():
    assert theory.gardner_capacity(0.3, signs=jax.numpy.zeros(3)) == theory.gardner_capacity(0.3)


TRACEABLE = {
    *("gardner_capacity", "gardner_stability", "feature_matrix_stability", "ridge_curve"),
    *("generalization_error", "training_error", "retrieval", "first_step"),
    *("predict", "held_out_mse"),
}


@pytest.mark.parametrize("module", [theory, memory])
def test_every_other_formula_refuses_by_name(module):
    for name in set(module.__all__) - TRACEABLE:
        if inspect.isfunction(function := getattr(module, name)):
            with pytest.raises(TypeError, match=f"{name} cannot be traced"):
                jax.jit(function)(1.0)
