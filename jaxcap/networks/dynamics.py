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

from jaxcap.compiling.programs import call, is_small
from jaxcap.compiling.snapshots import has_nan
from jaxcap.core.checks import choice, non_negative, step_count, whole_number
from jaxcap.core.fit import StatusCode
from jaxcap.core.precision import in_float64, standard_arithmetic
from jaxcap.core.random import as_key
from jaxcap.core.steps import counted
from jaxcap.core.types import ArrayLike, Count, PyTree, Scalar, is_traced, is_transformed
from jaxcap.engine.progress import report
from jaxcap.networks._states import as_couplings
from jaxcap.networks.pairwise import Memory, Pairwise, Update
from jaxcap.numerics.iterate import differentiated_as, iterate, iterate_recording

IS_SYNCHRONOUS = {"asynchronous": False, "synchronous": True}
_NOISE_STREAM = 2**31 - 1  # far from the keys that drawing the order splits off
# Compiled code cannot be interrupted, so a long run is cut into stretches of up to this time.
_STRETCH_NANOSECONDS = 1e9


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
    memo: PyTree  # an earlier state to which a cycle returns, or else the update's tally


class Dynamics(NamedTuple):
    """How a memory runs.

    With T `temperatures`, the cues are T copies of some cues end to end, and the copies of a cue
    share their random numbers. With none, each cue runs to a fixed point or a cycle.
    """

    memory: Memory
    key: Array
    temperatures: Array | None = None
    record: Partial | None = None  # what to keep of the states, at the start and after each step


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
    return Walk(cues, steps, jnp.full_like(steps, RecallStatus.MAX_STEPS), tally)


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
    return Walk(states, walk.steps + 1, walk.status, tally)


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


class Recall(NamedTuple):
    """What `recall` returns: the final states, and each cue's steps and `RecallStatus`.

    >>> int(jaxcap.networks.recall([[0, 1], [1, 0]], [1, 1]).steps)
    0
    """

    states: Array
    steps: Array
    status: Array


class RecordedRecall(NamedTuple):
    """A `Recall` with the `overlap`, by cue, step and recorded pattern. Step 0 is the cue.

    A single cue or a single pattern has no axis.

    >>> jaxcap.networks.recall([[0, 1], [1, 0]], [1, 1], max_steps=2, record=[1, 1]).overlap
    array([1., 1., 1.])
    """

    states: Array
    steps: Array
    status: Array
    overlap: Array


class _Form(NamedTuple):
    """What is compiled in."""

    is_warm: bool | None  # None if the temperature is traced
    is_synchronous: bool
    shape: tuple[int, ...]
    is_single: bool
    fixed_steps: int | None
    records_one: bool


def recall(
    couplings: ArrayLike | Memory,
    cues: ArrayLike,
    *,
    temperature: Scalar = 0.0,
    dynamics: str = "asynchronous",
    max_steps: int = 100,
    key: Any = None,
    record: ArrayLike | None = None,
) -> Any:
    """Run a memory from every cue.

    At zero temperature each node takes the sign of its field, until nothing new happens. A field
    that is zero but for rounding keeps the state. At a temperature T, a node with the field h
    becomes +1 with the probability (1 + tanh(h/T))/2, and the run takes all `max_steps`.

    A softmax memory's states have derivatives in its β and patterns, the cues and the temperature.
    They are those of all `max_steps` steps, however soon the states settle.

    Args:
        couplings: a matrix of shape (N, N), or any memory from `store`, `dense` or `softmax`.
        cues: one state of N nodes in any shape, or a stack of them, with any two values. The larger
            is +1. A softmax memory takes real values. Where a cue is masked (`np.ma`) the node is
            unknown, and acts on no other node until it has taken a value.
        temperature: in the units of the fields, in which a stored pattern's are about 1.
        dynamics: "asynchronous" (Glauber) visits the nodes one by one, in an order drawn once from
            `key`. "synchronous" (Little) updates them all at once. A step updates every node.
        max_steps: the cap on steps.
        key: a JAX key, which a temperature needs: the same key gives the same noise. Each cue gets
            noise of its own. At zero temperature it is by default a fixed one.
        record: one pattern or a stack of them, whose overlap with the state is kept at every step.

    Returns:
        A `Recall`, or with `record` a `RecordedRecall`. The final `states` have the shape of
        `cues`, and are ±1 with 0 at any node that is still unknown; a sparse memory's are 0 or 1.
        For each cue there are the `steps` that were taken, and a `RecallStatus` under `status`.

    >>> couplings = jaxcap.networks.store([[1, 1, -1, -1, 1]])
    >>> jaxcap.networks.recall(couplings, [1, 1, -1, 1, 1]).states
    array([ 1.,  1., -1., -1.,  1.])

    References:
        Hopfield, Proc. Natl. Acad. Sci. USA 79, 2554 (1982).
    """
    temperature = non_negative("temperature", temperature)
    if key is None and (is_traced(temperature) or temperature > 0):
        raise ValueError(
            "a temperature needs a key, such as key=jax.random.key(0); give each call a new one"
        )
    is_synchronous = choice("dynamics", dynamics, IS_SYNCHRONOUS)
    check = step_count if record is None else functools.partial(whole_number, least=0)
    max_steps = check("max_steps", max_steps)
    run = _of_memory if isinstance(couplings, Memory) else _of_couplings
    return run(couplings, cues, temperature, is_synchronous, max_steps, key, record)


