"""The file format: an `.npz` without pickles, written atomically.

The entry "jaxcap" is JSON text with the format version, the kind of result, and the result's
content, in which each array is replaced by `{"$array": name of its entry}`, and each function of
the user's by `{"$code": its description}`.
"""

import contextlib
import errno
import io
import json
import math
import os
import pickle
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


Content = dict[str, Any]

# Format 1 holds only the options that were given. These were the others, unless None.
_DEFAULTS_OF_FORMAT_1: dict[str, Content] = {
    "adatron": {"rate": 1.0, "tolerance": 1e-4, "max_passes": 5000},
    "gaussian_bump": {"starts": 16, "rate": 0.1, "max_steps": 2000},
    "hyper_ridge": {"starts": 16, "rate": 0.5, "max_steps": 2000},
    "min_errors": {"steps": 500},
    "minimize": {"potential": {"name": "exponential", "sharpness": 2.0}, "record": False},
    "minover": {"tolerance": 0.01, "max_steps": 200_000},
    "perceptron": {"max_passes": 1000},
    "pocket": {"max_steps": 5000},
    "stabilize": {"rate": 0.1, "sharpness": 2.0},
    "stabilized_inverse_hebb": {"rate": 0.1, "sharpness": 2.0},
}
_MEASURES = {"training_error", "stored", "min_stability", "status", "steps", "generalization_error"}
_TOO_LITTLE = {"cannot_resume": "it is of format 1, which kept too little to resume from"}


def upgraded(kind: str, content: Content, version: int) -> Content:
    if version < 3 and kind in _TO_FORMAT_3:
        if settings := content.get("settings"):
            _upgrade_rules_and_task(settings)
        _TO_FORMAT_3[kind](content)
    if version < 4:
        for part in content.get("curves", [content]):
            _to_format_4(part.get("settings", {}))
        if kind == "sweep" and _has_padding(content["arrays"]):
            content["settings"]["revision"] = 0  # such padding is NaN now, and the two must not mix
        if kind == "abstraction":
            content["parallelism_corrected"] = np.nan * content["parallelism"]
            content["notes"] = ["its null gives false positives, so run it again for its p-values"]
    return content


def _has_padding(arrays: Content) -> bool:
    """Whether a measure with an entry for each pattern has +∞ in it."""
    least = min(each.ndim for each in arrays.values())
    return any(each.ndim > least and np.isposinf(each).any() for each in arrays.values())


def _to_format_4(settings: Content) -> None:
    """It has one revision in place of several marks, and a list of rules in every experiment."""
    if rule := settings.pop("rule", None):
        settings["rules"] = [rule]
    revisions = [each.pop("revision", 1) for each in settings.get("rules", [])]
    revisions += [settings.pop(name, None) or 1 for name in ("revision", "task_revision")]
    revisions += [2 for mark in ("origin", "overlap") if settings.pop(mark, None)]
    if max(revisions) > 1:
        settings["revision"] = max(revisions)
    if settings.get("measures") == []:
        del settings["measures"]


class _Inert:
    """It stands in for every class and function that a pickle names, so that none is run."""

    def __init__(self, *_: object) -> None:
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _InertReader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return _Inert


def pickled_text(entry: bytes) -> np.ndarray:
    """Releases up to 0.3.0 pickled the names that came in NumPy's `StringDType`."""
    _, _, after_header = entry.partition(b"\n")
    _, shape, _, _, names = _InertReader(io.BytesIO(after_header)).load().state
    if not all(isinstance(name, str) for name in names):
        raise ValueError("an array holds pickled objects")
    return np.reshape(names, shape)


def _upgrade_rules_and_task(settings: Content) -> None:
    if "rules" in settings:
        settings["rules"] = list(map(_rule, settings["rules"]))
    if rule := settings.pop("trained", None) or settings.get("rule"):
        settings["rule"] = _rule(rule)
    if task := settings.get("task"):
        settings["task"] = task = _with_own_code(task)
        if task["name"] == "from_data":
            task.setdefault("project", False)
        if task["name"] == "from_function":
            task["draw"] = OwnCode(task["draw"])


def _rule(old: Content) -> Content:
    name, options = old["name"], _with_own_code(old.get("resolved", old["options"]))
    if not old["built_in"]:
        options = {k: v for k, v in options.items() if k != "fit_bias" or v}
        return {"name": name, "built_in": False, "options": options}
    if "resolved" not in old:
        given = {
            k: np.array(v) if k in ("initial", "signs") and v is not None else v
            for k, v in options.items()
        }
        options = {"fit_bias": False} | _DEFAULTS_OF_FORMAT_1.get(name, {}) | given
    return {"name": name, "built_in": True, "options": options, "revision": old.get("revision", 1)}


def _with_own_code(value: Any) -> Any:
    """Formats 1 and 2 describe a function by plain text."""
    if isinstance(value, dict):
        return {name: _with_own_code(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_own_code, value))
    is_code = isinstance(value, str) and value.startswith(("<", "functools."))
    return OwnCode(value) if is_code else value


def _sweep(content: Content) -> None:
    settings = content["settings"]
    settings["measures"] = sorted(set(content["arrays"]) - _MEASURES)
    settings["grid"] = [meaning[:2] for meaning in settings.get("grid", [])] or None


def _basins(content: Content) -> None:
    content["arrays"] = {
        k: content.pop(k) for k in ("overlap", "recalled", "status") if k in content
    }
    if "status" not in content["arrays"]:
        content["settings"] |= _TOO_LITTLE


def _capacity_curve(content: Content) -> None:
    settings, per_trial = content["settings"], content.pop("per_trial", None)
    content["arrays"] = arrays = {"verdicts": content.pop("verdicts")}
    if per_trial is None:
        settings |= _TOO_LITTLE
    elif content["exact"]:
        arrays["last_stored"], arrays["first_failed"] = per_trial["critical"]
    else:
        arrays["status"] = per_trial["status"][np.unique(content["alphas"], return_inverse=True)[1]]
        # The digest covered a function of jaxcap's own as well, so it says nothing by itself.
        has_code = any(isinstance(v, OwnCode) for v in settings["rule"]["options"].values())
        is_built_in = settings["rule"]["built_in"] and not has_code
        if is_built_in and settings["task"]["name"] not in ("from_function", "random_features"):
            del settings["program"]


def _capacity_scaling(content: Content) -> None:
    for curve in content["curves"]:
        _upgrade_rules_and_task(curve["settings"])
        _capacity_curve(curve)


def _manifold_capacity(content: Content) -> None:
    content["arrays"] = {name: content.pop(name) for name in ("dimensions", "separable")}


def _manifold_geometry(content: Content) -> None:
    content["arrays"] = {name: array.T for name, array in content.pop("samples").items()}


_UPGRADES = _sweep, _basins, _capacity_curve, _capacity_scaling, _manifold_capacity
_TO_FORMAT_3 = {each.__name__.lstrip("_"): each for each in (*_UPGRADES, _manifold_geometry)}
