"""The file format: an `.npz` without pickles, written atomically.

The entry "jaxcap" is JSON text with the format version, the kind of result, and the result's
content, in which each array is replaced by `{"$array": name of its entry}`, and each function of
the user's by `{"$code": its description}`.
"""

import contextlib
import errno
import json
import math
import os
import re
import shutil
import time
import uuid
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Self

import jax
import numpy as np

from jaxcap._source import VERSION
from jaxcap.compiling.snapshots import fingerprint
from jaxcap.core.types import OwnCode, is_key
from jaxcap.results.migrations import pickled_text, upgraded

FORMAT_VERSION = 4
_HEADER = "jaxcap"
PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise type(error)(error.errno, f"cannot write {path}: {error.strerror}") from error


def _target(path: PathLike) -> Path:
    """The file that a link points to, which is the one to replace."""
    return Path(os.path.realpath(path))


def _partial_name(path: Path, tag: str) -> str:
    """Of a fixed length, as the path's own name may be as long as a name can be."""
    return f".{zlib.crc32(os.fsencode(path.name)):08x}-{tag}.partial"


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole, and keeps its mode."""
    path, target = Path(path), _target(path)
    partial = target.parent / _partial_name(target, uuid.uuid4().hex)
    try:
        with _naming(path):
            with partial.open("wb") as file:
                if target.exists():
                    shutil.copymode(target, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())
            _rename(partial, target)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _rename(source: Path, target: Path) -> None:
    """Windows and network drives refuse it for a moment while another program reads the file."""
    for pause in (0.05, 0.2, 0.8):
        with contextlib.suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(pause)
    return os.replace(source, target)


def check_own(path: Path, kind: str) -> None:
    """Refuse to replace a file unless it is known to hold a result of this kind."""
    if path.is_file() and path.stat().st_size:
        with reading(path, lambda size: None) as (found, _):
            if found != kind:
                raise ValueError(f"its kind is {found}, and the kind {kind} must not replace that")


def remove_leftovers(path: Path) -> None:
    """Those of a process that was killed while it wrote `path`."""
    for partial in _target(path).parent.glob(_partial_name(_target(path), "*")):
        partial.unlink(missing_ok=True)


def check_writable(path: Path) -> None:
    with _naming(path):
        if path.exists() and not path.is_file():
            raise OSError(errno.EINVAL, "it is a folder or a device; name a file")
        probe = _target(path).parent / _partial_name(path, uuid.uuid4().hex)
        probe.touch()
        probe.unlink(missing_ok=True)


def without_addresses(text: str) -> str:
    """A function is recorded by its repr, whose address changes from process to process."""
    return re.sub(r" at 0x\w+", "", text)


def encoded(content: Any) -> tuple[Any, dict[str, Any]]:
    """The content as JSON can hold it, and the arrays taken out of it."""
    arrays: dict[str, Any] = {}

    def encode(value: Any, name: str) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if is_key(value):
            value = jax.random.key_data(value)
        if isinstance(value, np.ndarray | jax.Array):
            # The arrays that people look for keep their plain names.
            entry = name.removeprefix("/arrays").removeprefix("/")
            entry = re.sub(r"\.npy|\x00|\\", "_", entry)  # which NumPy or zip would read otherwise
            while entry in (*arrays, _HEADER, "file", "allow_pickle"):
                entry += "_"
            arrays[entry] = np.asarray(value.tolist() if value.dtype.kind == "T" else value)
            return {"$array": entry}
        if isinstance(value, Mapping):
            return {str(key): encode(item, f"{name}/{key}") for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [encode(item, f"{name}/{index}") for index, item in enumerate(value)]
        if isinstance(value, OwnCode) or not isinstance(value, str | int | float | None):
            return {"$code": OwnCode.of(value)}
        return value

    return encode(content, ""), arrays


def comparable(content: Any) -> Any:
    """The content in a form that `==` can compare, and that is the same before and after saving."""
    described, arrays = encoded(content)

    def plain(item: Any) -> Any:
        if isinstance(item, dict) and "$array" in item:
            array = arrays[item["$array"]]
            return (array.shape, fingerprint(array.astype(float))) if array.ndim else array.item()
        if isinstance(item, dict) and "$code" in item:
            return without_addresses(item["$code"])
        if isinstance(item, dict):
            # What is None is left out, so that a later release can add options.
            return {name: plain(value) for name, value in item.items() if value is not None}
        if isinstance(item, list):
            return list(map(plain, item))
        if isinstance(item, float) and math.isnan(item):
            return "nan"
        return item

    return plain(described)


def write(path: PathLike, kind: str, content: Mapping[str, Any]) -> None:
    described, arrays = encoded(content)
    header = {
        "format_version": FORMAT_VERSION,
        "kind": kind,
        "versions": {"jaxcap": VERSION, "jax": jax.__version__},
        "content": described,
    }
    arrays[_HEADER] = np.array(json.dumps(header))
    with replacing(path) as file:
        np.savez_compressed(file, **arrays)


@contextlib.contextmanager
def reading(
    path: PathLike, check_size: Callable[[int], None], copy: BinaryIO | None = None
) -> Iterator[tuple[str, dict[str, Any]]]:
    """A file's kind and content. What is amiss in it, here or in the caller, is one ValueError.

    `check_size` is given the bytes of the unpacked file, before any of it is read.
    """
    with copy or open(path, "rb") as file:
        try:
            with _damage_named():
                archive = np.lib.npyio.NpzFile(file)
                assert archive.zip is not None
                size = sum(entry.file_size for entry in archive.zip.infolist())
            with archive:
                check_size(size)
                header = _header(archive)
                with _damage_named():
                    kind, content = header["kind"], _with_arrays(header["content"], archive)
                    content = upgraded(kind, content, header["format_version"])
            with _damage_named(unless=ValueError):
                yield kind, content
        except ValueError as error:
            raise ValueError(f"cannot load {path}: {error}") from error


@contextlib.contextmanager
def _damage_named(unless: type[Exception] | tuple[()] = ()) -> Iterator[None]:
    """Damage shows as almost any exception, from the zip, NumPy, JSON or a result's own code."""
    try:
        yield
    except unless:
        raise
    except Exception as error:
        raise ValueError("it is truncated, damaged or not an .npz file") from error


