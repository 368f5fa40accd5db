"""Where work runs. This is the one place that asks JAX about its devices."""

from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import jax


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


def target() -> Target:
    """All of JAX's devices, unless `jax.default_device` names one."""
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
            "this needs float64, and so JAX's CPU back end: add it, as in JAX_PLATFORMS=tpu,cpu"
        ) from error


def on_one_device() -> AbstractContextManager[Any]:
    """A scope for work that other processes may not be doing."""
    return jax.default_device(jax.default_device.value or target().local_device)
