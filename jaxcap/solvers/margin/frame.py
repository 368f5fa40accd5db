"""Raw patterns made fit for the solver, and the way back.

Shifts and scales here round nothing, so a proof in the frame is a proof for the raw patterns.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxcap.core.norms import power_of_two
from jaxcap.core.patterns import Patterns
from jaxcap.numerics.span import Span, span_of
from jaxcap.solvers.margin.bounds import Gap, duality_gap


class Frame(NamedTuple):
    """`scaled` is (raw − origin) / scale. Wide patterns are then taken in their span."""

    scaled: Patterns
    origin: Array
    scale: Array
    span: Span
    patterns: Patterns  # what the solver sees: `scaled`, in that span
    is_faithful: Array  # no column has become too small to compute with

    @classmethod
    def around(cls, raw: Patterns, may_rotate: bool, by_column: Array | bool = False) -> "Frame":
        """A scale `by_column` keeps what can be stored, but not the margins."""
        origin = _exact_origin(raw) if raw.fit_bias else jnp.zeros_like(raw.x[0])
        x = jnp.where(raw.mask[:, None], raw.x - origin, 0)
        sizes = jnp.abs(x).max(axis=0)
        scale = power_of_two(jnp.where(by_column, sizes, sizes.max()))
        scaled = dataclasses.replace(raw, x=x / scale)
        is_faithful = jnp.all((sizes == 0) | (sizes / scale > jnp.finfo(x.dtype).tiny ** 0.5))
        # One more axis than rows leaves a direction in which every field is zero.
        span = span_of(jnp.pad(scaled.x, ((0, 1), (0, 0)))) if may_rotate else Span(None)
        patterns = dataclasses.replace(raw, x=span.project(scaled.x))
        return cls(scaled, origin, scale, span, patterns, is_faithful)

    def checked(self, patterns: Patterns, gap: Gap) -> Gap:
        """What a gap on some of the frame's patterns proves about the same rows of `scaled`."""
        if self.span.basis is not None:
            scaled = self.scaled.only(patterns.mask)
            gap = duality_gap(scaled, self.span.expand(gap.weights), gap.certificate)
        return gap._replace(is_impossible=gap.is_impossible & self.is_faithful)


def _exact_origin(patterns: Patterns) -> Array:
    """Numbers within a factor 2 subtract exactly. A column that spreads more needs no shift."""
    first = patterns.x[patterns.mask.argmax()]
    is_close = 2 * jnp.abs(patterns.x - first) <= jnp.abs(first)
    return jnp.where(jnp.all(is_close | ~patterns.mask[:, None], axis=0), first, 0)
