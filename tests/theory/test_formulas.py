import functools
import math
from functools import cache, partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxcap
from jaxcap import theory as t
from tests.helpers import assert_mean, reference
from tests.theory import by_scipy

TABLES = reference("theory")


def train(rule, task):
    return partial(t.training_error, rule, task=task)


def fresh(rule):
    return partial(t.generalization_error, rule)


def biased(m, kappa):
    return t.gardner_capacity(kappa, input_mean=m, label_mean=m)


def biased_labels(m, kappa):
    return t.gardner_capacity(kappa, label_mean=m, fit_bias=True)


def with_teacher(function):
    return partial(function, task="teacher")


CURVES = [
    ("min_error_1rsb", "alpha kappa", "error", partial(t.gardner_min_error, rsb=1)),
    (
        "pseudo_inverse_stability",
        "alpha",
        "kappa_teacher",
        with_teacher(t.feature_matrix_stability),
    ),
    ("least_squares_teacher", "alpha", "training_error", train("pseudo_inverse", "teacher")),
    ("least_squares_teacher", "alpha", "generalisation_error", fresh("pseudo_inverse")),
    ("hebb_teacher", "alpha", "training_error", train("hebb", "teacher")),
    ("max_stability_teacher", "alpha", "generalisation_error", fresh("max_stability")),
    ("max_stability_teacher", "alpha", "kappa", with_teacher(t.gardner_stability)),
]


LOADS, BIASES = [[0.1, 0.5, 1, 1.7, 2]], [[0.2, 0.2, 0.6, 0.9], [0, 1, 0.5, 0]]
FORMULAS = [
    (by_scipy.capacity, t.gardner_capacity, [[0, 0.25, 0.5, 1.5, 3]]),
    (by_scipy.stability, t.gardner_stability, LOADS),
    (by_scipy.biased, biased, BIASES),
    (by_scipy.biased_labels, biased_labels, BIASES),
    (by_scipy.min_error, t.gardner_min_error, [[2.25, 3, 10, 1.5], [0, 0, 0, 0.5]]),
    (by_scipy.support_fraction, lambda a: t.optimal_stabilities(a).support_fraction, LOADS),
    (by_scipy.mean_stability, lambda a: t.optimal_stabilities(a).mean, LOADS),
    (by_scipy.projector_stability, t.feature_matrix_stability, [[0.1, 0.5, 0.9]]),
    (by_scipy.least_squares_error, train("pseudo_inverse", "random"), [[1.1, 2, 4]]),
    (by_scipy.hebb_error, train("hebb", "random"), LOADS),
    (by_scipy.hebb_generalization, fresh("hebb"), LOADS),
    (by_scipy.gibbs_generalization, fresh("gibbs"), [[0.25, 1, 10]]),
    (by_scipy.bayes_generalization, fresh("bayes"), [[0.25, 1, 10]]),
]


@pytest.mark.parametrize(("formula", "function", "arguments"), FORMULAS)
def test_matches_the_printed_formula(formula, function, arguments):
    expected = list(map(formula, *arguments))
    assert_allclose(function(*arguments), expected, rtol=1e-6, atol=1e-10)
    assert type(function(*(column[0] for column in arguments))) is float


@pytest.mark.parametrize(("table", "inputs", "output", "function"), CURVES)
def test_matches_the_reference(table, inputs, output, function):
    *arguments, expected = ([row[k] for row in TABLES[table]] for k in [*inputs.split(), output])
    assert_allclose(function(*arguments), expected, rtol=1e-6, atol=1e-12)
    scalar = function(*(column[0] for column in arguments))
    assert type(scalar) is float
    assert scalar == pytest.approx(expected[0], rel=1e-6)


@pytest.mark.parametrize("rule", ["max_stability", "gibbs", "bayes"])
def test_both_ends_of_the_learning_curves(rule):
    early, late = t.generalization_error(rule, [1e-8, 1e4])
    assert early == pytest.approx(0.5, abs=1e-4)
    assert 1e4 * late == pytest.approx(TABLES["teacher_asymptotes"][0][rule], rel=1e-3)


def test_errors_begin_at_capacity_and_symmetry_breaking_raises_them():
    alphas = np.array([1, 2, 2.01, 2.1, 20, 200])
    symmetric, broken = (t.gardner_min_error(alphas, rsb=rsb) for rsb in (0, 1))
    assert np.all(broken[:2] == 0)
    assert np.all((symmetric[2:] > 0) & (symmetric[2:] < broken[2:]) & (broken[2:] < 0.5))


def test_closed_forms_obey_flakes_recurrence():
    @cache
    def count(p, d, ridge):
        if d < 0:
            return int(ridge and d == -1)
        return 2 if p == 1 else count(p - 1, d, ridge) + count(p - 1, d - 1, ridge)

    for p, d in np.ndindex(90, 40):
        assert t.flake_count(p + 1, d) == count(p + 1, d, True)
        assert t.cover_count(p + 1, d) == count(p + 1, d, False)
    assert t.flake_count([9, 200], [1, 199]).tolist() == [9 * 10 // 2 + 1, 2**200]


@pytest.mark.parametrize("d", [0, 3, 100, 10_000])
def test_fractions_equal_the_exact_counts_far_into_the_tail(d):
    p = np.array([1, d + 1, d + 2, 2 * d + 1, 2 * d + 2, 2 * d + 90, 5 * d + 9])
    for count, fraction in ((t.cover_count, t.cover_fraction), (t.flake_count, t.flake_fraction)):
        exact = [math.log(c) - size * math.log(2) for c, size in zip(count(p, d), p, strict=True)]
        assert_allclose(fraction(p, d, log=True), exact, atol=1e-9)
        assert_allclose(fraction(p, d), np.exp(exact), rtol=1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: t.cover_count(2.5, 1), "p must be a whole number"),
        (lambda: t.gardner_stability([1, -1]), "alpha must be positive"),
        (lambda: t.gardner_min_error(3, rsb=2), "rsb must be 0 or 1"),
        (lambda: t.training_error("pocket", 1), "choose from adatron, bayes"),
        (lambda: t.optimal_stabilities(3), "alpha must be at most 2"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("row", reference("gibbs")["feature_matrix"])
@pytest.mark.slow
def test_the_feature_matrix_on_biased_patterns(row):
    inputs = (
        "binary" if row["input_variance"] == pytest.approx(1 - row["input_mean"] ** 2) else None
    )
    means = {name: row[name] for name in ("input_mean", "label_mean")}
    task = jaxcap.tasks.random(
        **means, inputs=inputs or ("gaussian" if row["input_variance"] == 1 else "sparse")
    )
    rule = functools.partial(jaxcap.rules.feature_matrix, fit_bias=row["fit_bias"])
    result = jaxcap.sweep(rule, n=row["n"], alphas=[0.1, row["alpha"]], trials=10, task=task)
    assert_mean(result["min_stability"][0, 1], row["kappa"])
    drawn = [
        line
        for line in result.plot("min_stability", theory=True).lines
        if len(line.get_xdata()) > 9
    ]
    assert np.interp(row["alpha"], *drawn[0].get_data()) == pytest.approx(row["kappa"], 1e-3)
    limit = t.feature_matrix_stability(row["alpha"], task=task, fit_bias=row["fit_bias"])
    taken_up = row["label_mean"] * (row["fit_bias"] or row["input_mean"] != 0)
    assert_allclose(limit**2 * (1 - taken_up**2), row["input_variance"] * (1 / row["alpha"] - 1))
