"""Decoding against a loop over scikit-learn, and what the other analyses of recordings cost."""

import itertools
from typing import Any

import numpy as np

from bench.checks import Rows, agreement
from bench.experts import squared_hinge_fields
from bench.manifolds import Source, activations, sources
from bench.races import row
from bench.timing import Timing, call, one_thread, timed

Shape = tuple[int, int]  # rows, of 8 conditions, and neurons
_FOLDS, _SHUFFLES, _DICHOTOMIES = 10, 100, 35


def races(shapes: tuple[Shape, ...] = ((320, 200), (320, 50), (320, 1000))) -> Rows:
    for shape in shapes:
        # At its default tolerance, which is the one timed, the peer stops short of the optimum.
        exact = call("recordings:scikit_decode", shape, False, tol=1e-10, max_iter=10**5)
        yield from _race(f"{shape[0]} × {shape[1]}", shape, exact, 1e-9)


def long_races(shapes: tuple[Shape, ...] = ((1000, 400), (10_000, 2000))) -> Rows:
    """A tight tolerance would take the peer hours, so one dichotomy is compared at its default."""
    for name, data in [*sources(), *((f"{each[0]:,} × {each[1]:,}", each) for each in shapes)]:
        rough = call("recordings:scikit_decode", data, False, 1)
        standard_error = 0.5 / len(_recording(data)[0]) ** 0.5
        yield from _race(name, data, rough, standard_error)


def _race(name: str, data: Shape | Source, expected: np.ndarray, tolerance: float) -> Rows:
    """The peers are timed on one fold of one shuffle, and that is scaled up."""
    ours = timed("recordings:our_decode", data, once=True)
    answers = agreement(ours.answer[: len(expected)], expected, tolerance)
    theirs = timed("recordings:scikit_decode", data, True).scaled(_FOLDS * _SHUFFLES)
    yield row(f"`decode`, {name}", "scikit-learn `LinearSVC`", theirs, ours, answers)
    yield _against_newton(f"`decode`, {name}", data, False, ours, tolerance)


def _against_newton(
    work: str, data: Shape | Source, is_classes: bool, ours: Timing, tolerance: float
) -> dict[str, str]:
    theirs = timed("recordings:newton", data, is_classes, True).scaled(_FOLDS * _SHUFFLES)
    answers = agreement(ours.answer, call("recordings:newton", data, is_classes, False), tolerance)
    return row(work, "Newton in NumPy", theirs, ours, answers)


def classes(shapes: tuple[Shape, ...] = ((320, 200), (320, 50), (320, 1000), (3200, 200))) -> Rows:
    """The peer is timed as in `_race`. At its default tolerance a row or two may differ."""
    for shape in shapes:
        shuffled = timed("recordings:scikit_classify", shape, True)
        theirs = shuffled.scaled(_FOLDS * _SHUFFLES)
        ours = timed("recordings:our_classify", shape, once=True)
        expected = call("recordings:scikit_classify", shape, False)
        answers = agreement(ours.answer, expected, 0.5 / shape[0] ** 0.5)
        name = f"`classify`, {shape[0]:,} × {shape[1]:,}"
        yield row(name, "scikit-learn `LinearSVC`", theirs, ours, answers)
        yield _against_newton(name, shape, True, ours, 0.5 / shape[0] ** 0.5)


def sizes() -> Rows:
    small, large = (320, 200), (10_000, 2000)
    for work, function, data, options in [
        ('`decode`, 320 × 200, `loss="square"`', "our_decode", small, {"loss": "square"}),
        ('`decode`, 10,000 × 2,000, `loss="square"`', "our_decode", large, {"loss": "square"}),
        ("`decode`, 10,000 × 2,000, one dichotomy", "our_decode", large, {"dichotomies": 1}),
        ("`classify`, 320 × 200", "our_classify", small, {}),
        ("`classify`, 320 × 200 × 20 times", "our_classify", small, {"times": 20}),
        ("`abstraction`, 320 × 200, 100 nulls", "our_abstraction", small, {}),
        ("`abstraction`, 10,000 × 2,000, no nulls", "our_abstraction", large, {"nulls": 0}),
        ("`few_shot`, 25,000 × 512", "our_few_shot", (50, 500, 512), {}),
    ]:
        ours = timed(f"recordings:{function}", data, once=True, **options)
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


