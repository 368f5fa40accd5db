"""reinforced_bp, clipped_hebb and bayes, against exact answers, theory and their equations."""

import itertools
from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import erfcx
from scipy.stats import norm

import jaxcap
from jaxcap import Status, count_solutions, rules, tasks
from jaxcap.solvers.message_passing import _log_likelihood_derivatives
from tests.helpers import assert_mean, direction, gaussian_set

pytestmark = pytest.mark.usefixtures("x64")

P, N = 300, 100  # an even N, so that ±1 inputs can give zero fields


def first(rows):
    return np.arange(P) < rows


def spins(seed):
    rng = np.random.default_rng(seed)
    return rng.choice([-1.0, 1.0], (P, N)), rng.choice([-1.0, 1.0], P)


def sets_of(seeds):
    return (gaussian_set(seed, P, N) for seed in seeds)


@pytest.mark.parametrize(
    ("inputs", "rows"),
    [
        (lambda x: x, 1),
        (lambda x: x, 30),
        (lambda x: x, 50),
        (lambda x: 0.1 * x, 50),
        (lambda x: 1e200 * x, 50),
        (lambda x: (x + 1) / 2, 30),
        (lambda x: x + np.roll(x, 1, axis=1) + np.roll(x, 2, axis=1), 30),
    ],
    ids=["one", "easy", "harder", "decimal", "huge", "uncentred", "correlated"],
)
def test_reinforced_bp_stores_easy_sets_with_weights_of_one(inputs, rows):
    for seed in range(5):
        x, y = spins(seed)
        x = inputs(x)
        fit = rules.reinforced_bp(x, y, first(rows))
        assert fit.status == Status.OK
        assert np.all(np.abs(fit.weights) == 1)
        assert np.min((y * (x @ np.asarray(fit.weights)))[:rows]) > 0.5 * np.abs(x).max() / 3


def test_reinforced_bp_takes_the_steps_of_its_equations():
    x, y = gaussian_set(0, P, N)
    a = (y[:, None] * x / np.linalg.norm(x, axis=1, keepdims=True))[:75]
    w, fields, g, v, rate = np.zeros(N), np.zeros(N), np.zeros(75), 1.0, 0.05
    for t in range(10):
        h = a @ w - v * g
        g = norm.pdf(h / np.sqrt(v)) / (np.sqrt(v) * norm.cdf(h / np.sqrt(v)))
        fields = a.T @ g + g @ (g + h / v) / N * w + (1 - (1 - rate) ** t) * fields
        w = np.tanh(fields)
        v = np.mean(1 - w**2)
    fit = rules.reinforced_bp(x, y, first(75), rate=rate, max_steps=10)
    assert_array_equal(fit.weights, np.sign(fields))


def test_reinforced_bp_reaches_kappa():
    x, y = spins(0)
    for kappa, rows in [(0.6, 25), (-0.4, 100)]:
        fit = rules.reinforced_bp(x, y, first(rows), kappa=kappa)
        assert fit.status == Status.OK
        assert np.min((y * (x @ np.asarray(fit.weights)))[:rows]) >= round(kappa * N**0.5)


def test_giving_up_is_max_steps_and_keeps_the_best_weights():
    x, y = spins(0)
    fit = rules.reinforced_bp(x, y, first(120), max_steps=333)
    assert (fit.status, fit.steps) == (Status.MAX_STEPS, 333)
    assert np.all(np.abs(fit.weights) == 1)
    baseline = rules.clipped_hebb(x, y, first(120))
    errors = [jaxcap.training_error(one, x, y, first(120)) for one in (fit, baseline)]
    assert 0 < errors[0] < errors[1]


def test_a_zero_field_is_never_stored():
    x, y = spins(0)
    x[1], y[1] = x[0], -y[0]
    assert rules.reinforced_bp(0.1 * x, y, first(2), max_steps=500).status == Status.MAX_STEPS


@pytest.mark.parametrize("n", [5, *(pytest.param(n, marks=pytest.mark.slow) for n in (2, 10, 15))])
def test_at_small_n_it_stores_nearly_all_that_can_be_stored(n):
    """Each set is taken at the last load that it can bear, and at the next."""
    misses = 0
    for seed in range(40):
        x, y = gaussian_set(seed, 40, n)
        last = np.count_nonzero(count_solutions(x, y, nested=True))
        misses += int(rules.reinforced_bp(x, y, np.arange(40) < last).status) != Status.OK
        beyond = rules.reinforced_bp(x, y, np.arange(40) <= last, max_steps=100)
        assert beyond.status == Status.MAX_STEPS
    assert misses <= 2


@pytest.mark.slow
def test_reinforced_bp_at_a_thousand_inputs():
    curve = jaxcap.capacity_curve(
        n=1001,
        alphas=[0.3, 0.6, 0.7, 0.74],
        trials=16,
        task="random",
        weights="binary",
        exact=False,
    )
    assert np.all(curve.fraction >= [1, 1, 0.9, 0.5])


@pytest.mark.slow
def test_a_threshold_lets_reinforced_bp_store_biased_labels():
    x, y = spins(0)[0], np.where(np.arange(P) % 8, 1, -1)
    fit = rules.reinforced_bp(x + 3, y, first(100), fit_bias=True)  # beyond 0.833
    assert np.all(np.abs(fit.weights) == 1)
    assert_array_equal(fit.predict(x[:100] + 3), y[:100])


def test_clipped_hebb_is_the_sign_of_hebb():
    x, y = spins(0)
    assert np.any(y @ x == 0)
    assert_array_equal(rules.clipped_hebb(x, y).weights, np.where(y @ x >= 0, 1, -1))


