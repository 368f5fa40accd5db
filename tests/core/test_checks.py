import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxcap
from jaxcap import rules

X, Y = [[1.0, 2.0], [3.0, 4.0], [5.0, 7.0]], [1, -1, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": [1, 2, 3]}, r"x must have shape \(patterns, inputs\)"),
        ({"x": [[1, 2], [3], [4, 5]]}, "x is not rectangular"),
        ({"x": np.zeros((0, 2)), "y": []}, "x has no rows"),
        ({"x": [[1, 2], [np.nan, 4], [5, 6]]}, "x has NaN or infinity in row 1, column 0"),
        ({"x": pd.DataFrame({"a": [1, 2, 3], "kind": list("uvw")})}, "'u' in row 0, column 'kind'"),
        ({"x": np.ones((3, 2), complex)}, "x must be real"),
        ({"y": [[1, 1], [-1, 1], [1, 1]]}, r"y must have shape \(3,\)"),
        ({"y": [1, np.nan, 1]}, "y has NaN or no value in row 1"),
        ({"y": [-1, 0, 1]}, "y must hold two labels.* has 3"),
        ({"mask": [True, False]}, r"mask must have shape \(3,\)"),
        ({"mask": [0, 1, 2]}, "mask must hold booleans"),
        ({"key": 3}, "key must be one JAX key"),
        ({"max_passes": 1.5}, "max_passes must be a whole number"),
        ({"kappa": -1}, "kappa must be a number, zero or above"),
        ({"initial": [1, 2, 3]}, r"initial must have shape \(2,\)"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        rules.perceptron(**{"x": X, "y": Y} | arguments)


@pytest.mark.parametrize("origin", [20260101, 1.7e9])
def test_differences_that_float32_drops_get_a_warning_under_jit(origin):
    x = np.arange(6)[:, None] + [0, origin]
    assert rules.hebb(x, [0, 0, 0, 1, 1, 1]).weights.tolist() == [9, 9]
    with pytest.warns(RuntimeWarning, match="float32 blurs the differences in column 1"):
        jax.jit(lambda y: rules.hebb(x, y))(np.arange(6) > 2)


def test_a_potential_written_for_numpy_is_told_what_to_use():
    for potential in (lambda g: np.exp(-g), lambda g: max(0, 1 - g)):
        with pytest.raises((TypeError, ValueError), match=r"use jax\.numpy, with jnp\.where"):
            rules.minimize(X, Y, potential=potential)


def test_an_unknown_option_lists_the_known_ones():
    with pytest.raises(TypeError, match=r"lam.*its options are fit_bias, ridge"):
        rules.pseudo_inverse(X, Y, lam=1)


def test_old_style_keys_are_the_same_keys():
    old, new = (rules.perceptron(X, Y, key=k) for k in (jax.random.PRNGKey(5), jax.random.key(5)))
    assert_allclose(old.weights, new.weights)


def test_stabilities_leave_the_threshold_out_of_the_norm():
    fit = jaxcap.Fit(np.array([2.0]), bias=-201.0)
    assert_allclose(jaxcap.stabilities(fit, [[100], [101]], [0, 1]), [0.5, 0.5])


def test_masked_rows_are_passed_over():
    fit, x = jaxcap.Fit(np.array([3.0, 4.0])), [[3, 4], [0, 0]]
    assert jaxcap.stabilities(fit, x, [1, 1], [True, False]).min() == 5
    assert jaxcap.training_error(fit, x, [1, 1], [True, False]) == 0
    assert jaxcap.training_error(fit, x, [1, 1]) == 0.5
    assert jaxcap.training_error(fit, x, [1, 1], [False, False]) == 0
