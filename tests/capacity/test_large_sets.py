"""The NumPy search that large sets get, here on small ones, against a linear program."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxcap
from jaxcap.capacity import large_sets
from jaxcap.core.precision import computing_in
from jaxcap.engine.experiment import trial_keys
from jaxcap.solvers import margin
from tests.helpers import compilations, gaussian_set, lp_separable

N, P, TRIALS = 12, 48, 6
SIZES = np.arange(1, P + 1)
TASK = jaxcap.tasks.random(inputs="gaussian")


@pytest.fixture
def all_are_large(monkeypatch):
    monkeypatch.setattr(margin, "is_large", lambda rows, columns: True)


def verdicts_by_lp(**options):
    with computing_in(np.float64):
        keys = [trial_keys(jax.random.key(0), trial)[0] for trial in range(TRIALS)]
        sets = [jax.tree.map(np.asarray, TASK.sample(key, N, P)) for key in keys]
    return [[lp_separable(x[:p], y[:p], **options) for x, y, _ in sets] for p in SIZES]


@pytest.mark.usefixtures("all_are_large")
@pytest.mark.parametrize("options", [{}, {"fit_bias": True}, {"signs": np.resize([1, -1, 0], N)}])
def test_every_verdict_is_the_linear_programs(options):
    with compilations() as compiled:
        curve = jaxcap.capacity_curve(n=N, alphas=SIZES / N, trials=TRIALS, **options)
    assert_array_equal(curve.verdicts, verdicts_by_lp(**options))
    assert not any("chunk" in name for name in compiled)


@pytest.mark.slow
@pytest.mark.usefixtures("all_are_large")
def test_a_size_without_a_proof_goes_to_the_compiled_search(monkeypatch):
    monkeypatch.setattr(large_sets, "_verdict", lambda *_: None)
    curve = jaxcap.capacity_curve(n=N, alphas=SIZES / N, trials=TRIALS)
    assert_array_equal(curve.verdicts, verdicts_by_lp())


@pytest.mark.parametrize("condition", [1, 1e5])
def test_steps_in_float32_leave_the_optimum_exact(condition):
    x, y = gaussian_set(0, 200, 130)
    rotation = np.linalg.qr(gaussian_set(1, 130, 130)[0])[0]
    x = x * np.geomspace(1, 1 / condition, 130) @ rotation
    weights, _, strengths = margin.solve_on_host(x, y, False, None)
    upper = np.linalg.norm((strengths * y) @ x) / strengths.sum()
    assert np.min(y * (x @ weights)) / np.linalg.norm(weights) == pytest.approx(
        upper, rel=1e-3 if condition > 1 else 1e-9
    )
