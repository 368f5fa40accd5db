import io
import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import jaxcap
from jaxcap.cli import main
from jaxcap.engine import checkpoint


@pytest.mark.slow
def test_the_command_gives_the_library_call(capsys):
    rules = ["hebb", "pseudo_inverse(ridge=0.5, fit_bias=True)"]
    options = "--alphas 0.1:0.3:0.1 2,3 --n 10 --trials 5 --seed 4 --no-nested --dtype float32"
    task = "teacher(inputs='gaussian', noise=0.1)"
    assert main(["sweep", *rules, *options.split(), "--task", task, "--out", "run.npz"]) == 0
    expected = jaxcap.sweep(
        ["hebb", partial(jaxcap.rules.pseudo_inverse, ridge=0.5, fit_bias=True)],
        n=10,
        alphas=[0.1, 0.2, 0.3, 2, 3],
        trials=5,
        task=jaxcap.tasks.teacher(inputs="gaussian", noise=0.1),
        seed=4,
        nested=False,
        dtype="float32",
    )
    np.testing.assert_equal(jaxcap.load("run.npz").__getstate__(), expected.__getstate__())
    printed = capsys.readouterr()
    assert f"{expected.mean('generalization_error')[1, -1]:.4f}" in printed.out
    assert printed.err == ""


def test_a_grid_reaches_the_file_and_the_table(capsys):
    command = "sweep hebb --n 10 --alphas 1 --task teacher --grid noise=0:0.2:0.1 --out a"
    assert main(command.split()) == 0
    expected = jaxcap.sweep("hebb", n=10, alphas=1, task="teacher", grid={"noise": [0, 0.1, 0.2]})
    np.testing.assert_equal(jaxcap.load("a").arrays, expected.arrays)
    last = capsys.readouterr().out.partition("hebb, noise = 0.2")[2]
    assert f"{expected.mean('training_error')[0, 2, 0]:.4f}" in last


def test_out_never_replaces_more_work(capsys):
    command = "sweep hebb --n 10 --alphas 1 --trials"
    assert main(f"{command} 6 --checkpoint a".split()) == 0
    assert main(f"{command} 2 --out a".split()) == 2
    assert "a holds 6 trials" in capsys.readouterr().err
    assert jaxcap.load("a").trials == 6
    assert main(f"{command} 7 --out a".split()) == 0


@pytest.mark.parametrize(("flag", "good_writes"), [("--out", 0), ("--checkpoint", 1)])
def test_the_means_are_printed_if_the_last_write_fails(flag, good_writes, capsys, monkeypatch):
    room = iter(range(good_writes))

    def fsync(_):
        if next(room, None) is None:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr(checkpoint, "_LEAST_INTERVAL", np.inf)
    assert main(f"sweep hebb --n 10 --alphas 1 --trials 6 {flag} a".split()) == 2
    printed = capsys.readouterr()
    assert "training_error" in printed.out
    assert "kept in" not in printed.out
    assert "error: cannot write a: No space left" in printed.err


def test_a_windows_code_page_takes_the_report(monkeypatch):
    log = io.TextIOWrapper(io.BytesIO(), encoding="cp1252")
    monkeypatch.setattr(sys, "stdout", log)
    assert main(["reproduce", "flake-2"]) == 0
    log.flush()
    assert "≤" in log.buffer.getvalue().decode()


def test_fewer_trials_never_shorten_a_checkpoint():
    for trials in (6, 2):
        command = f"sweep hebb --n 10 --alphas 1 --trials {trials} --checkpoint a --out ./a"
        assert main(command.split()) == 0
    assert jaxcap.load("a").trials == 6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("hebb --alphas 1", "name a file"),
        ("heb --alphas 1 --out a", "unknown rule 'heb'"),
        ("hebb(rate=1) --alphas 1 --out a", "rate"),
        ("hebb(rate=open('b','w')) --alphas 1 --out a", "cannot read"),
        ("pseudo_inverse(ridge=-1) --alphas 1 --out a", "ridge"),
        ("hebb --alphas 1 --task teacher(nose=1) --out a", "nose"),
        ("hebb --alphas 1:2 --out a", "FIRST:LAST:STEP"),
        ("hebb --alphas 1:2:0 --out a", "FIRST:LAST:STEP"),
        ("hebb --alphas 1:4:20 --out a", "a step, not a count"),
        ("hebb --alphas 1:2:1e-12 --out a", "from 1 to 100,000 loads"),
        ("hebb --alphas 4 --n 100000 --out a", "GiB"),
        ("hebb(fit_bias='False') --alphas 1 --out a", "fit_bias must be True or False"),
        ("minimize(potential=hinj(kappa=1)) --alphas 1 --out a", "unknown potential 'hinj'"),
        ("hebb --alphas 1 --grid ridge=1,2 --out a", "'ridge' is no option"),
        ("hebb --alphas 1 --grid noise --out a", "each name once"),
        ("hebb --alphas 1 --out missing/a", "cannot write missing/a"),
        ("hebb --alphas 1 --out a --processes 2", "go together"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(arguments, message, capsys):
    assert main(["sweep", *arguments.split()]) == 2
    error = capsys.readouterr().err
    assert message in error
    assert (error.count("\n"), os.listdir()) == (1, [])


@pytest.mark.parametrize("kind", ["text", "other arrays", "too large", "later format"])
def test_out_leaves_alone_what_it_cannot_read(kind, capsys, monkeypatch):
    if kind == "text":
        Path("a.npz").write_text("my thesis")
    elif kind == "other arrays":
        np.savez("a.npz", x=[1, 2])
    else:
        with monkeypatch.context() as later:
            later.setattr(
                "jaxcap.results.files.FORMAT_VERSION", 99 if kind == "later format" else 3
            )
            jaxcap.sweep("hebb", n=10, alphas=[1], trials=2).save("a.npz")
    if kind == "too large":
        monkeypatch.setenv("JAXCAP_MEMORY_GB", "1e-9")
    before = Path("a.npz").read_bytes()
    assert (
        main(["sweep", "hebb", "--n", "10", "--alphas", "1", "--trials", "3", "--out", "a.npz"])
        == 2
    )
    assert "left as it is" in capsys.readouterr().err
    assert Path("a.npz").read_bytes() == before


@pytest.mark.parametrize("name", ["report.md", "flake-1.npz"])
def test_reproduce_leaves_the_users_files_alone(name):
    Path(name).write_text("mine")
    assert main(["reproduce", "flake-1", "--out", "."]) == 2
    assert Path(name).read_text() == "mine"
