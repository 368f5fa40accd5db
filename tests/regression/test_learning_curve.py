"""Learning curves of data sets, against reference values, scikit-learn and finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import load_diabetes, load_digits
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import ShuffleSplit, cross_val_score

import jaxcap
from jaxcap.core.precision import computing_in
from jaxcap.theory import held_out_mse, resolvent
from tests.helpers import SIGMAS, assert_means, reference, slow_unless

REFERENCE = reference("regression")
METHODS = ["spectral", "leverage", "rowwise"]
RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 12)) + 2
Y = X @ RNG.normal(size=(12, 2)) + RNG.normal(size=(60, 2))


def data_of(case):
    is_digits = case["data"] == "digits"
    x, labels = (load_digits if is_digits else load_diabetes)(return_X_y=True)
    x, labels = x[:: case["step"]], labels[:: case["step"]]
    x = x / 16 if is_digits else (x - x.mean(axis=0)) / x.std(axis=0)
    if case["target"] == "one_hot":
        return x, np.eye(10)[labels]
    return x, 2 * (labels % 2) - 1 if is_digits else (labels - labels.mean()) / labels.std()


def cases():
    for case in REFERENCE["data"]:
        name = "-".join(str(case[k]) for k in ("data", "target", "kernel", "ridge"))
        yield pytest.param(case, id=name, marks=() if case["M"] < 500 else pytest.mark.slow)


@pytest.mark.parametrize("case", list(cases()))
def test_predictions_and_measurements_match_the_reference(case):
    arguments = *data_of(case), case["P"], case["ridge"], case["kernel"], case["fit_bias"]
    for method in METHODS:
        curve = jaxcap.learning_curve(*arguments, 30 if method == "rowwise" else 1, method=method)
        assert_allclose(curve.predicted, case[method], 1e-4)
        if training := case.get(f"{method}_train"):
            assert_allclose(curve.predictions["training_mse"], training, 1e-4, 1e-8)
        # Where no caveat holds, every method is near what hundreds of trials measured.
        measured = np.array(case["measured_test"])
        assert_allclose(curve.predicted[curve.is_reliable], measured[curve.is_reliable], 0.125)
    is_tame = measured < 1.1 * np.array(case["measured_test_median"])
    errors = np.array(case["measured_test_sem"])
    assert_means(curve["test_mse"][is_tame], measured[is_tame], errors[is_tame])
    assert ("rare features" in curve.caveats) == (measured.max() > 5)
    if "rowwise_sign_error" in case:
        assert_allclose(curve.predicted_error_rate, case["rowwise_sign_error"], 1e-4)
        assert_means(
            curve["generalization_error"],
            case["measured_sign_error"],
            case["measured_sign_error_sem"],
        )


@pytest.mark.parametrize("method", METHODS)
def test_the_predicted_error_rate_is_the_measured_one(method):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(400, 30))
    y = np.where(x[:, 0] + rng.normal(size=400) > 0, "yes", "no")
    curve = jaxcap.learning_curve(x, y, [100, 250], ridge=1, trials=100, method=method)
    gaps = abs(curve.predicted_error_rate - curve.mean("generalization_error"))
    assert np.all(gaps < 0.012 + SIGMAS * curve.sem("generalization_error"))  # its stated accuracy


TABLES = {
    "plain": X,
    "dependent columns": np.column_stack([X, X[:, 0] - X[:, 1], np.ones(60)]),
    "repeated rows": X[np.arange(60) // 2],
    "wide": np.tanh(X @ RNG.normal(size=(12, 90)) / 5),
    "mixed units": X * np.logspace(-3, 3, 12),
}


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("fit_bias", [False, True])
@pytest.mark.parametrize("ridge", [0, 0.5])
def test_each_fit_is_scikit_learns(name, fit_bias, ridge):
    x, sizes, order = (
        TABLES[name],
        [50, 3, 12, 13, 14],
        np.random.default_rng([7, 1]).permutation(60),
    )
    model = Ridge(ridge, solver="svd") if ridge else LinearRegression(tol=1e-13)
    expected = []
    for p in sizes:
        model.set_params(fit_intercept=fit_bias).fit(x[order[:p]], Y[order[:p]])
        squares = np.sum((model.predict(x) - Y) ** 2, axis=1)[order]
        expected.append([squares[:p].mean(), squares[p:].mean()])
    forms = [(x, "linear"), (x @ x.T, "precomputed")]
    for given, kernel in forms[: 1 + (name != "mixed units")]:  # a kernel loses the small columns
        curve = jaxcap.learning_curve(
            given, Y, sizes, ridge, kernel, fit_bias, 2, seed=7, predict=False
        )
        found = np.transpose([curve["training_mse"][:, 1], curve["test_mse"][:, 1]])
        assert_allclose(found, expected, 1e-5, 1e-8)


@pytest.mark.filterwarnings("ignore:the prediction is not reliable")
@pytest.mark.parametrize("method", METHODS)
def test_features_and_their_kernel_give_one_prediction(method):
    def both(size, ridge, dtype=float):
        kernel = (X @ X.T).astype(dtype)
        return [
            held_out_mse(x, Y, size, ridge, k, True, method)
            for x, k in [(X, "linear"), (kernel, "precomputed")]
        ]

    for size, ridge in [(8, 0), (30, 0), (30, 2.0)]:
        assert_allclose(*both(size, ridge), 1e-5)
        assert_allclose(*both(size, ridge, np.float32), 5e-3)
    rbf = np.exp(-0.03 * cdist(X, X, "sqeuclidean"))
    given = held_out_mse(rbf, Y, 30, 0.1, "precomputed", method=method)
    assert_allclose(held_out_mse(X, Y, 30, 0.1, "rbf", method=method, gamma=0.03), given)


def test_without_a_ridge_the_units_of_the_columns_do_not_matter():
    assert_allclose(*(held_out_mse(TABLES[k], Y, 40) for k in ("plain", "mixed units")), 1e-3)


def test_leaving_one_out_is_nearly_exact():
    hat = X @ np.linalg.solve(X.T @ X + np.eye(12), X.T)
    exact = np.mean(np.sum((Y - hat @ Y) ** 2, axis=1) / (1 - np.diag(hat)) ** 2)
    assert_allclose(held_out_mse(X, Y, 59, 1.0, fit_bias=False), exact, 1 / 60)


@pytest.mark.parametrize("case", REFERENCE["gradients"], ids=lambda case: case["kernel"])
@pytest.mark.parametrize("method", slow_unless(METHODS, ["rowwise"]))
@pytest.mark.parametrize("dtype", slow_unless(["float64", "float32"], ["float32"]))
def test_gradients_match_differences(case, method, dtype):
    (x, y), place = data_of(case), METHODS.index(method)
    i, j = np.indices(x.shape)
    along, gamma = np.cos(i**2 + 3 * j**2 + i * j), 1 / x.var(axis=0).sum()
    options = {"gamma": gamma} if case["kernel"] == "rbf" else {}

    def error(ridge, x):
        return held_out_mse(x, y, case["P"], ridge, case["kernel"], True, method, **options)

    with computing_in(dtype):
        value, (by_ridge, by_x) = jax.jit(jax.value_and_grad(error, (0, 1)))(case["ridge"], x)
    expected = [case[name][place] for name in ("test", "d_ridge", "d_features")]
    found = [value, by_ridge, np.sum(np.asarray(by_x) * along)]
    assert_allclose(found, expected, 3e-5 if dtype == "float64" else 2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["linear", "precomputed"])
def test_float32_copes_with_no_ridge_and_dependent_columns(kernel):
    x = TABLES["dependent columns"]
    x = x if kernel == "linear" else x @ x.T
    ridges = jnp.array([0.0, 1.0])
    error = jax.value_and_grad(lambda ridge: held_out_mse(x, Y, 30, ridge, kernel, True))
    values, slopes = jax.vmap(error)(ridges)
    assert_allclose(values, [held_out_mse(x, Y, 30, r, kernel, True) for r in (0, 1)], 0.01)
    plain = [held_out_mse(x, Y, 30, r, kernel) for r in (1e-4, 2e-4, 1 - 5e-5, 1 + 5e-5)]
    # A kernel of low rank leaves float32 no digits for the slope at zero.
    expected = np.diff(plain)[::2] / 1e-4 * [1 if kernel == "linear" else np.nan, 1]
    assert_allclose(slopes, expected, 0.01)


@pytest.mark.parametrize(
    ("values", "revision"), [((-1, 1), 1), (("no", "yes"), 1), ((0, 1), 2), ((0, 2), 2)]
)
def test_a_checkpoint_is_revised_where_it_had_no_error_rate(values, revision):
    y = np.array(values)[np.arange(len(X)) % 2]
    curve = jaxcap.learning_curve(X, y, [20], trials=2, predict=False)
    assert curve.settings.get("revision") == revision


@pytest.mark.filterwarnings("ignore:the prediction is not reliable")
def test_it_resumes_saves_and_draws(tmp_path):
    path = tmp_path / "curve.npz"
    jaxcap.learning_curve(X, Y, [5, 14, 40], trials=2, checkpoint=path)
    resumed = jaxcap.learning_curve(X, Y, [5, 14, 40], trials=4, checkpoint=path)
    whole = jaxcap.learning_curve(pd.DataFrame(X), Y.tolist(), [5, 14, 40], trials=4)
    assert_allclose(resumed["test_mse"], whole["test_mse"])
    with pytest.raises(ValueError, match="differs in data"):
        jaxcap.learning_curve(X, 2 * Y, [5, 14, 40], checkpoint=path)
    whole.save(path)
    loaded = jaxcap.load(path)
    assert_array_equal(loaded.predicted, whole.predicted)
    assert_allclose(loaded.predicted, [held_out_mse(X, Y, p) for p in (5, 14, 40)], 5e-4)
    assert "interpolation peak at P = 14" in repr(loaded)
    legend = [text.get_text() for text in loaded.plot(label="$x").get_legend().get_texts()]
    assert r"\$x, predicted (rowwise)" in legend
    assert any("small training set" in text for text in legend)
    assert loaded.to_xarray()["test_mse"].dims == ("size", "trial")


def test_many_rows_get_the_leverage_correction():
    x = np.random.default_rng(0).normal(size=(30_000, 3))
    curve = jaxcap.learning_curve(x[:, :2], x.sum(axis=1), [10_000], trials=20)
    assert curve.method == "leverage"
    assert_means(curve["test_mse"], curve.predicted)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sizes": [10, 60]}, "leaves none of the 60 to test on"),
        ({"sizes": [0.5]}, "sizes must be a whole number"),
        ({"sizes": [1], "fit_bias": True}, "at least 2"),
        ({"y": Y[:-1]}, "y must have shape"),
        ({"y": list("abc") * 20}, "two labels"),
        ({"y": Y * np.nan}, "y has NaN"),
        ({"kernel": "precomputed"}, "must be square"),
        ({"x": cdist(X, X), "kernel": "precomputed"}, "negative eigenvalue"),
        ({"x": np.ones((60, 2)), "fit_bias": True}, "x is constant"),
        ({"method": "textbook"}, "unknown method"),
        ({"x": np.ones((10**6, 1)), "kernel": "rbf"}, "1,000,000 rows needs about"),
        ({"x": cdist(X, X), "kernel": "precomputed", "predict": False}, "negative eigenvalue"),
        ({"x": X * 1e-200}, "x is of the size"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    with pytest.raises(ValueError, match=message):
        jaxcap.learning_curve(**{"x": X, "y": Y, "sizes": [10]} | change)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_kernel_far_from_the_origin_gives_the_curve_of_its_features(dtype):
    z = X[:, :4] + (100 if dtype == np.float64 else 20)
    curves = [
        jaxcap.learning_curve(x, Y, [30], 0, k, True)
        for x, k in [(z, "linear"), ((z @ z.T).astype(dtype), "precomputed")]
    ]
    assert_allclose(*(curve.mean() for curve in curves), 1e-3)
    assert_allclose(*(curve.predicted for curve in curves), 0.1 if dtype == np.float32 else 1e-4)


def test_failures_of_other_kinds_are_flagged():
    smooth = jaxcap.learning_curve(X[:, :2], Y, [40], kernel="rbf", gamma=0.01)
    assert "nearly singular kernel" in smooth.caveats
    repeated = jaxcap.learning_curve(np.repeat(X, 3, 0), np.repeat(Y, 3, 0), [90], 0.01, "rbf")
    assert "far below the measurement" in repeated.caveats


def test_an_answer_of_zero_counts_half_and_a_column_is_a_vector():
    curve = jaxcap.learning_curve(
        np.eye(60), pd.DataFrame(Y[:, 0] > Y[:, 0].mean()), [30], ridge=1, fit_bias=False
    )
    assert_allclose([curve.mean("generalization_error"), curve.predicted_error_rate], 0.5, 1e-5)


def test_a_bias_is_fitted_by_default():
    x, y = load_diabetes(return_X_y=True)
    curve = jaxcap.learning_curve(x, y, [100])
    splits = ShuffleSplit(200, train_size=100, random_state=0)
    theirs = -cross_val_score(LinearRegression(), x, y, cv=splits, scoring="neg_mean_squared_error")
    assert_means(curve["test_mse"], theirs.mean(), theirs.std() / 200**0.5)
    assert_allclose([curve.predicted[0], held_out_mse(x, y, 100)], theirs.mean(), 0.03)


def test_any_two_numbers_get_an_error_rate():
    is_on = Y[:, 0] > np.median(Y[:, 0])
    bits, signs = (jaxcap.learning_curve(X, y, [40]) for y in (1 * is_on, 2 * is_on - 1))
    assert_allclose(bits["generalization_error"], signs["generalization_error"])
    assert_allclose(bits.predicted_error_rate, signs.predicted_error_rate)
    assert_allclose(4 * bits["test_mse"], signs["test_mse"])


def test_a_wide_error_bar_does_not_make_a_prediction_reliable():
    """One row has a feature far beyond the others', so a few training sets decide the mean."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 20))
    x[:3, 0] = 30, -100, 300
    y = x[:, 1] + rng.normal(size=300)
    for seed in range(5):
        assert not jaxcap.learning_curve(x, y, [70], seed=seed).is_reliable.any()
    with pytest.warns(RuntimeWarning, match="rare features"):
        held_out_mse(x, y, 70)