def test_clipped_hebb_errs_as_theory_says():
    errors = [jaxcap.training_error(rules.clipped_hebb(*s), *s) for s in sets_of(range(30))]
    assert_mean(errors, norm.cdf(-np.sqrt(2 / np.pi * N / P)))


@pytest.mark.parametrize("noise", [0.0, 0.1])
def test_the_force_and_its_slope_are_right_far_into_the_tail(noise):
    def force(u):
        if noise:
            return (1 - 2 * noise) * norm.pdf(u) / (noise + (1 - 2 * noise) * norm.cdf(u))
        return np.sqrt(2 / np.pi) / erfcx(-u / np.sqrt(2))

    u = np.array([-1000, -30, -8.01, -7.99, -2, 0, 3, 10])
    slope, curvature = jax.jit(_log_likelihood_derivatives)(u, noise)
    assert_allclose(slope, force(u), rtol=1e-7)
    assert_allclose(curvature, (force(u - 1e-5) - force(u + 1e-5)) / 2e-5, rtol=1e-5)


def test_bayes_is_close_to_the_enumerated_posterior_mean():
    n, p, noise = 15, 12, 0.1
    corners = np.array(list(itertools.product([-1, 1], repeat=n)))
    distances = []
    for seed in range(10):
        x, y = gaussian_set(seed, p, n, teacher=True)
        chances = np.where(corners @ x.T * y > 0, 1 - noise, noise).prod(axis=1)
        mean = chances @ corners / chances.sum()
        fit = rules.bayes(x, y, prior="binary", noise=noise)
        distances.append(np.linalg.norm(fit.weights - mean) / np.linalg.norm(mean))
    assert np.mean(distances) < 1 / np.sqrt(n)  # the order of the corrections that it drops


@pytest.mark.parametrize(
    ("prior", "alpha", "noise", "expected"),
    [
        ("gaussian", 2, 0.0, 0.17453),
        ("gaussian", 3, 0.1, 0.20068),
        ("binary", 1, 0.0, 0.23063),
        ("binary", 1.5, 0.1, 0.25728),
    ],
)
@pytest.mark.slow
def test_bayes_reaches_the_replica_error_and_knows_its_own_overlap(prior, alpha, noise, expected):
    errors, squares = [], []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        x, teacher = rng.normal(size=(P, N)), rng.normal(size=N)
        teacher = np.sign(teacher) if prior == "binary" else teacher
        y = np.sign(x @ teacher) * np.where(rng.random(P) < noise, -1, 1)
        fit = rules.bayes(x, y, first(alpha * N), prior=prior, noise=noise)
        assert fit.status == Status.OK
        errors.append(np.arccos(direction(fit.weights) @ direction(teacher)) / np.pi)
        squares.append(np.mean(np.square(fit.weights)))
    assert_mean(errors, expected)
    assert_mean(squares, np.cos(np.pi * expected) ** 2, expected_error=1 / N)


@pytest.mark.slow
def test_a_binary_teacher_is_found_only_beyond_the_jump():
    rule, task = partial(rules.bayes, prior="binary"), tasks.teacher(weights="binary")
    result = jaxcap.sweep(rule, n=1001, alphas=[1.2, 1.8], trials=6, task=task)
    before, after = result["generalization_error"][0]
    assert_mean(before, jaxcap.theory.generalization_error("bayes", 1.2, task=task))
    assert np.all(after < 0.01)
    assert np.all(result["status"] == Status.OK)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda x: x + 0.3,
        lambda x: (x > 0) * 1.0,
        lambda x: x + np.roll(x, 1, axis=1),
        lambda x: x + 0.3 * x[:, :1],
        lambda x: x * np.geomspace(1, 10, N),
    ],
    ids=["shifted", "0/1", "neighbours", "one factor", "scales"],
)
def test_bayes_reports_inputs_that_break_its_assumptions(spoil):
    rng = np.random.default_rng(0)
    x, teacher = spoil(rng.normal(size=(P, N))), rng.normal(size=N)
    fit = rules.bayes(x, np.sign(x @ teacher))
    assert fit.status == Status.DIVERGED
    assert np.isfinite(fit.weights).all()


def test_bayes_reports_labels_that_no_noiseless_teacher_gives():
    for x, y in sets_of(range(3)):
        assert rules.bayes(x, y).status in (Status.MAX_STEPS, Status.DIVERGED)


def test_bayes_ignores_the_length_of_a_row():
    x, y = gaussian_set(0, P, N, teacher=True)
    stretched = rules.bayes(x * np.geomspace(1e-200, 1e200, P)[:, None], y)
    assert_allclose(stretched.weights, rules.bayes(x, y).weights, atol=1e-9)


@pytest.mark.slow
def test_bayes_finds_a_teachers_threshold():
    x, teacher = spins(0)[0], spins(1)[0][0]
    fit = rules.bayes(x + 2, np.sign(x @ teacher + 7), prior="binary", fit_bias=True)
    assert_array_equal(np.sign(fit.weights), teacher)
    assert abs(fit.bias + 2 * fit.weights.sum() - 7) < 1  # the fields are even numbers


@pytest.mark.parametrize(
    ("rule", "option", "value"),
    [
        (rules.bayes, "prior", "sparse"),
        (rules.bayes, "noise", 0.5),
        (rules.bayes, "noise", -0.1),
        (rules.reinforced_bp, "rate", 0),
        (rules.reinforced_bp, "kappa", np.nan),
        (rules.reinforced_bp, "signs", 1),
    ],
)
def test_bad_options_are_refused_by_name(rule, option, value):
    with pytest.raises((ValueError, TypeError), match=option):
        rule([[1, 2]], [1], **{option: value})
