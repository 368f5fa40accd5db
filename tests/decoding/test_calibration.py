"""False positives, power and coverage, on noise of the kinds that recordings have."""

import itertools

import numpy as np
import pytest
from scipy.special import ndtr

from jaxcap.decoding import abstraction, classify, decode
from tests.helpers import SIGMAS

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
SETS = 800  # a true rate of 10% then fails 24 times in 25
CHEAP = {"loss": "square", "shuffles": 19}


def rates(p_values_of, sets=SETS):
    found = [p_values_of(np.random.default_rng([7, seed]), seed) for seed in range(sets)]
    shares = np.mean(np.array(found) <= 0.05, axis=0)
    print(sets, "sets:", shares)
    return shares


def assert_at_level(found):
    assert np.all(found <= 0.05 + SIGMAS * np.sqrt(0.05 * 0.95 / SETS)), found
    assert np.all(found > 0), found


def shared_noise(rng, rows, neurons=12):
    """Two factors have nine tenths of the variance."""
    factors = rng.normal(size=(rows, 2)) @ rng.normal(size=(2, neurons))
    return (2 * factors + rng.normal(size=(rows, neurons))) / 3


def test_decode_with_several_rows_in_a_trial():
    ids = np.arange(81) // 3

    def p_values(rng, seed, trial_ids=ids):
        x = shared_noise(rng, 27)[ids] + 0.5 * shared_noise(rng, 81)
        found = decode(x, ids % 4, trial_ids=trial_ids, folds=3, seed=seed, **CHEAP)
        return found.p_value[0], found.p_familywise.min(), found.shattering_p_value

    assert_at_level(rates(p_values))
    assert rates(lambda rng, seed: p_values(rng, seed, None), 30).min() > 0.4


def test_classify_over_correlated_times():
    classes = np.repeat([0, 1, 2], [6, 12, 18])

    def p_values(rng, seed, signal=0):
        x = np.cumsum([shared_noise(rng, 36) for _ in range(5)], axis=0).transpose(1, 2, 0)
        x[..., 2] += signal * rng.normal(size=(3, 12))[classes]
        found = classify(x, classes, folds=2, seed=seed, **CHEAP)
        return found.p_value[2], found.p_familywise.min(), found.p_value.min()

    one_time, corrected, uncorrected = rates(p_values)
    assert_at_level(np.array([one_time, corrected]))
    assert uncorrected > 0.1
    assert rates(lambda rng, seed: p_values(rng, seed, 0.6), 40).min() > 0.7


def block_design(rng, signal):
    """Sixteen blocks that alternate in context, each with an offset, on a slow random walk."""
    blocks = np.arange(96) // 6
    trials = {"context": blocks % 2, "stimulus": np.arange(96) % 2}
    offsets = shared_noise(rng, 16) + 0.2 * shared_noise(rng, 16).cumsum(axis=0)
    coded = np.transpose(list(trials.values())) @ rng.normal(size=(2, 12))
    return shared_noise(rng, 96) + offsets[blocks] + signal * coded, trials, blocks


def test_decode_in_blocks():
    def p_values(rng, seed, signal=0, has_blocks=True):
        x, trials, blocks = block_design(rng, signal)
        found = decode(
            x, trials, folds=4, blocks=blocks if has_blocks else None, seed=seed, **CHEAP
        )
        return *found.p_value[:2], found.p_familywise.min()

    assert_at_level(rates(p_values))
    assert rates(lambda rng, seed: p_values(rng, seed, has_blocks=False), 30)[0] > 0.4
    assert rates(lambda rng, seed: p_values(rng, seed, 1.5), 40).min() > 0.7


def least_p_values(x, conditions, seed, **options):
    found = abstraction(x, conditions, loss="square", nulls=19, seed=seed, **options)
    return found.ccgp_p_familywise.min(), found.parallelism_p_familywise.min()


@pytest.mark.parametrize(
    ("count", "spread", "pairs"), [(4, 0, "all"), (6, 3, "matched")], ids=["noise", "a plane"]
)
def test_random_conditions_are_not_called_abstract(count, spread, pairs):
    conditions = np.arange(8 * count) % count

    def p_values(rng, seed):
        means = spread * rng.normal(size=(count, 2)) @ rng.normal(size=(2, 12))
        x = means[conditions] + shared_noise(rng, len(conditions))
        return least_p_values(x, {"a": conditions % 2, "b": conditions // 2}, seed, pairs=pairs)

    assert_at_level(rates(p_values))


def test_block_offsets_are_not_called_abstract():
    def p_values(rng, seed, has_blocks=True):
        x, trials, blocks = block_design(rng, 0)
        return least_p_values(
            x, trials, seed, pairs="matched", blocks=blocks if has_blocks else None
        )

    assert_at_level(rates(p_values))
    assert rates(lambda rng, seed: p_values(rng, seed, False), 60).max() > 0.2


def test_a_cube_is_found_to_be_abstract():
    corners = np.repeat(list(itertools.product([0, 1], repeat=3)), 10, axis=0)

    def p_values(rng, seed):
        x = corners @ rng.normal(size=(3, 12)) + shared_noise(rng, 80)
        return least_p_values(x, dict(zip("abc", corners.T, strict=True)), seed, pairs="matched")

    assert rates(p_values, 20).min() > 0.7


@pytest.mark.parametrize("gap", [0, 2.5])
def test_the_interval_covers_the_accuracy_on_new_trials(gap):
    """That of ridge regression on as many rows, which is known for Gaussian classes."""
    y, rng, missed = np.arange(60) % 2 * 2 - 1, np.random.default_rng(8), []
    for seed in range(SETS):
        x = rng.normal(size=(60, 10)) + np.outer(y, gap / 2 * np.eye(10)[0])
        rows = np.column_stack([x, np.ones(60)])[:48]
        *w, bias = np.linalg.solve(rows.T @ rows + np.eye(11) / 2, rows.T @ y[:48])
        truth = ndtr((gap / 2 * w[0] + np.array([bias, -bias])) / np.linalg.norm(w)).mean()
        found = decode(x, y, folds=5, loss="square", standardize=False, shuffles=0, seed=seed)
        low, high = found.accuracy_interval
        missed.append(not low[0] <= truth <= high[0])
    assert_at_level(np.mean(missed))
