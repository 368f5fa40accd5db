"""Compile the plain rule beside a fast path only if some trial needs it."""

import dataclasses

import jax
import numpy as np

from jaxcap.core.types import PyTree
from jaxcap.engine.program import Program, Trial
from jaxcap.rules._rule import Rule

# From this many inputs on, a random set is almost never singular in float64.
_SELDOM_SINGULAR = 50


def with_retry(trial: Trial, parameters: PyTree, seed: int, n: int, dtype: np.dtype) -> Program:
    """The trial must say "is_unsure" if a fit has the status `LEFT_OUT`."""
    whole = Program(trial, parameters, seed)
    if n < _SELDOM_SINGULAR or dtype != np.float64:
        return whole

    def is_rule(node: object) -> bool:
        return isinstance(node, Rule)

    lean = jax.tree.map(
        lambda node: dataclasses.replace(node, redoes=False) if is_rule(node) else node,
        parameters,
        is_leaf=is_rule,
    )
    return Program(trial, lean, seed, retry=whole)
