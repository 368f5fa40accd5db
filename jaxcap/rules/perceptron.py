"""Rosenblatt's perceptron rule, and Gardner's version with a stability to reach."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core import random
from jaxcap.core.checks import finite_vector, non_negative, optional, step_count
from jaxcap.core.fit import Fit, Status, first_status
from jaxcap.core.iterate import iterate
from jaxcap.core.linalg import norm
from jaxcap.core.patterns import Patterns
from jaxcap.core.rule import fast_path, rule
from jaxcap.rules._all_loads import vmap_over_loads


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


fast_path(perceptron)(vmap_over_loads(perceptron))
