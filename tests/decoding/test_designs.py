"""Classes, time, blocks, intervals and the corrected parallelism."""

import itertools

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import binomtest
from sklearn.metrics import confusion_matrix
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.utils.class_weight import compute_sample_weight

import jaxcap
from jaxcap.decoding import abstraction, classify, decode
from jaxcap.decoding.design import Folds
from jaxcap.decoding.recording import Recording
from tests.helpers import assert_mean

RNG = np.random.default_rng(0)
BLOCKS = np.arange(96) // 6
TRIALS = pd.DataFrame({"context": BLOCKS % 2, "stimulus": np.arange(96) % 2})
X = RNG.normal(size=(96, 8)) + np.outer(TRIALS.context, [3, 3, 0, 0, 0, 0, 0, 0])
COURSE = RNG.normal(size=(96, 8, 4)) + X[..., None] * [0, 0, 1, 0.3]


@pytest.mark.parametrize("neurons", [6, 150])
def test_classes_are_told_apart_as_in_scikit_learn(neurons):
    rng, y = np.random.default_rng(1), np.repeat([*"abcde"], [10, 15, 20, 25, 40])
    means = 2 / neurons**0.5 * rng.normal(size=(5, neurons))
    x = rng.normal(size=(110, neurons)) + means[np.unique(y, return_inverse=True)[1]]
    folds, answers = np.arange(110) % 5, y.copy()
    for is_test in folds == np.arange(5)[:, None]:
        z = StandardScaler().fit(x[~is_test]).transform(x)
        weights = compute_sample_weight("balanced", y[~is_test])
        model = LinearSVC(tol=1e-10, max_iter=10**5).fit(z[~is_test], y[~is_test], weights)
        answers[is_test] = model.predict(z[is_test])
    found = classify(x, y, folds=folds, shuffles=20)
    assert_allclose(found.confusion, confusion_matrix(y, answers, normalize="true"), atol=1e-9)
    assert_mean(found["null_accuracy"], 0.2)


def test_decode_points_to_classify():
    objects = np.arange(96) % 3
    for options in (
        {"conditions": objects},
        {"conditions": TRIALS.assign(object=objects), "dichotomies": ["object"]},
    ):
        with pytest.raises(ValueError, match=r"decoding\.classify"):
            decode(X, **options)
    assert "decoding.classify" in repr(decode(X, {"object": np.arange(96) % 4}, shuffles=0))
    assert "decoding.classify" not in repr(decode(X, TRIALS, shuffles=0))


@pytest.mark.parametrize("analysis", [decode, classify])
def test_times_share_their_folds_and_shuffles(analysis, tmp_path):
    timed = xr.DataArray(COURSE, dims=["trial", "cell", "ms"], coords={"ms": [-50, 0, 50, 100]})
    analysis(timed, TRIALS, folds=3, shuffles=4, checkpoint=tmp_path / "run.npz")
    analysis(timed, TRIALS, folds=3, shuffles=19, checkpoint=tmp_path / "run.npz")
    found = jaxcap.load(tmp_path / "run.npz")
    each = [analysis(COURSE[..., time], TRIALS, folds=3, shuffles=19) for time in range(4)]
    assert_allclose(found.accuracy, np.stack([one.accuracy for one in each], axis=-1))
    null = np.stack([one["null_accuracy"] for one in each], axis=-2)
    assert_allclose(found["null_accuracy"], null)
    reached = null.reshape(-1, 19).max(axis=0) >= found.accuracy[..., None] - 1e-9
    assert_allclose(found.p_familywise, (1 + reached.sum(axis=-1)) / 20)
    assert "best at time 50" in repr(found)
    assert_array_equal(found.to_xarray().time, timed.ms)
    assert_array_equal(found.plot().lines[0].get_xdata(), timed.ms)


def test_a_time_at_which_all_neurons_are_silent_is_at_chance():
    x = COURSE * [0, 1, 1, 1]
    assert_allclose(decode(x, TRIALS, shuffles=2).accuracy[:, 0], 0.5)
    assert_allclose(classify(x, TRIALS, shuffles=2).accuracy[0], 0.25)


