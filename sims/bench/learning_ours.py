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
    penalty: float | None,
    n: int,
    loads: np.ndarray,
    trials: int,
    load_by_load: bool = False,
) -> np.ndarray:
    """By load, trial and input."""
    # A cap on the steps, here the default one, makes a sweep use the plain rule.
    options = {"potential": _LOSSES[loss], "max_steps": 1000 if load_by_load else None}
    rule = partial(jaxcap.rules.minimize, penalty=penalty, **options)
    measures = {"weights": lambda fit, x, y, mask: fit.weights}
    result = jaxcap.sweep(rule, n=n, alphas=loads / n, trials=trials, task=_TASK, measures=measures)
    return result["weights"][0]


def simulated_errors(
    loss: str, penalty: float, n: int, alphas: np.ndarray, trials: int
) -> tuple[np.ndarray, ...]:
    """The loads as they were rounded, and the generalisation error's mean and standard error."""
    rule = partial(jaxcap.rules.minimize, potential=_LOSSES[loss], penalty=penalty)
    result = jaxcap.sweep(rule, n=n, alphas=alphas, trials=trials, task=_TASK)
    return result.alphas, *(of("generalization_error")[0] for of in (result.mean, result.sem))


def predicted_errors(loss: str, penalty: float, alphas: np.ndarray) -> np.ndarray:
    return jaxcap.theory.predict(_LOSSES[loss], alphas, _TASK, penalty=penalty).generalization_error
