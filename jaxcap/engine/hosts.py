"""The machine: its cores and BLAS threads, and what several hosts must agree on."""

import contextlib
import functools
import threading
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from threadpoolctl import ThreadpoolController

from jaxcap.core.precision import target
from jaxcap.results.files import comparable, without_addresses


def cores() -> int:
    """Within the process's affinity and its container's quota."""
    import loky  # slow to import

    return loky.cpu_count()


_limiting = threading.Lock()
_limits: list[int] = []  # the user's own, and then those of the open scopes in all threads


@contextlib.contextmanager
def blas_threads(most: int) -> Iterator[None]:
    """A scope with at most so many. A lower limit that the user has set stays.

    Enter it in the thread that does the work, as some libraries keep a limit for each thread.
    Others have one for the process, which is the least that any open scope asks for.
    """
    with _limiting:
        if not _limits:
            _limits.append(min((library["num_threads"] for library in _blas().info()), default=1))
        _limits.append(most)
        _blas().limit(limits=min(_limits))
    try:
        yield
    finally:
        with _limiting:
            del _limits[_limits.index(most, 1)]
            _blas().limit(limits=min(_limits))
            if len(_limits) == 1:
                _limits.clear()


@functools.cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  # JAX's LAPACK is SciPy's, and must be loaded to be found

    return ThreadpoolController().select(user_api="blas")


def is_first() -> bool:
    return not target().spans_hosts or jax.process_index() == 0


def check_same(call: Any) -> None:
    """Shards from processes with different seeds or data must never be put together."""
    leaves, structure = jax.tree.flatten(call)
    described = without_addresses(str(structure)) + str(comparable(leaves))
    digest = zlib.crc32(described.encode())
    if len(set(multihost_utils.process_allgather(np.uint32(digest)).tolist())) > 1:
        raise ValueError(
            "the processes were given different settings; each must make the same call, with the "
            "same seed, and jaxcap shares out the trials"
        )


def longest(seconds: float) -> float:
    if not target().spans_hosts:
        return seconds
    return float(multihost_utils.process_allgather(np.float32(seconds)).max())


def on_first(action: Callable[[], bytes | None]) -> bytes:
    """Run `action` in process 0 alone. All get its bytes or its OSError, so none waits on."""
    if not target().spans_hosts:
        return action() or b""
    answer, code = b"", 0
    if is_first():
        try:
            answer = action() or b""
        except OSError as error:
            answer, code = str(error.strerror or error).encode(), error.errno or -1
    size, code = multihost_utils.broadcast_one_to_all(np.array([len(answer), code], np.int32))
    if size:
        words = np.frombuffer(answer.ljust(size + -size % 4, b"\0"), np.uint32)
        answer = multihost_utils.broadcast_one_to_all(words).tobytes()[:size]
    if code:
        raise OSError(int(code), answer.decode())
    return answer
