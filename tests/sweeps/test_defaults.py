"""Under default settings, a mean or an interval is of what the user asked for."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcap
from jaxcap import Fit, Status, networks, tasks, theory


def fragile(x, y, mask, key):
    """Hebb's rule, which diverges on 20 patterns, and on 10 if the first label is +1."""
    return Fit(y @ x, status=jnp.where(mask.sum() + 10 * (y[0] > 0) >= 20, Status.DIVERGED, 0))


def test_a_fit_that_diverged_gives_no_number():
    with pytest.warns(RuntimeWarning, match="means leave out"):
        result = jaxcap.sweep([fragile, "hebb"], n=10, alphas=[0.5, 1, 2], trials=20)
    is_sound, means = result["status"][0, 1] == Status.OK, result.mean("training_error")
    assert 0 < is_sound.sum() < 20
    assert np.isnan(means[0, 2])
    assert means[0, 1] == pytest.approx(result["training_error"][1, 1, is_sound].mean())
    assert not result["stored"][0, 1, ~is_sound].any()
    crosses = [
        line.get_xdata().tolist()
        for line in result.plot().lines
        if line.get_marker() == "x" and len(line.get_xdata())
    ]
    assert crosses == [[1, 2]]


def uncounted(x, y, mask, key):
    return Fit(y @ (x - x.mean(axis=0)))


@pytest.mark.parametrize(
    "experiment",
    [jaxcap.sweep, networks.basins, lambda rule, **more: jaxcap.capacity_curve(rule=rule, **more)],
)
def test_a_rule_that_would_average_the_padding_is_refused(experiment):
    with pytest.raises(ValueError, match="uncounted ignores mask"):
        experiment(uncounted, n=10, alphas=[0.5, 4], trials=2)


@pytest.mark.slow
def test_padding_that_does_no_harm_is_let_through():
    settings = {"n": 11, "alphas": [0.5, 4], "trials": 3}
    measures = {"first": lambda fit, x, y, mask: x[0] @ fit.weights, "all": lambda f, x, y, m: y}
    own = jaxcap.sweep(lambda x, y, mask, key: Fit(y @ x / len(x)), measures=measures, **settings)
    np.testing.assert_allclose(
        own["min_stability"], jaxcap.sweep("hebb", **settings)["min_stability"], atol=1e-12
    )
    with pytest.raises(ValueError, match="'m' ignores mask"):
        jaxcap.sweep("hebb", measures={"m": lambda fit, x, y, mask: y.mean()}, **settings)


@pytest.mark.slow
def test_a_rule_may_call_python():
    def by_numpy(x, y, mask, key):
        shape = jax.ShapeDtypeStruct(x.shape[1:], x.dtype)
        solve = lambda x, y: np.linalg.pinv(x) @ np.asarray(y)  # noqa: E731
        return Fit(jax.pure_callback(solve, shape, x, y, vmap_method="sequential"))

    task = tasks.random(inputs="gaussian")
    result = jaxcap.sweep([by_numpy, "pseudo_inverse"], n=10, alphas=[2, 3], trials=3, task=task)
    np.testing.assert_allclose(*result["min_stability"], rtol=1e-4)


def test_a_sparse_teachers_error_is_that_on_fresh_patterns():
    task = tasks.teacher(inputs="sparse", input_mean=0.02)
    keep = {"own": lambda fit, x, y, mask: fit.weights, "true": lambda f, x, y, m, teacher: teacher}
    result = jaxcap.sweep("hebb", alphas=[5], trials=20, task=task, measures=keep)
    fresh = np.random.default_rng(0).random((50_000, 100)) < 0.02
    wanted = np.mean((fresh @ result["own"][0, 0].T > 0) != (fresh @ result["true"][0, 0].T > 0))
    error = np.sqrt(wanted * (1 - wanted) * (1 / 40_000 + 1 / 50_000))
    assert abs(result.mean("generalization_error").item() - wanted) < 4 * error


def test_ties_of_binary_weights_are_kept_out():
    task = tasks.teacher(weights="binary")
    least = {"field": lambda fit, x, y, mask, teacher: jnp.min(y * (x @ teacher))}
    result = jaxcap.sweep("hebb", alphas=[1], trials=2, task=task, measures=least)
    assert result.n == 101
    assert result["field"].min() > 0
    with pytest.raises(ValueError, match="odd n, such as 101"):
        jaxcap.sweep("hebb", n=100, alphas=[1], task=task)
    with pytest.raises(ValueError, match="odd n, such as 15"):
        jaxcap.capacity_curve(n=14, weights="binary", task="random")


def test_a_dead_network_recalls_nothing():
    task = tasks.random(inputs="sparse", input_mean=0.03)
    result = networks.basins("hebb", n=400, alphas=[2], noise=[0.3], trials=2, task=task)
    assert result.recalled.max() == 0
    assert np.abs(result.overlap).max() < 0.1


@pytest.mark.slow
def test_a_rules_interval_holds_the_crossing_between_its_loads():
    coarse = jaxcap.capacity_curve(n=50, rule="pseudo_inverse", alphas=[0.5, 1, 2, 4])
    fine = jaxcap.capacity_curve(n=50, rule="pseudo_inverse", alphas=np.arange(50, 80) / 50)
    assert coarse.alpha_c_interval[0] <= fine.alpha_c_interval[0] < fine.alpha_c
    assert fine.alpha_c_interval[1] <= min(coarse.alpha_c_interval[1], fine.alpha_c + 0.1)


@pytest.mark.slow
def test_an_extrapolation_allows_for_an_unknown_exponent():
    settings = {"rule": "pseudo_inverse", "task": "teacher"}
    scaling = jaxcap.capacity_scaling([25, 50, 100], **settings)
    large = jaxcap.capacity_curve(n=400, alphas=np.arange(11, 18) / 10, trials=20, **settings)
    assert scaling.alpha_c_interval[0] < large.alpha_c_interval[0]  # and it is still falling
    assert len(scaling.plot().lines) > 1


def test_names_and_grid_values_come_back_whole(tmp_path):
    measures = {
        "w": lambda fit, *_: fit.weights,
        "w.npy": lambda fit, *_: -fit.weights,
        "w_0": lambda fit, *_: fit.bias,
    }
    grid = {"ridge": jnp.array([0.1, 0.3])}
    result = jaxcap.sweep("pseudo_inverse", n=4, alphas=[1], trials=2, measures=measures, grid=grid)
    result.save(tmp_path / "r.npz")
    chosen = jaxcap.load(tmp_path / "r.npz").to_xarray().sel(ridge=0.1)
    for name in measures:
        np.testing.assert_array_equal(chosen[name], result[name][:, 0])
    with pytest.raises(ValueError, match="drop the"):
        jaxcap.sweep("hebb", alphas=[1], measures={"$array": measures["w"]})


def test_huge_arguments_give_the_limit():
    assert theory.gardner_capacity(task=tasks.mixture(40)) == np.inf
    assert theory.ball_capacity(1e200, 3) == pytest.approx(1 / 3.5)


def test_a_rule_may_hand_its_padding_to_a_built_in_sum():
    wrapped = {"own": lambda x, y, mask, key: jaxcap.rules.hebb(x, y), "plain": "hebb"}
    np.testing.assert_allclose(
        *jaxcap.sweep(wrapped, n=11, alphas=[1, 2], trials=2)["min_stability"]
    )
