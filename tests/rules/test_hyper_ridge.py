import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxcap
from jaxcap import Status, rules, tasks


@pytest.mark.parametrize(
    "task",
    [tasks.xor(), tasks.negate(5, 3), tasks.symmetry(6), *(tasks.count(6, m) for m in (0, 1, 3))],
    ids=["xor", "negate", "symmetry", "count-0", "count-1", "count-3"],
)
def test_learns_the_papers_functions_from_any_key(task):
    for seed in range(5):
        fit = rules.hyper_ridge(task.x, task.y, key=jax.random.key(seed))
        assert fit.status == Status.OK
        assert_array_equal(np.abs(task.x @ fit.weights + fit.bias) < 1, task.y > 0)
        assert_array_equal(fit.predict(task.x), task.y)


def test_the_tasks_are_the_functions_that_the_papers_weights_compute():
    for task, weights, threshold in [
        (tasks.xor(), [2, 2], 2),
        (tasks.count(4, 3), [2] * 4, 6),
        (tasks.symmetry(5), [1, 2, 0, -2, -1], 0),
        (tasks.negate(3, 1), [2, 0, 2, 0], 2),
    ]:
        assert_array_equal(np.abs(task.x @ weights - threshold) < 1, task.y > 0)


@pytest.mark.parametrize("rule", [rules.hyper_ridge, rules.gaussian_bump])
@pytest.mark.slow
def test_reports_that_it_did_not_store_parity(rule):
    task = tasks.parity(3)
    fit = rule(task.x, task.y)
    assert fit.status == Status.MAX_STEPS
    assert jaxcap.training_error(fit, task.x, task.y) >= 1 / 8


@pytest.mark.slow
def test_the_refit_finds_the_best_interval_of_a_line():
    x = np.array([0, 1, 2, 2, 3, 4, 5, 6, 7, 8])[:, None]
    y = np.array([1, -1, -1, -1, 1, 1, -1, 1, 1, -1])
    assert jaxcap.training_error(rules.hyper_ridge(x, y, max_steps=0), x, y) == pytest.approx(0.2)


def test_stability_is_the_distance_to_the_nearer_face():
    fit = jaxcap.Fit(np.array([2.0, 0.0]), bias=-1.0, unit="hyper_ridge")
    x = [[0.25, 9], [3, 0], [-1, 0], [1, 0]]
    assert_allclose(jaxcap.stabilities(fit, x, [1, -1, 1, 1]), [0.25, 2, -1, 0])


@pytest.mark.parametrize(("d", "load"), [(20, 3.0), (50, 3.2)])
@pytest.mark.slow
def test_median_stored_load(d, load):
    curve = jaxcap.capacity_curve(n=d, alphas=[load], trials=60, unit="hyper_ridge")
    assert not curve.exact
    assert "lower bound" in repr(curve)
    assert curve.fraction[0] >= 0.5
