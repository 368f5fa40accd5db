"""Where work runs and in which precision. No global setting changes."""

import contextlib
import functools
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, ParamSpec, TypeVar

import jax
import jax.experimental
import jax.numpy as jnp
import numpy as np

from jaxcap.core.checks import choice
from jaxcap.core.data import as_numbers
from jaxcap.core.types import PyTree, is_narrow, is_traced, is_transformed


class Target(NamedTuple):
    platform: str
    devices: tuple[Any, ...]  # of all hosts

    @property
    def is_cpu(self) -> bool:
        return self.platform == "cpu"

    @property
    def has_float64(self) -> bool:
        return self.platform in ("cpu", "gpu", "cuda", "rocm")

    @property
    def local_device(self) -> Any:
        return next(each for each in self.devices if each.process_index == jax.process_index())

    @property
    def spans_hosts(self) -> bool:
        return self.devices[0].process_index != self.devices[-1].process_index


class _Forks:
    """A forked process has none of the threads that JAX had started in its parent."""

    is_stranded = False

    def notice(self) -> None:
        self.is_stranded = sys.modules["jax._src.xla_bridge"].backends_are_initialized()


_forks = _Forks()
if os.name == "posix":
    os.register_at_fork(after_in_child=_forks.notice)


def target() -> Target:
    """All of JAX's devices, unless `jax.default_device` names one."""
    if _forks.is_stranded:
        raise RuntimeError(
            "this process was forked after JAX had started, and JAX would hang in it; start it "
            'with multiprocessing.get_context("spawn"). One call already uses every core'
        )
    pinned: Any = jax.default_device.value
    if pinned is None:
        return Target(jax.default_backend(), tuple(jax.devices()))
    device = jax.local_devices(backend=pinned)[0] if isinstance(pinned, str) else pinned
    return Target(device.platform, (device,))


def host_device() -> Any:
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError as error:
        raise RuntimeError(
            "this needs JAX's CPU back end: add it, as in JAX_PLATFORMS=tpu,cpu"
        ) from error


def on_one_device() -> AbstractContextManager[Any]:
    """A scope for work that other processes may not be doing."""
    where = target()
    return jax.default_device(where.local_device if where.devices[1:] else jax.default_device.value)


P = ParamSpec("P")
T = TypeVar("T")


def computing_in(dtype: Any) -> AbstractContextManager[Any]:
    """A thread-local scope whose default float is `dtype`. Return its results as NumPy arrays."""
    home: Any = jax if hasattr(jax, "enable_x64") else jax.experimental  # moved in JAX 0.8
    return home.enable_x64(np.dtype(dtype) == np.float64)


@contextlib.contextmanager
def on_the_host() -> Iterator[None]:
    """A scope of float64 for long chains of small steps, which an accelerator takes slowly."""
    with jax.default_device(host_device()), computing_in(np.float64):
        yield


def exactly() -> AbstractContextManager[Any]:
    """A scope for proofs, which need float64. A TPU has none, so there they go to the host."""
    return computing_in(np.float64) if target().has_float64 else on_the_host()


def float_dtype(dtype: Any) -> np.dtype:
    """The requested precision. By default the highest that the device has."""
    if dtype is None:
        return np.dtype(np.float64 if target().has_float64 else np.float32)
    widths = {"float32": np.float32, "float64": np.float64}
    return np.dtype(
        choice("dtype", dtype if isinstance(dtype, str) else np.dtype(dtype).name, widths)
    )


def standard_arithmetic(function: Callable[P, T]) -> Callable[P, T]:
    """Full-precision products and JAX's standard promotion, whatever the user has set.

    TF32 and bfloat16 products can flip the sign of a small stability.
    """

    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        with (
            jax.default_matmul_precision("highest"),
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
        ):
            return function(*args, **kwargs)

    return wrapped


def in_float64(
    unless_narrow: str | None = None,
    reads: Callable[..., PyTree] = lambda *_, **__: (),
    scope: Callable[[], AbstractContextManager[Any]] = exactly,
) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """`standard_arithmetic`, in float64 and with NumPy's results unless something is traced.

    JAX's arrays cannot hold such results while x64 is off. Inside the user's `jit`, `grad` or
    `vmap` the precision is JAX's, as a scope of float64 cannot be entered from there.

    Args:
        unless_narrow: the argument that holds the data. If that is JAX's or has chosen less
            precision, or the device or JAX's own setting has, the results are JAX's too.
        reads: given the arguments, the traces of the user's functions among them. Only those show
            whether such a function has captured a tracer.
        scope: that of a plain call.
    """

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        signature, standard = inspect.signature(function), standard_arithmetic(function)

        def is_plain(*args: Any, **kwargs: Any) -> bool:
            given = dict(zip(signature.parameters, args, strict=False)) | kwargs
            if unless_narrow and not _needs_widening(unless_narrow, given.get(unless_narrow)):
                return False
            return not is_transformed(list(given.values()), reads(*args, **kwargs))

        @functools.wraps(function)
        def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
            if is_plain(*args, **kwargs):
                with scope():
                    result = standard(*args, **kwargs)
                if not is_traced(*jax.tree.leaves(result)):  # as it is if `reads` has missed one
                    return jax.tree.map(lambda leaf: np.array(leaf)[()], result)
            return standard(*args, **kwargs)

        return wrapped

    return decorate


def _needs_widening(name: str, data: Any) -> bool:
    if jnp.result_type(float) == np.float64 or isinstance(data, jax.Array):
        return False
    return target().has_float64 and not is_narrow(as_numbers(name, data))


def epsilon(array: Any) -> float:
    return float(jnp.finfo(array.dtype).eps)


def tolerance(array: Any) -> float:
    """Where iterations stop: 4e-11 in float64 and 2e-5 in float32."""
    return epsilon(array) ** (2 / 3)
