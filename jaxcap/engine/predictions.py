"""The large-N curve, if there is one, that goes with a rule and a task in a sweep."""

import warnings
from typing import Any

import numpy as np

from jaxcap import objectives, theory

# Each rule's theory, and the loads between which it holds.
_CLOSED_FORMS = {
    "hebb": ("hebb", 0, np.inf),
    "pseudo_inverse": ("pseudo_inverse", 0, np.inf),
    "inverse_hebb": ("pseudo_inverse", 1, np.inf),
    "feature_matrix": ("pseudo_inverse", 0, 1),
    "max_stability": ("max_stability", 0, np.inf),
    "minover": ("max_stability", 0, np.inf),
    "adatron": ("max_stability", 0, np.inf),
}


def matching_curve(
    rule: dict[str, Any], task: dict[str, Any], measure: str, alphas: np.ndarray
) -> np.ndarray | None:
    """NaN at loads where the theory does not hold."""
    name, options = rule["name"], rule["options"]
    is_standard = task["name"] in ("random", "teacher") and "covariance" not in task
    is_standard &= not any(task.get(option) for option in ("input_mean", "label_mean", "noise"))
    is_changed = options.get("ridge") or options.get("signs") is not None
    if not (rule["built_in"] and is_standard) or is_changed:
        return None
    if name in _CLOSED_FORMS:
        kind, low, high = _CLOSED_FORMS[name]
        curve = _closed_form(kind, task["name"], measure, alphas)
        return (
            None if curve is None else np.where((alphas >= low) & (alphas <= high), curve, np.nan)
        )
    potential = _potential(name, options)
    if potential is None or measure not in ("training_error", "generalization_error"):
        return None
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        prediction = theory.predict(potential, alphas, task["name"])
    return np.where(prediction.is_exact, getattr(prediction, measure), np.nan)


def _closed_form(kind: str, task: str, measure: str, alphas: np.ndarray) -> np.ndarray | None:
    if measure == "training_error":
        return theory.training_error(kind, alphas, task)
    if measure == "generalization_error":
        return theory.generalization_error(kind, alphas)
    if measure != "min_stability" or kind == "hebb":
        return None
    if kind == "pseudo_inverse":
        return theory.feature_matrix_stability(alphas, task=task)
    kappa = theory.gardner_stability(alphas, task=task)
    return np.where(kappa >= 0, kappa, np.nan)


def _potential(name: str, options: dict[str, Any]) -> Any:
    if name in ("stabilize", "stabilized_inverse_hebb"):
        return objectives.exponential(options.get("sharpness", 2.0))
    if name != "minimize":
        return None
    potential = options.get("potential", objectives.exponential())
    if isinstance(potential, dict):
        parameters = dict(potential)
        return getattr(objectives, parameters.pop("name"))(**parameters)
    return potential if callable(potential) else None  # a user's function is not saved in files
