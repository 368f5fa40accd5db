"""Schedules that change abruptly, and plateaus that rounding would end."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.nn import sigmoid
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.special import expit

from jaxcap import Status, online

pytestmark = pytest.mark.slow

HEBB = online.perceptron("hebb")


def hebb_error(total, total_square):
    """From Q = 1 and R = 0, given the integrals of the rate and of its square."""
    overlap = (2 / np.pi) ** 0.5 * total
    return np.arctan2((1 + total_square) ** 0.5, overlap) / np.pi


def test_no_step_passes_over_a_smooth_window():
    def rate(alpha, sigmoid=sigmoid):
        return sigmoid(10 * (alpha - 300)) - sigmoid(10 * (alpha - 310))

    expected = hebb_error(10, quad(lambda a: rate(a, expit) ** 2, 290, 320)[0])
    assert_allclose(online.predict(HEBB, [1000], rate).error, expected, 1e-6)


@pytest.mark.parametrize(
    "is_on", [lambda a: (a > 300) & (a < 300.001), lambda a: (a - 300) ** 2 < 0.0005**2]
)
def test_no_step_passes_over_a_pulse_however_short(is_on):
    found = online.predict(HEBB, [1e4], lambda a: jnp.where(is_on(a), 100.0, 0))
    assert_allclose(found.error, hebb_error(0.1, 10), 1e-6)


def test_a_schedule_may_read_a_random_key():
    key = jax.random.key(0)
    found = online.predict(HEBB, [3], lambda _: jax.random.uniform(key, dtype=jnp.float32))
    rate = float(jax.random.uniform(key, dtype=jnp.float32))
    assert_allclose(found.error, hebb_error(3 * rate, 3 * rate**2), 1e-6)


def test_a_long_table_has_no_jumps():
    knots = np.linspace(0, 100, 5000)
    found = online.predict(HEBB, [100], lambda a: jnp.interp(a, knots, knots / 100))
    assert_allclose(found.error, hebb_error(50, 100 / 3), 1e-6)


def test_annealing_has_a_gradient_in_its_start():
    def exact(t):
        return hebb_error(0.8 * t + np.log(5 / t), 0.64 * t + 1 / t - 1 / 5)

    def error(t):
        return online.predict(HEBB, [5], lambda a: jnp.where(a < t, 0.8, 1 / a)).error[0]

    assert_allclose(jax.grad(error)(2.0), (exact(2.001) - exact(1.999)) / 0.002, 1e-3)


def test_too_many_jumps_are_reported():
    with pytest.warns(RuntimeWarning, match="too many jumps"):
        found = online.predict(HEBB, [100, 5000], lambda a: jnp.floor(a) % 2)
    assert_allclose(found.error, [hebb_error(50, 50), np.nan], 1e-6)


JUMPS = {
    "where": lambda a, t: jnp.where(a < t, 0.8, 0.1),
    "searchsorted": lambda a, t: jnp.array([0.8, 0.1])[jnp.searchsorted(t[None], a)],
    "maximum": lambda a, t: jnp.where(jnp.maximum(t - a, 0) != 0, 0.8, 0.1),
    "floor": lambda a, t: jnp.maximum(0.8 - 0.7 * jnp.floor(a / t), 0.1),
}


@pytest.mark.parametrize("name", JUMPS)
def test_the_time_of_a_jump_has_a_gradient(name):
    def exact(t):
        return hebb_error(0.8 * t + 0.1 * (5 - t), 0.64 * t + 0.01 * (5 - t))

    slope = jax.grad(lambda t: online.predict(HEBB, [5], lambda a: JUMPS[name](a, t)).error[0])
    assert_allclose(slope(2.0), (exact(2.001) - exact(1.999)) / 0.002, 1e-3)


def test_rounding_does_not_end_a_plateau_with_a_clean_status():
    rng, model, alphas = np.random.default_rng(0), online.committee(3, 3), [100, 600, 1200]
    start = online.Overlaps(np.diag(rng.uniform(0, 0.5, 3)), rng.uniform(0, 1e-12, (3, 3)))
    plain = online.predict(model, alphas, 0.9, start)
    assert plain.error[1] > 0.05 > 1e-6 > plain.error[2]
    narrow = jax.jit(lambda rate: online.predict(model, alphas, rate, start))(0.9)
    assert narrow.status.tolist() == [Status.OK, Status.IMPRECISE, Status.IMPRECISE]
    assert_allclose(narrow.error, [plain.error[0], np.nan, np.nan], 1e-3)
