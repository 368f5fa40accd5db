"""What the processes of a `jax.distributed` run must agree on. With one process, nothing."""

import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxcap.files import comparable, without_addresses


def pinned_device() -> Any:
    """What `jax.default_device` names: a device, a platform or None."""
    return jax.default_device.value


def chosen_devices() -> tuple[Any, ...]:
    """All of them, unless `jax.default_device` names one."""
    pinned = pinned_device()
    if pinned is None:
        return tuple(jax.devices())
    return (jax.local_devices(backend=pinned)[0] if isinstance(pinned, str) else pinned,)


def on_one_device() -> AbstractContextManager[Any]:
    """A scope for work that other processes may not be doing."""
    return jax.default_device(pinned_device() or jax.local_devices()[0])


def is_spread() -> bool:
    """Whether a run spans several processes. `jax.default_device` keeps it to one."""
    return jax.process_count() > 1 and pinned_device() is None


def is_first() -> bool:
    return not is_spread() or jax.process_index() == 0


def check_same(call: Any) -> None:
    """Shards from processes with different seeds or data must never be put together."""
    if not is_spread():
        return
    leaves, structure = jax.tree.flatten(call)
    described = without_addresses(str(structure)) + str(comparable(leaves))
    digest = zlib.crc32(described.encode())
    if len(set(multihost_utils.process_allgather(np.uint32(digest)).tolist())) > 1:
        raise ValueError(
            "the processes were given different settings; each must make the same call, with the "
            "same seed, and jaxcap shares out the trials"
        )


def longest(seconds: float) -> float:
    if not is_spread():
        return seconds
    return float(multihost_utils.process_allgather(np.float32(seconds)).max())


def on_first(action: Callable[[], bytes | None]) -> bytes:
    """Run `action` in process 0 alone. All get its bytes or its OSError, so none waits on."""
    if not is_spread():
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
