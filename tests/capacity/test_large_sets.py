"""The NumPy search that large sets get, here on small ones, against a linear program."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxcap
from jaxcap.capacity import trials
from jaxcap.capacity.proofs import UNDECIDED
from jaxcap.core.precision import computing_in
from jaxcap.engine.program import trial_keys
from jaxcap.solvers import margin
from tests.helpers import compilations, gaussian_set, lp_separable

N, P, TRIALS = 12, 48, 6
SIZES = np.arange(1, P + 1)
TASK = jaxcap.tasks.random(inputs="gaussian")


@pytest.fixture
def all_are_large(monkeypatch, own_programs):
    monkeypatch.setattr(margin, "is_large", lambda rows, columns: True)


def verdicts_by_lp(**options):
    with computing_in(np.float64):
        keys = [trial_keys(jax.random.key(0), trial)[0] for trial in range(TRIALS)]
        sets = [jax.tree.map(np.asarray, TASK.sample(key, N, P)) for key in keys]
    return [[lp_separable(x[:p], y[:p], **options) for x, y, _ in sets] for p in SIZES]


@pytest.mark.usefixtures("all_are_large")
@pytest.mark.parametrize("options", [{}, {"fit_bias": True}, {"signs": np.resize([1, -1, 0], N)}])
@pytest.mark.slow
def test_every_verdict_is_the_linear_programs(options):
    with compilations() as compiled:
        curve = jaxcap.capacity_curve(n=N, alphas=SIZES / N, trials=TRIALS, **options)
    assert_array_equal(curve.verdicts, verdicts_by_lp(**options))
    assert not any("chunk" in name for name in compiled)


@pytest.mark.slow
@pytest.mark.usefixtures("all_are_large")
def test_a_size_without_a_proof_goes_to_the_compiled_search(monkeypatch):
    monkeypatch.setattr(trials, "_verdict", lambda *_: UNDECIDED)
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


@pytest.mark.parametrize("fit_bias", [False, True])
@pytest.mark.parametrize("shape", [(700, 300), (260, 400)], ids=["tall", "wide"])
def test_a_set_with_few_tight_patterns_needs_no_interior_points(shape, fit_bias, monkeypatch):
    rng, groups = np.random.default_rng(0), np.arange(shape[0]) % 10
    x = 3 + rng.normal(size=(10, shape[1]))[groups] + rng.normal(size=shape)
    x[-10:], y = x[:10], np.where(groups < 4, 1.0, -1.0)  # with repeated rows
    weights, bias, _ = margin.solve_on_host(x / 8, y, fit_bias, None)
    expected = np.min(y * (x @ weights + 8 * bias)) / np.linalg.norm(weights)
    monkeypatch.setattr(margin, "solve_on_host", pytest.fail)
    answer = jaxcap.separability(x, y, fit_bias)
    assert answer.margin == pytest.approx(expected, rel=1e-7)
    assert answer.margin == pytest.approx(answer.margin_bound, rel=2e-8)


@pytest.mark.parametrize("fit_bias", [False, True])
def test_what_the_exchange_gives_up_on_is_still_decided(fit_bias):
    x, y = gaussian_set(0, 700, 260)
    wide = np.vstack([x.T, x.T[:1]])
    assert jaxcap.separability(x, y, fit_bias).verdict == "not_separable"
    assert jaxcap.separability(wide, np.append(y[:260], -y[0]), fit_bias).verdict == "not_separable"
    assert jaxcap.separability(0 * x, y, fit_bias).verdict == "not_separable"
    assert jaxcap.separability(x, 0 * y, fit_bias).verdict == (
        "separable" if fit_bias else "not_separable"
    )
