"""One contract, checked for every rule."""

import functools
import inspect
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxcap
from jaxcap import Status
from tests.helpers import direction, gaussian_set

pytestmark = [pytest.mark.usefixtures("x64"), pytest.mark.parametrize("name", jaxcap.rules.__all__)]

P, N = 12, 5
X, Y = gaussian_set(0, P, N, teacher=True)
ALL = np.ones(P, bool)


def rule(name):
    return getattr(jaxcap.rules, name)


@functools.cache
def batched(name):
    """One compilation serves the tests of jit, vmap and traced bad input."""
    return jax.jit(jax.vmap(rule(name)))


@pytest.mark.slow
def test_jit_of_vmap_equals_a_loop(name):
    sets = [gaussian_set(seed, P, N, teacher=True) for seed in range(3)]
    masks = np.arange(P) < np.array([[P], [3], [N]])
    fits = batched(name)(*map(np.stack, zip(*sets, strict=True)), masks)
    for index, (x, y) in enumerate(sets):
        fit = rule(name)(x, y, masks[index])
        assert_allclose(fits.weights[index], fit.weights, atol=1e-7)
        assert fits.status[index] == fit.status


@pytest.mark.slow
def test_a_bad_set_does_not_spoil_its_batch(name):
    broken, contradictory = X.copy(), np.tile(X[0], (P, 1))
    broken[2, 1] = np.nan
    fits = batched(name)(
        np.stack([broken, contradictory, X]), np.stack([Y] * 3), np.stack([ALL] * 3)
    )
    assert fits.status[0] == Status.NON_FINITE
    assert not fits.weights[0].any()
    assert fits.status[1] == rule(name)(contradictory, Y).status != Status.NON_FINITE
    assert_allclose(fits.weights[2], rule(name)(X, Y).weights, atol=1e-7)


@pytest.mark.parametrize("kept", [[1, 4, 5, 9], [0, 1, 3, 4, 6, 7, 8, 11]], ids=["few", "many"])
@pytest.mark.slow
def test_mask_equals_slicing(name, kept):
    fit_bias, mask = len(kept) > N and name != "gibbs", np.isin(np.arange(P), kept)
    x, y = np.where(mask[:, None], X, np.nan), np.where(mask, Y, 7)
    masked = rule(name)(x, y, mask, fit_bias=fit_bias)
    sliced = rule(name)(X[kept], Y[kept], fit_bias=fit_bias)
    assert_allclose(masked.weights, sliced.weights, atol=1e-7)
    assert_allclose(masked.bias, sliced.bias, atol=1e-7)
    assert masked.status == sliced.status


def test_computes_in_the_width_of_x(name):
    narrow, wide = rule(name)(X.astype(np.float32), Y), rule(name)(X, Y)
    assert (narrow.weights.dtype, narrow.bias.dtype) == (jnp.float32, jnp.float32)
    assert (wide.weights.dtype, wide.bias.dtype) == (jnp.float64, jnp.float64)
    assert narrow.status == wide.status
    assert_allclose(direction(narrow.weights), direction(wide.weights), atol=5e-3)


@pytest.mark.slow
def test_fit_bias_separates_shifted_classes(name):
    if name == "gibbs":
        pytest.skip("it refuses a bias")
    y = np.resize([1.0, -1.0, -1.0], P)
    x = 0.1 * X + 1.0
    x[:, 0] += 1.5 + 1.2 * y
    if name == "feature_matrix":  # its weakest feature must be the label's, not the noise's
        x[:, 1:] = X[:, 1:]
    fit = rule(name)(x, y, fit_bias=True)
    assert_array_equal(np.sign(fit.predict(x)), y)
    assert fit.bias != 0
    assert (rule(name)(x, y).bias == 0) == (fit.unit != "hyper_ridge")


@pytest.mark.parametrize("fit_bias", [False, True])
@pytest.mark.slow
def test_degenerate_input_gives_a_finite_fit(name, fit_bias):
    fit_bias &= name != "gibbs"
    for x, y, mask in [
        (np.zeros((P, N)), Y, ALL),
        (np.ones((P, N)), Y, ALL),
        (X, np.ones(P), ALL),
        (X, Y, ~ALL),
        (X, Y, np.arange(P) == 3),
    ]:
        fit = rule(name)(x, y, mask, fit_bias=fit_bias)
        assert Status(int(fit.status)) != Status.NON_FINITE
        fields = x @ np.asarray(fit.weights) + float(fit.bias)
        is_on = fields if fit.unit != "hyper_ridge" else 1 - np.abs(fields)
        is_clear = mask & (np.abs(is_on) > 1e-9)  # rounding decides the others
        wrong, doubtful = np.sum(is_clear & (y * is_on < 0)), np.sum(mask & ~is_clear)
        errors = float(jaxcap.training_error(fit, x, y, mask)) * mask.sum()
        assert wrong <= round(errors) <= wrong + doubtful


def test_input_as_users_have_it(name):
    x = np.round(3 * X)
    expected = rule(name)(x, Y).weights
    of_bits = rule(name)(x, 1.0 * (Y > 0)).weights if name == "least_squares" else expected
    for given_x, given_y, weights in [
        (x.astype(int).tolist(), Y.astype(int).tolist(), expected),
        (pd.DataFrame(x).astype("Int64"), pd.Series(Y > 0), of_bits),
        (x.astype(np.int8), (Y > 0).astype(np.uint8), of_bits),
    ]:
        assert_array_equal(rule(name)(given_x, given_y).weights, weights)


def test_is_a_plain_documented_function(name):
    parameters = list(inspect.signature(rule(name)).parameters)
    assert parameters[:5] == ["x", "y", "mask", "key", "fit_bias"]
    assert pickle.loads(pickle.dumps(rule(name))) is rule(name)
    assert all(part in rule(name).__doc__ for part in (">>>", "Args:", "Returns:"))
    with pytest.raises(ValueError, match="y must have shape"):
        rule(name)(X, Y[:-1])
