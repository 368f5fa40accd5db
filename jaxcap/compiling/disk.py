"""Compiled programs on disk, so that a later process neither traces nor compiles them.

A program's name is a digest of all that its code depends on. Whatever goes wrong here costs a
compilation, and no more.
"""

import contextlib
import functools
import hashlib
import importlib.util
import io
import os
import pickle
import platform
import sys
import uuid
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

import jax
import numpy as np
import platformdirs
from jax.experimental import serialize_executable

from jaxcap import _source
from jaxcap.compiling.snapshots import Code

MOST_BYTES = 2**29
_SUFFIX = ".program"
_LIBRARIES = ("diffrax", "equinox", "jax", "jaxlib", "numpy", "optax", "scipy")
_FLAGS = ("XLA_FLAGS", "LIBTPU_INIT_ARGS")


class _Entry(NamedTuple):
    serialized: tuple[bytes, Any, Any]
    device_ids: list[int]
    size: int
    calls_lapack: bool


def path_for(description: Any) -> Path | None:
    """Where the program that is so described belongs; None if it is not to be kept."""
    try:
        folder = _folder()
        if folder is None or _source.has_changed():
            return None
        text = io.BytesIO()
        pickler = _Describer(text)
        pickler.fast = True  # so that equal descriptions give equal bytes
        pickler.dump((description, _installation(), [os.environ.get(name) for name in _FLAGS]))
    except (OSError, RuntimeError, pickle.PicklingError):  # RuntimeError: no such home folder
        return None
    return folder / (hashlib.sha256(text.getvalue()).hexdigest() + _SUFFIX)


def load(path: Path, devices: tuple[Any, ...]) -> tuple[jax.stages.Compiled, int] | None:
    """The program and the bytes that it needs to run, if a sound one is there."""
    try:
        content = path.read_bytes()
        if content[:32] != _checksum(path, content[32:]):
            return None
        entry = pickle.loads(content[32:])
        if entry.calls_lapack:
            _find_lapack()
        by_id = {device.id: device for device in devices}
        used = [by_id[index] for index in entry.device_ids]
        code, inputs, outputs = entry.serialized
        program = serialize_executable.deserialize_and_load(
            code, inputs, outputs, used[0].client, used
        )
    except Exception:  # from the disk, pickle or XLA
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # marks it as recently used
    return program, entry.size


@functools.cache
def _find_lapack() -> None:
    """JAX looks for it while lowering a call to it, and a loaded program would crash without it."""
    matrix = jax.ShapeDtypeStruct((2, 2), np.float32)
    jax.jit(jax.lax.linalg.hessenberg).trace(matrix).lower(lowering_platforms=("cpu",))


def keep(path: Path, program: jax.stages.Compiled, size: int) -> None:
    partial = path.with_name(f"{uuid.uuid4().hex}.partial{_SUFFIX}")
    with contextlib.suppress(Exception):  # a full disk, or a back end that cannot serialise
        executable: Any = program.runtime_executable()
        serialized = serialize_executable.serialize(program)
        ids = [device.id for device in executable.local_devices()]
        content = pickle.dumps(_Entry(serialized, ids, size, b"lapack_" in serialized[0]))
        # The structure of its arguments and results must come back as it is.
        if pickle.loads(content).serialized[1:] == serialized[1:]:
            partial.write_bytes(_checksum(path, content) + content)
            partial.replace(path)
    with contextlib.suppress(OSError):
        partial.unlink(missing_ok=True)
        _remove_least_used(path.parent)


@functools.cache
def jax_cache_hits() -> list[str]:
    """It grows whenever JAX's own cache serves a program, from the first call on.

    Such a program lacks its machine code when it is serialised again, so it must not be kept.
    """
    hits: list[str] = []

    def notice(event: str, **_: Any) -> None:
        if event.endswith("/cache_hits"):
            hits.append(event)

    jax.monitoring.register_event_listener(notice)
    return hits


def _folder() -> Path | None:
    """Loading a program runs it, so the folder must be one that nobody else can write."""
    root = os.environ.get("JAXCAP_CACHE_DIR", platformdirs.user_cache_dir("jaxcap"))
    if not root:
        return None
    user = os.getuid() if os.name == "posix" else None
    folder = Path(root).expanduser() / ("compiled" if user is None else f"compiled-{user}")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    status = folder.lstat()
    if user is None:  # Windows has no such modes, but keeps others out of a user's home
        return folder if folder.resolve().is_relative_to(Path.home().resolve()) else None
    return folder if status.st_uid == user and not status.st_mode & 0o077 else None


def _remove_least_used(folder: Path) -> None:
    entries = [(path.stat(), path) for path in folder.glob(f"*{_SUFFIX}")]
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        if (total := total + status.st_size) > MOST_BYTES:
            path.unlink(missing_ok=True)


def _checksum(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


@functools.cache
def _installation() -> list[Any]:
    """The source, the libraries and the processor. A cluster's nodes may share one home folder."""
    specs = filter(None, map(importlib.util.find_spec, _LIBRARIES))
    installed = [(spec.origin, os.stat(str(spec.origin)).st_mtime_ns) for spec in specs]
    versions = sys.version, jax.__version__, jax.lib.__version__, np.__version__
    return [_source.AS_IMPORTED, versions, installed, _processor()]


def _processor() -> list[Any]:
    features = np.show_config("dicts").get("SIMD Extensions")
    if sys.platform != "linux":
        return [platform.machine(), platform.processor(), features]
    with open("/proc/cpuinfo", encoding="ascii", errors="replace") as lines:
        kinds = ("model name", "flags", "Features", "CPU part")
        return [features, sorted({line for line in lines if line.startswith(kinds)})]


class _Describer(pickle.Pickler):
    """Pickle names a function or a class, which tells what it does only if its source is known."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Code):
            if value.holds_data:
                raise pickle.PicklingError("this function holds the user's data")
            return str, (f"{value.digest} {value.keywords}",)
        if isinstance(value, jax.Device):
            client = value.client
            return str, (f"{value!r} {value.device_kind} {client.platform_version}",)
        if isinstance(value, type | FunctionType):
            package = value.__module__.partition(".")[0]
            if package not in ("jaxcap", *_LIBRARIES, *sys.stdlib_module_names):
                raise pickle.PicklingError(f"{value} is not part of jaxcap")
            if "<" in value.__qualname__:
                raise pickle.PicklingError(f"{value} may close over anything")
        return NotImplemented
