"""jaxcap and its peers on the same pattern sets. A slow peer runs on a few, and is scaled up."""

import functools
import tempfile

import numpy as np

from bench.checks import (
    CAPACITY_LOADS,
    LOADS,
    WRONG,
    N,
    Rows,
    agreement,
    comparable,
    stability_tolerance,
)
from bench.timing import Timing, call, timed, whole_process

_TRIALS, _SOME_TRIALS, _FEW_TRIALS = 100, 10, 2


def targets() -> Rows:
    yield from _reproduce()
    yield _race("inverse_hebb", "SciPy Cholesky")
    yield _race("feature_matrix", "NumPy `eigh`")
    yield _race("max_stability", "SciPy `nnls`", trials=_SOME_TRIALS)
    yield _race("perceptron", "scikit-learn `Perceptron`", trials=_FEW_TRIALS)

    sets = call("ours:pattern_sets", "random", _SOME_TRIALS, N, CAPACITY_LOADS[-1], "gaussian")
    theirs = timed("peers:separable", sets, CAPACITY_LOADS)
    ours = timed("ours:separable", N, CAPACITY_LOADS, trials=_TRIALS)
    answers = agreement(ours.answer[:, :_SOME_TRIALS], theirs.answer, 0)
    theirs = theirs._replace(warm=theirs.warm * _TRIALS / _SOME_TRIALS)
    yield row("`capacity_curve`", "SciPy HiGHS", theirs, ours, answers)


def context() -> Rows:
    few = {"trials": _FEW_TRIALS}
    yield _race("pseudo_inverse", "`vmap` of a masked `lstsq`", "jax_peers", **few)
    yield _race("max_stability", "qpax", "jax_peers", **few)

    points = np.random.default_rng(0).normal(size=(20, 4))
    theirs, ours = (timed(f"{side}:count_slabs", points) for side in ("peers", "ours"))
    answers = agreement(ours.answer, theirs.answer, 0)
    yield row("`count_dichotomies`", "NumPy, with no error bounds", theirs, ours, answers)


def _task(rule: str) -> str:
    """Beyond capacity, random labels make the perceptron use all of its passes."""
    return "random" if rule == "perceptron" else "teacher"


@functools.cache
def _ours(rule: str) -> Timing:
    return timed("ours:measured", "min_stability", rule, N, LOADS, trials=_TRIALS, task=_task(rule))


def _race(
    rule: str, peer: str, side: str = "peers", method: str = "", trials: int = _TRIALS
) -> dict[str, str]:
    sets = call("ours:pattern_sets", _task(rule), trials, N, LOADS[-1])
    theirs, ours = timed(f"{side}:least_stabilities", method or rule, sets, LOADS), _ours(rule)
    # The slow peers are iterative, and stop at about the accuracy of float32.
    tolerance = stability_tolerance("float32" if trials < _SOME_TRIALS else ours.answer.dtype)
    kept = comparable(rule)
    answers = agreement(ours.answer[kept, :trials], theirs.answer[kept], tolerance)
    scaled = theirs._replace(warm=theirs.warm * _TRIALS / trials)
    return row(f"`{rule}`", peer, scaled, ours, answers)


def _reproduce() -> Rows:
    """The two sides draw their own sets, so the means are compared."""
    drawn = ("min_stability", "training_error", "training_error", "generalization_error")
    names = [f"flake-{k}" for k in (1, 2, 3)] + [f"coombes-{k}" for k in (1, 2, 3, 4)]
    with tempfile.TemporaryDirectory() as out:
        script = "-m", "bench.numpy_reproduce", f"{out}/peer"
        theirs = whole_process(*script, OPENBLAS_NUM_THREADS="1")
        for work, figures in (
            ("all 8 figures", []),
            ("the papers' 7", names),
            ("those 7, cached", names),
        ):
            cache = f"{out}/cache-{len(figures)}"
            command = "-m", "jaxcap", "reproduce", *figures, "--out", out
            ours = whole_process(*command, JAXCAP_CACHE_DIR=cache)
            sigmas = 0.0
            for name, measure in zip(names[3:], drawn, strict=True):
                a = np.load(f"{out}/{name}.npz")[measure][:2]
                b = np.load(f"{out}/peer/{name}.npz")["values"]
                error = np.maximum(np.sqrt((a.var(-1) + b.var(-1)) / _TRIALS), 1e-6)
                sigmas = np.maximum(sigmas, np.max(np.abs(a.mean(-1) - b.mean(-1)) / error))
            answers = f"{'within' if sigmas <= 4.5 else f'{WRONG} by'} {sigmas:.1f} σ"
            yield row(f"`reproduce`, {work}", "a NumPy script of 7", theirs, ours, answers)


def row(work: str, peer: str, theirs: Timing, ours: Timing, answers: str) -> dict[str, str]:
    return {
        "work": work,
        "peer": peer,
        "peer, s": f"{theirs.warm:.2f}",
        "jaxcap, s": f"{ours.warm:.2f}",
        "ratio": f"{theirs.warm / ours.warm:.1f}×",
        "cold, s": f"{ours.cold:.1f}",
        "cold ratio": f"{theirs.warm / ours.cold:.1f}×",
        "cores": f"{theirs.cores:.1f} / {ours.cores:.1f}",
        "peak GB": f"{theirs.gigabytes:.2f} / {ours.gigabytes:.2f}",
        "answers": answers,
    }
