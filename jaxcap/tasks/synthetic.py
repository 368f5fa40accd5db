"""Random inputs with random labels, or with a random teacher's labels or real targets."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtr
from jax.typing import DTypeLike

from jaxcap.core.checks import choice, finite_vector, non_negative
from jaxcap.core.fit import ON_INTERVALS, Fit
from jaxcap.core.norms import norm, unit_length
from jaxcap.core.precision import tolerance
from jaxcap.core.random import normal, signs
from jaxcap.core.steps import decisive
from jaxcap.core.task import TEST_ROWS, DataModel, Draw, Sample, Task, held_out, refuse_even
from jaxcap.core.types import ArrayLike, Scalar, pytree, static
from jaxcap.tasks.inputs import (
    Inputs,
    LabelNoise,
    biased_signs,
    both_above,
    signed_mean,
    standardised,
)

_TEACHER_WEIGHTS = {"gaussian": normal, "binary": signs}
# On so few ±1 inputs the fields are far from Gaussian, and every pattern can be tried.
_FEW_INPUTS = 16
_TIE = 1e-6  # iterative rules leave a field that should be zero up to this fraction of the largest


def random(
    *,
    inputs: str | None = None,
    input_mean: Scalar | None = None,
    label_mean: Scalar = 0.0,
    covariance: ArrayLike | None = None,
) -> Task:
    """Random inputs with independent random labels: the storage problem.

    Args:
        inputs: "binary" (±1, the default), "gaussian" (unit variance) or "sparse" (0/1).
        input_mean: the mean of every input; by default 0, or 0.1 for sparse inputs.
        label_mean: the mean of the ±1 labels. Gardner's biased patterns set both means to m.
        covariance: an (N, N) matrix or its diagonal. It makes the inputs Gaussian.

    Returns:
        A task for `sweep`, `capacity_curve` and the functions in `theory`.

    >>> task = jaxcap.tasks.random(input_mean=0.6, label_mean=0.6)
    >>> x, y, _ = task.sample(jax.random.key(0), n=100, p=500)
    >>> x.shape, round(float(x.mean()), 1)
    ((500, 100), 0.6)

    References:
        Gardner, J. Phys. A 21, 257 (1988).
    """
    return RandomLabels(
        Inputs.checked(inputs, input_mean, covariance), signed_mean("label_mean", label_mean)
    )


def teacher(
    *,
    inputs: str | None = None,
    input_mean: Scalar | None = None,
    noise: Scalar = 0.0,
    covariance: ArrayLike | None = None,
    sharpness: Scalar | None = None,
    weights: str = "gaussian",
) -> Task:
    """Random inputs labelled by a perceptron with random weights and no bias.

    A sweep's `generalization_error` is the probability of disagreeing with the noiseless teacher.
    It is computed for Gaussian fields, and for uncorrelated inputs of mean zero it is arccos(R)/π,
    where R is the cosine of the angle between student and teacher. For sparse or biased ±1 inputs
    it is counted on 2000 fresh patterns. For up to 16 unbiased ±1 inputs it is counted on all the
    patterns that there are.

    Args:
        inputs: as in `random`.
        input_mean: as in `random`.
        noise: the probability that a training label is flipped.
        covariance: as in `random`.
        sharpness: gives logistic labels instead: +1 with the probability 1/(1 + exp(−sharpness ·
            s)), where s is the teacher's field divided by its standard deviation.
        weights: the teacher's weights, "gaussian" or "binary" (±1). On ±1 inputs a ±1 teacher needs
            an odd N, by default 101, so that no field is zero.

    Returns:
        A task for `sweep`, `capacity_curve` and the functions in `theory`.

    >>> x, y, weights = jaxcap.tasks.teacher().sample(jax.random.key(0), n=20, p=50)
    >>> bool(jnp.all(jnp.sign(x @ weights) == y))
    True

    References:
        Gardner and Derrida, J. Phys. A 22, 1983 (1989).
    """
    choice("kind of weights", weights, _TEACHER_WEIGHTS)
    labels = LabelNoise.checked(noise, sharpness)
    checked = Inputs.checked(inputs, input_mean, covariance)
    return Teacher(checked, labels, weights, checked.is_skewed())


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Synthetic(Task):
    inputs: Inputs

    def _has_integer_fields(self) -> bool:
        return self.inputs.kind == "binary"

    def _own_n(self) -> int | None:
        return None if self.inputs.root is None else len(self.inputs.root)

    def _check_size(self, n: int, p: int) -> None:
        if self._own_n() not in (None, n):
            raise ValueError(f"n is {n}, but the covariance is for {self._own_n()} inputs")


@pytree
class RandomLabels(_Synthetic):
    label_mean: Scalar

    def _draw(self, key: Array, n: int, p: int, dtype: DTypeLike) -> Draw:
        input_key, label_key = jax.random.split(key)
        label_mean = decisive("label_mean", self.label_mean)
        x, y = self.inputs.draw(input_key, n, p), biased_signs(label_key, (p,), label_mean)
        return Draw(Sample(x.astype(dtype), y.astype(dtype)))

    def _options(self) -> dict[str, Any]:
        return {**self.inputs.options(), "label_mean": self.label_mean}

    def _maker(self) -> Callable[..., Task]:
        return random

    def _model(self) -> DataModel:
        return DataModel("random", **self._options())


@pytree
class Teacher(_Synthetic):
    labels: LabelNoise
    weights: str = static()
    holds_out: bool = static()

    def _draw(self, key: Array, n: int, p: int, dtype: DTypeLike) -> Draw:
        input_key, noise_key, teacher_key, test_key = jax.random.split(key, 4)
        x = self.inputs.draw(input_key, n, p)
        weights = _TEACHER_WEIGHTS[self.weights](teacher_key, (n,), jnp.float32)
        y = self.labels.draw(noise_key, x @ weights, norm(self.inputs.fluctuations(weights)))
        sample = Sample(x.astype(dtype), y.astype(dtype), true := weights.astype(dtype))
        if self.holds_out:
            fresh = self.inputs.draw(test_key, n, TEST_ROWS)
            return Draw(sample, held_out(fresh.astype(dtype), fresh @ weights))
        if self._counts_errors(n):
            return Draw(sample, lambda fit, _: _error_on_all_inputs(fit, true))
        return Draw(sample, lambda fit, _: self._disagreement(fit, true))

    def _counts_errors(self, n: int) -> bool:
        return self.holds_out or (self.inputs.kind == "binary" and n <= _FEW_INPUTS)

    def _revision(self, n: int) -> int:
        return 1 + self._counts_errors(n)

    def _usual_n(self) -> int:
        return 100 + self._can_tie()

    def _can_tie(self) -> bool:
        return self.weights == "binary" and self._has_integer_fields()

    def _check_size(self, n: int, p: int) -> None:
        super()._check_size(n, p)
        if self.weights == "binary" and self.inputs.kind == "sparse":
            raise ValueError(
                "a ±1 teacher's field on 0/1 inputs is often zero, which gives no label; use "
                'weights="gaussian", or ±1 inputs with an input_mean'
            )
        if self._can_tie():
            refuse_even(n)

    def _disagreement(self, fit: Fit, teacher: Array) -> Array:
        """The probability that the two answers differ, for jointly Gaussian fields."""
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
            level = standardised(edge - fit.bias - mean * fit.weights.sum(), norm(own))
            return ndtr(-level) - 2 * both_above(level, true_level, angle)

        low, high = ON_INTERVALS[fit.unit]
        return teacher_on + excess_above(low) - (0 if high == math.inf else excess_above(high))

    def _options(self) -> dict[str, Any]:
        weights = {} if self.weights == "gaussian" else {"weights": self.weights}
        return {**self.inputs.options(), **self.labels.options(), **weights}

    def _maker(self) -> Callable[..., Task]:
        return teacher

    def _model(self) -> DataModel:
        return DataModel("teacher", **self._options())


def _error_on_all_inputs(fit: Fit, teacher: Array) -> Array:
    """A field on the boundary counts half, so that rounding does not decide."""
    n, dtype = len(teacher), teacher.dtype
    x = 2 * (jnp.arange(2**n)[:, None] >> jnp.arange(n) & 1).astype(dtype) - 1
    aligned = fit.activation(x) * jnp.sign(x @ teacher)
    is_clear = jnp.abs(aligned) > max(_TIE, tolerance(x)) * jnp.abs(fit.weights).sum()
    return jnp.mean(1 - is_clear * jnp.sign(aligned)) / 2


def linear(
    noise: Scalar = 0.0, covariance: ArrayLike | None = None, teacher: ArrayLike | None = None
) -> Task:
    """A regression task: y = teacher·x + `noise` z, with Gaussian inputs x and standard normal z.

    A sweep's `test_mse` is the exact mean squared error on fresh rows, with their noise.

    Args:
        noise: the standard deviation of the noise on the targets.
        covariance: the covariance of the inputs, as an (N, N) matrix or as its diagonal; by default
            the identity.
        teacher: N weights. By default each trial draws a random direction, and scales it so that
            teacher·x has variance 1.

    Returns:
        A task for `sweep` and `make_sweep`, with `rules.least_squares` or a rule of your own.

    >>> x, y, teacher = jaxcap.tasks.linear().sample(jax.random.key(0), n=20, p=50)
    >>> bool(jnp.allclose(x @ teacher, y, atol=1e-5))
    True
    """
    inputs = Inputs.checked("gaussian", 0.0, covariance)
    if inputs.root is not None and not inputs.root.any():
        raise ValueError("covariance is zero, so the inputs carry no signal")
    weights = None if teacher is None else finite_vector("teacher", teacher).astype(float)
    if weights is not None and inputs.root is not None and len(weights) != len(inputs.root):
        raise ValueError(
            f"teacher has {len(weights)} weights, but covariance is for {len(inputs.root)} inputs"
        )
    return Linear(inputs, non_negative("noise", noise), weights)


@pytree
class Linear(Task):
    inputs: Inputs
    noise: Scalar
    teacher: Any

    def _draw(self, key: Array, n: int, p: int, dtype: DTypeLike) -> Draw:
        input_key, noise_key, teacher_key = jax.random.split(key, 3)
        x, noise = self.inputs.draw(input_key, n, p).astype(dtype), jnp.asarray(self.noise, dtype)
        if self.teacher is None:
            teacher = normal(teacher_key, (n,), dtype)
            teacher /= norm(self.inputs.fluctuations(teacher))
        else:
            teacher = jnp.asarray(self.teacher, dtype)

        def fresh_error(fit: Fit, _: Array) -> Array:
            gap = self.inputs.fluctuations(fit.weights - teacher)
            return gap @ gap + fit.bias**2 + noise**2

        y = x @ teacher + noise * normal(noise_key, (p,), dtype)
        return Draw(Sample(x, y, teacher), fresh_error, is_real=True)

    def _has_real_targets(self) -> bool:
        return True

    def _own_n(self) -> int | None:
        sized = self.inputs.root if self.teacher is None else self.teacher
        return None if sized is None else len(sized)

    def _check_size(self, n: int, p: int) -> None:
        if self._own_n() not in (None, n):
            raise ValueError(f"n is {n}, but this task is for {self._own_n()} inputs")

    def _options(self) -> dict[str, Any]:
        given = {"noise": self.noise, "covariance": self.inputs.covariance, "teacher": self.teacher}
        return {name: value for name, value in given.items() if value is not None}

    def _maker(self) -> Callable[..., Task]:
        return linear

    def _model(self) -> DataModel:
        return DataModel("linear", **self._options())
