"""Random inputs with random labels, or with a random teacher's."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr

from jaxcap.core.checks import number_that
from jaxcap.core.fit import ON_INTERVALS, Fit
from jaxcap.core.linalg import norm, or_one, unit_length
from jaxcap.core.random import coin, normal
from jaxcap.core.task import Draw, Sample, Task
from jaxcap.tasks.inputs import Inputs, biased_signs, signed_mean

_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(32)


def random(
    *,
    inputs: str | None = None,
    input_mean: Any = None,
    label_mean: Any = 0.0,
    covariance: Any = None,
) -> Task:
    """Random inputs with independent random labels: the storage problem.

    Args:
        inputs: "binary" (±1, the default), "gaussian" (unit variance) or "sparse" (0/1).
        input_mean: the mean of every input; by default 0, or 0.1 for sparse inputs.
        label_mean: the mean of the ±1 labels. Gardner's biased patterns set both means to m.
        covariance: an (N, N) matrix, which makes the inputs Gaussian and correlated.

    >>> task = jaxcap.tasks.random(input_mean=0.6, label_mean=0.6)
    >>> x, y, _ = task.sample(jax.random.key(0), n=100, p=500)
    >>> x.shape, round(float(x.mean()), 1)
    ((500, 100), 0.6)
    """
    return RandomLabels(
        Inputs.checked(inputs, input_mean, covariance), signed_mean("label_mean", label_mean)
    )


def teacher(
    *, inputs: str | None = None, input_mean: Any = None, noise: Any = 0.0, covariance: Any = None
) -> Task:
    """Random inputs labelled by a perceptron with Gaussian weights and no threshold.

    Each training label is flipped with probability `noise`; the other options are those of
    `random`. A sweep's `generalization_error` is the chance of disagreeing with the noiseless
    teacher, computed for Gaussian fields: arccos(R)/π for unbiased white inputs.

    >>> x, y, weights = jaxcap.tasks.teacher().sample(jax.random.key(0), n=20, p=50)
    >>> bool(jnp.all(jnp.sign(x @ weights) == y))
    True
    """
    chance = number_that(lambda value: 0 <= value <= 1, "a probability, from 0 to 1")
    return Teacher(Inputs.checked(inputs, input_mean, covariance), chance("noise", noise))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Synthetic(Task):
    inputs: Inputs

    def _own_n(self) -> int | None:
        return None if self.inputs.root is None else len(self.inputs.root)

    def _check_size(self, n: int, p: int) -> None:
        if self._own_n() not in (None, n):
            raise ValueError(f"n is {n}, but the covariance is for {self._own_n()} inputs")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class RandomLabels(_Synthetic):
    label_mean: Any

    def _draw(self, key: Array, n: int, p: int, dtype: Any) -> Draw:
        input_key, label_key = jax.random.split(key)
        x, y = self.inputs.draw(input_key, n, p), biased_signs(label_key, (p,), self.label_mean)
        return Draw(Sample(x.astype(dtype), y.astype(dtype)))

    def _settings(self) -> dict[str, Any]:
        return {"name": "random", **self.inputs.settings(), "label_mean": self.label_mean}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Teacher(_Synthetic):
    noise: Any

    def _draw(self, key: Array, n: int, p: int, dtype: Any) -> Draw:
        input_key, noise_key, teacher_key = jax.random.split(key, 3)
        x, weights = self.inputs.draw(input_key, n, p), normal(teacher_key, (n,), jnp.float32)
        y = jnp.where((x @ weights > 0) ^ coin(noise_key, (p,), self.noise), 1, -1)
        weights = weights.astype(dtype)
        return Draw(
            Sample(x.astype(dtype), y.astype(dtype), weights),
            lambda fit, _: self._disagreement(fit, weights),
        )

    def _disagreement(self, fit: Fit, teacher: Array) -> Array:
        """The chance that the two answers differ, for jointly Gaussian fields."""
        mean = jnp.asarray(self.inputs.mean, teacher.dtype)
        own, true = self.inputs.fluctuations(fit.weights), self.inputs.fluctuations(teacher)
        own_direction, true_direction = unit_length(own), unit_length(true)
        angle = 2 * jnp.arctan2(
            norm(own_direction - true_direction), norm(own_direction + true_direction)
        )
        true_level = -mean * teacher.sum() / norm(true)
        teacher_on = ndtr(-true_level)

        def excess_above(edge: float) -> Array:
            """P(field > edge, teacher off) − P(field > edge, teacher on)."""
            gap = edge - fit.bias - mean * fit.weights.sum()
            level = jnp.where(norm(own) > 0, gap / or_one(norm(own)), jnp.where(gap < 0, -40, 40))
            return ndtr(-level) - 2 * _both_above(level, true_level, angle)

        low, high = ON_INTERVALS[fit.unit]
        return teacher_on + excess_above(low) - (0 if high == math.inf else excess_above(high))

    def _settings(self) -> dict[str, Any]:
        return {"name": "teacher", **self.inputs.settings(), "noise": self.noise}


def _both_above(a: Array, b: Array, angle: Array) -> Array:
    """P(u > a, v > b) for standard normals of correlation cos(angle), by Sheppard's integral."""
    span = jnp.pi / 2 - angle
    t = angle + span * ((_NODES + 1) / 2).astype(angle.dtype)
    density = jnp.exp(-((a - b * jnp.cos(t)) ** 2 / jnp.sin(t) ** 2 + b**2) / 2)
    return ndtr(-a) * ndtr(-b) + span * (density @ _NODE_WEIGHTS.astype(t.dtype)) / (4 * jnp.pi)
