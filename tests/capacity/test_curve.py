import io

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxcap
from jaxcap import capacity_curve, tasks, theory
from jaxcap.capacity.result import half_size
from jaxcap.compiling.programs import forget_programs
from jaxcap.engine.program import trial_keys
from jaxcap.solvers.margin.simplex import longest_prefix
from tests.helpers import SIGMAS, assert_share, gaussian_set, lp_separable


def assert_capacity(result, expected):
    low, high = result.alpha_c_interval
    assert abs(result.alpha_c - expected) <= SIGMAS * (high - low) / (2 * 1.96), result


@pytest.mark.parametrize("fit_bias", [False, True])
@pytest.mark.slow
def test_matches_cover(fit_bias):
    curve = capacity_curve(n=5, trials=4000, fit_bias=fit_bias)
    assert_share(curve.fraction, theory.cover_fraction(curve.alphas * 5, 4 + fit_bias), 4000)
    assert not curve.undecided.any()
    assert_allclose(curve.error, np.sqrt(curve.fraction * (1 - curve.fraction) / 4000))
    assert_capacity(curve, 2 + 2 * fit_bias / 5)


@pytest.mark.slow
def test_each_verdict_is_that_of_an_lp_on_the_sweeps_patterns():
    curve = capacity_curve(n=5, trials=12, seed=4, task="random")
    for trial in range(12):
        key = jax.random.split(jax.random.fold_in(jax.random.key(4), trial))[0]
        x, y, _ = map(np.asarray, tasks.random().sample(key, 5, 20))
        assert list(curve.verdicts[:, trial]) == [lp_separable(x[:p], y[:p]) for p in range(1, 21)]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"kappa": 0.5}, 0.961),
        ({"signs": 1}, 1.0),
        ({"task": tasks.random(input_mean=0.6, label_mean=0.6)}, 2.668),
        ({"task": tasks.random(input_mean=0.4, label_mean=0.4), "kappa": 0.5}, 1.019),
        ({"task": tasks.random(label_mean=0.4), "fit_bias": True}, 2.236),
    ],
)
@pytest.mark.slow
def test_matches_gardner(options, expected):
    assert_capacity(capacity_curve(n=150, alphas=[3.5], trials=40, **options), expected)


@pytest.mark.slow
def test_float32_may_decide_less_but_never_differently():
    wide, narrow = (capacity_curve(n=30, trials=200, dtype=d) for d in ("float64", "float32"))
    decided = narrow.verdicts >= 0
    assert narrow.settings["dtype"] == "float32"
    assert_array_equal(narrow.verdicts[decided], wide.verdicts[decided])
    assert_capacity(narrow, 2)


@pytest.mark.slow
def test_giving_up_is_not_failing():
    full, cut = (capacity_curve(n=20, alphas=[0.5, 2, 4], max_steps=k) for k in (10_000, 14))
    assert cut.undecided[1] > 0.2
    assert np.all((cut.verdicts == full.verdicts) | (cut.verdicts == -1))
    assert (
        cut.alpha_c_interval[0] < full.alpha_c_interval[0] < full.alpha_c < cut.alpha_c_interval[1]
    )
    with np.errstate(invalid="ignore"):
        assert_allclose(cut.fraction, np.mean(cut.verdicts == 1, axis=1) / (1 - cut.undecided))


@pytest.mark.slow
def test_the_capacity_of_a_rule_is_a_lower_bound():
    alphas = np.arange(15, 60) / 20
    best = capacity_curve(n=20, alphas=alphas)
    own = capacity_curve(n=20, alphas=alphas, rule="pseudo_inverse")
    assert (best.exact, own.exact) == (True, False)
    assert np.all(own.verdicts <= best.verdicts)
    assert np.all(own.fraction[alphas <= 1] == 1)
    assert 1 < own.alpha_c < best.alpha_c_interval[0]


@pytest.mark.slow
def test_negative_kappa_raises_the_capacity():
    curve = capacity_curve(n=10, kappa=-0.3, alphas=np.arange(2, 13) / 2, trials=40)
    assert not curve.exact
    assert curve.alpha_c_interval[0] > 2.2


def test_the_interval_covers_the_true_crossing():
    sizes, rng = np.arange(60), np.random.default_rng(0)
    covered = []
    for _ in range(200):
        _, low, high = half_size(sizes, (sizes[:, None] < rng.normal(30.3, 5, 100)).astype(np.int8))
        covered.append(low <= 30.3 <= high)
    assert_share(np.mean(covered), 0.95, 200)


def test_no_crossing_is_not_a_number():
    curve = capacity_curve(n=20, alphas=[0.5], trials=5)
    assert np.isnan(curve.alpha_c)
    assert "outside" in repr(curve)


