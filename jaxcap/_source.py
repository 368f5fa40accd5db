"""Which jaxcap this is. It is imported first, so that the digest is of the code that runs."""

import hashlib
from pathlib import Path

VERSION = "0.3.0"


def source_digest() -> str:
    """Of every source file as it is now."""
    root, digest = Path(__file__).parent, hashlib.sha256()
    for path in sorted(root.rglob("*.py")):
        digest.update(path.name.encode() + path.read_bytes())
    return digest.hexdigest()


AS_IMPORTED = source_digest()
