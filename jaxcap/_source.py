"""Which jaxcap this is. It is imported first, so that the digest is of the code that runs."""

import hashlib
from pathlib import Path

VERSION = "0.4.0"


_FILES = sorted(Path(__file__).parent.rglob("*.py"))


def _stamps() -> list[tuple[int, int]]:
    return [(status.st_mtime_ns, status.st_size) for status in map(Path.stat, _FILES)]


def has_changed() -> bool:
    """Whether a source file has been written since the import."""
    return _stamps() != _STAMPS


_STAMPS = _stamps()
AS_IMPORTED = hashlib.sha256(b"".join(f.name.encode() + f.read_bytes() for f in _FILES)).hexdigest()
