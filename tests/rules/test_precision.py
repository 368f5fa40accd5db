"""In float32 a rule agrees with float64, or says that precision ran out and a remedy works."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import datasets

import jaxcap
from jaxcap import Status, rules
from tests.helpers import direction, gaussian_set, lp_separable

pytestmark = pytest.mark.usefixtures("x64")

P, N = 178, 10
CANCER, IS_BENIGN = datasets.load_breast_cancer(return_X_y=True)
WINE, CULTIVAR = datasets.load_wine(return_X_y=True)
DIABETES, PROGRESS = datasets.load_diabetes(return_X_y=True, scaled=False)
X, Y = gaussian_set(0, P, N, teacher=True)
TIMES = np.random.default_rng(0).uniform(size=P)
SETS = {
    "cancer means": (CANCER[:P, :N], IS_BENIGN[:P] > 0),
    "cancer extremes": (CANCER[:P, -N:], IS_BENIGN[:P] > 0),
    "wine": (WINE[:, -N:], CULTIVAR == 0),
    "diabetes": (DIABETES[:P], PROGRESS[:P] > 140),
    "mixed units": (X * np.logspace(-4, 4, N), Y > 0),
    "offset": (X + 1e4, Y > 0),
    "far offset": (X + 1e6, Y > 0),
    "large twin columns": (np.column_stack([1e6 * X[:, [0, 0]], X[:, 2:]]), Y > 0),
    "near twin columns": (np.column_stack([X[:, 0] + 1e-5 * X[:, 1], X[:, 0], X[:, 2:]]), Y > 0),
    "powers": (TIMES[:, None] ** np.arange(1, N + 1), np.sin(9 * TIMES) > 0),
}
RULES = {name: getattr(rules, name) for name in rules.__all__} | {
    "ridge": partial(rules.pseudo_inverse, ridge=0.1),
    "minover": partial(rules.minover, max_steps=10_000),
    "adatron": partial(rules.adatron, max_passes=500),
    "stabilize": partial(rules.stabilize, max_steps=5000),
    "stabilized_inverse_hebb": partial(rules.stabilized_inverse_hebb, max_steps=5000),
    "hyper_ridge": partial(rules.hyper_ridge, max_steps=200),
    "gaussian_bump": partial(rules.gaussian_bump, max_steps=200),
}
del RULES["gibbs"]  # its draws in both precisions are tested by their statistics
# One rounding sends these down another path, so they are held to their promise, not to weights.
STORES = {"perceptron", "hyper_ridge", "gaussian_bump", "reinforced_bp"}
DOES_ITS_BEST = {"pocket", "min_errors"}
CLOSED_FORMS = {"hebb", "pseudo_inverse", "ridge", "inverse_hebb", "feature_matrix"}
USABLE = (Status.OK, Status.RANK_DEFICIENT)


def fields(fit, x):
    return x @ np.asarray(fit.weights, float) + float(fit.bias)


def errors(fit, x, y):
    field = fields(fit, x)
    return np.mean(
        np.where(y, 1, -1) * (field if fit.unit == "perceptron" else 1 - abs(field)) <= 0
    )


def distance(first, second):
    return (
        np.linalg.norm(direction(first) - direction(second)) if np.any(np.add(first, second)) else 0
    )


def overstates(name, narrow, wide, x, y, fit_bias):
    if narrow.status == Status.NOT_SEPARABLE:
        white = np.linalg.qr(x - fit_bias * x.mean(axis=0))[0]
        return wide.status == Status.OK or lp_separable(white, np.where(y, 1, -1), fit_bias)
    if narrow.status not in USABLE:
        return False
    if name in STORES:
        return errors(narrow, x, y) > 0
    if name in DOES_ITS_BEST:
        return errors(narrow, x, y) > errors(wide, x, y) + 0.15
    if name == "minover":  # its tolerance is on the stability
        least = [float(jaxcap.stabilities(fit, x, y).min()) for fit in (narrow, wide)]
        return least[0] < max(0, 0.97 * least[1])
    apart = distance(narrow.weights, wide.weights), distance(fields(narrow, x), fields(wide, x))
    return wide.status in USABLE and max(apart) > 0.03


@pytest.mark.parametrize("fit_bias", [False, True])
@pytest.mark.parametrize("name", RULES)
@pytest.mark.slow
def test_float32_agrees_or_says_so(name, fit_bias):
    wrong = []
    for label, (x, y) in SETS.items():
        x = x.astype(np.float32).astype(float)
        for rows in (np.arange(P) % 26 == 0, np.ones(P, bool)):
            narrow, wide = (
                RULES[name](x.astype(dtype), y, rows, fit_bias=fit_bias) for dtype in ("f4", "f8")
            )
            if overstates(name, narrow, wide, x[rows], y[rows], fit_bias):
                wrong.append((label, rows.sum()))
            if name in CLOSED_FORMS:
                assert wide.status in USABLE, f"float64 is no remedy for {label}"
                if label in ("wine", "diabetes", "mixed units"):
                    assert narrow.status == Status.OK, f"a false alarm on {label}"
    assert wrong == []


def test_the_feature_matrix_of_raw_breast_cancer():
    z = np.column_stack([2 * IS_BENIGN - 1, CANCER])
    weakest = np.linalg.svd(z - z.mean(axis=0), full_matrices=False)[2][-1]
    fit = rules.feature_matrix(CANCER.astype(np.float32), IS_BENIGN, fit_bias=True)
    assert fit.status == Status.OK
    assert_allclose(direction(fit.weights), direction(-weakest[0] * weakest[1:]), atol=1e-3)


@pytest.mark.slow
def test_standardising_mends_an_offset():
    x, y = SETS["far offset"]
    assert rules.feature_matrix(x.astype("f4"), y, fit_bias=True).status == Status.IMPRECISE
    standard = (x - x.mean(axis=0)) / x.std(axis=0)
    assert rules.feature_matrix(standard.astype("f4"), y, fit_bias=True).status == Status.OK


@pytest.mark.parametrize("name", ["minover", "adatron"])
@pytest.mark.slow
def test_not_separable_is_a_proof_and_ok_meets_the_tolerance(name):
    rule, y = partial(getattr(rules, name), fit_bias=True), [1, -1, -1]
    # Less their mean, the first two round to the same number.
    assert rule(np.float32([[1e-8], [2e-8], [1000]]), y).status != Status.NOT_SEPARABLE
    assert rule(np.float32([[2], [2], [2]]), y).status == Status.NOT_SEPARABLE
    assert rule(np.float32([[1], [2], [3]]), y).status == Status.OK
    assert rule(np.float32([[1], [2], [3]]), y, tolerance=1e-9).status == Status.IMPRECISE
