"""The iteration drivers: for one problem, and for many that run side by side."""

import itertools
from collections.abc import Callable
from typing import Protocol, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.types import Count


class _CanEnd(Protocol):
    @property
    def is_running(self) -> Array: ...


State = TypeVar("State")
Lanes = TypeVar("Lanes", bound=_CanEnd)

# Each further stage compiles the loop again, which pays only when there are many lanes.
_MANY_LANES = 16
_STAGES = (1.0, 0.6, 0.2)  # the share of the lanes that each one has room for


def iterate(
    step: Callable[[State], State],
    state: State,
    done: Callable[[State], Array | bool],
    max_steps: Count,
) -> tuple[State, Array]:
    """Apply `step` until `done`, at most `max_steps` times. Returns the state and the count."""

    def goes_on(counted: tuple[State, Array]) -> Array:
        state, steps = counted
        return jnp.logical_not(done(state)) & (steps < max_steps)

    def counted_step(counted: tuple[State, Array]) -> tuple[State, Array]:
        state, steps = counted
        return step(state), steps + 1

    return lax.while_loop(goes_on, counted_step, (state, jnp.int32(0)))


def in_stages(run: Callable[[Array, Lanes, int], Lanes], labels: Array, state: Lanes) -> Lanes:
    """Run many problems, or lanes, side by side, and drop those that have ended along the way.

    Args:
        run: `run(labels, state, room)` advances some lanes while `overflows` says that more than
            `room` of them are running. It must leave ended lanes as they are.
        labels: what tells `run` which lanes it has.
        state: every leaf has the lanes on its first axis. A lane must end by a cap of its own.
    """
    count = len(labels)
    widths = [round(share * count) for share in _STAGES] if count >= _MANY_LANES else [count]
    for width, room in itertools.pairwise([*widths, 0]):
        state = (
            run(labels, state, room) if width == count else _some(run, labels, state, width, room)
        )
    return state


def _some(
    run: Callable[[Array, Lanes, int], Lanes], labels: Array, state: Lanes, width: int, room: int
) -> Lanes:
    lanes = lax.top_k(state.is_running.astype(jnp.float32), width)[1]
    part = run(labels[lanes], jax.tree.map(lambda leaf: leaf[lanes], state), room)
    return jax.tree.map(lambda leaf, new: leaf.at[lanes].set(new), state, part)


def overflows(running: Array, room: int) -> Array:
    """Whether more than `room` lanes are running, here or in any other trial of a `vmap`.

    Trials that change stage together take no more steps than the slowest of them alone.
    """
    return _largest_in_batch(running) > room


@jax.custom_batching.custom_vmap
def _largest_in_batch(count: Array) -> Array:
    return count


@_largest_in_batch.def_vmap
def _largest_of_all(size: int, is_batched: list[bool], counts: Array) -> tuple[Array, bool]:
    return _largest_in_batch(counts.max()), False