@pytest.mark.parametrize("unit", [1e12, 1e25])
def test_no_unit_hides_a_column_from_the_prediction(unit):
    scaled = X * np.r_[unit, np.ones(10), 1 / unit]
    assert_allclose(held_out_mse(scaled, Y, 40), held_out_mse(X, Y, 40), 1e-3)


@pytest.mark.slow
def test_heavy_tails_get_the_rowwise_prediction_however_many_rows(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 100)) / np.sqrt(rng.chisquare(3, (3000, 1)) / 3)
    y = x[:, 0] + 0.3 * rng.normal(size=3000)
    curve = jaxcap.learning_curve(x, y, [200], trials=100)
    assert curve.method == "rowwise"
    assert_means(curve["test_mse"], curve.predicted)
    monkeypatch.setattr(resolvent, "is_tall", lambda *_: False)
    assert_allclose(jaxcap.learning_curve(x, y, [200], trials=1).predicted, curve.predicted, 1e-4)


@pytest.mark.parametrize(("copies", "size"), [(2, 60), (2, 100), (10, 120)])
def test_repeated_rows_are_refused_where_they_matter(copies, size):
    x, y = np.tile(X, (copies, 1)), np.tile(Y, (copies, 1))
    with pytest.raises(ValueError, match="repeated rows"):
        held_out_mse(x, y, size, kernel="rbf")
    curve = jaxcap.learning_curve(x[:, :2], y, [size], trials=200)
    assert_allclose(held_out_mse(x[:, :2], y, size), curve.mean(), 0.05)


