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


@pytest.mark.parametrize(("d", "load"), [(20, 3.2), (100, 3.6), (200, 3.65)])
@pytest.mark.slow
def test_median_stored_load(d, load):
    curve = jaxcap.capacity_curve(n=d, alphas=[load], trials=1200 // d + 10, unit="hyper_ridge")
    assert not curve.exact
    assert "lower bound" in repr(curve)
    assert curve.fraction[0] >= 0.5
    assert curve.plot().lines[-1].get_xdata()[0] == pytest.approx(3.8867, abs=1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.slow
def test_message_passing_takes_masks_and_any_number_of_patterns(dtype):
    rng = np.random.default_rng(0)
    x, y = (3 + rng.normal(size=(300, 40))).astype(dtype), rng.choice([-1, 1], 300)
    for rows in (1, 2, 10, 41, 120):
        fit = rules.hyper_ridge(x, y, np.arange(300) < rows)
        assert fit.status == Status.OK
        assert fit.steps <= 2000  # so Adam was not needed
        assert_array_equal(fit.predict(x[:rows]), y[:rows])
    # Far beyond capacity a failed search must still leave a good attempt.
    error = jaxcap.training_error(rules.hyper_ridge(x, y), x, y)
    assert error < jaxcap.training_error(rules.pseudo_inverse(x, y, fit_bias=True), x, y)
