"""Fits at rounded shapes, so that folds and subsets of columns share compiled programs.

A built-in rule ignores masked rows. Columns of zeros are added only for the rules whose answers
they do not change once the options are adapted. A user's rule gets the data as it is.
"""

import dataclasses
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxcap.core import random
from jaxcap.core.data import one_per_input
from jaxcap.core.fit import Fit, Status
from jaxcap.core.tables import padded
from jaxcap.numerics.least_squares import noise_floor
from jaxcap.rules._rule import Rule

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
