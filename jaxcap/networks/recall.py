"""The dynamics of a memory."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcap.core.checks import as_key, as_numbers, choice, step_count
from jaxcap.core.fit import StatusCode
from jaxcap.core.iterate import iterate
from jaxcap.core.linalg import epsilon, full_precision
from jaxcap.networks._states import as_couplings, as_states

IS_SYNCHRONOUS = {"asynchronous": False, "synchronous": True}


class RecallStatus(StatusCode):
    """How the dynamics ended. The first two equal `Status.OK` and `Status.MAX_STEPS`.

    >>> jaxcap.networks.RecallStatus(2)
    <RecallStatus.CYCLE: 2>
    """

    FIXED_POINT = 0
    MAX_STEPS = 1
    CYCLE = 2


class Recall(NamedTuple):
    states: Array
    steps: Array
    status: Array


def recall(
    couplings: Any,
    cues: Any,
    *,
    dynamics: str = "asynchronous",
    max_steps: int = 100,
    key: Any = None,
) -> Recall:
    """Let each node take the sign of its field, from every cue, until nothing new happens.

    A field that is zero but for rounding keeps the state. The result has the final ±1 `states`, the
    `steps` that changed them, and a `RecallStatus` under `status`.

    Args:
        cues: one state or a batch of shape (cues, N), as ±1, 0/1 or booleans.
        dynamics: "asynchronous" visits the nodes one by one, in an order drawn once from `key`,
            and "synchronous" updates them all at once. Either way a step updates every node.

    >>> couplings = jaxcap.networks.store([[1, 1, -1, -1, 1]])
    >>> jaxcap.networks.recall(couplings, [1, 1, -1, 1, 1]).states
    Array([ 1.,  1., -1., -1.,  1.], dtype=float32)
    """
    couplings, is_single = as_couplings(couplings), as_numbers("cues", cues).ndim == 1
    states = as_states(
        "cues", as_numbers("cues", cues)[np.newaxis] if is_single else cues, len(couplings)
    )
    is_synchronous = choice("dynamics", dynamics, IS_SYNCHRONOUS)
    result = relax(
        couplings, states, as_key(key), step_count("max_steps", max_steps), is_synchronous
    )
    return jax.tree.map(lambda array: array[0], result) if is_single else result


@functools.partial(jax.jit, static_argnames="is_synchronous")
@full_precision
def relax(
    couplings: Array, cues: Array, key: Array, max_steps: Any, is_synchronous: bool
) -> Recall:
    n = len(couplings)
    # From the whole matrix, since a row that should be zero holds nothing but rounding.
    rounding = max(2 * n**0.5 * epsilon(couplings), epsilon(couplings) ** 0.75)
    tie = rounding * jnp.abs(couplings).sum(axis=1).max()
    order = jax.random.permutation(key, n)

    def respond(field: Array, state: Array) -> Array:
        return jnp.where(jnp.abs(field) <= tie, state, jnp.sign(field))

    def visit(state: Array, node: Array) -> tuple[Array, None]:
        return state.at[node].set(respond(couplings[node] @ state, state[node])), None

    def is_fixed(state: Array) -> Array:
        return jnp.all(respond(couplings @ state, state) == state)

    def step(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        # Brent's method finds a cycle of any length with one remembered state.
        state, landmark, steps, _ = carry
        landmark = jnp.where(steps & (steps - 1) == 0, state, landmark)
        state = (
            respond(couplings @ state, state)
            if is_synchronous
            else lax.scan(visit, state, order)[0]
        )
        return state, landmark, steps + 1, status_of(state, jnp.all(state == landmark))

    def status_of(state: Array, has_returned: Any) -> Array:
        moving = jnp.where(has_returned, RecallStatus.CYCLE, RecallStatus.MAX_STEPS)
        return jnp.where(is_fixed(state), RecallStatus.FIXED_POINT, moving).astype(jnp.int32)

    def from_cue(cue: Array) -> Recall:
        start: Any = cue, cue, jnp.int32(0), status_of(cue, False)
        end, steps = iterate(
            step, start, lambda carry: carry[3] != RecallStatus.MAX_STEPS, max_steps
        )
        return Recall(end[0], steps, end[3])

    return jax.vmap(from_cue)(cues.astype(couplings.dtype))
