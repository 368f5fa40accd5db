"""The one progress bar."""

from typing import Any

from jaxcap.engine import hosts


def progress(total: int | None, unit: str, done: int = 0) -> Any:
    """It appears after two seconds, in a terminal or a notebook, and on the first host only."""
    from tqdm.auto import tqdm  # slow to import

    is_quiet = None if hosts.is_first() else True  # None leaves it to tqdm
    return tqdm(total=total, initial=done, unit=unit, delay=2, leave=False, disable=is_quiet)
