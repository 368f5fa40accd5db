"""The simulations behind Coombes and Campbell's four figures, with their theory curves."""

import dataclasses
import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap import rules, tasks, theory
from jaxcap.core.fit import Fit
from jaxcap.core.norms import unit_length
from jaxcap.core.task import Draw, Sample, Task
from jaxcap.core.types import pytree
from jaxcap.engine.failures import LEFT_OUT_OF_MEANS, count_failures, warn_of_failures
from jaxcap.figures.figure import Arrays, Settings
from jaxcap.sweeps.design import Design
from jaxcap.sweeps.result import NOTED, Sweep
from jaxcap.sweeps.sweep import run_sweep

BIAS = 0.6
_BIASED_TRIALS = 25  # biased patterns are checked, not drawn
CLOSED_FORMS: dict[str, Any] = {"inverse_hebb": "inverse_hebb", "feature_matrix": "feature_matrix"}
STABLE_RULES: dict[str, Any] = {
    "stabilized_inverse_hebb": "stabilized_inverse_hebb",
    "feature_matrix": "feature_matrix",
    "as_printed": functools.partial(rules.stabilized_inverse_hebb, rate=2.0, sharpness=0.1),
}
_TO_SATURATION, _BEYOND_SATURATION = np.arange(1, 21) / 20, np.arange(1, 41) / 10


@pytree
class _EitherTask(Task):
    """The teacher task or the random one, by a traced switch, so that both share one program."""

    has_teacher: bool
    mean: float

    def _draw(self, key: Array, n: int, p: int, dtype: Any) -> Draw:
        # Under one key the two tasks have the same inputs.
        x, y, teacher = tasks.teacher(input_mean=self.mean)._draw(key, n, p, dtype).sample
        random = tasks.random(input_mean=self.mean, label_mean=self.mean)._draw(key, n, p, dtype)
        direction = unit_length(jnp.asarray(teacher))

        def angle_over_pi(fit: Fit, _: Array) -> Array:
            """The generalisation error, on unbiased inputs."""
            return jnp.arccos(jnp.clip(unit_length(fit.weights) @ direction, -1, 1)) / jnp.pi

        return Draw(Sample(x, jnp.where(self.has_teacher, y, random.sample.y)), angle_over_pi)


def _sweep(settings: Settings, by_label: dict[str, Any], grid: np.ndarray, task: Any) -> Sweep:
    # At small n, loads that round to no patterns or to the same number are left out.
    alphas = np.setdiff1d(np.round(grid * settings.n), 0) / settings.n
    design = Design.of(
        by_label, task, n=settings.n, alphas=alphas, seed=settings.seed, dtype=settings.dtype
    )
    return run_sweep(design, settings.trials, one_program=True)


def _arrays(result: Sweep) -> Arrays:
    statuses = dict(zip(result.rules, result["status"], strict=True))
    statuses.pop("as_printed", None)  # it is meant to diverge
    warn_of_failures(count_failures(statuses, NOTED), LEFT_OUT_OF_MEANS)
    axes = {"rules": np.array(result.rules), "alphas": result.alphas, "n": np.array(result.n)}
    return axes | result.arrays


def _closed_forms(settings: Settings, has_teacher: bool, mean: float = 0.0) -> Sweep:
    result = _sweep(settings, CLOSED_FORMS, _BEYOND_SATURATION, _EitherTask(has_teacher, mean))
    if not has_teacher:
        del result.arrays["generalization_error"]
    return result


def compile_closed_forms(settings: Settings) -> None:
    _closed_forms(dataclasses.replace(settings, trials=1), has_teacher=False)


def stabilities(settings: Settings) -> Arrays:
    kappa = np.linspace(0, 5, 101)
    return _arrays(_sweep(settings, STABLE_RULES, _TO_SATURATION, "random")) | {
        "theory_kappa": kappa,
        "gardner_capacity": theory.gardner_capacity(kappa),
        "feature_matrix_capacity": 1 / (1 + kappa**2),
    }


def errors_beyond_saturation(settings: Settings) -> Arrays:
    alphas = np.append(0.1, np.linspace(2, 4, 21))
    few = dataclasses.replace(settings, trials=min(settings.trials, _BIASED_TRIALS))
    biased = _arrays(_closed_forms(few, has_teacher=False, mean=BIAS))
    return _arrays(_closed_forms(settings, has_teacher=False)) | {
        "biased_training_error": biased["training_error"],
        "theory_alphas": alphas,
        "gardner_rs": theory.gardner_min_error(alphas),
        "gardner_1rsb": theory.gardner_min_error(alphas, rsb=1),
    }


def learning_a_teacher(settings: Settings) -> Arrays:
    if "teacher" not in settings.shared:
        alphas = np.arange(1, 201) / 50
        beyond = np.where(alphas > 1, 1, np.nan)  # up to saturation it is least squares
        settings.shared["teacher"] = _arrays(_closed_forms(settings, has_teacher=True)) | {
            "theory_alphas": alphas,
            "least_squares_training": theory.training_error("pseudo_inverse", alphas, "teacher"),
            "least_squares_generalization": theory.generalization_error("pseudo_inverse", alphas),
            "feature_matrix_training": beyond
            * theory.training_error("feature_matrix", alphas, "teacher"),
            "feature_matrix_generalization": beyond
            * theory.generalization_error("feature_matrix", alphas),
            "optimal_generalization": theory.generalization_error("max_stability", alphas),
        }
    return dict(settings.shared["teacher"])
