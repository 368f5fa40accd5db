"""Trace a user's function on each call, to find out whether what it computes has changed.

JAX recognises a function by its identity, so it would repeat an old answer after a global that the
function reads has changed. A `Snapshot` stands in for the function, and is identified by a hash of
its lowered code. What that code does not show is never reused.
"""

import concurrent.futures
import contextlib
import contextvars
import dataclasses
import functools
import hashlib
import itertools
import uuid
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct

from jaxcap.core.precision import computing_in, standard_arithmetic, target
from jaxcap.core.types import PyTree, is_key, is_traced, pytree, static

_known: contextvars.ContextVar[dict[Hashable, Any] | None] = contextvars.ContextVar(
    "known", default=None
)
_is_tracing = contextvars.ContextVar("is_tracing", default=False)


class GridValue(float):
    """An option's value on a grid. It is traced, so that all of its values share their code."""


@dataclasses.dataclass(frozen=True)
class Code:
    digest: str  # the same in every process
    keywords: tuple[str, ...]
    has_own_derivatives: bool  # their rules are no part of the lowered code
    printer: str | None  # unique, if it prints: the digest does not show what
    holds_data: bool  # it has arrays or callbacks compiled in, which must not reach the disk
    evaluate: Callable[..., PyTree] = dataclasses.field(compare=False, repr=False)
    # The arguments by position and the keywords by name that it does not read.
    ignored: frozenset[int | str] = dataclasses.field(default=frozenset(), compare=False)


@pytree
class Snapshot:
    """A function as it was when traced. The arrays that it reads are this pytree's leaves."""

    captured: tuple[Array, ...]
    code: Code = static()

    def __call__(self, *arguments: PyTree, **keywords: PyTree) -> PyTree:
        """Keywords that the function was not traced with are ignored."""
        taken = {name: keywords[name] for name in self.code.keywords}
        return self.code.evaluate(self.captured, arguments, taken)


def is_jit_disabled() -> bool:
    """Whether the user has asked, by `jax.disable_jit`, to step through their own code."""
    config: Any = jax.config  # its flags are made at run time
    return config.jax_disable_jit


def is_in_snapshot() -> bool:
    """Whether the caller is a function of the user's that jaxcap is tracing."""
    return _is_tracing.get()


def snapshot(function: Callable[..., PyTree], *arguments: PyTree, **keywords: PyTree) -> Snapshot:
    """Trace `function(*arguments, **keywords)`, and call the result in that same form.

    Leaves that are `ShapeDtypeStruct`s are its inputs. All others are fixed at their values.
    """
    if is_jit_disabled():
        code = Code(
            _unique(), tuple(keywords), False, None, True, lambda _, a, k: function(*a, **k)
        )
        return Snapshot((), code)
    options: dict[str, Any] = {}
    if isinstance(function, functools.partial) and not function.args:
        options, function = function.keywords, function.func
    if any(map(_can_vary, jax.tree.leaves(options))):
        # These are how code fails that needs an option's actual value. It is then traced with it.
        with contextlib.suppress(TypeError, IndexError, ValueError):
            return _snapshot(function, options, _can_vary, (arguments, keywords))
    return _snapshot(function, options, lambda _: False, (arguments, keywords))


def with_derivatives(function: Callable[[Array], Array], number: ShapeDtypeStruct) -> Snapshot:
    """The snapshot of a function of one number, for a program that differentiates it.

    A custom derivative is no part of the function's trace, and is read when the program compiles.
    So it is traced too, and tells the snapshot apart along with the arrays that it reads.
    """
    value = snapshot(function, number)
    if not value.code.has_own_derivatives:
        return value
    slopes = snapshot(taylor, function, number)
    digest = _unique() if is_traced(*slopes.captured) else own_code_digest(slopes)
    holds_data = slopes.code.holds_data or bool(slopes.captured)
    code = dataclasses.replace(value.code, digest=str(digest), holds_data=holds_data)
    return Snapshot(value.captured, code)


@standard_arithmetic
def check_elementwise(name: str, function: Any, *shapes: tuple[int, ...], **keywords: Any) -> Any:
    """A function of the user's, once it is seen to give one number for each in these shapes."""
    if not callable(function):
        raise ValueError(f"{name} must be a JAX function, not {function!r}")
    for shape in shapes:
        numbers = ShapeDtypeStruct(shape, jnp.result_type(float))
        try:
            result = jax.eval_shape(lambda at, more: function(at, **more), numbers, keywords)
        except (TypeError, ValueError) as error:
            error.add_note(f"{name} runs compiled: use jax.numpy, with jnp.where in place of if.")
            raise
        if (found := getattr(result, "shape", type(result).__name__)) != shape:
            raise ValueError(
                f"{name} must return one number for each number, with no sum over them, but for "
                f"shape {shape} it gave {found}"
            )
    return function


def taylor(function: Callable[[Array], Array], at: Array) -> tuple[Array, Array, Array]:
    """The value, slope and curvature of an elementwise function."""
    one = jnp.ones_like(at)
    (value, slope), (_, curvature) = jax.jvp(
        lambda g: jax.jvp(function, (g,), (one,)), (at,), (one,)
    )
    return value, slope, curvature


@contextlib.contextmanager
def tracing_once() -> Iterator[None]:
    """Within one public call nothing changes, so a grid need not trace each of its points."""
    token = _known.set({})
    try:
        yield
    finally:
        _known.reset(token)


def shapes_of(tree: PyTree) -> PyTree:
    return jax.tree.map(
        lambda leaf: ShapeDtypeStruct(jnp.shape(leaf), jax.typeof(leaf).dtype), tree
    )


