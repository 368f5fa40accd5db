"""Compiled programs: a bounded number are kept, and the compiler says what memory each needs."""

import contextlib
import functools
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax

from jaxcap.core.precision import computing_in, platform
from jaxcap.core.tracing import is_jit_disabled, is_transformed
from jaxcap.core.types import PyTree
from jaxcap.engine import memory

# Each program holds hundreds of memory maps, and a process that has 65,530 of them crashes.
MOST_PROGRAMS = 64

_FEWER = "use fewer rows or columns"


class Compiled:
    """A function under a `jit` of its own, so that its code is freed when this object is."""

    def __init__(self, function: Callable[..., PyTree]) -> None:
        self.run = jax.jit(function, compiler_options=_compiler_options())
        self._size: int | None = None
        self._lock = threading.Lock()

    def size(self, *arguments: PyTree) -> int:
        """The bytes that a call needs on one device. This compiles, and allocates nothing."""
        with self._lock:
            if self._size is None:
                plan: Any = self.run.lower(*arguments).compile().memory_analysis()
                self._size = (
                    plan.argument_size_in_bytes
                    + plan.temp_size_in_bytes
                    + plan.output_size_in_bytes
                )
            return self._size


def compiled(function: Callable[..., PyTree], *arguments: PyTree, **static: Hashable) -> Compiled:
    """The program for arguments of this structure and these shapes."""
    leaves, structure = jax.tree.flatten(arguments)
    surroundings = jax.dtypes.canonicalize_dtype(float), jax.default_device.value, platform()
    form = structure, tuple(map(jax.typeof, leaves)), surroundings
    return _kept(function, tuple(static.items()), form)


def call(function: Callable[..., PyTree], *arguments: PyTree, **static: Hashable) -> PyTree:
    """`function(*arguments, **static)`, compiled, or refused if it would not fit in memory.

    Inside the user's own `jit`, `grad` or `vmap` it becomes part of their program.
    """
    if is_jit_disabled():
        return function(*arguments, **static)
    if is_transformed(arguments):
        return _inlined(function, tuple(static))(*arguments, **static)
    program = compiled(function, *arguments, **static)
    memory.check(program.size(*arguments), "this call needs", _FEWER)
    return program.run(*arguments)


def inherited_settings() -> Callable[[], contextlib.AbstractContextManager[None]]:
    """A scope that gives another thread the JAX settings that this one has now."""
    scopes: dict[str, Any] = {
        "jax_disable_jit": jax.disable_jit,
        "jax_debug_nans": jax.debug_nans,
        "jax_debug_infs": jax.debug_infs,
        "jax_default_device": jax.default_device,
        "jax_log_compiles": jax.log_compiles,
        "jax_threefry_partitionable": jax.threefry_partitionable,
    }
    values = {name: getattr(jax.config, name) for name in scopes}
    dtype = jax.dtypes.canonicalize_dtype(float)

    @contextlib.contextmanager
    def inherit() -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for name, scope in scopes.items():
                stack.enter_context(scope(values[name]))
            stack.enter_context(computing_in(dtype))
            yield

    return inherit


@functools.lru_cache(MOST_PROGRAMS)
def _kept(function: Callable[..., PyTree], static: tuple[Any, ...], form: Hashable) -> Compiled:
    @functools.wraps(function)
    def program(*arguments: PyTree) -> PyTree:
        return function(*arguments, **dict(static))

    del program.__wrapped__
    return Compiled(program)


@functools.cache
def _inlined(function: Callable[..., PyTree], static: tuple[str, ...]) -> Callable[..., PyTree]:
    return jax.jit(function, static_argnames=static)


def _compiler_options() -> dict[str, Any]:
    """On CPU the time goes to BLAS and LAPACK, so clever code generation only compiles slower."""
    if platform() != "cpu":
        return {}
    options: dict[str, Any] = {"xla_backend_optimization_level": 1}
    if jax.__version_info__ < (0, 11):  # later versions lack these options
        options.update(xla_cpu_use_fusion_emitters=False, xla_cpu_parallel_codegen_split_count=1)
    return options
