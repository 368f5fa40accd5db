"""Two Gaussian clouds, one for each label."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxcap.core.checks import non_negative
from jaxcap.core.fit import ON_INTERVALS, Fit
from jaxcap.core.norms import norm, unit_length
from jaxcap.core.random import normal, signs
from jaxcap.core.task import DataModel, Draw, Sample, Task
from jaxcap.core.types import Scalar, pytree
from jaxcap.tasks.gaussian_fields import chance_above


def mixture(separation: Scalar = 1.0) -> Task:
    """A mixture of two Gaussians: x = y μ + z, with random ±1 labels y and standard normal z.

    Both labels are equally likely. The centre μ points in a new random direction in each trial, and
    is the sample's `teacher`. A sweep's `generalization_error` is the exact probability of
    mislabelling a fresh point. No unit does better than w = μ, whose error is Φ(−|μ|), where Φ is
    the standard normal distribution function.

    Args:
        separation: |μ|, the distance from the origin to each cloud's centre.

    Returns:
        A task for `sweep`, `capacity_curve` and `theory.predict`.

    >>> x, y, centre = jaxcap.tasks.mixture(separation=2.0).sample(jax.random.key(0), n=5, p=4000)
    >>> print(f"{jnp.linalg.norm(centre):.1f} {jnp.linalg.norm(y @ x) / 4000:.1f}")
    2.0 2.0

    References:
        Mignacco, Krzakala, Lu, Urbani and Zdeborová, ICML (2020).
    """
    return Mixture(non_negative("separation", separation))


@pytree
class Mixture(Task):
    separation: Scalar

    def _draw(self, key: Array, n: int, p: int, dtype: DTypeLike) -> Draw:
        input_key, label_key, centre_key = jax.random.split(key, 3)
        direction = unit_length(normal(centre_key, (n,), jnp.float32))
        y = signs(label_key, (p,), jnp.float32)
        # The random numbers are the same in both precisions, and the separation is not rounded.
        centre = jnp.asarray(self.separation, dtype) * direction.astype(dtype)
        x = y.astype(dtype)[:, None] * centre + normal(input_key, (p, n), dtype)
        return Draw(Sample(x, y.astype(dtype), centre), lambda fit, _: _error(fit, centre))

    def _counts_errors(self, n: int) -> bool:
        return False

    def _options(self) -> dict[str, Any]:
        return {"separation": self.separation}

    def _maker(self) -> Callable[..., Task]:
        return mixture

    def _model(self) -> DataModel:
        return DataModel("mixture", **self._options())


def _error(fit: Fit, centre: Array) -> Array:
    """In either cloud, the unit's field is Gaussian with the standard deviation |w|."""
    means = jnp.array([1, -1]) * (fit.weights @ centre) + fit.bias
    low, high = ON_INTERVALS[fit.unit]
    is_on = chance_above(low - means, norm(fit.weights))
    if high < math.inf:
        is_on -= chance_above(high - means, norm(fit.weights))
    return (1 - is_on[0] + is_on[1]) / 2