def fingerprint(array: Any, *labels: np.ndarray) -> str:
    """Tells arrays and their labels apart, and unlike `hash` is the same in every process."""
    values = np.asarray(jax.random.key_data(array) if is_key(array) else array)
    digest = hashlib.sha256(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
    digest.update(repr(tuple(each.tolist() for each in labels)).encode() if labels else b"")
    return digest.hexdigest()


def snapshots_in(tree: PyTree) -> list[Snapshot]:
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, Snapshot))
    return [node for node in nodes if isinstance(node, Snapshot)]


def has_nan(options: PyTree) -> Any:
    """NaN marks a traced option that failed its check. What users' code reads is left out."""
    nodes = jax.tree.leaves(options, is_leaf=lambda node: isinstance(node, Snapshot))
    marks = [jnp.isnan(node).any() for node in nodes if not isinstance(node, Snapshot)]
    return jnp.any(jnp.array(marks, bool))


def own_code_digest(tree: PyTree) -> str | None:
    """One text for all the snapshots in `tree` and the values that they read; None if none."""
    traces = snapshots_in(tree)
    parts = [each.code.digest + "".join(map(fingerprint, each.captured)) for each in traces]
    return _digest("".join(parts)) if parts else None


def _can_vary(leaf: Any) -> bool:
    is_numbers = isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biuf"
    return is_numbers or isinstance(leaf, GridValue | jax.Array)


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
    identities = [(type(x), x if isinstance(x, plain) else id(x)) for x in leaves]
    key: Any = id(function), structure, *identities
    if (known := _known.get()) is None:
        known = {}
    if key not in known:
        # The function and the leaves are kept, so that no other object can take their ids.
        known[key] = _trace(function, options, call), function, leaves
    (constants, code), *_ = known[key]
    return Snapshot((*constants, *values), code)


@standard_arithmetic
def _trace(
    function: Callable[..., PyTree], options: dict[str, Any], call: PyTree
) -> tuple[list[Array], Code]:
    leaves, structure = jax.tree.flatten((options, call))

    def on_inputs(*inputs: Array) -> PyTree:
        given = iter(inputs)
        filled = [next(given) if _is_input(leaf) else leaf for leaf in leaves]
        options, (arguments, keywords) = jax.tree.unflatten(structure, filled)
        token = _is_tracing.set(True)
        try:
            return function(*arguments, **options | keywords)
        finally:
            _is_tracing.reset(token)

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
    platform = {"gpu": "cuda"}.get(target().platform, target().platform)
    digest = _digest(staged.lower(lowering_platforms=(platform,)).as_text() + str(outputs))
    primitives, has_arrays = contents(jaxpr)
    is_wide = (
        jnp.result_type(float) == np.float64 and getattr(function, "func", 0) is not _in_float32
    )
    asks_python = bool(primitives & {"pure_callback", "io_callback"})
    if asks_python and is_wide and not _callbacks_get_64_bits():
        return _trace(functools.partial(_in_float32, function), options, call)
    prints = bool(primitives & {"debug_callback", "debug_print"})
    return list(traced.consts), Code(
        _unique() if asks_python else digest,  # what Python will answer cannot be known
        tuple(call[1]),
        has_own_derivatives=bool(primitives & {"custom_jvp_call", "custom_vjp_call"}),
        printer=_unique() if prints else None,
        holds_data=has_arrays or asks_python or prints,
        evaluate=evaluate,
        ignored=_ignored(jaxpr, call),
    )


def _callbacks_get_64_bits() -> bool:
    """They run in another thread, which a scope with x64 does not reach."""
    with concurrent.futures.ThreadPoolExecutor(1) as other:
        return other.submit(jnp.result_type, float).result() == np.float64


def _in_float32(
    function: Callable[..., PyTree], /, *arguments: PyTree, **keywords: PyTree
) -> PyTree:
    def cast(tree: PyTree, old: Any, new: Any) -> PyTree:
        return jax.tree.map(
            lambda a: a.astype(new) if isinstance(a, Array) and a.dtype == old else a, tree
        )

    arguments, keywords = cast((arguments, keywords), np.float64, np.float32)
    with computing_in(np.float32):
        results = function(*arguments, **keywords)
    return cast(results, np.float32, np.float64)


def _ignored(jaxpr: Any, call: PyTree) -> frozenset[int | str]:
    operands = [*jaxpr.outvars, *(each for equation in jaxpr.eqns for each in equation.invars)]
    read, inputs = set(map(id, operands)), reversed(jaxpr.invars)
    is_read = [_is_input(leaf) and id(next(inputs)) in read for leaf in jax.tree.leaves(call)[::-1]]
    arguments, keywords = jax.tree.unflatten(jax.tree.structure(call), is_read[::-1])
    named = [*enumerate(arguments), *keywords.items()]
    return frozenset(name for name, part in named if not any(jax.tree.leaves(part)))


def contents(jaxpr: Any) -> tuple[set[str], bool]:
    """The primitives at any depth, and whether any array is a constant there."""
    primitives = {equation.primitive.name for equation in jaxpr.eqns}
    operands = [*jaxpr.outvars, *(each for equation in jaxpr.eqns for each in equation.invars)]
    has_arrays = any(np.ndim(getattr(each, "val", 0)) for each in operands)
    for inner in jax.tree.leaves([equation.params for equation in jaxpr.eqns]):
        if hasattr(inner, "eqns"):  # a loop's body, a branch or a jitted helper
            more, has_more = contents(getattr(inner, "jaxpr", inner))
            primitives |= more
            has_arrays |= has_more or bool(getattr(inner, "consts", ()))
    return primitives, has_arrays


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _unique() -> str:
    return uuid.uuid4().hex
