"""Real targets in rules and sweeps, against scikit-learn and the Gaussian theory."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression, Ridge

import jaxcap
from jaxcap import rules, tasks, theory
from jaxcap.cli import main
from jaxcap.core.precision import computing_in
from tests.helpers import SIGMAS, assert_means, compilations, reference, slow_unless

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 8)) + 1
Y = X @ RNG.normal(size=8) + RNG.normal(size=40) + 3
GAUSSIAN = reference("regression")["gaussian"]


def scikit(x, y, ridge, fit_bias):
    model = Ridge(ridge, solver="svd") if ridge else LinearRegression(tol=1e-12)
    return model.set_params(fit_intercept=fit_bias).fit(x, y)


def modes(case):
    k = np.arange(1.0, case["N"] + 1)
    values, powers = k ** -case["a"], k ** -case["b"]
    return values / values.mean(), powers / powers.sum()


@pytest.mark.parametrize("ridge", [0, 2.5])
def test_least_squares_is_scikit_learns(ridge):
    for rows in (5, 40):
        mask = np.arange(40) < rows
        fit = rules.least_squares(X, np.where(mask, Y, np.nan), mask, fit_bias=True, ridge=ridge)
        assert_allclose(fit.predict(X), scikit(X[:rows], Y[:rows], ridge, True).predict(X))


def test_targets_that_look_like_labels_stay_numbers():
    y = np.resize([0, 1], 40)
    fit = rules.least_squares(pd.DataFrame(X), pd.DataFrame(y), fit_bias=True)
    assert_allclose(fit.predict(X), scikit(X, y, 0, True).predict(X))
    with pytest.raises(ValueError, match="y has NaN or infinity in row 3"):
        rules.least_squares(X, np.where(np.arange(40) == 3, np.nan, Y))


@pytest.mark.parametrize("dtype", slow_unless(["float64", "float32"], ["float64"]))
@pytest.mark.parametrize("ridges", [[0, 1.0], [0, 0.01, 0.1, 1, 10, 100]], ids=["few", "many"])
@pytest.mark.slow
def test_a_sweep_measures_what_scikit_learn_would(ridges, dtype):
    rule, task = partial(rules.least_squares, fit_bias=True), tasks.from_data(X, Y, targets="real")
    loads, grid = [0.5, 9 / 8, 4], {"ridge": ridges}
    result = jaxcap.sweep(rule, alphas=loads, trials=2, task=task, grid=grid, dtype=dtype)
    assert list(result.arrays) == ["training_mse", "test_mse", "status", "steps"]
    with computing_in(np.float64):
        x, y, _ = map(
            np.asarray,
            task.sample(jax.random.split(jax.random.fold_in(jax.random.key(0), 1))[0], 8, 40),
        )
    for k, ridge in enumerate(ridges):
        for j, p in enumerate([4, 9, 32]):
            squares = (scikit(x[:p], y[:p], ridge, True).predict(x) - y) ** 2
            found = [result[name][0, k, j, 1] for name in ("training_mse", "test_mse")]
            close = 1e-8 if dtype == "float64" else 2e-3
            assert_allclose(found, [squares[:p].mean(), squares[p:].mean()], close, close)


@pytest.mark.slow
@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_a_grid_of_ridges_redoes_singular_sets(imitate, platform):
    imitate(platform)
    x = np.column_stack([X, X[:, 0]])
    task, grid = tasks.from_data(x, Y, targets="real"), {"ridge": [0, 1, 2, 3, 4]}
    with pytest.warns(RuntimeWarning, match="RANK_DEFICIENT"):
        result = jaxcap.sweep("least_squares", alphas=[40 / 9], trials=2, task=task, grid=grid)
    expected = [np.mean((scikit(x, Y, r, False).predict(x) - Y) ** 2) for r in grid["ridge"]]
    assert_allclose(result.mean("training_mse").ravel(), expected)


@pytest.mark.parametrize("case", GAUSSIAN)
def test_ridge_curve_has_the_reference_values(case):
    noise = case["noise_variance"] ** 0.5
    curve = theory.ridge_curve(case["P"], *modes(case), noise, case["ridge"], case["fit_bias"])
    for found, name in zip(curve, ("test", "train", "bias_squared", "variance"), strict=True):
        assert_allclose(found, case[name], 1e-6, 1e-12)


def test_ridge_curve_takes_zero_modes_as_noise():
    unreachable = theory.ridge_curve([3, 20], [1] * 5 + [-1e-17], [0.2] * 5 + [0.25])
    noisy = theory.ridge_curve([3, 20], [1] * 5, [0.2] * 5, noise=0.5)
    assert_allclose(unreachable.test_mse, noisy.test_mse)


@pytest.mark.slow
@pytest.mark.parametrize("has_teacher", [True, False])
def test_simulations_lie_on_the_plotted_theory(has_teacher):
    values, powers = modes(GAUSSIAN[2])
    task = tasks.linear(0.3, values, np.sqrt(powers / values) if has_teacher else None)
    rule = partial(rules.least_squares, ridge=10, fit_bias=True)
    result = jaxcap.sweep(rule, alphas=[0.25, 1, 2], trials=100, task=task)
    for name in ("test_mse", "training_mse"):
        line = result.plot(name, theory=True).lines[-2]
        predicted = np.interp(result.alphas, *line.get_data())
        # At N = 200 the theory's own error is up to 2%.
        assert np.all(
            abs(result.mean(name) - predicted) < SIGMAS * result.sem(name) + 0.02 * predicted
        )


@pytest.mark.slow
def test_a_drawn_teacher_has_a_signal_of_one_and_an_exact_test_error(tmp_path):
    task = tasks.linear(0.5, covariance=np.arange(1.0, 7))
    arguments = {"alphas": [0.5, 3], "task": task, "checkpoint": tmp_path / "run.npz"}
    jaxcap.sweep("least_squares", trials=2, **arguments)
    jaxcap.sweep("least_squares", trials=4, **arguments)
    result = jaxcap.load(tmp_path / "run.npz")
    x, y, teacher, _, fit = result.replay(3, alpha=3)
    assert_allclose(np.arange(1, 7) @ teacher**2, 1, 1e-6)
    assert_allclose(fit.weights, np.linalg.lstsq(x, y)[0])
    assert_allclose(
        result["test_mse"][0, 1, 3], np.arange(1, 7) @ (fit.weights - teacher) ** 2 + 0.25, 1e-6
    )
    assert_array_equal(result.mean(), result.mean("test_mse"))


def test_own_functions_take_real_targets():
    def draw(key, n, p):
        x = jax.random.normal(key, (p, n))
        return x, jnp.full(p, 2.5)

    def constant(x, y, mask=None, key=None, fit_bias=False):
        return jaxcap.Fit(jnp.zeros(x.shape[1]), y.sum() / mask.sum() + 1)

    def diluted(x, y, mask=None, key=None, fit_bias=False):
        return jaxcap.Fit(y @ x / len(y))

    arguments = {"n": 3, "alphas": [1, 2], "task": tasks.from_function(draw, 10, targets="real")}
    result = jaxcap.sweep(constant, trials=2, **arguments)
    assert_allclose([result["training_mse"], result["test_mse"]], 1)
    with pytest.raises(ValueError, match="ignores mask"):
        jaxcap.sweep(diluted, **arguments)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jaxcap.sweep("hebb", alphas=1, task=tasks.linear()), "hebb learns labels"),
        (lambda: jaxcap.sweep("least_squares", alphas=1, task="teacher"), "fits real targets"),
        (lambda: jaxcap.capacity_curve(n=5, alphas=1, task=tasks.linear()), "task with labels"),
        (lambda: jaxcap.networks.basins("hebb", alphas=1, task="linear"), "task with labels"),
        (lambda: jaxcap.networks.store(np.sign(X), "least_squares"), "fits real targets"),
        (lambda: theory.training_error("hebb", 1, tasks.linear()), "is for labels"),
        (lambda: tasks.from_data(X, Y), 'targets="real"'),
        (lambda: tasks.from_data(X, targets="real"), "needs y"),
        (lambda: tasks.linear(covariance=[1, 2], teacher=[1]), "teacher has 1 weights"),
    ],
)
def test_a_mismatch_is_refused_before_compiling(call, message):
    with compilations() as compiled, pytest.raises(ValueError, match=message):
        call()
    assert compiled == []


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "close"), [(np.float64, 1e-6), (np.float32, 2e-3)])
def test_gradients_of_a_sweep_match_differences(dtype, close):
    def error(point):
        rule, task = partial(rules.least_squares, ridge=point[0]), tasks.linear(point[1])
        run = jaxcap.make_sweep(rule, n=6, alphas=[0.5, 2], trials=3, task=task)
        return run(jax.random.key(0))["test_mse"].mean()

    point = np.array([0.7, 0.4])
    with computing_in(np.float64):
        slopes = [
            float(error(point + step) - error(point - step)) / 2e-5 for step in 1e-5 * np.eye(2)
        ]
    with computing_in(dtype):
        assert_allclose(jax.grad(error)(point.astype(dtype)), slopes, close)


def test_the_command_line_prints_squared_errors(capsys):
    task = "linear(noise=0.5, covariance=[1, 2, 3, 4, 5, 6])"
    main(["sweep", "least_squares", "--task", task, "--alphas", "0.5", "3", "--out", "run.npz"])
    assert "test_mse" in capsys.readouterr().out
    assert jaxcap.load("run.npz")["test_mse"].min() > 0.25


@pytest.mark.parametrize(
    ("alpha", "noise", "generalization", "training"),
    [
        (2, 0, 0.2810, 0.0315),
        (4, 0, 0.1504, 0.0396),
        (5, 0.1, 0.2215, 0.1581),
        (1.2, 0, 0.5, np.nan),
    ],
)
def test_the_feature_matrix_beyond_saturation(alpha, noise, generalization, training):
    task = tasks.teacher(noise=noise)
    found = theory.generalization_error("feature_matrix", alpha, task=task)
    assert_allclose(found, generalization, atol=1e-4)
    assert_allclose(theory.training_error("feature_matrix", alpha, task), training, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("noise", [0, 0.1, 0.9])
def test_the_feature_matrix_theory_against_numpy(noise):
    rng, n, errors = np.random.default_rng(0), 400, []
    for _ in range(20):
        x = rng.normal(size=(5 * n, n))
        y = np.sign(x[:, 0]) * np.where(rng.random(5 * n) < noise, -1, 1)
        weakest = np.linalg.eigh((z := np.column_stack([y, x])).T @ z)[1][:, 0]
        w = -weakest[0] * weakest[1:]
        errors.append([np.mean(y * (x @ w) <= 0), np.arccos(w[0] / np.linalg.norm(w)) / np.pi])
    task = tasks.teacher(noise=noise)
    predicted = [
        f("feature_matrix", 5, task=task)
        for f in (theory.training_error, theory.generalization_error)
    ]
    assert_means(np.transpose(errors), predicted)
