"""The host's cores, and the threads that BLAS may start on them."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator

from threadpoolctl import ThreadpoolController

# The limit is the whole process's. One holder at a time, so that each restores what it found.
_limiting = threading.RLock()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def blas_threads(most: int) -> Iterator[None]:
    """A scope with at most so many. A lower limit that the user has set stays."""
    with _limiting:
        allowed = [library["num_threads"] for library in _blas().info()]
        with _blas().limit(limits=min([most, *allowed])):
            yield


@functools.cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  # JAX's LAPACK is SciPy's, and must be loaded to be found

    return ThreadpoolController().select(user_api="blas")
