"""Temperature and the kinds of memory, against plain loops and exact distributions."""

import itertools
from functools import partial

import jax
import numpy as np
import pytest
import scipy
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits

import jaxcap
from jaxcap import networks
from jaxcap.core.precision import computing_in
from jaxcap.networks import dynamics as walking
from tests.helpers import assert_mean, assert_means, reference, slow_unless

SMALL = reference("memories")["small"][0]
PATTERNS, CUE = np.array(SMALL["patterns"], float), np.array(SMALL["cue"], float)
HEBB = (PATTERNS.T @ PATTERNS - 3 * np.eye(10)) / 10
STATES = np.array(list(itertools.product([-1.0, 1.0], repeat=10)))


KEY = jax.random.key(0)


def signs(seed, *shape):
    return np.random.default_rng(seed).choice([-1.0, 1.0], shape)


def plain_sweep(field, state):
    state = state.copy()
    for node in np.asarray(jax.random.permutation(jax.random.key(0), len(state))):
        state[node] = np.sign(field(state, node)) or state[node]
    return state


def test_couplings_and_a_softmax_step_match_the_reference():
    assert_allclose(
        np.asarray(networks.store(PATTERNS, "storkey"))[0], SMALL["storkey_first_row"], 1e-5
    )
    dreaming = networks.store(PATTERNS, "dreaming", sleep=SMALL["t"])
    assert_allclose(np.asarray(dreaming)[0], SMALL["dreaming_first_row"], 1e-5)
    step = networks.recall(networks.softmax(PATTERNS, SMALL["lambda"]), CUE, max_steps=1)
    assert_allclose(step.states, SMALL["softmax_step"], 1e-5)


def test_dreaming_runs_from_hebb_to_the_projector():
    repeated = np.vstack([PATTERNS, PATTERNS[0]])
    assert_allclose(networks.store(PATTERNS, "dreaming", sleep=0), HEBB, atol=1e-6)
    projector = np.linalg.pinv(PATTERNS) @ PATTERNS * (1 - np.eye(10))
    assert_allclose(networks.store(repeated, "dreaming", sleep=1e15), projector, atol=1e-5)


@pytest.mark.parametrize("cues", [1, 5], ids=["by flips", "by blocks"])
def test_a_sweep_over_any_couplings_is_the_plain_loop(cues):
    couplings, starts = np.random.default_rng(0).integers(-2, 3, (70, 70)), signs(1, cues, 70)
    expected = [plain_sweep(lambda s, i: couplings[i] @ s, start) for start in starts]
    assert_array_equal(networks.recall(couplings, starts, max_steps=1).states, expected)


@pytest.mark.parametrize("degree", slow_unless([2, 3, 6, 301], [2, 301]))
def test_a_dense_sweep_is_the_plain_loop_in_exact_integers(degree):
    patterns, starts = (
        signs(2, 30, 41).astype(int).astype(object),
        signs(3, 4, 41).astype(int).astype(object),
    )

    def field(state, node):
        others = patterns @ state - patterns[:, node] * state[node]
        terms = (others + patterns[:, node]) ** degree - (others - patterns[:, node]) ** degree
        is_rounding = abs(sum(terms)) * 2**20 <= sum(
            abs(terms)
        )  # in float32, which keeps the state
        return 0 if is_rounding else sum(terms)

    memory = networks.dense(patterns, degree)
    found = networks.recall(memory, starts, max_steps=1).states
    assert_array_equal(found, [plain_sweep(field, start) for start in starts])
    found = networks.recall(memory, starts, max_steps=1, dynamics="synchronous").states
    assert_array_equal(found, [[np.sign(field(s, i)) or s[i] for i in range(41)] for s in starts])


def assert_stationary(states, log_weights, observables):
    chances = np.exp(log_weights) / np.exp(log_weights).sum()
    assert_means(observables(np.asarray(states)), observables(STATES) @ chances)


def energy_and_overlap(states):
    return np.array([-np.sum(states @ HEBB * states, axis=1) / 2, abs(states @ PATTERNS[0]) / 10])


@pytest.mark.parametrize("dynamics", ["asynchronous", "synchronous"])
@pytest.mark.parametrize("form", ["matrix", "patterns", "one cue"])
@pytest.mark.slow
def test_a_small_network_has_its_exact_stationary_distribution(dynamics, form):
    memory, temperature = networks.dense(PATTERNS, 2) if form == "patterns" else HEBB, 0.7
    run = partial(
        networks.recall, memory, temperature=temperature, dynamics=dynamics, max_steps=400, key=KEY
    )
    if form == "one cue":
        ends = jax.vmap(lambda key: run(CUE, key=key))(jax.random.split(jax.random.key(0), 2000))
    else:
        ends = run(signs(0, 4000, 10))
    log_weights = -energy_and_overlap(STATES)[0] / temperature
    if dynamics == "synchronous":
        log_weights = np.log(np.cosh(STATES @ HEBB / temperature)).sum(axis=1)
    assert_stationary(ends.states, log_weights, energy_and_overlap)


