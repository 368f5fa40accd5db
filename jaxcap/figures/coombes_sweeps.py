"""The simulations behind Coombes and Campbell's four figures, with their theory curves."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap import rules, tasks, theory
from jaxcap.core.task import Draw, Task
from jaxcap.engine.result import Sweep, warn_of_failures
from jaxcap.engine.sweep import quiet_sweep
from jaxcap.figures.figure import Arrays, Settings

BIAS = 0.6
_BIASED_TRIALS = 25  # biased patterns are checked, not drawn
CLOSED_FORMS: dict[str, Any] = {"inverse_hebb": "inverse_hebb", "feature_matrix": "feature_matrix"}
STABLE_RULES: dict[str, Any] = {
    "stabilized_inverse_hebb": "stabilized_inverse_hebb",
    "feature_matrix": "feature_matrix",
    "as_printed": functools.partial(rules.stabilized_inverse_hebb, rate=2.0, sharpness=0.1),
}
_TO_SATURATION, _BEYOND_SATURATION = np.arange(1, 21) / 20, np.arange(1, 41) / 10


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _EitherTask(Task):
    """The teacher task or the random one, by a traced switch, so that both share one program."""

    teacher: Task
    random: Task
    has_teacher: Any

    def _draw(self, key: Array, n: int, p: int, dtype: Any) -> Draw:
        # Under one key the two tasks have the same inputs.
        sample, test = self.teacher._draw(key, n, p, dtype)
        labels = jnp.where(self.has_teacher, sample.y, self.random._draw(key, n, p, dtype).sample.y)
        return Draw(sample._replace(y=labels), test)

    def _settings(self) -> dict[str, Any]:
        return (self.teacher if self.has_teacher else self.random)._settings()


def _sweep(settings: Settings, by_label: dict[str, Any], grid: np.ndarray, task: Any) -> Sweep:
    # At small n, loads that round to no patterns or to the same number are left out.
    alphas = np.setdiff1d(np.round(grid * settings.n), 0) / settings.n
    return quiet_sweep(
        by_label, settings.n, alphas, settings.trials, task, settings.seed, dtype=settings.dtype
    )


def _arrays(result: Sweep) -> Arrays:
    warn_of_failures(result, expected=["as_printed"])
    axes = {"rules": np.array(result.rules), "alphas": result.alphas, "n": np.array(result.n)}
    return axes | result.arrays


def _closed_forms(settings: Settings, has_teacher: bool, mean: float = 0.0) -> Sweep:
    task = _EitherTask(
        tasks.teacher(input_mean=mean), tasks.random(input_mean=mean, label_mean=mean), has_teacher
    )
    result = _sweep(settings, CLOSED_FORMS, _BEYOND_SATURATION, task)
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
        settings.shared["teacher"] = _arrays(_closed_forms(settings, has_teacher=True)) | {
            "theory_alphas": alphas,
            "least_squares_training": theory.training_error("pseudo_inverse", alphas, "teacher"),
            "least_squares_generalization": theory.generalization_error("pseudo_inverse", alphas),
            "optimal_generalization": theory.generalization_error("max_stability", alphas),
        }
    return dict(settings.shared["teacher"])
