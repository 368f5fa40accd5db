"""One unit, trained by any rule, as a classifier."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import numpy as np
from jax import Array
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.class_weight import compute_class_weight

from jaxcap import objectives
from jaxcap.core import random
from jaxcap.core.checks import warn
from jaxcap.core.data import check_same_order, one_per_input, one_per_row
from jaxcap.core.fit import Fit, Status, activation
from jaxcap.core.labels import as_categories
from jaxcap.core.precision import computing_in, float_dtype
from jaxcap.core.tables import padded
from jaxcap.core.types import ArrayLike
from jaxcap.estimators._base import Classifier, RandomState
from jaxcap.numerics.least_squares import noise_floor
from jaxcap.rules._names import RuleLike, bind, unwrapped
from jaxcap.rules._rule import Rule
from jaxcap.rules.minimize import as_row_weights

# Fits at rounded shapes, so that folds and subsets of columns share compiled programs.
#
# A built-in rule ignores masked rows. Columns of zeros are added only for the rules whose answers
# they do not change once the options are adapted. A user's rule gets the data as it is.

_LEAST_ROWS, _LEAST_COLUMNS = 64, 8


def fit_padded(rule: Rule, x: np.ndarray, y: np.ndarray, key: Array) -> Fit:
    """The rule's fit to `x` and the ±1 labels `y`, as NumPy arrays."""
    n = x.shape[1]
    if not rule.facts.ignores_zero_columns:
        return _fit(rule, x, y, key)
    wide = padded(x, 1, _LEAST_COLUMNS)[: len(x)]
    fit = _fit(rule.with_options(**_adapted(rule, n, wide, key)), wide, y, key)
    # Unit-length weights could put norm on a zero column, which the real data lacks.
    if np.linalg.norm(fit.weights[n:]) > np.finfo(x.dtype).eps ** 0.5 * np.linalg.norm(fit.weights):
        return _fit(rule, x, y, key)
    status = fit.status
    if status == Status.RANK_DEFICIENT and _has_full_rank(x, rule.fit_bias):
        status = Status.OK
    return dataclasses.replace(fit, weights=fit.weights[:n], status=status)


def _fit(rule: Rule, x: np.ndarray, y: np.ndarray, key: Array) -> Fit:
    if rule.definition is None:
        return jax.tree.map(np.asarray, rule.fit_data(x, y, y != 0, key))
    y = padded(y, _LEAST_ROWS)
    if (weights := rule.options.get("sample_weight")) is not None:
        rule = rule.with_options(sample_weight=padded(np.asarray(weights, x.dtype), _LEAST_ROWS))
    x = np.pad(x, ((0, len(y) - len(x)), (0, 0)))
    return jax.tree.map(np.asarray, rule.fit_data(x, y, y != 0, key))


def _adapted(rule: Rule, n: int, wide: np.ndarray, key: Array) -> dict[str, Any]:
    """The options that depend on the number of inputs, for the columns of `wide`."""
    options, adapted, width = rule.options, dict[str, Any](), wide.shape[1]
    for name in ("initial", "signs"):
        if np.ndim(options.get(name, 0)):
            adapted[name] = np.pad(one_per_input(name, options[name], n), (0, width - n))
    if rule.facts.starts_at_random and options["initial"] is None:
        # A longer draw begins with the numbers of a shorter one.
        start = np.asarray(random.normal(key, (width,), wide.dtype))
        adapted["initial"] = start * (np.arange(width) < n)
    if options.get("penalty") is not None:
        adapted["penalty"] = options["penalty"] * n / width
    return adapted


def _has_full_rank(x: np.ndarray, fit_bias: bool) -> bool:
    """As the least-squares rules judge it, to whom the added columns look like a lack of rank."""
    if fit_bias:
        x = x - x[0]
        x = x - x.mean(axis=0)
    sizes = np.abs(x).max(axis=0)
    x = x / np.where(sizes, sizes, 1)
    lengths = np.linalg.norm(x, axis=0)
    values = np.linalg.svd(x / np.where(lengths, lengths, 1), compute_uv=False)
    return bool(np.sum(values > noise_floor(values)) >= min(len(x) - fit_bias, x.shape[1]))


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
