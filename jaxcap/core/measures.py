"""Stabilities and errors of a fit on a pattern set."""

import jax.numpy as jnp
from jax import Array

from jaxcap.core.data import as_mask, as_matrix, check_same_order
from jaxcap.core.fit import Fit
from jaxcap.core.labels import as_training_set, in_signs
from jaxcap.core.norms import or_one, wide_norm
from jaxcap.core.patterns import Patterns, clean
from jaxcap.core.precision import in_float64
from jaxcap.core.steps import counted
from jaxcap.core.types import ArrayLike


@in_float64(unless_narrow="x")
def stabilities(fit: Fit, x: ArrayLike, y: ArrayLike, mask: ArrayLike | None = None) -> Array:
    """The stability of each pattern: γ = y (w·x + b) / |w| for a perceptron.

    For any unit it is the distance from the pattern to the nearest decision boundary, negative
    on the wrong side. A pattern is an error when γ ≤ 0. Zero weights count as of length 1.

    Args:
        fit: the unit.
        x, y, mask: the patterns, their labels and mask, as for a rule. A label means what it meant
            when the unit was trained.

    Returns:
        One γ for each row. Masked rows give +∞, so that `min` ignores them.

    >>> jaxcap.stabilities(jaxcap.Fit(jnp.array([3.0, 4.0])), [[5, 0], [0, 5]], [1, -1])
    array([ 3., -4.])
    """
    patterns, finite = _as_patterns(fit, x, y, mask)
    gamma = jnp.where(finite, pattern_stabilities(fit, patterns), jnp.nan)
    # The derivative of `min` looks for the entries equal to the minimum. If XLA computes them twice
    # and rounds differently, it finds none and gives NaN. A scatter makes it compute them once.
    return jnp.zeros_like(gamma).at[jnp.arange(len(gamma))].add(gamma)


@in_float64(unless_narrow="x")
def training_error(fit: Fit, x: ArrayLike, y: ArrayLike, mask: ArrayLike | None = None) -> Array:
    """The fraction of the patterns whose stability is not positive.

    Args:
        fit, x, y, mask: as in `stabilities`.

    Returns:
        A number from 0 to 1, which is 0 if all rows are masked.

    >>> jaxcap.training_error(jaxcap.Fit(jnp.array([3.0, 4.0])), [[5, 0], [0, 5]], [1, -1])
    np.float64(0.5)
    """
    patterns, finite = _as_patterns(fit, x, y, mask)
    gamma = pattern_stabilities(fit, patterns)
    return counted(
        "training_error", jnp.where(finite, error_share(gamma, patterns), jnp.nan), gamma
    )


def _as_patterns(
    fit: Fit, x: ArrayLike, y: ArrayLike, mask: ArrayLike | None
) -> tuple[Patterns, Array]:
    check_same_order(x=x, y=y, mask=mask)
    x = as_matrix("x", x)
    mask = as_mask(mask, len(x))
    return clean(*as_training_set(x, in_signs(y, mask.astype(bool), fit.labels, len(x)), mask))


def pattern_stabilities(fit: Fit, patterns: Patterns) -> Array:
    length = or_one(wide_norm(jnp.asarray(fit.weights, patterns.x.dtype)))
    return jnp.where(patterns.mask, patterns.y * fit.activation(patterns.x) / length, jnp.inf)


def error_share(gamma: Array, patterns: Patterns) -> Array:
    return jnp.sum(~(gamma > 0), dtype=gamma.dtype) / jnp.maximum(patterns.count, 1)
