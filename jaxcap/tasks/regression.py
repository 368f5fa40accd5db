"""Gaussian inputs with the real targets of a linear teacher."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxcap.core.checks import finite_vector, non_negative
from jaxcap.core.fit import Fit
from jaxcap.core.norms import norm
from jaxcap.core.random import normal
from jaxcap.core.task import DataModel, Draw, Sample, Task
from jaxcap.core.types import ArrayLike, Scalar, pytree
from jaxcap.tasks.inputs import Inputs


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
