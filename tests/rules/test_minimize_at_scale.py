"""`minimize` over nested loads, on wide data, and on raw data in float32."""

from functools import partial

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_breast_cancer

from jaxcap import Status, objectives, rules
from jaxcap.core.patterns import Patterns
from jaxcap.core.precision import standard_arithmetic
from jaxcap.numerics.nested import Loads
from jaxcap.solvers.smooth import solve_nested
from tests.helpers import direction, gaussian_set

pytestmark = pytest.mark.usefixtures("x64")

LOGISTIC, HINGE = objectives.logistic(), objectives.gardner_derrida(1, 1)
LOADS = np.array([2, 7, 12, 24, 48])
slow = partial(pytest.param, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("potential", "penalty", "fit_bias"),
    [
        (HINGE, 0.02, False),
        (objectives.gardner_derrida(1, 2), 0.02, False),
        (LOGISTIC, 0.02, True),
        (LOGISTIC, None, False),
    ],
    ids=["hinge", "squared-hinge", "logistic", "sphere"],
)
@standard_arithmetic  # as inside jaxcap's programs
@pytest.mark.slow
def test_nested_loads_are_vouched_for_and_equal_the_plain_rule(potential, penalty, fit_bias):
    x, y = gaussian_set(3, 48, 12, teacher=True)
    x, y[:2], y[::7] = np.sign(x), (1, -1), 1
    x[20], x[30], y[30] = x[3], x[4], -y[4]  # a repeated pattern and a contradicted one
    nested = partial(solve_nested, loads=Loads.of(LOADS, 48), penalty=penalty, sample_weight=None)
    fits, trusted = jax.jit(nested)(Patterns.of(x, y, fit_bias), potential)
    assert trusted.all()
    for index, rows in enumerate(LOADS):
        mask = np.arange(48) < rows
        plain = rules.minimize(x, y, mask, fit_bias=fit_bias, potential=potential, penalty=penalty)
        assert_allclose(fits.weights[index], plain.weights, atol=1e-7)
        assert_allclose(fits.bias[index], plain.bias, atol=1e-7)


@pytest.mark.slow
@standard_arithmetic  # as inside jaxcap's programs
def test_nothing_is_vouched_for_where_there_may_be_several_minima():
    x, y = gaussian_set(3, 48, 12)
    nested = jax.jit(
        partial(solve_nested, loads=Loads.of(LOADS, 48), penalty=None, sample_weight=None)
    )
    assert not nested(Patterns.of(x, y), objectives.error_count())[1].any()
    _, trusted = nested(Patterns.of(x, y), objectives.exponential())
    assert (trusted[0], trusted[-1]) == (True, False)


@pytest.mark.slow
@pytest.mark.parametrize("penalty", [None, 1e-3])
def test_wide_data_is_solved_in_its_span(penalty):
    x, y = gaussian_set(0, 64, 20_000)
    rule = partial(rules.minimize, fit_bias=True, potential=LOGISTIC, penalty=penalty)
    program = jax.jit(rule).lower(x, y).compile()
    assert program.memory_analysis().temp_size_in_bytes < 20 * x.nbytes
    found = program(x, y)
    pulls = y / (1 + np.exp(y * (x @ found.weights + found.bias)))
    expected = direction(pulls @ x) if penalty is None else pulls @ x / (penalty * 20_000)
    assert found.status == Status.OK
    assert_allclose(found.weights, expected, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("n", [40, 400])
def test_length_that_the_patterns_have_no_use_for_goes_outside_their_span(n):
    x, y = gaussian_set(0, 6, n)
    found = rules.minimize(x, y, potential=objectives.quadratic(1.0))
    assert found.status == Status.OK
    assert_allclose(y * (x @ np.asarray(found.weights)), 1, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("potential", "penalty"), [(objectives.exponential(0.1), None), (LOGISTIC, 0.01), (HINGE, 0.01)]
)
def test_float32_agrees_with_float64_or_says_that_it_does_not(potential, penalty):
    raw, y = load_breast_cancer(return_X_y=True)
    rule = partial(rules.minimize, fit_bias=True, potential=potential, penalty=penalty)
    huge, twins = raw.copy(), raw.copy()
    huge[:, 3] *= 1e4
    twins[:, 2], twins[:, 3] = 1e3 * raw[:, 3] + raw[:, 2], 1e3 * raw[:, 3]
    statuses = []
    for x in (raw, huge, twins):
        narrow, wide = (
            rule(x.astype(np.float32).astype(dtype), y) for dtype in (np.float32, float)
        )
        statuses.append(narrow.status)
        if narrow.status == Status.OK:
            assert wide.status == Status.OK
            assert np.linalg.norm(
                np.subtract(narrow.weights, wide.weights)
            ) < 0.01 * np.linalg.norm(wide.weights)
    assert statuses[0] == Status.OK


@pytest.mark.parametrize(
    ("optimizer", "dtype"),
    [slow(optax.lbfgs(), np.float32), (optax.lookahead(optax.sgd(0.1), 5, 0.5), np.float64)],
    ids=["lbfgs-float32", "lookahead"],
)
def test_optimisers_with_a_state_of_their_own_kind(optimizer, dtype):
    x, y = gaussian_set(0, 24, 16)
    found = rules.minimize(x.astype(dtype), y, optimizer=optimizer)
    pulls = y * np.exp(-2 * y * (x @ np.asarray(found.weights)))
    assert (found.status, found.weights.dtype) == (Status.OK, dtype)
    assert_allclose(found.weights, direction(pulls @ x), atol=2e-3)
