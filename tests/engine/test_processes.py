"""What needs real processes: signals, terminals, several devices and several hosts."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import jaxcap

pytestmark = pytest.mark.slow

ENDLESS = "sweep hebb --n 40 --alphas 1 2 --trials 10000000 --checkpoint run.npz"


@pytest.fixture
def start():
    """Starts Python with these arguments, and leaves no process behind."""
    # Tests run in the background ignore SIGINT, and their children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with contextlib.ExitStack() as stack:

        def started(*arguments, stderr=subprocess.PIPE, cwd=None, **environment):
            process = subprocess.Popen(
                [sys.executable, *arguments],
                stdout=subprocess.PIPE,
                stderr=stderr,
                text=True,
                cwd=cwd,
                env=os.environ | environment,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield started


def finish(process, code=0):
    out, error = process.communicate()
    assert process.returncode == code, error
    return out, error


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()
        time.sleep(0.05)


def assert_alike(found, expected, rtol=1e-9):
    assert found.arrays.keys() == expected.arrays.keys()
    for name, array in expected.arrays.items():
        np.testing.assert_allclose(found[name], array, rtol=rtol, atol=1e-12)


posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and terminals")


@posix_only
@pytest.mark.parametrize(
    ("sent", "code", "said"), [("SIGINT", 130, "jaxcap: interrupted\n"), ("SIGKILL", -9, "")]
)
def test_a_stopped_run_resumes_and_is_quiet_in_a_pipe(sent, code, said, start):
    process = start("-m", "jaxcap", *ENDLESS.split())
    wait_for(Path("run.npz").exists, process)
    time.sleep(2.5)  # past the bar's delay
    process.send_signal(getattr(signal, sent))
    assert finish(process, code) == ("", said)
    settings = {"n": 40, "alphas": [1, 2], "trials": jaxcap.load("run.npz").trials + 10}
    resumed = jaxcap.sweep("hebb", checkpoint="run.npz", **settings)
    np.testing.assert_equal(resumed.arrays, jaxcap.sweep("hebb", **settings).arrays)
    assert os.listdir() == ["run.npz"]


@posix_only
def test_a_terminal_gets_a_progress_bar(start):
    import pty
    import termios

    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    start("-m", "jaxcap", *ENDLESS.split(), stderr=terminal)
    os.close(terminal)
    with open(screen, "rb", buffering=0) as output:
        shown = b""
        while b"]" not in shown:
            shown += output.read(1000)
    assert b"/10000000" in shown


ON_THREE_DEVICES = """
import jax, jaxcap

assert jax.device_count() == 3
for vmapped, counts in ((False, (1, 2, 7, 400)), (True, (7,))):
    jax.default_backend = lambda: "gpu" if vmapped else "cpu"
    for trials in counts:
        result = jaxcap.sweep(["hebb", "max_stability"], n=10, alphas=[0.5, 2], trials=trials,
                              task="teacher")
        result.save(f"sweep-{vmapped}-{trials}")
jaxcap.capacity_curve(n=10, alphas=[1.5, 2, 2.5], trials=11).save("curve")
"""


def test_several_devices_match_one_for_any_trial_count(start):
    for _ in ("compiling", "loading the programs from disk"):
        finish(start("-c", ON_THREE_DEVICES, JAX_NUM_CPU_DEVICES="3", JAX_PLATFORMS="cpu"))
    paths = list(Path().glob("sweep-*"))
    assert len(paths) == 5
    for path in paths:
        found = jaxcap.load(path)
        settings = {"n": 10, "alphas": [0.5, 2], "trials": found.trials, "task": "teacher"}
        expected = jaxcap.sweep(["hebb", "max_stability"], **settings)
        if "True" in path.name:  # an accelerator has another solver, and each certifies 1.5e-8
            expected.arrays["steps"] = found["steps"]
        assert_alike(found, expected, 3e-8 if "True" in path.name else 1e-9)
    curve = jaxcap.capacity_curve(n=10, alphas=[1.5, 2, 2.5], trials=11)
    np.testing.assert_equal(jaxcap.load("curve").verdicts, curve.verdicts)


def two_hosts(start, *options):
    """Each has a folder of its own, as if they shared no disk."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = f"-m jaxcap sweep hebb --n 10 --alphas 0.5 2 --coordinator {address} --processes 2"
    for index, own in enumerate(options):
        Path(str(index)).mkdir(exist_ok=True)
        arguments = f"{command} --process-id {index} {own}".split()
        yield start(*arguments, cwd=str(index), JAX_PLATFORMS="cpu")


def test_two_hosts_extend_one_hosts_checkpoint_and_one_writes(start):
    Path("0").mkdir()
    jaxcap.sweep("hebb", n=10, alphas=[0.5, 2], trials=4, checkpoint="0/kept")
    processes = list(two_hosts(start, *["--trials 301 --checkpoint kept --out out"] * 2))
    assert ["trials, kept in" in finish(process)[0] for process in processes] == [True, False]
    assert os.listdir("1") == []
    for name in ("0/kept", "0/out"):
        assert_alike(jaxcap.load(name), jaxcap.sweep("hebb", n=10, alphas=[0.5, 2], trials=301))


@posix_only
def test_sigterm_ends_a_distributed_run_with_its_checkpoint(start):
    processes = list(two_hosts(start, *["--trials 10000000 --checkpoint kept"] * 2))
    wait_for(Path("0/kept").exists, processes[0])
    for process in processes:
        process.terminate()
    assert processes[0].wait(60) == -signal.SIGTERM
    assert processes[1].wait(60) != 0
    kept = jaxcap.load("0/kept")
    assert_alike(kept, jaxcap.sweep("hebb", n=10, alphas=[0.5, 2], trials=kept.trials))


@pytest.mark.parametrize("other", ["--seed 1", "--alphas 0.6 2"])
def test_hosts_with_different_settings_are_refused(other, start):
    for process in list(two_hosts(start, "--out out", f"--out out {other}")):
        assert "different settings" in finish(process, code=2)[1]
    assert os.listdir("0") == []


LONG_CALLS = {
    "phase_diagram": "j.networks.phase_diagram('hebb', n=2000, alphas=np.linspace(0.01, 0.2, 20),"
    " temperatures=np.linspace(0, 1, 20), sweeps=1000)",
    "basins": "j.networks.basins('dense', n=200, patterns=[2000] * 500)",
    "recall": "j.networks.recall(x @ x.T, x[:, 0] > 0, temperature=9, max_steps=10**7,"
    " key=jax.random.key(0))",
    "learning_curve": "j.learning_curve(x, x[:, 0], range(600, 1200, 10), kernel='rbf')",
}
INTERRUPTED = """
import signal, jax, jaxcap as j, numpy as np
x = np.random.default_rng(0).normal(size=(1500, 2))
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.alarm(4)
try:
    {}
except KeyboardInterrupt:
    pass
else:
    raise AssertionError("it has ended by itself")
"""


@posix_only
@pytest.mark.parametrize("name", LONG_CALLS)
def test_the_work_ends_after_ctrl_c(name, start):
    """Python waits for its threads before it exits, and each call would take many minutes."""
    process = start("-c", INTERRUPTED.format(LONG_CALLS[name]))
    assert process.wait(60) == 0, process.communicate()
