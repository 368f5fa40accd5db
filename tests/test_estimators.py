import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

from jaxcap.estimators import ConstructiveClassifier, RuleClassifier
from tests.helpers import direction, gaussian_set

IRIS = load_iris(as_frame=True)
NAMES = IRIS.target_names[IRIS.target]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("estimator", [RuleClassifier(), ConstructiveClassifier()], ids=repr)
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


def test_works_in_pipelines_and_searches_with_frames_and_text_labels():
    pipeline = make_pipeline(StandardScaler(), RuleClassifier("pseudo_inverse"))
    grid = {"ruleclassifier__rule_options": [{"ridge": 1e-3}, {"ridge": 1e5}]}
    search = GridSearchCV(pipeline, grid, cv=3).fit(IRIS.data, NAMES)
    assert len(set(search.cv_results_["mean_test_score"])) == 2
    assert set(search.predict(IRIS.data)) == set(NAMES)
    assert cross_val_score(ConstructiveClassifier(), IRIS.data, NAMES, cv=3).mean() > 0.85
    assert ConstructiveClassifier().fit(IRIS.data, NAMES).score(IRIS.data, NAMES) == 1


def test_they_warn_when_a_fit_falls_short():
    with pytest.warns(ConvergenceWarning, match="class v.* ended as NOT_SEPARABLE"):
        RuleClassifier().fit(IRIS.data, NAMES)
    with pytest.warns(ConvergenceWarning, match="errors remain at max_units=1"):
        ConstructiveClassifier(max_units=1).fit(IRIS.data, NAMES)
    with pytest.warns(ConvergenceWarning, match="1 rows equal others"):
        model = ConstructiveClassifier().fit([[0], [0], [0], [1]], ["b", "b", "a", "a"])
    assert np.all(model.predict([[0], [1]]) == ["b", "a"])


def test_without_scikit_learn_the_error_says_what_to_install():
    script = "import sys; sys.modules['sklearn'] = None; import jaxcap; import jaxcap.estimators"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "needs scikit-learn" in result.stderr.splitlines()[-1]
