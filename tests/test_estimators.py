import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.utils.estimator_checks import check_estimator
from sklearn.utils.validation import has_fit_parameter

from jaxcap import Status, objectives, rules
from jaxcap.core.precision import computing_in
from jaxcap.core.random import seed_key
from jaxcap.estimators import ConstructiveClassifier, RuleClassifier
from tests.helpers import compilations, direction, gaussian_set

IRIS = load_iris(as_frame=True)
NAMES = IRIS.target_names[IRIS.target]
SOFT = {"potential": objectives.logistic(), "penalty": 0.1}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "estimator",
    [RuleClassifier(), RuleClassifier("minimize", rule_options=SOFT), ConstructiveClassifier()],
    ids=["hard", "soft", "constructive"],
)
@pytest.mark.slow
def test_passes_scikit_learns_checks(estimator):
    check_estimator(estimator, on_skip=None)


def test_the_default_is_the_hard_margin():
    x, y = gaussian_set(0, 50, 4, teacher=True)
    ours, theirs = (
        RuleClassifier().fit(x + 3, y),
        SVC(kernel="linear", C=1e9, tol=1e-8).fit(x + 3, y),
    )
    assert_allclose(ours.coef_[0], direction(theirs.coef_[0]), atol=1e-3)
    assert RuleClassifier(fit_intercept=False).fit(x, y).intercept_ == 0


@pytest.mark.slow
def test_works_in_pipelines_and_searches_with_frames_and_text_labels():
    pipeline = make_pipeline(StandardScaler(), RuleClassifier("pseudo_inverse"))
    grid = {"ruleclassifier__rule_options": [{"ridge": 1e-3}, {"ridge": 1e5}]}
    search = GridSearchCV(pipeline, grid, cv=3).fit(IRIS.data, NAMES)
    assert len(set(search.cv_results_["mean_test_score"])) == 2
    assert set(search.predict(IRIS.data)) == set(NAMES)
    assert cross_val_score(ConstructiveClassifier(), IRIS.data, NAMES, cv=3).mean() > 0.85
    assert ConstructiveClassifier().fit(IRIS.data, NAMES).score(IRIS.data, NAMES) == 1


@pytest.mark.slow
def test_they_warn_when_a_fit_falls_short():
    with pytest.warns(ConvergenceWarning, match="class v.* ended as MAX_STEPS"):
        RuleClassifier("perceptron", rule_options={"max_passes": 50}).fit(IRIS.data, NAMES)
    with pytest.warns(ConvergenceWarning, match="errors remain at max_units=1"):
        ConstructiveClassifier(max_units=1).fit(IRIS.data, NAMES)
    with pytest.warns(ConvergenceWarning, match="1 rows equal others"):
        model = ConstructiveClassifier().fit([[0], [0], [0], [1]], ["b", "b", "a", "a"])
    assert np.all(model.predict([[0], [1]]) == ["b", "a"])


@pytest.mark.slow
def test_without_scikit_learn_the_error_says_what_to_install():
    script = "import sys; sys.modules['sklearn'] = None; import jaxcap; import jaxcap.estimators"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "needs scikit-learn" in result.stderr.splitlines()[-1]


def test_least_squares_compares_its_classes_on_one_scale():
    x, y = np.array([[0.0], [1], [4], [5], [6], [7], [8], [12], [13]]), [0, 0, 1, 1, 1, 1, 1, 2, 2]
    ours = RuleClassifier("pseudo_inverse", rule_options={"ridge": 1e-3}).fit(x, y)
    assert ours.score(x, y) == 1
    assert_allclose(ours.decision_function(x), RidgeClassifier(1e-3).fit(x, y).decision_function(x))


@pytest.mark.parametrize("class_weight", [None, {-1: 3, 1: 0.5}, "balanced"], ids=str)
def test_weights_count_as_repeated_rows_do_in_scikit_learn(class_weight):
    (x, y), counts = gaussian_set(0, 50, 5), np.arange(50) % 4
    ours = RuleClassifier("minimize", rule_options=SOFT).set_params(class_weight=class_weight)
    theirs = LogisticRegression(C=2, class_weight=class_weight, solver="newton-cholesky", tol=1e-12)
    theirs.fit(x.repeat(counts, axis=0), y.repeat(counts))
    ours.fit(x, y, sample_weight=counts)
    assert_allclose(ours.decision_function(x), theirs.decision_function(x), atol=1e-8)


def test_weights_are_refused_and_not_offered_where_the_rule_cannot_use_them():
    x, y = gaussian_set(0, 50, 5)
    with pytest.raises(ValueError, match="max_stability cannot use sample_weight"):
        RuleClassifier().fit(x, y, sample_weight=np.ones(50))
    with pytest.raises(ValueError, match="hebb cannot use class_weight"):
        clone(RuleClassifier("hebb", class_weight="balanced")).fit(x, y)
    with pytest.raises(ValueError, match="class_weight must hold numbers, zero or above"):
        RuleClassifier("minimize", class_weight={1: -1}).fit(x, y)
    assert not has_fit_parameter(RuleClassifier(), "sample_weight")
    assert has_fit_parameter(RuleClassifier("minimize"), "sample_weight")


