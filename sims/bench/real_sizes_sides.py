"""Both sides of the races in `real_sizes`. A margin of 0 stands for "not separable"."""

import bisect

import jax
import numpy as np
from scipy.optimize import linprog, nnls
from threadpoolctl import threadpool_limits

import jaxcap


def our_margin(x: np.ndarray, y: np.ndarray) -> float:
    answer = jaxcap.separability(x, y)
    return 0.0 if answer.verdict == "not_separable" else answer.margin


def our_stability(x: np.ndarray, y: np.ndarray) -> float:
    jax.config.update("jax_enable_x64", True)
    return np.min(y * (x @ np.asarray(jaxcap.rules.max_stability(x, y).weights)))


def our_capacities(n: int, trials: int) -> np.ndarray:
    """The most patterns that each trial stores."""
    curve = jaxcap.capacity_curve(n=n, alphas=np.arange(1, 4 * n + 1) / n, trials=trials)
    return np.sum(curve.verdicts == 1, axis=0)


def nnls_margin(x: np.ndarray, y: np.ndarray) -> float:
    """Lawson and Hanson's least-distance problem."""
    system = np.vstack([y * x.T, np.ones(len(y))])
    with threadpool_limits(1):
        strengths, _ = nnls(
            system, np.eye(1, len(system), len(system) - 1)[0], maxiter=100 * len(y)
        )
    distance = np.linalg.norm(system[:-1] @ strengths) / strengths.sum()
    return distance if distance > 1e-9 else 0.0


def highs_verdict(x: np.ndarray, y: np.ndarray, seconds: float) -> bool | None:
    """Whether the origin lies outside the hull of the y·x; None if the time runs out."""
    system = np.vstack([y * x.T, np.ones(len(y))])
    options = {"presolve": False, "time_limit": seconds}
    found = linprog(np.zeros(len(y)), A_eq=system, b_eq=np.eye(len(system))[-1], options=options)
    return {0: False, 2: True}.get(found.status)


def nnls_capacities(sets: np.ndarray) -> list[int]:
    """For sets given as [y | x]."""

    def capacity(z: np.ndarray) -> int:
        sizes = range(1, len(z) + 1)
        return bisect.bisect_left(sizes, True, key=lambda p: not nnls_margin(z[:p, 1:], z[:p, 0]))

    return [capacity(z) for z in sets.astype(float)]
