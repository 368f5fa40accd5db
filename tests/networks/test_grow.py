import itertools
from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal
from sklearn.datasets import load_breast_cancer

import jaxcap
from jaxcap import Status, rules, tasks
from jaxcap.networks import grow
from jaxcap.networks.grown import ALGORITHMS
from tests.helpers import CLASSIFIERS

WITH_BIAS = [name for name in CLASSIFIERS if name != "gibbs"]

every_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS)

BITS = tasks.parity(6).x
RANDOM = np.random.default_rng(0).choice([-1, 1], len(BITS))
TURNS = np.arange(97)
ARM = (
    6.5 * (104 - TURNS) / 104 * np.array([np.sin(TURNS * np.pi / 16), np.cos(TURNS * np.pi / 16)])
).T
CANCER = load_breast_cancer()
DATA = {
    "parity-8": (tasks.parity(8).x, tasks.parity(8).y),
    "random": (BITS, RANDOM),
    "spirals": (np.vstack([ARM, -ARM]), np.repeat([1, -1], 97)),
    "cancer": (CANCER.data, 2 * CANCER.target - 1),
}


@every_algorithm
@pytest.mark.parametrize("name", DATA)
@pytest.mark.slow
def test_reaches_zero_errors_also_under_jit_in_float32(name, algorithm):
    x, y = DATA[name]
    network = grow(x, y, algorithm=algorithm)
    assert (network.status, network.training_error) == (Status.OK, 0)
    assert_array_equal(network.predict(x), y)
    assert_array_equal(jax.jit(lambda network, x: network.predict(x))(network, x), y)


@pytest.mark.parametrize(
    ("rule", "algorithm"),
    list(zip(WITH_BIAS, itertools.cycle(["upstart", "offset", "sequential", "target_switch"]))),
)
@pytest.mark.slow
def test_any_built_in_rule_will_do(rule, algorithm):
    network = grow(BITS[:24], RANDOM[:24], algorithm=algorithm, rule=rule)
    assert_array_equal(network.predict(BITS[:24]), RANDOM[:24])


@every_algorithm
def test_the_fallback_alone_suffices_even_for_near_twins(algorithm):
    def useless(x, y, mask=None, key=None, fit_bias=False):
        return jaxcap.Fit(0 * x[0])

    x = np.array([[0, 5], [1, 5], [1 + 1e-13, 5], [2, 6], [3, 5], [3, 5]])
    y = [-1, 1, -1, 1, -1, -1]
    assert_array_equal(grow(x, y, algorithm=algorithm, rule=useless).predict(x), y)


@settings(max_examples=15)
@given(arrays(bool, 64), st.sampled_from(list(ALGORITHMS)))
@pytest.mark.slow
def test_any_boolean_function(labels, algorithm):
    assert_array_equal(grow(BITS, labels, algorithm=algorithm).predict(BITS) > 0, labels)


@every_algorithm
def test_a_separable_set_needs_one_cut(algorithm):
    network = grow(BITS, BITS.sum(axis=1) > 2, algorithm=algorithm)
    assert network.n_units == 1


@every_algorithm
@pytest.mark.slow
def test_growth_does_not_compile_per_unit(algorithm):
    traces = []

    def counted(x, y, mask=None, key=None, fit_bias=False):
        traces.append(1)
        return rules.hebb(x, y, mask, key, fit_bias)

    assert grow(BITS, RANDOM, algorithm=algorithm, rule=counted).n_units > 6
    assert len(traces) <= (4 if algorithm == "cascade" else 1)


@every_algorithm
@pytest.mark.slow
def test_a_cap_returns_the_best_network_so_far(algorithm):
    networks = [grow(BITS, RANDOM, algorithm=algorithm, max_units=cap) for cap in (1, 3)]
    for cap, network in zip((1, 3), networks, strict=True):
        assert network.status == Status.MAX_STEPS
        assert network.n_units <= cap
        assert np.mean(network.predict(BITS) != RANDOM) == network.training_error
    assert networks[1].training_error <= networks[0].training_error < 0.5


@pytest.mark.slow
def test_saves_loads_and_takes_data_frames():
    labels = np.where(RANDOM > 0, "yes", "no")
    network = grow(
        pd.DataFrame(BITS), labels, algorithm="cascade", rule=partial(rules.pseudo_inverse, ridge=1)
    )
    network.save("network.npz")
    loaded, fresh = jaxcap.load("network.npz"), np.random.default_rng(1).random((200, 6))
    assert repr(loaded) == repr(network)
    assert_array_equal(loaded.predict(fresh), network.predict(fresh))
    assert_array_equal(loaded.predict(pd.DataFrame(BITS)), labels)
    with pytest.raises(ValueError, match="x has 2 columns, but the network was grown on 6"):
        loaded.predict(BITS[:, :2])


def test_contradictory_rows_are_refused_by_number():
    with pytest.raises(ValueError, match="rows 1 and 3 are equal but have different labels"):
        grow([[5], [0.0], [2], [-0.0]], [0, 1, 1, 0])
