"""What the classifiers share: their input checks, and the step from scores to classes."""

import abc
import functools
from typing import Any, Self

import numpy as np
from jax import Array
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxcap.core.data import MISSING, as_array, check_same_order, is_frame, is_missing
from jaxcap.core.fit import Fit
from jaxcap.core.labels import as_categories
from jaxcap.core.random import seed_key
from jaxcap.core.tables import without_rounding
from jaxcap.core.types import ArrayLike
from jaxcap.rules._names import RuleLike, unwrapped

RandomState = int | np.random.RandomState | None


class Classifier(ClassifierMixin, BaseEstimator, abc.ABC):
    rule: RuleLike
    rule_options: dict[str, Any] | None
    random_state: RandomState

    @abc.abstractmethod
    def decision_function(self, X: ArrayLike) -> np.ndarray: ...

    def set_params(self, **parameters: Any) -> Self:
        """Change any of the constructor's arguments, or one option as `rule_options__penalty`."""
        named = [name for name in parameters if name.startswith("rule_options__")]
        options = {name.partition("__")[2]: parameters.pop(name) for name in named}
        super().set_params(**parameters)
        if options:
            self.rule_options = (self.rule_options or {}) | options
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "status_") or hasattr(self, "n_units_")

    def predict(self, X: ArrayLike) -> np.ndarray:
        """For each row of `X`, the class with the highest score."""
        scores = self.decision_function(X)
        winners = (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)
        return self.classes_[winners]

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The fraction of the rows of `X` whose predicted class is `y`."""
        check_same_order(X=X, y=y)
        return super().score(X, _as_classes(y), sample_weight)

    def _begin(
        self, X: ArrayLike, y: ArrayLike
    ) -> tuple[np.ndarray, np.ndarray, functools.partial[Fit], Array]:
        """The checked patterns, each one's class by index, the rule with its options, and a key."""
        for learnt in [name for name in vars(self) if name.endswith("_") and name[0] != "_"]:
            delattr(self, learnt)
        check_same_order(X=X, y=y)
        x, labels = validate_data(
            self, _as_inputs(X), _as_classes(y), dtype=[np.float64, np.float32]
        )
        x = without_rounding(x.astype(np.float64, copy=False), x.dtype)
        check_classification_targets(labels)
        self.classes_, indices = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y has only one class, and a classifier needs two")
        key = seed_key(check_random_state(self.random_state).randint(2**31 - 1))
        function, options = unwrapped(self.rule)
        return x, indices, functools.partial(function, **options | (self.rule_options or {})), key

    def _checked(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, _as_inputs(X), dtype=np.float64, reset=False)


def _as_inputs(X: Any) -> Any:
    """scikit-learn refuses NaN, but reads through a mask, and takes NaT for a number.

    It gets data frames as they are, for the names of their columns, and words its own errors.
    """
    if hasattr(X, "toarray"):
        return X
    cells = as_array("X", X)
    is_absent = np.ma.getmaskarray(cells)
    if cells.ndim == 2 and cells.dtype.kind in "mMO":
        is_absent = is_absent | np.vectorize(is_missing, otypes=[bool])(cells.astype(object))
    if cells.ndim == 2 and is_absent.any():
        row, column = np.argwhere(is_absent)[0]
        raise ValueError(f"X has NaN or no value in row {row}, column {column}{MISSING}")
    return X if is_frame(X) else np.asarray(cells)


def _as_classes(y: Any) -> Any:
    """Wrong shapes are left to scikit-learn, which also takes a single column."""
    if y is None or hasattr(y, "toarray"):
        return y
    cells = as_array("y", y)
    if cells.ndim and cells.shape[1:] in ((), (1,)):
        as_categories("y", y, len(cells))
    return np.asarray(cells)
