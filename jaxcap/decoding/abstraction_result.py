"""The result of `abstraction`: CCGP and parallelism, each beside its null."""

import dataclasses
from typing import Any, ClassVar

import numpy as np

from jaxcap.decoding import plots
from jaxcap.decoding.results import ByDichotomy, Decoding
from jaxcap.results.plotting import Axes


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Abstraction(ByDichotomy):
    """CCGP and parallelism. "null_ccgp" and "null_parallelism" have shape (dichotomy, null).

    Attributes:
        ccgp: each dichotomy's cross-condition generalisation performance.
        parallelism: its parallelism score; NaN if its sides cannot be paired one to one.
        parallelism_corrected: the same without the noise that lengthens its vectors, so that it may
            exceed 1. It is NaN if a vector is lost in the noise, or a condition has under four
            trials or blocks. It has no p-value of its own.

    >>> corners = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], 3, axis=0)
    >>> jaxcap.decoding.abstraction(corners, corners, nulls=0).parallelism.round(2)
    array([ 1.,  1., -1.])
    """

    ccgp: np.ndarray
    parallelism: np.ndarray
    parallelism_corrected: np.ndarray

    _KIND = "abstraction"
    _MEASURE = "null_ccgp"
    _TRIAL = _UNIT = "null"
    _SCORES: ClassVar = {"ccgp": "CCGP", "parallelism": "parallelism score"}

    @property
    def ccgp_p_value(self) -> np.ndarray:
        """For each dichotomy, the probability of such a CCGP once the means are rotated."""
        return self._p("ccgp")

    @property
    def ccgp_p_familywise(self) -> np.ndarray:
        """The same against each null's best dichotomy."""
        return self._p("ccgp", familywise=True)

    @property
    def parallelism_p_value(self) -> np.ndarray:
        """As `ccgp_p_value`."""
        return self._p("parallelism")

    @property
    def parallelism_p_familywise(self) -> np.ndarray:
        """As `ccgp_p_familywise`."""
        return self._p("parallelism", familywise=True)

    def plot(
        self,
        name: str | Decoding | None = None,
        *,
        ax: Any = None,
        label: str | None = None,
        decoding: Decoding | None = None,
        axes: list[Axes] | None = None,
    ) -> Any:
        """Draw every dichotomy's scores as `Decoding.plot` does, in one panel for each score.

        Args:
            name, ax, label: as in `Result.plot`. One `ax` gets the CCGP, unless a score is named.
            decoding: a result of `decode`, whose accuracies fill a first panel. It may come first.
            axes: the panels to draw on.

        Returns:
            The panels, or the axes if there is only one.
        """
        if isinstance(name, Decoding):
            name, decoding = None, name
        if decoding and decoding.times is not None:
            raise ValueError("these accuracies have an axis of time, so plot them by themselves")
        name = name or (self._score if ax is not None and np.size(ax) == 1 else None)
        panels = decoding._panels(None, decoding.labels) if decoding else []
        panels += self._panels(name, self.labels)
        return plots.draw(panels, axes if ax is None else ax, label, None)

    @property
    def _null(self) -> str:
        return "rotated means" if "revision" in self.settings else "random geometry"

    def _named(self) -> dict[str, np.ndarray]:
        return super()._named() | {"parallelism_corrected": self.parallelism_corrected}

    def _ranked(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """CCGPs often tie at 1, so there the parallelism decides."""
        observed, null = super()._ranked(name)
        if name != "ccgp" or "revision" not in self.settings:
            return observed, null
        extra, null_extra = (1e-7 * np.nan_to_num(each) for each in super()._ranked("parallelism"))
        return observed + extra, null + null_extra

    def _described(self, row: tuple[int, ...]) -> str:
        corrected = self.parallelism_corrected[row]
        more = "" if np.isnan(corrected) else f"; corrected {corrected:.3f}"
        return super()._described(row) + more

    def __repr__(self) -> str:
        sizes = f"{len(self.ccgp)} dichotomies, {self.trials} nulls of {self._null}"
        heading = f"Abstraction of {len(self.conditions)} conditions: {sizes}"
        return self._report(heading, self._table())
