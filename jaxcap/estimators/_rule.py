"""One unit, trained by any rule, as a classifier."""

from typing import Any, Self

import numpy as np
from jax import Array
from sklearn.exceptions import ConvergenceWarning

from jaxcap import objectives
from jaxcap.core.checks import warn
from jaxcap.core.data import check_same_order
from jaxcap.core.fit import Fit, Status, activation
from jaxcap.core.labels import as_categories
from jaxcap.core.precision import computing_in, float_dtype
from jaxcap.core.types import ArrayLike
from jaxcap.estimators._base import Classifier, RandomState
from jaxcap.estimators._padding import fit_padded
from jaxcap.estimators._weights import ClassWeight, WeightsIfUsable, row_weights, takes_weights
from jaxcap.rules._names import RuleLike, bind
from jaxcap.rules._rule import Rule

_SOFT_MARGIN = 'rule="minimize" with a "penalty" in rule_options'


class RuleClassifier(Classifier):
    """A linear classifier trained by any rule. With several classes it is one-versus-rest.

    The default is a true hard-margin classifier, whose intercept is not penalised. Where no
    hyperplane separates a class, its `status_` is `NOT_SEPARABLE` and its unit has a soft margin:
    the squared hinge, with C = 1 on standardised columns. For a different soft margin, use the rule
    "minimize" with a penalty.

    Args:
        rule: a name from `jaxcap.rules`, or a function of that form.
        rule_options: its keyword options, as a dict.
        fit_intercept: the rule's `fit_bias`.
        random_state: for rules that use random numbers.
        class_weight: "balanced", or a weight for each class as a dict. Like `fit`'s
            `sample_weight`, it needs a rule that has the option `sample_weight`, as "minimize" has.

    Attributes:
        classes_: the labels, in order.
        coef_: the weights, with one row per unit.
        intercept_: each unit's bias.
        status_: each unit's `Status`.
        n_iter_: each unit's number of steps.

    >>> from jaxcap.estimators import RuleClassifier
    >>> RuleClassifier().fit([[100], [101]], ["low", "up"]).predict([[100.4], [100.6]]).tolist()
    ['low', 'up']
    """

    _took_weights = True

    def __init__(
        self,
        rule: RuleLike = "max_stability",
        *,
        rule_options: dict[str, Any] | None = None,
        fit_intercept: bool = True,
        random_state: RandomState = 0,
        class_weight: ClassWeight = None,
    ) -> None:
        self.rule = rule
        self.rule_options = rule_options
        self.fit_intercept = fit_intercept
        self.random_state = random_state
        self.class_weight = class_weight

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments. An unset `class_weight` is listed only if it can be used."""
        parameters = super().get_params(deep)
        if self.class_weight is None and not takes_weights(self.rule, self._took_weights):
            del parameters["class_weight"]
        return parameters

    def set_params(self, **parameters: Any) -> Self:
        """Change any of the constructor's arguments."""
        # scikit-learn expects the same list of parameters after a bad value, until `fit` sees it.
        self._took_weights = takes_weights(self.rule, self._took_weights)
        self.class_weight = parameters.pop("class_weight", self.class_weight)
        return super().set_params(**parameters)

    @WeightsIfUsable
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train on the rows of `X` and their classes `y`, each counted `sample_weight` times."""
        x, indices, given, key = self._begin(X, y)
        rule, dtype = bind(given, fit_bias=self.fit_intercept), float_dtype(None)
        check_same_order(X=X, sample_weight=sample_weight)
        if rule.options.get("signs") is not None and np.any(
            as_categories("y", y, len(x))[1] != indices
        ):
            raise ValueError(
                "signs depend on the order of the classes, and scikit-learn sorts those, against "
                "the order of y's categories; pass their codes"
            )
        if sample_weight is None:
            sample_weight = rule.options.get("sample_weight")
        if sample_weight is not None or self.class_weight is not None:
            if "sample_weight" not in rule.option_names:
                name = "class_weight" if sample_weight is None else "sample_weight"
                raise ValueError(f"{rule.name} cannot use {name}; use {_SOFT_MARGIN}")
            weights = row_weights(self.classes_, indices, sample_weight, self.class_weight)
            rule = rule.with_options(sample_weight=weights)

        positives, x = range(len(self.classes_) == 2, len(self.classes_)), x.astype(dtype)
        labels = (np.where(indices == k, 1, -1).astype(dtype) for k in positives)
        with computing_in(dtype):
            fits = [_hard_or_soft(rule, x, each, key) for each in labels]
        self.coef_ = np.stack([fit.weights for fit in fits])
        self.intercept_ = np.stack([fit.bias for fit in fits])
        self.n_iter_ = np.stack([fit.steps for fit in fits])
        self.status_, self._unit = [Status(int(fit.status)) for fit in fits], fits[0].unit
        # A loss on the fields themselves gives the units of all the classes one scale.
        self._has_scale = rule.facts.has_scale(rule.options)

        for k, status in zip(positives, self.status_, strict=True):
            is_softened = status == Status.NOT_SEPARABLE and _can_soften(rule)
            if status not in (Status.OK, Status.RANK_DEFICIENT) and not is_softened:
                message = f"the fit for class {self.classes_[k]} ended as {status.name}: "
                hint = f"; for a soft margin, {_SOFT_MARGIN}" * (status == Status.NOT_SEPARABLE)
                warn(message + rule.remedy(status) + hint, ConvergenceWarning)
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Each unit's score, with one column per class beyond two.

        For least squares and penalised losses it is `X @ coef_.T + intercept_`. For other rules the
        weights' length means nothing, and it is the signed distance to the unit's boundary.
        """
        scores = self._checked(X) @ self.coef_.T + self.intercept_
        if not self._has_scale:
            lengths = np.linalg.norm(self.coef_, axis=1)
            with computing_in(float_dtype(None)):
                scores = np.asarray(activation(scores, self._unit)) / np.where(lengths, lengths, 1)
        return scores[:, 0] if len(self.classes_) == 2 else scores


def _can_soften(rule: Rule) -> bool:
    is_hard_margin = rule.definition is not None and rule.name == "max_stability"
    return is_hard_margin and rule.options.get("signs") is None


def _hard_or_soft(rule: Rule, x: np.ndarray, y: np.ndarray, key: Array) -> Fit:
    """On overlapping classes the worst pattern alone would place a hard margin."""
    fit = fit_padded(rule, x, y, key)
    if fit.status != Status.NOT_SEPARABLE or not _can_soften(rule):
        return fit
    spreads = np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 1)
    options: dict[str, Any] = {"potential": objectives.gardner_derrida(), "penalty": 1 / x.shape[1]}
    soft = fit_padded(bind("minimize", fit_bias=rule.fit_bias, **options), x / spreads, y, key)
    return Fit(soft.weights / spreads, soft.bias, soft.status or fit.status, fit.steps + soft.steps)
