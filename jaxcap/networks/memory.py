"""Associative memory: every node is a unit that learns its own bit from the others'."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap import rules
from jaxcap.core.checks import as_key, is_traced
from jaxcap.core.fit import Status
from jaxcap.core.least_squares import pseudo_invert
from jaxcap.core.linalg import epsilon, full_precision, or_one, wide_norm
from jaxcap.core.spectrum import weakest_projector
from jaxcap.engine.binding import BoundRule, bind
from jaxcap.engine.budget import check_memory
from jaxcap.engine.devices import on_accelerator
from jaxcap.engine.program import over
from jaxcap.networks._states import as_couplings, as_states, without_diagonal
from jaxcap.rules.inverse_hebb import padded


def store(patterns: Any, rule: Any = "feature_matrix", *, key: Any = None) -> Array:
    """Couplings of shape (N, N), with a zero diagonal, for `patterns` of shape (P, N).

    Row i holds node i's weights. Hebb, Inverse-Hebb and the Feature Matrix take their matrix forms,
    eqs. 5 and 7, with one factorisation for all nodes. Any other rule is fitted node by node, and
    nodes where it fails are counted in a warning. Patterns are ±1, 0/1 or booleans.

    >>> jaxcap.networks.store([[1, 1, -1], [1, -1, 1]], "hebb")
    Array([[ 0.,  0.,  0.],
           [ 0.,  0., -2.],
           [ 0., -2.,  0.]], dtype=float32)
    """
    states, bound = as_states("patterns", patterns), bind_for_memory(rule)
    check_memory(memory_bytes(*states.shape), 0, "use fewer nodes")
    couplings, statuses = couple(
        bound, states, np.ones(len(states), bool), as_key(key), on_accelerator()
    )
    if not is_traced(statuses):
        counts = np.bincount(np.asarray(statuses), minlength=len(Status))
        fine = Status.OK, Status.RANK_DEFICIENT
        failures = [
            f"{counts[s]} {s.name} ({s.remedy})" for s in Status if counts[s] and s not in fine
        ]
        if failures:
            message = f"of {len(statuses)} nodes, some did not end OK: {'; '.join(failures)}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
    return couplings


@full_precision
def stabilities(couplings: Any, patterns: Any) -> Array:
    """The NP Gardner stabilities of eq. 3, with shape (P, N). The diagonal is left out.

    >>> patterns = [[1, 1, -1, -1, 1]]
    >>> jaxcap.networks.stabilities(jaxcap.networks.store(patterns, "hebb"), patterns)
    Array([[2., 2., 2., 2., 2.]], dtype=float32)
    """
    weights = without_diagonal(as_couplings(couplings))
    states = as_states("patterns", patterns, len(weights))
    return states * (states @ weights.T) / or_one(wide_norm(weights))


def bind_for_memory(rule: Any) -> BoundRule:
    bound = bind(rule)
    if bound.fit_bias:
        raise ValueError("a memory has no thresholds, so its rule cannot take fit_bias=True")
    return bound


def memory_bytes(p: int, n: int) -> float:
    return 8.0 * 16 * (p + n) * n


@functools.partial(jax.jit, static_argnames="vectorize")
@full_precision
def couple(
    rule: BoundRule, states: Array, mask: Array, key: Array, vectorize: bool
) -> tuple[Array, Array]:
    """The couplings of the patterns in `mask`, and each node's status."""
    n = states.shape[1]
    states = states * mask[:, None]
    if rule.function in _MATRIX_FORMS:
        couplings = _MATRIX_FORMS[rule.function](states, mask.sum(dtype=states.dtype), key)
        return without_diagonal(couplings), jnp.zeros(n, jnp.int32)

    def fit_node(node: Array) -> tuple[Array, Array]:
        others = jnp.arange(n - 1) + (jnp.arange(n - 1) >= node)
        fit = rule.fit(rule.patterns(states[:, others], states[:, node]), key)
        if fit.unit != "perceptron":
            raise ValueError(f"a memory's nodes are perceptrons, but the rule gives a {fit.unit}")
        return jnp.zeros_like(states[0]).at[others].set(fit.weights), fit.status

    return over(vectorize, fit_node, jnp.arange(n))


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
    rules.hebb: lambda z, count, key: z.T @ z,
    rules.inverse_hebb: _inverse_hebb,
    rules.feature_matrix: _feature_matrix,
}
