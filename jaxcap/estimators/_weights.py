"""Sample and class weights, which scikit-learn is told of only if the rule can use them."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from jaxcap.core.data import one_per_row
from jaxcap.core.types import ArrayLike
from jaxcap.rules._names import RuleLike, unwrapped
from jaxcap.rules.minimize import as_row_weights

ClassWeight = Mapping[Any, float] | str | None


def takes_weights(rule: RuleLike, if_not_a_rule: bool = True) -> bool:
    """Whether the rule has the option `sample_weight`."""
    try:
        return "sample_weight" in inspect.signature(unwrapped(rule)[0]).parameters
    except ValueError:  # which `fit` will report
        return if_not_a_rule


def row_weights(
    classes: np.ndarray,
    indices: np.ndarray,
    sample_weight: ArrayLike | None,
    class_weight: ClassWeight,
) -> np.ndarray:
    """Each row's own weight times that of its class."""
    weights = np.ones(len(indices))
    if sample_weight is not None:
        given = as_row_weights("sample_weight", sample_weight)
        weights = np.asarray(one_per_row("sample_weight", given, len(indices)), float)
    if class_weight == "balanced":
        totals = np.bincount(indices, weights)
        weights = weights * weights.sum() / (len(classes) * np.where(totals, totals, 1)[indices])
    elif class_weight is not None:
        of_class = compute_class_weight(class_weight, classes=classes, y=classes[indices])
        if not np.all(np.isfinite(of_class) & (of_class >= 0)):
            raise ValueError(f"class_weight must hold numbers, zero or above, not {class_weight}")
        weights = weights * of_class[indices]
    if not weights.any():
        raise ValueError("every row's weight is zero, so there is nothing to fit")
    if (is_empty := np.bincount(indices, weights) == 0).sum() > len(classes) - 2:
        raise ValueError(
            f"every weight of the class {classes[is_empty].tolist()[0]!r} is zero, which leaves "
            "only one class, and a classifier needs two"
        )
    return weights


class WeightsIfUsable:
    """Decorates `fit`, and leaves `sample_weight` out of its signature where it would be refused.

    Ensembles read that signature: `BaggingClassifier` passes weights if it can, or else resamples.
    """

    def __init__(self, fit: Callable[..., Any]) -> None:
        self.fit = fit

    def __get__(self, estimator: Any, owner: type | None = None) -> Callable[..., Any]:
        method = self.fit.__get__(estimator, owner)
        if estimator is None or takes_weights(estimator.rule):
            return method
        signature = inspect.signature(method)
        shown = [each for name, each in signature.parameters.items() if name != "sample_weight"]
        narrowed = functools.update_wrapper(functools.partial(method), method)
        vars(narrowed)["__signature__"] = signature.replace(parameters=shown)
        return narrowed
