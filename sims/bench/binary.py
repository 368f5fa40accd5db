"""Weights of ±1: the exact curve against `milp`, and message passing against a NumPy loop."""

import numpy as np

from bench.checks import WRONG, Rows, agreement
from bench.races import row
from bench.timing import call, timed

_MAX_STEPS = 8000  # reinforced_bp's default cap


def binary() -> Rows:
    yield exact_curve(n=21, trials=100, peer_trials=10)
    yield exact_curve(n=31, trials=2, peer_trials=2)
    yield from message_passing(n=1001, p=720, trials=16)


def exact_curve(n: int, trials: int, peer_trials: int) -> dict[str, str]:
    """The peer runs on the first few sets, and its time is scaled up."""
    loads = np.arange(1, 3 * n // 2 + 1)
    sets = call("ours:pattern_sets", "random", peer_trials, n, loads[-1], "gaussian")
    theirs = timed("binary_peers:separable", sets, loads)
    ours = timed("ours:separable", n, loads, trials=trials, weights="binary")
    answers = agreement(ours.answer[:, :peer_trials], theirs.answer, 0)
    scaled = theirs.scaled(trials / peer_trials)
    return row(f"±1 `capacity_curve`, N = {n}", "SciPy `milp`", scaled, ours, answers)


def message_passing(n: int, p: int, trials: int) -> Rows:
    """The dynamics is chaotic, so the peer's time is scaled to jaxcap's number of steps.

    jaxcap's messages are float32, so the peer runs in both widths.
    """
    sets = call("ours:pattern_sets", "random", trials, n, p)
    ours = timed("ours:measured", "steps", "reinforced_bp", n, np.array([p]), trials=trials)
    for dtype in ("float64", "float32"):
        theirs = timed("binary_peers:reinforced_steps", sets, dtype, _MAX_STEPS)
        stored = [np.sum(side.answer < _MAX_STEPS) for side in (theirs, ours)]
        answers = f"{stored[0]} / {stored[1]} of {trials} stored"
        if abs(stored[0] - stored[1]) > trials**0.5:
            answers = f"{WRONG}: {answers}"
        scaled = theirs.scaled(ours.answer.sum() / theirs.answer.sum())
        yield row(f"`reinforced_bp`, N = {n}", f"NumPy loop, {dtype}", scaled, ours, answers)
