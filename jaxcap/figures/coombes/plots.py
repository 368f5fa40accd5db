"""Coombes and Campbell's four figures."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxcap.figures.coombes import claims, sweeps
from jaxcap.figures.figure import Arrays, Figure
from jaxcap.results import plotting
from jaxcap.results.estimates import Estimate

_LABELS = {
    "inverse_hebb": "Inverse-Hebb",
    "feature_matrix": "Feature Matrix",
    "stabilized_inverse_hebb": "Inverse-Hebb, stabilised",
}
_OURS = plotting.looks(["feature_matrix"])[0].color
_NEW_THEORY = ("Feature Matrix, our theory", "-")


def _simulations(arrays: Arrays, measure: str) -> Iterator[tuple[Any, Any, str, plotting.Look]]:
    names = arrays["rules"].tolist()
    for name, samples, look in zip(names, arrays[measure], plotting.looks(names), strict=True):
        if name in _LABELS:
            mean, error, _ = Estimate.of(samples, -1, ~np.isnan(samples))
            yield mean, error, _LABELS[name], look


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
        sweeps.stabilities,
        _draw_stabilities,
        claims.check_stabilities,
        "The paper prints ε = 2 and λ = 0.1 for eq. 6. The last claim runs that pair, and it "
        "diverges. The figure uses ε = 0.1 and λ = 2, which gives the picture that the paper "
        "describes. The swap is our reading.",
    ),
    "coombes-2": Figure(
        "Errors beyond saturation, on random labels",
        sweeps.errors_beyond_saturation,
        _against_load(
            "random labels",
            "training_error",
            "upper left",
            gardner_rs=("RS bound", "-"),
            gardner_1rsb=("1RSB estimate", "--"),
        ),
        claims.check_errors_beyond_saturation,
        "For P > N the printed Feature Matrix keeps every feature, so it is the identity and its "
        "weights vanish. We drop the weakest feature, which gives the steep rise that the paper "
        "describes. The paper's optimal curve is the replica-symmetric (RS) one, a lower bound; "
        "one step of symmetry breaking (1RSB) is drawn beside it.",
        compile_ahead=sweeps.compile_closed_forms,
    ),
    "coombes-3": Figure(
        "Training error when learning a teacher",
        sweeps.learning_a_teacher,
        _against_load(
            "learning a teacher",
            "training_error",
            "upper right",
            least_squares_training=("least squares, theory", "--"),
            feature_matrix_training=_NEW_THEORY,
        ),
        claims.check_training_with_a_teacher,
        "The capacity of about 1.5 is a finite-size effect. Beyond saturation Inverse-Hebb is "
        "least squares, whose large-N training error (the dashed line) is positive for every "
        "α > 1. The Feature Matrix's line is ours, not the paper's, and has no value from α = 1 to "
        "π/2.",
        compile_ahead=sweeps.compile_closed_forms,
    ),
    "coombes-4": Figure(
        "Generalisation error when learning a teacher",
        sweeps.learning_a_teacher,
        _against_load(
            "learning a teacher",
            "generalization_error",
            "upper right",
            optimal_generalization=("optimal perceptron, theory", "-"),
            least_squares_generalization=("least squares, theory", "--"),
            feature_matrix_generalization=_NEW_THEORY,
        ),
        claims.check_generalization,
        "The paper offers the dashed curve as the Feature Matrix's theory. It describes that rule "
        "for α ≤ 1, and Inverse-Hebb beyond. Below saturation Inverse-Hebb also fits its random "
        "padding, so it hardly generalises. The Feature Matrix's line is ours, not the paper's: at "
        "large N the rule learns nothing from α = 1 to π/2.",
        compile_ahead=sweeps.compile_closed_forms,
    ),
}
