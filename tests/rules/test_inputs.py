"""Data as users have it: its precision, its labels, and the checks that tracing could skip."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer

import jaxcap
from jaxcap import Status, objectives, rules
from jaxcap.core.data import as_numbers

X = np.random.default_rng(0).normal(size=(4, 6))


@pytest.mark.slow
def test_raw_data_in_float64_is_fitted_in_float64():
    x, y = load_breast_cancer(return_X_y=True)
    fit = rules.max_stability(x, y, fit_bias=True)
    assert fit.status == Status.OK
    assert jaxcap.training_error(fit, x, y) == 0
    assert np.array_equal(fit.predict(x) > 0, y)
    margin = jaxcap.separability(x, y, fit_bias=True).margin
    assert jaxcap.stabilities(fit, x, y).min() == pytest.approx(margin, rel=1e-4)
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize("form", [np.ndarray.tolist, pd.DataFrame, np.int32, np.float64])
def test_only_a_narrow_float_chooses_float32(form):
    x, y = np.round(9 * X), [1, -1, 1, 1]
    np.testing.assert_allclose(
        rules.pseudo_inverse(form(x), y).weights, np.linalg.pinv(x) @ y, 1e-11
    )
    assert rules.pseudo_inverse(np.float32(x), y).weights.dtype == np.float32


@pytest.mark.slow
def test_a_tracer_inside_a_potential_keeps_its_gradient():
    def length(kappa):
        fit = rules.minimize(X, [1, -1, 1, 1], potential=lambda g: (g - kappa) ** 2, penalty=0.1)
        return jnp.linalg.norm(fit.weights)

    assert jax.grad(length)(1.0) == pytest.approx(float(length(1.0)), rel=1e-3)  # w ∝ κ


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_twin_columns_get_twin_weights_or_a_status(dtype):
    rng = np.random.default_rng(0)
    x, y = np.tile(rng.normal(size=(60, 4)), 2).astype(dtype), rng.choice([-1, 1], 60)
    fit = rules.minimize(x, y, potential=objectives.logistic(), penalty=1e-8)
    if dtype == np.float32:
        assert fit.status == Status.IMPRECISE
    else:
        np.testing.assert_allclose(fit.weights[:4], fit.weights[4:], rtol=1e-6)


@pytest.mark.parametrize("y", [[2, 1, 2, 1], list("baba"), np.array([1, 0, 1, 0], ">i4")])
def test_any_two_labels(y):
    np.testing.assert_array_equal(rules.hebb(X, y).weights, rules.hebb(X, [1, -1, 1, -1]).weights)


@pytest.mark.parametrize(
    "bad",
    [
        {"y": [2, 1, 2, 1]},
        {"y": [0.5, -2, 3, 1]},
        {"y": [1, 0, 1, -1]},
        {"mask": [0, 1, 2, 3]},
        {"ridge": -0.1},
    ],
    ids=str,
)
def test_what_cannot_raise_under_jit_gives_a_status(bad):
    good = {"y": [1, 0, 0, 1], "mask": [1, 1, 0, 1], "ridge": 0.1}
    for given, status in [(good, Status.OK), (good | bad, Status.NON_FINITE)]:
        arrays = {name: jnp.array(value) for name, value in given.items()}
        assert jax.jit(rules.pseudo_inverse)(X, **arrays).status == status


def test_a_traced_option_of_a_task_is_checked_too():
    @jax.jit
    def status(noise):
        task = jaxcap.tasks.teacher(noise=noise)
        return jaxcap.make_sweep("hebb", n=5, alphas=[1], trials=1, task=task)(None)["status"]

    assert [status(0.1).item(), status(1.5).item()] == [Status.OK, Status.NON_FINITE]


@pytest.mark.parametrize("use", [rules.hebb, jaxcap.separability, jaxcap.tasks.from_data])
def test_an_index_in_another_order_is_refused(use):
    with pytest.raises(ValueError, match="same index in different orders"):
        use(pd.DataFrame(X), pd.Series([1, 1, -1, -1])[::-1])


def test_odd_number_types_are_converted_as_a_whole(monkeypatch):
    monkeypatch.delattr("jaxcap.core.data._numbers_from_objects")
    frame = pd.get_dummies(pd.DataFrame({"size": [0.5, 2], "kind": ["a", "b"]}))
    assert as_numbers("x", frame).tolist() == [[0.5, 1, 0], [2, 0, 1]]
    narrow = np.eye(2).astype(jnp.bfloat16)
    assert (
        rules.hebb(narrow, [1, -1]).weights.tolist()
        == rules.hebb(np.eye(2), [1, -1]).weights.tolist()
    )


def test_a_lone_label_of_two_is_not_guessed():
    fit, y = jaxcap.Fit(np.ones(X.shape[1])), np.array([1, 1, 2, 2])
    for given in [(X, y, y == 1), (X[2:], y[2:]), (X[:2], ["a", "a"])]:
        with pytest.raises(ValueError, match="only the label"):
            jaxcap.training_error(fit, *given)


def test_a_tensor_of_another_library_is_read_through_numpy():
    class Tensor:
        dtype = "a type of its own"

        def __array__(self, dtype=None, copy=None):
            return X

    np.testing.assert_allclose(rules.hebb(Tensor(), [1, 1, 1, 1]).weights, X.sum(axis=0))


@pytest.mark.parametrize(
    "labels", [(1, 2), (0, 1), (-1, 0), (False, True), (0.5, 2.5), ("a", "b"), (2**40, 2**41)]
)
def test_a_fit_remembers_its_labels(labels):
    x, y = np.array([[-2.0], [-1], [1], [2]]), np.repeat(labels, 2)
    fit = rules.max_stability(x, y)
    np.testing.assert_array_equal(fit.predict(x), y, strict=True)
    for rows in (slice(2), slice(2, 4)):
        assert jaxcap.training_error(fit, x[rows], y[rows]) == 0
        assert jaxcap.training_error(fit, x[rows], y[::-1][rows]) == 1
    assert jaxcap.training_error(fit, x, [-1, -1, 1, 1]) == 0
    with pytest.raises(ValueError, match="label 7, but the unit was trained on"):
        jaxcap.stabilities(fit, x, [7, 7, 8, 8])
    if labels[0] == "a" or (labels[0] == 2**40 and not jax.config.jax_enable_x64):
        with pytest.raises(TypeError, match="train on small numbers"):
            jax.jit(fit.predict)(x)
    else:
        np.testing.assert_array_equal(jax.jit(jaxcap.Fit.predict)(fit, x), y)
        assert jax.jit(jaxcap.training_error)(fit, x[:2], y[:2]) == 0


def test_a_plain_call_warns_of_a_failed_fit():
    with pytest.warns(RuntimeWarning, match="stabilized_inverse_hebb ended as DIVERGED") as caught:
        rules.stabilized_inverse_hebb(*load_breast_cancer(return_X_y=True))
    assert caught[0].filename == __file__


def test_a_rule_of_ones_own_may_loop_over_fits():
    def twice(x, y, mask=None, key=None, fit_bias=False):
        start = jaxcap.Fit(0 * x[0], x[0, 0], np.int32(0), np.int32(0))
        return jax.lax.fori_loop(0, 2, lambda _, fit: rules.hebb(x, y, mask), start)

    found = jaxcap.sweep([twice, "hebb"], alphas=[2], n=20, trials=2)["min_stability"]
    np.testing.assert_allclose(*found)
