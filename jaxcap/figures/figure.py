"""What defines a figure."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxcap.figures.claims import Claim

if TYPE_CHECKING:
    import matplotlib.figure

Arrays = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Settings:
    seed: int
    trials: int
    n: int
    dtype: str
    # Work that figures of one run share.
    shared: dict[str, Any] = dataclasses.field(default_factory=dict, compare=False)


class Figure(NamedTuple):
    """Plots and claims see only the arrays, so a saved figure has all that they need."""

    title: str
    compute: Callable[[Settings], Arrays]
    draw: Callable[["matplotlib.figure.Figure", Arrays], None]
    check: Callable[[Arrays], list[Claim]]
    reading: str = ""  # where we depart from the print, and why
    size: tuple[float, float] = (5.6, 4.0)
    compile_ahead: Callable[[Settings], Any] | None = None
