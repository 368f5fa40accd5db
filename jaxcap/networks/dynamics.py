"""The dynamics of any memory. States have shape (node, cue), and all cues run side by side."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from jaxcap.compiling.programs import call
from jaxcap.core.fit import StatusCode
from jaxcap.core.types import Count, PyTree, is_traced, is_transformed
from jaxcap.engine.progress import report
from jaxcap.networks.pairwise import Memory, Update
from jaxcap.numerics.iterate import differentiated_as, iterate, iterate_recording

IS_SYNCHRONOUS = {"asynchronous": False, "synchronous": True}
_NOISE_STREAM = 2**31 - 1  # far from the keys that drawing the order splits off
# Compiled code cannot be interrupted, so a long run is cut into stretches of up to this time.
_STRETCH_NANOSECONDS = 1e9


class RecallStatus(StatusCode):
    """How the dynamics ended. The first two equal `Status.OK` and `Status.MAX_STEPS`.

    Attributes:
        FIXED_POINT: no node would change.
        MAX_STEPS: the steps ran out, as they always do at a temperature.
        CYCLE: the state has returned to an earlier one.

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
    memo: PyTree  # an earlier state to which a cycle returns, or else the update's tally
    sums: Array | None = None  # of the states in each of the dynamics' windows


class Dynamics(NamedTuple):
    """How a memory runs.

    With T `temperatures`, the cues are T copies of some cues end to end, and the copies of a cue
    share their random numbers. With none, each cue runs to a fixed point or a cycle.
    """

    memory: Memory
    key: Array
    temperatures: Array | None = None
    record: Partial | None = None  # what to keep of the states, at the start and after each step
    windows: np.ndarray | None = None  # at a temperature, rows of (first step, last step) to sum


def stretch_of(n: int, numbers: int, cues: int, is_node_by_node: bool) -> int:
    """How many steps make a stretch, for a memory of `n` nodes that holds so many numbers."""
    nanoseconds = numbers * (2 + cues * (3 if is_node_by_node else 0.1)) + n * (1000 + 20 * cues)
    return max(1, int(_STRETCH_NANOSECONDS / nanoseconds))


def evolve(dynamics: Dynamics, cues: Array, steps: Any, is_synchronous: bool) -> tuple[Walk, Any]:
    """The end of up to so many steps, and the records, which need `steps` to be a plain number."""
    memory, is_recorded = dynamics.memory, dynamics.record is not None
    if is_transformed(dynamics, cues, steps):
        start = _start(dynamics, cues, is_synchronous)
        end, records = _advance(
            dynamics, start, steps, is_synchronous, steps if is_recorded else None
        )
        if not memory._IS_SMOOTH or is_traced(steps):
            return end, records
        twin = functools.partial(_every_step, steps=steps)
        states, records = differentiated_as(twin, (end.states, records), dynamics, cues)
        return end._replace(states=states), records
    stretch = stretch_of(memory.n, memory._size, cues.shape[1], memory._is_node_by_node)
    room = min(stretch, steps) if is_recorded else None
    form: Any = {"is_synchronous": is_synchronous, "room": room}
    walk, parts = call(_start, dynamics, cues, is_synchronous=is_synchronous), []
    for done in range(0, max(steps, 1), stretch):
        walk, records = call(_advance, dynamics, walk, min(stretch, steps - done), **form)
        is_moving = np.any(np.asarray(walk.status) == RecallStatus.MAX_STEPS)  # this waits for it
        report()
        if is_recorded:
            new = slice(bool(done), 1 + steps - done)
            parts.append(jax.tree.map(operator.itemgetter(new), jax.device_get(records)))
        elif not is_moving:
            break
    return walk, jax.device_put(
        jax.tree.map(lambda *each: np.concatenate(each), *parts)
    ) if parts else None


def _start(dynamics: Dynamics, cues: Array, is_synchronous: bool) -> Walk:
    steps = jnp.zeros(cues.shape[1], jnp.int32)
    if dynamics.temperatures is None:
        return Walk(cues, steps, _judge(dynamics.memory)(cues, False), cues)
    tally = _update(dynamics, cues, is_synchronous).tally(cues)
    sums = None if dynamics.windows is None else jnp.stack([0 * cues] * len(dynamics.windows))
    return Walk(cues, steps, jnp.full_like(steps, RecallStatus.MAX_STEPS), tally, sums)


