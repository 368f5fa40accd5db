"""Perceptron Cascade (Burgess, 1994): each unit sees all earlier ones, and corrects the output."""

import dataclasses
from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.networks.constructive import sequential
from jaxcap.networks.constructive.units import Trainer, Unit


def grow_cascade(trainer: Trainer, is_positive: np.ndarray) -> Iterator[Unit]:
    unit = trainer.fewest_errors(is_positive, ~is_positive)
    yield unit
    output = unit.fires
    while (is_wrong := output != is_positive).any():
        trainer.show(unit)
        turns_on = bool(np.sum(is_wrong & is_positive) >= np.sum(is_wrong & ~is_positive))
        # Only patterns with the other answer can change.
        unit = trainer.fewest_errors(
            is_wrong & (output != turns_on), ~is_wrong & (output != turns_on)
        )
        yield dataclasses.replace(unit, sign=1 if turns_on else -1)
        output = np.where(unit.fires, turns_on, output)


def read_cascade(fires: Array, signs: Array, parents: Array, default: Array) -> Array:
    """The last unit that fires decides."""
    return sequential.read_sequential(fires[::-1], signs[::-1], parents, -jnp.ones_like(default))
