import errno
import os
from functools import partial
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import jaxcap
from jaxcap.engine import checkpoint, runner

SETTINGS = {"rules": "hebb", "n": 10, "alphas": [0.5, 2], "trials": 12, "task": "teacher"}


def run(**changes):
    return jaxcap.sweep(**SETTINGS | changes)


def assert_whole(result, **changes):
    np.testing.assert_equal(result.arrays, run(**changes).arrays)


@pytest.fixture
def computed(monkeypatch):
    """The trials that get run: one to a chunk, and each written at once."""
    seen, call = [], runner.Runner.__call__
    monkeypatch.setattr(runner.Runner, "__call__", lambda *a: seen.extend(a[-1]) or call(*a))
    monkeypatch.setattr(runner, "_CPU_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "_LEAST_INTERVAL", 0)
    monkeypatch.setattr(checkpoint, "_WRITING_SHARE", np.inf)
    return seen


def test_more_trials_extend_a_run_and_fewer_lose_nothing(computed):
    run(trials=5, checkpoint="run.npz")
    extended = run(checkpoint="run.npz")
    fewer = run(trials=3, checkpoint="run.npz")
    assert sorted(computed) == list(range(12))
    assert_whole(extended)
    assert_whole(jaxcap.load("run.npz"))
    assert_whole(fewer, trials=3)


def test_an_interrupt_keeps_the_trials_not_yet_written(computed, monkeypatch):
    add = checkpoint.Checkpoint.add

    def interrupted(self, arrays):
        if self.trials == 7:
            raise KeyboardInterrupt
        add(self, arrays)

    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "_LEAST_INTERVAL", np.inf)
        patch.setattr(checkpoint.Checkpoint, "add", interrupted)
        with pytest.raises(KeyboardInterrupt):
            run(checkpoint="run.npz")
    assert jaxcap.load("run.npz").trials == 7
    assert_whole(run(checkpoint="run.npz"))


def test_a_full_disk_leaves_the_last_whole_file(computed, monkeypatch):
    room = iter(range(4))

    def fsync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(OSError, match=r"cannot write run\.npz: No space left"):
            run(checkpoint="run.npz")
    assert os.listdir() == ["run.npz"]
    assert jaxcap.load("run.npz").trials == 4
    assert_whole(run(checkpoint="run.npz"))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"seed": 1}, "seed"),
        ({"n": 20}, "n"),
        ({"alphas": [0.5, 3]}, "alphas"),
        ({"task": jaxcap.tasks.teacher(noise=0.1)}, "task"),
        ({"rules": "pseudo_inverse"}, "labels, rules"),
        ({"rules": partial(jaxcap.rules.hebb, fit_bias=True)}, "rules"),
        ({"nested": False}, "nested"),
        ({"dtype": "float32"}, "dtype"),
        ({"measures": {"bias": lambda fit, *_: fit.bias}}, "measures"),
    ],
)
def test_other_settings_are_refused_by_name(change, cause):
    run(checkpoint="run.npz")
    before = Path("run.npz").read_bytes()
    with pytest.raises(ValueError, match=f"differs in {cause};"):
        run(checkpoint="run.npz", **change)
    assert Path("run.npz").read_bytes() == before


def test_other_data_is_refused():
    x, y = np.random.default_rng(0).normal(size=(30, 10)), np.arange(30) % 2
    run(task=jaxcap.tasks.from_data(x, y), trials=2, checkpoint="run.npz")
    assert run(task=jaxcap.tasks.from_data(x.tolist(), y), checkpoint="run.npz").trials == 12
    x[3, 4] += 1e-9
    with pytest.raises(ValueError, match="differs in task"):
        run(task=jaxcap.tasks.from_data(x, y), checkpoint="run.npz")


def test_an_edited_function_is_refused_and_a_redefined_one_resumes():
    def defined(power):
        def own(x, y, mask=None, key=None):
            return jaxcap.Fit(jnp.where(mask, y, 0) @ x**power)

        return own

    run(rules=defined(1), trials=4, checkpoint="run.npz")
    assert_whole(run(rules=defined(1), checkpoint="run.npz"), rules=defined(1))
    with pytest.raises(ValueError, match="differs in your own functions"):
        run(rules=defined(3), checkpoint="run.npz")


def test_an_empty_file_as_from_mktemp_is_a_fresh_start():
    Path("run.npz").touch()
    assert_whole(run(checkpoint="run.npz"))


@pytest.mark.parametrize("content", [b"PK\x03\x04", b"my notes"])
def test_a_file_that_is_no_checkpoint_is_left_alone(content, computed):
    Path("run.npz").write_bytes(content)
    with pytest.raises(ValueError, match=r"cannot load run\.npz"):
        run(checkpoint="run.npz")
    assert (Path("run.npz").read_bytes(), computed) == (content, [])


@pytest.mark.parametrize("path", ["missing/run.npz", "."])
def test_an_unwritable_path_is_refused_before_any_work(path, computed):
    with pytest.raises(OSError, match="cannot write"):
        run(checkpoint=path)
    assert computed == []


def test_another_writer_is_not_overwritten(computed, monkeypatch):
    other, add = run(seed=1), checkpoint.Checkpoint.add

    def overtaken(self, arrays):
        if self.trials == 3:
            other.save("run.npz")
        add(self, arrays)

    monkeypatch.setattr(checkpoint.Checkpoint, "add", overtaken)
    with pytest.raises(OSError, match="another run has written"):
        run(checkpoint="run.npz")
    np.testing.assert_equal(jaxcap.load("run.npz").arrays, other.arrays)
