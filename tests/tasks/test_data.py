import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import kstest

import jaxcap
from jaxcap.tasks import from_data
from tests.helpers import assert_share, gaussian_set

KEY = jax.random.key(0)
X, Y = gaussian_set(0, 40, 5, teacher=True)
NUMBERED = np.column_stack([np.arange(40), X])


def drawn_rows(task, p=40):
    x, y, _ = task.sample(KEY, 6, p)
    return np.asarray(x[:, 0], int), np.asarray(y)


def test_rows_come_without_repeats_and_with_their_labels():
    task = from_data(pd.DataFrame(NUMBERED), np.where(Y > 0, "yes", "no"))
    rows, y = drawn_rows(task)
    assert sorted(rows) == list(range(40)) != list(rows)
    assert_array_equal(y, Y[rows])
    assert_array_equal(drawn_rows(task, 7)[0], rows[:7])


def test_shuffled_labels_keep_their_balance():
    rows, y = drawn_rows(from_data(NUMBERED, Y, labels="shuffled"))
    assert y.sum() == Y.sum()
    assert np.any(y != Y[rows])


def test_a_group_shares_one_label():
    rows, y = drawn_rows(from_data(NUMBERED, groups=np.arange(40) // 4))
    by_group = y[np.argsort(rows)].reshape(10, 4)
    assert np.all(by_group == by_group[:, :1])
    assert set(y) == {-1, 1}


@pytest.mark.parametrize(("size", "groups"), [(4, 10), (8, 5), (1, 40)])
def test_balanced_labels_split_the_groups_in_half_at_random(size, groups):
    task = from_data(
        NUMBERED, groups=np.arange(40) // size if size > 1 else None, labels="balanced"
    )
    x, y, _ = jax.jit(jax.vmap(lambda key: task.sample(key, 6, 40)))(jax.random.split(KEY, 400))
    by_group = np.take_along_axis(np.asarray(y), np.argsort(x[..., 0]), 1).reshape(-1, groups, size)
    assert np.all(by_group == by_group[..., :1])
    assert np.all(np.abs(by_group[..., 0].sum(axis=1)) == groups % 2)
    assert_share(np.mean(by_group[..., 0] > 0, axis=0), 0.5, 400)


def test_projections_are_gaussian_and_nested():
    task = from_data(np.eye(40), project=True)
    wide, narrow = (np.asarray(task.sample(KEY, n, 40).x) for n in (40, 7))
    assert_allclose(narrow, wide[:, :7], rtol=1e-6)
    assert kstest(wide.ravel() * 40**0.5, "norm").pvalue > 1e-3


def test_project_is_recorded():
    assert "project=True" in repr(from_data(X, project=True))


def test_generalization_is_the_error_on_the_other_rows():
    whole = {"whole": lambda fit, *_: jaxcap.training_error(fit, X, Y)}
    result = jaxcap.sweep("hebb", alphas=[1, 4], trials=5, task=from_data(X, Y), measures=whole)
    p = result.alphas[:, None] * 5
    errors = p * result["training_error"] + (40 - p) * result["generalization_error"]
    assert_allclose(errors, 40 * result["whole"])
    result.save("own.npz")
    assert_array_equal(jaxcap.load("own.npz").settings["task"]["x"], X)


def test_columns_are_dropped_only_on_request():
    with pytest.raises(ValueError, match=r"n is 3, but the data has 5 columns.*subsample_columns"):
        jaxcap.sweep("hebb", n=3, alphas=[1], task=from_data(X, Y))
    x = from_data(np.tile(np.arange(5), (4, 1)), subsample_columns=True).sample(KEY, 3, 4).x
    assert len(np.unique(x)) == 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: from_data(X, labels="true"), "needs y"),
        (lambda: from_data(X, Y, groups=Y), "leave y out"),
        (lambda: from_data(X, project=True, subsample_columns=True), "not both"),
        (lambda: from_data(X, groups=[1, 2]), r"groups must have shape \(40,\)"),
        (lambda: from_data(X, np.arange(40) % 3), "two labels, but has 3"),
        (lambda: from_data(X).sample(KEY, 5, 41), "needs 41 rows, but the data has only 40"),
        (lambda: jaxcap.tasks.parity(40), "from 1 to 20"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_its_repr_names_the_arrays_by_shape():
    assert "x=<array (2, 1)>, y=None" in repr(jaxcap.tasks.from_data([[1], [2]]))
