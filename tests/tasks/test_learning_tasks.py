from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import jaxcap
from jaxcap import objectives, tasks
from jaxcap.core.precision import computing_in, standard_arithmetic
from jaxcap.experiments.experiment import task_from_settings, task_settings
from tests.helpers import SIGMAS, assert_mean, assert_share

KEY, N, P = jax.random.key(0), 6, 20_000
COVARIANCE = 4 * 0.6 ** np.abs(np.subtract.outer(np.arange(N), np.arange(N)))
NEW_TASKS = [
    tasks.teacher(inputs="gaussian", sharpness=2.0, weights="binary"),
    tasks.mixture(1.5),
    tasks.random_features(7.0, noise=0.1),
]


def test_logistic_labels_follow_the_standardised_field():
    x, y, weights = tasks.teacher(sharpness=2.0, covariance=COVARIANCE).sample(KEY, N, P)
    field = np.asarray(x @ weights / np.sqrt(weights @ COVARIANCE @ weights))
    for part in np.array_split(np.argsort(field), 8):
        assert_share(np.mean(y[part] > 0), expit(2 * field[part]).mean(), len(part))


def test_a_binary_teacher():
    x, y, weights = tasks.teacher(inputs="gaussian", weights="binary").sample(KEY, N, P)
    assert set(np.asarray(weights)) == {-1, 1}
    assert_array_equal(np.sign(x @ weights), y)


@pytest.mark.parametrize("unit", ["perceptron", "hyper_ridge"])
@standard_arithmetic  # as inside jaxcap's programs
def test_the_mixture_and_its_error(unit):
    (x, y, centre), test, *_ = tasks.mixture(1.5)._draw(KEY, N, P, np.float32)
    assert np.linalg.norm(centre) == pytest.approx(1.5)
    assert_mean(y, 0)
    assert_allclose(np.cov((x - y[:, None] * centre).T), np.eye(N), atol=SIGMAS * np.sqrt(2 / P))
    for weights in (centre + 0.5, -centre, 0 * centre):
        fit = jaxcap.Fit(weights, bias=0.7, unit=unit)
        assert_share(np.mean(fit.predict(x) != y), test(fit, 0), P)


@standard_arithmetic  # as inside jaxcap's programs
def test_random_features_and_their_error():
    (x, y, _), test, *_ = tasks.random_features(0.5, lambda u: u)._draw(KEY, N, P, np.float32)
    assert np.linalg.matrix_rank(x, tol=1e-2) == 3
    # Linear features keep all that the teacher sees, so a unit can match the labels.
    weights = np.linalg.lstsq(x, y, rcond=1e-4)[0]
    assert test(jaxcap.Fit(weights), 0) < 0.01
    other = jaxcap.Fit(weights + 0.3, bias=0.2)
    assert_share(test(other, 0), np.mean(other.predict(x) != y), 2000)


def test_latent_inputs_are_summed_over_blocks_to_unit_variance():
    x = tasks.random_features(7.0, lambda u: u).sample(KEY, N, P).x
    assert np.mean(x**2) == pytest.approx(1, abs=SIGMAS * np.sqrt(2 / (42 * N)))


@pytest.mark.parametrize("task", NEW_TASKS, ids=repr)
def test_a_task_is_remade_from_its_settings(task):
    remade = task_from_settings(task_settings(task))
    assert jax.tree.flatten(remade) == jax.tree.flatten(task)


@pytest.mark.slow
@pytest.mark.parametrize("task", NEW_TASKS, ids=repr)
def test_sets_are_nested_and_alike_in_both_widths_and_under_jit(task):
    x, y, _ = task.sample(KEY, N, P)
    with computing_in(np.float64):
        shorter = jax.jit(lambda task: task.sample(KEY, N, 40))(task)
        assert shorter.x.dtype == np.float64
        assert_allclose(shorter.x, x[:40], atol=1e-6)
        assert_array_equal(shorter.y, y[:40])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tasks.teacher(noise=0.1, sharpness=2), "noise and sharpness .* only one"),
        (lambda: tasks.teacher(sharpness=np.nan), "sharpness must be a positive number"),
        (lambda: tasks.teacher(weights="ternary"), "choose from gaussian, binary"),
        (lambda: tasks.mixture(-1), "separation must be a number, zero or above"),
        (lambda: tasks.random_features(ratio=0), "ratio must be a positive number"),
        (lambda: tasks.random_features(activation="tanh"), "must be a JAX function"),
        (lambda: tasks.random_features(activation=jnp.sum), "one number for each number"),
        (lambda: tasks.random_features(ratio=1e9).sample(KEY, 5, 5), "latent inputs; the most"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.slow
def test_an_activation_that_reads_an_outer_value_sees_it_change():
    gain = {"now": 1.0}
    task = tasks.random_features(activation=lambda u: gain["now"] * u)

    def least_stability():
        return jaxcap.sweep("hebb", n=N, alphas=[1], trials=2, task=task)["min_stability"]

    before, gain["now"] = least_stability(), 2.0
    assert_allclose(least_stability(), 2 * before)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "grid"),
    [
        (tasks.teacher(weights="binary"), {"noise": [0.0, 0.1]}),
        (tasks.teacher(sharpness=1.0), {"task.sharpness": [1.0, 4.0]}),
        (tasks.mixture(), {"separation": [0.7, 1.5]}),
        (tasks.random_features(activation=jnp.tanh, noise=0.05), {"ratio": [0.4, 2.0]}),
    ],
    ids=["flips", "logistic", "mixture", "features"],
)
def test_simulations_follow_their_theory(task, grid):
    potential, alphas, ((name, values),) = objectives.logistic(), [0.5, 2.0], grid.items()
    rule = partial(jaxcap.rules.minimize, potential=potential, penalty=0.1)
    result = jaxcap.sweep(rule, n=151, alphas=alphas, trials=24, task=task, grid=grid)
    for index, value in enumerate(values):
        own = task._with(**{name.removeprefix("task."): value})
        theory = jaxcap.theory.predict(potential, alphas, own, penalty=0.1)
        for load in range(len(alphas)):
            errors = result["generalization_error"][0, index, load]
            assert_mean(errors, theory.generalization_error[load])
        assert_mean(
            result["training_error"][0, index, -1], theory.training_error[-1], 1 / (302 * 24)
        )
