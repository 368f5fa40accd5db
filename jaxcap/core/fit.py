"""What a rule returns: the weights of one unit, how the fit ended, and what counts as failure."""

import dataclasses
import enum
import functools
import math
import operator
from collections.abc import Collection, Mapping
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.core.checks import choice, warn
from jaxcap.core.data import check_finite
from jaxcap.core.labels import KnownLabels, as_labels
from jaxcap.core.precision import in_float64
from jaxcap.core.tables import as_inputs
from jaxcap.core.types import ArrayLike, Count, Scalar, is_traced, pytree

# A unit answers +1 where its field w·x + b lies strictly inside this interval.
CLASSIFYING_UNITS = {"perceptron": (0.0, math.inf), "hyper_ridge": (-1.0, 1.0)}
ON_INTERVALS = CLASSIFYING_UNITS | {"linear": (0.0, math.inf)}


class StatusCode(enum.IntEnum):
    """Codes that compiled code returns in arrays, and that an array can look up."""

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        # Arrays are unhashable, and some versions of Python look up only what they can hash.
        return next((member for member in cls if value == member.value), None)


class Status(StatusCode):
    """How a fit ended. Compiled code cannot raise exceptions, so failure is reported as a status.

    Attributes:
        OK: the fit is what its rule promises.
        MAX_STEPS: the rule reached its step limit first.
        DIVERGED: the iteration ran away, and the weights are worthless.
        RANK_DEFICIENT: the patterns are linearly dependent. The fit is still usable.
        NOT_SEPARABLE: no weights store the set, and that has been proved.
        NON_FINITE: a NaN or an infinity arose, and the weights are zero.
        IMPRECISE: rounding errors may have decided the answer.
        UNBOUNDED: the loss has no minimum, since it falls for ever as the weights grow.
        NOT_MIXED: a sampler's chains disagree, so the weights are no fair draw.

    >>> jaxcap.Status(1), jaxcap.Status(1).remedy
    (<Status.MAX_STEPS: 1>, 'raise the step limit; the set may not be storable')
    """

    OK = 0
    MAX_STEPS = 1
    DIVERGED = 2
    RANK_DEFICIENT = 3
    NOT_SEPARABLE = 4
    NON_FINITE = 5
    IMPRECISE = 6
    UNBOUNDED = 7
    NOT_MIXED = 8

    @property
    def remedy(self) -> str:
        """What to try next."""
        return {
            Status.OK: "nothing to mend",
            Status.MAX_STEPS: "raise the step limit; the set may not be storable",
            Status.DIVERGED: "lower the rate",
            Status.RANK_DEFICIENT: "the patterns are linearly dependent; the fit is still usable",
            Status.NOT_SEPARABLE: "no weights store this set; for few errors, use min_errors",
            Status.NON_FINITE: (
                "look for NaN, overflow or underflow in the input or the potential; under jit, "
                "also for labels or options that a plain call refuses"
            ),
            Status.IMPRECISE: "precision ran out; use float64, or standardise the columns of x",
            Status.UNBOUNDED: "the weights grow without bound; add a positive penalty",
            Status.NOT_MIXED: "raise legs or the temperature, or standardise x",
        }[self]


def first_status(*cases: tuple[Any, Any]) -> Array:
    """The status of the first `(condition, status)` that holds, or else OK."""
    status = jnp.int32(Status.OK)
    for condition, value in reversed(cases):
        status = jnp.where(condition, jnp.int32(value), status)
    return status


@pytree
class Fit:
    """A trained unit. It is a pytree, so it passes through `jit`, `vmap` and `grad`.

    Attributes:
        weights: shape (N,).
        bias: the field of an input is `x @ weights + bias`.
        status: a `Status`, as an integer array.
        steps: the number of iterations; 0 for a closed-form rule.
        unit: "perceptron" answers +1 where the field is positive, and "hyper_ridge" where it
            lies between −1 and 1. "linear" answers with the field itself.
        trajectory: what `minimize(record=True)` recorded; otherwise None.
        labels: those of `y` that stand for −1 and +1, as `np.asarray` shows them; None for ±1.

    >>> jaxcap.Fit(jnp.array([1.0, -1.0]), bias=0.5).predict([[2, 0], [0, 2]])
    array([ 1, -1], dtype=int32)
    """

    weights: Array
    bias: Scalar = 0.0
    status: Count = Status.OK
    steps: Count = 0
    unit: str = dataclasses.field(default="perceptron", kw_only=True, metadata={"static": True})
    trajectory: Any = dataclasses.field(default=None, kw_only=True)
    labels: KnownLabels = dataclasses.field(default=None, kw_only=True)

    @in_float64(unless_narrow="x")
    def activation(self, x: ArrayLike) -> Array:
        """How far the field of each row of `x` lies on the +1 side; negative on the other."""
        x = as_inputs(x)
        if jnp.shape(self.weights) != x.shape[1:]:
            raise ValueError(
                f"x has {x.shape[1]} columns but the weights have shape {jnp.shape(self.weights)}"
                " (a batch of fits needs jax.vmap)"
            )
        return activation(jnp.asarray(x) @ jnp.asarray(self.weights) + self.bias, self.unit)

    @in_float64(unless_narrow="x")
    def predict(self, x: ArrayLike) -> Array:
        """The answer to each row of `x`: a linear unit's field, or else one of the two labels.

        On the boundary it is the label that stands for −1.
        """
        check_finite("the fit", jnp.append(jnp.asarray(self.weights), self.bias))
        if self.unit == "linear":
            return self.activation(x)
        return as_labels(self.activation(x), self.labels)

    def __repr__(self) -> str:
        status = str(self.status)
        if not is_traced(self.status) and jnp.shape(self.status) == ():
            status = {code.value: code.name for code in Status}.get(int(self.status), status)
        return (
            f"Fit(weights of shape {jnp.shape(self.weights)}, bias={self.bias}, status={status}, "
            f"steps={self.steps}, unit={self.unit!r})"
        )


def activation(field: Array, unit: str) -> Array:
    """The signed distance from a field to the nearest end of the unit's on-interval."""
    low, high = choice("unit", unit, ON_INTERVALS)
    return field - low if high == math.inf else jnp.minimum(field - low, high - field)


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
