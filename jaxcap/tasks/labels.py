"""How a teacher's field becomes a training label."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxcap.core.checks import positive, probability
from jaxcap.core.random import coin
from jaxcap.core.steps import decisive
from jaxcap.core.types import Scalar, is_traced, pytree


@pytree
class LabelNoise:
    """The sign of the field, flipped at a fixed rate or more often near the boundary."""

    noise: Scalar
    sharpness: Scalar | None

    @classmethod
    def checked(cls, noise: Scalar, sharpness: Scalar | None) -> "LabelNoise":
        noise = probability("noise", noise)
        if sharpness is None:
            return cls(noise, None)
        if is_traced(noise) or noise != 0:
            raise ValueError(
                "noise and sharpness are two models of label noise, flips at a fixed rate and "
                "logistic labels; give only one"
            )
        return cls(noise, positive("sharpness", sharpness))

    def options(self) -> dict[str, Any]:
        logistic = {} if self.sharpness is None else {"sharpness": self.sharpness}
        return {"noise": self.noise, **logistic}

    def draw(self, key: Array, fields: Array, spread: Scalar) -> Array:
        """±1 for each of the teacher's `fields`, whose standard deviation is `spread`."""
        flip, fields = self.noise, decisive("the teacher's field", fields)
        if self.sharpness is not None:
            flip = jax.nn.sigmoid(-jnp.float32(self.sharpness) * jnp.abs(fields) / spread)
        return jnp.where(
            (fields > 0) ^ coin(key, fields.shape, decisive("the label noise", flip)), 1, -1
        )
