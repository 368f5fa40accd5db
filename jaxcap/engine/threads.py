"""The host's cores, and the threads that BLAS may start on them."""

import contextlib
import functools
import threading
from collections.abc import Iterator

from threadpoolctl import ThreadpoolController

# The limit is the whole process's. One holder at a time, so that each restores what it found.
_limiting = threading.RLock()


def cores() -> int:
    """Within the process's affinity and its container's quota."""
    import loky  # slow to import

    return loky.cpu_count()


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
