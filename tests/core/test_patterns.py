import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxcap.core.patterns import Patterns
from jaxcap.core.precision import standard_arithmetic
from tests.helpers import gaussian_set

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.parametrize("options", [{}, {"size": 1.0, "centre": False}])
@pytest.mark.parametrize("fit_bias", [False, True])
@standard_arithmetic  # as inside jaxcap's programs
def test_a_constant_input_keeps_the_fields(fit_bias, options):
    x, y = gaussian_set(0, 6, 3)
    x, y, weights, bias = 5 + 3 * x, y * (np.arange(6) != 2), x[0], 0.7 * fit_bias
    patterns = Patterns(jnp.asarray(x), jnp.asarray(y), jnp.asarray(y != 0), fit_bias)
    longer, constant = patterns.with_constant_input(**options)
    unit = constant.join(weights, bias)
    assert_allclose(longer.aligned_fields(unit), y * (x @ weights + bias))
    assert_allclose(np.append(*constant.split(unit)), np.append(weights, bias))


@standard_arithmetic  # as inside jaxcap's programs
def test_a_target_of_zero_counts():
    x, y = gaussian_set(0, 6, 3)[0], np.array([0.0, 2, 0, 1, 5, 7])
    patterns = Patterns.of(jnp.asarray(x), jnp.asarray(y), fit_bias=True).first(4)
    assert patterns.count == 4
    assert_allclose(patterns.centred().mean_y, y[:4].mean())
    assert_allclose(patterns.centred().mean_x, x[:4].mean(axis=0))
