"""Fits at rounded shapes, so that folds and subsets of columns share compiled programs.

Any rule ignores masked rows. Columns of zeros are added only for the rules below, whose answers
they do not change once the options are adapted. The others, a user's too, keep their exact width.
"""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxcap import rules
from jaxcap.capacity.coordinates import padded
from jaxcap.core import random
from jaxcap.core.checks import one_per_input
from jaxcap.core.fit import Fit, Status
from jaxcap.numerics.least_squares import noise_floor
from jaxcap.rules._binding import bind, fit_once, with_options

_LEAST_ROWS, _LEAST_COLUMNS = 64, 8

_REPORT_RANK = (rules.pseudo_inverse, rules.feature_matrix)
_START_AT_RANDOM = (rules.perceptron, rules.stabilize)
_IGNORE_ZERO_COLUMNS = (
    *_REPORT_RANK,
    *_START_AT_RANDOM,
    rules.hebb,
    rules.max_stability,
    rules.min_errors,
    rules.minimize,
    rules.minover,
)


def fit_padded(rule: functools.partial[Fit], x: np.ndarray, y: np.ndarray, key: Array) -> Fit:
    """The rule's fit to `x` and the ±1 labels `y`, as NumPy arrays."""
    n = x.shape[1]
    if rule.func not in _IGNORE_ZERO_COLUMNS:
        return _fit(rule, x, y, key)
    wide = padded(x, 1, _LEAST_COLUMNS)[: len(x)]
    fit = _fit(with_options(rule, **_adapted(rule, n, wide, key)), wide, y, key)
    # Weights of length 1 can put length where no pattern feels it, and the data has no such place.
    if np.linalg.norm(fit.weights[n:]) > np.finfo(x.dtype).eps ** 0.5 * np.linalg.norm(fit.weights):
        return _fit(rule, x, y, key)
    status = fit.status
    if status == Status.RANK_DEFICIENT and _has_full_rank(x, rule.keywords["fit_bias"]):
        status = Status.OK
    return dataclasses.replace(fit, weights=fit.weights[:n], status=status)


def _fit(rule: functools.partial[Fit], x: np.ndarray, y: np.ndarray, key: Array) -> Fit:
    y = padded(y, _LEAST_ROWS)
    if (weights := rule.keywords.get("sample_weight")) is not None:
        rule = with_options(rule, sample_weight=padded(np.asarray(weights, x.dtype), _LEAST_ROWS))
    bound = bind(rule)
    patterns = bound.patterns(np.pad(x, ((0, len(y) - len(x)), (0, 0))), y)
    return jax.tree.map(np.asarray, fit_once(bound, patterns, key))


def _adapted(rule: functools.partial[Fit], n: int, wide: np.ndarray, key: Array) -> dict[str, Any]:
    """The options that depend on the number of inputs, for the columns of `wide`."""
    bound, width = bind(rule), wide.shape[1]
    assert bound.definition is not None
    options, adapted = bound.definition.resolved(bound.options), dict[str, Any]()
    for name in ("initial", "signs"):
        if np.ndim(options.get(name, 0)):
            adapted[name] = np.pad(one_per_input(name, options[name], n), (0, width - n))
    if rule.func in _START_AT_RANDOM and options["initial"] is None:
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
