"""scikit-learn classifiers. They need the `sklearn` extra, and compute in float64."""

import warnings
from typing import Any

import jax
import numpy as np

try:
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.utils import check_random_state
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "jaxcap.estimators needs scikit-learn 1.6 or later: pip install -U scikit-learn"
    ) from error

from jaxcap.capacity.coordinates import padded
from jaxcap.core.checks import seed_key
from jaxcap.core.fit import Status, activation
from jaxcap.core.precision import computing_in, float_dtype
from jaxcap.core.tables import first_equal_rows
from jaxcap.engine.binding import bind, fit_once, with_options
from jaxcap.networks import grow

__all__ = ["ConstructiveClassifier", "RuleClassifier"]

_LEAST_ROWS = 64


class _Classifier(ClassifierMixin, BaseEstimator):
    rule: Any
    rule_options: dict[str, Any] | None
    random_state: Any

    def _begin(self, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray, Any, jax.Array]:
        """The checked patterns, each one's class by index, the rule with its options, and a key."""
        x, y = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(y)
        self.classes_, indices = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y has only one class, and a classifier needs two")
        key = seed_key(check_random_state(self.random_state).randint(2**31 - 1))
        return x, indices, with_options(self.rule, **self.rule_options or {}), key

    def _checked(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, dtype=np.float64, reset=False)


class RuleClassifier(_Classifier):
    """One unit trained by any rule; with several classes, one for each against the rest.

    The default is a true hard-margin classifier, whose intercept is not penalised. On classes that
    no hyperplane separates it warns, and "min_errors" is the better rule.

    Args:
        rule: a name from `jaxcap.rules`, or a function of that form.
        rule_options: its keyword options, as a dict.
        fit_intercept: the rule's `fit_bias`.
        random_state: for the rules that take random numbers.

    Fitting sets `coef_`, `intercept_`, `classes_`, and each unit's `status_` and `n_iter_`.

    >>> from jaxcap.estimators import RuleClassifier
    >>> RuleClassifier().fit([[100], [101]], ["low", "up"]).predict([[100.4], [100.6]]).tolist()
    ['low', 'up']
    """

    def __init__(
        self,
        rule: Any = "max_stability",
        *,
        rule_options: dict[str, Any] | None = None,
        fit_intercept: bool = True,
        random_state: Any = 0,
    ) -> None:
        self.rule = rule
        self.rule_options = rule_options
        self.fit_intercept = fit_intercept
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> "RuleClassifier":
        x, indices, rule, key = self._begin(X, y)
        bound, dtype = bind(with_options(rule, fit_bias=self.fit_intercept)), float_dtype(None)
        positives = range(len(self.classes_) == 2, len(self.classes_))
        # Masked rows up to a round number let the folds of a cross-validation share one program.
        labels = [
            padded(np.where(indices == k, 1, -1).astype(dtype), _LEAST_ROWS) for k in positives
        ]
        rows = np.pad(x, ((0, len(labels[0]) - len(x)), (0, 0))).astype(dtype)
        with computing_in(dtype):
            fits = [fit_once(bound, bound.patterns(rows, each), key) for each in labels]
            fit = jax.tree.map(lambda *parts: np.stack(parts), *fits)
        self.coef_, self.intercept_, self.n_iter_, self._unit = (
            fit.weights,
            fit.bias,
            fit.steps,
            fit.unit,
        )
        self.status_ = [Status(status) for status in fit.status]
        for k, status in zip(positives, self.status_, strict=True):
            if status not in (Status.OK, Status.RANK_DEFICIENT):
                message = (
                    f"the fit for class {self.classes_[k]} ended as {status.name}: {status.remedy}"
                )
                warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """The signed distance to each unit's boundary, with one column per class beyond two."""
        fields = self._checked(X) @ self.coef_.T + self.intercept_
        lengths = np.linalg.norm(self.coef_, axis=1)
        with computing_in(float_dtype(None)):
            distances = np.asarray(activation(fields, self._unit)) / np.where(lengths, lengths, 1)
        return distances[:, 0] if len(self.classes_) == 2 else distances

    def predict(self, X: Any) -> np.ndarray:
        scores = self.decision_function(X)
        return self.classes_[
            (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)
        ]


class ConstructiveClassifier(_Classifier):
    """A network grown by `networks.grow` until it makes no training error.

    With several classes, each in turn gets a network against those after it. Equal rows with
    different labels take their commonest label, with a warning. `algorithm`, `rule` and `max_units`
    are as in `grow`, and `rule_options` and `random_state` as in `RuleClassifier`. Fitting sets
    `classes_`, `networks_` and their total `n_units_`.

    >>> from jaxcap.estimators import ConstructiveClassifier
    >>> xor = jaxcap.tasks.xor()
    >>> ConstructiveClassifier().fit(xor.x, xor.y).score(xor.x, xor.y)
    1.0
    """

    def __init__(
        self,
        algorithm: str = "target_switch",
        rule: Any = "inverse_hebb",
        *,
        rule_options: dict[str, Any] | None = None,
        max_units: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.algorithm = algorithm
        self.rule = rule
        self.rule_options = rule_options
        self.max_units = max_units
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> "ConstructiveClassifier":
        x, given, rule, key = self._begin(X, y)
        firsts, votes = first_equal_rows(x), np.zeros((len(x), len(self.classes_)), int)
        np.add.at(votes, (firsts, given), 1)
        indices = votes.argmax(axis=1)[firsts]
        options: Any = {"algorithm": self.algorithm, "rule": rule, "max_units": self.max_units}
        self._contested = np.unique(indices)
        self.networks_ = [
            grow(x[indices >= k], indices[indices >= k] == k, key=key, **options)
            for k in self._contested[:-1]
        ]
        self.n_units_ = sum(network.n_units for network in self.networks_)
        if outvoted := np.sum(indices != given):
            message = f"{outvoted} rows equal others that have another label, and took that label"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        if any(network.status != Status.OK for network in self.networks_):
            message = f"training errors remain at max_units={self.max_units}"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def predict(self, X: Any) -> np.ndarray:
        x = self._checked(X)
        claims = [*(network.predict(x) > 0 for network in self.networks_), np.ones(len(x), bool)]
        return self.classes_[self._contested[np.argmax(claims, axis=0)]]
