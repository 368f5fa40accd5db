"""What containers, network drives, notebooks and accelerators do. All of it is imitation."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import jaxcap
from jaxcap.compiling import disk, memory
from jaxcap.core.precision import Target, exactly
from jaxcap.engine.checkpoint import Checkpoint
from jaxcap.engine.hosts import blas_threads
from jaxcap.engine.program import Program
from jaxcap.engine.progress import progress
from jaxcap.engine.run import run_each
from jaxcap.engine.runner import Runner


@pytest.mark.parametrize(
    ("line", "folder", "name"),
    [("0::/job/step", "", "memory.max"), ("4:memory:/job/step", "memory", "memory.limit_in_bytes")],
)
def test_a_limit_on_an_enclosing_cgroup_is_found(tmp_path, line, folder, name):
    job = tmp_path / "sys/fs/cgroup" / folder / "job"
    for path, text in {
        tmp_path / "proc/self/cgroup": line,
        job / name: "4096",
        job / "step" / name: "max",
    }.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
    assert list(memory.cgroup_limits(tmp_path)) == [4096]
    assert list(memory.cgroup_limits(tmp_path / "not linux")) == []


@pytest.mark.parametrize("figures", [None, {}, {"bytes_limit": 123}])
def test_an_accelerator_may_give_no_memory_figures(figures, imitate, monkeypatch):
    wanted = 123 if figures else memory.limit()
    imitate("gpu")
    monkeypatch.setattr(
        Target, "local_device", type("Device", (), {"memory_stats": lambda _: figures})()
    )
    assert memory.limit() == wanted


def test_a_proof_without_a_cpu_back_end_says_how_to_get_one(imitate, monkeypatch):
    def no_such_back_end(backend):
        raise RuntimeError(f"Unknown backend {backend}")

    imitate("tpu")
    monkeypatch.setattr(jax, "local_devices", no_such_back_end)
    with pytest.raises(RuntimeError, match="JAX_PLATFORMS=tpu,cpu"), exactly():
        pass


def test_a_checkpoint_outlives_a_new_time_stamp_and_a_refused_rename(tmp_path, monkeypatch):
    path, refusals, rename = tmp_path / "run.npz", [PermissionError(13, "in use")], os.replace
    first = jaxcap.sweep("hebb", n=5, alphas=[1], trials=2, checkpoint=path)
    checkpoint = Checkpoint(path, first)
    os.utime(path, (0, 0))

    def reluctant(source, target):
        if refusals:
            raise refusals.pop()
        rename(source, target)

    monkeypatch.setattr(os, "replace", reluctant)
    checkpoint.add(first._trial_arrays())
    assert not refusals
    assert jaxcap.load(path).trials == 4


def test_a_notebook_gets_a_progress_bar(monkeypatch):
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    with progress(10, "trial") as bar:
        assert not bar.disable


def test_a_long_integer_programme_gives_the_same_verdict(monkeypatch):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(12, 40)), rng.choice([-1, 1], 12)
    monkeypatch.setattr("jaxcap.capacity.binary_search._DEAF_SECONDS", 1e-9)
    assert np.all(y * (x @ jaxcap.separability(x, y, weights="binary").weights) > 0)


@pytest.mark.slow
def test_ctrl_c_stops_an_integer_programme():
    script = """
import os, signal, threading, numpy as np, jaxcap
rng = np.random.default_rng(0)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
threading.Timer(3, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    jaxcap.separability(rng.normal(size=(38, 45)), np.ones(38), weights="binary")
except KeyboardInterrupt as stop:
    import traceback; print(traceback.extract_tb(stop.__traceback__)[-1].name)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=60
    )
    assert done.stdout.strip() not in ("", "_highs_wrapper")  # it did not wait for HiGHS to end


