"""Rosenblatt's perceptron rule, and Gardner's version with a stability to reach."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcap.core import random
from jaxcap.core.checks import finite_vector, non_negative, optional, step_count
from jaxcap.core.fit import Fit, Status, first_status
from jaxcap.core.iterate import iterate
from jaxcap.core.linalg import norm
from jaxcap.core.nested import prefixes
from jaxcap.core.patterns import Patterns
from jaxcap.core.rule import fast_path, rule
from jaxcap.rules._all_loads import vmap_over_loads

_BLOCK = 8


class _State(NamedTuple):
    weights: Array
    bias: Array
    updates: Array


@rule(initial=optional(finite_vector), kappa=optional(non_negative), max_passes=step_count)
def perceptron(
    patterns: Patterns,
    key: Array,
    *,
    initial: Any = None,
    kappa: Any = None,
    max_passes: int = 1000,
) -> Fit:
    """Present the patterns in turn, and add y x to w whenever X = y (w·x + b) ≤ 0.

    Args:
        initial: the starting weights. By default they are standard normal, drawn from `key`.
        kappa: update while X ≤ `kappa` |w| instead, which is Gardner's rule. It ends with every
            stability above `kappa`, if the set allows that.
        max_passes: the cap on passes through the set. Reaching it gives `MAX_STEPS`, which says
            nothing about whether the set can be stored.

    `steps` counts the updates.

    >>> fit = jaxcap.rules.perceptron([[1, 0], [0, 1]], [1, -1], initial=[0, 0])
    >>> fit.weights, int(fit.steps)
    (Array([ 1., -1.], dtype=float32), 2)

    References: Coombes and Campbell (1996), eqs. 1 and 2; Gardner, J. Phys. A 21, 257 (1988).
    """

    def goal(weights: Array) -> Any:
        return 0.0 if kappa is None else kappa * norm(weights)

    def present(state: _State, pattern: tuple[Array, Array]) -> tuple[_State, None]:
        x, y = pattern
        change = y * (y * (x @ state.weights + state.bias) <= goal(state.weights))
        bias = state.bias + change if patterns.fit_bias else state.bias
        return _State(state.weights + change * x, bias, state.updates + (change != 0)), None

    def is_stored(state: _State) -> Array:
        fields = patterns.aligned_fields(state.weights, state.bias)
        return jnp.all((fields > goal(state.weights)) | ~patterns.mask)

    def one_pass(state: _State) -> _State:
        return lax.scan(present, state, (patterns.x, patterns.y))[0]

    start = _State(start_weights(patterns, key, initial), patterns.x.dtype.type(0), jnp.int32(0))
    end, _ = iterate(one_pass, jax.tree.map(jnp.asarray, start), is_stored, max_passes)
    status = first_status((~is_stored(end), Status.MAX_STEPS))
    return Fit(end.weights, end.bias, status, end.updates)


def start_weights(patterns: Patterns, key: Array, initial: Any) -> Array:
    if initial is None:
        return random.normal(key, (patterns.n,), patterns.x.dtype)
    return patterns.per_input("initial", initial)


@fast_path(perceptron)
def all_loads(
    patterns: Patterns, key: Array, loads: np.ndarray, *, initial: Any, kappa: Any, max_passes: Any
) -> tuple[Fit, Array | None]:
    """The same updates in the same order, found a block of patterns at a time for all loads.

    Within a block an update changes the later fields by a row of overlaps, so the weights are
    touched only by two matrix products.
    """
    if kappa is not None:
        options = {"initial": initial, "kappa": kappa, "max_passes": max_passes}
        return vmap_over_loads(perceptron)(patterns, key, loads, **options)
    n, y = patterns.n, patterns.y[:, None]
    signed = jnp.hstack([y * patterns.x, y * patterns.fit_bias])  # the threshold is weight N
    blocks = jnp.pad(signed, ((0, -len(y) % _BLOCK), (0, 0))).reshape(-1, _BLOCK, n + 1)
    in_set = prefixes(loads, len(blocks) * _BLOCK).T.reshape(len(blocks), _BLOCK, -1)
    overlaps = jnp.triu(blocks @ blocks.mT, 1)

    def present(weights: Array, block: tuple[Array, ...]) -> tuple[Array, Array]:
        rows, overlap, is_in_set = block
        fields = jnp.where(is_in_set, rows @ weights, jnp.inf)
        for row in range(_BLOCK - 1):
            fields += jnp.where(fields[row] <= 0, overlap[row, :, None], 0)
        is_wrong = fields <= 0
        return weights + rows.T @ is_wrong.astype(rows.dtype), is_wrong

    def one_pass(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        weights, is_wrong = lax.scan(present, state[0], (blocks, overlaps, in_set))
        return weights, state[1] + is_wrong.sum((0, 1), jnp.int32), ~is_wrong.any()

    first = jnp.pad(start_weights(patterns, key, initial), (0, 1))
    start = jnp.tile(first[:, None], len(loads)), jnp.zeros(len(loads), jnp.int32), jnp.bool(False)
    (weights, updates, _), _ = iterate(one_pass, start, lambda state: state[2], max_passes)
    is_stored = jnp.all(blocks @ weights > 0, (0, 1), where=in_set)
    status = first_status((~is_stored, Status.MAX_STEPS))
    return Fit(weights[:n].T, weights[n], status, updates), None