@in_float64(unless_narrow="couplings")
def _of_couplings(couplings: Any, *arguments: Any) -> Any:
    return _of_memory(Pairwise(as_couplings(couplings)), *arguments)


@standard_arithmetic
def _of_memory(
    memory: Any,
    cues: ArrayLike,
    temperature: Scalar,
    is_synchronous: bool,
    max_steps: Any,
    key: Any,
    record: ArrayLike | None,
) -> Any:
    start = memory._checked_cues(cues)
    targets = None if record is None else memory._checked_cues(record, "record")
    is_warm = None if is_traced(temperature) else bool(temperature > 0)
    arguments: Any = memory, start.rows, start.is_known, as_key(key), max_steps, temperature
    arguments += (targets and targets.rows,)
    may_reverse = memory._IS_SMOOTH and is_transformed(arguments) and not is_traced(max_steps)
    fixed_steps = max_steps if targets or may_reverse else None
    records_one = bool(targets and targets.is_single)
    form = _Form(is_warm, is_synchronous, start.shape, start.is_single, fixed_steps, records_one)
    stretch = stretch_of(memory.n, memory._size, len(start.rows), memory._is_node_by_node)
    if not is_transformed(arguments) and max_steps > 2 * stretch:
        # In stretches, between which Ctrl-C works. The memory is copied to the device only once.
        return _recall(jax.device_put(memory), *arguments[1:], form=form)
    is_brief = not is_warm and is_small(memory._size * len(start.rows) // 8)
    return call(_recall, *arguments, optimise=not is_brief, form=form)


def _recall(
    memory: Memory,
    cues: Array,
    is_known: Array,
    key: Array,
    max_steps: Any,
    temperature: Array,
    targets: Array | None,
    *,
    form: _Form,
) -> Recall | RecordedRecall:
    causes: Any = cues, temperature
    if not memory._IS_SMOOTH and is_traced(cues, temperature, *jax.tree.leaves(memory)):
        causes = causes, memory
        memory, cues, temperature = lax.stop_gradient((memory, cues, temperature))
    start = call(_first_states, memory, cues, is_known, optimise=False)
    steps = max_steps if form.fixed_steps is None else form.fixed_steps
    record = None if targets is None else Partial(_overlaps, memory, targets)

    def run(temperatures: Any) -> tuple[Walk, Any]:
        dynamics = Dynamics(memory, key, temperatures, record)
        end, records = evolve(dynamics, start, steps, form.is_synchronous)
        return end._replace(memo=()), records

    levels = jnp.atleast_1d(temperature) if is_traced(temperature) else np.array([temperature])
    cold, warm = functools.partial(run, None), functools.partial(run, levels)
    if form.is_warm is None:
        end, records = lax.cond(temperature == 0, cold, warm)
    else:
        end, records = warm() if form.is_warm else cold()
    return call(_result, memory, end, records, causes, optimise=False, form=form)


def _first_states(memory: Memory, cues: Array, is_known: Array) -> Array:
    return memory._start(cues.T.astype(memory._dtype), is_known.T)


def _result(
    memory: Memory, end: Walk, records: Array | None, inputs: Any, *, form: _Form
) -> Recall | RecordedRecall:
    # NaN marks traced input that a plain call refuses, and the comparisons have hidden it.
    spoilt = jnp.where(has_nan((memory, inputs)), jnp.nan, 0).astype(end.states.dtype)
    spoilt = spoilt if memory._IS_SMOOTH else counted("a memory's state", spoilt, inputs)
    cue, states = 0 if form.is_single else slice(None), memory._shown(end.states) + spoilt
    result = Recall(states.T.reshape(form.shape), end.steps[cue], end.status[cue])
    if records is None:
        return result
    pattern = 0 if form.records_one else slice(None)
    return RecordedRecall(*result, jnp.moveaxis(records + spoilt, 2, 0)[cue, :, pattern])


def _overlaps(memory: Memory, targets: Array, states: Array) -> Array:
    return memory._overlaps(targets.astype(states.dtype), states)
