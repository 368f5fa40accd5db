import pickle
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxcap
from jaxcap import objectives, rules, tasks
from tests.helpers import compilations

RIDGES, NOISES, ALPHAS = [0.1, 1, 10], [0, 0.2], [3, 1.5]
SMALL = {"n": 8, "alphas": ALPHAS, "trials": 3}
MEASURES = {
    "w": lambda fit, *_: fit.weights,
    "overlap": lambda fit, x, y, mask, teacher: fit.weights @ teacher,
}


def gridded(**options):
    options = {"grid": {"ridge": RIDGES, "noise": NOISES}, "measures": MEASURES} | SMALL | options
    return jaxcap.sweep(["pseudo_inverse", "hebb"], task="teacher", **options)


@pytest.fixture(scope="module")
def result():
    return gridded()


@pytest.mark.slow
def test_each_point_is_the_ridge_regression_of_its_own_patterns(result):
    assert result["w"].shape == (2, 3, 2, 2, 3, 8)
    key = jax.random.split(jax.random.fold_in(jax.random.key(0), 2))[0]
    for ridge, noise, load in np.ndindex(3, 2, 2):
        sample = tasks.teacher(noise=NOISES[noise]).sample(key, 8, round(8 * ALPHAS[load]))
        x, y, teacher = (np.asarray(array, float) for array in sample)
        weights = np.linalg.solve(x.T @ x + RIDGES[ridge] * np.eye(8), x.T @ y)
        assert_allclose(result["w"][:, ridge, noise, load, 2], [weights, y @ x], atol=1e-10)
        assert_allclose(result["overlap"][0, ridge, noise, load, 2], weights @ teacher)


def test_other_values_do_not_compile(result):
    with compilations() as compiled:
        gridded(grid={"noise": [0.3, 0.4], "ridge": [5, 6, 7]})
    assert compiled == []


def test_axes_reach_means_xarray_files_and_checkpoints(result):
    assert_allclose(result.mean("w"), result["w"].mean(axis=4))
    assert result.sem("training_error").shape == (2, 3, 2, 2)
    point = result.to_xarray().w.sel(rule="pseudo_inverse", ridge=10, noise=0.2, alpha=1.5)
    assert point.dims == ("trial", "w_0")
    assert_array_equal(point, result["w"][0, 2, 1, 1])
    gridded(trials=2, checkpoint="run.npz")
    for again in (gridded(checkpoint="run.npz"), jaxcap.load("run.npz")):
        np.testing.assert_equal((again.arrays, again.grid), (result.arrays, result.grid))
    assert_array_equal(pickle.loads(pickle.dumps(result))["w"], result["w"])
    with pytest.raises(ValueError, match="differs in grid"):
        gridded(grid={"ridge": RIDGES, "noise": [0, 0.3]}, checkpoint="run.npz")


def test_curves_and_heat_maps_show_the_right_means(result):
    means = result.mean("training_error")
    ax = result.plot(x="ridge", at={"alpha": 1.5, "rule": "pseudo_inverse"})
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["noise = 0", "noise = 0.2"]
    assert_allclose(ax.containers[1][0].get_ydata(), means[0, :, 1, 1])
    assert ax.get_xscale() == "log"
    ax = result.plot(y="ridge", at={"noise": 0.2, "rule": "pseudo_inverse"})
    assert_allclose(ax.collections[0].get_array(), means[0, :, 1, ::-1])
    assert len(result.plot(y="ridge", at={"noise": 0.2})) == len(result.rules)
    with pytest.raises(ValueError, match="one value of rule"):
        result.plot(y="ridge", at={"noise": 0.2}, ax=ax)
    with pytest.raises(ValueError, match=r"no noise = 0\.3; the nearest is 0\.2"):
        result.plot(at={"noise": 0.3})


@pytest.mark.slow
def test_replay_gives_back_a_trial_also_from_a_file(result):
    result.save("run.npz")
    for source in (result, jaxcap.load("run.npz")):
        again = source.replay(1, rule="pseudo_inverse", alpha=1.5, ridge=10, noise=0.2)
        assert again.x.shape == (12, 8)
        assert_allclose(again.fit.weights, result["w"][0, 2, 1, 1, 1])
        gram = again.x.T @ again.x + 10 * np.eye(8)
        assert_allclose(gram @ again.fit.weights, again.y @ again.x, atol=1e-10)
    with pytest.raises(ValueError, match="several values of rule"):
        result.replay(0)


@pytest.mark.parametrize("nested", [True, False])
@pytest.mark.slow
def test_replay_knows_the_rules_key(nested):
    def guess(x, y, mask=None, key=None):
        return jaxcap.Fit(jax.random.normal(key, x.shape[1:], jnp.float32) + y @ x)

    result = jaxcap.sweep(guess, nested=nested, measures={"w": MEASURES["w"]}, **SMALL)
    x, y, _, key, fit = result.replay(2, alpha=1.5)
    assert_allclose(fit.weights, result["w"][0, 1, 2])
    assert_allclose(guess(x, y, key=key).weights, fit.weights, rtol=1e-5)
    result.save("run.npz")
    with pytest.raises(ValueError, match="does not keep your own functions"):
        jaxcap.load("run.npz").replay(0, alpha=3)


