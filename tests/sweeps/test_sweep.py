import dataclasses
import itertools
import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxcap
from jaxcap import Status, rules, theory
from jaxcap.engine import runner
from tests.helpers import assert_mean, compilations

FINGERPRINT = {
    "sum": lambda fit, x, y, mask: (mask * y) @ x @ jnp.arange(x.shape[1], dtype=x.dtype)
}


def counted_rule():
    traces = []

    def rule(x, y, mask=None, key=None, fit_bias=False, scale=1.0):
        traces.append(1)
        return jaxcap.Fit(scale * y @ x)

    return rule, traces


def test_loads_are_rounded_reported_and_kept_in_order():
    count = {"p": lambda fit, x, y, mask: mask.sum()}
    result = jaxcap.sweep("hebb", n=100, alphas=[1.1, 0.29, 0.504, 1.1], trials=2, measures=count)
    assert_array_equal(result["p"][0, :, 0], [110, 29, 50, 110])
    assert_array_equal(result.alphas, [1.1, 0.29, 0.5, 1.1])


@pytest.mark.parametrize("task", ["random", jaxcap.tasks.teacher(inputs="gaussian", noise=0.1)])
@pytest.mark.slow
def test_patterns_depend_only_on_seed_trial_n_and_task(task, monkeypatch):
    def patterns(rules="hebb", alphas=(1,), trials=5, **options):
        result = jaxcap.sweep(
            rules, n=40, alphas=alphas, trials=trials, task=task, measures=FINGERPRINT, **options
        )
        return result["sum"][-1, list(alphas).index(1), :5]

    expected = patterns()
    assert len(set(expected)) == 5
    assert_array_equal(patterns(trials=300), expected)
    other = patterns([counted_rule()[0], "hebb"], alphas=(0.5, 1, 3), dtype="float32")
    assert_allclose(other, expected, rtol=1e-4)
    assert not np.any(patterns(seed=2**32) == expected)
    monkeypatch.setattr(runner, "_CPU_SECONDS", 0)
    assert_array_equal(patterns(), expected)


def test_other_seeds_trials_task_parameters_and_orders_do_not_compile():
    rule, _ = counted_rule()
    for each in (rule, "hebb"):
        jaxcap.sweep(each, n=10, alphas=[1, 2, 3], trials=3)
    biased = jaxcap.tasks.random(input_mean=0.5)
    with compilations() as compiled:
        jaxcap.sweep(["hebb", rule], n=10, alphas=[3, 1, 2, 1], trials=200, seed=1, task=biased)
    assert compiled == []


def test_values_of_one_option_share_their_code():
    rule, traces = counted_rule()
    variants = [partial(rule, scale=jnp.array(scale)) for scale in (1.0, -1.0)]
    result = jaxcap.sweep([variants[0], "hebb", variants[1]], n=11, alphas=[1], trials=3)
    assert len(traces) == 1
    assert result.rules == ("rule(scale=1.0)", "hebb", "rule(scale=-1.0)")
    errors = result["training_error"]
    assert_array_equal(errors[0], errors[1])
    assert_allclose(errors[2], 1 - errors[0])


def test_a_users_callable_object_is_a_rule():
    @dataclasses.dataclass
    class Hebb:
        def __call__(self, x, y, mask=None, key=None):
            return jaxcap.Fit(y @ x)

    result = jaxcap.sweep([Hebb(), "hebb"], n=10, alphas=[1, 2], trials=3)
    assert result.rules == ("Hebb", "hebb")
    assert_allclose(*result["min_stability"])


@pytest.mark.slow
def test_make_sweep_is_the_pure_core_of_sweep():
    arguments = {"n": 20, "alphas": [0.5, 2], "trials": 6, "task": "teacher", "dtype": "float32"}
    result = jaxcap.sweep("pseudo_inverse", seed=7, **arguments)
    arrays = jax.jit(jaxcap.make_sweep("pseudo_inverse", **arguments))(jax.random.key(7))
    assert set(arrays) == set(result.arrays)
    for name, values in arrays.items():
        assert_allclose(values, result[name], atol=1e-5)
    with pytest.raises(ValueError, match="jax_enable_x64"):
        jaxcap.make_sweep("hebb", alphas=1, dtype="float64")(jax.random.key(0))


@pytest.mark.parametrize("nested", [True, False])
def test_loads_keep_their_distribution_and_are_correlated_only_when_nested(nested):
    result = jaxcap.sweep("hebb", n=201, alphas=[2, 2.01], trials=300, nested=nested)
    first, second = result["training_error"][0]
    assert_mean(first, theory.training_error("hebb", 2), expected_error=0.1 / 201)
    correlation = np.corrcoef(first, second)[0, 1]
    assert correlation > 0.7 if nested else abs(correlation) < 4 / np.sqrt(300)