def _advance(
    dynamics: Dynamics, walk: Walk, steps: Count, is_synchronous: bool, room: int | None
) -> tuple[Walk, Array | None]:
    """Up to so many further steps, with `room` for that many records after the first."""
    update = _update(dynamics, walk.states, is_synchronous)
    if dynamics.temperatures is None:
        step = functools.partial(_relax, _judge(dynamics.memory), update)
    else:
        step = functools.partial(_fluctuate, dynamics, update)

    def has_ended(walk: Walk) -> Array:
        return ~_is_moving(walk).any()

    if (record := dynamics.record) is None or room is None:
        return iterate(step, walk, has_ended, steps)[0], None
    times = lax.iota(jnp.int32, room + 1)
    end, _, records = iterate_recording(
        step, walk, has_ended, steps, times, lambda walk: record(walk.states)
    )
    return end, records


def _every_step(dynamics: Dynamics, cues: Array, steps: int) -> tuple[Array, PyTree]:
    """A smooth memory's states and records, by a loop that never stops early and so reverses."""
    update, record = dynamics.memory._synchronous(), dynamics.record or (lambda states: None)
    # No noise is that of a temperature of zero.
    heated = (
        dynamics._replace(temperatures=jnp.zeros(1)) if dynamics.temperatures is None else dynamics
    )

    def step(walk: Walk, _: None) -> tuple[Walk, PyTree]:
        return _fluctuate(heated, update, walk), record(walk.states)

    end, records = lax.scan(jax.checkpoint(step), _start(heated, cues, True), length=steps)
    return end.states, jax.tree.map(
        lambda a, b: jnp.concat([a, b[None]]), records, record(end.states)
    )


def _relax(status_of: Callable[..., Array], update: Update, walk: Walk) -> Walk:
    """One step at zero temperature, for the cues that still move."""
    # Brent's method finds a cycle of any length with one remembered state.
    is_power_of_two = walk.steps & (walk.steps - 1) == 0
    landmark = jnp.where(is_power_of_two, walk.states, walk.memo)
    no_noise = jnp.zeros_like(walk.states[:, :1])
    states, _ = update.step(walk.states, update.tally(walk.states), no_noise)
    status = status_of(states, jnp.all(states == landmark, axis=0))
    new, is_moving = Walk(states, walk.steps + 1, status, landmark), _is_moving(walk)
    return jax.tree.map(lambda a, b: jnp.where(is_moving, a, b), new, walk)


def _fluctuate(dynamics: Dynamics, update: Update, walk: Walk) -> Walk:
    """One step at a temperature."""
    (n, count), temperatures = walk.states.shape, jnp.asarray(dynamics.temperatures, jnp.float32)
    key = jax.random.fold_in(jax.random.fold_in(dynamics.key, _NOISE_STREAM), walk.steps[0])
    noise = dynamics.memory._noise(key, (n, 1, count // len(temperatures)), temperatures[:, None])
    noise = noise.reshape(n, count).astype(walk.states.dtype)
    states, tally = update.step(walk.states, walk.memo, noise)
    steps, sums = walk.steps + 1, walk.sums
    if sums is not None and dynamics.windows is not None:
        first, last = dynamics.windows.T[..., None, None]
        sums += ((first <= steps) & (steps <= last)) * dynamics.memory._shown(states)
    return Walk(states, steps, walk.status, tally, sums)


def _judge(memory: Memory) -> Callable[..., Array]:
    """The function that gives some states their `RecallStatus`."""
    all_at_once = memory._synchronous()

    def status_of(states: Array, has_returned: Array | bool) -> Array:
        following, _ = all_at_once.step(states, (), jnp.zeros_like(states[:, :1]))
        moving = jnp.where(has_returned, RecallStatus.CYCLE, RecallStatus.MAX_STEPS)
        is_fixed = memory._agree(following, states)
        return jnp.where(is_fixed, RecallStatus.FIXED_POINT, moving).astype(jnp.int32)

    return status_of


def _update(dynamics: Dynamics, states: Array, is_synchronous: bool) -> Update:
    memory = dynamics.memory
    if is_synchronous:
        return memory._synchronous()
    return memory._asynchronous(jax.random.permutation(dynamics.key, memory.n), states.shape[1])


def _is_moving(walk: Walk) -> Array:
    return walk.status == RecallStatus.MAX_STEPS
