"""The one progress bar, and how a long trial reports to it."""

import concurrent.futures
import dataclasses
import sys
import threading
from typing import Any

from jaxcap.engine import hosts

_running = threading.local()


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


@dataclasses.dataclass
class Heartbeat:
    """The scope in which a thread works on a chunk. At its end the whole chunk is counted."""

    bar: Any
    has_ended: threading.Event
    uncounted: int  # trials
    pending: float = 0.0

    def __enter__(self) -> None:
        _running.heartbeat = self

    def __exit__(self, *_: object) -> None:
        del _running.heartbeat
        self.bar.update(self.uncounted)


def report(trials: float = 0.0) -> None:
    """From inside a long trial on the host: count its work so far, and stop after Ctrl-C."""
    if beat := getattr(_running, "heartbeat", None):
        if beat.has_ended.is_set():
            raise concurrent.futures.CancelledError
        beat.pending += trials
        whole = min(int(beat.pending), beat.uncounted)
        beat.pending, beat.uncounted = beat.pending - whole, beat.uncounted - whole
        beat.bar.update(whole)
