"""Each fast path against its plain rule, and the accelerators' route against the CPU's."""

import dataclasses
import re
from functools import partial
from types import SimpleNamespace

import jax
import jax.export
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxcap
from jaxcap import Status, rules
from jaxcap.core.precision import computing_in
from jaxcap.experiments.experiment import with_retry
from jaxcap.numerics import blocks
from jaxcap.rules._rule import DEFINITIONS, LEFT_OUT
from jaxcap.sweeps import design
from jaxcap.sweeps import sweep as sweeping
from jaxcap.sweeps.design import Design
from jaxcap.sweeps.sweep import run_sweep
from tests.helpers import CLASSIFIERS, compilations, plain, slow_unless

FAST = [name for name in CLASSIFIERS if DEFINITIONS[getattr(rules, name)].facts.all_loads]
FAST.remove("gibbs")  # its chains amplify rounding, so its sweeps are tested by their statistics
# One number that depends on every weight, and on their scale.
PROBE = {"probe": lambda fit, x, y, mask: fit.weights @ np.cos(np.arange(x.shape[1])) + fit.bias}
ALPHAS = [0.5, 0.9, 1, 1.1, 1.2, 2, 2.5, 4.3]
# Enough loads for those that have ended to be dropped in stages, and caps that cut a block short.
MANY_ALPHAS = np.arange(1, 21) * 0.15
CAPPED = {
    "perceptron": partial(rules.perceptron, max_passes=60),
    "adatron": partial(rules.adatron, max_passes=203),
    "minover": partial(rules.minover, tolerance=0.05, max_steps=1020),
    "pocket": partial(rules.pocket, max_steps=110),
}
DIFFERENTIABLE = [
    *("hebb", "pseudo_inverse", "inverse_hebb", "feature_matrix", "max_stability"),
    *("stabilize", "stabilized_inverse_hebb", "minimize"),
]


def quiet_sweep(chosen, n, alphas, task, trials, **more):
    return run_sweep(Design.of(chosen, task, n=n, alphas=alphas, **more), trials)


def probed(chosen, n, alphas, task, trials=4, nested=True, dtype=None):
    return quiet_sweep(chosen, n, alphas, task, trials, nested=nested, measures=PROBE, dtype=dtype)


@pytest.fixture
def without_the_plain_rule(monkeypatch):
    """Fits that a fast path cannot vouch for then keep the status LEFT_OUT."""

    def lean(trial, plan, seed, *_):
        program = with_retry(trial, plan, seed, 100, np.dtype(float))
        return dataclasses.replace(program, retry=None)

    monkeypatch.setattr(sweeping, "with_retry", lean)


def compare(rule, n, alphas, task, trials=4):
    result = probed({"fast": rule, "plain": plain(rule)}, n, alphas, task, trials)
    assert_array_equal(*result["status"])
    assert_allclose(*result["probe"], rtol=1e-6, atol=1e-7)
    return result


