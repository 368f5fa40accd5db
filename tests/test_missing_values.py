"""Every public function refuses a missing value, however it is written and wherever it is."""

from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest

import jaxcap
from jaxcap import manifolds, networks, rules, tasks, theory
from jaxcap.estimators import ConstructiveClassifier, RuleClassifier

X = np.array([[0, 1], [1, 0], [1, 1], [0, 0], [1, 1], [0, 1]])
Y = np.array([0, 0, 1, 0, 1, 0])
FIT = jaxcap.Fit(np.ones(2))


def is_last(array):
    return np.arange(array.size).reshape(array.shape) == array.size - 1


def ending_in(item, array):
    objects = array.astype(object)
    objects[is_last(array)] = item
    return objects


def frame(array, **options):
    return (pd.DataFrame if array.ndim == 2 else pd.Series)(array, **options)


# Each spoils the last entry of a good array.
FORMS = {
    "NaN": lambda a: np.where(is_last(a), np.nan, a),
    "NaN in a list": lambda a: ending_in(np.nan, a).tolist(),
    "None": lambda a: ending_in(None, a).tolist(),
    "masked": lambda a: np.ma.array(a, mask=is_last(a)),
    "a list of masked rows": lambda a: list(np.ma.array(a, mask=is_last(a))),
    "pandas' NA": lambda a: frame(ending_in(pd.NA, a), dtype="Int64"),
    "NaT": lambda a: np.where(is_last(a), np.datetime64("NaT", "ns"), a.astype("datetime64[ns]")),
    "pandas' NaT": lambda a: frame(ending_in(pd.NaT, a)),
}

WITH_LABELS = {
    **{name: getattr(rules, name) for name in rules.__all__},
    "stabilities": partial(jaxcap.stabilities, FIT),
    "training_error": partial(jaxcap.training_error, FIT),
    "separability": jaxcap.separability,
    "separability of a slab": partial(jaxcap.separability, unit="hyper_ridge"),
    "separability by ±1": partial(jaxcap.separability, weights="binary"),
    "count_solutions": jaxcap.count_solutions,
    "from_data": tasks.from_data,
    "from_data's groups": lambda x, y: tasks.from_data(x, groups=y),
    "grow": networks.grow,
    "manifolds.capacity": manifolds.capacity,
    "manifolds.geometry": manifolds.geometry,
    "critical_dimension": lambda x, y: manifolds.critical_dimension(x, y, jax.random.key(0)),
    "RuleClassifier": RuleClassifier().fit,
    "ConstructiveClassifier": ConstructiveClassifier().fit,
}
CASES = {
    **{f"{name}, x": (lambda x, f=f: f(x, Y), X) for name, f in WITH_LABELS.items()},
    **{f"{name}, y": (partial(f, X), Y) for name, f in WITH_LABELS.items()},
    "a stack of labels": (partial(jaxcap.separability, X), np.array([Y] * len(Y))),
    "mask": (partial(rules.hebb, X, Y), Y),
    "signs": (lambda signs: jaxcap.separability(X, Y, signs=signs), Y[:2]),
    "initial": (lambda initial: rules.perceptron(X, Y, initial=initial), Y[:2]),
    "Fit.predict": (FIT.predict, X),
    "Fit.activation": (FIT.activation, X),
    "count_dichotomies": (jaxcap.count_dichotomies, X),
    "covariance": (lambda matrix: tasks.random(covariance=matrix), np.eye(2, dtype=int)),
    "store": (networks.store, X),
    "sanger": (networks.sanger, X),
    "networks.stabilities": (partial(networks.stabilities, np.ones((2, 2))), X),
    "couplings": (lambda couplings: networks.recall(couplings, X), X[:2]),
    "alphas": (lambda alphas: jaxcap.sweep("hebb", alphas=alphas), Y + 1),
    "grid": (lambda ridge: jaxcap.sweep("pseudo_inverse", alphas=1, grid={"ridge": ridge}), Y),
    "basins' noise": (lambda noise: networks.basins("hebb", alphas=1, noise=noise), Y),
    "ns": (jaxcap.capacity_scaling, Y + 1),
    "gardner_capacity": (theory.gardner_capacity, Y),
    "cover_count": (partial(theory.cover_count, 3), Y),
    "predict": (partial(theory.predict, jaxcap.objectives.logistic()), Y + 1),
}
MESSAGE = r"NaN|nan|booleans|−1 or 0|probabilities"


@pytest.mark.parametrize("case", CASES)
def test_it_is_refused(case):
    function, good = CASES[case]
    for form, spoiled in FORMS.items():
        with pytest.raises(ValueError, match=MESSAGE):  # noqa: PT012
            function(spoiled(good))
            pytest.fail(f"{form} was taken")


def test_trained_models_refuse_it_too():
    models = [networks.grow(X, Y, rule="hebb"), RuleClassifier("hebb").fit(X, Y)]
    for model in [*models, ConstructiveClassifier(rule="hebb").fit(X, Y)]:
        for spoiled in FORMS.values():
            with pytest.raises(ValueError, match=MESSAGE):
                model.predict(spoiled(X))


def test_a_cue_may_be_masked_but_not_missing():
    for form, spoiled in FORMS.items():
        if "masked" not in form:
            with pytest.raises(ValueError, match=MESSAGE):
                networks.recall(np.ones((2, 2)), spoiled(X))


def test_weights_that_are_nan_predict_nothing():
    with pytest.raises(ValueError, match="the fit has NaN"):
        jaxcap.Fit(np.array([1, np.nan])).predict(X)
