"""The file format: an `.npz` without pickles, written atomically.

The entry "jaxcap" is JSON text with the format version, the kind of result, and the result's
content, in which each array is replaced by `{"$array": name of its entry}`.
"""

import contextlib
import errno
import json
import os
import re
import tempfile
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any, BinaryIO

import jax
import numpy as np

from jaxcap.core.checks import is_key

FORMAT_VERSION = 1
_HEADER = "jaxcap"
PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise type(error)(error.errno, f"cannot write {path}: {error.strerror}") from error


def _partial_name(path: Path, tag: str) -> str:
    """Of a fixed length, as the path's own name may be as long as a name can be."""
    return f".{zlib.crc32(os.fsencode(path.name)):08x}-{tag}.partial"


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole."""
    path = Path(path)
    partial = path.parent / _partial_name(path, uuid.uuid4().hex)
    try:
        with _naming(path):
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def remove_leftovers(path: Path) -> None:
    """Those of a process that was killed while it wrote `path`."""
    for partial in path.parent.glob(_partial_name(path, "*")):
        partial.unlink(missing_ok=True)


def check_writable(path: Path) -> None:
    with _naming(path):
        if path.exists() and not path.is_file():
            raise OSError(errno.EINVAL, "it is a folder or a device; name a file")
        tempfile.TemporaryFile(dir=path.parent).close()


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
            while entry in (*arrays, _HEADER, "file", "allow_pickle"):
                entry += "_"
            arrays[entry] = np.asarray(value)
            return {"$array": entry}
        if isinstance(value, Mapping):
            return {str(key): encode(item, f"{name}/{key}") for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [encode(item, f"{name}/{index}") for index, item in enumerate(value)]
        return value if isinstance(value, str | int | float | None) else repr(value)

    return encode(content, ""), arrays


def write(path: PathLike, kind: str, content: Mapping[str, Any]) -> None:
    described, arrays = encoded(content)
    header = {
        "format_version": FORMAT_VERSION,
        "kind": kind,
        "versions": {"jaxcap": version("jaxcap"), "jax": jax.__version__},
        "content": described,
    }
    arrays[_HEADER] = np.array(json.dumps(header))
    with replacing(path) as file:
        np.savez_compressed(file, **arrays)


@contextlib.contextmanager
def reading(path: PathLike, copy: BinaryIO | None = None) -> Iterator[tuple[str, dict[str, Any]]]:
    """A file's kind and content. What is amiss in it, here or in the caller, is one ValueError."""
    with copy or open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file) as archive:
                if _HEADER not in archive:
                    raise ValueError("it is an .npz file, but jaxcap did not write it")
                header = json.loads(str(archive[_HEADER]))
                if header["format_version"] > FORMAT_VERSION:
                    raise ValueError(
                        f"it has format version {header['format_version']}, and this jaxcap "
                        f"reads up to {FORMAT_VERSION}; upgrade jaxcap"
                    )
                content = json.loads(
                    json.dumps(header["content"]),
                    object_hook=lambda item: archive[item["$array"]] if "$array" in item else item,
                )
            yield header["kind"], content
        except ValueError as error:
            raise ValueError(f"cannot load {path}: {error}") from error
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, KeyError, TypeError) as error:
            raise ValueError(
                f"cannot load {path}: it is truncated, damaged or not an .npz file"
            ) from error
