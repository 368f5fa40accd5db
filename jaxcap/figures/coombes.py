"""Coombes and Campbell's four figures: their sweeps, their claims and their plots."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap import rules, tasks, theory
from jaxcap.core.fit import LEFT_OUT_OF_MEANS, Fit, Status, count_failures, warn_of_failures
from jaxcap.core.norms import unit_length
from jaxcap.core.task import Draw, Sample, Task
from jaxcap.core.types import pytree
from jaxcap.engine.hosts import blas_threads
from jaxcap.figures import coombes_remarks as remarks
from jaxcap.figures.figure import Arrays, Claim, Figure, Settings, lowest, over_trials
from jaxcap.results import plotting
from jaxcap.results.result import Estimate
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
        **remarks.on_stabilisation(settings.seed),
        "theory_kappa": kappa,
        "gardner_capacity": theory.gardner_capacity(kappa),
        "feature_matrix_capacity": 1 / (1 + kappa**2),
    }


def errors_beyond_saturation(settings: Settings) -> Arrays:
    alphas = np.append(0.1, np.linspace(2, 4, 21))
    few = dataclasses.replace(settings, trials=min(settings.trials, _BIASED_TRIALS))
    biased = _arrays(_closed_forms(few, has_teacher=False, mean=BIAS))
    with blas_threads(1):  # more would only spin, in SciPy's small problems
        broken = theory.gardner_min_error(alphas, rsb=1)
    return _arrays(_closed_forms(settings, has_teacher=False)) | {
        **remarks.on_matrices(settings.seed),
        "biased_training_error": biased["training_error"],
        "theory_alphas": alphas,
        "gardner_rs": theory.gardner_min_error(alphas),
        "gardner_1rsb": broken,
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


def _nearest(arrays: Arrays, alpha: float) -> int:
    return int(np.abs(arrays["alphas"] - alpha).argmin())


def check_stabilities(arrays: Arrays) -> list[Claim]:
    below = arrays["alphas"] < 0.8
    alphas = arrays["alphas"][below, None]
    stabilized, feature, _ = arrays["min_stability"][:, below]
    return [
        over_trials(
            "The Feature Matrix follows α = 1/(1 + κ²)",
            "κ over its theory, for α < 0.8",
            feature / theory.feature_matrix_stability(alphas),
            low=0.95,
            high=1.05,
        ),
        over_trials(
            "It comes near Gardner's optimum for α < 0.8",
            "κ over Gardner's, at the worst load",
            lowest(feature / theory.gardner_stability(alphas)),
            low=0.75,
        ),
        over_trials(
            "Stabilisation lifts Inverse-Hebb's stability away from zero",
            "κ less the unstabilised 1/√N, at the worst α < 0.8",
            lowest(stabilized - arrays["n"] ** -0.5),
            low=0,
        ),
        over_trials(
            "It does not reach the Feature Matrix's stability",
            "the Feature Matrix's lead in κ, for α < 0.8",
            feature - stabilized,
            low=0.01,
        ),
        over_trials(
            "It still stores patterns up to α = 1",
            "training error at α = 1",
            arrays["training_error"][0, -1],
            high=0.01,
        ),
        over_trials(
            "Eq. 6 has its fixed point with the printed ε = 2 and λ = 0.1",
            "share of runs that converge",
            arrays["status"][2] == Status.OK,
            low=0.5,
        ),
        *remarks.check_stabilisation(arrays),
    ]


def check_errors_beyond_saturation(arrays: Arrays) -> list[Claim]:
    alphas, errors = arrays["alphas"], arrays["training_error"]
    inverse, feature = errors[:, _nearest(arrays, 2)]
    return [
        *(
            over_trials(
                f"Both rules store {patterns} up to α = 1",
                "training error of the worse rule, at its worst α ≤ 1",
                -lowest(-measured[:, alphas <= 1]),
                high=0.001,
            )
            for patterns, measured in (
                ("unbiased patterns", errors),
                (f"biased patterns (here of mean {BIAS})", arrays["biased_training_error"]),
            )
        ),
        over_trials("Inverse-Hebb degrades gracefully", "its error at α = 2", inverse, high=0.2),
        over_trials(
            "The Feature Matrix fares far worse beyond saturation",
            "its error less Inverse-Hebb's at α = 2",
            feature - inverse,
            low=0.1,
        ),
        over_trials(
            "Neither beats Gardner's optimal curve",
            "least excess over it, for α > 2",
            lowest((errors - theory.gardner_min_error(alphas)[:, None])[:, alphas > 2]),
            low=0,
        ),
        *remarks.check_matrices(arrays),
    ]


def check_training_with_a_teacher(arrays: Arrays) -> list[Claim]:
    alphas, errors = arrays["alphas"], arrays["training_error"]
    loads_stored = arrays["stored"].cumprod(axis=1).sum(axis=1)
    inverse, feature = np.append(0, alphas)[loads_stored]
    quantity = "last load before its first error"
    return [
        over_trials(
            "With a teacher, Inverse-Hebb's capacity is about 1.5",
            quantity,
            inverse,
            low=1.25,
            high=1.75,
        ),
        over_trials("The Feature Matrix's stays at 1", quantity, feature, low=0.9, high=1.25),
        over_trials(
            "Inverse-Hebb learns the training set better",
            "its lead in training error, for α > 1",
            (errors[1] - errors[0])[alphas > 1],
            low=0.001,
        ),
    ]


def check_generalization(arrays: Arrays) -> list[Claim]:
    alphas, errors = arrays["alphas"], arrays["generalization_error"]
    inverse, feature = errors
    least_squares, optimal = (
        np.interp(alphas, arrays["theory_alphas"], arrays[f"{name}_generalization"])[:, None]
        for name in ("least_squares", "optimal")
    )
    return [
        over_trials(
            "The Feature Matrix over-fits as P approaches N",
            "its error at α = 1 less that at α = 0.6",
            feature[_nearest(arrays, 1)] - feature[_nearest(arrays, 0.6)],
            low=0.01,
        ),
        over_trials(
            "It agrees with the pseudo-inverse's theory below saturation",
            "its error less the theory's, for α < 1",
            (feature - least_squares)[alphas < 1],
            low=-0.02,
            high=0.02,
        ),
        over_trials(
            "The optimal perceptron's curve bounds both rules",
            "least excess over it, for α ≥ 0.5, where the curves have parted",
            lowest((errors - optimal)[:, alphas >= 0.5]),
            low=0,
        ),
        over_trials(
            "Beyond saturation Inverse-Hebb generalises better",
            "its lead in generalisation error, for α > 1",
            (feature - inverse)[alphas > 1],
            low=0.001,
        ),
    ]


_OURS = plotting.looks(["feature_matrix"])[0].color
_NEW_THEORY = ("Feature Matrix, our theory", "-")


def _simulations(arrays: Arrays, measure: str) -> Iterator[tuple[Any, Any, str, plotting.Look]]:
    names = arrays["rules"].tolist()
    for name, samples, look in zip(names, arrays[measure], plotting.looks(names), strict=True):
        if name != "as_printed":
            mean, error, _ = Estimate.of(samples, -1, ~np.isnan(samples))
            yield mean, error, plotting.in_words(name), look


def _draw_stabilities(figure: Any, arrays: Arrays) -> None:
    ax, kappa = figure.subplots(), arrays["theory_kappa"]
    ax.plot(kappa, arrays["gardner_capacity"], color=plotting.THEORY, label="Gardner's optimum")
    capacity = arrays["feature_matrix_capacity"]
    ax.plot(kappa, capacity, "--", color=plotting.THEORY, label=r"$1/(1+\kappa^2)$")
    for mean, error, label, look in _simulations(arrays, "min_stability"):
        plotting.markers(ax, mean, arrays["alphas"], None, label, look, x_error=error)
    ax.set(title="random labels", ylim=(0, 2.05))
    plotting.finish(ax, plotting.axis_label("min_stability"), plotting.LOAD, "upper right")


def _against_load(task: str, measure: str, legend_at: Any, **curves: tuple[str, str]) -> Any:
    """A drawing of one measure, with theory `curves` given as array=(label, line style)."""

    def draw(figure: Any, arrays: Arrays) -> None:
        ax = figure.subplots()
        for name, (label, dash) in curves.items():
            if name in arrays:  # files of earlier releases have fewer curves
                color = _OURS if name.startswith("feature_matrix") else plotting.THEORY
                ax.plot(arrays["theory_alphas"], arrays[name], dash, color=color, label=label)
        for mean, error, label, look in _simulations(arrays, measure):
            plotting.markers(ax, arrays["alphas"], mean, error, label, look)
        ax.set(title=task, xlim=(0, 1.02 * np.max(arrays["alphas"])))
        plotting.finish(ax, plotting.LOAD, plotting.axis_label(measure), legend_at)

    return draw


FIGURES = {
    "coombes-1": Figure(
        "Storage capacity against stability",
        stabilities,
        _draw_stabilities,
        check_stabilities,
        "The paper prints ε = 2 and λ = 0.1 for eq. 6. One claim runs that pair, and it "
        "diverges. The figure uses ε = 0.1 and λ = 2, which gives the picture that the paper "
        "describes. That they were swapped is our inference.",
    ),
    "coombes-2": Figure(
        "Errors beyond saturation, on random labels",
        errors_beyond_saturation,
        _against_load(
            "random labels",
            "training_error",
            "upper left",
            gardner_rs=("RS bound", "-"),
            gardner_1rsb=("1RSB estimate", "--"),
        ),
        check_errors_beyond_saturation,
        "For P > N the printed Feature Matrix keeps every feature, so it is the identity and its "
        "weights vanish. We drop the weakest feature, which gives the steep rise that the paper "
        "describes. The paper's optimal curve is the replica-symmetric (RS) one, a lower bound; "
        "one step of symmetry breaking (1RSB) is drawn beside it. The Inverse-Hebb matrix has "
        "full rank and unequal eigenvalues, so no multiple of it is a projector.",
        compile_ahead=compile_closed_forms,
    ),
    "coombes-3": Figure(
        "Training error when learning a teacher",
        learning_a_teacher,
        _against_load(
            "learning a teacher",
            "training_error",
            "upper right",
            least_squares_training=("least squares, theory", "--"),
            feature_matrix_training=_NEW_THEORY,
        ),
        check_training_with_a_teacher,
        "The capacity of about 1.5 is a finite-size effect. Beyond saturation Inverse-Hebb is "
        "least squares, whose large-N training error (the dashed line) is positive for every "
        "α > 1. The Feature Matrix's line is ours, not the paper's, and has no value from α = 1 to "
        "π/2.",
        compile_ahead=compile_closed_forms,
    ),
    "coombes-4": Figure(
        "Generalisation error when learning a teacher",
        learning_a_teacher,
        _against_load(
            r"learning a teacher; the lines are for $N \to \infty$",
            "generalization_error",
            "upper right",
            optimal_generalization=("optimal perceptron, theory", "-"),
            least_squares_generalization=("least squares, theory", "--"),
            feature_matrix_generalization=_NEW_THEORY,
        ),
        check_generalization,
        "The paper offers the dashed curve as the Feature Matrix's theory. It describes that rule "
        "for α ≤ 1, and Inverse-Hebb beyond. Below saturation Inverse-Hebb also fits its random "
        "padding, so it hardly generalises: it is the better rule only for α > 1. The Feature "
        "Matrix's line is ours, not the paper's. At infinite N the rule learns nothing from α = 1 "
        "to π/2, and a finite N rounds that plateau off.",
        compile_ahead=compile_closed_forms,
    ),
}
