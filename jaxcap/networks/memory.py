"""Associative memory: every node is a unit that learns its own bit from the others'."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap import rules
from jaxcap.core.checks import as_key
from jaxcap.core.fit import Status
from jaxcap.core.norms import or_one, wide_norm
from jaxcap.core.precision import epsilon, full_precision
from jaxcap.core.tracing import is_transformed
from jaxcap.core.types import ArrayLike
from jaxcap.engine import memory
from jaxcap.engine.compiling import call
from jaxcap.engine.experiment import Experiment, Program
from jaxcap.engine.failures import warn_of_failures
from jaxcap.engine.hosts import on_one_device
from jaxcap.engine.mapping import over
from jaxcap.engine.run import run
from jaxcap.networks._states import as_couplings, as_states, without_diagonal
from jaxcap.numerics.least_squares import pseudo_invert
from jaxcap.numerics.spectrum import weakest_projector
from jaxcap.rules._binding import RuleLike, TracedRule, bind
from jaxcap.rules._contract import DEFINITIONS
from jaxcap.rules.inverse_hebb import padded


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
    arguments = memory_rule(rule, p, n, dtype, key), states, np.ones(p, bool), key
    if arguments[0].definition in _MATRIX_FORMS or is_transformed(arguments):
        return call(couple, *arguments, vectorize=False)[0]
    nodes = Experiment([Program(_node, arguments)], dtype, remedy="use fewer nodes", unit="node")
    with on_one_device():
        columns, statuses = run(nodes, n)
    consequence = f"the memory of {n} nodes may not hold every pattern"
    warn_of_failures({"nodes": statuses}, consequence, also=[Status.NOT_SEPARABLE])
    return jnp.asarray(columns.T)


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


@full_precision
def _stabilities(couplings: Array, states: Array) -> Array:
    weights = without_diagonal(couplings)
    return states * (states @ weights.T) / or_one(wide_norm(weights))


def memory_rule(rule: RuleLike, p: int, n: int, dtype: Any, key: Array | None = None) -> TracedRule:
    """For a memory of `p` patterns on `n` nodes."""
    bound = bind(rule)
    if bound.fit_bias:
        raise ValueError("a memory has no thresholds, so its rule cannot take fit_bias=True")
    return bound.traced(p, n - 1, dtype, key)


@full_precision
def couple(
    rule: TracedRule, states: Array, mask: Array, key: Array, *, vectorize: bool
) -> tuple[Array, Array]:
    """The couplings of the patterns in `mask`, and each node's status."""
    n = states.shape[1]
    if rule.definition in _MATRIX_FORMS:
        form = _MATRIX_FORMS[rule.definition]
        couplings = form(states * mask[:, None], mask.sum(dtype=states.dtype), key)
        return without_diagonal(couplings), jnp.zeros(n, jnp.int32)
    return over(vectorize, lambda node: _node((rule, states, mask, key), key, node), jnp.arange(n))


@full_precision
def _node(
    arguments: tuple[TracedRule, Array, Array, Array],
    _: Array,
    node: Array,
    vectorize: bool = False,
) -> tuple[Array, Array]:
    """One node's row of the couplings, and its status, in the form of an experiment's trial."""
    rule, states, mask, key = arguments
    states, n = states * mask[:, None], states.shape[1]
    others = jnp.arange(n - 1) + (jnp.arange(n - 1) >= node)
    fit = rule.fit(rule.patterns(states[:, others], states[:, node]), key)
    if fit.unit != "perceptron":
        raise ValueError(f"a memory's nodes are perceptrons, but the rule gives a {fit.unit}")
    return jnp.zeros_like(states[0]).at[others].set(fit.weights), jnp.asarray(fit.status)


def _null_projector(z: Array) -> tuple[Array, Array, Array]:
    """1 − z⁺z with its rounding removed, then z⁺ and the rank.

    A node that no null vector involves must get a field of exactly zero, not of ±1e-16.
    """
    inverse, rank = pseudo_invert(z)
    null = jnp.eye(z.shape[1], dtype=z.dtype) - inverse @ z
    is_involved = (jnp.sum(null**2, axis=1) > epsilon(z)) & (rank < z.shape[1])
    return null * is_involved[:, None] * is_involved, inverse, rank


def _inverse_hebb(z: Array, count: Array, key: Array) -> Array:
    """−C⁻¹. Where C is singular each node takes its regression, as a single unit does."""
    z, m = padded(z, count, key)
    null, inverse, rank = _null_projector(z)
    c_inverse = m * inverse @ inverse.T
    rows = jnp.where(jnp.diagonal(null)[:, None] > 0, null, c_inverse)
    return -jnp.where(rank == z.shape[1], c_inverse, rows / or_one(jnp.diagonal(rows))[:, None])


def _feature_matrix(z: Array, count: Array, key: Array) -> Array:
    """The projector on the patterns. Once that is the identity, the weakest feature is dropped."""
    null, _, rank = _null_projector(z)
    return -jnp.where(rank == z.shape[1], weakest_projector(z, rank), null)


_MATRIX_FORMS: dict[Any, Callable[[Array, Array, Array], Array]] = {
    DEFINITIONS[rules.hebb]: lambda z, count, key: z.T @ z,
    DEFINITIONS[rules.inverse_hebb]: _inverse_hebb,
    DEFINITIONS[rules.feature_matrix]: _feature_matrix,
}
