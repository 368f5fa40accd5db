"""Each fast path against its plain rule, and the accelerators' route against the CPU's."""

import dataclasses
import re
from functools import partial

import jax
import jax.export
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxcap
from jaxcap import Status, rules
from jaxcap.core.rule import DEFINITIONS
from jaxcap.engine import devices, plan, program
from jaxcap.engine.sweep import quiet_sweep
from tests.helpers import plain

FAST = [name for name in rules.__all__ if DEFINITIONS[getattr(rules, name)].fast_path]
# One number that depends on every weight, and on their scale.
PROBE = {"probe": lambda fit, x, y, mask: fit.weights @ np.cos(np.arange(x.shape[1])) + fit.bias}
ALPHAS = [0.5, 0.9, 1, 1.1, 1.2, 2, 2.5, 4.3]


def compare(rule, n, alphas, task, trials=4):
    result = quiet_sweep(
        {"fast": rule, "plain": plain(rule)}, n, alphas, trials, task, seed=0, measures=PROBE
    )
    assert_array_equal(*result["status"])
    assert_allclose(*result["probe"], rtol=1e-6, atol=1e-7)
    return result


@pytest.mark.parametrize("fit_bias", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", FAST)
def test_fast_path_equals_the_plain_rule(name, fit_bias):
    task = jaxcap.tasks.teacher(inputs="gaussian", input_mean=0.2 * fit_bias)
    compare(partial(getattr(rules, name), fit_bias=fit_bias), 10, ALPHAS, task)


@pytest.mark.parametrize("name", ["pseudo_inverse", "inverse_hebb", "feature_matrix"])
def test_singular_sets_fall_back_on_the_plain_rule(name):
    result = compare(getattr(rules, name), 4, np.arange(1, 13) / 4, "random", trials=100)
    assert np.any(result["status"] == Status.RANK_DEFICIENT)


@pytest.mark.parametrize(
    "options", [{"initial": np.zeros(10), "max_passes": 3, "fit_bias": True}, {"kappa": 0.3}]
)
def test_the_blocked_perceptron_makes_the_same_updates(options):
    """From zero weights, ±1 patterns give fields of exactly 0, which count as errors."""
    assert_array_equal(
        *compare(partial(rules.perceptron, **options), 10, ALPHAS, "random")["steps"]
    )


def test_large_singular_sets_are_redone_after_the_lean_program():
    task = jaxcap.tasks.random(inputs="sparse", input_mean=0.04)
    statuses = compare(rules.pseudo_inverse, 50, [0.2, 1, 2], task, trials=8)["status"]
    assert set(np.unique(statuses)) == {Status.OK, Status.RANK_DEFICIENT}


def test_ridge_keeps_the_fast_path():
    rule = partial(rules.pseudo_inverse, ridge=0.3)
    compare(rule, 10, ALPHAS, "random")
    lean = plan.make_plan({"": rule}, 10, ALPHAS, "random", True, np.dtype("float32"), None)
    lean = dataclasses.replace(lean, redo=False)
    traced = jax.make_jaxpr(lambda: program.run_trial(lean, jax.random.key(0), 0, False))()
    assert "cholesky" in str(traced)
    assert "svd" not in str(traced)


@pytest.mark.parametrize("options", [{"rate": 2.0, "sharpness": 0.1}, {"max_steps": 30}])
@pytest.mark.slow
def test_the_shortcut_does_not_hide_what_eq_6_does(options):
    result = compare(partial(rules.stabilized_inverse_hebb, **options), 20, [0.3, 0.8], "random")
    assert np.all(result["status"] == (Status.DIVERGED if "rate" in options else Status.MAX_STEPS))


@pytest.mark.parametrize("nested", [True, False])
@pytest.mark.slow
def test_the_vmapped_route_equals_the_mapped_one(nested, monkeypatch):
    chosen = {name: name for name in (FAST if nested else ["inverse_hebb"])}
    chosen["own"] = plain(rules.hebb)
    run = partial(quiet_sweep, chosen, 10, ALPHAS, 3, "teacher", 0, nested, None, PROBE)
    mapped = run()
    monkeypatch.setattr(devices, "on_accelerator", lambda: True)
    vmapped = run()
    assert_array_equal(vmapped["status"], mapped["status"])
    for measure in ("probe", "min_stability", "generalization_error"):
        assert_allclose(vmapped[measure], mapped[measure], rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_exports_with_full_precision_products(platform):
    run = jaxcap.make_sweep(rules.__all__, n=8, alphas=[0.5, 1, 2], trials=3, task="teacher")
    text = jax.export.export(jax.jit(run), platforms=[platform])(jax.random.key(0)).mlir_module()
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert len(products) > 50
    assert [line for line in products if "precision = [HIGHEST, HIGHEST]" not in line] == []
    assert "f64" not in text
