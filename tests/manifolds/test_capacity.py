import dataclasses
from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import nnls
from scipy.stats import ortho_group
from sklearn.datasets import load_digits

import jaxcap
from jaxcap import manifolds
from jaxcap.compiling.programs import call
from jaxcap.core.precision import computing_in, standard_arithmetic
from jaxcap.core.random import seed_key
from jaxcap.manifolds import correlated
from jaxcap.manifolds.draws import Labelling, Manifolds, as_labelling
from tests.helpers import SIGMAS, assert_mean, reference
from tests.manifolds.clouds import as_rows, clouds, nearest

slow = pytest.mark.slow
X = clouds(0)
ROWS, GROUPS = as_rows(X)


def by_nnls(rows, groups, draws, labels="balanced", kappa=0.0):
    """The definition, on the draws of seed 0."""
    labelling = as_labelling(labels, groups, np.unique(groups), draws, center=False)
    with computing_in(np.float64):
        drawn = [call(Labelling.draw, labelling, seed_key(0), k, rows) for k in range(draws)]
    signs, ts = (np.array(part) for part in zip(*drawn, strict=True))
    rows = rows - np.mean([rows[groups == k].mean(axis=0) for k in np.unique(groups)], axis=0)
    shifts = [nearest(y[:, None] * rows, t, kappa)[0] for y, t in zip(signs, ts, strict=True)]
    return np.sum(np.square(shifts), axis=1)


@pytest.mark.parametrize("kappa", [0.0, 0.8])
@pytest.mark.slow
def test_each_draw_is_the_definition_with_groups_of_any_size(kappa):
    groups = np.repeat(np.arange(5), [1, 2, 10, 15, 20])
    x = clouds(1, 5, 20)[groups, np.arange(48) % 20]
    result = manifolds.capacity(x, groups, draws=30, kappa=kappa)
    expected = by_nnls(x, groups, 30, kappa=kappa)
    assert_allclose(result.dimensions, expected, rtol=1e-9)
    assert_allclose(result.alpha_c, 5 / expected.mean())
    assert_allclose(result.error / result.alpha_c, expected.std(ddof=1) / expected.mean() / 30**0.5)


def test_the_interval_covers_the_truth_as_often_as_it_says():
    whole = manifolds.capacity(X, draws=8000)
    parts = [
        dataclasses.replace(
            whole, arrays={"dimensions": part, "separable": np.ones(len(part), bool)}
        )
        for part in whole.dimensions.reshape(200, -1)
    ]
    covered = [
        part.alpha_c_interval[0] < whole.alpha_c < part.alpha_c_interval[1] for part in parts
    ]
    assert abs(np.mean(covered) - 0.95) < SIGMAS * np.sqrt(0.95 * 0.05 / 200)
    one = manifolds.capacity(X, draws=1)
    assert np.isnan([one.error, *one.alpha_c_interval]).all()


@slow
def test_it_agrees_with_the_authors_code():
    case = reference("manifolds")["cases"][0]
    result = manifolds.capacity(clouds(*case["make"]), draws=4000, labels="random", center=False)
    for value, error in case["capacity"].values():
        assert abs(result.alpha_c - value) < SIGMAS * np.hypot(error, result.error)


@slow
@pytest.mark.parametrize("kappa", [0.0, 1.0])
def test_orthogonal_points_have_gardners_capacity(kappa):
    result = manifolds.capacity(np.eye(12, 40)[:, None], draws=2000, kappa=kappa, center=False)
    assert_mean(result.dimensions, 12 / jaxcap.theory.gardner_capacity(kappa))


@slow
def test_simulation_by_projection_agrees_and_only_columns_feel_a_rotation():
    sparse = np.maximum(clouds(2, 20, 5, 60, radius=0.3) - 1.5, 0)
    rows, groups = as_rows(sparse)
    rotated = rows @ ortho_group.rvs(60, random_state=0)

    def simulated(x, project):
        task = jaxcap.tasks.from_data(x, groups=groups, project=project, labels="balanced")
        curve = jaxcap.capacity_curve(task=task, fit_bias=True, trials=200)
        return 20 / curve.alpha_c, np.ptp(20 / np.array(curve.alpha_c_interval)) / 4

    theory, turned = (manifolds.capacity(x, groups, draws=1000) for x in (rows, rotated))
    assert abs(theory.alpha_c - turned.alpha_c) < SIGMAS * np.hypot(theory.error, turned.error)
    (plain, error), (after, other_error) = simulated(rows, True), simulated(rotated, True)
    assert abs(plain - after) < SIGMAS * np.hypot(error, other_error)
    # The half-way point of a whole number is within one of its mean, and a threshold is one more.
    assert abs(plain - theory.critical_dimension) < 1 + SIGMAS * error
    by_columns, column_error = simulated(rows, False)
    assert by_columns - plain > SIGMAS * np.hypot(error, column_error)


