"""How much memory a computation may take."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path

from jaxcap.core.checks import positive
from jaxcap.core.precision import target

_VARIABLE = "JAXCAP_MEMORY_GB"
_GIB = 2**30
SMALLER_TRIAL = "lower n or the largest load"


def limit(on_host: bool = False) -> float:
    """Bytes: what JAX may take of an accelerator, or half of the host's memory."""
    if text := os.environ.get(_VARIABLE):
        return positive(_VARIABLE, text) * _GIB
    figures = None if on_host or target().is_cpu else target().local_device.memory_stats()
    # Some allocators give no figures. The host's memory then stands in.
    return (figures or {}).get("bytes_limit") or _host_memory() / 2


@functools.cache
def _host_memory() -> int:
    import psutil  # slow to import

    return min([psutil.virtual_memory().total, *cgroup_limits(Path("/"))])


def cgroup_limits(root: Path) -> Iterator[int]:
    """Those that a container or a batch job sets, on this process's group and the ones above it."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controllers else "memory.max"  # versions 1 and 2
        for folder in (Path(group.lstrip("/")), *Path(group.lstrip("/")).parents):
            if (text := _text(root / "sys/fs/cgroup" / controllers / folder / name)).isdigit():
                yield int(text)


def _text(path: Path) -> str:
    return path.read_text().strip() if os.access(path, os.R_OK) else ""


def working_budget(on_host: bool = False) -> float:
    """Bytes for all the trials in flight on one device, unless one alone needs more."""
    return limit(on_host) / 4


def check(size: float, what: str, remedy: str, on_host: bool = False) -> None:
    """Refuse `size` bytes if they pass the limit. `what` reads as "one trial needs"."""
    if size > (most := limit(on_host)):
        raise ValueError(
            f"{what} about {_in_gib(size)}, over the limit of {_in_gib(most)}: {remedy}, or raise "
            f"the limit with the environment variable {_VARIABLE}"
        )


def check_trial(size: float, remedy: str = SMALLER_TRIAL) -> None:
    check(size, "one trial needs", remedy)


def check_file(size: int) -> None:
    check(size, "unpacked, it needs", "open it on a larger machine", on_host=True)


def _in_gib(size: float) -> str:
    return f"{size / _GIB:,.1f} GiB" if size >= _GIB else f"{size / _GIB:.2g} GiB"
