"""The best that we can write in NumPy and SciPy, where that is not what most users would run."""

import bisect
import functools

import numpy as np
from scipy.linalg import blas, lapack
from scipy.optimize import nnls
from scipy.special import erf, expit

from bench.timing import one_thread


@one_thread
def separable(sets: np.ndarray, loads: np.ndarray) -> np.ndarray:
    """Nested sets only get harder, so a few of the loads decide them all."""

    def fails(z: np.ndarray, p: int) -> bool:
        system = np.vstack([z[:p, 0] * z[:p, 1:].T, np.ones(p)])
        return nnls(system, np.eye(len(system))[-1], maxiter=100 * p)[1] < 1e-9

    keys = (functools.partial(fails, z) for z in sets.astype(float))
    firsts = [bisect.bisect_left(loads, True, key=key) for key in keys]
    return np.arange(len(loads))[:, None] < firsts


@one_thread
def ridge_sweep(sets: list[list[np.ndarray]], loads: np.ndarray, ridges: np.ndarray) -> np.ndarray:
    """One `eigh` for each load, of the smaller Gram matrix, serves all ridges."""
    errors = np.empty((len(ridges), len(loads), len(sets)))
    for load, trial in np.ndindex(errors.shape[1:]):
        x, y, teacher = sets[trial]
        x, y = x[: loads[load]], y[: loads[load]]
        is_wide = len(x) < x.shape[1]
        values, vectors = np.linalg.eigh(x @ x.T if is_wide else x.T @ x)
        solved = (y if is_wide else y @ x) @ vectors / (values + ridges[:, None]) @ vectors.T
        errors[:, load, trial] = np.sum(((solved @ x if is_wide else solved) - teacher) ** 2, 1)
    return errors + 0.25


@one_thread
def logistic(penalty: float, sets: np.ndarray, loads: np.ndarray) -> np.ndarray:
    """Newton's method, from the weights of the load before. By load, trial and input."""
    n = sets.shape[2] - 1
    found, ridge = np.empty((len(loads), len(sets), n)), penalty * n
    for trial, z in enumerate(sets.astype(float)):
        weights, signed = np.zeros(n), z[:, :1] * z[:, 1:]
        for place, p in enumerate(loads):
            for _ in range(50):
                pulls = expit(-signed[:p] @ weights)
                hessian = blas.dsyrk(1.0, signed[:p].T * np.sqrt(pulls * (1 - pulls)))
                hessian[np.diag_indices(n)] += ridge
                step = lapack.dposv(hessian, pulls @ signed[:p] - ridge * weights)[1]
                weights = weights + step / max(1, np.linalg.norm(step))  # full steps can diverge
                if np.abs(step).max() < 1e-3:  # what is left is about its square
                    break
            found[place, trial] = weights
    return found


@one_thread
def chain(units: int, n: int, examples: int, trials: int) -> float:
    """An erf committee as jaxcap's chain of overlaps, with all trials in each array."""
    rng, size = np.random.default_rng(0), 2 * units
    students = np.linalg.qr(rng.standard_normal((trials, n, units)), mode="r")
    students = np.concatenate([rng.standard_normal(students.shape), students], axis=1) / n**0.5
    for _ in range(examples):
        x = rng.standard_normal((trials, size + 1, 1))
        x[:, -1, 0] = np.sqrt(rng.chisquare(n - size, trials))
        fields = x[:, :size].mT @ students
        misses = erf(x[:, :units] / 2**0.5).sum(1) - erf(fields / 2**0.5).sum(2)
        steps = x * (
            misses[..., None] * np.exp(-(fields**2) / 2) * (2 / np.pi) ** 0.5 / (n * units)
        )
        steps[:, :size] += students
        students[:, :units] = steps[:, :units]
        students[:, units:] = np.linalg.cholesky(steps[:, units:].mT @ steps[:, units:]).mT
    both = np.concatenate([students, np.tile(np.eye(size, units), (trials, 1, 1))], axis=2)
    overlaps, outputs = both.mT @ both, np.repeat([-1, 1], units)
    sizes = np.sqrt(1 + np.diagonal(overlaps, 0, 1, 2))
    return (
        np.mean(outputs @ np.arcsin(overlaps / sizes[:, None] / sizes[..., None]) @ outputs) / np.pi
    )


def squared_hinge_fields(training: np.ndarray, test: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """`LinearSVC`'s for each row of `sides`, by Newton's method on the set of active rows."""
    training, test = (np.column_stack([each, np.ones(len(each))]) for each in (training, test))
    is_wide = len(training) < 2 * training.shape[1]
    gram = training @ training.T + np.eye(len(training)) / 2 if is_wide else None

    def loss(weights: np.ndarray, fields: np.ndarray) -> float:
        return weights @ weights / 2 + np.sum(np.maximum(1 - fields, 0) ** 2)

    def fitted(y: np.ndarray) -> np.ndarray:
        active, fields, last = np.arange(len(y)), 0 * y, 0 * training[0]
        for _ in range(50):
            rows = training[active]
            if is_wide:
                weights = lapack.dposv(gram[active][:, active], y[active])[1] @ rows
            else:
                matrix = blas.dsyrk(1.0, rows.T) + np.eye(rows.shape[1]) / 2
                weights = lapack.dposv(matrix, y[active] @ rows)[1]
            new = y * (training @ weights)
            if np.array_equal(active, np.flatnonzero(new < 1)):
                break
            while loss(weights, new) > loss(last, fields) + 1e-9:  # full steps can cycle
                weights, new = (weights + last) / 2, (new + fields) / 2
            active, fields, last = np.flatnonzero(new < 1), new, weights
        return weights

    return np.array(list(map(fitted, sides))) @ test.T