@pytest.mark.parametrize("fit_bias", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", slow_unless(FAST, ["inverse_hebb"]))
@pytest.mark.filterwarnings("ignore:.* ended as MAX_STEPS")
def test_a_plain_sweep_equals_the_plain_rule_on_its_patterns(name, fit_bias):
    """With no measure or rule of one's own, so that its shapes are rounded as a user's are."""
    task, trials = jaxcap.tasks.teacher(inputs="gaussian", input_mean=0.2 * fit_bias), 3
    rule = partial(getattr(rules, name), fit_bias=fit_bias)
    result = quiet_sweep(rule, 10, ALPHAS, task, trials)
    with computing_in(np.float64):
        for trial in range(trials):
            pattern_key, key = jax.random.split(jax.random.fold_in(jax.random.key(0), trial))
            x, y, _ = map(np.asarray, task.sample(pattern_key, 10, 43))
            for load, alpha in enumerate(ALPHAS):
                mask = np.arange(43) < round(10 * alpha)
                fit = jax.device_get(rule(x, y, mask, key))
                gamma = (y * (x @ fit.weights + fit.bias))[mask] / (
                    np.linalg.norm(fit.weights) or 1
                )
                assert result["status"][0, load, trial] == fit.status
                if len(set(y[mask])) == 1 and fit_bias:
                    continue  # any large threshold will do
                # Gaussians are drawn in float32, and two programs may round their last bit apart.
                assert_allclose(
                    result["min_stability"][0, load, trial], gamma.min(), rtol=1e-5, atol=1e-5
                )


@pytest.mark.parametrize("name", ["inverse_hebb", "feature_matrix", "pseudo_inverse"])
@pytest.mark.parametrize(
    "alphas", [[0.3], [1], [7.3], [0.2, 0.5, 0.6], [1.05, 1.1, 3.3, 3.4, 3.5, 9], [3, 0.5, 3, 1]]
)
@pytest.mark.usefixtures("without_the_plain_rule")
@pytest.mark.slow
def test_rounded_shapes_change_no_answer(name, alphas, monkeypatch):
    task = jaxcap.tasks.teacher(inputs="gaussian", noise=0.1)
    both = {str(bias): partial(getattr(rules, name), fit_bias=bias) for bias in (False, True)}
    rounded = quiet_sweep(both, 20, alphas, task, 3)
    monkeypatch.setattr(design, "_SHORT_TRIAL", 0)
    exact = quiet_sweep(both, 20, alphas, task, 3)
    assert np.all(rounded["status"] == Status.OK)
    for measure, values in exact.arrays.items():
        assert_allclose(rounded[measure], values, rtol=1e-7, atol=1e-9)


@pytest.mark.usefixtures("own_programs")
@pytest.mark.slow
def test_editing_the_loads_does_not_compile():
    rule = partial(rules.minimize, potential=jaxcap.objectives.logistic(), penalty=0.1)
    jaxcap.sweep(rule, n=20, alphas=np.linspace(0.5, 3, 6), trials=2)
    with compilations() as compiled:
        for count, top in [(5, 3), (9, 2.5), (16, 2.9)]:
            jaxcap.sweep(rule, n=20, alphas=np.linspace(0.1, top, count), trials=2)
    assert compiled == []


@pytest.mark.parametrize("name", ["pseudo_inverse", "inverse_hebb", "feature_matrix"])
@pytest.mark.slow
def test_singular_sets_fall_back_on_the_plain_rule(name):
    result = compare(getattr(rules, name), 4, np.arange(1, 13) / 4, "random", trials=100)
    assert np.any(result["status"] == Status.RANK_DEFICIENT)


@pytest.mark.parametrize(
    "options", [{"initial": np.zeros(10), "max_passes": 3, "fit_bias": True}, {"kappa": 0.3}]
)
@pytest.mark.slow
def test_the_blocked_perceptron_makes_the_same_updates(options):
    """From zero weights, ±1 patterns give fields of exactly 0, which count as errors."""
    assert_array_equal(
        *compare(partial(rules.perceptron, **options), 10, ALPHAS, "random")["steps"]
    )


@pytest.mark.parametrize("name", CAPPED)
@pytest.mark.slow
def test_blocks_and_stages_make_the_same_updates(name):
    steps = compare(CAPPED[name], 20, MANY_ALPHAS, "random")["steps"]
    assert_array_equal(*steps)
    assert steps[0, 0].max() < steps[0, -1].min()


@pytest.mark.parametrize("name", CAPPED)
@pytest.mark.slow
def test_so_do_the_accelerators_blocks(name, monkeypatch, imitate, own_programs):
    sweep = partial(probed, CAPPED[name], 20, MANY_ALPHAS, "random")
    expected = sweep()
    imitate("gpu")
    monkeypatch.setattr(blocks, "_ACCELERATOR_BLOCK", 6)  # a CPU compiles long chains slowly
    found = sweep()
    assert_array_equal(found["steps"], expected["steps"])
    assert_allclose(found["probe"], expected["probe"], rtol=1e-6, atol=1e-7)


@pytest.mark.slow
@pytest.mark.usefixtures("without_the_plain_rule")
def test_float32_feature_matrices_seldom_need_the_plain_rule_and_agree_with_float64():
    weights = {"weights": lambda fit, x, y, mask: fit.weights}
    asked = partial(quiet_sweep, "feature_matrix", 100, np.arange(1, 41) / 10, "random", 50)
    found = asked(measures=weights, dtype="float32")
    assert np.any(found["status"] == LEFT_OUT, axis=1).mean() < 0.15
    narrow, wide = found["weights"][0], asked(measures=weights, dtype="float64")
    is_ok = (found["status"][0] == Status.OK) & (wide["status"][0] == Status.OK)
    cosines = np.vecdot(narrow, wide["weights"][0]) / np.linalg.norm(narrow, axis=-1)
    assert (cosines / np.linalg.norm(wide["weights"][0], axis=-1))[is_ok].min() > 0.999


@pytest.mark.slow
def test_large_singular_sets_are_redone_after_the_lean_program():
    task = jaxcap.tasks.random(inputs="sparse", input_mean=0.04)
    statuses = compare(rules.pseudo_inverse, 50, [0.2, 1, 2], task, trials=8)["status"]
    assert set(np.unique(statuses)) == {Status.OK, Status.RANK_DEFICIENT}


@pytest.mark.slow
@pytest.mark.usefixtures("without_the_plain_rule")
def test_ridge_keeps_the_fast_path():
    compare(partial(rules.pseudo_inverse, ridge=0.3), 10, ALPHAS, "random")


@pytest.mark.parametrize("options", [{"rate": 2.0, "sharpness": 0.1}, {"max_steps": 30}])
@pytest.mark.slow
def test_the_shortcut_does_not_hide_what_eq_6_does(options):
    result = compare(partial(rules.stabilized_inverse_hebb, **options), 20, [0.3, 0.8], "random")
    assert np.all(result["status"] == (Status.DIVERGED if "rate" in options else Status.MAX_STEPS))


@pytest.mark.slow
@pytest.mark.usefixtures("without_the_plain_rule")
def test_a_late_divergence_needs_no_plain_rule():
    printed = partial(rules.stabilized_inverse_hebb, rate=2.0, sharpness=0.1)
    found = quiet_sweep(printed, 100, [0.95, 1], "random", 100, seed=1)
    assert np.all(found["status"] == Status.DIVERGED)
    assert found["steps"].max() > 16


@pytest.mark.parametrize("nested", [True, False])
@pytest.mark.slow
def test_the_vmapped_route_equals_the_mapped_one(nested, imitate, monkeypatch, own_programs):
    chosen = {name: name for name in (FAST if nested else ["inverse_hebb"])}
    chosen["own"] = plain(rules.hebb)
    sweep = partial(probed, chosen, 10, ALPHAS, "teacher", 3, nested)
    mapped = sweep()
    imitate("gpu")
    monkeypatch.setattr(blocks, "_ACCELERATOR_BLOCK", 6)
    rolled = SimpleNamespace(scan=lambda *arguments, unroll: jax.lax.scan(*arguments))
    monkeypatch.setattr(blocks, "lax", rolled)  # which compiles far sooner
    vmapped = sweep()
    assert_array_equal(vmapped["status"], mapped["status"])
    for measure in ("probe", "min_stability", "generalization_error"):
        assert_allclose(vmapped[measure], mapped[measure], rtol=1e-6, atol=1e-7)


def assert_standard_arithmetic(function, argument, platform):
    text = jax.export.export(jax.jit(function), platforms=[platform])(argument).mlir_module()
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert [line for line in products if "precision = [HIGHEST, HIGHEST]" not in line] == []
    assert "f64" not in text
    return len(products)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.slow
def test_exports_with_full_precision_products(platform):
    sweep = jaxcap.make_sweep(CLASSIFIERS, n=8, alphas=[0.5, 1, 2], trials=3, task="teacher")
    assert assert_standard_arithmetic(sweep, jax.random.key(0), platform) > 50


@pytest.mark.parametrize("shape", [(12, 5), (4, 300)], ids=["tall", "wide"])
@pytest.mark.parametrize("name", slow_unless(DIFFERENTIABLE, ["max_stability"]))
def test_gradients_export_with_full_precision_products(name, shape):
    y = np.resize([1, -1], shape[0])

    def least_stability(x):
        return jaxcap.stabilities(getattr(rules, name)(x, y, fit_bias=True), x, y).min()

    assert assert_standard_arithmetic(jax.grad(least_stability), np.ones(shape, "f4"), "cuda") > 3


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.slow
def test_a_sweeps_gradient_exports_with_full_precision_products(platform):
    def error(mean):
        task = jaxcap.tasks.random(inputs="gaussian", input_mean=mean)
        sweep = jaxcap.make_sweep(DIFFERENTIABLE, n=8, alphas=[0.5, 2], trials=3, task=task)
        return sweep(jax.random.key(0))["min_stability"].mean()

    assert assert_standard_arithmetic(jax.grad(error), np.float32(0.1), platform) > 200
