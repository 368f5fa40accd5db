"""The formulas for noisy and structured tasks, ±1 weights and balls."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.optimize import minimize_scalar
from scipy.stats import chi, norm

from jaxcap import tasks, theory
from jaxcap.theory.by_rule import least_squares
from jaxcap.theory.model import model_of
from tests.helpers import assert_mean, lp_separable, reference

TABLES = reference("replica")
N = 200
VARIANCES = np.linspace(0.1, 3, N)
BINARY = tasks.teacher(weights="binary")


def test_separability_matches_the_reference():
    for row in TABLES["separable_up_to"]:
        for noise in (row["noise"], 1 - row["noise"]):
            found = theory.gardner_capacity(task=tasks.teacher(noise=noise))
            assert found == pytest.approx(row["alpha_c"], rel=1e-8)
    logistic = [theory.gardner_capacity(task=tasks.teacher(sharpness=s)) for s in (1, 5**0.5, 5)]
    assert_allclose(logistic, [2.28, 3.07, 5.40], atol=5e-3)
    assert theory.gardner_capacity(task="teacher") == np.inf


@pytest.mark.parametrize("task", ["teacher", "mixture", tasks.teacher(noise=0.1)])
def test_stability_inverts_capacity(task):
    kappa = np.array([0.01, 0.4, 3])
    alpha = theory.gardner_capacity(kappa, task=task)
    assert_allclose(theory.gardner_stability(alpha, task=task), kappa, rtol=1e-8)


def test_capacity_reads_a_tasks_inputs():
    capacity = theory.gardner_capacity
    biased = tasks.random(input_mean=0.8, label_mean=0.8)
    assert capacity(0.3, task=biased) == capacity(0.3, input_mean=0.8, label_mean=0.8)
    sparse = tasks.random(inputs="sparse", input_mean=0.1)
    assert capacity(0.3, task=sparse) == pytest.approx(capacity(1.0))
    assert capacity(task=tasks.random(covariance=np.diag([0, 1, 2, 3]))) == pytest.approx(1.5)
    assert capacity(signs=[1, -1, 0, 0]) == pytest.approx(1.5)


def draw(kind, rng, p, n=N):
    """Rows y x, and a function that gives the generalisation error of weights."""
    z, teacher = rng.normal(size=(p, n)), rng.normal(size=n)
    if kind == "mixture":
        centre = 1.3 * teacher / np.linalg.norm(teacher)
        return centre + z, lambda w: norm.cdf(-w @ centre / np.linalg.norm(w))
    if kind == "features":
        layer, fresh = rng.normal(size=(n // 2, n)), rng.normal(size=(2000, n // 2))
        z, teacher = z[:, : n // 2], teacher[: n // 2]
        fresh = np.sign(fresh @ teacher)[:, None] * np.sign(fresh @ layer)
        return np.sign(z @ teacher)[:, None] * np.sign(z @ layer), lambda w: np.mean(fresh @ w <= 0)
    scale = np.sqrt(VARIANCES) if kind == "correlated" else 1
    seen = scale * (np.sign(teacher) if kind == "binary" else teacher)
    y = np.sign(z @ seen) * np.where(rng.random(p) < 0.1, -1, 1)

    def error(w):
        return (
            np.arccos(scale * w @ seen / np.linalg.norm(scale * w) / np.linalg.norm(seen)) / np.pi
        )

    return y[:, None] * z * scale, error


KINDS = {
    "noisy": tasks.teacher(noise=0.1),
    "binary": tasks.teacher(noise=0.1, weights="binary"),
    "correlated": tasks.teacher(noise=0.1, covariance=np.diag(VARIANCES)),
    "mixture": tasks.mixture(1.3),
    "features": tasks.random_features(0.5),
}


@pytest.mark.parametrize("kind", KINDS)
def test_closed_forms_agree_with_numpy_simulations(kind):
    task, rng = KINDS[kind], np.random.default_rng(0)
    sets = [draw(kind, rng, 2 * N) for _ in range(20)]

    def check(learn, training, generalization):
        fits = [(rows, error, learn(rows)) for rows, error in sets]
        assert_mean([np.mean(rows @ w <= 0) for rows, _, w in fits], training)
        assert_mean([error(w) for _, error, w in fits], generalization)

    def ridge(r):
        return lambda rows: np.linalg.solve(rows.T @ rows + r * N * np.eye(N), rows.sum(axis=0))

    rules = {"hebb": lambda rows: rows.sum(axis=0), "pseudo_inverse": ridge(0)}
    if kind in ("noisy", "binary", "mixture"):
        rules["clipped_hebb"] = lambda rows: np.sign(rows.sum(axis=0))
    for name, learn in rules.items():
        errors = theory.training_error, theory.generalization_error
        check(learn, *(error(name, 2, task=task) for error in errors))
    check(ridge(0.7), *least_squares(model_of(task), np.array(2.0), 0.7)[:2])

    few = [rows[: N // 2] for rows, _ in sets]
    margins = [np.linalg.solve(rows @ rows.T, np.ones(N // 2)).sum() ** -0.5 for rows in few]
    assert_mean(margins, theory.feature_matrix_stability(0.5, task=task))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["mixture", "features", "signs"])
def test_sets_stop_being_separable_at_the_capacity(kind):
    rng, n = np.random.default_rng(0), 60
    signs = np.resize([1, -1, 1, 0], n) if kind == "signs" else None
    capacity = theory.gardner_capacity(task=KINDS.get(kind, "random"), signs=signs)

    def largest_load():
        p = round(3 * capacity * n)
        rows = rng.normal(size=(p, n)) if kind == "signs" else draw(kind, rng, p, n)[0]
        low, high = 1, p
        while high - low > 2:
            middle = (low + high) // 2
            is_stored = lp_separable(rows[:middle], np.ones(middle), signs=signs)
            low, high = (middle, high) if is_stored else (low, middle)
        return (low + high) / 2 / n

    assert_mean([largest_load() for _ in range(12)], capacity)


def test_binary_weights_match_the_reference():
    for row in TABLES["binary_capacity"]:
        capacity = theory.gardner_capacity(row["kappa"], weights="binary")
        assert capacity == pytest.approx(row["alpha_c"], abs=1e-8)
        assert abs(theory.entropy(capacity, weights="binary", kappa=row["kappa"])) < 1e-10
    for row in TABLES["binary_entropy"]:
        assert theory.entropy(row["alpha"], weights="binary") == pytest.approx(row["entropy"], 1e-7)
    for row in TABLES["bayes"]:
        task = tasks.teacher(noise=row["noise"], weights=row["weights"])
        found = theory.generalization_error("bayes", row["alpha"], task=task)
        assert found == pytest.approx(row["generalization_error"], abs=1e-8)
    thresholds = theory.binary_teacher_thresholds()
    assert thresholds._asdict() == pytest.approx(TABLES["binary_teacher"][0], abs=1e-7)


@pytest.mark.parametrize("noise", [0, 0.2])
def test_the_error_on_a_binary_teacher_jumps_to_zero(noise):
    jump = theory.binary_teacher_thresholds(noise).found_by_message_passing_from
    task = tasks.teacher(weights="binary", noise=noise)
    before, after = theory.generalization_error("bayes", [0.999 * jump, 1.001 * jump], task=task)
    assert after == 0 < 0.1 < before


@pytest.mark.parametrize(("alpha", "kappa"), [(0.1, 0), (1.5, 0), (0.6, 0.5)])
def test_the_spheres_entropy_is_the_minimum_of_gardners_expression(alpha, kappa):
    z = np.linspace(-9, 9, 2001)

    def expression(q):
        energy = np.trapezoid(norm.pdf(z) * norm.logcdf((q**0.5 * z - kappa) / (1 - q) ** 0.5), z)
        return (np.log(1 - q) + q / (1 - q)) / 2 + alpha * energy

    least = minimize_scalar(expression, bounds=(0, 0.99), options={"xatol": 1e-9}).fun
    assert theory.entropy(alpha, kappa=kappa) == pytest.approx(least, rel=1e-8)
    assert theory.entropy(1.001 * theory.gardner_capacity(kappa), kappa=kappa) == -np.inf


def test_balls_match_the_reference_and_their_limits():
    for row in TABLES["balls"]:
        found = theory.ball_capacity(row["radius"], row["dimension"], row["kappa"])
        assert found == pytest.approx(row["capacity"], abs=1e-5)
    d = np.array([0.5, 1, 7.5, 4000])
    assert_allclose(theory.ball_capacity([[1], [1e12]], d), [2 / (d + 1), 1 / (d + 0.5)], 1e-8)
    assert_allclose(theory.ball_capacity([0, 3], [5, 0], 0.4), theory.gardner_capacity(0.4), 1e-10)


def test_balls_match_the_piecewise_definition():
    radius, dimension, kappa = 0.7, 2.5, 0.3

    def cost(r):
        def mean(f, low, high):
            return quad(lambda z: f(z) * np.exp(-z * z / 2), low, high)[0] / np.sqrt(2 * np.pi)

        edge, top = kappa - r / radius, kappa + radius * r
        touching = mean(lambda z: (top - z) ** 2 / (1 + radius**2), edge, top)
        return touching + mean(lambda z: (kappa - z) ** 2 + r * r, -40, edge)

    expected = 1 / chi(dimension).expect(cost, ub=10)
    assert theory.ball_capacity(radius, dimension, kappa) == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.gardner_capacity(weights="binary", signs=1), "does not cover signs"),
        (lambda: theory.gardner_capacity(weights="binary", label_mean=0.5), "label_mean"),
        (lambda: theory.gardner_capacity(-1, weights="binary"), "kappa must be"),
        (lambda: theory.gardner_capacity(weights="ternary"), "choose from real, binary"),
        (lambda: theory.gardner_capacity(signs=1, task="teacher"), "signs.*teacher"),
        (lambda: theory.gardner_capacity(signs=1, input_mean=0.5), "without fit_bias"),
        (lambda: theory.gardner_capacity(signs=[]), "signs"),
        (lambda: theory.gardner_capacity(1, task=KINDS["correlated"]), "kappa.*covariance"),
        (lambda: theory.gardner_capacity(task="teacher", label_mean=0.5), "to the task itself"),
        (lambda: theory.gardner_stability(1, task="random_features"), "random_features"),
        (lambda: theory.generalization_error("bayes", 1, task="mixture"), "bayes.*mixture"),
        (lambda: theory.generalization_error("gibbs", 1, task=BINARY), "gibbs.*weights"),
        (lambda: theory.binary_teacher_thresholds(0.5), "noise must be from 0 to below ½"),
        (lambda: theory.ball_capacity(-1, 2), "radius must be"),
        (lambda: theory.entropy(np.ma.array([1, 2], mask=[0, 1])), "alpha"),
        (lambda: theory.optimal_stabilities(1).cdf(np.nan), "gamma"),
    ],
)
def test_refusals_name_their_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
