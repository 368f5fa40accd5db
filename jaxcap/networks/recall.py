"""`recall`: run a memory from some cues."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcap.compiling.programs import call, is_small
from jaxcap.core.checks import as_key, choice, is_traced, non_negative, step_count, whole_number
from jaxcap.core.precision import in_precision_of, standard_arithmetic
from jaxcap.core.types import ArrayLike, Scalar
from jaxcap.networks._states import as_couplings
from jaxcap.networks.dynamics import IS_SYNCHRONOUS, Walk, fluctuate, relax
from jaxcap.networks.memories.base import Memory
from jaxcap.networks.memories.pairwise import Pairwise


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
    recorded_steps: int | None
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

    Args:
        couplings: a matrix of shape (N, N), or any memory from `store`, `dense` or `softmax`.
        cues: one state of N nodes in any shape, or a stack of them, with any two values. The larger
            is +1. A softmax memory takes real values. Where a cue is masked (`np.ma`) the node is
            unknown, and acts on no other node until it has taken a value.
        temperature: in the units of the fields, so it depends on the scale of the couplings.
        dynamics: "asynchronous" (Glauber) visits the nodes one by one, in an order drawn once from
            `key`. "synchronous" (Little) updates them all at once. A step updates every node.
        max_steps: the cap on steps.
        key: a JAX key; by default a fixed one. Each cue gets noise of its own.
        record: one pattern or a stack of them, whose overlap with the state is kept at every step.

    Returns:
        A `Recall`, or with `record` a `RecordedRecall`. The final `states` have the shape of
        `cues`, and are ±1 with 0 at any node that is still unknown; a sparse memory's are 0 or 1.
        For each cue there are the `steps` that were taken, and a `RecallStatus` under `status`.

    >>> couplings = jaxcap.networks.store([[1, 1, -1, -1, 1]])
    >>> jaxcap.networks.recall(couplings, [1, 1, -1, 1, 1]).states
    Array([ 1.,  1., -1., -1.,  1.], dtype=float32)

    References:
        Hopfield, Proc. Natl. Acad. Sci. USA 79, 2554 (1982).
    """
    temperature = non_negative("temperature", temperature)
    is_synchronous = choice("dynamics", dynamics, IS_SYNCHRONOUS)
    max_steps = (
        step_count("max_steps", max_steps)
        if record is None
        else whole_number("max_steps", max_steps, 0)
    )
    run = _of_memory if isinstance(couplings, Memory) else _of_couplings
    return run(couplings, cues, temperature, is_synchronous, max_steps, key, record)


@in_precision_of("couplings")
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
    form = _Form(
        is_warm,
        is_synchronous,
        start.shape,
        start.is_single,
        None if targets is None else max_steps,
        targets is not None and targets.is_single,
    )
    work = jax.tree.leaves(memory)[0].size * len(start.rows) // 8
    return call(
        _recall,
        memory,
        *(start.rows, start.is_known, as_key(key), max_steps),
        *(temperature, targets and targets.rows),
        optimise=is_warm or not is_small(work),
        form=form,
    )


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
    def overlaps(states: Array) -> Array:
        assert targets is not None
        return memory._overlaps(targets.astype(states.dtype), states)

    start = memory._start(cues.T.astype(memory._dtype), is_known.T)
    steps: Any
    record, steps = (None, max_steps) if targets is None else (overlaps, form.recorded_steps)

    def cold() -> tuple[Walk, Any]:
        end, records = relax(memory, start, key, steps, form.is_synchronous, record)
        return end._replace(memo=()), records

    def warm() -> tuple[Walk, Any]:
        levels = jnp.atleast_1d(temperature)
        end, records = fluctuate(memory, start, key, steps, form.is_synchronous, levels, record)
        return end._replace(memo=()), records

    if form.is_warm is None:
        end, records = lax.cond(temperature == 0, cold, warm)
    else:
        end, records = warm() if form.is_warm else cold()
    cue = 0 if form.is_single else slice(None)
    result = Recall(
        memory._shown(end.states).T.reshape(form.shape), end.steps[cue], end.status[cue]
    )
    if records is None:
        return result
    return RecordedRecall(
        *result, jnp.moveaxis(records, 2, 0)[cue, :, 0 if form.records_one else slice(None)]
    )
