"""The few-shot error: measured, predicted, and on pure noise."""

import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxcap.manifolds import few_shot
from jaxcap.numerics.moments import Moments
from tests.helpers import SIGMAS, assert_mean, assert_means

RNG = np.random.default_rng(0)
X = 0.5 * RNG.normal(size=(3, 1, 6)) + RNG.normal(size=(3, 8, 6))


def error_over_all_shots(own, other, shots):
    """Every choice of examples, and every point that is left."""
    errors = []
    for chosen in itertools.combinations(range(len(own)), shots):
        tested = np.delete(own, chosen, axis=0)
        near = np.linalg.norm(tested - own[list(chosen)].mean(axis=0), axis=1)
        for rival in itertools.combinations(other, shots):
            errors.append(np.mean(near > np.linalg.norm(tested - np.mean(rival, axis=0), axis=1)))
    return np.mean(errors), np.std(errors)


@pytest.mark.parametrize("shots", [1, 3])
def test_the_measured_error_is_the_mean_over_all_choices_of_examples(shots):
    groups, draws = [X[0], X[1, :5], X[2, :7]], 1500
    found = few_shot(groups, shots=shots, draws=draws).error
    for a, b in itertools.permutations(range(3), 2):
        mean, deviation = error_over_all_shots(groups[a], groups[b], shots)
        assert abs(found[a, b] - mean) < SIGMAS * deviation / draws**0.5


def test_ties_count_half():
    assert_allclose(few_shot([np.eye(8)[:4], np.eye(8)[4:]]).error, 0.5)


@pytest.mark.parametrize("features", [3, 30], ids=["covariances", "overlaps"])
@pytest.mark.parametrize("is_skewed", [False, True])
def test_the_moments_are_unbiased(features, is_skewed):
    rng, members = np.random.default_rng(1), np.repeat([0, 1], [5, 7])
    scales, gap = rng.uniform(0.5, 1.5, size=(2, features)), np.full(features, 3.0)
    found = []
    for _ in range(2000):
        noise = (
            rng.exponential(1, (12, features)) - 1 if is_skewed else rng.normal(size=(12, features))
        )
        each = Moments.of(noise * scales[members] + gap * members[:, None], members)
        found.append([*each.products[0], each.distances[0, 1], each.overlaps[0, 1]])
    a, b = scales**2
    exact = slice(3 if is_skewed else 4)
    assert_means(np.transpose(found)[exact], [a @ a, a @ b, gap @ gap, gap**2 @ a][exact])


@pytest.mark.parametrize("shots", [1, 5])
def test_the_formula_against_simulated_prototypes(shots):
    rng, draws, scales = np.random.default_rng(3), 20_000, np.array([1, 1.1])
    centres = 0.3 * rng.normal(size=(2, 1, 60))

    def points(count, shots=1):
        return centres + rng.normal(size=(2, count, 60)) * scales[:, None, None] / shots**0.5

    distances = np.linalg.norm(points(draws, shots) - points(draws)[:, None], axis=3)
    errors = np.mean(distances[[0, 1], [0, 1]] > distances[[0, 1], [1, 0]], axis=1)
    found = few_shot(points(20_000), shots=shots, draws=0).predicted[[0, 1], [1, 0]]
    # The formula's own mean error on a ResNet's classes is 0.005.
    assert np.all(abs(found - errors) < SIGMAS * np.sqrt(errors * (1 - errors) / draws) + 0.005)


@pytest.mark.parametrize("shared", [0, 1], ids=["independent", "shared"])
def test_pure_noise_gives_a_half(shared):
    rng, found = np.random.default_rng(4), []
    for seed in range(60):
        x = rng.normal(size=(5, 12, 80)) + shared * rng.normal(size=(5, 12, 1))
        result = few_shot(x, shots=5, draws=10, seed=seed)
        found.append([result.mean_error, result.mean_predicted])
    assert_means(np.transpose(found), 0.5)


def test_the_rows_of_a_trial_do_not_test_each_other():
    rng, ids, found = np.random.default_rng(5), np.arange(120) // 5, []
    for _ in range(40):
        x = rng.normal(size=(24, 40))[ids] + 0.1 * rng.normal(size=(120, 40))
        found.append(few_shot(x, ids % 4, 3, trial_ids=ids, draws=10).mean_error)
    assert_mean(found, 0.5)
    assert few_shot(x, ids % 4, 3).mean_error < 0.35


@pytest.mark.slow
def test_the_interval_covers_the_error_of_new_points():
    rng, sets = np.random.default_rng(6), 800
    centres, mixing = 0.6 * rng.normal(size=(4, 1, 10)), rng.normal(size=(10, 10)) / 3

    def measured(points, draws):
        return few_shot(centres + rng.normal(size=(4, points, 10)) @ mixing, shots=2, draws=draws)

    truth = measured(5000, 5000).mean_error
    low, high = np.transpose([measured(20, 30).mean_error_interval for _ in range(sets)])
    assert np.mean((low > truth) | (high < truth)) < 0.05 + SIGMAS * np.sqrt(0.05 * 0.95 / sets)
    assert np.mean(high - low) < 0.5 * truth + 0.1


@pytest.mark.parametrize(("dtype", "close"), [(np.float64, 1e-6), (np.float32, 1e-3)])
@pytest.mark.slow
def test_the_formulas_gradients_match_differences(dtype, close):
    along = np.cos(np.arange(X.size)).reshape(X.shape)
    ends = [few_shot(X + step * along).mean_predicted for step in (1e-5, -1e-5)]
    with jax.enable_x64(dtype is np.float64):
        gradient = jax.jit(jax.grad(lambda x: few_shot(x).mean_predicted))(X)
        with pytest.raises(TypeError, match="use predicted or mean_predicted"):
            jax.grad(lambda x: few_shot(x).mean_error)(X)
    assert_allclose(np.sum(np.asarray(gradient) * along), (ends[0] - ends[1]) / 2e-5, close)


def test_an_offset_changes_nothing_and_the_plot_names_the_groups():
    found, expected = (
        few_shot(dict(zip("abc", X + 1e6, strict=True)), shots=3),
        few_shot(X, shots=3),
    )
    assert_array_equal(found.error, expected.error)
    assert_allclose(found.snr, expected.snr, 1e-6)
    assert [label.get_text() for label in found.plot().get_yticklabels()] == ["a", "b", "c"]


def test_bad_groups_are_named():
    with pytest.raises(ValueError, match="the group 'b' has no two different points"):
        few_shot([[0], [1], [2], [2]], list("aabb"))
    with pytest.raises(ValueError, match="the group 'a' has 2 points, which leaves none to test"):
        few_shot([[0], [1], [2], [3], [4]], list("aabbb"), 2)
    with pytest.raises(ValueError, match="the trial 1 has rows in two groups"):
        few_shot([[0], [1], [2], [3]], list("aabb"), trial_ids=[0, 1, 1, 2])
