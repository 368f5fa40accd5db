"""The dynamics of a memory."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcap.compiling.programs import call, is_small
from jaxcap.core.checks import as_key, choice, step_count
from jaxcap.core.fit import StatusCode
from jaxcap.core.precision import epsilon, in_precision_of
from jaxcap.core.types import ArrayLike, Count
from jaxcap.networks._states import as_couplings, as_cues
from jaxcap.numerics.iterate import iterate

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
    """What `recall` returns: the final states, and each cue's steps and `RecallStatus`.

    >>> int(jaxcap.networks.recall([[0, 1], [1, 0]], [1, 1]).steps)
    0
    """

    states: Array
    steps: Array
    status: Array


class _Walk(NamedTuple):
    state: Array
    landmark: Array  # an earlier state, to which a cycle returns
    steps: Array
    status: Array


@in_precision_of("couplings")
def recall(
    couplings: ArrayLike,
    cues: ArrayLike,
    *,
    dynamics: str = "asynchronous",
    max_steps: int = 100,
    key: Any = None,
) -> Recall:
    """Let each node take the sign of its field, from every cue, until nothing new happens.

    A field that is zero but for rounding keeps the state.

    Args:
        couplings: shape (N, N), as from `store`.
        cues: one state of N nodes in any shape, or a stack of them, with any two values. The larger
            is +1. Where a cue is masked (`np.ma`) the node is unknown, and acts on no other node
            until it has taken a sign.
        dynamics: "asynchronous" visits the nodes one by one, in an order drawn once from `key`,
            and "synchronous" updates them all at once. Either way a step updates every node.
        max_steps: the cap on steps.
        key: a JAX key; by default a fixed one.

    Returns:
        The final ±1 `states` in the shape of `cues`, with 0 at any node that is still unknown; and
        for each cue the `steps` that changed it, and a `RecallStatus` under `status`.

    >>> couplings = jaxcap.networks.store([[1, 1, -1, -1, 1]])
    >>> jaxcap.networks.recall(couplings, [1, 1, -1, 1, 1]).states
    Array([ 1.,  1., -1., -1.,  1.], dtype=float32)

    References:
        Hopfield, Proc. Natl. Acad. Sci. USA 79, 2554 (1982).
    """
    couplings = as_couplings(couplings)
    states, shape, is_single = as_cues(cues, len(couplings))
    is_synchronous = choice("dynamics", dynamics, IS_SYNCHRONOUS)
    max_steps = step_count("max_steps", max_steps)
    arguments = couplings, states, as_key(key), max_steps
    form = {"is_synchronous": is_synchronous, "shape": shape, "is_single": is_single}
    return call(
        _recall, *arguments, optimise=not is_small(couplings.size * len(states) // 8), **form
    )


def _recall(
    *arguments: Any, is_synchronous: bool, shape: tuple[int, ...], is_single: bool
) -> Recall:
    result = relax(*arguments, is_synchronous=is_synchronous)
    if is_single:
        result = jax.tree.map(lambda array: array[0], result)
    return result._replace(states=result.states.reshape(shape))


def relax(
    couplings: Array, cues: Array, key: Array, max_steps: Count, *, is_synchronous: bool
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

    def step(walk: _Walk) -> _Walk:
        # Brent's method finds a cycle of any length with one remembered state.
        is_power_of_two = walk.steps & (walk.steps - 1) == 0
        landmark = jnp.where(is_power_of_two, walk.state, walk.landmark)
        if is_synchronous:
            state = respond(couplings @ walk.state, walk.state)
        else:
            state, _ = lax.scan(visit, walk.state, order)
        return _Walk(state, landmark, walk.steps + 1, status_of(state, jnp.all(state == landmark)))

    def status_of(state: Array, has_returned: Array | bool) -> Array:
        moving = jnp.where(has_returned, RecallStatus.CYCLE, RecallStatus.MAX_STEPS)
        return jnp.where(is_fixed(state), RecallStatus.FIXED_POINT, moving).astype(jnp.int32)

    def from_cue(cue: Array) -> Recall:
        start = _Walk(cue, cue, jnp.int32(0), status_of(cue, False))
        end, _ = iterate(step, start, lambda walk: walk.status != RecallStatus.MAX_STEPS, max_steps)
        return Recall(end.state, end.steps, end.status)

    return jax.vmap(from_cue)(cues.astype(couplings.dtype))
