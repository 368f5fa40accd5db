"""The version space, against a Metropolis loop that stops once half of its sets have mixed."""

import numpy as np

from bench.checks import WRONG, N, Rows
from bench.races import row
from bench.timing import call, one_thread, timed

_TRIALS, _FEW_TRIALS, _LOADS = 100, 8, N * np.arange(1, 11)
_SWEEPS_IN_A_BLOCK, _ACCEPTED = 20, 0.4


def races() -> Rows:
    sets, centres = call("gibbs:sets_and_centres")
    ours = timed("gibbs:our_stabilities", once=True)
    theirs = timed("gibbs:metropolis", sets, centres)
    gaps = (ours.answer[:, :_FEW_TRIALS] - theirs.answer).mean(axis=0)
    sigmas = abs(gaps.mean()) / gaps.std(ddof=1) * _FEW_TRIALS**0.5
    answers = f"{'within' if sigmas < 5 else f'{WRONG} by'} {sigmas:.1f} σ"
    scaled = theirs.scaled(_TRIALS / _FEW_TRIALS)
    yield row("`gibbs`, 10 loads up to α = 10", "Metropolis in NumPy", scaled, ours, answers)


def _sweep(rule: str, trials: int, measure: object) -> np.ndarray:
    import jaxcap

    options = {"alphas": _LOADS / N, "task": "teacher", "measures": {"own": measure}}
    return jaxcap.sweep(rule, n=N, trials=trials, **options)["own"][0]


def sets_and_centres() -> tuple[np.ndarray, np.ndarray]:
    """The peer gets its starts for free."""
    from bench.ours import pattern_sets

    centres = _sweep("max_stability", _FEW_TRIALS, lambda fit, *_: fit.weights)
    return pattern_sets("teacher", _FEW_TRIALS, N, _LOADS[-1]), centres


def our_stabilities() -> np.ndarray:
    return _sweep(
        "gibbs", _TRIALS, lambda fit, x, y, mask: (y * (x @ fit.weights)).mean(where=mask)
    )


@one_thread
def metropolis(sets: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """One weight at a time, under a Gaussian prior, with two chains for each set side by side."""
    rng, found = np.random.default_rng(0), []
    for p, start in zip(_LOADS, centres, strict=True):
        rows = np.tile(sets[:, :p, :1] * sets[:, :p, 1:], (2, 1, 1)).astype(np.float32)
        columns, stride, kept = np.ascontiguousarray(rows.transpose(2, 0, 1)), 10 / p, []
        w = np.tile(start.T * N**0.5, 2).astype(np.float32)
        while not _has_mixed(kept):
            fields = np.einsum("icp,ic->cp", columns, w)
            for _ in range(_SWEEPS_IN_A_BLOCK):
                moves = np.float32(stride) * rng.standard_normal(w.shape, np.float32)
                moves *= moves * (w + moves / 2) < rng.exponential(size=w.shape)
                for move, column in zip(moves, columns, strict=True):
                    tried = move[:, None] * column
                    tried += fields
                    is_inside = tried.min(axis=1) > 0
                    fields[is_inside] = tried[is_inside]
                    move *= is_inside
                w += moves
            if len(kept) < 4:
                stride *= np.exp(2 * (np.mean(moves != 0) - _ACCEPTED))
            kept.append(w / np.linalg.norm(w, axis=0))
        found.append(np.einsum("icp,ic->c", columns, kept[-1])[: len(sets)] / p)
    return np.array(found)


def _has_mixed(kept: list[np.ndarray]) -> bool:
    if len(kept) < 8:
        return False
    first, second = np.split(np.array(kept[len(kept) // 2 :]), 2, axis=2)
    variance = (first.var(axis=0) + second.var(axis=0)).sum(axis=0) / 2
    return bool(np.median(variance / np.sum((first - second).mean(axis=0) ** 2, axis=0)) > 1)