FORMS = {
    "rows": (ROWS, GROUPS),
    "lists": (ROWS.tolist(), [f"class {k}" for k in GROUPS]),
    "data frames": (pd.DataFrame(ROWS), pd.Series(GROUPS.astype(str), dtype="category")),
    "interleaved rows": (X.swapaxes(0, 1).reshape(48, -1), np.tile(np.arange(6), 8)),
    "a list of arrays": (list(X), None),
    "a dictionary": ({f"$_{k}": pd.DataFrame(X[k]) for k in (3, 1, 0, 2, 5, 4)}, None),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_input_gives_the_same_draws_and_saves(form):
    result = manifolds.capacity(*FORMS[form], draws=5)
    assert_array_equal(result.dimensions, manifolds.capacity(X, draws=5).dimensions)
    result.save("result.npz")
    loaded = jaxcap.load("result.npz")
    assert repr(loaded) == repr(result)
    assert_array_equal(loaded.groups, result.groups)


def test_float16_is_widened_and_units_do_not_matter():
    narrow = (clouds(0, axes=7) * 1000).astype(np.float16)  # of full rank
    expected = manifolds.capacity(narrow.astype(float), draws=5).dimensions
    for x in (
        narrow,
        1e200 * narrow.astype(float),
        1e-200 * narrow.astype(float),
        X * 0 + narrow + 1e9,
    ):
        assert_allclose(manifolds.capacity(x, draws=5).dimensions, expected, rtol=1e-7)


@slow
def test_dead_units_change_nothing_even_beyond_the_number_of_points():
    wide = manifolds.capacity(np.pad(X, ((0, 0), (0, 0), (0, 500))), draws=1000)
    plain = manifolds.capacity(X, draws=1000)
    assert wide.n == 530
    assert abs(wide.alpha_c - plain.alpha_c) < SIGMAS * np.hypot(wide.error, plain.error)


@slow
def test_given_labellings_are_taken_in_turn():
    first, second = ["a", "a", "a", "b", "b", "b"], ["b", "a", "b", "a", "b", "a"]
    both = manifolds.capacity(X, draws=6, labels=[first, second]).dimensions
    assert_allclose(both[::2], by_nnls(ROWS, GROUPS, 6, [-1, -1, -1, 1, 1, 1])[::2])
    by_name = dict(reversed(list(enumerate(second))))
    assert_allclose(both[1::2], manifolds.capacity(X, draws=6, labels=by_name).dimensions[1::2])


@slow
def test_what_the_gram_matrix_cannot_resolve_is_redone_from_the_rows(monkeypatch):
    monkeypatch.setattr(correlated, "gram_pays", lambda *_: True)
    x = X * np.where(np.arange(30) < 3, 1, 1e-6)
    rows, _ = as_rows(x)
    points = jax.jit(standard_arithmetic(correlated._points), static_argnums=(2, 3))
    with computing_in(np.float64):
        labelling = as_labelling("balanced", GROUPS, np.arange(6), 10, center=True)
        question = correlated._Draws(
            points(rows, labelling, True, True), labelling, 0.0, None, None, False
        )
        trial = partial(call, correlated._one_draw, question, seed_key(0), vectorize=False)
        assert any(trial(index)["is_unsure"] for index in range(10))
    result = manifolds.capacity(x, draws=10)
    assert result.failed == 0
    assert_allclose(result.dimensions, by_nnls(rows, GROUPS, 10), rtol=1e-4)


@slow
def test_two_groups_are_enough():
    result = manifolds.capacity(ROWS[:16].repeat(3, axis=0), GROUPS[:16].repeat(3), draws=20)
    assert_allclose(result.dimensions, by_nnls(ROWS[:16], GROUPS[:16], 20), atol=1e-9)


@pytest.mark.parametrize(
    "x",
    [
        X * (np.arange(30) < 3),
        X[[0, 0, 1, 2, 3, 4]],
        X[[0] * 6],
        np.stack([*X[:5], X[:5].mean(axis=0)]),
    ],
    ids=["three dimensions", "two identical groups", "all groups identical", "a central group"],
)
def test_where_labellings_cannot_be_separated_it_says_so(x):
    with pytest.warns(RuntimeWarning, match="only an upper bound.*too few dimensions.*repeat"):
        result = manifolds.capacity(x)
    assert result.is_bound
    assert "upper bound" in repr(result)
    assert 0 < result.critical_dimension < 1.5 * np.linalg.matrix_rank(as_rows(x)[0])
    with pytest.warns(RuntimeWarning, match="alpha_c is 0.*no margin"):
        assert manifolds.capacity(x, kappa=0.1).alpha_c == 0


def test_a_failed_draw_is_counted_and_never_averaged_in(monkeypatch):
    good = manifolds.capacity(X, draws=10)
    spoiled = {"dimensions": np.append(good.dimensions, np.nan), "separable": np.arange(11) < 10}
    monkeypatch.setattr(correlated, "run", lambda empty, *_: empty._with_trials(spoiled))
    with pytest.warns(RuntimeWarning, match="1 of 11 projections failed"):
        result = manifolds.capacity(X, draws=11)
    assert (result.alpha_c, result.error, result.failed) == (good.alpha_c, good.error, 1)
    assert repr(result).endswith("11 draws, 1 failed")


def test_a_checkpoint_extends_its_own_run_and_refuses_another():
    manifolds.capacity(X, draws=4, checkpoint="run.npz")
    marked = jaxcap.load("run.npz")
    marked.dimensions[0] = 123
    marked.save("run.npz")
    resumed = manifolds.capacity(X, draws=9, checkpoint="run.npz")
    assert_array_equal(resumed.dimensions, [123, *manifolds.capacity(X, draws=9).dimensions[1:]])
    for change, cause in (
        ({"x": X + 1e-9}, "data"),
        ({"kappa": 1}, "kappa"),
        ({"seed": 1}, "seed"),
    ):
        with pytest.raises(ValueError, match=f"differs in {cause}"):
            manifolds.capacity(**{"x": X, **change}, checkpoint="run.npz")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((ROWS,), r"shape \(48, 30\); for rows, pass each one's group"),
        ((ROWS.tolist(),), "a list of rows"),
        (([],), "it is nothing"),
        ((X, GROUPS), "flatten each row"),
        ((ROWS, GROUPS[1:]), r"groups must have shape \(48,\)"),
        ((X[:1],), "only one group"),
        (([X[0].T, X[1, :5].T],), r"x\[1\] has 5 features.*transpose"),
        (([X[0], X[1, :0]],), r"x\[1\] must have shape \(samples, features\), not \(0, 30\)"),
        ((np.where(X > 2.5, np.nan, X),), "NaN"),
        ((list(np.ma.masked_greater(X, 2.5)),), "NaN"),
        ((np.ones((3, 2, 4)),), "all rows of x are equal"),
    ],
)
def test_bad_points_name_their_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        Manifolds.checked(*(*arguments, None)[:2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": "fair"}, "choose from balanced, random"),
        ({"labels": GROUPS % 2}, "each of the 6 groups"),
        ({"labels": [0, 1, 2, 0, 1, 2]}, "two labels, but has 3"),
        ({"labels": np.ma.masked_equal([0, 1, 0, 1, 0, 2], 2)}, "labels has"),
        ({"labels": {0: 1}}, "no entry for the group 1"),
        ({"labels": np.eye(6), "draws": 5}, "6 labellings need"),
        ({"kappa": -1}, "kappa"),
        ({"draws": 0}, "draws"),
        ({"center": "no"}, "center"),
    ],
)
def test_bad_options_name_their_cause(options, message):
    with pytest.raises(ValueError, match=message):
        manifolds.capacity(X, **options)


def test_under_a_transformation_it_points_to_the_pure_function():
    with pytest.raises(TypeError, match="critical_dimension"):
        jax.grad(lambda x: manifolds.capacity(x).alpha_c)(X)


@slow
def test_unbalanced_labels_get_a_real_bias():
    x, digits = (each[:200] for each in load_digits(return_X_y=True))
    found = manifolds.capacity(x, digits, labels=np.arange(10) == 0)
    # Some bias separates the classes just if every difference between them has one sign.
    differences = (x[digits == 0, None] - x[digits != 0]).reshape(-1, 64)
    ts = np.random.default_rng(0).normal(size=(100, 64))
    squares = [t @ t - nnls(differences.T, t)[1] ** 2 for t in ts]
    assert not found.is_bound
    assert_mean(squares, found.critical_dimension, found.sem())
    same = manifolds.critical_dimension(x, digits, labels=np.arange(10) == 0, draws=100)
    assert_allclose(same, found.critical_dimension, 1e-6)
