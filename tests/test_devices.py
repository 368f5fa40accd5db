"""The manual's table of where each call runs. The accelerator is only imitated."""

import inspect
import re
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxcap
from jaxcap import decoding, estimators, manifolds, networks, objectives, online, rules, theory
from jaxcap.compiling.programs import Compiled
from jaxcap.core.precision import standard_arithmetic

RNG = np.random.default_rng(0)
X, STATES = RNG.normal(size=(24, 4)), RNG.choice([-1.0, 1.0], (3, 16))
Y, GROUPS = X[:, 0] * X[:, 1] > 0, np.arange(24) % 4
CLOUDS = RNG.normal(size=(4, 12))[GROUPS] + 0.3 * RNG.normal(size=(24, 12))
SMALL = {"n": 8, "alphas": [0.25, 2], "trials": 3}

CALLS = {
    "rules": lambda: rules.max_stability(X, X[:, 0] > 0).weights,
    "sweep": lambda: jaxcap.sweep("inverse_hebb", **SMALL)["min_stability"],
    "make_sweep": lambda: jaxcap.make_sweep("hebb", **SMALL)(None)["min_stability"],
    "reproduce": lambda: jaxcap.reproduce("coombes-3", n=10, trials=2).arrays["training_error"],
    "capacity_curve": lambda: [
        jaxcap.capacity_curve(**SMALL, **options).verdicts
        for options in ({}, {"unit": "hyper_ridge"})
    ],
    "capacity_scaling": lambda: jaxcap.capacity_scaling([4, 6], trials=3)["largest_load"],
    "separability": lambda: [
        jaxcap.separability(X, Y, **options).verdict
        for options in ({}, {"weights": "binary"}, {"unit": "hyper_ridge"})
    ],
    "count_dichotomies": lambda: jaxcap.count_dichotomies(X[:7, :2]),
    "count_solutions": lambda: jaxcap.count_solutions(STATES, [1, -1, 1]),
    "estimators": lambda: estimators.RuleClassifier("hebb").fit(X, Y).coef_,
    "networks.store": lambda: networks.store(STATES, "max_stability"),
    "networks.stabilities": lambda: networks.stabilities(STATES.T @ STATES, STATES),
    "networks.recall": lambda: networks.recall(STATES.T @ STATES, STATES[0] * STATES[1]).states,
    "networks.basins": lambda: networks.basins("hebb", **SMALL).overlap,
    "networks.phase_diagram": lambda: networks.phase_diagram(
        "hebb", **SMALL, temperatures=[0, 0.5], sweeps=4
    )["overlap"],
    "networks.grow": lambda: networks.grow(X, Y).predict(X),
    "networks.sanger": lambda: networks.sanger(X * np.arange(1, 5), 2).couplings,
    "manifolds.capacity": lambda: manifolds.capacity(CLOUDS, GROUPS, draws=4)["dimensions"],
    "manifolds.critical_dimension": lambda: manifolds.critical_dimension(CLOUDS, GROUPS, draws=4),
    "manifolds.geometry": lambda: manifolds.geometry(CLOUDS, GROUPS, draws=4)["distance"],
    "online.simulate": lambda: online.simulate(online.oja(), **SMALL)["error"],
    "online.predict": lambda: online.predict(online.perceptron(), [1, 5]).error,
    "theory.predict": lambda: theory.predict(objectives.exponential(), 0.5).mean_stability,
}
# These compile nothing in a plain call, or are made of the calls above.
OTHERS = {
    *(
        "stabilities",
        "training_error",
        "load",
        "learning_curve",
        "reproduce_all",
        "networks.dense",
        "networks.from_function",
        "networks.softmax",
    ),
    *("manifolds.compare", "manifolds.few_shot", "manifolds.plot_layers"),
    *("decoding.decode", "decoding.classify", "decoding.abstraction"),
    *("online.committee", "online.oja", "online.perceptron"),
}


def places():
    page = (Path(__file__).parents[1] / "docs/running.md").read_text()
    rows = re.findall(r"^\| (`.*`) \| (device|host) \|", page, re.M)
    return {name: place for names, place in rows for name in re.findall("`(.*?)`", names)}


def test_the_table_has_every_call():
    assert set(CALLS) <= set(places()) <= set(CALLS) | OTHERS
    for module in (jaxcap, decoding, manifolds, networks, online):
        prefix = f"{module.__name__}."[len("jaxcap.") :]
        functions = [name for name in module.__all__ if inspect.isfunction(getattr(module, name))]
        assert {prefix + name for name in functions} <= set(CALLS) | OTHERS


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.filterwarnings("ignore:.*upper bound", "ignore:.*RANK_DEFICIENT")
@pytest.mark.slow
def test_it_lowers_for_accelerators_and_their_route_gives_the_cpus_answer(
    name, imitate, monkeypatch
):
    on_cpu, prepare, platforms = CALLS[name](), Compiled.prepare, {}

    def lowering(self, leaves):
        function, static, structure, _, where, *_ = self._description

        def program(leaves):
            return standard_arithmetic(function)(*structure.unflatten(leaves), **dict(static))

        if self not in platforms and not where.is_cpu:
            traced = jax.jit(program).trace(leaves)
            for platform in ("cuda", "tpu"):
                text = traced.lower(lowering_platforms=(platform,)).as_text()
                assert "lapack" not in text
                assert "callback" not in text
        platforms[self] = where.platform
        prepare(self, leaves)

    imitate("gpu")
    monkeypatch.setattr(Compiled, "prepare", lowering)
    found = CALLS[name]()
    assert platforms
    assert ("gpu" in platforms.values()) == (places()[name] == "device")
    if name == "separability":
        assert found == on_cpu
    else:
        np.testing.assert_allclose(found, on_cpu, 1e-5, 1e-7)


@pytest.mark.slow
def test_online_learning_keeps_float64_beside_a_tpu(imitate):
    """In float32, 1 − λ/N rounds to 1."""
    imitate("tpu")
    options = {"rate": 0.0, "weight_decay": 0.002, "start": online.Overlaps(1.0, 0.0)}
    model, wanted = online.perceptron("hebb"), np.exp(-2 * 0.002)
    simulated = online.simulate(model, n=10**5, alphas=[1], trials=1, **options)
    assert simulated["Q"].item() == pytest.approx(wanted, 1e-9)
    assert online.predict(model, [1], **options).Q.item() == pytest.approx(wanted, 1e-9)