def _recording(data: Shape | Source) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The activity, and each row's condition and fold. A layer's groups are dealt to conditions."""
    if isinstance(data, str) or len(data) == 3:
        x, groups = activations(data)
        x, conditions = x[:, np.ptp(x, axis=0) > 0].astype(float), groups % 8
    else:
        (rows, neurons), rng = data, np.random.default_rng(0)
        conditions = np.arange(rows) * 8 // rows
        x = rng.normal(size=data)
        x += 4 / neurons**0.5 * rng.normal(size=(8, neurons))[conditions]
    return x, conditions, np.arange(len(x)) % _FOLDS


def our_decode(data: Shape | Source, **options: Any) -> np.ndarray:
    import jaxcap

    x, conditions, folds = _recording(data)
    return jaxcap.decoding.decode(
        x, conditions, folds=folds, shuffles=_SHUFFLES, **options
    ).accuracy


def our_classify(shape: Shape, times: int = 1) -> np.ndarray:
    import jaxcap

    x, conditions, folds = _recording(shape)
    if times > 1:
        x = (x[..., None] + np.random.default_rng(1).normal(size=(*shape, times))) / 2**0.5
    return jaxcap.decoding.classify(x, conditions, folds=folds, shuffles=_SHUFFLES).accuracy


def our_abstraction(shape: Shape, **options: Any) -> np.ndarray:
    import jaxcap

    return jaxcap.decoding.abstraction(*_recording(shape)[:2], **options).ccgp


def our_few_shot(source: Source) -> float:
    import jaxcap

    return jaxcap.manifolds.few_shot(*activations(source)).mean_error


def our_capacity(source: Source, over: str) -> float:
    import jaxcap

    return jaxcap.manifolds.capacity(*activations(source), over=over).error


@one_thread
def scikit_decode(
    data: Shape | Source, is_shuffled: bool, dichotomies: int = _DICHOTOMIES, **options: float
) -> np.ndarray:
    """With scikit-learn's defaults, which choose the faster of its two solvers."""
    from sklearn.preprocessing import StandardScaler
    from sklearn.svm import LinearSVC

    x, conditions, folds = _recording(data)
    if is_shuffled:
        conditions = np.random.default_rng(1).permutation(conditions)
    halves = [(0, *others) for others in itertools.combinations(range(1, 8), 3)][:dichotomies]
    shares = 1 / (8 * np.bincount(conditions)[conditions])
    accuracy = np.zeros(len(halves))
    for fold in range(1 if is_shuffled else _FOLDS):
        is_test = folds == fold
        z = StandardScaler().fit(x[~is_test]).transform(x)
        weights = None if is_shuffled else len(x) * shares[~is_test]  # the timed peer is spared
        for place, half in enumerate(halves):
            y = np.isin(conditions, half)
            model = LinearSVC(**options).fit(z[~is_test], y[~is_test], weights)
            accuracy[place] += shares[is_test] @ (model.predict(z[is_test]) == y[is_test])
    return accuracy.round(12)


@one_thread
def scikit_classify(shape: Shape, is_shuffled: bool) -> float:
    """The conditions are equally large, so the rows need no weights."""
    from sklearn.preprocessing import StandardScaler
    from sklearn.svm import LinearSVC

    x, conditions, folds = _recording(shape)
    if is_shuffled:
        conditions = np.random.default_rng(1).permutation(conditions)
    right = 0
    for fold in range(1 if is_shuffled else _FOLDS):
        is_test = folds == fold
        z = StandardScaler().fit(x[~is_test]).transform(x)
        model = LinearSVC().fit(z[~is_test], conditions[~is_test])
        right += np.sum(model.predict(z[is_test]) == conditions[is_test])
    return right / len(x)


@one_thread
def newton(data: Shape | Source, is_classes: bool, is_shuffled: bool) -> np.ndarray:
    """The accuracies. It weighs all rows alike, which is right where the conditions are equal."""
    x, conditions, folds = _recording(data)
    if is_shuffled:
        conditions = np.random.default_rng(1).permutation(conditions)
    halves = [(0, *others) for others in itertools.combinations(range(1, 8), 3)]
    sides = np.array(
        [2.0 * np.isin(conditions, each) - 1 for each in (range(8) if is_classes else halves)]
    )
    fields = np.zeros(sides.shape)
    for is_test in folds == np.arange(1 if is_shuffled else _FOLDS)[:, None]:
        deviations = x[~is_test].std(axis=0)
        z = (x - x[~is_test].mean(axis=0)) / np.where(deviations > 0, deviations, np.inf)
        fields[:, is_test] = squared_hinge_fields(z[~is_test], z[is_test], sides[:, ~is_test])
    return np.mean(fields.argmax(axis=0) == conditions if is_classes else sides * fields > 0, -1)