def test_folds_are_runs_of_blocks_and_shuffles_move_whole_ones():
    recording = Recording.checked(X, TRIALS, None, None, True)
    design = Folds.checked(10, np.array([*"zyxwvutsabcdefgh"])[BLOCKS], (), recording, 0)
    assert_array_equal(design.of_trial, BLOCKS // 4)
    shuffles = np.array([design.shuffled(index) for index in range(200)])
    context, stimulus = np.divmod(shuffles.reshape(200, 4, 4, 6), 2)
    assert not np.ptp(context, axis=3).any()
    assert np.all(context[..., 0].sum(axis=2) == 2)
    assert np.all(stimulus.sum(axis=3) == 3)
    assert len(np.unique(context[:, 0, :, 0], axis=0)) == 6
    assert len(np.unique(stimulus[:, 0, 0], axis=0)) == 20


@pytest.mark.parametrize("analysis", [decode, abstraction])
def test_too_few_blocks_are_said_not_to_tell_a_variable_from_drift(analysis):
    blocks = np.arange(96) // 24
    with pytest.warns(RuntimeWarning, match="from drift: its 4 blocks have only 4 arrangements"):
        found = analysis(X, TRIALS.assign(context=blocks % 2), blocks=blocks, loss="square")
    assert "from drift" in repr(found)
    assert "from drift" not in repr(analysis(X, TRIALS, blocks=BLOCKS, loss="square"))


def test_one_block_of_each_context_still_decodes_what_varies_within_them():
    halves = np.arange(96) // 48
    trials = {"context": halves, "stimulus": TRIALS.context}
    with pytest.warns(RuntimeWarning, match="from drift"):
        found = decode(X, trials, blocks=halves, shuffles=19)
    assert "context" not in found.labels
    assert (found.labels[0], found.p_value[0]) == ("stimulus", 0.05)
    with pytest.raises(ValueError, match="from drift"):
        decode(X, trials, ["context"], blocks=halves)


def test_variables_that_are_not_crossed_are_refused():
    trials = TRIALS.assign(stimulus=TRIALS.stimulus * TRIALS.context)
    with pytest.raises(ValueError, match="must be crossed"):
        classify(X, trials, blocks=BLOCKS)


def test_the_interval_is_wilsons_on_half_the_trials_or_blocks():
    x, y = np.repeat([1.0, -1, -1, 1], [16, 4, 16, 4])[:, None], np.arange(40) // 20
    found, expected = (
        decode(x, y, folds=2, shuffles=0),
        binomtest(16, 20).proportion_ci(0.95, "wilson"),
    )
    assert_allclose(np.ravel(found.accuracy_interval), expected, 1e-6)
    assert f"0.800 (95%: {expected.low:.3f} to {expected.high:.3f})" in repr(found)
    assert_allclose(decode(X, TRIALS, blocks=BLOCKS, shuffles=0).effective_trials, [8, 48, 48])


@pytest.mark.parametrize("shuffles", [10, 19, 100])
def test_a_point_is_filled_exactly_where_it_is_above_the_band(shuffles):
    conditions = np.arange(96) % 6
    x = X + 0.5 * np.random.default_rng(2).normal(size=(6, 8))[conditions]
    found = decode(x, conditions, loss="square", shuffles=shuffles)
    _, points, band, *_ = found.plot().collections
    is_filled, top = points.get_facecolors()[:, 0] < 1, band.get_paths()[0].vertices[:, 1].max()
    assert_array_equal(is_filled, found.p_familywise <= 0.05)
    assert_array_equal(is_filled, points.get_offsets()[:, 1] > top + 1e-9)
    assert is_filled.any() == (shuffles > 10)
    assert not is_filled.all()
    assert found.axes["dichotomy"][found.accuracy.argmax()] in repr(found)


@pytest.mark.parametrize("rows_per_trial", [1, 3])
def test_the_corrected_parallelism_of_a_noisy_square_is_one(rows_per_trial):
    rng, ids = np.random.default_rng(3), np.arange(80 * rows_per_trial) // rows_per_trial
    corners, scores = np.array(list(itertools.product([0, 1], repeat=2)))[ids % 4], []
    for _ in range(40):
        x = 3 * corners @ np.eye(2, 100) + rng.normal(size=(80, 100))[ids]
        found = abstraction(x, corners, [1, 1, -1, -1], "square", 1, False, 0, trial_ids=ids)
        scores.append([found.parallelism[0], found.parallelism_corrected[0]])
    plain, corrected = np.transpose(scores)
    assert plain.max() < 0.7
    assert_mean(corrected, 1)
    noise = abstraction(rng.normal(size=(len(ids), 100)), corners, nulls=0, loss="square")
    assert np.isnan(noise.parallelism_corrected).all()
    assert "Gaussian" in repr(noise)


def test_a_second_result_on_the_same_axes_keeps_their_range():
    ax = decode(X, TRIALS, loss="square").plot(label="V1")
    decode(X[:, ::2], TRIALS, loss="square").plot(ax=ax, label="V4")
    assert [each.get_text() for each in ax.get_xticklabels()] == ["V1", "V4"]
    assert 0 < ax.get_ylim()[0] <= 0.2
