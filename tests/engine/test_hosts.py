"""What containers, network drives, notebooks and accelerators do. All of it is imitation."""

import os
import subprocess
import sys
import time

import jax
import numpy as np
import pytest

import jaxcap
from jaxcap.compiling import memory
from jaxcap.core.precision import Target, exactly
from jaxcap.engine.checkpoint import Checkpoint
from jaxcap.engine.progress import progress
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