def _header(archive: np.lib.npyio.NpzFile) -> dict[str, Any]:
    if _HEADER not in archive:
        raise ValueError("it is an .npz file, but jaxcap did not write it")
    with _damage_named():
        header = json.loads(str(archive[_HEADER]))
        is_later = header["format_version"] > FORMAT_VERSION
    if is_later:
        raise ValueError(
            f"it has format version {header['format_version']}, and this jaxcap reads up to "
            f"{FORMAT_VERSION}; upgrade jaxcap"
        )
    return header


def _with_arrays(content: Any, archive: np.lib.npyio.NpzFile) -> Any:
    def restored(item: dict[str, Any]) -> Any:
        if "$code" in item:
            return OwnCode(item["$code"])
        return _array(archive, item["$array"]) if "$array" in item else item

    return json.loads(json.dumps(content), object_hook=restored)


def _array(archive: np.lib.npyio.NpzFile, name: str) -> np.ndarray:
    try:
        return archive[name]
    except ValueError:  # NumPy refuses a pickle
        assert archive.zip is not None
        return pickled_text(archive.zip.read(f"{name}.npy"))


class Saved:
    """Anything that `jaxcap.load` opens. It is a dataclass, whose fields are its content."""

    _KIND: ClassVar[str]  # its name in a file

    def save(self, path: PathLike) -> None:
        """Write an `.npz` file, to exactly this path, that `jaxcap.load` opens."""
        write(path, self._KIND, self._content())

    def _content(self) -> dict[str, Any]:
        """A private field holds the user's functions, which no file keeps."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @classmethod
    def _from_saved(cls, content: dict[str, Any]) -> Self:
        return cls(**{k: tuple(v) if isinstance(v, list) else v for k, v in content.items()})
