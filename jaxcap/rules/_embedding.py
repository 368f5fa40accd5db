"""The stopping test of rules that keep w as a positive combination of the y·x."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxcap.core.fit import Fit, Status, first_status
from jaxcap.core.iterate import iterate
from jaxcap.core.margin.bounds import duality_gap
from jaxcap.core.patterns import Patterns


def until_gap_closes(
    patterns: Patterns,
    advance: Callable[[Any, Array], Any],
    start: tuple[Array, ...],
    block: int,
    tolerance: Any,
    max_steps: Any,
) -> Fit:
    """Run `advance(state, steps)` a block at a time. A state starts (weights, strengths, …)."""

    def next_block(carry: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
        state, steps, _ = carry
        count = jnp.minimum(block, max_steps - steps).astype(jnp.int32)
        state = advance(state, count)
        return state, steps + count, duality_gap(patterns, *state[:2])

    def has_ended(carry: tuple[Any, Any, Any]) -> Array:
        return carry[2].is_closed(tolerance) | carry[2].is_impossible

    first = start, jnp.int32(0), duality_gap(patterns, *start[:2])
    end, _ = iterate(next_block, first, has_ended, -(-max_steps // block))
    _, steps, gap = end
    status = first_status(
        (gap.is_impossible, Status.NOT_SEPARABLE), (~has_ended(end), Status.MAX_STEPS)
    )
    return Fit(gap.weights, gap.bias, status, steps)