def test_groups_of_one_point_follow_cover_over_the_features():
    x = np.repeat(gaussian_set(0, 12, 10)[0], 3, axis=0)
    task = tasks.from_data(x, groups=np.repeat(list("abcdefghijkl"), 3))
    curve = capacity_curve(task=task, features=[10, 8, 6, 3], trials=1000)
    assert_allclose(curve.alphas, 12 / curve.features)
    assert_share(curve.fraction, theory.cover_fraction(12, curve.features - 1), 1000)
    assert_capacity(curve, 2)
    spread = tasks.from_data(x + gaussian_set(1, 36, 10)[0] / 3, groups=np.arange(36) // 3)
    assert capacity_curve(task=spread, trials=200).alpha_c_interval[1] < 1.8


@pytest.mark.slow
def test_a_hyper_ridge_on_a_line_follows_eq_7():
    curve = capacity_curve(n=1, trials=2000, unit="hyper_ridge")
    assert curve.exact
    assert_share(curve.fraction, theory.flake_fraction(curve.alphas * 2, 1), 2000)


@pytest.mark.slow
def test_scaling_extrapolates_and_everything_saves_and_plots():
    scaling = jaxcap.capacity_scaling([5, 10, 20], trials=1000, fit_bias=True)
    assert_capacity(scaling, 2)  # Cover's half load with a threshold is exactly 2 + 2/N
    assert scaling.curves[0].alpha_c > 2.2
    for result in (scaling, scaling.curves[0]):
        result.save("saved.npz")
        loaded = jaxcap.load("saved.npz")
        assert repr(loaded) == repr(result)
        loaded.plot().figure.savefig(io.BytesIO())
    assert_array_equal(loaded.verdicts, result.verdicts)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"alphas": [-1]}, "alphas must be a positive"),
        ({"kappa": np.nan}, "kappa must be"),
        ({"features": [3]}, "features needs a task"),
        ({"unit": "hyper_ridge", "kappa": 1}, "perceptron only"),
        ({"rule": "hebb", "exact": True}, "cannot go with a rule"),
        ({"rule": "hyper_ridge", "n": 3}, "needs unit='hyper_ridge'"),
        ({"n": 10**6}, "over the limit"),
        ({"task": tasks.from_data(np.eye(3), groups=[0, 1, 1]), "features": [4]}, "from 1 to 3"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        capacity_curve(**arguments)


def test_a_broken_rule_stores_nothing_even_at_negative_kappa():
    def broken(x, y, mask=None, key=None):
        return jaxcap.Fit(x[0] * np.nan)

    with pytest.warns(RuntimeWarning, match="count as not stored.*3 of 3 NON_FINITE"):
        assert capacity_curve(n=4, alphas=[1], trials=3, kappa=-1, rule=broken).fraction == 0


def test_the_perceptron_rule_aims_at_the_curves_kappa():
    options = {"n": 5, "alphas": [0.4], "trials": 30, "kappa": 0.5}
    assert capacity_curve(rule="perceptron", **options).fraction > 0.8


@pytest.mark.parametrize("fit_bias", [False, True])
@pytest.mark.parametrize(
    ("task", "n"), [(tasks.random(inputs="gaussian"), 7), (tasks.teacher(noise=0.03), 30)]
)
@pytest.mark.slow
def test_the_simplex_method_finds_each_sets_limit_by_itself(task, n, fit_bias, monkeypatch):
    monkeypatch.setattr("jaxcap.capacity.trials._compiled_trial", None)
    curve = jaxcap.capacity_curve(n=n, alphas=[1, 5], task=task, fit_bias=fit_bias, trials=12)
    for trial, stored in enumerate(curve["last_stored"].tolist()):
        x, y, _ = task.sample(trial_keys(jax.random.key(0), trial)[0], n, 5 * n)
        assert lp_separable(x[:stored], y[:stored], fit_bias)
        assert stored == 5 * n or not lp_separable(x[: stored + 1], y[: stored + 1], fit_bias)


@pytest.mark.parametrize("change", [-1, 1])
@pytest.mark.slow
def test_a_wrong_proposal_of_the_simplex_method_is_not_believed(change, monkeypatch):
    def wrong(rows):
        found = longest_prefix(rows)
        return found._replace(size=found.size + change)

    options = {"n": 9 + change, "alphas": [1, 5], "trials": 9}
    expected = jaxcap.capacity_curve(**options, max_steps=1000)
    monkeypatch.setattr("jaxcap.capacity.trials.longest_prefix", wrong)
    monkeypatch.setenv("JAXCAP_CACHE_DIR", "")
    forget_programs()
    found = jaxcap.capacity_curve(**options)
    forget_programs()
    np.testing.assert_equal(found.arrays, expected.arrays)
