"""What `separability` returns."""

import dataclasses

import numpy as np


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Separability:
    """A verdict and its proof, both rechecked in float64 on the raw input.

    Attributes:
        verdict: "separable", "not_separable" or "undecided".
        margin: the least stability of `weights` and `bias`; NaN unless separable.
        margin_bound: no weights have a larger margin. It equals `margin` but for rounding, unless
            the data is too ill-conditioned for the optimum to be found.
        weights, bias: a unit that stores every pattern; None unless separable.
        certificate: convex weights over the patterns under which the y·x sum to zero; None unless
            not separable. With a threshold each class has half of the weight, so their convex
            hulls meet. With `signs`, a constrained column may sum against its sign instead.
        method: for ±1 weights, what a no rests on: "exhaustive", or "milp", which is SciPy's
            branch and bound in floating point. Otherwise None.

    >>> jaxcap.separability([[2, 1], [2, 1]], [1, -1]).certificate
    array([0.5, 0.5])
    """

    verdict: str
    margin: float = np.nan
    margin_bound: float = np.inf
    weights: np.ndarray | None = None
    bias: float | None = None
    certificate: np.ndarray | None = None
    method: str | None = None
    _had_threshold: bool = True

    def __bool__(self) -> bool:
        raise TypeError('there are three answers, so test `.verdict == "separable"`')

    def __repr__(self) -> str:
        if self.weights is not None:
            return f"Separability(separable, margin {self.margin:.6g})"
        if self.certificate is not None:
            rows = np.count_nonzero(self.certificate)
            where = "" if self._had_threshold else " without a threshold"
            return f"Separability(not_separable{where}, with a certificate on {rows} rows)"
        if self.method is not None:
            return f"Separability({self.verdict} with ±1 weights, by {self.method} search)"
        return f"Separability({self.verdict})"
