"""The memory limit, the number of programs kept, and settings that must not change answers."""

import gc
import tracemalloc
import weakref

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxcap
from jaxcap import networks
from jaxcap.compiling import programs
from jaxcap.core import fit
from jaxcap.core.precision import float_dtype
from jaxcap.engine import runner
from tests.helpers import gaussian_set

X, Y = gaussian_set(0, 60, 200)


def test_few_patterns_of_many_inputs_are_not_refused():
    assert jaxcap.sweep("hebb", n=12000, alphas=[0.01], trials=2)["stored"].all()


@pytest.mark.parametrize(
    "call",
    [
        lambda: jaxcap.rules.hebb(X, Y),
        lambda: jaxcap.sweep("hebb", n=50, alphas=[1], trials=2),
        lambda: jaxcap.make_sweep("hebb", n=50, alphas=[1], trials=2)(jax.random.key(0)),
        lambda: jaxcap.capacity_curve(n=200, trials=2),
        lambda: jaxcap.separability(X, Y),
        lambda: networks.store(X > 0),
        lambda: networks.recall(np.eye(200), X > 0),
        lambda: networks.sanger(X),
        lambda: networks.basins("hebb", n=200, alphas=[0.1]),
        lambda: networks.grow(X, Y, rule="hebb"),
    ],
)
@pytest.mark.slow
def test_each_entry_point_gives_the_need_the_limit_and_its_name(call, monkeypatch):
    monkeypatch.setenv("JAXCAP_MEMORY_GB", "0.00001")
    with pytest.raises(
        ValueError, match=r"about .* GiB, over the limit of 1e-05 .*JAXCAP_MEMORY_GB"
    ):
        call()


def test_the_compilers_plan_refuses_what_the_inputs_do_not_show(monkeypatch):
    monkeypatch.setenv("JAXCAP_MEMORY_GB", "8")
    with pytest.raises(ValueError, match=r"needs about \d\d+\.\d GiB"):
        networks.sanger(np.ones((10, 100_000), np.float32))


@pytest.mark.slow
def test_an_accelerator_takes_chunks_that_fit(monkeypatch, imitate):
    options = {"n": 30, "alphas": [0.1, 0.3], "trials": 16}
    expected, widths, call = networks.basins("hebb", **options), [], runner.Runner.__call__
    imitate("gpu")
    monkeypatch.setattr(runner.Runner, "__call__", lambda *a: widths.append(len(a[1])) or call(*a))
    monkeypatch.setenv("JAXCAP_MEMORY_GB", "0.004")
    assert_allclose(networks.basins("hebb", **options).overlap, expected.overlap)
    assert sum(widths) == 16
    assert max(widths) < 16


@pytest.mark.usefixtures("own_programs")
def test_old_programs_are_let_go():
    first = weakref.ref(programs.compiled(jax.lax.neg, np.zeros(0)))
    for size in range(1, programs.MOST_PROGRAMS + 1):
        programs.compiled(jax.lax.neg, np.zeros(size), optimise=False)
    gc.collect()
    assert first() is None


def test_the_old_layout_of_random_bits_changes_no_pattern():
    def patterns():
        sample = jaxcap.tasks.random().sample(jax.random.key(0), 40, 5)
        return sample.x, jaxcap.sweep("hebb", n=40, alphas=[1], trials=3)["min_stability"]

    expected = patterns()
    with jax.threefry_partitionable(False):
        for found, wanted in zip(patterns(), expected, strict=True):
            assert_array_equal(found, wanted)
        with pytest.raises(ValueError, match="jax_threefry_partitionable"):
            jax.jit(jaxcap.make_sweep("hebb", n=4, alphas=[1]))(jax.random.key(0))


def test_precision_follows_the_chosen_device_and_proofs_leave_a_tpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    assert float_dtype(None) == np.float32
    with jax.default_device(jax.devices("cpu")[0]):
        assert float_dtype(None) == np.float64
    assert jaxcap.separability(*gaussian_set(0, 30, 5)).verdict == "not_separable"
    assert jaxcap.capacity_curve(n=20, alphas=[1, 2, 4], trials=6).settings["dtype"] == "float64"
    assert jaxcap.count_dichotomies(gaussian_set(0, 4, 1)[0]) == 11


def test_a_status_of_the_users_own_counts_as_a_failure():
    statuses = np.array([0, 3, 4, 1, 42])
    assert fit.has_failed(statuses).tolist() == [False, False, False, True, True]
    assert "1 of 5 with the unknown status 42" in fit.count_failures({"own": statuses})


def test_formulas_keep_to_the_memory_limit(monkeypatch):
    monkeypatch.setenv("JAXCAP_MEMORY_GB", "1")
    sizes = np.arange(1.0, 1501)
    tracemalloc.start()
    curve = jaxcap.theory.ridge_curve(sizes, 1 / sizes, 1 / sizes**2, 0.1, 1)
    with pytest.raises(ValueError, match="few_shot needs"):
        jaxcap.manifolds.few_shot(np.arange(60_000.0).reshape(30_000, 2, 1))
    assert tracemalloc.get_traced_memory()[1] < 8 * len(sizes) ** 2
    tracemalloc.stop()
    one = jaxcap.theory.ridge_curve(1000, 1 / sizes, 1 / sizes**2, 0.1, 1)
    assert_allclose(np.array(curve)[:, 999], one)
