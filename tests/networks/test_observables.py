"""What a physicist asks of a memory beside its overlap, and memories of the user's own."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxcap import Status, networks, tasks
from jaxcap.theory import memory
from tests.helpers import assert_mean, assert_means

STATES = np.random.default_rng(0).choice([-1.0, 1.0], (4, 30))


def hebb(patterns, key, scale=1.0):
    n = patterns.shape[1]
    return scale * (patterns.T @ patterns - len(patterns) * jnp.eye(n)) / n


@pytest.mark.slow
def test_q_and_the_energy_in_each_phase():
    found = networks.phase_diagram(
        "hebb", n=1000, alphas=[0.02, 0.5], temperatures=[0.5, 2.5], trials=20
    )
    assert_mean(found["q"][0, 0, 0], memory.retrieval(0.02, 0.5).q)
    assert_means(found["q"][0, :, 1], 0)  # a squared mean over 50 sweeps would give over 0.02
    assert found.mean("q")[0, 1, 0] > 0.5 > found.mean("overlap")[0, 1, 0]
    # In the paramagnet E = −(α/2) β/(1 − β).
    assert_means(found["energy"][0, :, 1], -np.array([0.02, 0.5]) / 2 / 1.5)
    assert {text.get_text() for text in found.plot("q").texts} >= {"spin glass", "paramagnet"}


@pytest.mark.parametrize(
    ("rule", "energy"),
    [
        ("storkey", lambda s, x, couplings: -s @ couplings @ s / 80),
        ("covariance", lambda s, x, couplings: -s @ couplings @ s / 80),
        ("dense", lambda s, x: -((s @ x / 40) ** 3) / 3),
        ("softmax", lambda s, x: (s @ s / 2 - s @ x) / 40),
    ],
)
@pytest.mark.slow
def test_the_energy_of_one_pattern_is_its_formula(rule, energy):
    options = {"n": 40, "patterns": [1], "temperatures": [0.3], "trials": 3, "sweeps": 2}
    found = networks.phase_diagram(rule, **options, measures={"own": energy})
    assert_allclose(found["energy"], found["own"], 1e-4)
    assert np.isnan(found["q"]).all()


@pytest.mark.parametrize("rule", ["hebb", "covariance"])
@pytest.mark.slow
def test_the_recorded_states_are_those_of_shorter_runs(rule):
    made = networks.store(STATES, rule)
    run = partial(
        networks.recall, made, STATES[:2].reshape(2, 5, 6), temperature=1, key=jax.random.key(0)
    )
    history = run(max_steps=3, record=True)
    assert_array_equal(history.trajectory, [run(max_steps=k).states for k in range(4)])
    with pytest.raises(ValueError, match="states need"):
        run(max_steps=2**31 - 1, record=True)


@pytest.mark.slow
def test_own_couplings_see_no_padding_and_take_a_grid():
    options = {"n": 60, "alphas": [0.05, 0.3], "temperatures": [0.4, 1], "trials": 3, "sweeps": 6}
    own = networks.phase_diagram(networks.from_function(hebb), **options, grid={"scale": [1, 2]})
    built_in = networks.phase_diagram("hebb", **options)
    for name in ("overlap", "q", "energy"):
        assert_allclose(own[name][:, 0], built_in[name], 1e-5)
    assert own.mean()[0, 1, 0, 1] > own.mean()[0, 0, 0, 1]


@pytest.mark.slow
def test_own_couplings_are_stored_and_checked():
    assert_allclose(
        networks.store(STATES, networks.from_function(hebb)), networks.store(STATES, "hebb")
    )
    with pytest.raises(ValueError, match=r"shape \(30, 30\)"):
        networks.store(STATES, networks.from_function(lambda x, key: x))
    with pytest.warns(RuntimeWarning, match=Status.NON_FINITE.name):
        networks.store(STATES, networks.from_function(hebb), scale=np.nan)


@pytest.mark.slow
def test_the_dense_capacity_counts_patterns_without_a_wrong_bit():
    p = round(memory.dense_capacity(49, 3))
    options = {"n": 49, "patterns": [p], "noise": [0], "max_steps": 1, "dynamics": "synchronous"}
    found = networks.basins("dense", **options, min_overlap=1, trials=40)
    assert_mean(found.recalled, (1 - memory.dense_bit_error(49, p, 3)) ** 49)
    assert found.mean() < networks.basins("dense", **options, trials=40).mean()


@pytest.mark.slow
def test_a_covariance_memory_draws_the_theory_of_its_threshold():
    rule, task = (
        partial(networks.store, rule="covariance", threshold=0.5),
        tasks.random(input_mean=-0.8),
    )
    found = networks.basins(rule, n=1000, alphas=[0.05, 0.2], noise=[0, 0.02], task=task, trials=4)
    line = next(
        each for each in found.plot("overlap", at={"noise": 0}).lines if len(each.get_xdata()) > 9
    )
    assert_allclose(line.get_ydata()[[0, -1]], found.mean("overlap")[0, :, 0], atol=0.02)
    assert_allclose(found.plot().lines[0].get_xdata(), memory.sparse_capacity(0.1, 0.5))
