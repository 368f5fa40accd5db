import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime
from sklearn.datasets import load_digits

import jaxcap
from jaxcap import manifolds
from jaxcap.core.precision import computing_in
from jaxcap.core.random import seed_key
from jaxcap.manifolds import centres, mean_field
from tests.helpers import SIGMAS, reference
from tests.manifolds.clouds import clouds, nearest

slow = pytest.mark.slow
X = clouds(0)


def by_nnls(groups, draws, kappa=0.0):
    """The definition, on the draws of seed 0: each group's capacity, radius and dimension."""
    origin = np.mean([points.mean(axis=0) for points in groups], axis=0)
    axes = max(min(points.shape) for points in groups)
    for index, points in enumerate(groups):
        s = (points - points.mean(axis=0)) / np.linalg.norm(points.mean(axis=0) - origin)
        if s.shape[1] > len(s):  # Gram–Schmidt's axes: each points the way its own point does
            own_axes, triangle = np.linalg.qr(s.T)
            s = s @ (own_axes * np.where(triangle.diagonal() < 0, -1, 1))
        with computing_in(np.float64):
            ts = np.asarray(mean_field.gaussian_vectors(seed_key(0), index, draws, axes))
        ts = np.column_stack([ts[:, : s.shape[1]], ts[:, -1]])
        squares, anchors = [], []
        for t in ts:
            shift, a = nearest(np.column_stack([s, np.ones(len(s))]), t, kappa)
            squares.append(shift @ shift)
            anchors.append(a @ s / a.sum() if a.any() else s[np.argmax(s @ t[:-1])])
        lengths = np.linalg.norm(anchors, axis=1) * np.linalg.norm(ts[:, :-1], axis=1)
        cosines = np.sum(anchors * ts[:, :-1], axis=1) / np.maximum(lengths, 1e-300)
        radius = np.sqrt(np.var(anchors, axis=0).sum())
        yield 1 / np.mean(squares), radius, s.shape[1] * cosines.mean() ** 2


def assert_definition(groups, draws=200, kappa=0.0):
    result = manifolds.geometry(groups, draws=draws, kappa=kappa, decorrelate=False)
    expected = np.array(list(by_nnls(groups, draws, kappa))).T
    assert_allclose([result.capacity, result.radius, result.dimension], expected, rtol=1e-7)
    assert_allclose(result.alpha_c, 1 / np.mean(1 / expected[0]))
    assert_allclose([result.mean_radius, result.mean_dimension], expected[1:].mean(axis=1))
    return result


@pytest.mark.parametrize("kappa", [0.0, 0.5])
def test_it_is_the_definition_with_groups_of_any_size(kappa):
    sizes = [8, 1, 2, 5, 8, 3]
    result = assert_definition([x[:size] for x, size in zip(X, sizes, strict=True)], kappa=kappa)
    assert (result.radius[1], result.dimension[1], result.radius_error[1]) == (0, 0, 0)
    point = jaxcap.theory.gardner_capacity(kappa)
    assert abs(result.capacity[1] - point) < SIGMAS * result.capacity_error[1]


@slow
@pytest.mark.parametrize(("samples", "features"), [(40, 60), (300, 12)])
def test_it_is_the_definition_for_wide_groups_and_for_many_points(samples, features):
    assert_definition(list(clouds(1, 3, samples, features, axes=30, radius=2)), draws=45)


@slow
@pytest.mark.parametrize("case", reference("manifolds")["cases"])
def test_it_agrees_with_the_authors_code(case):
    x = clouds(*case["make"])
    assert_allclose(x.sum(), case["sum_of_x"])
    result = manifolds.geometry(x, draws=20_000, kappa=case["kappa"], decorrelate=False)
    ours = {
        "capacity": (result.alpha_c, result.error),
        "radius": (result.mean_radius, result.mean_radius_error),
        "dimension": (result.mean_dimension, result.mean_dimension_error),
    }
    for theirs in case["geometry"].values():
        for name, (value, error) in theirs.items():
            assert abs(ours[name][0] - value) < SIGMAS * np.hypot(error, ours[name][1]), name


@slow
def test_discs_have_the_capacity_of_balls():
    angles = np.linspace(0, 2 * np.pi, 100, endpoint=False)
    ring = 0.5 * np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    x = ring + np.array([[[0, 0, 1]], [[0, 0, -1]]])
    result = manifolds.geometry(x, draws=5000, kappa=0.5)
    expected = jaxcap.theory.ball_capacity(0.5, 2, kappa=0.5)
    assert abs(result.alpha_c - expected) < SIGMAS * result.error
    assert result.shared_directions == 0


@slow
def test_the_errors_are_the_scatter_between_seeds():
    runs = [manifolds.geometry(X, seed=seed, decorrelate=False) for seed in range(60)]
    names = {"alpha_c": "error"} | {
        name: f"{name}_error"
        for name in ("capacity", "radius", "dimension", "mean_radius", "mean_dimension")
    }
    for name, error in names.items():
        scatter = np.std([getattr(run, name) for run in runs], axis=0, ddof=1)
        claimed = np.mean([getattr(run, error) for run in runs], axis=0)
        assert_allclose(scatter, claimed, rtol=SIGMAS / np.sqrt(2 * 59), err_msg=name)


