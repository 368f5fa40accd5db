"""The one progress bar."""

import sys
from typing import Any

from jaxcap.engine import hosts


def progress(total: int | None, unit: str, done: int = 0) -> Any:
    """It appears after two seconds, in a terminal or a notebook, and on the first host only."""
    from tqdm import tqdm  # slow to import

    is_seen = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
    is_quiet = not (is_seen and hosts.is_first())
    return tqdm(total=total, initial=done, unit=unit, delay=2, leave=False, disable=is_quiet)
