"""Keep an experiment's finished trials in a file, which is an ordinary saved result of them."""

import contextlib
import errno
import hashlib
import io
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

import jax

from jaxcap.compiling import memory
from jaxcap.core.checks import warn
from jaxcap.core.types import PyTree
from jaxcap.engine import hosts
from jaxcap.engine.program import joined
from jaxcap.results import files
from jaxcap.results.result import Result

_LEAST_INTERVAL = 1.0  # seconds between writes
_WRITING_SHARE = 0.05  # of the run's time, at most: the file is rewritten whole

_CONSEQUENCES = {
    "program": "your own functions, or the JAX or jaxcap that traces them",
    "revision": "the revision of its method, which an upgrade of jaxcap has corrected",
}

R = TypeVar("R", bound=Result)


class UnsavedWarning(RuntimeWarning):
    """The result is whole, but its last trials are not in the checkpoint."""


class Checkpoint:
    """The trials that are finished so far. With no path, they are kept only in memory."""

    def __init__(self, path: files.PathLike | None, empty: Result | None) -> None:
        self._file = None if path is None or empty is None else _File(Path(path), empty)
        self.has_file = self._file is not None
        self._parts: list[PyTree] = []
        self._due = 0.0
        self.trials = 0
        if self._file is not None and (saved := hosts.on_first(self._file.read)):
            self._append(self._file.matching(saved)._trial_arrays())
        self._written = self.trials

    def add(self, arrays: PyTree) -> None:
        self._append(arrays)
        if self._file is not None:
            hosts.on_first(self._write_if_due)

    def arrays(self, trials: int | None = None) -> PyTree:
        return jax.tree.map(lambda array: array[..., :trials], joined(self._parts))

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        """Write what is finished when the block ends, however it ends."""
        try:
            yield
        except BaseException:
            if hosts.is_first():
                with contextlib.suppress(OSError):  # the first error is the one to report
                    self._write()
            raise
        if self._file is not None:
            try:
                hosts.on_first(self._write)
            except OSError as error:
                # All the work is done, and an exception would throw it away.
                warn(
                    f"{error.strerror}; the checkpoint holds only {self._written} trials",
                    UnsavedWarning,
                )

    def _append(self, arrays: PyTree) -> None:
        self._parts.append(arrays)
        self.trials += jax.tree.leaves(arrays)[0].shape[-1]

    def _write_if_due(self) -> None:
        if (began := time.monotonic()) >= self._due:
            self._write()
            self._due = began + max(_LEAST_INTERVAL, (time.monotonic() - began) / _WRITING_SHARE)

    def _write(self) -> None:
        if self._file is not None and (trials := self.trials) != self._written:
            self._file.write(self.arrays())
            self._written = trials


def saved_or_begun(path: files.PathLike | None, empty: R, begin: Callable[[], R]) -> R:
    """For a result that takes work before its first trial: the checkpoint's, or else `begin()`.

    That work is written at once, and a checkpoint of another run is refused before it.
    """
    if path is None:
        return begin()
    file = _File(Path(path), empty)
    if saved := hosts.on_first(file.read):
        return cast(R, file.matching(saved))
    begun = begin()
    try:
        hosts.on_first(lambda: file.save(begun))
    except OSError as error:  # it may be all the work that there is
        warn(f"{error.strerror}; there is no checkpoint", UnsavedWarning)
    return begun


class _File:
    """A path that only this run may write, and only results like `empty`."""

    def __init__(self, path: Path, empty: Result) -> None:
        self._path, self._empty = path, empty
        self._last_seen: bytes | None = None

    def read(self) -> bytes | None:
        files.check_writable(self._path)
        files.remove_leftovers(self._path)
        self._last_seen = self._stamp()
        return self._path.read_bytes() if self._last_seen else None

    def write(self, arrays: PyTree) -> None:
        self.save(self._empty._with_trials(arrays))

    def save(self, result: Result) -> None:
        if self._stamp() not in (self._last_seen, None):
            raise OSError(errno.EBUSY, f"another run has written to the checkpoint {self._path}")
        result.save(self._path)
        self._last_seen = self._stamp()

    def matching(self, saved: bytes) -> Result:
        with files.reading(self._path, memory.check_file, io.BytesIO(saved)) as (kind, content):
            if kind != self._empty._KIND:
                raise ValueError(f"its kind is {kind}, and this run's is {self._empty._KIND}")
            found = self._empty._from_saved(content)
            if reason := found._identity().get("cannot_resume"):
                raise ValueError(reason)
            theirs = files.comparable(found._identity())
        ours = files.comparable(self._empty._identity())
        if different := [name for name in ours | theirs if ours.get(name) != theirs.get(name)]:
            # Other settings change these too.
            causes = [name for name in different if name not in _CONSEQUENCES]
            cause, detail = _CONSEQUENCES.get(different[0]), ""
            if causes:
                cause = ", ".join(causes)
                detail = _first_change(causes[0], theirs.get(causes[0]), ours.get(causes[0]))
            raise ValueError(
                f"the checkpoint {self._path} is from a run that differs in {cause}; {detail}it is "
                "left as it is, so choose another path or remove it"
            )
        return found

    def _stamp(self) -> bytes | None:
        """By content, since network drives and backups change times and file numbers."""
        return hashlib.sha256(self._path.read_bytes()).digest() if self._path.exists() else None


def _first_change(name: str, old: Any, new: Any) -> str:
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return next(_first_change(name, a, b) for a, b in zip(old, new, strict=True) if a != b)
    if isinstance(old, dict) and isinstance(new, dict):
        part = next(part for part in old | new if old.get(part) != new.get(part))
        name = old["name"] if old.get("name", 0) == new.get("name") else name
        return _first_change(f"{name} > {part}", old.get(part), new.get(part))
    is_digest = isinstance(old, str) and re.fullmatch("[0-9a-f]{64}", old)
    if not is_digest and all(isinstance(value, int | float | str | None) for value in (old, new)):
        return f"{name} was {old!r} and is now {new!r}, and "
    return ""
