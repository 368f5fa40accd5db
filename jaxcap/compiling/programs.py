"""`call` and `compiled`: every compiled program of jaxcap is made here, and made only once."""

import concurrent.futures
import contextlib
import functools
import math
import threading
from collections.abc import Callable, Hashable
from typing import Any

import jax

from jaxcap.compiling import disk, memory
from jaxcap.compiling.snapshots import is_jit_disabled, shapes_of, snapshots_in
from jaxcap.core.precision import Target, computing_in, standard_arithmetic, target
from jaxcap.core.types import PyTree, is_transformed

# Each program holds hundreds of memory maps, and a process that has 65,530 of them crashes.
MOST_PROGRAMS = 64
PATIENCE = 0.2  # seconds; on Windows, Ctrl-C cannot interrupt a wait that has no timeout
_FEW_NUMBERS = 2**16
_NO_EFFECT_ON_CODE = {
    *("jax_log_compiles", "jax_logging_level", "jax_default_device"),
    *("jax_default_matmul_precision", "jax_numpy_rank_promotion", "jax_numpy_dtype_promotion"),
}
_INHERITED = (
    *("disable_jit", "debug_nans", "debug_infs"),
    *("default_device", "log_compiles", "threefry_partitionable"),
)


class Compiled:
    """A function for arguments of one form, loaded from disk or else compiled when first needed.

    Attributes:
        size: the bytes that a call needs on one device, as the compiler plans them.
        shapes: those of its results.
    """

    def __init__(self, description: tuple[Any, ...]) -> None:
        self._description = description
        self._lock = threading.Lock()
        self._run: Callable[..., PyTree] | None = None

    def __call__(self, *arguments: PyTree) -> PyTree:
        assert self._run is not None
        return self._run(jax.tree.leaves(arguments))

    def prepare(self, leaves: list[Any]) -> None:
        with self._lock:
            if self._run is None:
                self._run = self._load_or_compile(leaves)

    def _load_or_compile(self, leaves: list[Any]) -> Callable[..., PyTree]:
        function, static, structure, optimise, where, *_ = self._description

        def program(leaves: list[Any]) -> PyTree:
            return standard_arithmetic(function)(*structure.unflatten(leaves), **dict(static))

        program.__name__ = function.__name__
        jitted = jax.jit(program, compiler_options=_compiler_options(where, optimise))
        path = None if where.spans_hosts else disk.path_for(self._description)
        if path and (found := disk.load(path, where.devices)):
            executable, self.size = found
        else:
            with _tracing:
                lowered = jitted.lower(leaves)
            hits = len(disk.jax_cache_hits())
            executable = lowered.compile()
            self.size = _planned_bytes(executable, leaves)
            if path and len(disk.jax_cache_hits()) == hits:
                disk.keep(path, executable, self.size)
        self.shapes = executable.out_info
        # Only `jit` can go back to find the line that made a NaN.
        return jitted if jax.debug_nans.value or jax.debug_infs.value else executable


_kept = functools.lru_cache(MOST_PROGRAMS)(Compiled)
_finding = threading.Lock()
# Tracing holds Python's lock and compiling does not, so the first program should get there soon.
_tracing = threading.RLock()


def compiled(
    function: Callable[..., PyTree], *arguments: PyTree, optimise: bool = True, **static: Hashable
) -> Compiled:
    """The program for arguments of this structure and these shapes. Nothing is run.

    `function` must be defined at the top of a module. Without `optimise`, a program for a CPU
    compiles three times as fast, and runs up to three times as slowly.
    """
    leaves, structure = jax.tree.flatten(arguments)
    settings = [each for each in jax.config.values.items() if each[0] not in _NO_EFFECT_ON_CODE]
    forms = tuple(map(_form, leaves))
    description = function, tuple(static.items()), structure, optimise, target(), forms, *settings
    with _finding:
        program = _kept(description)
    program.prepare(leaves)
    return program


def call(
    function: Callable[..., PyTree], *arguments: PyTree, optimise: bool = True, **static: Hashable
) -> PyTree:
    """`function(*arguments, **static)`, compiled, or refused if it would not fit in memory.

    Inside the user's own `jit`, `grad` or `vmap` it becomes part of their program.
    """
    if is_jit_disabled():
        return standard_arithmetic(function)(*arguments, **static)
    if is_transformed(arguments):
        if any(each.code.has_own_derivatives for each in snapshots_in(arguments)):
            return jax.jit(standard_arithmetic(functools.partial(function, **static)))(*arguments)
        return _inlined(function, tuple(static))(*arguments, **static)
    program = compiled(function, *arguments, optimise=optimise, **static)
    memory.check(program.size, "this call needs", "use fewer rows or columns")
    return program(*arguments)


def is_small(numbers: int) -> bool:
    """Whether a call on so many numbers takes milliseconds, however little it is optimised."""
    return numbers <= _FEW_NUMBERS


def forget_programs() -> None:
    """Those in memory. The ones on disk stay."""
    _kept.cache_clear()


class Threads(concurrent.futures.ThreadPoolExecutor):
    """Each job has the JAX settings of its caller, who does not wait for it after Ctrl-C."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        settings = [(getattr(jax, name), getattr(jax.config, f"jax_{name}")) for name in _INHERITED]
        settings.append((computing_in, jax.dtypes.canonicalize_dtype(float)))

        def job() -> Any:
            with contextlib.ExitStack() as stack:
                for scope, value in settings:
                    stack.enter_context(scope(value))
                return function(*args, **kwargs)

        return super().submit(job)

    def __exit__(self, *_: object) -> None:
        self.shutdown(wait=False, cancel_futures=True)


def awaited(future: concurrent.futures.Future[Any]) -> Any:
    while not concurrent.futures.wait([future], PATIENCE).done:
        pass
    return future.result()


def _form(leaf: Any) -> Hashable:
    kind = jax.typeof(leaf)
    is_placed = isinstance(leaf, jax.Array) and leaf.committed
    return kind.shape, str(kind.dtype), kind.weak_type, leaf.sharding if is_placed else None


def _planned_bytes(executable: jax.stages.Compiled, leaves: list[Any]) -> int:
    plan: Any = executable.memory_analysis()
    if plan is None:  # some back ends make none, and then only the least is known
        return size_in_bytes((shapes_of(leaves), executable.out_info))
    return plan.argument_size_in_bytes + plan.temp_size_in_bytes + plan.output_size_in_bytes


def size_in_bytes(shapes: PyTree) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


@functools.cache
def _inlined(function: Callable[..., PyTree], static: tuple[str, ...]) -> Callable[..., PyTree]:
    return jax.jit(standard_arithmetic(function), static_argnames=static)


def _compiler_options(where: Target, optimise: bool) -> dict[str, Any]:
    """On CPU the time goes to BLAS and LAPACK, so clever code generation only compiles slower."""
    if where.devices[0].platform != "cpu":
        return {}
    options: dict[str, Any] = {"xla_backend_optimization_level": int(optimise)}
    if jax.__version_info__ < (0, 11):  # later versions lack these options
        options["xla_cpu_use_fusion_emitters"] = False
        options["xla_cpu_parallel_codegen_split_count"] = 4 if optimise else 1
    return options
