"""What a user's function computes, known by tracing it afresh.

JAX knows a function by its identity, so it would repeat an old answer after a global that the
function reads has changed. A `Snapshot` stands in for the function, and is known by its trace.
"""

import contextlib
import contextvars
import dataclasses
import functools
import hashlib
import itertools
import uuid
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct

from jaxcap.core.checks import is_key, is_traced
from jaxcap.core.precision import full_precision, platform
from jaxcap.core.types import PyTree

Traces: TypeAlias = dict[Hashable, Any]
_known: contextvars.ContextVar[Traces | None] = contextvars.ContextVar("known", default=None)


class Varied(float):
    """An option's value on a grid. It is traced, so that all of its values share their code."""


@dataclasses.dataclass(frozen=True)
class _Trace:
    digest: str  # of the lowered code, and so the same in every process
    hidden: Hashable = dataclasses.field(repr=False)  # stands for what that code does not show
    keywords: tuple[str, ...]
    evaluate: Callable[..., PyTree] = dataclasses.field(compare=False, repr=False)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Snapshot:
    """A function as it was when traced. The arrays that it reads are this pytree's leaves."""

    captured: tuple[Array, ...]
    trace: _Trace = dataclasses.field(metadata={"static": True})

    def __call__(self, *arguments: PyTree, **keywords: PyTree) -> PyTree:
        """Keywords that the function was not traced with are passed over."""
        taken = {name: keywords[name] for name in self.trace.keywords}
        return self.trace.evaluate(self.captured, arguments, taken)

    @property
    def has_own_derivatives(self) -> bool:
        return isinstance(self.trace.hidden, _Identity)


def is_jit_disabled() -> bool:
    """Whether the user has asked, by `jax.disable_jit`, to step through their own code."""
    config: Any = jax.config  # its flags are made at run time
    return config.jax_disable_jit


def snapshot(function: Callable[..., PyTree], *arguments: PyTree, **keywords: PyTree) -> Snapshot:
    """Trace `function(*arguments, **keywords)`, and call the result in that same form.

    Leaves that are `ShapeDtypeStruct`s are its inputs. All others are fixed at their values.
    """
    if is_jit_disabled():
        direct = _Trace(_unique(), None, tuple(keywords), lambda _, a, k: function(*a, **k))
        return Snapshot((), direct)
    options: dict[str, Any] = {}
    if isinstance(function, functools.partial) and not function.args:
        options, function = function.keywords, function.func
    if any(map(_can_vary, jax.tree.leaves(options))):
        # Code that needs an option's actual value fails here, and is then traced with it.
        with contextlib.suppress(Exception):
            return _snapshot(function, options, _can_vary, (arguments, keywords))
    return _snapshot(function, options, lambda _: False, (arguments, keywords))


@contextlib.contextmanager
def tracing_once(known: Traces | None = None) -> Iterator[None]:
    """Within one public call nothing changes, so a grid need not trace each of its points.

    A call that runs several sweeps can give them all the same `known`, which this fills.
    """
    token = _known.set({} if known is None else known)
    try:
        yield
    finally:
        _known.reset(token)


def shapes_of(tree: PyTree) -> PyTree:
    return jax.tree.map(
        lambda leaf: ShapeDtypeStruct(jnp.shape(leaf), jax.typeof(leaf).dtype), tree
    )


def is_transformed(*trees: PyTree) -> bool:
    """Whether these hold a tracer, or this call is itself being traced by `jit`."""
    return is_traced(*jax.tree.leaves(trees), jax.device_put(0))


def fingerprint(array: Any) -> str:
    """Tells arrays apart, and unlike `hash` is the same in every process."""
    values = np.asarray(jax.random.key_data(array) if is_key(array) else array)
    return hashlib.sha256(values.tobytes()).hexdigest()


def own_code_digest(tree: PyTree) -> str | None:
    """One text for all the snapshots in `tree` and the values that they read; None if none."""
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, Snapshot))
    parts = [
        part
        for node in nodes
        if isinstance(node, Snapshot)
        for part in (node.trace.digest, *map(fingerprint, node.captured))
    ]
    return _digest("".join(parts)) if parts else None


