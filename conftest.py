"""Set-up shared by the tests and by the examples in docstrings and the manual."""

import atexit
import os
import tempfile
from importlib.metadata import version

# The tests' time is nearly all compilation of tiny programs, which these flags cut by two thirds.
# tests/test_users_flags.py repeats the numerical tests without them.
if "JAXCAP_TEST_AS_USERS" not in os.environ:
    os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0" + (
        " --xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
        if version("jaxlib").startswith("0.10.")
        else ""
    )
# The workers and their child processes share one folder of programs, which ends with the run.
# JAXCAP_TEST_CACHE_DIR names one that lasts, for a second run.
if "JAXCAP_TEST_CACHE_DIR" in os.environ:
    os.environ["JAXCAP_CACHE_DIR"] = os.environ["JAXCAP_TEST_CACHE_DIR"]
elif "PYTEST_XDIST_WORKER" not in os.environ:
    _programs = tempfile.TemporaryDirectory(prefix="jaxcap-tests-")
    atexit.register(_programs.cleanup)
    os.environ["JAXCAP_CACHE_DIR"] = _programs.name
os.environ["MPLBACKEND"] = "agg"
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import settings
from matplotlib import pyplot

import jaxcap
from jaxcap.compiling.programs import forget_programs
from jaxcap.core.precision import computing_in

jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The manual's examples, and the one that redraws every figure, are in the slow set."""
    for item in items:
        if item.nodeid.startswith("docs/") or item.name.endswith(".reproduce_all"):
            item.add_marker(pytest.mark.slow)
        if item.nodeid.startswith(("tests/rules/", "tests/solvers/")):  # these read the statuses
            item.add_marker(pytest.mark.filterwarnings(r"ignore:\w+ ended as"))


@pytest.fixture(autouse=True)
def _surroundings(doctest_namespace, tmp_path, monkeypatch):
    doctest_namespace.update(jax=jax, jnp=jnp, np=np, jaxcap=jaxcap)
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def x64():
    with computing_in(np.float64):
        yield


@pytest.fixture(scope="module", autouse=True)
def _release_compiled_code():
    """Each compiled kernel holds memory maps, of which a process has a limited number."""
    yield
    _forget()


@pytest.fixture
def own_programs(monkeypatch):
    """For a test that patches what gets compiled: it shares no program with any other."""
    monkeypatch.setenv("JAXCAP_CACHE_DIR", "")
    _forget()
    yield
    _forget()


@pytest.fixture
def imitate(monkeypatch):
    """`imitate("gpu")` takes that platform's routes, although the programs still run on the CPU."""
    return lambda platform: monkeypatch.setattr(jax, "default_backend", lambda: platform)


def _forget():
    forget_programs()
    jax.clear_caches()
