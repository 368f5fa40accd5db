import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxcap
from jaxcap import objectives, tasks, theory
from jaxcap.sweeps.predictions import _CLAIMS, matching_capacity, matching_curve

ALPHAS = np.array([0.5, 1.5, 4])
NOISY = tasks.teacher(noise=0.1)._settings()


def curve(name, task=NOISY, measure="generalization_error", built_in=True, **options):
    rule = {"name": name, "built_in": built_in, "options": options}
    return matching_curve(rule, task, measure, ALPHAS, 50)


@pytest.mark.parametrize("name", _CLAIMS)
def test_what_the_theory_does_not_know_gives_no_curve(name):
    assert curve(name, invented=0) is None
    assert curve(name, task=NOISY | {"invented": 0}) is None
    assert curve(name, task=NOISY | {"name": "from_function"}) is None
    assert curve(name, measure="steps") is None
    assert curve(name, built_in=False) is None
    assert set(_CLAIMS[name].options) <= set(
        inspect.signature(getattr(jaxcap.rules, name)).parameters
    )


def test_options_that_change_the_answer_give_no_curve():
    assert curve("max_stability", signs=1) is None
    assert curve("minimize", sample_weight=np.ones(3)) is None
    assert curve("minimize", potential="<function own>") is None
    assert curve("hebb", task=tasks.random_features()._settings() | {"activation": "<f>"}) is None


def test_a_curve_is_nan_where_it_does_not_hold():
    assert np.isnan(curve("max_stability", signs=None)).tolist() == [False, False, True]
    assert np.isnan(curve("inverse_hebb")).tolist() == [True, False, False]
    assert np.isnan(curve("feature_matrix")).tolist() == [False, True, True]


def test_bayes_needs_the_teachers_own_prior_and_noise():
    assert_allclose(
        curve("bayes", noise=0.1), theory.generalization_error("bayes", ALPHAS, task=NOISY)
    )
    assert curve("bayes") is None
    assert curve("bayes", noise=0.1, prior="binary") is None
    assert curve("bayes", tasks.teacher(sharpness=2)._settings()) is None
    assert curve("bayes", tasks.teacher(weights="binary")._settings(), prior="binary")[1] == 0


@pytest.mark.slow
def test_a_ridge_is_a_penalty_on_the_square_loss():
    for task in (NOISY, tasks.mixture()._settings(), tasks.random_features()._settings()):
        found = theory.predict(objectives.quadratic(), ALPHAS, task, penalty=2 * 7 / 50)
        for measure in ("training_error", "generalization_error"):
            expected = getattr(found, measure)
            assert_allclose(curve("pseudo_inverse", task, measure, ridge=7), expected, atol=1e-9)
            saved = {"potential": {"name": "quadratic", "kappa": 1.0}, "penalty": 0.28}
            assert_allclose(curve("minimize", task, measure, **saved), expected)


def test_a_capacity_curves_limit():
    plain = {"task": tasks.random()._settings(), "kappa": 0.0, "unit": "perceptron", "seed": 0}
    plain |= {"fit_bias": False, "signs": None, "rule": None}
    assert matching_capacity(plain | {"signs": 1}) == pytest.approx(1)
    assert matching_capacity(plain | {"weights": "binary"}) == pytest.approx(0.833, abs=1e-3)
    assert matching_capacity(plain | {"task": NOISY}) == pytest.approx(2.992, abs=1e-3)
    unknown = [{"unit": "hyper_ridge"}, {"kappa": -0.5}, {"invented": 1}, {"task": {"name": "xor"}}]
    for change in [*unknown, {"task": tasks.teacher()._settings()}]:
        assert matching_capacity(plain | change) is None


def test_a_rules_capacity_curve_is_set_against_the_best_weights():
    found = jaxcap.capacity_curve(n=8, alphas=[1, 2], trials=3, rule="hebb")
    assert matching_capacity(found.settings) == pytest.approx(2)
