import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxcap.core.patterns import Patterns
from jaxcap.numerics.span import in_span
from tests.helpers import gaussian_set

pytestmark = pytest.mark.usefixtures("x64")

X, Y = gaussian_set(0, 5, 300)
KEPT = np.array([1.0, 1, 0, 1, 1])


def ridge(x, y):
    return jnp.linalg.solve(x @ x.T + 30 * jnp.eye(len(x)), y) @ x


def test_values_and_two_derivatives_are_those_of_the_whole_space():
    step = gaussian_set(1, 5, 300)[0]

    def in_the_span(x, y):
        small, span = in_span(Patterns.of(x, y))
        assert small.x.shape == (5, 5)
        return span.expand(ridge(small.x, y))

    def along(solve):
        def value(t):
            return solve((X + t * step) * KEPT[:, None], Y * KEPT) @ np.cos(np.arange(300))

        return jax.jit(lambda t: (value(t), *jax.jvp(jax.grad(value), (t,), (1.0,))))(0.0)

    assert_allclose(along(in_the_span), along(ridge), rtol=1e-9)
