"""The three answers to "can this set be stored?"."""

import jax.numpy as jnp
from jax import Array

NO, YES, UNDECIDED = 0, 1, -1
NAMES = {YES: "separable", NO: "not_separable", UNDECIDED: "undecided"}


def verdict(is_proved: Array, is_refuted: Array) -> Array:
    return jnp.where(is_proved, YES, jnp.where(is_refuted, NO, UNDECIDED)).astype(jnp.int8)