@pytest.mark.parametrize("rule", ["max_stability", "minimize"])
def test_a_mistaken_rule_changes_no_parameters_and_is_named_by_fit(rule):
    mistaken = RuleClassifier(rule).set_params(rule="heb")
    assert mistaken.get_params() == RuleClassifier(rule).get_params() | {"rule": "heb"}
    with pytest.raises(ValueError, match="heb"):
        clone(mistaken).fit(*gaussian_set(0, 50, 5))


@pytest.mark.parametrize("estimator", [RuleClassifier("hebb"), ConstructiveClassifier()], ids=repr)
def test_missing_values_are_refused(estimator):
    x, y, last = np.arange(5.0)[:, None], np.array([0, 0, 1, 1, 0]), np.arange(5) == 4
    dates = pd.to_datetime(np.where(last, None, "2020-01-01"))
    for bad_x in (
        np.ma.array(x, mask=last),
        pd.DataFrame({"day": dates}),
        [[0], [1], [2], [3], [pd.NA]],
    ):
        with pytest.raises(ValueError, match=r"X .* row 4"):
            estimator.fit(bad_x, y)
    for bad_y in (np.ma.array(y, mask=last), dates, ["a", "a", "b", "b", np.nan]):
        with pytest.raises(ValueError, match=r"y .* row 4"):
            estimator.fit(x, bad_y)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_network_scores_the_class_that_it_predicts():
    model = ConstructiveClassifier().fit([[0], [0], [0], [1]], ["b", "c", "c", "a"])
    assert_allclose(model.decision_function([[0], [1]]), [[-1, -1, 1], [1, -1, -1]])


@pytest.mark.parametrize("rule", ["hebb", pytest.param("max_stability", marks=pytest.mark.slow)])
def test_many_widths_share_a_few_programs(rule):
    with compilations() as compiled:
        for n in range(20, 41):
            RuleClassifier(rule).fit(*gaussian_set(n, 50, n, teacher=True))
    assert 0 < len(compiled) <= 6


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("hebb", {}),
        ("pseudo_inverse", {}),
        ("feature_matrix", {}),
        ("inverse_hebb", {}),
        ("perceptron", {"kappa": 0.1, "max_passes": 20}),
        ("stabilize", {"max_steps": 50}),
        ("minover", {"max_steps": 100}),
        ("min_errors", {"steps": 50}),
        ("max_stability", {"signs": [1, 0, 0, -1, 0]}),
        ("minimize", {"initial": [1, 2, 3, 4, 5]}),
    ],
)
@pytest.mark.filterwarnings("ignore:.* ended as (MAX_STEPS|DIVERGED)")
def test_rounding_the_shape_changes_no_answer(name, options):
    key = seed_key(np.random.RandomState(0).randint(2**31 - 1))
    x, taught = gaussian_set(0, 64, 5, teacher=True)
    repeated = x[:, [0, 1, 2, 3, 3]]
    for inputs, y in ((x, taught), (x, gaussian_set(1, 64, 5)[1]), (repeated, taught)):
        model = RuleClassifier(name, rule_options=options).fit(inputs, y)
        with computing_in(np.float64):
            direct = getattr(rules, name)(inputs, y, key=key, fit_bias=True, **options)
        assert model.status_ == [Status(int(direct.status))]
        assert_allclose(model.coef_[0], direct.weights, atol=1e-8)
        assert_allclose(model.intercept_[0], direct.bias, atol=1e-8)


@pytest.mark.slow
def test_wide_data_fits_in_a_gigabyte(monkeypatch):
    monkeypatch.setenv("JAXCAP_MEMORY_GB", "0.5")
    x, y = gaussian_set(0, 64, 20_000)
    assert RuleClassifier().fit(x, y).score(x, y) == 1


@pytest.mark.slow
def test_overlapping_classes_get_a_soft_margin():

    x, kind = load_iris(return_X_y=True)
    model = RuleClassifier().fit(x, y := kind == 1)
    theirs = LinearSVC(C=1, intercept_scaling=1e3, tol=1e-12).fit(x / x.std(axis=0), y)
    np.testing.assert_allclose(model.coef_ * x.std(axis=0), theirs.coef_, rtol=1e-3)
    assert model.score(x, y) > 2 / 3
    assert model.status_ == [Status.NOT_SEPARABLE]


def test_a_search_varies_one_option_and_a_failed_fit_leaves_no_model():

    x, y = np.arange(12.0)[:, None], np.arange(12) > 5
    model = RuleClassifier("minimize", rule_options={"potential": objectives.logistic()})
    best = GridSearchCV(model, {"rule_options__penalty": [0.1, 1]}, cv=2).fit(x, y).best_estimator_
    assert best.rule_options.keys() == {"potential", "penalty"}
    assert model.rule_options.keys() == {"potential"}
    with pytest.raises(ValueError, match="class True is zero"):
        best.fit(x, y, sample_weight=~y)
    with pytest.raises(NotFittedError):
        best.predict(x)
