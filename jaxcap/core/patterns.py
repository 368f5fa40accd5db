"""A pattern set as rules see it: labels or real targets, a mask, and whether there is a bias.

No rule handles the bias itself. Each uses one of three transformations, which also convert the
result back to the raw patterns:

- `centred`, for regressions: with the means taken out, the bias drops out.
- `rescaled`, for the hard margin: the bias lies half-way between the two classes.
- `with_constant_input`, for rules that learn it: the bias is one more weight.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcap.core.data import as_mask, as_matrix, check_same_order, one_per_input
from jaxcap.core.fit import Fit
from jaxcap.core.labels import as_training_set, in_signs
from jaxcap.core.norms import norm, or_one, power_of_two, wide_norm
from jaxcap.core.precision import epsilon, in_float64
from jaxcap.core.steps import counted
from jaxcap.core.types import ArrayLike, Count, Scalar, pytree, static

# A fit counts as precise while rounding is expected to change it by less than this fraction.
MOST_ERROR = 0.01


class Centred(NamedTuple):
    """A regression with its bias taken out, and the means that put it back."""

    x: Array
    y: Array
    size: Array | np.ndarray  # how many of the rows can be independent
    mean_x: Array
    mean_y: Array

    def bias(self, weights: Array, label_weight: Scalar = 1.0) -> Array:
        """The bias under which the mean pattern's field is `label_weight` × the mean label."""
        return label_weight * self.mean_y - jnp.sum(self.mean_x * weights, axis=-1)


class ConstantInput(NamedTuple):
    """Converts between (weights, bias) and a *unit*: the N weights, then that of the constant."""

    size: Scalar  # 0 without a bias
    origin: Array  # what was subtracted from every pattern

    def join(self, weights: Array, bias: Scalar = 0.0) -> Array:
        """The unit that gives the raw patterns the fields w·x + b."""
        return jnp.append(weights, (bias + weights @ self.origin) / or_one(jnp.asarray(self.size)))

    def split(self, unit: Array) -> tuple[Array, Array]:
        """The weights and bias on the raw patterns. Units may be stacked along leading axes."""
        weights = unit[..., :-1]
        return weights, unit[..., -1] * self.size - weights @ self.origin