@pytest.mark.slow
def test_a_dense_memory_samples_its_energy():
    ends = networks.recall(
        networks.dense(PATTERNS, 3), signs(0, 4000, 10), temperature=0.8, max_steps=400, key=KEY
    )
    assert_stationary(
        ends.states, np.sum((STATES @ PATTERNS.T) ** 3, axis=1) / 300 / 0.8, energy_and_overlap
    )


@pytest.mark.parametrize("temperature", [0, 0.5])
def test_a_record_holds_the_overlap_after_each_step(temperature):
    cues, run = signs(0, 4, 10), partial(networks.recall, HEBB, temperature=temperature, key=KEY)
    found = run(cues, max_steps=5, record=PATTERNS)
    for step in (0, 1, 5):
        assert_allclose(found.overlap[:, step], run(cues, max_steps=step).states @ PATTERNS.T / 10)


def test_the_covariance_rule_completes_sparse_patterns():
    patterns = np.random.default_rng(0).random((20, 500)) < 0.1
    memory, f = networks.store(patterns, "covariance"), patterns.mean()
    expected = (patterns - f).T @ (patterns - f) / (500 * f * (1 - f)) * (1 - np.eye(500))
    assert_allclose(memory, expected, atol=1e-6)
    cue = np.ma.array(patterns[0], mask=np.arange(500) < 150)
    found = networks.recall(memory, cue, record=patterns[0], max_steps=3)
    assert_array_equal(found.states, patterns[0])
    assert_allclose(
        np.asarray(found.overlap)[[0, -1]], [patterns[0, 150:].sum() / patterns[0].sum(), 1], 1e-6
    )


@pytest.mark.parametrize("beta", [1, 1e300])
def test_a_softmax_memory_recalls_grey_pictures(beta):
    pictures = load_digits().images[:200]
    cues = np.ma.array(pictures + np.random.default_rng(0).normal(size=pictures.shape), mask=False)
    cues[:, 6:] = np.ma.masked
    with pytest.warns(RuntimeWarning, match="distances are compared"):
        found = networks.recall(networks.softmax(pictures, beta), cues)
    assert_allclose(found.states, pictures, atol=1e-3)
    assert not np.any(found.status)


@pytest.mark.slow
def test_basins_serve_every_memory():
    memories = [
        "hebb",
        "storkey",
        "dreaming",
        "covariance",
        "softmax",
        partial(networks.dense, degree=5),
        partial(networks.store, rule="dreaming", sleep=20),
    ]
    found = networks.basins(memories, n=60, patterns=[2, 120], noise=[0, 0.05], trials=2)
    assert found.rules[-1] == "dreaming(sleep=20)"
    assert found.to_xarray().patterns.values.tolist() == [2, 120]
    assert found.mean()[:, 0].min() == 1
    assert (found.mean()[:, 1, 1] > 0.9).tolist() == [False] * 4 + [True] * 2 + [False]


@pytest.mark.slow
def test_hebb_memories_need_no_matrix(monkeypatch):
    monkeypatch.setenv("JAXCAP_MEMORY_GB", "0.2")
    found = networks.phase_diagram(
        "hebb", n=20_000, patterns=[100], temperatures=[0.6], trials=4, sweeps=20
    )
    assert_means(found["overlap"], jaxcap.theory.memory.retrieval(0.005, 0.6).overlap)
    with pytest.raises(ValueError, match="one trial needs"):
        networks.phase_diagram("storkey", n=20_000, patterns=[100], temperatures=[0.6])


@pytest.mark.slow
def test_other_rules_are_scaled_to_a_unit_field():
    def loud(x, y, mask=None, key=None, fit_bias=False):
        return jaxcap.Fit(1000 * y @ x)

    found = networks.phase_diagram(
        ["hebb", loud], n=60, patterns=[1], temperatures=[0.6, 3], trials=20
    )
    assert_means(found["overlap"][1], found.mean()[0], found.sem()[0])


@pytest.mark.slow
def test_a_phase_diagram_resumes_and_draws_its_theory(tmp_path):
    run = partial(
        networks.phase_diagram, "hebb", n=50, alphas=[0.04, 0.2], temperatures=[0, 1.2], sweeps=4
    )
    run(trials=2, checkpoint=tmp_path / "run.npz")
    run(trials=3, checkpoint=tmp_path / "run.npz")
    loaded = jaxcap.load(tmp_path / "run.npz")
    assert_array_equal(loaded["overlap"], run(trials=3)["overlap"])
    assert loaded.to_xarray()["overlap"].dims == ("memory", "alpha", "temperature", "trial")
    lines = loaded.plot().lines
    assert_allclose([line.get_xdata()[0] for line in lines], [0.1379, 0.0519, 0], atol=1e-4)
    temperatures, overlaps = loaded.plot(at={"alpha": 0.04}).lines[-2].get_data()
    assert_allclose(temperatures[overlaps > 0].max(), 0.59, atol=0.03)


