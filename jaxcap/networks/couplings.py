"""Associative memory: every node is a unit that learns its own bit from the others'."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.compiling import memory
from jaxcap.compiling.programs import call, is_small
from jaxcap.core.checks import as_key, is_transformed
from jaxcap.core.fit import Status
from jaxcap.core.norms import or_one, wide_norm
from jaxcap.core.patterns import Patterns
from jaxcap.core.types import ArrayLike
from jaxcap.engine.failures import warn_of_failures
from jaxcap.engine.mapping import over
from jaxcap.engine.program import Program
from jaxcap.engine.run import run_each
from jaxcap.networks._states import as_couplings, as_states, without_diagonal
from jaxcap.rules._names import RuleLike, bind
from jaxcap.rules._rule import Rule


def store(patterns: ArrayLike, rule: RuleLike = "feature_matrix", *, key: Any = None) -> Array:
    """Learn the couplings of a memory that holds `patterns`.

    Hebb, Inverse-Hebb and the Feature Matrix take their matrix forms, eqs. 5 and 7, with one
    factorisation for all nodes. Any other rule is fitted node by node, and nodes where it fails
    are counted in a warning.

    Args:
        patterns: shape (P, …), such as a stack of pictures, with any two values. The larger is +1.
        rule: as in `sweep`.
        key: for the rules that take random numbers.

    Returns:
        Couplings of shape (N, N), with a zero diagonal. Row i holds node i's weights.

    >>> jaxcap.networks.store([[1, 1, -1], [1, -1, 1]], "hebb")
    Array([[ 0.,  0.,  0.],
           [ 0.,  0., -2.],
           [ 0., -2.,  0.]], dtype=float32)
    """
    states, key = as_states("patterns", patterns), as_key(key)
    (p, n), dtype = states.shape, states.dtype
    memory.check(4.0 * n * n, "the couplings need", "use fewer nodes")
    bound = memory_rule(bind(rule), p, n, dtype, key)
    arguments = bound, states, np.ones(p, bool), key
    if bound.facts.couplings or is_transformed(arguments):
        return call(_couplings, *arguments, optimise=not is_small(n * max(n, p)))
    columns, statuses = run_each(Program(_node, arguments), n, dtype, "node", "use fewer nodes")
    consequence = f"the memory of {n} nodes may not hold every pattern"
    warn_of_failures({"nodes": statuses}, consequence, also=[Status.NOT_SEPARABLE])
    return jax.device_put(columns.T)


def stabilities(couplings: ArrayLike, patterns: ArrayLike) -> Array:
    """The NP Gardner stabilities of Coombes and Campbell's eq. 3.

    Args:
        couplings: shape (N, N). The diagonal is left out.
        patterns: as in `store`.

    Returns:
        Shape (P, N): each node's stability in each pattern.

    >>> patterns = [[1, 1, -1, -1, 1]]
    >>> jaxcap.networks.stabilities(jaxcap.networks.store(patterns, "hebb"), patterns)
    Array([[2., 2., 2., 2., 2.]], dtype=float32)
    """
    couplings = as_couplings(couplings)
    return call(_stabilities, couplings, as_states("patterns", patterns, len(couplings)))


def _stabilities(couplings: Array, states: Array) -> Array:
    weights = without_diagonal(couplings)
    return states * (states @ weights.T) / or_one(wide_norm(weights))


def memory_rule(rule: Rule, p: int, n: int, dtype: Any, key: Array | None = None) -> Rule:
    """Traced for a memory of `p` patterns on `n` nodes."""
    if rule.fit_bias:
        raise ValueError("a memory has no thresholds, so its rule cannot take fit_bias=True")
    return rule.traced(p, n - 1, dtype, key)


def _couplings(rule: Rule, states: Array, mask: Array, key: Array) -> Array:
    return couple(rule, states, mask, key, vectorize=False)[0]


def couple(
    rule: Rule, states: Array, mask: Array, key: Array, vectorize: bool
) -> tuple[Array, Array]:
    """The couplings of the patterns in `mask`, and each node's status."""
    n = states.shape[1]
    if rule.facts.couplings:
        couplings = rule.facts.couplings(states * mask[:, None], mask.sum(dtype=states.dtype), key)
        return without_diagonal(couplings), jnp.zeros(n, jnp.int32)
    return over(vectorize, lambda node: _node((rule, states, mask, key), key, node), jnp.arange(n))


def _node(
    arguments: tuple[Rule, Array, Array, Array],
    _: Array,
    node: Array,
    vectorize: bool = False,
) -> tuple[Array, Array]:
    """One node's row of the couplings, and its status, in the form of an experiment's trial."""
    rule, states, mask, key = arguments
    states, n = states * mask[:, None], states.shape[1]
    others = jnp.arange(n - 1) + (jnp.arange(n - 1) >= node)
    fit = rule.fit(Patterns(states[:, others], states[:, node], mask), key)
    if fit.unit != "perceptron":
        raise ValueError(f"a memory's nodes are perceptrons, but the rule gives a {fit.unit}")
    return jnp.zeros_like(states[0]).at[others].set(fit.weights), jnp.asarray(fit.status)