@pytree
class Patterns:
    """Only the rows in `mask` count. The others are finite, with y = 0, so sums need no mask."""

    x: Array
    y: Array
    mask: Array
    fit_bias: bool = static(False)

    @classmethod
    def of(cls, x: Any, y: Any, fit_bias: bool = False) -> "Patterns":
        """A set in which every row counts."""
        return cls(x, y, jnp.ones(len(y), bool), fit_bias)

    @property
    def n(self) -> int:
        return self.x.shape[1]

    @property
    def count(self) -> Array:
        return self.mask.sum(dtype=self.x.dtype)

    def only(self, is_kept: Array) -> "Patterns":
        """Some of the rows, at the same shape."""
        return dataclasses.replace(self, y=jnp.where(is_kept, self.y, 0), mask=self.mask & is_kept)

    def first(self, rows: Count) -> "Patterns":
        """The leading rows, at the same shape. All such prefixes share one `x`."""
        return self.only(jnp.arange(len(self.y)) < rows)

    def mean(self, values: Array) -> Array:
        return self.mask.astype(values.dtype) @ values / jnp.maximum(self.count, 1)

    def aligned_fields(self, weights: Array, bias: Scalar = 0.0) -> Array:
        """y (w·x + b), which is 0 outside the mask."""
        return self.y * (self.x @ weights + bias)

    def rounding(self, weights: Array, bias: Scalar = 0.0) -> Array:
        """How far rounding may move each pattern's field. Weights may be stacked as rows."""
        terms = jnp.abs(weights) @ jnp.abs(self.x).T + jnp.abs(jnp.asarray(bias))[..., None]
        return epsilon(self.x) * terms * self.mask

    def resolves(self, weights: Array, bias: Scalar) -> Array | np.bool_:
        """Whether the fields survive the rounding of a bias that nearly cancels w·x."""
        if not self.fit_bias:
            return np.True_
        bias = jnp.asarray(bias)
        sizes = jnp.abs(weights @ self.x.T + bias[..., None]) * self.mask
        return self.rounding(weights, bias).sum(axis=-1) <= MOST_ERROR * sizes.sum(axis=-1)

    def typical_square(self) -> Array:
        """The mean square of an input, or 1 if that is zero. A bias learns at this rate."""
        return or_one(self.mean(jnp.mean(self.x**2, axis=1)))

    def hebbian(self, strengths: Array) -> tuple[Array, Array]:
        """Σ strength · y · x, and the matching change of the bias."""
        signed = strengths * self.y
        return signed @ self.x, signed.sum() * self.fit_bias

    def per_input(self, name: str, vector: ArrayLike) -> Array:
        return jnp.asarray(one_per_input(name, vector, self.n), self.x.dtype)

    def signs(self, signs: ArrayLike | None) -> Array | None:
        """One sign per weight, from one for each or one for all."""
        if signs is None:
            return None
        given: Any = signs
        return self.per_input("signs", jnp.full(self.n, given) if jnp.ndim(given) == 0 else given)

    def with_constant_input(
        self, size: Scalar | None = None, centre: bool = True
    ) -> tuple["Patterns", ConstantInput]:
        """Patterns with N + 1 inputs and no bias, whose last weight stands for the bias.

        Args:
            size: the value of the last input; by default that of a typical input, so that the
                bias learns at the pace of the weights. Without a bias it is 0.
            centre: with a bias, take the mean pattern out first, as `about_mean` does.
        """
        patterns, origin = self.about_mean() if centre else (self, jnp.zeros_like(self.x[0]))
        if not self.fit_bias:
            size = 0.0
        elif size is None:
            size = jnp.sqrt(lax.stop_gradient(patterns.typical_square()))
        x = jnp.column_stack([patterns.x, jnp.full(len(self.y), size, self.x.dtype)])
        return Patterns(x, self.y, self.mask), ConstantInput(size, origin)

    def rescaled(self) -> tuple["Patterns", Callable[[Fit], Fit]]:
        """`about_mean` at a scale that cannot overflow, and the way back to a unit-length fit."""
        patterns, mean = self.about_mean()
        scale = power_of_two(jnp.abs(patterns.x).max())

        def restore(fit: Fit) -> Fit:
            length = norm(fit.weights)
            weights = fit.weights / or_one(length)
            bias = fit.bias * scale / or_one(length) - weights @ mean
            return dataclasses.replace(
                fit, weights=weights, bias=jnp.where(length > 0, bias, jnp.sign(fit.bias))
            )

        return dataclasses.replace(patterns, x=patterns.x / scale), restore

    def about_mean(self) -> tuple["Patterns", Array]:
        """With a bias, the patterns less their mean, on which iterations run much better.

        Also returns that mean: a bias b found there is b − w·mean on the raw patterns.
        """
        if not self.fit_bias:
            return self, jnp.zeros_like(self.x[0])
        data = self.centred()
        return dataclasses.replace(self, x=data.x), data.mean_x

    def centred(self) -> Centred:
        """Masked rows set to zero and, with a bias, the means taken out."""
        x, y, size = self.x, self.y, self.count
        mean_x, mean_y = jnp.zeros_like(x[0]), jnp.zeros_like(y[0])
        if self.fit_bias:
            # Subtracting a row first leaves a constant column exactly zero.
            origin = x[self.mask.argmax()]
            offset, mean_y = self.mean(x - origin), self.mean(y)
            x, y, size, mean_x = x - origin - offset, y - mean_y, size - 1, origin + offset
        mask = self.mask
        return Centred(
            jnp.where(mask[:, None], x, 0), y * mask, jnp.maximum(size, 0), mean_x, mean_y
        )


def clean(x: Array, y: Array, mask: Array, is_real: bool = False) -> tuple[Patterns, Array]:
    """Patterns from checked arrays, and whether they were valid. If not, they are left empty."""
    if is_real:
        has_targets = jnp.all(~mask | jnp.isfinite(y))
    else:
        is_padding = (y == 0) & (x == 0).all(axis=1)  # from a user's rule that dropped the mask
        is_sign, is_bit = (jnp.abs(y) == 1) | is_padding, (y == 1) | (y == 0)
        has_targets = jnp.all(~mask | is_sign) | jnp.all(~mask | is_bit)
        y = jnp.where(y > 0, 1, -1)
    finite = jnp.all(~mask | jnp.isfinite(x).all(axis=1)) & has_targets
    mask = mask & finite
    targets = jnp.where(mask, y, 0).astype(x.dtype)
    return Patterns(jnp.where(mask[:, None], x, 0), targets, mask), finite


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
