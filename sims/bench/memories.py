"""Glauber dynamics at N = 2048, against the NumPy loop that users write, and a numba loop."""

import functools
from collections.abc import Callable

import numpy as np

from bench.checks import WRONG, Rows
from bench.races import row
from bench.timing import one_thread, timed

_N, _ALPHA, _TEMPERATURE = 2048, 0.05, 0.4
_ALPHAS, _TEMPERATURES = np.arange(1, 9) / 50, np.arange(16) / 12
_TRIALS, _SWEEPS = 4, 100


def races() -> Rows:
    """The NumPy loop runs twenty sweeps of one cue, and its time is scaled up."""
    loop = timed("memories:numpy_recall", 20)
    for work, cues, sweeps, form in [
        ("one cue, 100 sweeps", 1, 100, "matrix"),
        ("one cue, 1000 sweeps", 1, 1000, "matrix"),
        ("64 cues, 100 sweeps", 64, 100, "matrix"),
        ("64 cues, 100 sweeps, `dense(degree=2)`", 64, 100, "patterns"),
    ]:
        ours = timed("memories:our_recall", cues, sweeps, form)
        numba = timed("memories:numba_recall", cues, sweeps, form)
        scaled = loop.scaled(cues * sweeps / 20)
        for peer, theirs in (("NumPy loop", scaled), ("numba", numba)):
            yield row(
                f"`recall`, {work}", peer, theirs, ours, _agreement(ours.answer, theirs.answer)
            )

    ours, numba = timed("memories:our_phases"), timed("memories:numba_phases")
    sweeps = len(_ALPHAS) * len(_TEMPERATURES) * _TRIALS * _SWEEPS
    work, at = "`phase_diagram`, 8 loads × 16 temperatures × 4 trials", (1, 4)
    answers = _agreement(ours.answer[at], numba.answer[at])
    yield row(work, "NumPy loop", loop.scaled(sweeps / 20), ours, "see numba")
    yield row(work, "numba", numba, ours, answers)

    ours = timed("memories:our_large_phases", once=True)
    scaled = timed("memories:numba_phases", 20_000, [0.05], 1, 20, once=True)
    work = "`phase_diagram`, N = 20,000, 16 temperatures, 20 sweeps"
    yield row(work, "numba", scaled, ours, _agreement(ours.answer[0, 4], scaled.answer[0, 4]))


def _agreement(ours: float, theirs: float) -> str:
    """One state's overlap fluctuates by about 0.007."""
    return f"overlaps {ours:.2f} and {theirs:.2f}" + f" {WRONG}" * bool(abs(ours - theirs) > 0.04)


@functools.cache
def _hebb() -> tuple[np.ndarray, np.ndarray]:
    x = np.random.default_rng(0).choice(np.float32([-1, 1]), (round(_ALPHA * _N), _N))
    couplings = x.T @ x / _N
    np.fill_diagonal(couplings, 0)
    return x, couplings


def prepare(*_: object) -> None:
    import jaxcap  # noqa: F401

    _hebb()


def our_recall(cues: int, sweeps: int, form: str) -> float:
    import jax

    from jaxcap import networks

    (x, couplings), key = _hebb(), jax.random.key(0)
    memory = couplings if form == "matrix" else networks.dense(x, 2)
    ends = networks.recall(memory, x[:cues], temperature=_TEMPERATURE, max_steps=sweeps, key=key)
    return float(np.mean(np.asarray(ends.states) * x[:cues]))


def our_phases(
    n: int = _N, alphas: np.ndarray = _ALPHAS, trials: int = _TRIALS, sweeps: int = _SWEEPS
) -> np.ndarray:
    from jaxcap import networks

    options = {"alphas": alphas, "temperatures": _TEMPERATURES, "trials": trials, "sweeps": sweeps}
    return networks.phase_diagram("hebb", n=n, **options).mean()[0]


def our_large_phases() -> np.ndarray:
    return our_phases(20_000, [0.05], 1, 20)


@one_thread
def numpy_recall(sweeps: int) -> float:
    (x, couplings), rng = _hebb(), np.random.default_rng(0)
    state, order = x[0].copy(), rng.permutation(_N)
    for _ in range(sweeps):
        noise = _TEMPERATURE / 2 * rng.logistic(size=_N)
        for node in order:
            state[node] = 1 if couplings[node] @ state > noise[node] else -1
    return float(np.mean(state * x[0]))


@functools.cache
def _compiled() -> dict[str, Callable[..., float]]:
    """The two fastest plain loops: one keeps the fields, and one the overlaps."""
    import numba

    @numba.njit(fastmath=True)
    def matrix(couplings, pattern, temperature, sweeps, rng):
        state, fields = pattern.copy(), couplings @ pattern
        for _ in range(sweeps):
            for i in range(len(state)):
                u = rng.random()
                change = (
                    np.float32(1 if fields[i] > temperature / 2 * np.log(u / (1 - u)) else -1)
                    - state[i]
                )
                if change:
                    state[i] += change
                    for j in range(len(state)):
                        fields[j] += change * couplings[i, j]
        return np.mean(state * pattern)

    @numba.njit(fastmath=True)
    def patterns(columns, pattern, temperature, sweeps, rng):
        (n, p), state, overlaps = columns.shape, pattern.copy(), pattern @ columns
        for _ in range(sweeps):
            for i in range(n):
                field, u = np.float32(-p * state[i]), rng.random()
                for k in range(p):
                    field += columns[i, k] * overlaps[k]
                change = (
                    np.float32(1 if field > n * temperature / 2 * np.log(u / (1 - u)) else -1)
                    - state[i]
                )
                if change:
                    state[i] += change
                    for k in range(p):
                        overlaps[k] += change * columns[i, k]
        return np.mean(state * pattern)

    return {"matrix": matrix, "patterns": patterns}


def numba_recall(cues: int, sweeps: int, form: str) -> float:
    (x, couplings), rng = _hebb(), np.random.default_rng(0)
    memory = couplings if form == "matrix" else np.ascontiguousarray(x.T)
    return float(
        np.mean([_compiled()[form](memory, cue, _TEMPERATURE, sweeps, rng) for cue in x[:cues]])
    )


def numba_phases(
    n: int = _N, alphas: np.ndarray = _ALPHAS, trials: int = _TRIALS, sweeps: int = _SWEEPS
) -> np.ndarray:
    rng, overlaps = np.random.default_rng(0), np.zeros((len(alphas), len(_TEMPERATURES)))
    for place, _ in np.ndindex(len(alphas), trials):
        columns = rng.choice(np.float32([-1, 1]), (n, round(alphas[place] * n)))
        cue = columns[:, 0].copy()
        overlaps[place] += [
            _compiled()["patterns"](columns, cue, t, sweeps, rng) for t in _TEMPERATURES
        ]
    return overlaps / trials