def test_planted_shared_directions_are_found():
    rng = np.random.default_rng(0)
    planted = np.linalg.qr(rng.normal(size=(60, 2)))[0]
    middles = rng.normal(size=(16, 60)) + 12 * rng.normal(size=(16, 2)) @ planted.T
    middles -= middles.mean(axis=0)
    found = centres.shared_directions(middles)
    assert_allclose(found.T @ found, np.eye(found.shape[1]), atol=1e-12)
    assert np.linalg.svd(planted.T @ found)[1].min() > 0.9
    rest = centres.without(middles, found)
    principal = np.linalg.svd(middles)[2][: found.shape[1]].T
    costs = [centres.cost_and_gradient(removed, middles)[0] for removed in (found, principal)]
    assert found.shape[1] >= 2
    assert costs[0] < costs[1]
    assert np.linalg.norm(rest, axis=1).min() > 0.3 * np.sqrt(60)


def test_no_centre_is_collapsed_to_lower_the_correlation():
    """The lowest correlation of these centres comes from removing nearly all of one of them."""
    images, digit = load_digits(return_X_y=True)
    rows = np.array_split(np.random.default_rng(0).permutation(len(digit)), 2)[1]
    middles = np.stack([images[rows[digit[rows] == k][:20]].mean(axis=0) for k in range(10)])
    middles -= middles.mean(axis=0)
    rest = centres.without(middles, centres.shared_directions(middles))
    lengths = np.linalg.norm(rest, axis=1)
    assert lengths.min() > np.median(lengths) / 6
    assert centres.correlation(rest) < centres.correlation(middles)


def test_centres_that_share_nothing_lose_nothing():
    assert centres.shared_directions(np.eye(6, 9) - np.eye(6, 9).mean(axis=0)).shape == (9, 0)


def test_the_costs_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    middles, spanning = rng.normal(size=(7, 6)), rng.normal(size=(6, 2))
    expected = approx_fprime(
        spanning.ravel(), lambda flat: centres.cost_and_gradient(flat.reshape(6, 2), middles)[0]
    )
    assert_allclose(centres.cost_and_gradient(spanning, middles)[1].ravel(), expected, atol=1e-5)


def test_decorrelating_is_removing_those_directions_from_the_points():
    x = X + 10 * np.linspace(-1, 1, 6)[:, None, None] * np.eye(30)[0]
    middles = x.mean(axis=1) - x.mean(axis=(0, 1))
    result, found = manifolds.geometry(x), centres.shared_directions(middles)
    assert result.shared_directions == found.shape[1] >= 1
    unit = middles / np.linalg.norm(middles, axis=1, keepdims=True)
    assert_allclose(result.center_correlation, (np.abs(unit @ unit.T).sum() - 6) / 30)
    assert result.residual_correlation < result.center_correlation
    by_hand = manifolds.geometry(centres.without(x, found), decorrelate=False)
    assert abs(result.alpha_c - by_hand.alpha_c) < SIGMAS * result.error
    assert abs(result.mean_radius - by_hand.mean_radius) < SIGMAS * result.mean_radius_error
    assert result.mean_radius > 1.3 * manifolds.geometry(x, decorrelate=False).mean_radius


def test_repeated_points_and_groups_are_defined():
    x = X[[0, 0, 1, 2, 3, 4]]
    x[5] = x[5, 0] + 1 / 3
    result = manifolds.geometry(x)
    assert (result.radius[5], result.dimension[5], result.failed) == (0, 0, 0)
    assert abs(result.radius[0] - result.radius[1]) < SIGMAS * np.hypot(*result.radius_error[:2])


def test_a_centre_at_the_origin_is_named():
    with pytest.raises(ValueError, match="centre of the group 'mid' lies at the mean"):
        manifolds.geometry({"left": X[0] - 1, "mid": X[0], "right": X[0] + 1})
    with pytest.raises(ValueError, match="centre of every group"):
        manifolds.geometry(X[[0, 0]])


def test_a_checkpoint_goes_on_from_the_finished_groups():
    whole = manifolds.geometry(X)
    part = {name: np.full((2, 200), 4.0) for name in whole.samples}
    dataclasses.replace(whole, groups=whole.groups[:2], arrays=part).save("run.npz")
    resumed = manifolds.geometry(X, checkpoint="run.npz")
    assert_allclose(resumed.radius, [2, 2, *whole.radius[2:]], rtol=1e-14)
    assert repr(jaxcap.load("run.npz")) == repr(resumed)
    with pytest.raises(ValueError, match="differs in draws"):
        manifolds.geometry(X, draws=100, checkpoint="run.npz")


@slow
def test_layers_share_one_plot_and_their_names_stay_text():
    layers = {"_$in$": X * (np.arange(30) < 3), 2: X}
    shapes = {name: manifolds.geometry(x) for name, x in {**layers, "_$in$": clouds(1)}.items()}
    with pytest.warns(RuntimeWarning, match="upper bound"):
        capacities = {name: manifolds.capacity(x) for name, x in layers.items()}
    axes = manifolds.plot_layers(capacities, axes=manifolds.plot_layers(shapes))
    axes[0].figure.canvas.draw()
    assert [text.get_text() for text in axes[0].get_xticklabels()] == ["\u200b_\\$in\\$", "2"]
    drawn = [[bars[0].get_ydata().tolist() for bars in ax.containers] for ax in axes]
    assert drawn[0] == [[r.alpha_c for r in each.values()] for each in (shapes, capacities)]
    assert drawn[1] == [[r.mean_radius for r in shapes.values()]]
    assert drawn[2] == [[r.mean_dimension for r in shapes.values()]]
    assert "upper bound" in axes[0].get_legend_handles_labels()[1]
    with pytest.raises(ValueError, match="all from"):
        manifolds.plot_layers({"a": shapes[2], "b": capacities[2]})

    assert_array_equal(shapes[2].plot().containers[0][0].get_ydata(), shapes[2].radius)
    assert capacities[2].plot().lines[0].get_xdata()[0] == capacities[2].critical_dimension