EXPERIMENTS = {
    "curve": "jaxcap.capacity_curve(n=20, trials={}, checkpoint={!r})",
    "scaling": "jaxcap.capacity_scaling([10, 20], trials={}, checkpoint={!r})",
    "basins": "jaxcap.networks.basins('hebb', n=40, alphas=[0.2], trials={}, checkpoint={!r})",
    "manifolds": "jaxcap.manifolds.capacity("
    "np.sin(np.arange(720.0) ** 2).reshape(6, 4, 30), draws={}, checkpoint={!r})",
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", EXPERIMENTS)
def test_a_killed_experiment_resumes_to_the_same_result(kind, tmp_path):
    path, call = tmp_path / "run.npz", EXPERIMENTS[kind].format
    with subprocess.Popen(
        [sys.executable, "-c", "import jaxcap, numpy as np; " + call(10**6, str(path))]
    ) as process:
        while not path.exists() and process.poll() is None:
            time.sleep(0.02)
        process.kill()
    trials = jaxcap.load(path).trials + 30
    assert trials < 10**6
    resumed, whole = (eval(call(trials, file)) for file in (str(path), None))
    np.testing.assert_equal(resumed.arrays, whole.arrays)


@pytest.mark.slow
def test_an_accelerator_starts_with_a_small_chunk_and_keeps_it(imitate, monkeypatch, tmp_path):
    imitate("gpu")
    path, kept, run = tmp_path / "run.npz", [], Runner.__call__

    def slowly(runner, indices):
        kept.append(jaxcap.load(path).trials if path.exists() else 0)
        time.sleep(len(indices) / 20)
        if len(kept) == 2:
            raise KeyboardInterrupt
        return run(runner, indices)

    monkeypatch.setattr(Runner, "__call__", slowly)
    with pytest.raises(KeyboardInterrupt):
        jaxcap.sweep("hebb", n=5, alphas=[1], trials=5000, checkpoint=path)
    assert 0 < kept[1] <= 128


def test_work_on_the_host_uses_every_core_beside_an_accelerator(imitate, monkeypatch):
    imitate("gpu")
    monkeypatch.setattr("jaxcap.engine.runner.cores", lambda: 2)
    monkeypatch.setattr("jaxcap.engine.run.cores", lambda: 2)
    both = threading.Barrier(2, timeout=20)
    program = Program(lambda *_: np.array(both.wait()), None, on_host=True)
    assert sorted(run_each(program, 2, np.dtype(float), "job", "")) == [0, 1]


def test_threads_do_not_wait_for_each_others_experiments():
    both = threading.Barrier(2, timeout=20)
    program = Program(lambda *_: np.array(both.wait()), None, on_host=True)
    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(run_each, program, 1, np.dtype(float), "job", "") for _ in range(2)]
    assert sorted(each.result().item() for each in runs) == [0, 1]


def test_overlapping_limits_on_blas_restore_the_users():
    def threads():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    first, second = blas_threads(2), blas_threads(1)
    with blas_threads(1):  # which loads SciPy's
        pass
    with threadpool_limits(3):
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert threads() == {1}
        second.__exit__(None, None, None)
        with blas_threads(2):
            with blas_threads(1):
                assert threads() == {1}
            assert threads() == {2}
        assert threads() == {3}


@pytest.mark.slow
def test_a_fork_works_before_jax_starts_and_names_spawn_after():
    script = """
import multiprocessing, numpy as np, jaxcap
x = np.random.default_rng(0).normal(size=(40, 5))
CALLS = [
    lambda: jaxcap.sweep("hebb", n=5, alphas=[1], trials=2),
    lambda: jaxcap.rules.hebb(x, x[:, 0] > 0),
    lambda: jaxcap.rules.hebb(x.astype("f4"), x[:, 0] > 0),
    lambda: jaxcap.networks.recall(jaxcap.networks.dense(x > 0), x > 0),
    lambda: jaxcap.decoding.decode(x, np.arange(40) % 2),
    lambda: jaxcap.theory.predict(jaxcap.objectives.exponential(), 1),
    lambda: jaxcap.online.simulate(jaxcap.online.oja(), n=9, alphas=[1]),
]
def attempt(k):
    try:
        return bool([CALLS[k]()])
    except RuntimeError as error:
        return "spawn" in str(error) and "refused"
def forked(calls):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(*pool.map_async(attempt, calls).get(60))
forked([0]), attempt(0), forked(range(len(CALLS)))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["True"] + ["refused"] * 7, done.stderr


def test_on_windows_programs_are_kept_only_in_the_users_home(monkeypatch, tmp_path):
    monkeypatch.setattr(disk, "os", SimpleNamespace(name="nt", environ=os.environ))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for folder, is_used in (("home/cache", True), ("shared", False)):
        monkeypatch.setenv("JAXCAP_CACHE_DIR", str(tmp_path / folder))
        assert (disk._folder() is not None) == is_used
