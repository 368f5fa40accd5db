"""A fit that says OK is as good as an independent solver's, at any penalty and precision."""

from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris
from sklearn.svm import SVC

import jaxcap
from jaxcap import Status, objectives, rules
from jaxcap.core.precision import computing_in
from tests.rules import peers

HINGE = objectives.gardner_derrida(1, 1)
POTENTIALS = {
    "hinge": HINGE,
    "squared hinge": objectives.gardner_derrida(1, 2),
    "logistic": objectives.logistic(),
    "square": objectives.quadratic(),
}
PENALTIES = 10.0 ** np.arange(-8, 9)
P, N = 60, 10
# As the manual states them.
ACCURACY = {np.float64: 1e-5, np.float32: 5e-3}

both_precisions = pytest.mark.parametrize("dtype", ACCURACY)
bias_or_none = pytest.mark.parametrize("fit_bias", [True, False])


def labelled_set(seed, p=P):
    """Classes of 1:1 for an even seed and 1:3 for an odd one, from separable to nearly random."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(p, N)).astype(np.float32).astype(float)
    scores = x[:, 0] + [0, 0.5, 5][seed % 3] * rng.normal(size=p)
    return x, np.where(scores > np.quantile(scores, [0.5, 0.75][seed % 2]), 1.0, -1.0)


def assert_as_good(name, x, y, penalty, fit_bias, dtype, weights, bias):
    best = peers.minimum(name, x, y, penalty * N, fit_bias)
    ours, theirs = (peers.loss(name, x, y, penalty * N, *unit) for unit in [(weights, bias), best])
    if name == "hinge" and np.linalg.norm(peers.minimum(name, x, y, 1, fit_bias)[0]) < 1e-10:
        # At any penalty the best weights are zero, and the bias answers for the larger class.
        assert np.abs(x @ weights).max() < 1000 * np.finfo(dtype).eps
        return
    if name == "hinge" and penalty < 1e-6 and ours <= theirs:  # the peer has run out of digits
        return
    assert np.linalg.norm(weights - best[0]) <= ACCURACY[dtype] * np.linalg.norm(best[0]), penalty
    assert abs(bias - best[1]) <= ACCURACY[dtype] * (1 + np.abs(x @ best[0]).max()), penalty


@both_precisions
@bias_or_none
@pytest.mark.parametrize("name", ["hinge", *peers.SMOOTH])
@pytest.mark.slow
def test_a_single_fit(name, fit_bias, dtype):
    for seed in range(6):
        x, y = labelled_set(seed)
        for penalty in PENALTIES:
            options = {"potential": POTENTIALS[name], "penalty": penalty, "fit_bias": fit_bias}
            fit = rules.minimize(x.astype(dtype), y, **options)
            if fit.status == Status.OK:
                unit = np.asarray(fit.weights), float(fit.bias)
                assert_as_good(name, x, y, penalty, fit_bias, dtype, *unit)
            else:  # and giving up is no way to pass
                assert fit.status == Status.IMPRECISE
                assert not (1e-5 <= penalty <= 1e5 if dtype == np.float64 else 0.1 <= penalty <= 1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:some fits did not end OK")
@both_precisions
@bias_or_none
@pytest.mark.parametrize("name", ["hinge", "logistic"])
def test_the_fast_paths_of_a_sweep(name, fit_bias, dtype):
    result = jaxcap.sweep(
        partial(rules.minimize, potential=POTENTIALS[name], fit_bias=fit_bias),
        n=N,
        alphas=[3, 6],
        trials=2,
        task=jaxcap.tasks.random(inputs="gaussian", label_mean=0.3),
        dtype=dtype,
        grid={"penalty": PENALTIES},
        measures={
            "w": lambda fit, x, y, mask: fit.weights,
            "b": lambda fit, x, y, mask: fit.bias,
            "rows": lambda fit, x, y, mask: jax.numpy.column_stack([x, y]),
        },
    )
    is_ok = result["status"] == Status.OK
    assert is_ok.mean() > 0.4
    for place in map(tuple, np.argwhere(is_ok)):
        rows = result["rows"][place][: round(N * result.alphas[place[2]])].astype(float)
        unit, penalty = (result["w"][place], result["b"][place]), PENALTIES[place[1]]
        assert_as_good(name, rows[:, :-1], rows[:, -1], penalty, fit_bias, dtype, *unit)


@both_precisions
@bias_or_none
@pytest.mark.slow
def test_ridge_regression(fit_bias, dtype):
    for seed, p in enumerate([P, P, N - 2, N - 2]):
        x, y = labelled_set(seed, p)
        padded = np.pad(x, ((0, P - p), (0, 0))).astype(dtype), np.pad(y, (0, P - p))
        for penalty in PENALTIES:
            options = {"ridge": penalty * N / 2, "fit_bias": fit_bias}
            fit = rules.pseudo_inverse(*padded, np.arange(P) < p, **options)
            assert fit.status == Status.OK or dtype == np.float32
            if fit.status == Status.OK:
                unit = np.asarray(fit.weights), float(fit.bias)
                assert_as_good("square", x, y, penalty, fit_bias, dtype, *unit)


@pytest.mark.slow
@both_precisions
@bias_or_none
@pytest.mark.parametrize(
    ("rule", "tolerance"), [("max_stability", 3e-4), ("adatron", 1e-4), ("minover", 1e-2)]
)
def test_the_hard_margin_at_any_scale(rule, tolerance, fit_bias, dtype):
    """The hard margin has no penalty, and the scale of the data takes its place."""
    for seed in (0, 3):
        x = labelled_set(seed)[0]
        y = np.where(x[:, 0] > 0.7 * fit_bias * (seed % 2), 1.0, -1.0)
        weights, bias = peers.minimum("hinge", x, y, 1e-4, fit_bias)
        assert np.min(y * (x @ weights + bias)) > 1 - 1e-8  # so this is the hard margin
        for scale in 2.0 ** np.arange(-26, 27, 13):
            fit = getattr(rules, rule)((scale * x).astype(dtype), y, fit_bias=fit_bias)
            assert fit.status == Status.OK or (dtype, fit.status) == (np.float32, Status.IMPRECISE)
            if fit.status == Status.OK:
                margin = jaxcap.stabilities(jax.tree.map(np.float64, fit), scale * x, y).min()
                assert margin / scale * np.linalg.norm(weights) > 1 - 2 * tolerance


@pytest.mark.slow
def test_a_loss_that_is_flat_in_the_bias_gives_the_middle():
    x, y = (each[50:] for each in load_iris(return_X_y=True))
    fit = rules.minimize(x, y, potential=HINGE, penalty=250, fit_bias=True)
    theirs = SVC(C=1e-3, kernel="linear").fit(x, y)
    assert fit.status == Status.OK
    assert_allclose([*fit.weights, fit.bias], [*theirs.coef_[0], *theirs.intercept_], atol=1e-5)
    assert jaxcap.training_error(fit, x, y) == pytest.approx(0.12)


@pytest.mark.slow
def test_the_middle_has_its_own_derivative():
    x, y = labelled_set(2)
    way, h = np.random.default_rng(0).normal(size=x.shape), 1e-4

    def bias(t):
        return rules.minimize(x + t * way, y, potential=HINGE, penalty=100, fit_bias=True).bias

    with computing_in(np.float64):
        assert_allclose(jax.grad(bias)(0.0), (bias(h) - bias(-h)) / (2 * h), rtol=1e-4)
