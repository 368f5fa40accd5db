"""`predict` with a penalty."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxcap
from jaxcap import objectives, tasks, theory
from jaxcap.core.precision import computing_in
from tests.helpers import assert_mean, reference

TABLES = reference("replica")
HINGE = objectives.gardner_derrida(1, 1)
LOSSES = {"hinge": HINGE, "logistic": objectives.logistic(), "square": objectives.quadratic()}
TASKS = {
    "teacher": lambda row: tasks.teacher(noise=row["noise"], covariance=np.diag(row["spectrum"])),
    "mixture": lambda row: tasks.mixture(row["separation"]),
    "sign_features": lambda row: tasks.random_features(row["ratio"]),
}
UNEVEN = np.diag(np.linspace(0.2, 3, 120))
slow = partial(pytest.param, marks=pytest.mark.slow)


@pytest.mark.parametrize("loss", ["hinge", slow("logistic"), slow("square")])
def test_matches_the_reference(loss):
    rows = [(make, row) for name, make in TASKS.items() for row in TABLES[f"penalized_{name}"]]
    rows = [(make(row), row) for make, row in rows if row["loss"] == loss]
    assert len(rows) >= 6
    for task, row in rows:
        found = theory.predict(LOSSES[loss], row["alpha"], task, penalty=row["penalty"])
        assert found.is_exact
        for name in ("generalization_error", "training_error"):
            assert getattr(found, name) == pytest.approx(row[name], abs=1e-8)


def test_a_vanishing_penalty_gives_the_widest_margin():
    for task in ("teacher", "mixture", tasks.teacher(noise=0.05)):
        found = theory.predict(HINGE, [0.5, 2], task, penalty=1e-8)
        assert_allclose(1 / found.weight_norm, theory.gardner_stability([0.5, 2], task=task), 1e-6)
        expected = theory.generalization_error("max_stability", [0.5, 2], task=task)
        assert_allclose(found.generalization_error, expected, 1e-6)


def test_the_hinge_puts_a_point_mass_at_its_margin():
    found = theory.predict(HINGE, 1.0, penalty=1e-8)
    optimum = theory.optimal_stabilities(1.0)
    levels = [-np.inf, optimum.kappa - 1e-4, optimum.kappa + 1e-4, 1.5, np.inf]
    assert_allclose(found.cdf(levels), optimum.cdf(levels), atol=1e-6)
    assert found.mean_stability == pytest.approx(optimum.mean, rel=1e-6)
    with pytest.raises(ValueError, match="gamma must hold numbers"):
        found.cdf(np.ma.array([0.0, 1], mask=[0, 1]))


@pytest.mark.slow
@pytest.mark.parametrize(
    "task",
    [
        tasks.random(),
        tasks.teacher(noise=0.1, covariance=UNEVEN),
        tasks.teacher(sharpness=3, weights="binary"),
        tasks.mixture(1.2),
        tasks.random_features(0.5, jnp.tanh, noise=0.05),
    ],
    ids=lambda task: repr(task)[:24],
)
def test_each_task_agrees_with_its_own_simulation(task):
    rule = partial(jaxcap.rules.minimize, potential=LOSSES["logistic"], penalty=0.05)
    norm = {"weight_norm": lambda fit, *_: jnp.linalg.norm(fit.weights)}
    n = task._own_n() or 121
    result = jaxcap.sweep(rule, n=n, alphas=[0.8, 3], trials=24, task=task, measures=norm)
    found = theory.predict(LOSSES["logistic"], result.alphas, task, penalty=0.05)
    for name in {"weight_norm", "generalization_error"} & set(result.arrays):
        for samples, expected in zip(result[name][0], getattr(found, name), strict=True):
            assert_mean(samples, expected)
    assert_mean(result["training_error"][0, 1], found.training_error[1])

    drawn = result._theory("training_error", {"rule": 0}, {"alpha": result.alphas})
    assert_allclose(drawn, found.training_error)


def flipped_hinge(alpha, penalty, kappa, noise):
    potential = objectives.gardner_derrida(kappa, 1)
    return theory.predict(potential, alpha, tasks.teacher(noise=noise / 10), penalty=penalty)


def own_loss_on_features(alpha, penalty, scale, ratio):
    task = tasks.random_features(ratio, lambda u: jnp.tanh(scale * u), sharpness=2 * ratio)
    return theory.predict(lambda g: jax.nn.softplus(-scale * g), alpha, task, penalty=penalty)


@pytest.mark.slow
@pytest.mark.parametrize("predict", [flipped_hinge, own_loss_on_features])
def test_gradients_match_finite_differences(predict):
    def outcome(point):
        found = predict(*point)
        return found.generalization_error + found.training_error + found.weight_norm

    point = np.array([2.0, 0.1, 1.2, 0.8])
    with computing_in(np.float64):
        both = jax.jit(jax.value_and_grad(outcome))
        numeric = [(both(point + e)[0] - both(point - e)[0]) / 2e-5 for e in 1e-5 * np.eye(4)]
        assert_allclose(both(point)[1], numeric, rtol=2e-5)


@pytest.mark.slow
def test_a_penalty_refuses_a_potential_that_is_not_convex():
    with pytest.raises(ValueError, match="not convex"):
        theory.predict(lambda gamma: jnp.clip(1 - gamma, 0, 2), 2, penalty=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": -1}, "penalty must be finite, and zero or above"),
        ({"penalty": np.nan}, "penalty must be"),
        ({"penalty": [1, 2, 3]}, "does not broadcast"),
        ({"alpha": np.ma.array([1, 2], mask=[0, 1])}, "alpha"),
        ({"task": tasks.random_features(activation=jax.nn.relu)}, "odd activation"),
        ({"task": tasks.random(label_mean=0.5)}, "unbalanced labels"),
        ({"task": tasks.teacher(input_mean=0.5)}, "input_mean = 0.5"),
        ({"task": tasks.teacher(inputs="sparse")}, "sparse inputs"),
        ({"task": tasks.parity(3)}, "does not cover the task"),
        ({"task": tasks.teacher}, "made as in"),
        ({"task": tasks.teacher(covariance=UNEVEN), "penalty": None}, "sphere.*covariance"),
    ],
)
def test_refusals_name_their_cause(options, message):
    with pytest.raises(ValueError, match=message):
        theory.predict(HINGE, **{"alpha": [1, 2], "penalty": 0.1} | options)