@pytest.mark.slow
def test_a_traced_temperature_of_zero_stops_at_a_fixed_point():
    run = jax.vmap(
        lambda t: networks.recall(HEBB, PATTERNS[0], temperature=t, max_steps=7, key=KEY)
    )
    assert run(np.array([0, 0.5])).steps.tolist() == [networks.recall(HEBB, PATTERNS[0]).steps, 7]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: networks.recall(HEBB, CUE, temperature=-1), "temperature must be"),
        (lambda: networks.recall(HEBB, CUE, temperature=3), "a temperature needs a key"),
        (lambda: networks.recall(HEBB, CUE, record=CUE[1:]), "record has 9 columns"),
        (lambda: networks.dense(PATTERNS, 2.5), "degree must be a whole number"),
        (lambda: networks.store(PATTERNS, "storky"), "storkey"),
        (lambda: networks.basins("dense"), "give either alphas"),
        (lambda: networks.phase_diagram("hebb", alphas=1, temperatures=[]), "empty"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("rule", slow_unless(["hebb", "inverse_hebb", "max_stability"], ["hebb"]))
def test_store_has_the_textbook_scale_of_temperature(rule):
    x = signs(0, 5, 200)
    couplings = np.asarray(networks.store(x, rule))
    assert_allclose(np.mean(x * (x @ couplings.T)), 1, atol=0.02)
    hot = networks.recall(couplings, np.tile(x[0], (40, 1)), temperature=2, key=KEY)
    assert_mean(np.asarray(hot.states) @ x[0] / 200, 0)


def test_couplings_that_overflow_are_reported():
    with pytest.warns(RuntimeWarning, match="DIVERGED"):
        networks.store(signs(0, 3000, 12), "storkey")


@pytest.mark.slow
def test_softmax_basins_are_the_published_models():
    task, rng = jaxcap.tasks.random(inputs="gaussian"), np.random.default_rng(0)
    rule = partial(networks.softmax, beta=2)
    found = networks.basins(rule, n=16, patterns=[2000], noise=[0], task=task, trials=100)
    x = rng.normal(size=(2000, 16))
    states = x[:500]
    for _ in range(100):
        states = scipy.special.softmax(2 * states @ x.T, axis=1) @ x
    cosines = (
        np.sum(states * x[:500], 1)
        / np.linalg.norm(states, axis=1)
        / np.linalg.norm(x[:500], axis=1)
    )
    expected = np.mean(cosines >= 0.9)
    assert_mean(found.recalled, expected, (expected * (1 - expected) / 500) ** 0.5)


@pytest.mark.slow
def test_the_projectors_line_ends_where_its_patterns_span_all_nodes():
    options = {"n": 20, "alphas": [0.5, 1.2], "temperatures": [0], "trials": 1, "sweeps": 2}
    found = networks.phase_diagram("feature_matrix", **options)
    loads, overlaps = found.plot().lines[-2].get_data()
    assert 0.95 < loads[overlaps > 0].max() < 1


@pytest.mark.slow
def test_a_run_in_stretches_equals_an_unbroken_one(monkeypatch):
    ring, cues = np.roll(np.eye(10), 1, axis=1), signs(0, 5, 10)
    sizes = {"n": 30, "alphas": [0.1, 0.3], "trials": 2}

    def runs():
        return [
            networks.recall(HEBB, CUE, temperature=0.7, key=KEY, max_steps=20, record=PATTERNS),
            networks.recall(ring, cues, dynamics="synchronous", max_steps=40, record=cues),
            networks.basins("feature_matrix", **sizes).arrays,
            networks.phase_diagram("hebb", temperatures=[0, 0.5], sweeps=20, **sizes).arrays,
        ]

    unbroken = runs()
    monkeypatch.setattr(walking, "_STRETCH_NANOSECONDS", 1e5)
    assert walking.stretch_of(10, 100, 1, False) < 10
    jax.tree.map(partial(assert_allclose, atol=1e-6), runs(), unbroken)


@pytest.mark.parametrize(("steps", "temperature"), [(1, 0), (60, 0), (5, 0.2)])
@pytest.mark.parametrize("similarity", ["dot", "distance"])
@pytest.mark.slow
def test_a_softmax_recall_has_the_gradient_of_its_differences(steps, temperature, similarity):
    rng = np.random.default_rng(0)
    point = 0.3, rng.normal(size=(5, 8)), rng.normal(size=(3, 8))
    ways = [rng.normal(size=np.shape(each)) for each in point]

    def loss(beta, patterns, cues):
        memory = networks.softmax(patterns, beta, similarity=similarity)
        options = {"temperature": temperature, "key": jax.random.key(0), "record": patterns}
        found = networks.recall(memory, cues, max_steps=steps, **options)
        return jax.numpy.sin(found.states).sum() + found.overlap[:, 1].sum()

    with computing_in(np.float64):
        moved = ([a + h * w for a, w in zip(point, ways, strict=True)] for h in (1e-4, -1e-4))
        wanted = float(np.subtract(*(loss(*each) for each in moved))) / 2e-4
    slopes = jax.grad(loss, (0, 1, 2))(*point)
    assert sum(map(np.vdot, slopes, ways)) == pytest.approx(wanted, 2e-3)