def test_failures_are_counted_in_one_warning():
    def broken(x, y, mask=None, key=None):
        return jaxcap.Fit(jnp.full(x.shape[1], jnp.nan))

    with pytest.warns(RuntimeWarning, match="broken: 6 of 6 NON_FINITE") as caught:
        result = jaxcap.sweep([broken, "hebb"], n=10, alphas=[1, 2], trials=3)
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert np.all(result["status"][0] == Status.NON_FINITE)
    assert np.isnan(result["training_error"][0]).all()
    assert "NON_FINITE" in repr(result)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"alphas": []}, "alphas is empty"),
        ({"alphas": [1, -2]}, "alphas must be a positive.* -2"),
        ({"alphas": [np.nan]}, "alphas must be a positive"),
        ({"alphas": [0.01]}, "rounds to no patterns at n = 10"),
        ({"alphas": [1e9]}, "one trial needs about .* GiB"),
        ({"n": 10**6}, "one trial needs about .* GiB"),
        ({"trials": 10**9}, "the results need about .* GiB"),
        ({"trials": 0}, "trials must be a whole number"),
        ({"n": 2.5}, "n must be a whole number"),
        ({"seed": -1}, "seed must be a whole number"),
        ({"rules": "heb"}, "unknown rule 'heb'; choose from .*inverse_hebb"),
        ({"rules": []}, "rules is empty"),
        ({"rules": ["hebb", "hebb"]}, "2 rules are called 'hebb'"),
        ({"rules": lambda x, y: None}, r"must have the form rule\(x, y, mask"),
        ({"task": jaxcap.tasks.teacher}, r"made first, as in tasks\.teacher"),
        ({"task": np.ones((3, 2))}, r"use tasks\.from_data"),
        ({"rules": lambda x, y, mask, key: np.linalg.pinv(x) @ y}, r"use jax\.numpy"),
        ({"rules": lambda x, y, mask, key: y @ x}, "must return a jaxcap.Fit"),
        ({"rules": lambda x, y, mask, key: jaxcap.Fit(x)}, r"weights of shape \(10,\)"),
        ({"rules": partial(rules.pseudo_inverse, ridge=-1)}, "ridge must be"),
        ({"task": "teach"}, "unknown task 'teach'; choose from random, teacher"),
        ({"dtype": "int32"}, "unknown dtype"),
        ({"measures": {"stored": len}}, "'stored' is built in"),
        ({"measures": {"w": lambda fit, *_: {"a": fit.bias}}}, "'w' must return a number or an"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jaxcap.sweep(**{"rules": "hebb", "n": 10, "alphas": [1], "trials": 2} | arguments)


@pytest.mark.slow
def test_import_and_sweep_leave_the_process_alone():
    script = """
import sys, jax
before = dict(jax.config.values)
import jaxcap
assert "matplotlib" not in sys.modules
jax.config.update("jax_num_cpu_devices", 2)  # raises once a back end has started
assert jaxcap.sweep("hebb", n=5, alphas=[1], trials=2)["min_stability"].dtype == "float64"
assert {k for k, v in before.items() if jax.config.values[k] != v} == {"jax_num_cpu_devices"}
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
def test_functions_that_read_an_outer_value_see_it_change():
    options, shift = {"sharpness": 1.0}, 0

    def rule(x, y, mask=None, key=None):
        return jaxcap.Fit(y @ x, bias=shift)

    def potential(gamma):
        return jnp.exp(-options["sharpness"] * gamma)

    measures = {"bias": lambda fit, *_: fit.bias}
    for shift in (1, 2):
        assert np.all(
            jaxcap.sweep(rule, n=3, alphas=[1], trials=1, measures=measures)["bias"] == shift
        )
    measures = {"sharpness": lambda *_: options["sharpness"]}
    for options["sharpness"] in (1.0, 3.0):
        own = jaxcap.sweep("hebb", n=3, alphas=[1], trials=1, measures=measures)["sharpness"]
        expected = theory.predict(jaxcap.objectives.exponential(own.item()), 0.5).mean_stability
        assert own == options["sharpness"]
        assert theory.predict(potential, 0.5).mean_stability == pytest.approx(expected)


@pytest.mark.slow
def test_a_small_teachers_error_is_that_over_all_inputs():
    result = jaxcap.sweep("max_stability", n=5, alphas=[1, 30], trials=3, task="teacher")
    corners = np.array(list(itertools.product([-1, 1], repeat=5)))
    for place, alpha in enumerate(result.alphas):
        found = result.replay(2, alpha=alpha)
        expected = np.mean(found.fit.predict(corners) != np.sign(corners @ found.teacher))
        assert result["generalization_error"][0, place, 2] == expected
    assert expected == 0


@pytest.mark.slow
def test_the_rows_of_larger_loads_are_nan_and_inseparable_sets_are_counted():
    measures = {"g": jaxcap.stabilities}
    result = jaxcap.sweep("max_stability", n=5, alphas=[1, 8], trials=3, measures=measures)
    assert np.isnan(result["g"][0, 0, :, 5:]).all()
    assert_allclose(np.nanmin(result["g"], axis=-1), result["min_stability"])
    assert "of 6 NOT_SEPARABLE" in repr(result)
