import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxcap.core.patterns import Patterns
from tests.helpers import gaussian_set

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.parametrize("options", [{}, {"size": 1.0, "centre": False}])
@pytest.mark.parametrize("fit_bias", [False, True])
def test_a_constant_input_keeps_the_fields(fit_bias, options):
    x, y = gaussian_set(0, 6, 3)
    x, y, weights, bias = 5 + 3 * x, y * (np.arange(6) != 2), x[0], 0.7 * fit_bias
    patterns = Patterns(jnp.asarray(x), jnp.asarray(y), fit_bias)
    longer, constant = patterns.with_constant_input(**options)
    unit = constant.join(weights, bias)
    assert_allclose(longer.aligned_fields(unit), y * (x @ weights + bias))
    assert_allclose(np.append(*constant.split(unit)), np.append(weights, bias))
