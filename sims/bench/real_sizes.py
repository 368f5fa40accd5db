"""The hard margin at real sizes, against the faster of SciPy's solvers."""

import os
from collections.abc import Iterator

import numpy as np

from bench.checks import Rows, agreement
from bench.races import row
from bench.timing import call, timed

_SIDES = "real_sizes_sides"


def real_sizes(shrink: int = 1) -> Rows:
    """`shrink` divides every size, for a quick check."""
    for name, x, y in _sets(shrink):
        theirs, peer = timed(f"{_SIDES}:nnls_margin", x, y), "SciPy `nnls`"
        highs = timed(f"{_SIDES}:highs_verdict", x, y, seconds=theirs.warm)
        ours = timed(f"{_SIDES}:our_margin", x, y)
        answers = agreement(ours.answer, theirs.answer, 1e-8)
        if highs.answer is not None and highs.warm < theirs.warm:
            theirs, peer = highs, "SciPy HiGHS"
        verdict = "separable" if ours.answer else "not separable"
        work = f"`separability`, {name} {x.shape[0]} × {x.shape[1]}, {verdict}"
        yield row(work, peer, theirs, ours, answers)

    n, trials, few = 500 // shrink, 20, 2
    sets = call("ours:pattern_sets", "random", few, n, 4 * n, "gaussian")
    theirs = timed(f"{_SIDES}:nnls_capacities", sets)
    ours = timed(f"{_SIDES}:our_capacities", n, trials)
    answers = agreement(ours.answer[:few], theirs.answer, 0)
    scaled = theirs.scaled(trials / few)
    yield row(f"`capacity_curve`, N = {n}", "a bisection over `nnls`", scaled, ours, answers)

    x, y = _gaussian(64, 20_000 // shrink)
    theirs, ours = timed(f"{_SIDES}:nnls_margin", x, y), timed(f"{_SIDES}:our_stability", x, y)
    answers = agreement(ours.answer, theirs.answer, 1e-8)
    yield row(f"`max_stability`, 64 × {x.shape[1]:,}", "SciPy `nnls`", theirs, ours, answers)


def _sets(shrink: int) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each group of activations gets a random label, half of them each."""
    rng = np.random.default_rng(0)
    if path := os.environ.get("JAXCAP_ACTIVATIONS"):
        with np.load(path) as data:
            name, x, groups = "activations", data["x"].astype(float), data["groups"]
    else:
        name, groups = "rectified clouds", np.arange(2500) // 50
        x = np.maximum(rng.normal(size=(50, 512))[groups] + 3 * rng.normal(size=(2500, 512)), 0)
    groups = np.unique(groups, return_inverse=True)[1]
    y = rng.permutation(np.resize([1.0, -1.0], groups.max() + 1))[groups]
    for columns in (256, 400, 512):
        yield name, x[::shrink, : columns // shrink], y[::shrink]
    layer = rng.normal(size=(x.shape[1], 1024 // shrink)) / x.shape[1] ** 0.5
    yield f"{name} through a random layer,", np.maximum(x[::shrink] @ layer, 0), y[::shrink]
    for columns, spread in ((300, 1.5), (1024, 3)):
        noise = spread * rng.normal(size=(len(groups), columns // shrink))
        clouds = np.maximum(rng.normal(size=(groups.max() + 1, noise.shape[1]))[groups] + noise, 0)
        yield "rectified clouds", clouds[::shrink], y[::shrink]
    for rows, columns in ((1700, 900), (1900, 1000), (1000, 2000)):
        yield "Gaussian", *_gaussian(rows // shrink, columns // shrink)


def _gaussian(p: int, n: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    return rng.normal(size=(p, n)), rng.choice([-1.0, 1.0], p)
