"""Regression sweeps and learning curves, against loops over scikit-learn and SciPy."""

import functools
from functools import partial

import numpy as np
import scipy.linalg

from bench.checks import N, Rows, agreement
from bench.manifolds import Source, activations, sources
from bench.races import row
from bench.timing import call, one_thread, timed

_RIDGES, _DRAWS, _RIDGE = np.logspace(-2, 3, 20), 20, 0.1


def races(trials: int = 100, few: int = 2) -> Rows:
    """The peer of a sweep runs on a `few` of the sets, and its time is scaled up."""
    for loads in (np.arange(40, 401, 40), np.arange(10, 401, 10)):
        sets = call("regression:pattern_sets", few, loads[-1])
        ours = timed("regression:our_sweep", loads, trials)
        for peer, theirs in {
            "scikit-learn `Ridge`": timed("regression:scikit_sweep", sets, loads),
            "one `eigh` for each load": timed("experts:ridge_sweep", sets, loads, _RIDGES),
        }.items():
            answers = agreement(ours.answer[..., :few] / theirs.answer, 1, 1e-5)
            work = f"20 ridges × {len(loads)} loads"
            yield row(work, peer, theirs.scaled(trials / few), ours, answers)

    for name, source in [("digits, RBF kernel", None), *sources()]:
        ours = timed("regression:our_curve", source, predict=False)
        for peer in ("scikit-learn", "SciPy Cholesky"):
            theirs = timed("regression:peer_curve", source, peer, _DRAWS)
            answers = agreement(ours.answer / theirs.answer, 1, 1e-6)
            yield row(f"`learning_curve`, {name}", peer, theirs, ours, answers)
        default = timed("regression:our_curve", source, predict=True)
        yield row("the same with its prediction, as by default", peer, theirs, default, "as above")


def sizes() -> Rows:
    """Ten sizes and twenty draws, with the prediction that is the default at that size."""
    for name, source, kernel in [
        ("digits, 1797 rows", None, "rbf"),
        ("600 × 64", (10, 60, 64), "rbf"),
        ("6000 × 64", (10, 600, 64), "rbf"),
        ("2500 × 512", (50, 50, 512), "linear"),
        ("25,000 × 512", (50, 500, 512), "linear"),
    ]:
        whole = timed("regression:our_curve", source, predict=True, kernel=kernel, once=True)
        yield {
            "`learning_curve`": f"{name}, {kernel}",
            "first call, s": f"{whole.cold:.1f}",
            "method": whole.answer,
            "peak GB": f"{whole.gigabytes:.2f}",
        }


def pattern_sets(trials: int, p: int) -> list[list[np.ndarray]]:
    """The very sets that a sweep with seed 0 draws, as [x, y, teacher]."""
    import jax

    import jaxcap

    jax.config.update("jax_enable_x64", True)
    keys = (jax.random.split(jax.random.fold_in(jax.random.key(0), t))[0] for t in range(trials))
    return [list(map(np.array, jaxcap.tasks.linear(0.5).sample(key, N, p))) for key in keys]


def our_sweep(loads: np.ndarray, trials: int) -> np.ndarray:
    import jaxcap

    task, grid = jaxcap.tasks.linear(0.5), {"ridge": _RIDGES}
    result = jaxcap.sweep("least_squares", alphas=loads / N, trials=trials, task=task, grid=grid)
    return result["test_mse"][0]


@one_thread
def scikit_sweep(sets: list[list[np.ndarray]], loads: np.ndarray) -> np.ndarray:
    from sklearn.linear_model import Ridge

    errors = np.empty((len(_RIDGES), len(loads), len(sets)))
    for ridge, load, trial in np.ndindex(errors.shape):
        (x, y, teacher), p = sets[trial], loads[load]
        weights = Ridge(_RIDGES[ridge], fit_intercept=False).fit(x[:p], y[:p]).coef_
        errors[ridge, load, trial] = np.sum((weights - teacher) ** 2) + 0.25
    return errors


@functools.cache
def _problem(source: Source | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Features, one-hot targets, and ten sizes up to four fifths of the rows."""
    from sklearn.datasets import load_digits

    x, groups = load_digits(return_X_y=True) if source is None else activations(source)
    x = x.astype(float) / np.sqrt(np.mean(np.sum(x.astype(float) ** 2, axis=1)))
    return x, 1.0 * (groups[:, None] == np.unique(groups)), np.arange(1, 11) * len(x) * 2 // 25


def prepare(source: Source | None = None, *_: object) -> None:
    """Imports and data, which are not timed."""
    import sklearn.kernel_ridge  # noqa: F401

    import jaxcap  # noqa: F401

    if not isinstance(source, list | np.ndarray | int):
        _problem(source)


def our_curve(source: Source | None, predict: bool, kernel: str | None = None) -> object:
    import jaxcap

    kernel = kernel or ("rbf" if source is None else "linear")
    curve = jaxcap.learning_curve(*_problem(source), _RIDGE, kernel, False, _DRAWS, predict=predict)
    return curve.method if predict else curve["test_mse"]


@one_thread
def peer_curve(source: Source | None, peer: str, draws: int) -> np.ndarray:
    """It computes a kernel only once."""
    from sklearn.kernel_ridge import KernelRidge
    from sklearn.linear_model import Ridge

    x, y, sizes = _problem(source)
    kernel = _rbf_kernel() if source is None else None
    solve = partial(_cholesky_solve, ridge=_RIDGE)

    def answers(train: np.ndarray, test: np.ndarray) -> np.ndarray:
        if kernel is not None:
            gram, across = kernel[np.ix_(train, train)], kernel[np.ix_(test, train)]
            if peer == "scikit-learn":
                return KernelRidge(_RIDGE, kernel="precomputed").fit(gram, y[train]).predict(across)
            return across @ solve(gram, y[train])
        rows = x[train]
        if peer == "scikit-learn":
            return Ridge(_RIDGE, fit_intercept=False).fit(rows, y[train]).predict(x[test])
        if len(train) < x.shape[1]:
            return x[test] @ (rows.T @ solve(rows @ rows.T, y[train]))
        return x[test] @ solve(rows.T @ rows, rows.T @ y[train])

    errors = np.empty((len(sizes), draws))
    for place, draw in np.ndindex(errors.shape):
        train, test = np.split(np.random.default_rng([0, draw]).permutation(len(x)), [sizes[place]])
        errors[place, draw] = np.sum((answers(train, test) - y[test]) ** 2) / len(test)
    return errors


def _rbf_kernel() -> np.ndarray:
    from sklearn.metrics.pairwise import rbf_kernel

    x = _problem(None)[0]
    return rbf_kernel(x, gamma=1 / x.var(axis=0).sum())


def _cholesky_solve(gram: np.ndarray, y: np.ndarray, ridge: float) -> np.ndarray:
    gram[np.diag_indices_from(gram)] += ridge
    factor = scipy.linalg.cho_factor(gram.T, True, overwrite_a=True, check_finite=False)
    return scipy.linalg.cho_solve(factor, y, check_finite=False)
