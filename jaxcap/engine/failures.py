"""The one definition of a failed fit."""

import functools
import operator
from collections.abc import Collection, Mapping

import numpy as np
from jax import Array

from jaxcap.core.checks import warn
from jaxcap.core.fit import Status

# These are answers. Any other code, even one that a user's rule makes up, is a failure.
_ANSWERS = (Status.OK, Status.RANK_DEFICIENT, Status.NOT_SEPARABLE)


def has_failed(status: Array | np.ndarray) -> Array | np.ndarray:
    """Where a fit is not what its rule promises."""
    return functools.reduce(operator.and_, (status != answer for answer in _ANSWERS))


def has_broken_down(status: Array | np.ndarray) -> Array | np.ndarray:
    """Where a fit has left no weights worth measuring."""
    return (status == Status.DIVERGED) | (status == Status.NON_FINITE)


LEFT_OUT_OF_MEANS = "means leave out those that are DIVERGED or NON_FINITE"


def count_failures(
    statuses: Mapping[str, np.ndarray],
    also: Collection[Status] = (),
    if_diverged: Mapping[str, str] = {},
) -> str:
    """The failures under each label with their remedies, and the answers named in `also`."""

    def described(label: str, code: int) -> str:
        if code not in list(Status):
            return f"with the unknown status {code}"
        remedy = if_diverged.get(label) if code == Status.DIVERGED else None
        return f"{Status(code).name} ({remedy or Status(code).remedy})"

    return "; ".join(
        f"{label}: {count} of {codes.size} {described(label, code)}"
        for label, codes in statuses.items()
        for code, count in zip(*np.unique(codes, return_counts=True), strict=True)
        if has_failed(code) or code in also
    )


def warn_of_failures(failures: str, consequence: str) -> None:
    if failures:
        warn(f"some fits did not end OK, and {consequence}. {failures}")
