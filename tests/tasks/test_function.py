from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtr

import jaxcap
from jaxcap.tasks import from_function
from tests.helpers import assert_mean, assert_share


def sorted_clouds(key, n, p, distance=1.0):
    """All of one class, and then all of the other."""
    y = jnp.arange(p) < p // 2
    centre = distance * jnp.eye(n)[0]
    return jax.random.normal(key, (p, n)) + jnp.where(y[:, None], centre, -centre), y, centre


def test_held_out_error_is_the_exact_one_and_sorted_rows_are_dealt_out():
    measures = {
        "field": lambda fit, *_, teacher: fit.weights @ teacher / jnp.linalg.norm(fit.weights),
        "labels": lambda fit, x, y, mask: y.mean(where=mask),
    }
    options = {"task": from_function(sorted_clouds, 200), "grid": {"distance": [0.5, 1.5]}}
    result = jaxcap.sweep("hebb", n=6, alphas=[1, 4], trials=200, measures=measures, **options)
    for point in np.ndindex(1, 2, 2):
        assert_mean(result["generalization_error"][point] - ndtr(-result["field"][point]), 0)
        assert_mean(result["labels"][point], 0)


def gaussian(key, n, p):
    input_key, label_key = jax.random.split(key)
    return jax.random.normal(input_key, (p, n)), jax.random.bernoulli(label_key, shape=(p,))


@pytest.mark.slow
def test_nested_draws_keep_their_order():
    x, y, _ = from_function(gaussian).sample(jax.random.key(1), 3, 5)
    expected = gaussian(jax.random.key(1), 3, 5)
    assert_allclose(x, expected[0], rtol=1e-6)
    assert_allclose(y, 2.0 * np.asarray(expected[1]) - 1)


@pytest.mark.slow
def test_its_capacity_curve_is_covers_and_an_edit_refuses_the_checkpoint():
    options = {"n": 6, "alphas": [1.5, 2, 3], "trials": 300, "checkpoint": "run.npz"}
    curve = jaxcap.capacity_curve(task=from_function(gaussian, 0), **options)
    assert_share(curve.fraction, jaxcap.theory.cover_fraction([9, 12, 18], 5), 300)

    def edited(key, n, p):
        return 1 + gaussian(key, n, p)[0], gaussian(key, n, p)[1]

    edited.__name__ = "gaussian"
    with pytest.raises(ValueError, match="differs in your own functions"):
        jaxcap.capacity_curve(task=from_function(edited, 0), **options)


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
def test_gradients_reach_its_options():
    def stability(distance):
        task = from_function(partial(sorted_clouds, distance=distance), test_size=0)
        run = jaxcap.make_sweep("hebb", n=6, alphas=[2], trials=4, task=task)
        return run(jax.random.key(0))["min_stability"].mean()

    expected = (stability(1 + 1e-6) - stability(1 - 1e-6)) / 2e-6
    assert_allclose(jax.grad(stability)(1.0), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (np.ones((3, 2)), "use tasks.from_data"),
        (lambda key, n, p: jnp.ones((p, n)), r"must return \(x, y\)"),
        (lambda key, n, p: (jnp.ones((n, p)), jnp.ones(p)), r"x of shape \(6, 3\)"),
        (lambda key, n, p: (jnp.ones((p, n)), 1 + jnp.arange(p) % 2), "labels that are not"),
        (lambda key, n, p: (jnp.full((p, n), jnp.nan), jnp.ones(p)), "drew NaN"),
    ],
)
def test_bad_functions_name_their_cause(draw, message):
    with pytest.raises(ValueError, match=message):
        jaxcap.sweep("hebb", n=3, alphas=[2], trials=2, task=from_function(draw, 0))
