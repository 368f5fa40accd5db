"""Keep a sweep's finished trials in a file, which is an ordinary saved `Sweep` of those trials."""

import contextlib
import dataclasses
import errno
import io
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxcap.engine import files, hosts
from jaxcap.engine.batching import joined
from jaxcap.engine.result import Sweep

_LEAST_INTERVAL = 1.0  # seconds between writes
_WRITING_SHARE = 0.05  # of the run's time, at most: the file is rewritten whole


class Checkpoint:
    """The trials of the sweep `wanted` that are finished so far. With no path, only in memory."""

    def __init__(self, path: files.PathLike | None, wanted: Sweep, measures: list[str]) -> None:
        self._path = None if path is None else Path(path)
        self._wanted, self._measures = wanted, measures
        self._parts: list[dict[str, np.ndarray]] = []
        self._stamp: Any = None
        self._due = 0.0
        if self._path is not None and (saved := hosts.on_first(self._read)):
            self._parts.append(self._matching(saved).arrays)
        self._written = self.trials

    @property
    def trials(self) -> int:
        return sum(part["status"].shape[-1] for part in self._parts)

    def add(self, arrays: dict[str, np.ndarray]) -> None:
        self._parts.append(arrays)
        if self._path is not None:
            hosts.on_first(self._write_if_due)

    def result(self, trials: int) -> Sweep:
        arrays = joined(self._parts)
        arrays = {name: arrays[name][..., :trials] for name in self._measures if name in arrays}
        return dataclasses.replace(self._wanted, arrays=arrays)

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        """Write what is finished when the block ends, however it ends."""
        try:
            yield
        except BaseException:
            if self._path is not None and hosts.is_first():
                with contextlib.suppress(OSError):  # the first error is the one to report
                    self._write()
            raise
        if self._path is not None:
            hosts.on_first(self._write)

    def _read(self) -> bytes | None:
        assert self._path is not None
        files.check_writable(self._path)
        files.remove_leftovers(self._path)
        self._stamp = _stamp(self._path)
        return self._path.read_bytes() if self._stamp else None

    def _matching(self, saved: bytes) -> Sweep:
        assert self._path is not None
        with files.reading(self._path, io.BytesIO(saved)) as (kind, content):
            if kind != "sweep":
                raise ValueError(f"it holds a {kind}, and a checkpoint is a sweep")
            found = Sweep._from_saved(content)
        ours = _identity(self._wanted, self._measures)
        theirs = _identity(found, list(found.arrays))
        if different := [name for name in ours | theirs if ours.get(name) != theirs.get(name)]:
            # Whatever else differs changes the program too.
            cause = ", ".join(name for name in different if name != "program") or (
                "your own functions, or the version of JAX or jaxcap that compiles them"
            )
            raise ValueError(
                f"the checkpoint {self._path} is from a sweep that differs in {cause}; it is left "
                "as it is, so choose another path or remove it"
            )
        return found

    def _write_if_due(self) -> None:
        if (began := time.monotonic()) >= self._due:
            self._write()
            self._due = began + max(_LEAST_INTERVAL, (time.monotonic() - began) / _WRITING_SHARE)

    def _write(self) -> None:
        assert self._path is not None
        if (trials := self.trials) == self._written:
            return
        if _stamp(self._path) not in (self._stamp, None):
            raise OSError(errno.EBUSY, f"another run has written to the checkpoint {self._path}")
        self.result(trials).save(self._path)
        self._stamp, self._written = _stamp(self._path), trials


def _stamp(path: Path) -> tuple[int, ...] | None:
    if not path.exists():
        return None
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _identity(sweep: Sweep, measures: list[str]) -> dict[str, Any]:
    """All that decides a trial's results, in a form that is the same before and after saving."""
    own = sorted(set(measures) - {"generalization_error"})  # the task decides that one
    parts = {"n": sweep.n, "alphas": sweep.alphas, "labels": sweep.rules, "measures": own}
    return {name: _comparable(*files.encoded(v)) for name, v in (parts | sweep.settings).items()}


def _comparable(content: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(content, dict) and "$array" in content:
        array = arrays[content["$array"]]
        return (array.shape, array.astype(float).tobytes()) if array.ndim else array.item()
    if isinstance(content, dict):
        return {name: _comparable(item, arrays) for name, item in content.items()}
    if isinstance(content, list):
        return [_comparable(item, arrays) for item in content]
    if isinstance(content, float) and math.isnan(content):
        return "nan"
    return files.without_addresses(content) if isinstance(content, str) else content
