"""Wide data in the span of its patterns: P × P numbers in place of N × N.

This serves any rule that a rotation of the inputs does not change, and whose weights are a
combination of the patterns. Fields and the length of the weights are the same in the span.
"""

import dataclasses
from typing import NamedTuple

import jax
from jax import Array, lax

from jaxcap.core.patterns import Patterns
from jaxcap.core.precision import standard_arithmetic
from jaxcap.numerics.least_squares import pseudo_invert
from jaxcap.numerics.linalg import orthonormal_basis

_NARROW = 256  # up to this many inputs an N × N matrix costs less than the change of basis


class Span(NamedTuple):
    """An orthonormal basis, as the columns of a matrix. None leaves the inputs as they are."""

    basis: Array | None

    def project(self, vectors: Array) -> Array:
        """The coordinates of vectors with one entry per input, along the last axis."""
        return vectors if self.basis is None else vectors @ self.basis

    def expand(self, coordinates: Array) -> Array:
        """Vectors with one entry per input again."""
        return coordinates if self.basis is None else coordinates @ self.basis.T


def is_wide(x: Array) -> bool:
    return x.shape[1] > max(2 * len(x), _NARROW)


def span_of(x: Array) -> Span:
    """The span of the rows if they are wide, and else the whole space."""
    return Span(_row_basis(x) if is_wide(x) else None)


def in_span(patterns: Patterns) -> tuple[Patterns, Span]:
    """The same patterns with P inputs if they are wide. `Span.expand` brings weights back.

    Gradients pass through both, as long as the patterns' rank does not change.
    """
    span = span_of(patterns.x)
    return dataclasses.replace(patterns, x=span.project(patterns.x)), span


@jax.custom_jvp
def _row_basis(x: Array) -> Array:
    return orthonormal_basis(lax.stop_gradient(x).T)


@_row_basis.defjvp
@standard_arithmetic
def _row_basis_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """The basis tilts to follow the rows, and does not turn within their span."""
    (x,), (dx,) = primals, tangents
    basis = _row_basis(x)
    outside = dx - (dx @ basis) @ basis.T
    return basis, (pseudo_invert(x @ basis)[0] @ outside).T
