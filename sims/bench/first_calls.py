"""Ordinary first calls in fresh processes, against release 0.2.0."""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

from bench.checks import Rows, agreement

_RELEASE = "7baa3c2"
_NINE = {
    "sweep": "the README's first sweep",
    "inverse_hebb": "`rules.inverse_hebb`",
    "max_stability": "`rules.max_stability`",
    "minimize": "`rules.minimize`, logistic",
    "capacity_curve": "`capacity_curve(n=40, trials=50)`",
    "predict": "`theory.predict`, logistic, 10 loads",
    "capacity": "`manifolds.capacity`",
    "geometry": "`manifolds.geometry`",
    "recall": "`store` and `recall`",
}
_ROUNDS = int(os.environ.get("JAXCAP_BENCH_ROUNDS", 3))


def first_calls(scale: float = 1) -> Rows:
    """The sides take turns, and each time is the least of a few rounds."""
    root = Path(__file__).parents[2]
    source = subprocess.run(
        ["git", "archive", _RELEASE, "jaxcap"], cwd=root, capture_output=True, check=True
    )
    with (
        tempfile.TemporaryDirectory() as old,
        tarfile.open(fileobj=io.BytesIO(source.stdout)) as tar,
    ):
        tar.extractall(old, filter="data")
        subprocess.run([sys.executable, "-m", "compileall", "-q", old, root / "jaxcap"], check=True)
        total = np.zeros((3, 2))
        for name, work in _NINE.items():
            times, answers = _race(name, scale, old)
            total += times
            yield _row(work, times, answers)
        yield _row("**all nine**", total, "")
        yield _row("eight logistic sweeps of 6 to 13 loads", *_race("edited_loads", scale, old))


def first_calls_at_other_sizes() -> Rows:
    for scale in (0.6, 1.7):
        for row in first_calls(scale):
            if row["work"].startswith(("**", "eight")):
                yield {"sizes": f"× {scale}"} | row


def _race(name: str, scale: float, old: str) -> tuple[np.ndarray, str]:
    """First and warm seconds of the release, of jaxcap with an empty disk, and of a later run."""
    rounds = []
    for _ in range(_ROUNDS):
        with tempfile.TemporaryDirectory() as folder:
            sides = {"PYTHONPATH": old}, {"JAXCAP_CACHE_DIR": folder}, {"JAXCAP_CACHE_DIR": folder}
            rounds.append([_once(name, scale, environment) for environment in sides])
    found = np.array(rounds)
    theirs, ours = found[0, 0, 2], found[..., 1:, 2]
    # Some of the release's answers are in float32, and its search in `geometry` had other starts.
    answers = agreement(ours / theirs, np.ones_like(ours), 0.02 if name == "geometry" else 1e-4)
    return found[..., :2].min(axis=0), answers


def _once(name: str, scale: float, environment: dict[str, str]) -> list[float]:
    command = [sys.executable, "-m", "bench.one_call", name, str(scale)]
    done = subprocess.run(
        command,
        cwd=Path(__file__).parents[1],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        check=True,
    )
    return list(map(float, done.stdout.split()))


def _row(work: str, times: np.ndarray, answers: str) -> dict[str, str]:
    (old, old_warm), (cold, warm), (later, later_warm) = times
    return {
        "work": work,
        "0.2.0, s": f"{old:.2f}",
        "nothing on disk, s": f"{cold:.2f}",
        "ratio": f"{old / cold:.1f}×",
        "later process, s": f"{later:.2f}",
        "later ratio": f"{old / later:.1f}×",
        "warm, ms (0.2.0 / now)": f"{1e3 * old_warm:.0f} / {1e3 * min(warm, later_warm):.0f}",
        "answers": answers,
    }
