"""Loops: their driver, and the derivatives of what they converge to."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name
from jax.custom_derivatives import SymbolicZero

from jaxcap.core.precision import standard_arithmetic
from jaxcap.core.types import Count, PyTree
from jaxcap.numerics.least_squares import pseudo_invert


class _CanEnd(Protocol):
    @property
    def is_running(self) -> Array: ...


State = TypeVar("State")
Lanes = TypeVar("Lanes", bound=_CanEnd)

_NO_CAP = 2**31 - 1
# Each narrowing compiles the loop again, which pays only when there are many lanes.
_MANY_LANES = 16
_WIDTHS = (1.0, 0.6, 0.2)  # as fractions of all the lanes


def iterate(
    step: Callable[[State], State],
    state: State,
    done: Callable[[State], Array | bool],
    max_steps: Count = _NO_CAP,
    on_host: bool = False,
) -> tuple[State, Any]:
    """Apply `step` until `done`, at most `max_steps` times. Returns the state and the count.

    Only a state that has a cap of its own may leave `max_steps` out. `on_host` loops in Python.
    """
    if on_host:
        steps = 0
        while steps < max_steps and not done(state):
            state, steps = step(state), steps + 1
        return state, steps

    def goes_on(counted: tuple[State, Array]) -> Array:
        state, steps = counted
        is_within_cap = True if max_steps is _NO_CAP else steps < max_steps
        return jnp.logical_not(done(state)) & is_within_cap

    def counted_step(counted: tuple[State, Array]) -> tuple[State, Array]:
        state, steps = counted
        return step(state), steps + 1

    return lax.while_loop(goes_on, counted_step, (state, jnp.int32(0)))


def iterate_recording(
    step: Callable[[State], State],
    state: State,
    done: Callable[[State], Array | bool],
    max_steps: Count,
    times: Array,
    record: Callable[[State], PyTree],
) -> tuple[State, Array, PyTree]:
    """`iterate` up to the last of the rising `times`, with `record(state)` after so many steps.

    Once the loop has ended, the later records repeat its last state.
    """

    def until(counted: tuple[State, Array], time: Array) -> tuple[tuple[State, Array], PyTree]:
        state, steps = counted
        state, more = iterate(step, state, done, jnp.minimum(time, max_steps) - steps)
        return (state, steps + more), record(state)

    (state, steps), records = lax.scan(until, (state, jnp.int32(0)), times)
    return state, steps, records


def scan_first(
    step: Callable[[State, Array], tuple[State, PyTree]],
    state: State,
    items: Array,
    count: Array,
    room: Callable[[PyTree], int] | None = None,
) -> PyTree:
    """The results of `lax.scan` over the first `count` items, and zeros for the others.

    `count` may be traced. Given the shapes of one result, `room` may limit how many are kept.
    """
    once = jax.jit(step)  # so that its shapes and the loop share one trace

    def add(place: Array, so_far: tuple[State, PyTree]) -> tuple[State, PyTree]:
        state, result = once(so_far[0], jnp.asarray(items)[place])
        put = functools.partial(lax.dynamic_update_index_in_dim, index=place, axis=0)
        return state, jax.tree.map(put, so_far[1], result)

    _, shapes = once.eval_shape(state, items[0])
    size = len(items) if room is None else min(len(items), room(shapes))
    empty = jax.tree.map(lambda a: jnp.zeros((size, *a.shape), a.dtype), shapes)
    return lax.fori_loop(jnp.int32(0), count, add, (state, empty))[1]


def in_lanes(run: Callable[[Array, Lanes, int], Lanes], labels: Array, state: Lanes) -> Lanes:
    """Run many problems, or lanes, side by side, and drop those that have ended along the way.

    Args:
        run: `run(labels, state, room)` advances some lanes while `overflows` says that more than
            `room` of them are running. It must leave ended lanes as they are.
        labels: what tells `run` which lanes it has.
        state: every leaf has the lanes on its first axis. A lane must end by a cap of its own.
    """
    count = len(labels)
    widths = [round(share * count) for share in _WIDTHS] if count >= _MANY_LANES else [count]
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

    Trials that narrow together take no more steps than the slowest of them alone.
    """
    return _largest_in_batch(running) > room


@jax.custom_batching.custom_vmap
def _largest_in_batch(count: Array) -> Array:
    return count


@_largest_in_batch.def_vmap
def _largest_of_all(size: int, is_batched: list[bool], counts: Array) -> tuple[Array, bool]:
    return _largest_in_batch(counts.max()), False


# Derivatives of a solution from the conditions it meets, so memory does not grow with steps.
#
# JAX traces a derivative's rule later, outside the caller's scope, so each sets the precision
# itself.

T = TypeVar("T")


def at_root(residual: Callable[..., Array], root: Array, *args: Any) -> Array:
    """`root`, moving with `args` so that `residual(root, *args)` stays 0.

    Nothing is traced unless a derivative is taken.
    """

    @standard_arithmetic
    def solve_linear(linear: Callable[[Array], Array], target: Array) -> Array:
        return pseudo_invert(jax.jacfwd(linear)(jnp.zeros_like(root)))[0] @ target

    def moving(root: Array, args: Any) -> Array:
        closed = standard_arithmetic(lambda point: residual(point, *args))
        return lax.custom_root(closed, root, lambda _, found: found, solve_linear)

    return differentiated_as(moving, root, lax.stop_gradient(root), args)


def kept(solution: T) -> T:
    """Mark what a long search has found, so that `redone_backwards` does not search again."""
    return jax.tree.map(lambda leaf: checkpoint_name(leaf, "solution"), solution)


def redone_backwards(function: Callable[..., T]) -> Callable[..., T]:
    """A gradient computes `function` again, but for what is `kept`, and so stores little."""
    return jax.checkpoint(
        function, policy=jax.checkpoint_policies.save_only_these_names("solution")
    )


def differentiated_as(twin: Callable[..., T], value: T, *args: Any) -> T:
    """`value`, with the derivative of `twin(*args)`, which is equal to it but slower."""

    @jax.custom_jvp
    def attach(value: T, args: Any) -> T:
        return value

    @attach.defjvp
    @standard_arithmetic
    def attach_jvp(primals: Any, tangents: Any) -> tuple[T, T]:
        return attach(*primals), jax.jvp(lambda args: twin(*args), primals[1:], tangents[1:])[1]

    return attach(lax.stop_gradient(value), args)


def replaced_if_differentiated(quick: Callable[..., T], twin: Callable[..., T], *args: Any) -> T:
    """`quick(*args)`. Under a derivative only the twin is traced, and gives the value too."""
    leaves, structure = jax.tree.flatten(args)
    either = jax.custom_jvp(lambda *leaves: quick(*jax.tree.unflatten(structure, leaves)))

    @functools.partial(either.defjvp, symbolic_zeros=True)
    def by_twin(primals: Any, tangents: Any) -> tuple[T, T]:
        # The others get no tangent at all, since a step function refuses even one of zero.
        changes = {k: each for k, each in enumerate(tangents) if type(each) is not SymbolicZero}

        def of(moving: dict[int, Array]) -> T:
            filled = [moving.get(k, leaf) for k, leaf in enumerate(primals)]
            return twin(*jax.tree.unflatten(structure, filled))

        return jax.jvp(of, ({k: primals[k] for k in changes},), (changes,))

    return either(*leaves)
