"""The linear decoder: how it scales the neurons, weighs the rows, and is scored."""

from typing import Any, NamedTuple

import numpy as np

from jaxcap.core.checks import choice, flag, positive, warn
from jaxcap.core.norms import power_of_two
from jaxcap.engine.progress import report
from jaxcap.solvers.readouts import ROUNDING, Basis, fit_readouts

_IS_HINGE = {"squared_hinge": True, "square": False}
# So many fits share a matrix product. More gain nothing, and leave the cache.
SIDE_BY_SIDE = 128


class Decoder(NamedTuple):
    loss: str
    C: float
    standardize: bool

    @classmethod
    def checked(cls, loss: str, C: float, standardize: bool) -> "Decoder":
        choice("loss", loss, _IS_HINGE)
        return cls(loss, positive("C", C), flag("standardize", standardize))

    def check_scale(self, x: np.ndarray) -> None:
        """At a small C the fields are about C × variance × √size, and must be above rounding."""
        field = self.C * (1 if self.standardize else x.var(axis=1).mean()) * x[0].size ** 0.5
        if not 1000 * ROUNDING < field < 1e30:
            size, change = ("small", "raise") if field < 1 else ("large", "lower")
            remedy = f"{change} C" if self.standardize else f"standardise x, or {change} C"
            raise ValueError(f"C = {self.C:g} is too {size} for the units of x; {remedy}")

    def basis(self, x: np.ndarray, is_test: np.ndarray) -> Basis:
        """What all the fits to the other rows share. A column of ones stands for the bias."""
        x = standardised(x, ~is_test) if self.standardize else x
        x = np.column_stack([x, np.ones(len(x))])
        return Basis.of(x[~is_test], x[is_test], self.C)

    def fields(
        self, basis: Basis, signs: np.ndarray, members: np.ndarray, are_rivals: bool = False
    ) -> np.ndarray:
        """The test rows' w·x + b, with shape (assignment, dichotomy, row).

        Each row of `members` assigns the training rows to conditions. If the dichotomies
        `are_rivals`, they share their row weights, and their fields are needed beyond their signs.
        """
        shares, fits = row_shares(members), np.arange(len(members) * len(signs))
        fields = []
        for some in np.array_split(fits, max(1, len(fits) // SIDE_BY_SIDE)):
            assignment, dichotomy = np.divmod(some, len(signs))
            y = signs[dichotomy[:, None], members[assignment]].astype(float)
            costs = shares[assignment] if are_rivals else balanced(shares[assignment], y)
            costs *= self.C * members.shape[1]
            fields.append(
                fit_readouts(basis, y, costs, _IS_HINGE[self.loss], report, not are_rivals)
            )
        return np.concatenate(fields).reshape(len(members), len(signs), -1)


def row_shares(members: np.ndarray) -> np.ndarray:
    """For each assignment, row weights that sum to 1 and make its conditions count equally."""
    shares = np.array([1 / np.bincount(each)[each] for each in members])
    return shares / shares.sum(axis=1, keepdims=True)


def balanced(shares: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Rescaled so that each side has half of the weight, which makes chance ½."""
    totals = (np.sum(shares * (sides == side), axis=-1, keepdims=True) for side in (1, -1))
    return shares / (2 * np.where(sides > 0, *totals))


def standardised(x: np.ndarray, is_used: Any = slice(None)) -> np.ndarray:
    """By the mean and deviation of some rows. A neuron that is constant on them becomes zero."""
    x = x / power_of_two(np.abs(x[is_used]).max(axis=0))  # so that no square leaves the range
    x -= x[is_used][0]
    x -= x[is_used].mean(axis=0)
    deviations = x[is_used].std(axis=0)
    return x / np.where(deviations > 0, deviations, np.inf)


def correctness(stabilities: np.ndarray) -> np.ndarray:
    """1 on the right side, 0 on the wrong one, and ½ on the boundary, where a coin would decide."""
    return (1 + np.sign(stabilities) * (np.abs(stabilities) > ROUNDING)) / 2


def working_bytes(rows: int, columns: int) -> int:
    """Of one basis in the making, and then of its fits. Up to 2 × `SIDE_BY_SIDE` run at once."""
    return 8 * (5 * rows * (columns + 1) + 30 * 2 * SIDE_BY_SIDE * rows)


def warn_if_unconverged(failed: int) -> None:
    if failed:
        warn(f"{failed} scores are NaN, as a fit did not converge; standardise, or lower C")
