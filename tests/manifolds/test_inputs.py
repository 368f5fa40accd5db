"""Units, rounding, repeats and names must not change what is measured."""

import enum

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

from jaxcap import manifolds
from jaxcap.manifolds.draws import Manifolds, with_narrow_gaps


def clouds(groups, points, features, scatter=0.4):
    rng = np.random.default_rng(0)
    return rng.normal(size=(groups, 1, features)) + scatter * rng.normal(
        size=(groups, points, features)
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.slow
def test_one_huge_feature_hides_no_other(dtype):
    def at(factor, dtype):
        return manifolds.critical_dimension(
            (clouds(8, 6, 40) * np.r_[factor, [1] * 39]).astype(dtype)
        )

    for factor in (1e4, 1e6):
        assert at(factor, dtype) == pytest.approx(at(1e3, float), rel=5e-3)


def test_tiny_features_still_separate():
    near, far = (
        manifolds.capacity(clouds(6, 8, 30) * np.r_[1e-5, 1e-5, [s] * 28]) for s in (1e-9, 1e-13)
    )
    assert far.alpha_c == pytest.approx(near.alpha_c, rel=1e-3)
    assert not far.is_bound


@pytest.mark.slow
def test_rounding_is_not_structure():
    x = clouds(20, 8, 3, 0.1) @ np.random.default_rng(1).normal(size=(3, 30))
    wide, narrow = manifolds.geometry(x), manifolds.geometry(np.float32(x))
    assert narrow.shared_directions == wide.shared_directions
    assert narrow.mean_radius == pytest.approx(wide.mean_radius, abs=3 * wide.mean_radius_error)
    full = np.float32(clouds(6, 8, 30))
    assert np.array_equal(Manifolds.checked(full, None).rows, full.reshape(48, 30))


@pytest.mark.slow
def test_repeating_a_groups_rows_changes_nothing():
    x = clouds(4, 20, 60)
    repeated = manifolds.capacity([np.tile(x[0], (10, 1)), *x[1:]])
    assert repeated.alpha_c == pytest.approx(manifolds.capacity(x).alpha_c, rel=1e-6)


@pytest.mark.slow
def test_the_errors_of_geometry_cover_its_seeds():
    images, digit = load_digits(return_X_y=True)
    found = [
        manifolds.geometry([images[digit == k][:20] for k in range(10)], seed=s) for s in range(4)
    ]
    assert len({each.residual_correlation for each in found}) == 1
    assert np.std([each.alpha_c for each in found], ddof=1) < 2.4 * found[0].error  # χ², 99.9%


def test_names_are_matched():
    x = dict(zip("abcd", clouds(4, 8, 30), strict=True))
    labels = {"c": 1, "a": 1, "d": 0, "b": 0}
    wanted = manifolds.capacity(x, labels=[1, 0, 1, 0]).alpha_c
    for given in (pd.Series(labels), pd.DataFrame([labels])):
        assert manifolds.capacity(x, labels=given).alpha_c == wanted
    frames = {name: pd.DataFrame(rows).add_prefix("unit") for name, rows in x.items()}
    frames["b"] = frames["b"].iloc[:, ::-1]
    assert manifolds.capacity(frames, labels=labels).alpha_c == wanted
    with pytest.raises(ValueError, match="not named as the first"):
        manifolds.capacity(frames | {"c": frames["c"].add_prefix("other")})


def test_groups_in_any_form():
    x, kind = clouds(3, 2, 4), enum.Enum("Kind", "CAT DOG BEE")
    rows, members = x.reshape(6, 4), [0, 0, 1, 1, 2, 2]
    cells = np.empty((1, 3), object)
    cells[0] = list(x)
    for given in [
        (rows, [("cat", k) for k in members]),
        (rows, [kind(k + 1) for k in members]),
        (rows, np.array(members)[:, None]),
        (dict(zip(kind, x, strict=True)), None),
        (cells, None),
    ]:
        found = Manifolds.checked(*given)
        assert np.array_equal(found.rows, rows)
        assert found.members.tolist() == members


def test_columns_of_nothing_but_rounding_are_not_raised():
    x = clouds(12, 6, 3).reshape(72, 3) @ np.random.default_rng(1).normal(size=(3, 80))
    scores = (x - x.mean(axis=0)) @ np.linalg.svd(x - x.mean(axis=0))[2].T
    assert np.array_equal(with_narrow_gaps(scores, center=True), scores)


def test_an_outlier_does_not_make_the_other_rows_rounding():
    x = np.float32(clouds(6, 10, 4))
    x[0, 0] = 1e9
    assert np.array_equal(Manifolds.checked(x, None).rows, x.reshape(60, 4))
