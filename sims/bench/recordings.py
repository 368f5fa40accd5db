"""Decoding against a loop over scikit-learn, and what the other analyses of recordings cost."""

import itertools

import numpy as np

from bench.checks import Rows, agreement
from bench.manifolds import Source, activations, sources
from bench.races import row
from bench.timing import call, one_thread, timed

Shape = tuple[int, int]  # trials for each of 8 conditions, and neurons
_FOLDS, _SHUFFLES = 10, 100


def races(shapes: tuple[Shape, ...] = ((40, 200), (40, 50))) -> Rows:
    """The peer is timed on one fold of one shuffle, and that is scaled up."""
    for shape in shapes:
        # At its default tolerance, which is the one timed, the peer stops short of the optimum.
        exact = call("recordings:scikit_decode", shape, False, tol=1e-10, max_iter=10**5)
        shuffled = timed("recordings:scikit_decode", shape, True)
        theirs = shuffled._replace(warm=shuffled.warm * _FOLDS * _SHUFFLES)
        ours = timed("recordings:our_decode", shape, _SHUFFLES, once=True)
        answers = agreement(ours.answer, exact, 1e-9)
        work = f"`decode`, 8 × {shape[0]} trials × {shape[1]} neurons"
        yield row(work, "scikit-learn `LinearSVC`", theirs, ours, answers)


def sizes() -> Rows:
    for work, function, *arguments in [
        ('`decode`, 320 × 200, `loss="square"`', "our_decode", (40, 200), _SHUFFLES, "square"),
        ("`decode`, 10,000 × 2,000, 4 shuffles", "our_decode", (1250, 2000), 4),
        ("`abstraction`, 320 × 200, 20 nulls", "our_abstraction", (40, 200), 20),
        ("`few_shot`, 25,000 × 512", "our_few_shot", (50, 500, 512)),
    ]:
        ours = timed(f"recordings:{function}", *arguments, once=True)
        yield {
            "work": work,
            "first call, s": f"{ours.cold:.1f}",
            "peak GB": f"{ours.gigabytes:.2f}",
        }


def jackknife() -> Rows:
    for name, source in [("10 × 50 × 512", (10, 50, 512)), *sources()]:
        runs = {
            k: timed("recordings:our_capacity", source, k) for k in ("draws", "points", "groups")
        }
        yield {"`manifolds.capacity`": name} | {
            f"over {k}, s (first call)": f"{run.warm:.2f} ({run.cold:.1f})"
            for k, run in runs.items()
        }


def prepare(*_: object) -> None:
    import sklearn.svm  # noqa: F401

    import jaxcap  # noqa: F401


def _recording(shape: Shape) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The activity, and each row's condition and fold."""
    (trials, neurons), rng = shape, np.random.default_rng(0)
    conditions = np.repeat(np.arange(8), trials)
    x = rng.normal(size=(8 * trials, neurons))
    x += 4 / neurons**0.5 * rng.normal(size=(8, neurons))[conditions]
    return x, conditions, np.arange(len(x)) % _FOLDS


def our_decode(shape: Shape, shuffles: int, loss: str = "squared_hinge") -> np.ndarray:
    import jaxcap

    x, conditions, folds = _recording(shape)
    return jaxcap.decoding.decode(x, conditions, folds=folds, loss=loss, shuffles=shuffles).accuracy


def our_abstraction(shape: Shape, nulls: int) -> np.ndarray:
    import jaxcap

    return jaxcap.decoding.abstraction(*_recording(shape)[:2], nulls=nulls).ccgp


def our_few_shot(source: Source) -> float:
    import jaxcap

    return jaxcap.manifolds.few_shot(*activations(source)).mean_error


def our_capacity(source: Source, over: str) -> float:
    import jaxcap

    return jaxcap.manifolds.capacity(*activations(source), over=over).error


@one_thread
def scikit_decode(shape: Shape, is_shuffled: bool, **options: float) -> np.ndarray:
    """With scikit-learn's defaults, which choose the faster of its two solvers."""
    from sklearn.svm import LinearSVC

    x, conditions, folds = _recording(shape)
    if is_shuffled:
        conditions = np.random.default_rng(1).permutation(conditions)
    halves = [(0, *others) for others in itertools.combinations(range(1, 8), 3)]
    right = np.zeros(len(halves))
    for fold in range(1 if is_shuffled else _FOLDS):
        is_test = folds == fold
        z = (x - x[~is_test].mean(axis=0)) / x[~is_test].std(axis=0)
        for place, half in enumerate(halves):
            y = np.isin(conditions, half)
            model = LinearSVC(**options).fit(z[~is_test], y[~is_test])
            right[place] += np.sum(model.predict(z[is_test]) == y[is_test])
    return right / len(x)
