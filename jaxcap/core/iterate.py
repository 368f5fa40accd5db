"""The one iteration driver."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax.numpy as jnp
from jax import Array, lax

State = TypeVar("State")


def iterate(
    step: Callable[[State], State], state: State, done: Callable[[State], Any], max_steps: Any
) -> tuple[State, Array]:
    """Apply `step` until `done`, at most `max_steps` times. Returns the state and the count."""
    return lax.while_loop(
        lambda carry: ~done(carry[0]) & (carry[1] < max_steps),
        lambda carry: (step(carry[0]), carry[1] + 1),
        (state, jnp.int32(0)),
    )
