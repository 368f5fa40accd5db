import io
from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits

import jaxcap
from jaxcap import Status, networks, rules
from jaxcap.networks import RecallStatus, recall, store
from tests.helpers import direction, gaussian_set, plain

pytestmark = pytest.mark.usefixtures("x64")

N = 20
Z = np.sign(gaussian_set(0, 30, N)[0])


def off_diagonal(matrix):
    return matrix - np.diag(np.diag(matrix))


@pytest.mark.parametrize("p", [8, 30])
@pytest.mark.parametrize("name", ["hebb", "inverse_hebb", "feature_matrix"])
@pytest.mark.slow
def test_eq_4_gives_the_single_unit_rule_back(name, p):
    couplings, rule = store(Z[:p], name), getattr(rules, name)
    assert not np.diag(couplings).any()
    weights = rule(Z[:p, 1:], Z[:p, 0]).weights
    assert_allclose(direction(couplings[0, 1:]), direction(weights), atol=1e-9)
    assert_allclose(couplings, couplings.T, atol=1e-9)


@pytest.mark.slow
def test_matrix_forms_equal_the_node_by_node_route():
    # Without its diagonal, the projector's mean field along the patterns is 1 − P/N.
    assert_allclose(store(Z[:8]) / 0.6, store(Z[:8], plain(rules.feature_matrix)), atol=1e-12)
    assert_allclose(store(Z[:8]), off_diagonal(np.linalg.pinv(Z[:8]) @ Z[:8]), atol=1e-12)
    twins = np.column_stack([Z, -Z[:, 3]])  # C is singular
    assert_allclose(
        store(twins, "inverse_hebb"), store(twins, plain(rules.inverse_hebb)), atol=1e-9
    )


@pytest.mark.slow
def test_any_rule_gives_each_node_its_own_stabilities():
    gamma = networks.stabilities(store(Z[:8] > 0, "max_stability"), Z[:8])
    x, y = np.delete(Z[:8], 5, axis=1), Z[:8, 5]
    assert_allclose(gamma[:, 5], jaxcap.stabilities(rules.max_stability(x, y), x, y))
    assert np.all(gamma.min(axis=0) >= networks.stabilities(store(Z[:8]), Z[:8]).min(axis=0) - 1e-9)
    with pytest.warns(RuntimeWarning, match="of 20 nodes.* MAX_STEPS"):
        store(Z[:8], partial(rules.perceptron, max_passes=0))


def test_sanger_learns_the_feature_matrix_and_oja_its_first_feature():
    learned = networks.sanger(Z[:8])
    assert learned.status == Status.OK
    assert_allclose(learned.couplings, store(Z[:8]), atol=1e-7)
    first = networks.sanger(Z, 1).features[0]
    assert abs(first @ direction(np.linalg.svd(Z)[2][0])) == pytest.approx(1)
    assert networks.sanger(Z, 1, rate=100).status == Status.DIVERGED


@pytest.mark.parametrize("dynamics", ["synchronous", "asynchronous"])
def test_recall_is_the_literal_loop(dynamics):
    couplings, key = np.asarray(store(Z[:4], "hebb")), jax.random.key(1)
    states = Z[4:].copy()
    groups = (
        [slice(None)] if dynamics == "synchronous" else np.asarray(jax.random.permutation(key, N))
    )
    for nodes in groups:
        fields = states @ np.round(N * couplings[nodes].T)
        states[:, nodes] = np.where(fields == 0, states[:, nodes], np.sign(fields))
    assert_array_equal(
        recall(couplings, Z[4:], dynamics=dynamics, max_steps=1, key=key).states, states
    )


def test_fixed_points_cycles_and_the_cap_are_told_apart():
    ring, cues = np.roll(np.eye(5), 1, axis=1), [[1, 1, 1, 1, 1], [1, 0, 0, 0, 0]]
    ends = recall(ring, cues, dynamics="synchronous")
    assert list(ends.status) == [RecallStatus.FIXED_POINT, RecallStatus.CYCLE]
    assert ends.steps[0] == 0
    assert (
        recall(ring, cues[1], dynamics="synchronous", max_steps=3).status == RecallStatus.MAX_STEPS
    )
    assert recall([[0, 1], [-1, 0]], [1, 1]).status == RecallStatus.CYCLE
    assert recall([[0, 1], [1, 0]], [1, -1]).status == RecallStatus.FIXED_POINT


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("p", [2, 6])
@pytest.mark.slow
def test_a_zero_field_keeps_the_state(p, dtype):
    patterns = Z[:p].astype(dtype)
    patterns[1] = patterns[0]
    patterns[1, 7] *= -1
    assert not np.any(store(patterns)[7])
    for couplings in (store(patterns), off_diagonal(np.linalg.pinv(patterns) @ patterns)):
        assert_array_equal(recall(couplings, patterns).states, patterns)


def test_the_feature_matrix_holds_digits_where_hebb_does_not():
    digits = load_digits().data[:10] > 7
    held = [
        np.all((recall(store(digits, r), digits).states > 0) == digits, axis=1)
        for r in ("feature_matrix", "hebb")
    ]
    assert held[0].all()
    assert not held[1].any()


@pytest.mark.slow
def test_hebb_fails_near_its_capacity():
    result = networks.basins(
        ["hebb", "feature_matrix"], n=400, alphas=[0.1, 0.22], noise=[0, 0.1, 0.5], trials=4
    )
    hebb, feature = result.recalled.mean(axis=-1)
    assert hebb[0, 0] > 0.9
    assert hebb[1, 0] < 0.25
    assert np.all(feature[:, :2] == 1)
    assert np.all(feature[:, 2] < 0.25)
    result.save("basins.npz")
    loaded = jaxcap.load("basins.npz")
    assert_array_equal(loaded.overlap, result.overlap)
    np.ravel(loaded.plot())[0].figure.savefig(io.BytesIO())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: store([[0, 1, 2]]), "patterns must hold two values"),
        (lambda: store(Z, "hyper_ridge"), "nodes are perceptrons"),
        (lambda: store(Z, partial(rules.hebb, fit_bias=True)), "no thresholds"),
        (lambda: recall(Z, Z), "couplings must be a square matrix"),
        (lambda: recall(np.eye(3), Z), "20 columns, but the network has 3 nodes"),
        (lambda: recall(np.eye(N), Z, dynamics="glauber"), "choose from asynchronous"),
        (lambda: networks.basins("hebb", alphas=[1], noise=[2]), "noise must be a probability"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
