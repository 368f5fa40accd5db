"""The result of a sweep."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from jaxcap import files
from jaxcap.core.checks import choice, whole_number
from jaxcap.core.fit import Status
from jaxcap.engine.failures import count_failures
from jaxcap.rules._settings import rule_identity
from jaxcap.sweeps.axes import places
from jaxcap.sweeps.design import Design
from jaxcap.sweeps.plot import draw
from jaxcap.sweeps.replay import Replay, design_from_settings, replay

if TYPE_CHECKING:
    import xarray
    from matplotlib.axes import Axes

NOTED = (Status.RANK_DEFICIENT,)  # no failure, but it tells that the sets are degenerate


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """The measures of every fit. `result[name]` is a NumPy array of shape (rule, alpha, trial).

    The axes of a grid come after the rule's, and those of an array measure after the trial's.

    Attributes:
        rules: the rules' labels.
        alphas: the realised loads, round(α n) / n.
        n: the number of inputs.
        arrays: every measure, by name.
        settings: the rules' options, the task, the seed, the nesting and the dtype.
        grid: the values along each axis of the grid, by name.

    >>> result = jaxcap.sweep("pseudo_inverse", n=40, alphas=[0.5, 3], trials=20)
    >>> result
    Sweep of pseudo_inverse: n = 40, 2 loads from 0.5 to 3, 20 trials of the random task
      measures: training_error, stored, min_stability, status, steps
    """

    rules: tuple[str, ...]
    alphas: np.ndarray
    n: int
    arrays: dict[str, np.ndarray]
    settings: dict[str, Any]
    grid: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    _design: Design | None = None  # with the user's functions, which no file or pickle keeps

    _KIND: ClassVar[str] = "sweep"

    @property
    def trials(self) -> int:
        """The number of pattern sets."""
        return self["status"].shape[-1]

    def __getitem__(self, name: str) -> np.ndarray:
        return choice("measure", name, self.arrays)

    def __contains__(self, name: str) -> bool:
        return name in self.arrays

    def mean(self, name: str) -> np.ndarray:
        """A measure's mean over all trials, failed fits included."""
        return self._trials_last(name).mean(axis=-1, dtype=float)

    def sem(self, name: str) -> np.ndarray:
        """The standard error of `mean`; NaN for a single trial."""
        return standard_error(self._trials_last(name))

    def plot(
        self,
        name: str = "training_error",
        *,
        theory: bool = False,
        ax: "Axes | None" = None,
        x: str = "alpha",
        y: str | None = None,
        at: Mapping[str, Any] | None = None,
    ) -> "Axes":
        """Draw a measure's mean and standard error, with a curve for each rule and grid point.

        Args:
            name: the measure.
            theory: add each large-N curve that is known, as a line. The legend says where none is.
            ax: the axes to draw on; by default new ones.
            x: what runs across: "alpha", or an axis of the grid.
            y: a second such axis, which makes the picture a heat map.
            at: one value for any other axis, as in `{"rule": "hebb", "noise": 0.1}`.

        Returns:
            The axes.
        """
        if isinstance(theory, str):
            raise ValueError("theory is True or False; plot any other curve from jaxcap.theory")
        return draw(self, name, theory, ax, x, y, at or {})

    def replay(self, trial: int, **at: Any) -> Replay:
        """Draw one trial's patterns again, and fit them as the sweep did.

        Args:
            trial: its index.
            **at: the `rule`'s label, the load `alpha`, and a value for each axis of the grid. An
                axis with a single value may be left out.

        Returns:
            The patterns `x`, the labels `y`, the task's `teacher`, the rule's `key` and the `fit`.
        """
        trial, axes = whole_number("trial", trial, least=0, most=self.trials - 1), self._axes()
        found = {name: 0 for name, values in axes.items() if len(values) == 1} | places(axes, at)
        if missing := [name for name in axes if name not in found]:
            raise ValueError(f"this sweep has several values of {missing[0]}; say which to replay")
        design = self._design or design_from_settings(
            self.rules, self.n, self.alphas, self.grid, self.settings
        )
        point = [found[name] for name in self.grid]
        return replay(design, self.settings, found["rule"], point, found["alpha"], trial)

    def to_xarray(self) -> "xarray.Dataset":
        """All measures, with named dimensions. It needs the `xarray` extra.

        They are rule, the grid's names, alpha and trial, and then NAME_0, … for an array measure.
        """
        import xarray

        shared = [*self._axes(), "trial"]
        return xarray.Dataset(
            {
                name: ([*shared, *(f"{name}_{k}" for k in range(array.ndim - len(shared)))], array)
                for name, array in self.arrays.items()
            },
            coords=self._axes() | {"trial": np.arange(self.trials)},
            attrs={"n": self.n, "seed": self.settings["seed"], "task": self._task},
        )

    def save(self, path: files.PathLike) -> None:
        """Write an `.npz` file, to exactly this path, that `jaxcap.load` opens."""
        files.write(path, self._KIND, self.__getstate__())

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_design"}

    @classmethod
    def _from_saved(cls, content: dict[str, Any]) -> "Sweep":
        return cls(rules=tuple(content.pop("rules")), **content)

    def _identity(self) -> dict[str, Any]:
        own = sorted(set(self.arrays) - {"generalization_error"})  # the task decides that one
        axes = {"n": self.n, "alphas": self.alphas, "labels": self.rules, "measures": own}
        rules = list(map(rule_identity, self.settings["rules"]))
        grid = [*self.grid.items(), self.settings.get("grid")]
        return axes | self.settings | {"rules": rules, "grid": grid}

    def _with_trials(self, arrays: dict[str, np.ndarray]) -> "Sweep":
        place = len(self._axes())
        moved = {
            name: np.moveaxis(arrays[name], -1, place) for name in self.arrays if name in arrays
        }
        return dataclasses.replace(self, arrays=moved)

    def _trial_arrays(self) -> dict[str, np.ndarray]:
        return {name: self._trials_last(name) for name in self.arrays}

    def _trials_last(self, name: str) -> np.ndarray:
        return np.moveaxis(self[name], len(self._axes()), -1)

    def _axes(self) -> dict[str, np.ndarray]:
        return {"rule": np.array(self.rules), **self.grid, "alpha": self.alphas}

    def _statuses(self) -> dict[str, np.ndarray]:
        return dict(zip(self.rules, self["status"], strict=True))

    @property
    def _task(self) -> str:
        return self.settings["task"].get("draw", self.settings["task"]["name"])

    def __repr__(self) -> str:
        grid = ", ".join(f"{len(values)} values of {name}" for name, values in self.grid.items())
        failures = count_failures(self._statuses(), also=NOTED)
        lines = [
            f"Sweep of {', '.join(self.rules)}: n = {self.n}, {len(self.alphas)} loads from "
            f"{self.alphas.min():g} to {self.alphas.max():g}, {self.trials} trials of the "
            f"{self._task} task",
            grid and f"grid: {grid}",
            f"measures: {', '.join(self.arrays)}",
            failures and f"some fits did not end OK, and means include them. {failures}",
        ]
        return "\n  ".join(filter(None, lines))


def standard_error(samples: np.ndarray) -> np.ndarray:
    """Of the mean over the last axis."""
    count = samples.shape[-1]
    if count < 2:
        return np.full(samples.shape[:-1], np.nan)
    return samples.std(axis=-1, ddof=1, dtype=float) / np.sqrt(count)
