"""What `separability` returns."""

import dataclasses

import numpy as np


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Separability:
    """The verdict of `separability`, with the weights or certificate that prove it, if any.

    Weights and certificates are rechecked on the raw input, in float64 or exact arithmetic. For ±1
    weights and for hyper-ridges, "not_separable" is the result of a search, and comes with no proof
    that you can check.

    Attributes:
        verdict: "separable", "not_separable" or "undecided".
        margin: the minimum stability of `weights` and `bias`; NaN unless separable.
        margin_bound: an upper bound on the margin of any weights. It equals `margin` up to
            rounding, unless the data is too ill-conditioned for the optimum to be found.
        weights, bias: a unit that stores every pattern; None unless separable.
        certificate: one coefficient for each pattern, non-negative and summing to 1, such that the
            weighted sum of the y·x is zero; None unless not separable. With a bias each class has
            half of the weight, so the convex hulls of the classes intersect. With `signs`, a
            constrained column may instead have a sum of the opposite sign to its constraint.
        method: for ±1 weights, the search behind the verdict: "exhaustive", or "milp", which is
            SciPy's branch and bound in floating point. Otherwise None.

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
            where = "" if self._had_threshold else " without a bias"
            return f"Separability(not_separable{where}, with a certificate on {rows} rows)"
        if self.method is not None:
            return f"Separability({self.verdict} with ±1 weights, by {self.method} search)"
        return f"Separability({self.verdict})"
