import inspect

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxcap
from jaxcap import objectives, tasks, theory
from jaxcap.capacity.result import large_n_capacity
from jaxcap.core.task import DataModel
from jaxcap.rules._names import bind
from jaxcap.theory.by_rule import Setting
from tests.helpers import CLASSIFIERS

ALPHAS = np.array([0.5, 1.5, 4])
NOISY = tasks.teacher(noise=0.1)
WITH_THEORY = [name for name in CLASSIFIERS if bind(name).facts.theory]


def curve(name, task=NOISY, measure="generalization_error", more=(), **options):
    rule = bind(name, **options)
    return rule.facts.theory(Setting(rule.options | dict(more), task._model(), measure, ALPHAS, 50))


@pytest.mark.parametrize("name", WITH_THEORY)
def test_what_the_theory_does_not_know_gives_no_curve(name):
    assert curve(name, more={"invented": 0}) is None
    assert curve(name, measure="steps") is None
    assert set(bind(name).facts.theory.options) <= set(bind(name).option_names)


@pytest.mark.parametrize(
    "make", [tasks.random, tasks.teacher, tasks.mixture, tasks.random_features]
)
def test_every_option_of_a_task_reaches_its_model(make):
    assert set(inspect.signature(make).parameters) <= set(DataModel._fields)


def test_options_that_change_the_answer_give_no_curve():
    assert curve("max_stability", signs=1) is None
    assert curve("minimize", sample_weight=np.ones(3)) is None


def test_own_code_gets_no_curve_but_its_neighbour_does_even_from_a_file():
    def hebb(x, y, mask=None, key=None):
        return jaxcap.Fit(y @ x)

    jaxcap.sweep({"own": hebb, "ours": "hebb"}, n=10, alphas=[1, 2], trials=2).save("run.npz")
    legend = jaxcap.load("run.npz").plot(theory=True).get_legend()
    assert legend.get_texts()[0].get_text() == "theory\nnone for own"
    for task in (tasks.parity(3), tasks.random_features(activation=jax.numpy.tanh)):
        jaxcap.sweep("hebb", n=3, alphas=[1, 2], trials=2, task=task).save("run.npz")
        with pytest.warns(RuntimeWarning, match="no theory curve"):
            jaxcap.load("run.npz").plot(theory=True)


def test_a_curve_is_nan_where_it_does_not_hold():
    assert np.isnan(curve("max_stability", signs=None)).tolist() == [False, False, True]
    assert np.isnan(curve("inverse_hebb")).tolist() == [True, False, False]
    # At α = 1.2 it lies between saturation and its transition.
    setting = Setting({}, NOISY._model(), "training_error", np.array([0.5, 1.2, 5]), 100)
    assert np.isnan(bind("feature_matrix").facts.theory(setting)).tolist() == [False, True, False]


def test_bayes_needs_the_teachers_own_prior_and_noise():
    assert_allclose(
        curve("bayes", noise=0.1), theory.generalization_error("bayes", ALPHAS, task=NOISY)
    )
    assert curve("bayes") is None
    assert curve("bayes", noise=0.1, prior="binary") is None
    assert curve("bayes", tasks.teacher(sharpness=2)) is None
    assert curve("bayes", tasks.teacher(weights="binary"), prior="binary")[1] == 0


@pytest.mark.slow
def test_a_ridge_is_a_penalty_on_the_square_loss():
    for task in (NOISY, tasks.mixture(), tasks.random_features()):
        found = theory.predict(objectives.quadratic(), ALPHAS, task, penalty=2 * 7 / 50)
        for measure in ("training_error", "generalization_error"):
            expected = getattr(found, measure)
            assert_allclose(curve("pseudo_inverse", task, measure, ridge=7), expected, atol=1e-9)
            options = {"potential": objectives.quadratic(), "penalty": 0.28}
            assert_allclose(curve("minimize", task, measure, **options), expected)


def test_a_capacity_curves_limit():
    random, plain = tasks.random(), {"unit": "perceptron", "fit_bias": False, "signs": None}
    assert large_n_capacity(random, 0, plain | {"signs": 1}) == pytest.approx(1)
    assert large_n_capacity(random, 0, plain | {"weights": "binary"}) == pytest.approx(
        0.833, abs=1e-3
    )
    assert large_n_capacity(NOISY, 0, plain) == pytest.approx(2.992, abs=1e-3)
    assert round(large_n_capacity(random, 0, plain | {"unit": "hyper_ridge"}), 3) == 3.887
    assert np.isnan(large_n_capacity(NOISY, 0, plain | {"unit": "hyper_ridge"}))
    assert np.isnan(large_n_capacity(random, -0.5, plain))
    assert np.isnan(large_n_capacity(tasks.xor(), 0, plain))
    assert np.isinf(large_n_capacity(tasks.teacher(), 0, plain))


def test_a_rules_capacity_curve_is_set_against_the_best_weights():
    found = jaxcap.capacity_curve(n=8, alphas=[1, 2], trials=3, rule="hebb", signs=None, kappa=0.5)
    assert found.plot().lines[-1].get_xdata()[0] == pytest.approx(0.961, abs=1e-3)
