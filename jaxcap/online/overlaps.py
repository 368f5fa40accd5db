"""The order parameters, and coordinates of vectors that have them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcap.core.checks import nan_unless
from jaxcap.core.data import as_numbers, check_finite
from jaxcap.core.precision import epsilon
from jaxcap.core.types import is_traced
from jaxcap.numerics import linalg
from jaxcap.numerics.linalg import symmetric_root


class Overlaps(NamedTuple):
    """The state of K students and M teachers. With one of each, Q and R may be plain numbers.

    Attributes:
        Q: between the students, with shape (K, K).
        R: between students and teachers, with shape (K, M).
        T: between the teachers; by default the identity.
        v: the students' second layer; by default ones.
        a: the teachers' second layer; by default ones.

    >>> start = jaxcap.online.Overlaps(Q=1.0, R=0.0)
    >>> curve = jaxcap.online.predict(jaxcap.online.perceptron(), [0], start=start)
    >>> round(float(curve.error[0]), 6)
    0.5
    """

    Q: Any
    R: Any
    T: Any = None
    v: Any = None
    a: Any = None


def checked_overlaps(start: Overlaps, students: int, teachers: int) -> Overlaps:
    """With every field as an array of its full shape."""
    if not isinstance(start, Overlaps):
        raise ValueError("start must be made as in online.Overlaps(Q, R)")
    overlaps = np.eye(students), np.zeros((students, teachers)), np.eye(teachers)
    usual = Overlaps(*overlaps, np.ones(students), np.ones(teachers))
    parts = []
    for name, given, default in zip(Overlaps._fields, start, usual, strict=True):
        part = default if given is None else as_numbers(name, given)
        part = part.reshape(default.shape) if part.size == default.size == 1 else part
        if part.shape != default.shape:
            raise ValueError(
                f"for {students} students and {teachers} teachers, {name} must have shape "
                f"{default.shape}, not {part.shape}"
            )
        check_finite(name, part)
        parts.append(part.astype(float) if is_traced(part) else np.array(part, float))
    start = Overlaps(*parts)
    whole = covariance(start)
    if is_traced(whole):  # what a plain call refuses becomes NaN
        whole = jax.lax.stop_gradient(whole)
        return start._replace(Q=nan_unless(_is_covariance(whole, linalg.eigh), start.Q))
    if not _is_covariance(whole, np.linalg.eigh):
        raise ValueError(
            "no vectors have these overlaps: [[Q, R], [Rᵀ, T]] must be symmetric and positive "
            "semi-definite"
        )
    return start


def _is_covariance(matrix: Any, eigh: Callable[[Any], Any]) -> Any:
    rounding = max(1e-6, 8 * epsilon(matrix) * len(matrix)) * abs(matrix).max()
    return (abs(matrix - matrix.T).max() <= rounding) & (eigh(matrix)[0][0] >= -rounding)


def covariance(state: Overlaps) -> Any:
    """That of the students' fields, and then the teachers'."""
    xp = jnp if is_traced(*state[:3]) else np
    return xp.block([[state.Q, state.R], [state.R.T, state.T]])


def coordinates(start: Overlaps) -> tuple[np.ndarray, np.ndarray]:
    """The students and the teachers over √N, in a basis whose first M vectors span the teachers."""
    teachers = symmetric_root(start.T)
    along = start.R @ np.linalg.pinv(teachers, rcond=1e-7)
    return np.hstack([along, symmetric_root(start.Q - along @ along.T)]), teachers


def random_coordinates(
    rng: np.random.Generator, n: int, students: int, teachers: int
) -> np.ndarray:
    """Those of students with standard normal weights, by Bartlett's decomposition."""
    rows = np.tril(rng.standard_normal((students, teachers + students)), teachers - 1)
    units = np.arange(students)
    rows[units, teachers + units] = np.sqrt(rng.chisquare(n - teachers - units))
    return rows / n**0.5
