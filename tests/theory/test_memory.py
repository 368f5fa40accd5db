"""The theory of memories, against reference values and simulations."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog

from jaxcap import networks, tasks, theory
from jaxcap.theory import memory
from tests.helpers import SIGMAS, assert_means, assert_share, reference

REFERENCE = reference("memories")


def columns(name, *keys):
    return np.array([[case[k] for case in REFERENCE[name]["cases"]] for k in keys], float)


def signs(rng, *shape):
    return rng.choice([-1.0, 1.0], shape)


def test_retrieval_and_the_spin_glass():
    alpha, temperature, *expected = columns(
        "hebb_retrieval", "alpha", "temperature", "m", "q", "free_energy"
    )
    found = memory.retrieval(alpha, temperature)
    assert_allclose(np.where(found.exists, found[:3], np.nan), expected, atol=1e-6)
    assert found.overlap[-1] == 0
    glass = memory.retrieval(0.2, 1.2)
    assert_allclose(
        [glass.q, glass.free_energy], columns("hebb_spin_glass", "q", "free_energy")[:, -1]
    )
    assert_allclose(memory.retrieval(0.01, 2.0)[:2], 0)
    m = memory.retrieval(0, 0.8).overlap
    assert_allclose(np.tanh(m / 0.8), m)
    sleep, alpha, temperature, m = columns("dreaming_retrieval", "t", "alpha", "temperature", "m")
    assert_allclose(memory.retrieval(alpha, temperature, sleep).overlap, m, atol=1e-6)


def test_capacities_and_phase_lines():
    temperature, alpha = columns("hebb_critical_loads", "temperature", "alpha_spinodal")
    assert_allclose(memory.capacity([*temperature, 1, 2]), [*alpha, 0, 0], atol=1e-6)
    sleep, temperature, alpha = columns("dreaming_capacity", "t", "temperature", "alpha_c")
    assert_allclose(memory.capacity(temperature, sleep), alpha, atol=1e-6)
    assert_allclose(memory.capacity(0, [1e6, 1e12]), 1.07, atol=5e-3)  # as published, to 3 digits
    alpha, *lines = columns("hebb_critical_temperatures", "alpha", "T_M", "T_C", "T_g")
    assert_allclose(memory.phase_lines(alpha), lines, atol=1e-6)
    assert_allclose((1 - np.array(memory.phase_lines(1e-8))) / 1e-4, [1.95, 2.6, -1], 0.01)


def test_sparse_and_excitatory_values():
    f, alpha, threshold = columns("sparse_capacity", "f", "alpha_c", "theta")
    assert_allclose(
        [memory.sparse_capacity(f), memory.sparse_threshold(f)], [alpha, threshold], atol=1e-5
    )
    alpha, f, threshold, capacity, *state = columns(
        "sparse_retrieval", "alpha", "f", "theta", "alpha_c", "m", "activity"
    )
    assert_allclose(memory.sparse_capacity(f, threshold), capacity, atol=1e-6)
    assert_allclose(memory.sparse_retrieval(alpha, f, threshold), state, atol=1e-6)
    assert memory.sparse_capacity(0.1, 0.95) == 0
    rho, level, *expected = columns("excitatory", "rho", "f_out", "alpha_c", "silent_fraction")
    assert_allclose(theory.excitatory_capacity(rho, level), expected, atol=1e-6)


def test_dense_softmax_and_first_step_values():
    n, p, degree, error, capacity = columns(
        "dense", "n", "patterns", "degree", "bit_error", "error_free_capacity"
    )
    assert_allclose(memory.dense_bit_error(n, p, degree), error, 1e-5)
    assert_allclose(memory.dense_capacity(n, degree), capacity)
    for case in REFERENCE["softmax"]["cases"]:
        assert_allclose(memory.softmax_capacity(case["lambda"], case["ensemble"]), case["alpha_1"])
    names = {"hebb": "hebb", "projector": "feature_matrix", "optimal": "max_stability"}
    for case in REFERENCE["first_step"]["cases"]:
        assert_allclose(
            memory.first_step(case["m0"], names[case["rule"]], case["alpha"]), case["m1"], 1e-6
        )


def test_the_bit_error_of_a_tiny_memory_by_enumeration():
    others = np.array(list(itertools.product([-1, 1], repeat=4)))
    terms = (others[:, 1:].sum(axis=1) + others[:, 0]) ** 3 - (
        others[:, 1:].sum(axis=1) - others[:, 0]
    ) ** 3
    sums = terms[:, None, None] + terms[:, None] + terms
    assert_allclose(memory.dense_bit_error(4, 4, 3), np.mean(sums > 4**3 - 2**3))


def test_the_bit_error_of_a_huge_memory_is_nearly_gaussian():
    assert_allclose(memory.dense_bit_error(2000, 2000**4 / 105 / 4, 5), 0.02275, 0.02)


@pytest.mark.slow
def test_the_bit_error_against_recall():
    rng, flips = np.random.default_rng(0), []
    for _ in range(20):
        patterns = signs(rng, 300, 50)
        ends = networks.recall(
            networks.dense(patterns), patterns, dynamics="synchronous", max_steps=1
        )
        flips.append(np.mean(np.asarray(ends.states) != patterns))
    assert_means(flips, memory.dense_bit_error(50, 300, 3))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "sleep", "alpha"), [("hebb", 0, 0.03), ("dreaming", 1, 0.12)])
@pytest.mark.parametrize("dynamics", ["asynchronous", "synchronous"])
def test_retrieval_against_a_phase_diagram(name, sleep, alpha, dynamics):
    temperatures, loads = [0, 0.2, 0.4, 1.2], [alpha, 0.8]
    found = networks.phase_diagram(
        name, n=800, alphas=loads, temperatures=temperatures, sweeps=30, dynamics=dynamics
    )
    expected = memory.retrieval(alpha, temperatures[:3], sleep).overlap
    # The theory holds to 0.003 at N = 2000.
    assert np.all(abs(found.mean()[0, 0, :3] - expected) < SIGMAS * found.sem()[0, 0, :3] + 0.003)
    # Beyond the lines, only a remanent overlap is left.
    assert found.mean()[0, 0, 3] < 0.2
    assert found.mean()[0, 1, 2] < 0.5


@pytest.mark.slow
def test_sparse_retrieval_against_a_phase_diagram():
    task, grid = tasks.random(inputs="sparse", input_mean=0.1), {"threshold": [0.45]}
    found = networks.phase_diagram(
        "covariance",
        n=2000,
        alphas=[0.25, 0.6],
        temperatures=[0],
        trials=4,
        sweeps=16,
        cues=10,
        task=task,
        grid=grid,
    )
    expected = memory.sparse_retrieval([0.25, 0.6], 0.1, 0.45).overlap
    assert abs(found.mean().flat[0] - expected[0]) < SIGMAS * found.sem().flat[0] + 0.004
    assert expected[1] == 0
    assert found.mean().flat[1] < 0.5


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["hebb", "feature_matrix"])
def test_the_first_step_against_recall(rule):
    rng = np.random.default_rng(0)
    patterns = signs(rng, 120, 400)
    couplings, cues = (
        networks.store(patterns, rule),
        patterns * rng.permuted(np.tile([-1, 1, 1, 1], (120, 100)), axis=1),
    )
    ends = networks.recall(couplings, cues, dynamics="synchronous", max_steps=1).states
    overlaps = np.mean(np.asarray(ends) * patterns, axis=1)
    assert_means(overlaps, memory.first_step(0.5, networks.stabilities(couplings, patterns)))
    assert_means(overlaps, memory.first_step(0.5, rule, 0.3))


@pytest.mark.slow
def test_the_softmax_threshold_against_recall():
    rng, threshold = np.random.default_rng(0), memory.softmax_capacity(0.3, "binary")
    for n, is_retrieved in ((32, False), (56, True)):
        patterns = signs(rng, 20_000, n)
        assert (np.log(20_000) / n < threshold) == is_retrieved
        ends = networks.recall(networks.softmax(patterns, 0.3), patterns[:100], max_steps=30).states
        assert_share(
            np.mean(np.mean(np.asarray(ends) * patterns[:100], axis=1) > 0.9),
            float(is_retrieved),
            100,
        )


@pytest.mark.slow
def test_excitatory_capacity_against_linear_programmes():
    rng, n, f, found = np.random.default_rng(0), 400, 0.5, []
    predicted = theory.excitatory_capacity(1.0)
    for _ in range(10):
        p = round(predicted.alpha_c * n)
        x, y = rng.random((p, n)) < f, np.resize([1.0, -1.0], p)
        best = linprog(-np.eye(n + 1)[-1], np.column_stack([-y[:, None] * x, np.ones(p)]), -y).x
        found.append([best[-1] * np.sqrt(f * n / (1 - f)), np.mean(best[:-1] < 1e-10)])
    assert_means(np.transpose(found), [1.0, predicted.silent])


def test_a_huge_temperature_gives_the_paramagnet():
    found = memory.retrieval(0.05, 1e300)
    assert_allclose([found.overlap, found.q, found.free_energy], [0, 0, -1e300 * np.log(2)])
