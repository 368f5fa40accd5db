import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxcap import manifolds
from jaxcap.core.precision import computing_in
from tests.manifolds.clouds import as_rows, clouds

pytestmark = pytest.mark.usefixtures("x64")
slow = pytest.mark.slow
X = clouds(0)
ROWS, GROUPS = as_rows(X)


@functools.cache
def with_gradient():
    def loss(x, kappa):
        return manifolds.critical_dimension(x, GROUPS, jax.random.key(3), kappa=kappa)

    return jax.jit(jax.value_and_grad(loss, argnums=(0, 1)))


@pytest.mark.parametrize("kappa", [0.0, 0.5])
def test_it_is_the_capacitys_n_and_its_gradient_matches_finite_differences(kappa):
    loss, step = with_gradient(), 1e-6
    value, (by_x, by_kappa) = loss(ROWS, kappa)
    assert_allclose(value, manifolds.capacity(X, draws=16, seed=3, kappa=kappa).critical_dimension)
    for way in np.random.default_rng(0).normal(size=(3, *ROWS.shape)):
        change = loss(ROWS + step * way, kappa)[0] - loss(ROWS - step * way, kappa)[0]
        assert_allclose(np.sum(by_x * way), change / (2 * step), rtol=1e-5)
    assert_allclose(by_kappa, (loss(ROWS, kappa + step)[0] - value) / step, rtol=1e-4)


def test_what_is_not_finite_spoils_the_value_and_the_gradient():
    spoiled = ROWS.copy()
    spoiled[5, 5] = np.nan
    value, (gradient, _) = with_gradient()(spoiled, 0.0)
    assert np.isnan(value)
    assert np.isnan(gradient).any()
    assert with_gradient()(np.tile(ROWS[:8], (6, 1)), 0.5)[0] == np.inf


def test_a_second_derivative_is_refused():
    with pytest.raises(TypeError, match="first derivative only"):
        jax.eval_shape(jax.hessian(manifolds.critical_dimension), X)


@slow
def test_groups_may_be_traced_and_x_mapped_or_a_list():
    expected = [manifolds.critical_dimension(x) for x in (X, X**3)]
    assert_allclose(jax.vmap(manifolds.critical_dimension)(jnp.stack([X, X**3])), expected)
    assert_allclose(jax.jit(manifolds.critical_dimension)(ROWS, 7 * GROUPS - 9), expected[0])
    assert_allclose(jax.jit(manifolds.critical_dimension)(list(X)), expected[0])


@slow
def test_float32_gives_the_same_gradient():
    value, (gradient, _) = with_gradient()(ROWS, 0.0)
    with computing_in(np.float32):
        narrow, (narrow_gradient, _) = with_gradient()(ROWS.astype(np.float32), 0.0)
    assert narrow.dtype == narrow_gradient.dtype == np.float32
    assert_allclose(narrow, value, rtol=1e-5)
    assert_allclose(narrow_gradient, gradient, atol=1e-3 * np.abs(gradient).max())
