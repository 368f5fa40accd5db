"""The dynamics of any memory. States have shape (node, cue), and all cues run side by side."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.fit import StatusCode
from jaxcap.core.types import Count, PyTree
from jaxcap.networks.memories.base import Memory, Update
from jaxcap.numerics.iterate import iterate, iterate_recording

IS_SYNCHRONOUS = {"asynchronous": False, "synchronous": True}
_NOISE_STREAM = 2**31 - 1  # far from the keys that drawing the order splits off

Record = Callable[[Array], PyTree]


class RecallStatus(StatusCode):
    """How the dynamics ended. The first two equal `Status.OK` and `Status.MAX_STEPS`.

    >>> jaxcap.networks.RecallStatus(2)
    <RecallStatus.CYCLE: 2>
    """

    FIXED_POINT = 0
    MAX_STEPS = 1
    CYCLE = 2


class Walk(NamedTuple):
    states: Array
    steps: Array
    status: Array
    memo: PyTree = ()  # an earlier state to which a cycle returns, or else the update's tally


def relax(
    memory: Memory,
    cues: Array,
    key: Array,
    max_steps: Count,
    is_synchronous: bool,
    record: Record | None = None,
) -> tuple[Walk, PyTree]:
    """At zero temperature, until each cue reaches a fixed point or a cycle."""
    update, all_at_once = _update(memory, cues, key, is_synchronous), memory._synchronous()
    no_noise = jnp.zeros_like(cues[:, :1])

    def status_of(states: Array, has_returned: Array | bool) -> Array:
        is_fixed = memory._agree(all_at_once.step(states, (), no_noise)[0], states)
        moving = jnp.where(has_returned, RecallStatus.CYCLE, RecallStatus.MAX_STEPS)
        return jnp.where(is_fixed, RecallStatus.FIXED_POINT, moving).astype(jnp.int32)

    def step(walk: Walk) -> Walk:
        # Brent's method finds a cycle of any length with one remembered state.
        is_power_of_two = walk.steps & (walk.steps - 1) == 0
        landmark = jnp.where(is_power_of_two, walk.states, walk.memo)
        states, _ = update.step(walk.states, update.tally(walk.states), no_noise)
        status = status_of(states, jnp.all(states == landmark, axis=0))
        new, is_moving = Walk(states, walk.steps + 1, status, landmark), _is_moving(walk)
        return jax.tree.map(lambda a, b: jnp.where(is_moving, a, b), new, walk)

    start = Walk(cues, jnp.zeros(cues.shape[1], jnp.int32), status_of(cues, False), cues)
    return _run(step, start, max_steps, record)


def fluctuate(
    memory: Memory,
    cues: Array,
    key: Array,
    steps: Count,
    is_synchronous: bool,
    temperatures: Array,
    record: Record | None = None,
) -> tuple[Walk, PyTree]:
    """So many steps at a temperature.

    With T `temperatures`, `cues` holds T copies of some cues end to end. The copies of a cue share
    their random numbers.
    """
    update, (n, count) = _update(memory, cues, key, is_synchronous), cues.shape
    shape, noise_key = (n, 1, count // len(temperatures)), jax.random.fold_in(key, _NOISE_STREAM)

    def step(walk: Walk) -> Walk:
        noise = memory._noise(
            jax.random.fold_in(noise_key, walk.steps[0]),
            shape,
            temperatures[:, None].astype(jnp.float32),
        )
        states, tally = update.step(
            walk.states, walk.memo, noise.reshape(n, count).astype(cues.dtype)
        )
        return Walk(states, walk.steps + 1, walk.status, tally)

    status = jnp.full(count, RecallStatus.MAX_STEPS, jnp.int32)
    return _run(
        step, Walk(cues, jnp.zeros(count, jnp.int32), status, update.tally(cues)), steps, record
    )


def _update(memory: Memory, cues: Array, key: Array, is_synchronous: bool) -> Update:
    if is_synchronous:
        return memory._synchronous()
    return memory._asynchronous(jax.random.permutation(key, memory.n), cues.shape[1])


def _is_moving(walk: Walk) -> Array:
    return walk.status == RecallStatus.MAX_STEPS


def _run(
    step: Callable[[Walk], Walk], start: Walk, steps: Any, record: Record | None
) -> tuple[Walk, PyTree]:
    """A record is of the start and of every step, and needs `steps` to be a plain number."""

    def has_ended(walk: Walk) -> Array:
        return ~_is_moving(walk).any()

    if record is None:
        return iterate(step, start, has_ended, steps)[0], None
    times = lax.iota(jnp.int32, steps + 1)
    end, _, records = iterate_recording(
        step, start, has_ended, steps, times, lambda walk: record(walk.states)
    )
    return end, records