def test_the_users_own_options_may_be_counted_with_or_branched_on():
    def own(x, y, mask=None, key=None, shift=0.0, repeats=1, side=1.0):
        return jaxcap.Fit(y @ x, bias=sum(shift for _ in range(repeats)) * (1 if side > 0 else -1))

    grid = {"shift": [0.5, 2.0], "repeats": [1, 3], "side": [-0.5]}
    result = jaxcap.sweep(own, grid=grid, measures={"b": lambda fit, *_: fit.bias}, **SMALL)
    assert_array_equal(result.mean("b")[0, :, :, 0, 0], [[-0.5, -1.5], [-2, -6]])


@pytest.mark.slow
def test_potentials_vary_whether_built_in_or_own():
    own = partial(
        rules.minimize, potential=lambda gamma, sharpness=1.0: jnp.exp(-sharpness * gamma)
    )
    options = SMALL | {"alphas": [0.5]}
    result = jaxcap.sweep({"own": own, "ours": "minimize"}, grid={"sharpness": [0.5, 3]}, **options)
    sharp = jaxcap.sweep(partial(rules.minimize, potential=objectives.exponential(3)), **options)
    assert_allclose(*result["min_stability"], atol=1e-6)
    assert_allclose(result["min_stability"][1, 1], sharp["min_stability"][0], atol=1e-6)


@pytest.mark.slow
def test_make_sweep_takes_a_grid(result):
    grid = {"ridge": RIDGES, "noise": NOISES}
    run = jaxcap.make_sweep("pseudo_inverse", task="teacher", grid=grid, measures=MEASURES, **SMALL)
    assert_allclose(jax.jit(run)(jax.random.key(0))["w"], result["w"][:1], atol=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"grid": {"rigde": [1]}}, "'rigde' is no option.*ridge"),
        ({"grid": {"ridge": [1, -1]}}, "ridge must be"),
        ({"grid": {"ridge": []}}, "is empty"),
        ({"grid": {"ridge": [np.nan]}}, "not nan"),
        ({"grid": {"ridge": [1], "rule.ridge": [2]}}, "twice"),
        ({"grid": [1, 2]}, "must map names"),
        ({"grid": {"ridge": np.ones(400), "label_mean": np.zeros(400)}}, "160,000 points"),
        (
            {"rules": "minimize", "task": "teacher", "grid": {"sharpness": [1]}},
            "ambiguous; write 'task.sharpness' or 'potential.sharpness'",
        ),
        ({"rules": "hebb", "measures": MEASURES}, "asks for the teacher, but there is none"),
    ],
)
def test_bad_grids_name_their_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        jaxcap.sweep(**{"rules": "pseudo_inverse"} | SMALL | arguments)


@pytest.mark.slow
def test_each_n_of_a_grid_is_the_sweep_at_that_n():
    options = {"alphas": [0.29, 2], "trials": 3, "task": "teacher"}
    grid = {"ridge": [0.1, 1], "n": [10, 15]}
    jaxcap.sweep("pseudo_inverse", grid=grid, checkpoint="run.npz", **options | {"trials": 2})
    result = jaxcap.sweep("pseudo_inverse", grid=grid, checkpoint="run.npz", **options)
    assert result.alphas.tolist() == [0.29, 2]
    for place, n in enumerate(grid["n"]):
        alone = jaxcap.sweep("pseudo_inverse", n=n, grid={"ridge": grid["ridge"]}, **options)
        assert_allclose(result["min_stability"][:, :, place], alone["min_stability"], atol=1e-12)
        drawn = result.plot(at={"ridge": 1}, theory=True).containers[place][0]
        assert_allclose(drawn.get_xdata(), alone.alphas)
    assert jaxcap.load("run.npz").replay(2, ridge=1, n=15, alpha=0.29).x.shape == (4, 15)
    assert result.to_xarray().stored.dims == ("rule", "ridge", "n", "alpha", "trial")
    pure = jaxcap.make_sweep("pseudo_inverse", grid=grid, **options)(jax.random.key(0))
    assert_allclose(pure["min_stability"], result["min_stability"], atol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n": 8}, "either by itself or in the grid"),
        ({"grid": {"n": [8, 2.5]}}, "n must be a whole number"),
        ({"measures": {"w": MEASURES["w"]}}, "'w' has another shape at each n"),
    ],
)
def test_bad_grids_of_n_name_their_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        jaxcap.sweep("hebb", **{"alphas": [1], "trials": 2, "grid": {"n": [4, 8]}} | arguments)
