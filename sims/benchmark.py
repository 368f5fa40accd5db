"""Time jaxcap against its peers, on the same work and in one run, and compare the answers.

Usage: python sims/benchmark.py [CASE ...]
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import peers
from threadpoolctl import threadpool_limits

import jaxcap

N, TRIALS, ALPHAS = 100, 100, np.arange(1, 41) / 10
REPEATS = 3


class Timing(NamedTuple):
    seconds: float
    cores: float
    answer: Any


class Row(NamedTuple):
    peer: str
    theirs: Timing
    ours: Timing
    cold_seconds: float
    agreement: str


def timed(work: Callable[[], Any]) -> Timing:
    start, cpu = time.perf_counter(), time.process_time()
    answer = work()
    seconds = time.perf_counter() - start
    return Timing(seconds, (time.process_time() - cpu) / seconds, answer)


def best_of(work: Callable[[], Any]) -> Timing:
    """The fastest of a few runs; work that takes over ten seconds runs once."""
    timings = [timed(work)]
    while len(timings) < REPEATS and timings[0].seconds < 10:
        timings.append(timed(work))
    return min(timings, key=lambda timing: timing.seconds)


def race(name: str, peer: Callable[[], Any], ours: Callable[[], Any], tolerance: float) -> Row:
    cold, warm = timed(ours), best_of(ours)
    with threadpool_limits(1):
        theirs = best_of(peer)
    gap = np.nanmax(np.abs(np.asarray(theirs.answer, float) - warm.answer))
    if not gap <= tolerance:
        sys.exit(f"jaxcap and {name} differ by {gap:.1e}")
    return Row(name, theirs, warm, cold.seconds, f"within {gap:.0e}" if gap else "equal")


def pattern_sets(task: Any, p: int) -> list[np.ndarray]:
    """The very sets that a sweep with seed 0 draws, as [y | x]. Peers get them for free."""
    keys = (jax.random.split(jax.random.fold_in(jax.random.key(0), t))[0] for t in range(TRIALS))
    return [
        np.column_stack([y, x]).astype(float) for x, y, _ in (task.sample(k, N, p) for k in keys)
    ]


def race_sweep(
    rule: str, name: str, fit: Callable[..., Any], first: float, tolerance: float
) -> Row:
    """Least stabilities of a teacher sweep, compared from the load `first` on."""
    sets, loads = pattern_sets(jaxcap.tasks.teacher(), 4 * N), np.round(ALPHAS * N).astype(int)
    compared = np.searchsorted(ALPHAS, first)

    def peer() -> np.ndarray:
        least = [[peers.measures(fit(z[:p]), z[:p])[1] for p in loads] for z in sets]
        return np.transpose(least)[compared:]

    def ours() -> np.ndarray:
        result = jaxcap.sweep(rule, n=N, alphas=ALPHAS, trials=TRIALS, task="teacher")
        return result["min_stability"][0, compared:]

    return race(name, peer, ours, tolerance)


def inverse_hebb() -> Row:
    # Below saturation each side draws its own padding, so answers are compared beyond it.
    padding = np.random.default_rng(0).choice([-1.0, 1.0], (N + 1, N + 1))
    fit = partial(peers.inverse_hebb, padding=padding)
    return race_sweep("inverse_hebb", "SciPy Cholesky", fit, 1.1, 1e-8)


def feature_matrix() -> Row:
    return race_sweep("feature_matrix", "NumPy eigh", peers.feature_matrix, 0, 1e-6)


def max_stability() -> Row:
    return race_sweep("max_stability", "SciPy nnls", peers.max_stability, 0, 1e-6)


def capacity_curve() -> Row:
    loads = np.arange(150, 251, 5)
    sets = pattern_sets(jaxcap.tasks.random(inputs="gaussian"), loads[-1])
    return race(
        "SciPy HiGHS",
        lambda: np.transpose([[peers.is_separable(z[:p]) for p in loads] for z in sets]),
        lambda: jaxcap.capacity_curve(n=N, alphas=loads / N, trials=TRIALS).verdicts,
        tolerance=0,
    )


def count_dichotomies() -> Row:
    points = np.random.default_rng(0).normal(size=(20, 4))
    peer, ours = (partial(count, points) for count in (peers.count_slabs, jaxcap.count_dichotomies))
    return race("NumPy, vectorised, with no error bounds", peer, ours, tolerance=0)


def whole_process(*arguments: Any, **environment: str) -> Timing:
    """The answer is the peak memory in GB."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *arguments], stdout=subprocess.DEVNULL, env=os.environ | environment
    )
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit(f"{arguments} failed")
    kilobytes = usage.ru_maxrss / (1024 if sys.platform == "darwin" else 1)
    return Timing(seconds, (usage.ru_utime + usage.ru_stime) / seconds, kilobytes / 1e6)


def reproduce() -> Row:
    drawn = ("min_stability", "training_error", "training_error", "generalization_error")
    names = [f"flake-{k}" for k in (1, 2, 3)] + [f"coombes-{k}" for k in (1, 2, 3, 4)]
    with tempfile.TemporaryDirectory() as out:
        script = Path(__file__).with_name("numpy_reproduce.py")
        theirs = whole_process(script, f"{out}/peer", OPENBLAS_NUM_THREADS="1")
        ours = whole_process("-m", "jaxcap", "reproduce", *names, "--out", out)
        sigmas = 0.0
        for name, measure in zip(names[3:], drawn, strict=True):
            a = jaxcap.load(f"{out}/{name}.npz").arrays[measure][:2]
            b = np.load(f"{out}/peer/{name}.npz")["values"]
            error = np.sqrt((a.var(-1) + b.var(-1)) / TRIALS)
            sigmas = max(sigmas, np.max(np.abs(a.mean(-1) - b.mean(-1)) / np.maximum(error, 1e-12)))
    if sigmas > 4.5:
        sys.exit(f"jaxcap and the NumPy script differ by {sigmas:.1f} standard errors")
    agreement = f"within {sigmas:.1f} σ; peak {ours.answer:.2f} GB against {theirs.answer:.2f}"
    return Row("NumPy script", theirs, ours, ours.seconds, agreement)


# A child's peak memory starts from its parent's, so the whole processes go first.
CASES = {
    case.__name__: case
    for case in (
        reproduce,
        inverse_hebb,
        feature_matrix,
        max_stability,
        capacity_curve,
        count_dichotomies,
    )
}


def main(names: list[str]) -> None:
    if unknown := set(names) - set(CASES):
        sys.exit(f"unknown case {min(unknown)}; choose from {', '.join(CASES)}")
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}, {os.cpu_count()} cores\n")
    print(
        "| work | peer | peer, s | jaxcap, s | ratio | cold, s | cores, peer / jaxcap | answers |"
    )
    print("|---" * 8 + "|")
    for name in names or CASES:
        peer, theirs, ours, cold, agreement = CASES[name]()
        print(
            f"| `{name}` | {peer} | {theirs.seconds:.2f} | {ours.seconds:.2f} "
            f"| {theirs.seconds / ours.seconds:.1f}× | {cold:.1f} "
            f"| {theirs.cores:.1f} / {ours.cores:.1f} | {agreement} |",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:])
