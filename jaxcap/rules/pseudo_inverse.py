"""The pseudo-inverse rule: least squares, with an optional ridge."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcap.core import nested
from jaxcap.core.checks import non_negative, optional
from jaxcap.core.fit import Fit, Status, first_status
from jaxcap.core.least_squares import least_squares, pseudo_invert
from jaxcap.core.patterns import Patterns
from jaxcap.core.rule import fast_path, rule


@rule(ridge=optional(non_negative))
def pseudo_inverse(patterns: Patterns, key: Array, *, ridge: Any = None) -> Fit:
    """The shortest w among those that minimise |x w + b − y|² + `ridge` |w|².

    With no ridge and P ≤ N independent patterns, all get the same stability, √((1 − α)/α) for
    random labels at large N. Dependent patterns give the same minimiser, as `RANK_DEFICIENT`.

    >>> fit = jaxcap.rules.pseudo_inverse([[1, 0], [1, 1]], [1, 0])
    >>> np.round(fit.weights, 4)
    Array([ 1., -2.], dtype=float32)

    Reference: Personnaz, Guyon and Dreyfus, J. Physique Lett. 46, L359 (1985).
    """
    data = patterns.centred()
    if ridge is None:
        weights, rank, *_ = least_squares(data.x, data.y)
    else:
        weights, rank = _with_ridge(data.x, data.y, ridge)
    deficient = rank < jnp.minimum(data.size, patterns.n)
    return Fit(weights, data.bias(weights), first_status((deficient, Status.RANK_DEFICIENT)))


def _with_ridge(x: Array, y: Array, ridge: Array) -> tuple[Array, Array]:
    """A ridge is least squares on N more rows, √ridge times the identity."""
    n = x.shape[1]
    fixed = lax.stop_gradient(ridge)
    stacked = jnp.vstack([x, jnp.sqrt(fixed) * jnp.eye(n, dtype=x.dtype)])
    inverse, rank = pseudo_invert(stacked)
    targets = jnp.pad(y, (0, n))
    weights = inverse @ targets
    weights += inverse @ (targets - stacked @ weights)
    # √ridge has no derivative at 0, but the weights have. This term is zero, and supplies it.
    return weights - (ridge - fixed) * (inverse @ (weights @ inverse)), rank


@fast_path(pseudo_inverse)
def _all_loads(
    patterns: Patterns, key: Array, loads: np.ndarray, *, ridge: Any
) -> tuple[Fit, Array]:
    data = nested.centred_prefixes(patterns, loads)

    def beyond(rows: np.ndarray) -> tuple[Array, Array]:
        weights, _, trusted = nested.regress(data.x, data.y, rows, 0.0 if ridge is None else ridge)
        return weights, trusted

    weights, trusted = nested.across_saturation(
        data, lambda rows: nested.interpolate(data.x, data.y, rows, ridge), beyond
    )
    return Fit(weights, data.bias(weights)), trusted
