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
from bench.timing import Timing, call, digits, timed, whole_process

_TRIALS, _SOME_TRIALS, _FEW_TRIALS = 100, 10, 2


def targets() -> Rows:
    yield from _reproduce()
    yield _race("inverse_hebb", "SciPy Cholesky")
    yield _race("feature_matrix", "NumPy `eigh`")
    yield _race("max_stability", "SciPy `nnls`", trials=_SOME_TRIALS)

    sets = call("ours:pattern_sets", "random", _SOME_TRIALS, N, CAPACITY_LOADS[-1], "gaussian")
    ours = timed("ours:separable", N, CAPACITY_LOADS, trials=_TRIALS)
    for peer, work in (("SciPy HiGHS", "peers"), ("a bisection over `nnls`", "experts")):
        theirs = timed(f"{work}:separable", sets, CAPACITY_LOADS)
        answers = agreement(ours.answer[:, :_SOME_TRIALS], theirs.answer, 0)
        yield row("`capacity_curve`", peer, theirs.scaled(_TRIALS / _SOME_TRIALS), ours, answers)


def stepwise() -> Rows:
    """Rules that take one pattern at a time. The pocket's picks are random, so its errors vary."""
    for rule, trials, measure, tolerance in [
        ("perceptron", 20, "min_stability", 1e-9),
        ("adatron", 4, "min_stability", 1e-3),
        ("minover", 2, "min_stability", 1e-3),
        ("pocket", 10, "training_error", 0.06),
    ]:
        sets = call("ours:pattern_sets", "random", _FEW_TRIALS, N, LOADS[-1])
        ours = timed("ours:measured", measure, rule, N, LOADS, trials=trials)
        peers = (
            {"scikit-learn `Perceptron`": "peers:least_stabilities"} if rule == "perceptron" else {}
        )
        for peer, work in (peers | {"numba": "loops:measured"}).items():
            theirs = timed(work, rule, sets, LOADS)
            # Beyond capacity, where these two stop at their caps, rounding decides their course.
            kept = np.less_equal(LOADS, 1.5 * N if rule in ("adatron", "minover") else np.inf)
            answers = agreement(ours.answer[kept, :_FEW_TRIALS], theirs.answer[kept], tolerance)
            scaled = theirs.scaled(trials / _FEW_TRIALS)
            yield row(f"`{rule}`, {trials} trials", peer, scaled, ours, answers)


def context() -> Rows:
    few = {"trials": _FEW_TRIALS}
    yield _race("pseudo_inverse", "`vmap` of a masked `lstsq`", "jax_peers", **few)
    yield _race("max_stability", "qpax", "jax_peers", **few)

    points = np.random.default_rng(0).normal(size=(20, 4))
    theirs, ours = (timed(f"{side}:count_slabs", points) for side in ("peers", "ours"))
    answers = agreement(ours.answer, theirs.answer, 0)
    yield row("`count_dichotomies`", "NumPy, with no error bounds", theirs, ours, answers)


@functools.cache
def _ours(rule: str) -> Timing:
    return timed("ours:measured", "min_stability", rule, N, LOADS, trials=_TRIALS, task="teacher")


def _race(
    rule: str, peer: str, side: str = "peers", method: str = "", trials: int = _TRIALS
) -> dict[str, str]:
    sets = call("ours:pattern_sets", "teacher", trials, N, LOADS[-1])
    theirs, ours = timed(f"{side}:least_stabilities", method or rule, sets, LOADS), _ours(rule)
    # The slow peers are iterative, and stop at about the accuracy of float32.
    tolerance = stability_tolerance("float32" if trials < _SOME_TRIALS else ours.answer.dtype)
    kept = comparable(rule)
    answers = agreement(ours.answer[kept, :trials], theirs.answer[kept], tolerance)
    scaled = theirs.scaled(_TRIALS / trials)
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
    """In processor seconds, so that no side gains by having more threads."""
    return {
        "work": work,
        "peer": peer
        + f", time × {digits(theirs.scale).removesuffix('.0')}" * bool(theirs.scale != 1),
        "peer, s": digits(theirs.warm_cpu),
        "jaxcap, s": digits(ours.warm_cpu),
        "ratio": digits(theirs.warm_cpu / ours.warm_cpu) + "×",
        "first call, s": digits(ours.cold_cpu),
        "first ratio": digits(theirs.warm_cpu / ours.cold_cpu) + "×",
        "answers": answers,
    }
