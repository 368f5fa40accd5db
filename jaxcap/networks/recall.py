"""`recall`: one memory, run from the user's cues."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from jaxcap.compiling import memory as limits
from jaxcap.compiling.programs import call, is_small
from jaxcap.compiling.snapshots import has_nan
from jaxcap.core.checks import choice, non_negative, step_count, whole_number
from jaxcap.core.precision import in_float64, standard_arithmetic
from jaxcap.core.random import as_key
from jaxcap.core.steps import counted
from jaxcap.core.types import ArrayLike, Scalar, is_traced, is_transformed
from jaxcap.networks._states import as_couplings
from jaxcap.networks.dynamics import IS_SYNCHRONOUS, Dynamics, Walk, evolve, stretch_of
from jaxcap.networks.pairwise import Memory, Pairwise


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


class RecallHistory(NamedTuple):
    """A `Recall` with the `trajectory` of the states, by step from the cue on.

    >>> jaxcap.networks.recall([[0, 1], [1, 0]], [1, 1], max_steps=2, record=True).trajectory.shape
    (3, 2)
    """

    states: Array
    steps: Array
    status: Array
    trajectory: Array


class _Form(NamedTuple):
    """What is compiled in."""

    is_warm: bool | None  # None if the temperature is traced
    is_synchronous: bool
    shape: tuple[int, ...]
    is_single: bool
    fixed_steps: int | None
    records_one: bool
    records_states: bool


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
    They are those of all `max_steps` steps, however soon the states settle. `grad` needs that
    number not to be traced.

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
            True keeps the states themselves.

    Returns:
        A `Recall`, or with `record` a `RecordedRecall` or a `RecallHistory`. The final `states`
        have the shape of `cues`, and are ±1 with 0 at any node that is still unknown; a sparse
        memory's are 0 or 1. Each cue has the `steps` that it took, and a `RecallStatus`.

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
    record = (bool(record) or None) if isinstance(record, bool | np.bool_) else record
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
    targets = None if record is None or record is True else memory._checked_cues(record, "record")
    is_warm = None if is_traced(temperature) else bool(temperature > 0)
    arguments: Any = memory, start.rows, start.is_known, as_key(key), max_steps, temperature
    arguments += (targets and targets.rows,)
    may_reverse = memory._IS_SMOOTH and is_transformed(arguments) and not is_traced(max_steps)
    fixed_steps = max_steps if record is not None or may_reverse else None
    records_one = bool(targets and targets.is_single)
    form = _Form(
        is_warm,
        is_synchronous,
        start.shape,
        start.is_single,
        fixed_steps,
        records_one,
        record is True,
    )
    if record is True:
        limits.check(2.0 * start.rows.nbytes * max_steps, "the states need", "lower max_steps")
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
) -> Recall | RecordedRecall | RecallHistory:
    causes: Any = cues, temperature
    if not memory._IS_SMOOTH and is_traced(cues, temperature, *jax.tree.leaves(memory)):
        causes = causes, memory
        memory, cues, temperature = lax.stop_gradient((memory, cues, temperature))
    start = call(_first_states, memory, cues, is_known, optimise=False)
    steps = max_steps if form.fixed_steps is None else form.fixed_steps
    record = None if targets is None else Partial(_overlaps, memory, targets)
    record = Partial(_unchanged) if form.records_states else record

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
) -> Recall | RecordedRecall | RecallHistory:
    # NaN marks traced input that a plain call refuses, and the comparisons have hidden it.
    spoilt = jnp.where(has_nan((memory, inputs)), jnp.nan, 0).astype(end.states.dtype)
    spoilt = spoilt if memory._IS_SMOOTH else counted("a memory's state", spoilt, inputs)
    cue, states = 0 if form.is_single else slice(None), memory._shown(end.states) + spoilt
    result = Recall(states.T.reshape(form.shape), end.steps[cue], end.status[cue])
    if records is None:
        return result
    if form.records_states:
        return RecallHistory(*result, (memory._shown(records) + spoilt).mT.reshape(-1, *form.shape))
    pattern = 0 if form.records_one else slice(None)
    return RecordedRecall(*result, jnp.moveaxis(records + spoilt, 2, 0)[cue, :, pattern])


def _unchanged(states: Array) -> Array:
    return states


def _overlaps(memory: Memory, targets: Array, states: Array) -> Array:
    return memory._overlaps(targets.astype(states.dtype), states)
