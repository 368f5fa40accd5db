import os
from functools import partial

import numpy as np
import pytest

import jaxcap
from jaxcap.cli import main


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
    np.testing.assert_equal(vars(jaxcap.load("run.npz")), vars(expected))
    printed = capsys.readouterr()
    assert f"{expected.mean('generalization_error')[1, -1]:.4f}" in printed.out
    assert printed.err == ""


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
        ("hebb --alphas 1 --out missing/a", "cannot write missing/a"),
        ("hebb --alphas 1 --out a --processes 2", "go together"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(arguments, message, capsys):
    assert main(["sweep", *arguments.split()]) == 2
    error = capsys.readouterr().err
    assert message in error
    assert (error.count("\n"), os.listdir()) == (1, [])
