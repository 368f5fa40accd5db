"""jaxcap's side of the races on penalised losses: a teacher with 10% of its labels flipped."""

from functools import partial

import jax
import numpy as np

import jaxcap
from jaxcap import objectives

_TASK = jaxcap.tasks.teacher(noise=0.1)
_LOSSES = {"logistic": objectives.logistic(), "hinge": objectives.gardner_derrida(1, 1)}


def pattern_sets(trials: int, n: int, p: int) -> np.ndarray:
    """The very sets that a sweep with seed 0 draws, as [y | x]."""
    keys = (jax.random.split(jax.random.fold_in(jax.random.key(0), t))[0] for t in range(trials))
    return np.array([np.column_stack([y, x]) for x, y, _ in (_TASK.sample(k, n, p) for k in keys)])


def weights(
    loss: str,
    penalty: float,
    n: int,
    loads: np.ndarray,
    trials: int,
) -> np.ndarray:
    """By load, trial and input."""
    rule = partial(jaxcap.rules.minimize, penalty=penalty, potential=_LOSSES[loss])
    measures = {"weights": lambda fit, x, y, mask: fit.weights}
    result = jaxcap.sweep(rule, n=n, alphas=loads / n, trials=trials, task=_TASK, measures=measures)
    return result["weights"][0]
