"""The folder in which the command keeps its compiled programs."""

import re
from pathlib import Path

import jax
import platformdirs

_MOST_BYTES = 2**29
_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '(\w+)'")


def _folder() -> str:
    return jax.config.values["jax_compilation_cache_dir"]


def turn_on() -> None:
    """A folder that the user has chosen keeps the size limit that they have chosen."""
    if not _folder():
        folder = platformdirs.user_cache_path("jaxcap") / "programs"
        jax.config.update("jax_compilation_cache_dir", str(folder))
        if jax.config.values["jax_compilation_cache_max_size"] < 0:
            jax.config.update("jax_compilation_cache_max_size", _MOST_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def forget_damaged(warning: str) -> bool:
    """Whether this is JAX's warning of a damaged entry, which it would never replace by itself.

    It names only the function, so all programs of that name go.
    """
    if found := _UNREADABLE.match(warning):
        for entry in Path(_folder()).glob(f"{found[1]}-*"):
            entry.unlink(missing_ok=True)
    return bool(found)
