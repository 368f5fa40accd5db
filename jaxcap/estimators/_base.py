"""What the classifiers share, and a grown network as one."""

import abc
import functools
from typing import Any, Self

import numpy as np
from jax import Array
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxcap.core.checks import warn
from jaxcap.core.data import MISSING, as_array, check_same_order, is_frame, is_missing
from jaxcap.core.fit import Fit, Status
from jaxcap.core.labels import as_categories
from jaxcap.core.random import seed_key
from jaxcap.core.tables import first_equal_rows, without_rounding
from jaxcap.core.types import ArrayLike
from jaxcap.networks import grow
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


class ConstructiveClassifier(Classifier):
    """A network grown by `networks.grow` until it makes no training error.

    With several classes, one network is grown for each class, to separate it from the classes after
    it. Equal rows with different labels take their most common label, with a warning.

    Args:
        algorithm: as in `grow`.
        rule: as in `grow`.
        rule_options: the rule's keyword options, as a dict.
        max_units: as in `grow`.
        random_state: for rules that use random numbers.

    Attributes:
        classes_: the labels, in order.
        networks_: one `Network` for each class but the last.
        n_units_: their total size.

    >>> from jaxcap.estimators import ConstructiveClassifier
    >>> xor = jaxcap.tasks.xor()
    >>> ConstructiveClassifier().fit(xor.x, xor.y).score(xor.x, xor.y)
    1.0
    """

    def __init__(
        self,
        algorithm: str = "target_switch",
        rule: RuleLike = "inverse_hebb",
        *,
        rule_options: dict[str, Any] | None = None,
        max_units: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self.algorithm = algorithm
        self.rule = rule
        self.rule_options = rule_options
        self.max_units = max_units
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Grow the networks on the rows of `X` and their classes `y`."""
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
            warn(
                f"{outvoted} rows equal others that have another label, and took that label",
                ConvergenceWarning,
            )
        if any(network.status != Status.OK for network in self.networks_):
            warn(f"training errors remain at max_units={self.max_units}", ConvergenceWarning)
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """+1 for the class that the networks choose, and −1 for the others.

        A network of threshold units gives a class, with no measure of confidence. With two
        classes there is one score per row, that of the second class.
        """
        x = self._checked(X)
        claims = [*(network.predict(x) > 0 for network in self.networks_), np.ones(len(x), bool)]
        winners = self._contested[np.argmax(claims, axis=0)]
        scores = np.where(winners[:, None] == np.arange(len(self.classes_)), 1.0, -1.0)
        return scores[:, 1] if len(self.classes_) == 2 else scores
