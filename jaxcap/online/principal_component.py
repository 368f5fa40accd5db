"""Oja's rule, which finds the principal component of a spiked covariance."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxcap.core.checks import non_negative
from jaxcap.core.types import Scalar, is_traced, pytree
from jaxcap.online.model import Example, Model, Rates
from jaxcap.online.overlaps import Overlaps


def oja(spike: Scalar = 2.0) -> Model:
    """Oja's rule, F = rate · h, with the student rescaled to Q = 1 after each example.

    The inputs have the covariance 1 + `spike` BBᵀ/N, and the error is 1 − R². The student finds B
    only if the rate is below twice the spike. This is the online form of `networks.sanger`.

    Args:
        spike: the inputs' extra variance along B.

    Returns:
        A model for `predict` and `simulate`.

    >>> found = jaxcap.online.predict(jaxcap.online.oja(spike=1), [100], rate=0.5)
    >>> found.error.round(4)
    array([0.4])

    References:
        Oja, J. Math. Biol. 15, 267 (1982). Biehl and Schlösser, J. Phys. A 31, L97 (1998).
    """
    return Oja(non_negative("spike", spike))


@pytree
class Oja(Model):
    spike: Scalar

    def _settings(self) -> dict[str, Any]:
        return {"name": "oja", "spike": self.spike}

    def _check(self, start: Overlaps) -> None:
        if not is_traced(start.Q, start.T) and abs(start.Q - 1) + abs(start.T - 1) > 1e-6:
            raise ValueError("Oja's rule keeps Q = 1, and its teacher has T = 1")

    def _usual_start(self) -> Overlaps:
        return Overlaps(1.0, 1000**-0.5)

    def _trap(self, start: Overlaps) -> str | None:
        return None if start.R else "R is zero, and the student cannot tell B from −B"

    def _spike(self) -> Scalar:
        return self.spike

    def _variables(self, start: Overlaps) -> Array:
        return start.R[0, 0]

    def _drift(self, rho: Array, start: Overlaps, rates: Rates) -> Array:
        rate = rates.rate
        return rate * rho * (self.spike - rate / 2 - self.spike * (1 + rate / 2) * rho**2)

    def _observed(self, rho: Array, start: Overlaps) -> tuple[Array, Overlaps]:
        return 1 - rho**2, start._replace(R=rho.reshape(1, 1))

    def _learn(self, example: Example) -> tuple[Array, Array]:
        return example.students, jnp.zeros_like(example.v)
