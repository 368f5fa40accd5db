"""Decoding and abstraction, against reference values, scikit-learn and pure noise."""

import errno
import itertools
import threading
import time
import tracemalloc
from concurrent.futures import wait

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import nnls
from sklearn.svm import LinearSVC

import jaxcap
from jaxcap.decoding import abstraction, decode, results
from jaxcap.decoding.decoder import SIDE_BY_SIDE, Decoder, standardised, working_bytes
from jaxcap.solvers import readouts
from tests.helpers import assert_mean, reference

CASES = reference("recordings")["recordings"]
LOSSES = {"squared_hinge": "squared_hinge", "square": "least_squares"}
RNG = np.random.default_rng(0)
TRIALS = pd.DataFrame({"context": ["A", "B"] * 24, "stimulus": np.arange(48) // 24})
X = RNG.normal(size=(48, 6)) + np.outer(TRIALS.context == "B", [4, 4, 0, 0, 0, 0])


def factors(conditions, count):
    return {
        f"bit {k}": np.array(conditions) >> k & 1 for k in reversed(range(count.bit_length() - 1))
    }


@pytest.mark.parametrize("case", CASES, ids=["tall", "wide"])
@pytest.mark.parametrize("loss", LOSSES)
def test_scores_match_the_reference(case, loss):
    expected, options = (
        case[LOSSES[loss]],
        {k: case[k] for k in ("C", "standardize")} | {"loss": loss},
    )
    found = decode(
        case["x"], case["condition"], None, case["trial"], case["fold"], shuffles=0, **options
    )
    assert_array_equal(found.dichotomies, case["dichotomies"])
    assert_allclose(found.accuracy, expected["accuracy"], atol=1e-6)
    assert_allclose(found.shattering, expected["shattering"], atol=1e-6)
    found = abstraction(case["x"], case["condition"], nulls=0, **options)
    assert_allclose(found.ccgp, expected["ccgp"], atol=1e-6)
    assert_allclose(found.parallelism, case["parallelism"], atol=1e-6)
    variables = factors(case["condition"], len(found.conditions))
    matched = abstraction(case["x"], variables, nulls=0, pairs="matched", **options)
    assert_allclose(matched.ccgp[0], expected["first_ccgp_matched"], atol=1e-6)
    assert_allclose(matched.parallelism[0], case["first_parallelism_matched"], atol=1e-6)


def test_p_values_of_given_shuffles():
    case, null = CASES[1], CASES[1]["null"]
    options = {"folds": case["fold"], "C": case["C"], "standardize": False, "shuffles": 0}
    observed = decode(case["x"], case["condition"], **options)
    shuffled = [decode(case["x"], each, **options).accuracy for each in null["condition_of_trial"]]
    assert_allclose(shuffled, null["accuracy"], atol=1e-6)
    found = observed._with_trials({"null_accuracy": np.transpose(shuffled)})
    assert_allclose(found.p_value, null["p"])
    assert_allclose(found.p_familywise, null["p_familywise"])
    assert_allclose(found.shattering_p_value, null["p_shattering"])


def exact_fields(x, y, costs):
    dual = np.vstack([x.T * y, np.diag((2 * costs) ** -0.5)])
    strengths = nnls(dual, np.append(np.zeros(x.shape[1]), (2 * costs) ** 0.5), maxiter=10**4)[0]
    return x @ ((strengths * y) @ x)


@pytest.mark.parametrize(
    ("shape", "scales", "cost"),
    [
        ((60, 40), 1, 1),
        ((60, 100), 1, 100),
        ((200, 5), 1, 1e-4),
        ((60, 40), 1e3, 1),
        ((60, 40), np.logspace(-2, 3, 40), 1),
        ((60, 20), 1e-5, 1),
        ((60, 100), 1, 1e8),
        ((30, 60), 1e5 * np.logspace(-3, 0, 60), 1),
    ],
    ids=["usual", "wide", "tall", "large", "mixed units", "tiny", "hard margin", "raw units"],
)
@pytest.mark.parametrize("rounds", [1, readouts._MOST_ROUNDS], ids=["Newton", "cavity"])
def test_readouts_are_those_of_scipys_dual_solution(shape, scales, cost, rounds, monkeypatch):
    monkeypatch.setattr(readouts, "_MOST_ROUNDS", rounds)
    rng = np.random.default_rng(1)
    x = (rng.normal(size=shape) + 1) * scales
    y, costs = np.sign(rng.normal(size=(6, len(x)))), cost * rng.uniform(0.5, 2, size=(6, len(x)))
    # The identity gives the weights, and a row of zeros keeps the fit from ending early.
    basis = readouts.Basis.of(x, np.eye(shape[1] + 1, shape[1]), cost)
    weights = readouts.fit_readouts(basis, y, costs, True, lambda: None)[:, :-1]
    for w, labels, c in zip(weights, y, costs, strict=True):
        exact = exact_fields(x, labels, c)
        assert_allclose(x @ w, exact, atol=1e-3 * abs(exact).max())


def test_most_shuffles_of_a_long_recording_take_fifteen_steps(monkeypatch):
    """Some of these neurons fire in only a few rows. With ADMM's springs about half would end."""
    monkeypatch.setattr(readouts, "_MOST_ROUNDS", 5)
    monkeypatch.setattr(readouts, "_MOST_NEWTON_STEPS", 0)
    rng = np.random.default_rng(0)
    spikes = rng.poisson(np.exp(rng.normal(-2, 2, 100)), size=(1000, 100))
    x, y = standardised(spikes.astype(float)), np.sign(rng.normal(size=(40, 1000)))
    basis = readouts.Basis.of(x, np.zeros((1, 100)), 1)
    fields = readouts.fit_readouts(basis, y, np.ones_like(y), True, lambda: None)
    assert np.isfinite(fields).mean() > 0.75


def test_clustered_rows_do_not_make_the_iteration_diverge(monkeypatch):
    """Message passing alone ends thousands of margins away."""
    monkeypatch.setattr(readouts, "finish", lambda x, y, costs, weights, *_: weights)
    rng, clusters = np.random.default_rng(0), np.arange(400) % 20
    x = np.maximum(rng.normal(size=(20, 80))[clusters] + 0.3 * rng.normal(size=(400, 80)) - 2, 0)
    x, y = standardised(x), np.sign(rng.normal(size=(12, 20)))[:, clusters]
    basis = readouts.Basis.of(x, np.eye(81, 80), 1)
    weights = readouts.fit_readouts(basis, y, np.ones_like(y), True, lambda: None)[:, :-1]
    for w, labels in zip(weights, y, strict=True):
        assert_allclose(x @ w, exact_fields(x, labels, np.ones(400)), atol=0.1)


def test_two_unequal_conditions_decode_as_in_scikit_learn():
    rng = np.random.default_rng(2)
    y, folds = np.arange(70) < 20, np.arange(70) % 5
    x = rng.normal(size=(70, 15)) * rng.uniform(1, 50, 15) + 10 * y[:, None]
    is_right = np.empty(70, bool)
    for fold in range(5):
        z = (x - x[folds != fold].mean(axis=0)) / x[folds != fold].std(axis=0)
        model = LinearSVC(class_weight="balanced", tol=1e-10).fit(
            z[folds != fold], y[folds != fold]
        )
        is_right[folds == fold] = model.predict(z[folds == fold]) == y[folds == fold]
    found = decode(x, y, folds=folds, shuffles=0)
    assert_allclose(found.accuracy, [(is_right[y].mean() + is_right[~y].mean()) / 2])


def test_a_fit_that_does_not_converge_is_reported(monkeypatch):
    monkeypatch.setattr(readouts, "_MOST_ROUNDS", 1)
    by_newton = decode(X, TRIALS, folds=3, shuffles=2)
    monkeypatch.setattr(readouts, "_MOST_NEWTON_STEPS", 0)
    with pytest.warns(RuntimeWarning, match="did not converge"):
        assert decode(X, TRIALS, folds=3, shuffles=2).failed
    monkeypatch.undo()
    assert_array_equal(
        by_newton["null_accuracy"], decode(X, TRIALS, folds=3, shuffles=2)["null_accuracy"]
    )


def test_conditions_as_users_have_them():
    options = {"folds": 4, "shuffles": 3}
    expected = decode(X, TRIALS, **options)
    assert expected.labels.tolist() == ["context", "stimulus", "context XOR stimulus"]
    assert expected.conditions.tolist() == ["A, 0", "A, 1", "B, 0", "B, 1"]
    names = TRIALS.context + TRIALS.stimulus.astype(str)
    for conditions in (
        names,
        names.astype("category"),
        list(TRIALS.itertuples(False, None)),
        TRIALS.to_numpy(),
    ):
        found = decode(pd.DataFrame(X), conditions, **options)
        assert_array_equal(found["null_accuracy"], expected["null_accuracy"])
    for variables in (TRIALS, {"context": ["A", "A", "B", "B"]}):
        assert (
            decode(X, names, ["context"], variables=variables, **options).accuracy
            == expected.accuracy[0]
        )
    own = decode(X, names, {"mine": [True, False, False, True]}, **options)
    assert (own.labels[0], own.accuracy[0]) == ("mine", expected.accuracy[2])


def test_a_shuffle_within_a_variable_keeps_what_it_codes():
    found = decode(X, TRIALS, folds=4, shuffles=5, within="context")
    assert found["null_accuracy"][0].min() > 0.95 > found["null_accuracy"][1].max()


def test_sampled_dichotomies_are_distinct_and_balanced():
    x = RNG.normal(size=(40, 3))
    found = decode(x, np.arange(40) % 20, 50, folds=2, shuffles=0, loss="square")
    assert len(np.unique(found.dichotomies, axis=0)) == 50
    assert not found.dichotomies.sum(axis=1).any()
    assert_allclose(found.shattering_error, found.accuracy.std(ddof=1) / 50**0.5, 1e-3)


def test_a_perfect_square():
    corners = np.repeat(list(itertools.product([0, 1], repeat=2)), 30, axis=0)
    x = corners @ [[10, 10], [10, -10]] + 0.01 * RNG.normal(size=corners.shape)
    matched = abstraction(x, {"a": corners[:, 0], "b": corners[:, 1]}, nulls=0, pairs="matched")
    assert_allclose([matched.ccgp, matched.parallelism], 1, 1e-3)
    assert abstraction(x, corners, nulls=0).ccgp[2] < 0.5


@pytest.mark.parametrize("analysis", [decode, abstraction])
def test_it_resumes_saves_and_draws(analysis, tmp_path):
    count, path = "shuffles" if analysis is decode else "nulls", tmp_path / "run.npz"
    trials = TRIALS.rename(columns={"context": "$x$"})
    analysis(X, trials, checkpoint=path, **{count: 3})
    resumed, whole = (analysis(X, trials, checkpoint=each, **{count: 30}) for each in (path, None))
    loaded = jaxcap.load(path)
    for name in whole.arrays:
        assert_array_equal(resumed[name], whole[name])
        assert_array_equal(loaded[name], whole[name])
    assert repr(loaded) == repr(whole)
    assert loaded.to_xarray().dichotomy[0] == "$x$"
    with pytest.raises(ValueError, match="differs in data"):
        analysis(X[::-1], trials, checkpoint=path)
    ax = np.ravel(loaded.plot())[-1]
    assert ax.get_legend().get_texts()[0].get_text() == r"\$x\$"


@pytest.mark.parametrize("analysis", [decode, abstraction])
def test_a_checkpoint_keeps_the_observed_scores(analysis, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    count, path = "shuffles" if analysis is decode else "nulls", tmp_path / "run.npz"
    module, whole = analysis.__module__, analysis(X, TRIALS, **{count: 3})
    monkeypatch.setattr(f"{module}.run", interrupt)
    with pytest.raises(KeyboardInterrupt):
        analysis(X, TRIALS, checkpoint=path)
    monkeypatch.undo()
    assert repr(jaxcap.load(path)) == repr(analysis(X, TRIALS, **{count: 0}))
    monkeypatch.setattr(f"{module}._observe_{'fold' if analysis is decode else 'pair'}", None)
    assert analysis(X, TRIALS, checkpoint=path, **{count: 3}).to_xarray().equals(whole.to_xarray())
    # Neither a finished run nor another one's checkpoint needs any work.
    monkeypatch.setattr(Decoder, "basis", None)
    assert repr(analysis(X, TRIALS, checkpoint=path, **{count: 3})) == repr(whole)
    assert analysis(X, TRIALS, checkpoint=path, **{count: 0}).trials == 0
    with pytest.raises(ValueError, match="differs in C"):
        analysis(X, TRIALS, C=2, checkpoint=path)


def test_a_full_disk_does_not_lose_the_accuracies(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(jaxcap.Result, "save", refuse)
    with pytest.warns(RuntimeWarning, match="No space left"):
        found = decode(X, TRIALS, shuffles=0, checkpoint=tmp_path / "run.npz")
    assert_array_equal(found.accuracy, decode(X, TRIALS, shuffles=0).accuracy)


def test_the_smallest_units_that_are_taken_give_the_limit_of_a_strong_penalty():
    options = {"standardize": False, "folds": 4, "shuffles": 5}
    least, usual = (decode(scale * X, TRIALS, **options) for scale in (3e-6, 1e-4))
    assert_array_equal(least["null_accuracy"], usual["null_accuracy"])
    with pytest.raises(ValueError, match="too small"):
        abstraction(1e-6 * X, TRIALS, standardize=False)


@pytest.mark.parametrize("shape", [(1000, 3), (600, 300), (100, 5000)])
def test_the_planned_memory_is_enough(shape):
    rng, decoder = np.random.default_rng(0), Decoder("squared_hinge", 0.01, True)
    x, is_test = rng.normal(size=shape), np.arange(shape[0]) % 10 == 0
    members = rng.integers(2, size=(2 * SIDE_BY_SIDE - 1, np.sum(~is_test)))
    tracemalloc.start()
    decoder.fields(decoder.basis(x, is_test), np.array([[1, -1]]), members)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert working_bytes(*shape) / 4 < peak < working_bytes(*shape)


def test_ctrl_c_stops_the_work_inside_a_trial(monkeypatch):
    def interrupt(running, timeout, *options):  # on Windows, only a wait with a timeout ends
        if started.is_set():
            raise KeyboardInterrupt
        return wait(running, timeout, *options)

    def endless(basis, y, costs, is_hinge, pause, signs_suffice):
        started.set()
        try:
            while True:
                pause()
                time.sleep(0.01)
        finally:
            stopped.set()

    started, stopped = threading.Event(), threading.Event()
    monkeypatch.setattr("jaxcap.decoding.decoder.fit_readouts", endless)
    monkeypatch.setattr("concurrent.futures.wait", interrupt)
    with pytest.raises(KeyboardInterrupt):
        decode(X, TRIALS)
    assert stopped.wait(60)


def with_nan():
    x = X.copy()
    x[5, 2] = np.nan
    return x


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"folds": 13}, "the condition 'A, 0' has 12 trials, too few for 13 folds"),
        ({"x": with_nan()}, "column 2, which is in the trial 5 of the condition 'B, 0'"),
        ({"trial_ids": np.arange(48) // 2}, "the trial 0 has rows in two conditions"),
        (
            {"trial_ids": np.arange(48) % 2 + np.arange(48) // 4 * 2, "folds": np.arange(48) % 4},
            "two folds",
        ),
        ({"folds": TRIALS.stimulus}, "'A, 0' are in one fold"),
        ({"conditions": np.arange(48) % 3}, "cannot be split in half; pass dichotomies"),
        ({"conditions": np.arange(48) % 24}, "sample some"),
        ({"folds": np.arange(48)}, "no two conditions meet"),
        ({"dichotomies": [[1, 0, -1, 0]]}, "to leave a condition out"),
        ({"conditions": [1] * 48}, "only one condition"),
        ({"dichotomies": [[1, 1, 1, 1]]}, "one side"),
        ({"dichotomies": [[1, -1]]}, "each of the 4 conditions"),
        ({"dichotomies": ["colour"]}, "choose from context, stimulus"),
        ({"variables": {"time": np.arange(48)}}, "takes two values in the condition"),
        ({"x": np.ones((48, 3))}, "all rows of x are equal"),
        ({"x": 1e-9 * X, "standardize": False}, "too small for the units of x; standardise"),
        ({"C": 1e300}, "too large for the units of x; lower C"),
        ({"shuffles": 2 * 10**9}, "decoding needs about"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    with pytest.raises(ValueError, match=message):
        decode(**{"x": X, "conditions": TRIALS} | change)


def test_ties_and_failures_count_against_significance():
    assert results.p_values(0.3, np.array([0.1 + 0.2 - 1e-16, np.nan, 0.0])) == 0.75


def test_tables_of_conditions_are_matched_by_name():
    names = (TRIALS.context + TRIALS.stimulus.astype(str)).to_numpy()
    table = pd.DataFrame(
        {"context": [1, -1, 1, -1], "stimulus": [-1, -1, 1, 1]}, index=["B0", "A0", "B1", "A1"]
    )
    for options in (
        {"variables": table, "dichotomies": table.columns},
        {"dichotomies": dict(table)},
        {"dichotomies": table.T},
    ):
        assert (decode(X, names, shuffles=0, **options).accuracy > 0.9).tolist() == [True, False]
    with pytest.raises(ValueError, match="different orders"):
        decode(X, {"context": TRIALS.context, "stimulus": TRIALS.stimulus[::-1]})


def test_chance_is_a_half_for_one_condition_against_the_rest():
    x = np.random.default_rng(3).normal(size=(160, 3))
    found = decode(x, np.arange(160) % 8, 2 * np.eye(8) - 1, shuffles=30, loss="square")
    assert_mean(found["null_accuracy"].mean(axis=0), 0.5)


def test_a_derived_variable_does_not_change_which_pairs_match():
    reward = (TRIALS.context == "A") ^ (TRIALS.stimulus == 1)
    found = [
        abstraction(X, TRIALS, nulls=0, pairs="matched", variables=each).ccgp
        for each in (None, {"reward": reward})
    ]
    assert_array_equal(*found)


def test_neither_the_last_bit_nor_the_unit_of_a_neuron_is_signal():
    x, conditions = np.random.default_rng(0).normal(size=(80, 6)), np.arange(80) // 20
    last_bit = np.where(conditions < 2, np.full(30, 0.7).mean(), np.full(50, 0.7).mean())
    assert np.ptp(last_bit) > 0

    def scores(x):
        found = abstraction(x, conditions, nulls=0)
        return decode(x, conditions, shuffles=0).accuracy, found.ccgp, found.parallelism

    for other in (np.column_stack([x, last_bit]), x * 1e-200, x * 1e200):
        assert_allclose(scores(other), scores(x), atol=1e-9)