def _can_vary(leaf: Any) -> bool:
    is_numbers = isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biuf"
    return is_numbers or isinstance(leaf, Varied | jax.Array)


def _is_input(leaf: Any) -> bool:
    return isinstance(leaf, ShapeDtypeStruct)


def _snapshot(
    function: Callable[..., PyTree],
    options: dict[str, Any],
    varies: Callable[[Any], bool],
    call: PyTree,
) -> Snapshot:
    widths = [leaf.dtype for leaf in filter(_is_input, jax.tree.leaves(call))]
    width = next((w for w in widths if jnp.issubdtype(w, jnp.floating)), jnp.result_type(float))

    def as_array(leaf: Any) -> Any:
        array = leaf if isinstance(leaf, jax.Array) else np.asarray(leaf)
        return array.astype(width) if jnp.issubdtype(array.dtype, jnp.floating) else array

    values = tuple(as_array(leaf) for leaf in jax.tree.leaves(options) if varies(leaf))
    options = jax.tree.map(lambda o: shapes_of(as_array(o)) if varies(o) else o, options)
    leaves, structure = jax.tree.flatten((options, call))
    plain = (ShapeDtypeStruct, int, float, str)
    key: tuple[Any, ...] = (
        id(function),
        structure,
        *((type(x), x if isinstance(x, plain) else id(x)) for x in leaves),
    )
    if (known := _known.get()) is None:
        known = {}
    if key not in known:
        # The function and the leaves are kept, so that no other object can take their ids.
        known[key] = _trace(function, options, call), function, leaves
    (constants, trace), *_ = known[key]
    return Snapshot((*constants, *values), trace)


@full_precision
def _trace(
    function: Callable[..., PyTree], options: dict[str, Any], call: PyTree
) -> tuple[list[Array], _Trace]:
    leaves, structure = jax.tree.flatten((options, call))

    def on_inputs(*inputs: Array) -> PyTree:
        given = iter(inputs)
        filled = [next(given) if _is_input(leaf) else leaf for leaf in leaves]
        options, (arguments, keywords) = jax.tree.unflatten(structure, filled)
        return function(*arguments, **options | keywords)

    # JAX also keeps the traces of loop bodies and of jitted helpers, for as long as the named
    # axes around them stay the same. So each trace gets an unused axis with a new name.
    inputs = list(filter(_is_input, leaves))
    traced, results = jax.make_jaxpr(on_inputs, axis_env=[(_unique(), 1)], return_shape=True)(
        *inputs
    )
    jaxpr, count, outputs = traced.jaxpr, len(traced.consts), jax.tree.structure(results)
    is_input = list(map(_is_input, jax.tree.leaves(call)))

    def run(*flat: Array) -> list[Array]:
        return jax.core.eval_jaxpr(jaxpr, flat[:count], *flat[count:])

    def evaluate(captured: tuple[Array, ...], *call: PyTree) -> PyTree:
        given = itertools.compress(jax.tree.leaves(call), is_input)
        return jax.tree.unflatten(outputs, run(*captured, *given))

    staged = jax.jit(run, keep_unused=True).trace(*shapes_of(list(traced.consts)), *inputs)
    target = {"gpu": "cuda"}.get(platform(), platform())
    digest = _digest(staged.lower(lowering_platforms=(target,)).as_text() + str(outputs))
    operations = str(jaxpr)
    if "pure_callback" in operations or "io_callback" in operations:
        digest = _unique()  # what Python will answer at run time cannot be known
    hidden: Hashable = None
    if "debug_callback" in operations or "debug_print" in operations:
        hidden = _unique()
    elif "custom_jvp" in operations or "custom_vjp" in operations:
        hidden = _Identity(function)  # a rule for derivatives is no part of the lowered code
    return list(traced.consts), _Trace(digest, hidden, tuple(call[1]), evaluate)


class _Identity:
    """Equal only for the very same object, even one that has no hash of its own."""

    def __init__(self, target: object) -> None:
        self.target = target

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.target is self.target

    def __hash__(self) -> int:
        return id(self.target)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _unique() -> str:
    return uuid.uuid4().hex
