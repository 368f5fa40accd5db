import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from jaxcap import count_dichotomies, tasks, theory
from jaxcap.capacity import counting
from jaxcap.capacity.counting import Arrangement, exact_rows
from tests.helpers import gaussian_set, lp_three_class_labellings, reference


def found(points, unit):
    rows = count_dichotomies(points, unit, labellings=True)
    assert len(rows) == count_dichotomies(points, unit)
    return set(map(tuple, (rows > 0).tolist()))


@pytest.mark.parametrize("unit", ["hyper_ridge", "perceptron"])
@pytest.mark.parametrize("case", reference("dichotomies"), ids=lambda case: case["name"])
@pytest.mark.slow
def test_reference_counts(case, unit):
    points = np.array(case["points"])
    assert type(count_dichotomies(points, unit)) is int
    assert len(found(points, unit)) == case[unit]
    assert count_dichotomies(points * 2.0**-900, unit) == case[unit]
    assert count_dichotomies(points * 2**20 + 2**62, unit) == case[unit]


@settings(max_examples=20)
@given(
    st.tuples(st.integers(1, 5), st.integers(1, 3)).flatmap(
        lambda shape: arrays(int, shape, elements=st.integers(-2, 2), fill=st.nothing())
    )
)
@pytest.mark.slow
def test_labellings_equal_an_lp_search(points):
    sides = np.array(lp_three_class_labellings(points))
    assert found(points, "hyper_ridge") == set(map(tuple, (sides == 0).tolist()))
    assert found(points, "perceptron") == set(map(tuple, (sides[sides.all(axis=1)] > 0).tolist()))


@pytest.mark.slow
def test_the_theory_brackets_generic_counts():
    points = gaussian_set(0, 6, 2)[0]
    assert len(lp_three_class_labellings(points)) == theory.three_class_count(6, 2)
    for p, d in [(8, 2), (40, 2), (70, 2), (12, 3), (20, 4)]:
        measured = count_dichotomies(gaussian_set(p, p, d)[0])
        assert theory.flake_count(p, d) < measured <= theory.hyper_ridge_bound(p, d)
    assert count_dichotomies(gaussian_set(0, 100, 1)[0]) == theory.flake_count(100, 1)


def test_generic_sets_take_the_vectorised_route_and_agree_with_integers(monkeypatch):
    points = gaussian_set(3, 12, 3)[0]
    expected = len(Arrangement(exact_rows(points)).slabs())
    monkeypatch.setattr(counting, "_in_integers", pytest.fail)
    assert count_dichotomies(points) == expected


@pytest.mark.parametrize("shift", [1, -1])
def test_a_near_tie_counts_like_a_clear_one(shift):
    """Parallel chords and collinear points, moved by one part in 10³ and in 10¹⁸."""
    for shape in (
        [[2, 0], [1, 2], [-1, 2], [-2, 0], [-1, -2], [1, -2]],
        [[0, 0], [1, 1], [2, 2], [0, 3], [4, 1]],
    ):
        nudge = np.zeros_like(shape)
        nudge[1, 1] = shift
        clear, near = (np.array(shape) * scale + nudge for scale in (10**3, 10**18))
        for unit in ("hyper_ridge", "perceptron"):
            assert found(near, unit) == found(clear, unit)


def test_threshold_functions_of_four_bits():
    assert count_dichotomies(tasks.parity(4).x, "perceptron") == 1882  # OEIS A000609


def test_counts_do_not_overflow():
    assert count_dichotomies(np.eye(80)) == 2**80


@pytest.mark.parametrize("shape", [(60, 6), (500, 30), (100_000, 2)])
def test_too_much_work_is_refused(shape):
    with pytest.raises(ValueError, match=rf"{shape[0]} points.*over the limit.*capacity_curve"):
        count_dichotomies(gaussian_set(0, *shape)[0])
