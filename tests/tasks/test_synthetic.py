import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxcap
from jaxcap import tasks
from jaxcap.core.precision import computing_in, standard_arithmetic
from tests.helpers import SIGMAS, assert_mean, assert_share

KEY = jax.random.key(0)
COVARIANCE = 0.6 ** np.abs(np.subtract.outer(np.arange(6), np.arange(6)))


@pytest.mark.parametrize(
    ("inputs", "mean", "values"),
    [
        ("binary", 0, {-1, 1}),
        ("binary", 0.6, {-1, 1}),
        ("sparse", 0.1, {0, 1}),
        ("gaussian", 2, None),
    ],
)
def test_inputs_and_labels_have_their_means(inputs, mean, values):
    task = tasks.random(inputs=inputs, input_mean=mean, label_mean=-0.4)
    x, y, _ = task.sample(KEY, 40, 2000)
    assert_mean(x, mean)
    assert_mean(y, -0.4)
    assert values is None or set(np.unique(x)) == values
    with computing_in(np.float64):
        shorter = task.sample(KEY, 40, 7)
        assert_array_equal(shorter.x, x[:7])
        assert_array_equal(shorter.y, y[:7])


def test_correlated_inputs_have_their_covariance():
    x = tasks.random(covariance=COVARIANCE).sample(KEY, 6, 20_000).x
    assert_allclose(np.cov(x.T), COVARIANCE, atol=SIGMAS * np.sqrt(2 / 20_000))


def test_label_noise():
    x, y, weights = tasks.teacher(noise=0.2).sample(KEY, 30, 5000)
    assert_share(np.mean(np.sign(x @ weights) != y), 0.2, 5000)


@pytest.mark.parametrize("unit", ["perceptron", "hyper_ridge"])
@standard_arithmetic  # as inside jaxcap's programs
def test_generalization_error_equals_the_error_on_fresh_patterns(unit):
    task = tasks.teacher(covariance=COVARIANCE, input_mean=0.3)
    (x, y, teacher), test, *_ = task._draw(KEY, 6, 200_000, np.float32)
    for weights in (teacher + 0.5, -teacher, 0 * teacher):
        fit = jaxcap.Fit(weights, bias=0.7, unit=unit)
        assert_share(np.mean(fit.predict(x) != y), test(fit, 0), len(y))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": "ternary"}, "choose from binary, gaussian, sparse"),
        ({"input_mean": 1}, "input_mean must be between"),
        ({"noise": 2}, "noise must be a probability"),
        ({"covariance": [[1, 2], [2, 1]]}, "negative eigenvalue -1"),
        ({"covariance": [[1, 0.5], [0, 1]]}, "symmetric"),
        ({"covariance": np.eye(2), "inputs": "binary"}, "needs gaussian inputs"),
        ({"covariance": np.eye(2)}, "n is 5, but the covariance is for 2"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        tasks.teacher(**options).sample(KEY, 5, 5)
