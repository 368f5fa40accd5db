"""Every experiment over trials gives one kind of result, and resumes."""

import io
import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxcap
from jaxcap import manifolds, networks, tasks
from jaxcap.engine import runner

RNG = np.random.default_rng(0)
CLOUDS = RNG.normal(size=(6, 1, 30)) + 0.3 * RNG.normal(size=(6, 8, 30))
CURVE = partial(jaxcap.capacity_curve, n=20, alphas=[4, 1, 2])
BASINS = partial(networks.basins, n=20, alphas=[0.2, 0.1], noise=[0, 0.2])
CALLS = {
    "sweep": partial(jaxcap.sweep, "hebb", n=10, alphas=[1, 2]),
    "exact": CURVE,
    "exact on a grid": partial(CURVE, grid={"kappa": [0, 0.5], "label_mean": [0, 0.3]}),
    "by rule": partial(CURVE, alphas=[0.3, 0.1], rule="hebb"),
    "scaling": partial(jaxcap.capacity_scaling, [10, 20], alphas=[1, 2, 4]),
    "basins": partial(BASINS, "hebb"),
    "basins on a grid": partial(BASINS, "hebb", grid={"input_mean": [0, 0.2]}),
    "manifolds": lambda trials, **more: manifolds.capacity(CLOUDS, draws=trials, **more),
}


@pytest.mark.parametrize("name", [*CALLS, "geometry"])
@pytest.mark.slow
def test_axes_means_errors_xarray_plots_and_files(name):
    result = CALLS[name](trials=20) if name in CALLS else manifolds.geometry(CLOUDS, draws=20)
    assert isinstance(result, jaxcap.Result)
    assert result.trials == 20
    dataset, over = result.to_xarray(), "draw" if name in ("manifolds", "geometry") else "trial"
    for axis, values in result.axes.items():
        assert_array_equal(dataset[axis], values)
    for measure in result.arrays:
        samples = dataset[measure].astype(float)
        assert_allclose(result.mean(measure), samples.mean(over))
        assert_allclose(result.sem(measure), samples.std(over, ddof=1) / 20**0.5, atol=1e-15)
    result.plot().figure.savefig(io.BytesIO())
    result.save("run.npz")
    for again in (jaxcap.load("run.npz"), pickle.loads(pickle.dumps(result))):
        assert again.to_xarray().identical(dataset)
        assert repr(again) == repr(result)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.slow
def test_a_checkpoint_is_extended_and_is_an_ordinary_result(name, monkeypatch):
    call = CALLS[name]
    whole, seen, run = call(trials=20), set(), runner.Runner.__call__
    call(trials=8, checkpoint="run.npz")
    monkeypatch.setattr(runner.Runner, "__call__", lambda *a: seen.update(a[1]) or run(*a))
    for resumed in (call(trials=20, checkpoint="run.npz"), jaxcap.load("run.npz")):
        np.testing.assert_equal(resumed.arrays, whole.arrays)
        assert repr(resumed) == repr(whole)
    assert seen == set(range(8, 20))
    with pytest.raises(ValueError, match="differs in seed"):
        call(trials=20, seed=1, checkpoint="run.npz")
    with pytest.raises(ValueError, match="this run's is manifold_geometry"):
        manifolds.geometry(CLOUDS, checkpoint="run.npz")


@pytest.mark.parametrize("options", [{}, {"rule": "pseudo_inverse"}, {"n": 9, "weights": "binary"}])
@pytest.mark.slow
def test_each_point_of_a_capacity_grid_is_that_curve(options):
    curve = partial(CURVE, trials=12, alphas=[0.3, 0.6, 1, 2, 4], **options)
    whole = curve(grid={"label_mean": [0, 0.4], "kappa": [0, 0.3, 0.6]})
    assert (
        whole.alpha_c.shape == whole.alpha_c_interval[0].shape == whole.fraction.shape[:2] == (2, 3)
    )
    for at in np.ndindex(2, 3):
        task = tasks.random(inputs="gaussian", label_mean=0.4 * at[0])
        alone = curve(task=task, kappa=0.3 * at[1])
        assert_array_equal(whole.verdicts[at], alone.verdicts)
        np.testing.assert_equal(whole.alpha_c[at], alone.alpha_c)
        np.testing.assert_equal([end[at] for end in whole.alpha_c_interval], alone.alpha_c_interval)


@pytest.mark.slow
def test_each_point_of_a_grid_of_basins_is_that_experiment():
    grid = {"ridge": [0.1, 30], "input_mean": [0, 0.5]}
    whole = BASINS(["pseudo_inverse", "hebb"], trials=3, grid=grid)
    for ridge, mean in np.ndindex(2, 2):
        rules = [partial(jaxcap.rules.pseudo_inverse, ridge=grid["ridge"][ridge]), "hebb"]
        alone = BASINS(rules, trials=3, task=tasks.random(input_mean=0.5 * mean))
        assert_array_equal(whole.overlap[:, ridge, mean], alone.overlap)
    assert len(whole.plot(at={"rule": "hebb"}).axes) == 4 + 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (partial(CURVE, kappa=1, grid={"kappa": [0, 1]}), "either by itself or in the grid"),
        (partial(CURVE, grid={"ridge": [1]}), "'ridge' is no option.*kappa"),
        (partial(CURVE, exact=True, grid={"kappa": [-1, 1]}), "negative kappa"),
        (partial(jaxcap.capacity_scaling, [5, 9], grid={"kappa": [0]}), "takes no grid"),
        (partial(BASINS, "hebb", task="teacher", grid={"noise": [0]}), "write 'task.noise'"),
    ],
)
def test_bad_grids_name_their_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
