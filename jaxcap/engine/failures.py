"""The one definition of a failed fit."""

import functools
import operator
import warnings
from collections.abc import Collection, Mapping

import numpy as np
from jax import Array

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


def count_failures(statuses: Mapping[str, np.ndarray], also: Collection[Status] = ()) -> str:
    """The failures under each label with their remedies, and the answers named in `also`."""
    known = {status.value: f"{status.name} ({status.remedy})" for status in Status}
    return "; ".join(
        f"{label}: {count} of {codes.size} {known.get(code, f'with the unknown status {code}')}"
        for label, codes in statuses.items()
        for code, count in zip(*np.unique(codes, return_counts=True), strict=True)
        if has_failed(code) or code in also
    )


def warn_of_failures(
    statuses: Mapping[str, np.ndarray],
    consequence: str,
    also: Collection[Status] = (),
    stacklevel: int = 3,
) -> None:
    """One warning, which points at the caller of the public function that calls this."""
    if counts := count_failures(statuses, also):
        message = f"some fits did not end OK, and {consequence}. {counts}"
        warnings.warn(message, RuntimeWarning, stacklevel)
