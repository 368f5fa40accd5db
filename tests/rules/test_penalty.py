"""`minimize` under a penalty, against scikit-learn, linear programming and finite differences."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.svm import SVC

from jaxcap import Status, objectives, rules
from tests.helpers import gaussian_set

pytestmark = pytest.mark.usefixtures("x64")

P, N = 60, 8
X = (
    np.round(64 * gaussian_set(0, P, N)[0]) / 64
)  # SVC keeps products in float32, where these are exact
CLEAN = np.sign(X @ np.arange(-3.1, N - 4))
Y = CLEAN * np.where(np.arange(P) % 5, 1, -1)
COUNTS = np.random.default_rng(1).integers(0, 4, P).astype(float)
LOGISTIC, HINGE = objectives.logistic(), objectives.gardner_derrida(1, 1)


def logistic_regression(c):
    return LogisticRegression(C=c, solver="newton-cholesky", tol=1e-12)


def fit(potential, penalty, x=X, y=Y, sample_weight=None, dtype=float, **options):
    """Smaller sets are padded with masked rows and idle columns, to share one compilation."""
    (p, n), counts = np.shape(x), np.ones(len(y)) if sample_weight is None else sample_weight
    return rules.minimize(
        np.pad(np.asarray(x, dtype), ((0, P - p), (0, N - n))),
        np.pad(y, (0, P - p)),
        np.arange(P) < p,
        fit_bias=True,
        potential=potential,
        penalty=penalty * n / N,
        sample_weight=np.pad(counts, (0, P - p)),
        **options,
    )


def unit(found):
    return np.append(found.weights, found.bias)


@pytest.mark.parametrize("counts", [None, COUNTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("penalty", [0.01, 1.0])
@pytest.mark.parametrize(
    ("potential", "peer"),
    [
        (LOGISTIC, logistic_regression),
        (HINGE, lambda c: SVC(C=c, kernel="linear", tol=1e-10)),
        (objectives.quadratic(), lambda c: RidgeClassifier(0.5 / c)),
    ],
    ids=["logistic", "hinge", "square"],
)
@pytest.mark.slow
def test_matches_scikit_learn(potential, peer, penalty, counts):
    theirs = peer(1 / (penalty * N)).fit(X, Y, counts)
    found = fit(potential, penalty, sample_weight=counts)
    assert found.status == Status.OK
    assert_allclose(unit(found), np.append(theirs.coef_, theirs.intercept_), atol=1e-5)


@pytest.mark.slow
def test_with_no_penalty_a_minimum_is_found_where_there_is_one():
    theirs, found = logistic_regression(np.inf).fit(X, Y), fit(LOGISTIC, 0.0)
    assert found.status == Status.OK
    assert_allclose(unit(found), np.append(theirs.coef_, theirs.intercept_), atol=1e-8)

    rows = Y[:, None] * np.column_stack([X, np.ones(P)])
    costs, bounds = (
        np.append(np.zeros(N + 1), np.ones(P)),
        [(None, None)] * (N + 1) + [(0, None)] * P,
    )
    best = linprog(costs, -np.hstack([rows, np.eye(P)]), -np.ones(P), bounds=bounds)
    assert_allclose(unit(fit(HINGE, 0.0)), best.x[: N + 1], atol=1e-6)
    assert fit(HINGE, 0.0, y=CLEAN).status == Status.OK


@pytest.mark.slow
def test_no_minimum_is_said_so():
    separable = fit(LOGISTIC, 0.0, y=CLEAN)
    assert separable.status == Status.UNBOUNDED
    assert np.array_equal(separable.predict(X), CLEAN)
    assert fit(LOGISTIC, 0.0, [[0], [0], [1], [1]], [0, 1, 1, 1]).status == Status.UNBOUNDED
    assert fit(LOGISTIC, 0.1, y=np.ones(P)).status == Status.UNBOUNDED
    # A rare marker that only one class shows, and then one exception to it.
    marked = np.column_stack([X[:, 1:], (Y > 0) & (np.arange(P) < 12)])
    assert fit(LOGISTIC, 0.0, marked).status == Status.UNBOUNDED
    marked[np.argmin(Y), -1] = 1e-6
    assert fit(LOGISTIC, 0.0, marked).status == Status.OK


def test_the_verdict_on_small_integer_sets_is_that_of_a_linear_programme():
    verdicts = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        n = rng.integers(1, N + 1)
        p = rng.integers(2, 7 * n)
        x, y = rng.integers(0, 2, (p, n)) * 10.0 ** rng.integers(-2, 3, n), rng.choice([-1, 1], p)
        rows = y[:, None] * np.column_stack([x, np.ones(p)])
        exists = linprog(np.zeros(p), A_eq=rows.T, b_eq=np.zeros(n + 1), bounds=(1, None)).success
        assert fit(LOGISTIC, 0.0, x, y).status == (Status.OK if exists else Status.UNBOUNDED)
        verdicts.append(exists)
    assert 10 < sum(verdicts) < 50


@pytest.mark.slow
def test_potentials_of_the_users_own():
    softplus = fit(lambda h: jnp.logaddexp(0, -h), 0.0, y=CLEAN)
    assert softplus.status == Status.UNBOUNDED
    own_hinge = fit(lambda h: jnp.maximum(0, 1 - h), 0.1)
    assert_allclose(unit(own_hinge), unit(fit(HINGE, 0.1)), atol=1e-8)
    assert fit(lambda h: -(h**2), 0.1).status == Status.UNBOUNDED
    assert fit(lambda h: 1.0 * (h <= 0), 0.1).status == Status.MAX_STEPS


@pytest.mark.slow
@pytest.mark.parametrize(
    ("potential", "penalty", "rows"),
    [
        (objectives.logistic, 0.1, P),
        (partial(objectives.gardner_derrida, power=1), 0.1, P),
        (objectives.quadratic, 0.0, 5),
    ],
    ids=["logistic", "hinge", "shortest"],
)
def test_gradients_match_finite_differences(potential, penalty, rows):
    rng = np.random.default_rng(2)
    probe, mask = rng.normal(size=N), np.arange(P) < rows

    def outcome(x, penalty, parameter, counts):
        options = {"potential": potential(parameter), "penalty": penalty, "sample_weight": counts}
        found = rules.minimize(x, Y, mask, fit_bias=True, **options)
        return found.weights @ probe + found.bias

    point, h = [X, penalty, 1.2, COUNTS + 1], 1e-6
    both = jax.jit(jax.value_and_grad(outcome, range(4)))
    value, gradients = both(*point)
    for index, gradient in enumerate(gradients):
        way = np.abs(rng.normal(size=np.shape(gradient)))
        one, two = (
            both(*point[:index], point[index] + k * h * way, *point[index + 1 :])[0] for k in (1, 2)
        )
        expected = (4 * one - two - 3 * value) / (
            2 * h
        )  # one-sided, as a penalty cannot go below 0
        assert_allclose(np.sum(gradient * way), expected, rtol=1e-3, atol=1e-5)


@pytest.mark.slow
def test_an_optax_optimiser_finds_the_same_minimum_and_records_its_way():
    found = fit(LOGISTIC, 0.1, optimizer=optax.lbfgs(), max_steps=200, record=True)
    assert found.status == Status.OK
    assert_allclose(unit(found), unit(fit(LOGISTIC, 0.1)), atol=1e-4)
    weights, bias, loss = found.trajectory
    total = np.logaddexp(0, -Y * (np.asarray(weights) @ X.T + np.asarray(bias)[:, None])).sum(
        axis=1
    )
    assert_allclose(loss, (total + 0.1 * N * np.sum(weights**2, axis=1) / 2) / P)


@pytest.mark.slow
def test_a_traced_bad_penalty_gets_a_status():
    penalties = jnp.array([-0.1, jnp.nan, 0.1])
    statuses = jax.vmap(lambda penalty: fit(LOGISTIC, penalty).status)(penalties)
    assert list(statuses) == [Status.NON_FINITE, Status.NON_FINITE, Status.OK]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": -1}, "penalty must be a number, zero or above, not -1"),
        ({"penalty": np.nan}, "penalty must be a number, zero or above, not nan"),
        ({"sample_weight": -COUNTS}, "sample_weight is negative in row"),
        ({"sample_weight": COUNTS * np.nan}, "sample_weight has NaN"),
        ({"sample_weight": [1, 2]}, r"sample_weight must have shape \(60,\)"),
    ],
)
def test_bad_input_names_its_cause(options, message):
    with pytest.raises(ValueError, match=message):
        rules.minimize(X, Y, **options)
