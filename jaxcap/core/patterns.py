"""A pattern set as rules see it: ±1 labels, a mask, and whether there is a threshold."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxcap.core.checks import as_training_set, one_per_input
from jaxcap.core.fit import Fit
from jaxcap.core.linalg import norm, or_one


class Centred(NamedTuple):
    """A regression with its threshold taken out, and the means that put it back."""

    x: Array
    y: Array
    size: Any  # how many of the rows can be independent
    mean_x: Array
    mean_y: Array

    def bias(self, weights: Array, label_weight: Any = 1.0) -> Array:
        """The threshold under which the mean pattern's field is `label_weight` × the mean label."""
        return label_weight * self.mean_y - jnp.sum(self.mean_x * weights, axis=-1)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Patterns:
    """Rows outside the mask are finite, and their label is 0."""

    x: Array
    y: Array
    fit_bias: bool = dataclasses.field(default=False, metadata={"static": True})

    @property
    def n(self) -> int:
        return self.x.shape[1]

    @property
    def mask(self) -> Array:
        return self.y != 0

    @property
    def count(self) -> Array:
        return self.mask.sum(dtype=self.x.dtype)

    def first(self, rows: Any) -> "Patterns":
        """The leading rows, at the same shape. All such prefixes share one `x`."""
        return dataclasses.replace(self, y=jnp.where(jnp.arange(len(self.y)) < rows, self.y, 0))

    def mean(self, values: Array) -> Array:
        return self.mask.astype(values.dtype) @ values / jnp.maximum(self.count, 1)

    def aligned_fields(self, weights: Array, bias: Any = 0.0) -> Array:
        """y (w·x + b), which is 0 outside the mask."""
        return self.y * (self.x @ weights + bias)

    def hebbian(self, strengths: Array) -> tuple[Array, Array]:
        """Σ strength · y · x, and the matching change of the threshold."""
        signed = strengths * self.y
        return signed @ self.x, signed.sum() * self.fit_bias

    def per_input(self, name: str, vector: Any) -> Array:
        return jnp.asarray(one_per_input(name, vector, self.n), self.x.dtype)

    def signs(self, signs: Any) -> Array | None:
        """One sign per weight, from one for each or one for all."""
        if signs is None:
            return None
        return self.per_input("signs", jnp.full(self.n, signs) if jnp.ndim(signs) == 0 else signs)

    def rescaled(self) -> tuple["Patterns", Callable[[Fit], Fit]]:
        """`about_mean` at a scale that cannot overflow, and the way back to a unit-length fit."""
        patterns, mean = self.about_mean()
        # A power of two divides without rounding.
        scale = jnp.ldexp(jnp.ones_like(mean[0]), jnp.frexp(jnp.abs(patterns.x).max())[1] - 1)

        def restore(fit: Fit) -> Fit:
            length = norm(fit.weights)
            weights = fit.weights / or_one(length)
            bias = fit.bias * scale / or_one(length) - weights @ mean
            return dataclasses.replace(
                fit, weights=weights, bias=jnp.where(length > 0, bias, jnp.sign(fit.bias))
            )

        return dataclasses.replace(patterns, x=patterns.x / scale), restore

    def about_mean(self) -> tuple["Patterns", Array]:
        """With a threshold, the patterns less their mean, on which iterations run much better.

        Also returns that mean: a threshold b found there is b − w·mean on the raw patterns.
        """
        if not self.fit_bias:
            return self, jnp.zeros_like(self.x[0])
        data = self.centred()
        return dataclasses.replace(self, x=data.x), data.mean_x

    def centred(self) -> Centred:
        """Masked rows set to zero and, with a threshold, the means taken out."""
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


def clean(x: Array, y: Array, mask: Array, fit_bias: bool = False) -> tuple[Patterns, Array]:
    """Patterns from checked arrays, and whether they were finite. If not, they are left empty."""
    finite = jnp.all(~mask | (jnp.isfinite(x).all(axis=1) & jnp.isfinite(y)))
    mask = mask & finite
    labels = jnp.where(mask, jnp.where(y > 0, 1, -1), 0).astype(x.dtype)
    return Patterns(jnp.where(mask[:, None], x, 0), labels, fit_bias), finite


def as_patterns(x: Any, y: Any, mask: Any) -> tuple[Patterns, Array]:
    return clean(*as_training_set(x, y, mask))
