"""A grown network as a classifier."""

from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from jaxcap.core.checks import warn
from jaxcap.core.fit import Status
from jaxcap.core.tables import first_equal_rows
from jaxcap.core.types import ArrayLike
from jaxcap.estimators._base import Classifier, RandomState
from jaxcap.networks import grow
from jaxcap.rules._names import RuleLike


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