def test_a_kernels_width_or_decimals_do_not_swallow_the_ridge():
    x, digits = (each[:500] for each in load_digits(return_X_y=True))
    kernel, y = np.exp(-0.001 * cdist(x / 16, x / 16, "sqeuclidean")), np.eye(10)[digits]
    for rounded, ridge in [(kernel.astype(np.float32), 1e-4), (kernel.round(6), 0.01)]:
        found, exact = (
            jaxcap.learning_curve(each, y, [400], ridge, "precomputed", False, 3)
            for each in (rounded, kernel)
        )
        assert_allclose([found.mean(), found.predicted], [exact.mean(), exact.predicted], 0.02)
    x, y = load_diabetes(return_X_y=True)
    kernel = np.exp(-5 * cdist(x, x, "sqeuclidean"))
    assert_allclose(
        *(held_out_mse(k, y, 200, 1, "precomputed") for k in (kernel.round(4), kernel)), 1e-3
    )


def test_the_last_bit_of_a_column_is_no_signal():
    is_on = np.arange(60) < 25
    x = np.column_stack([X, np.where(is_on, 0.7, np.nextafter(0.7, 1))])
    with_it, without = (jaxcap.learning_curve(each, is_on, [40]) for each in (x, X))
    assert_allclose([with_it.mean(), with_it.predicted], [without.mean(), without.predicted], 1e-6)


