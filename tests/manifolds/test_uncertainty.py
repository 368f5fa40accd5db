"""The jackknife's intervals, paired comparisons and the few-shot error."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import nnls

import jaxcap
from jaxcap import manifolds
from jaxcap.core.precision import computing_in
from jaxcap.manifolds import capacity_result
from jaxcap.manifolds.draws import Labelling, Manifolds
from tests.helpers import reference


def clouds(rng, groups=6, points=10, features=30):
    radii = rng.uniform(0.1, 1, size=(groups, 1, 1))
    return rng.normal(size=(groups, 1, features)) + radii * rng.normal(
        size=(groups, points, features)
    )


X = clouds(np.random.default_rng(0))


def test_the_variance_of_a_given_table():
    case = reference("recordings")["jackknife"]
    effects = capacity_result.deviations(np.array(case["deletions"]))
    assert_allclose(capacity_result.jackknife_variance(effects, 1 / 6), case["variance"], 1e-5)


@pytest.mark.parametrize(
    ("shape", "over", "kappa"),
    [
        ((6, 10, 30), "groups", 0.0),
        ((6, 10, 30), "groups", 0.5),
        pytest.param((6, 12, 30), "points", 0.0, marks=pytest.mark.slow),
        pytest.param((17, 16, 170), "groups", 0.0, marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_each_deletion_is_a_fresh_projection(shape, over, kappa):
    x = clouds(np.random.default_rng(1), *shape)
    found, data = manifolds.capacity(x, draws=4, over=over, kappa=kappa), Manifolds.checked(x, None)
    parts = capacity_result.Parts.of(over, data, None, 0)
    assert len(set(np.bincount(parts.of_row[parts.of_row >= 0]))) == 1
    for draw, place in np.ndindex(found["deletions"].shape):
        with computing_in(np.float64), jax.numpy_rank_promotion("allow"):
            signs, t = map(
                np.asarray,
                Labelling(data.members, None, True).draw(jax.random.key(0), draw, data.rows),
            )
        is_kept = parts.of_row != draw % parts.sets * found["deletions"].shape[1] + place
        rows = signs[is_kept, None] * (data.rows[is_kept] - data.rows[is_kept].mean(axis=0))
        # The least distance from t to rows·v ≤ −κ, by Lawson and Hanson's reduction.
        stacked = np.vstack([-rows.T, rows @ t + kappa])
        rest = stacked @ nnls(stacked, np.eye(len(stacked))[-1])[0] - np.eye(len(stacked))[-1]
        assert_allclose(found["deletions"][draw, place], np.sum((rest[:-1] / rest[-1]) ** 2), 1e-5)


def test_every_error_says_what_it_covers(tmp_path):
    plain, wide = manifolds.capacity(X), manifolds.capacity(X, over="groups")
    assert_allclose(wide.dimensions, plain.dimensions)
    assert wide.error > plain.error
    assert "over draws" in repr(plain)
    wide.save(tmp_path / "run.npz")
    loaded = jaxcap.load(tmp_path / "run.npz")
    assert loaded.alpha_c_interval == wide.alpha_c_interval
    assert "over new groups" in repr(loaded)
    for ax in (loaded.plot(), manifolds.plot_layers({"a": loaded})[0]):
        assert "over new groups" in ax.get_legend().get_texts()[0].get_text()
    with pytest.raises(ValueError, match="plot each kind apart"):
        manifolds.plot_layers({"a": plain, "b": wide})
    with pytest.raises(ValueError, match="paired capacities need the same"):
        manifolds.Comparison(plain, wide)


def test_a_bound_has_no_error_bar():
    with pytest.warns(RuntimeWarning, match="manifolds.geometry"):
        found = manifolds.compare(X * (np.arange(30) < 2), X)
    assert "±" not in repr(found.first)
    assert np.isnan([found.first.error, found.ratio_error]).all()
    assert found.first.alpha_c_interval[0] == found.ratio_interval[0] == 0


def test_trials_are_deleted_whole():
    order = np.random.default_rng(0).permutation(60)
    data, ids = Manifolds.checked(X.reshape(60, 30)[order], order // 10), order // 2
    parts = capacity_result.Parts.of("points", data, ids, 0)
    assert_array_equal(parts.of_row, ids[data.order] % 5)
    with pytest.raises(ValueError, match="at least 3 trials in every group, but 0 has 2"):
        manifolds.capacity(X, over="points", trial_ids=np.arange(60) // 5)


@pytest.mark.slow
@pytest.mark.parametrize(("over", "groups"), [("groups", 10), ("groups", 16), ("points", 6)])
def test_intervals_cover_new_data(over, groups):
    rng, sets = np.random.default_rng(0), 100
    centres, radii = rng.normal(size=(groups, 1, 60)), rng.uniform(0.1, 1, size=(groups, 1, 1))
    found = []
    for seed in range(sets):
        x = (
            clouds(rng, groups, 5, 60)
            if over == "groups"
            else centres + radii * rng.normal(size=(groups, 10, 60))
        )
        pair = manifolds.compare(
            x, np.tanh(x) + 0.3 * rng.normal(size=x.shape), over=over, seed=seed
        )
        found.append(
            [(pair.first.alpha_c, *pair.first.alpha_c_interval), (pair.ratio, *pair.ratio_interval)]
        )
    values, low, high = np.transpose(found)
    truth = np.exp(np.log(values).mean(axis=1, keepdims=True))
    coverage = np.mean((low <= truth) & (truth <= high), axis=1)
    assert np.all(coverage >= 0.88), coverage
    # Nor are they needlessly wide: Student's interval is 5 to 6 deviations across.
    assert np.all(np.median(np.log(high / low), axis=1) < 9 * np.log(values).std(axis=1))
