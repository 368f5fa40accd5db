"""The one progress bar."""

from tqdm.auto import tqdm

from jaxcap.engine import hosts


def progress(total: int | None, unit: str, done: int = 0) -> tqdm:
    """It appears after two seconds, in a terminal or a notebook, and on the first host only."""
    is_quiet = None if hosts.is_first() else True  # None leaves it to tqdm
    return tqdm(total=total, initial=done, unit=unit, delay=2, leave=False, disable=is_quiet)
