"""The one progress bar."""

import sys
from typing import Any

from jaxcap.engine import hosts


def progress(total: int | None, unit: str, done: int = 0) -> Any:
    """It appears after two seconds, in a terminal or a notebook, and on the first host only."""
    from tqdm import tqdm  # slow to import

    in_notebook = "ipykernel" in sys.modules
    is_quiet = False if in_notebook else None  # None leaves it to tqdm, which wants a terminal
    return tqdm(
        total=total,
        initial=done,
        unit=unit,
        delay=2,
        leave=False,
        file=sys.stdout if in_notebook else None,  # a notebook paints stderr as an error
        disable=is_quiet if hosts.is_first() else True,
    )