def test_the_rows_of_a_trial_do_not_test_each_other():
    rng, ids, errors = np.random.default_rng(0), np.arange(200) // 5, []
    for _ in range(30):
        x = rng.normal(size=(40, 60))[ids] + 0.1 * rng.normal(size=(200, 60))
        y = rng.integers(2, size=40)[ids]
        curve = jaxcap.learning_curve(x, y, [23, 150], 1, fit_bias=False, trials=2, trial_ids=ids)
        errors.append(curve.mean("generalization_error"))
    assert_means(np.transpose(errors), 0.5)
    assert jaxcap.learning_curve(x, y, [150], 1, trials=2).mean("generalization_error") < 0.05
    with pytest.raises(ValueError, match="sizes may be at most 195"):
        jaxcap.learning_curve(x, y, [196], trial_ids=ids)


def test_the_plot_shows_the_error_of_a_constant_guess():
    x, y = np.random.default_rng(0).normal(size=(60, 3)), np.arange(60) < 15
    curve = jaxcap.learning_curve(x, y, [10, 30], trials=2)
    for name, expected in {"test_mse": 4 * 0.25 * 0.75, "generalization_error": 0.25}.items():
        heights = {line.get_label(): line.get_ydata() for line in curve.plot(name).lines}
        assert_allclose(heights["constant guess"], expected)


@pytest.mark.parametrize("unit", [1, 1e-25, 1e25])
@pytest.mark.parametrize(("kernel", "ridge"), [("rbf", 0.01), ("linear", 1), ("linear", 0)])
def test_a_curves_prediction_has_nearly_four_digits(kernel, ridge, unit):
    x, y = load_diabetes(return_X_y=True)
    curve = jaxcap.learning_curve(20 * x, unit * y, [120, 350], ridge, kernel, trials=2)
    assert_allclose(
        curve.predicted, held_out_mse(20 * x, unit * y, [120, 350], ridge, kernel), 5e-4
    )


@pytest.mark.parametrize("ridge", [1, 100, 1e4, 1e7])
def test_a_rough_prediction_keeps_the_error_rate_under_a_strong_ridge(ridge, monkeypatch):
    x, digit = load_digits(return_X_y=True)
    arguments = x[:300] / 16, digit[:300] < 5, [100], ridge
    rough = jaxcap.learning_curve(*arguments, trials=2).predicted_error_rate
    monkeypatch.setattr("jaxcap.theory.held_out._rough_rowwise", lambda *_: None)
    assert_allclose(rough, jaxcap.learning_curve(*arguments, trials=2).predicted_error_rate, 1e-3)
