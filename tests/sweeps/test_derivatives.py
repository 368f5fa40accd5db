"""A derivative is right, or else it is refused."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcap
from jaxcap import objectives, rules, tasks, theory
from jaxcap.core.precision import computing_in

LOSSES = {
    "logistic": objectives.logistic(),
    "hinge": objectives.gardner_derrida(1, 1),
    "squared hinge": objectives.gardner_derrida(1, 2),
    "quadratic": objectives.quadratic(),
    "exponential": objectives.exponential(1.0),
}


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.slow
def test_predictions_in_float32_against_differences_in_float64(loss):
    def error(alpha, log_penalty, noise, exp=jnp.exp):
        task, penalty = tasks.teacher(noise=noise), exp(log_penalty)
        return theory.predict(LOSSES[loss], alpha, task, penalty=penalty).generalization_error

    gradient = jax.jit(jax.grad(error, (0, 1, 2)))
    for alpha in (0.5, 1.0, 4.0):
        for penalty in (1e-6, 1e-4, 1e-2):
            point = np.array([alpha, np.log(penalty), 0.1])
            steps = 1e-4 * np.eye(3)
            wanted = [(error(*point + h, np.exp) - error(*point - h, np.exp)) / 2e-4 for h in steps]
            np.testing.assert_allclose(gradient(*point.tolist()), wanted, rtol=5e-3, atol=5e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.slow
def test_the_logistic_loss_keeps_its_digits_and_its_derivatives_far_out(dtype):
    gamma = np.linspace(-30, 80, 221).astype(dtype)
    with computing_in(dtype):
        loss = objectives.logistic()
        third = jax.grad(jax.grad(jax.grad(lambda g: loss.function(g, 1.0))))
        assert np.isfinite(jax.vmap(third)(gamma)).all()
        wanted = np.logaddexp(0, -gamma.astype(float))
        np.testing.assert_allclose(loss(gamma), wanted, rtol=100 * np.finfo(dtype).eps)


def swept(task, name, ridge=0.5):
    rule = partial(rules.pseudo_inverse, ridge=ridge)
    return jaxcap.make_sweep(rule, n=8, alphas=[1], trials=2, task=task)(None)[name].mean()


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
@pytest.mark.slow
def test_a_count_has_none_and_the_measures_beside_it_keep_theirs(wrap):
    task = tasks.random_features()
    for name in ("training_error", "generalization_error"):
        with pytest.raises(TypeError, match=f"{name} changes in steps.*predict"):
            jax.grad(wrap(partial(swept, task, name)))(0.5)
    smooth = partial(swept, task, "min_stability")
    wanted = (smooth(0.51) - smooth(0.49)) / 0.02
    assert jax.grad(wrap(smooth))(0.5) == pytest.approx(float(wanted), rel=1e-2)


def test_a_training_error_has_none():
    def error(weights):
        return jaxcap.training_error(jaxcap.Fit(weights), jnp.eye(2), [1, -1])

    with pytest.raises(TypeError, match="changes in steps"):
        jax.grad(error)(jnp.ones(2))
    assert np.isnan(jax.jacfwd(error)(jnp.ones(2))).all()


@pytest.mark.parametrize(
    "make",
    [
        lambda value: tasks.teacher(noise=value),
        lambda value: tasks.teacher(sharpness=value),
        lambda value: tasks.teacher(inputs="gaussian", input_mean=value),
        lambda value: tasks.random(input_mean=value),
        lambda value: tasks.random(label_mean=value),
        tasks.random_features,
    ],
)
@pytest.mark.slow
def test_what_decides_a_discrete_draw_has_none(make):
    with pytest.raises(TypeError, match=r"changes in steps.*predict"):
        jax.grad(lambda value: swept(make(value), "min_stability"))(0.3)


def test_a_stepwise_rule_has_none():
    def stability(kappa):
        run = jaxcap.make_sweep(partial(rules.perceptron, kappa=kappa), n=8, alphas=[1], trials=1)
        return run(None)["min_stability"].mean()

    with pytest.raises(TypeError, match="steps with the input of perceptron"):
        jax.grad(stability)(0.1)
