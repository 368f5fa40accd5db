"""Offset (Martinez and Estève, 1992): each unit learns to fire where the one before is wrong."""

from collections.abc import Iterator

import numpy as np
from jax import Array

from jaxcap.networks.constructive.units import Trainer, Unit


def grow_offset(trainer: Trainer, is_positive: np.ndarray) -> Iterator[Unit]:
    targets = is_positive
    while True:
        unit = trainer.fewest_errors(targets, ~targets)
        yield unit
        targets = targets != unit.fires
        if not targets.any():
            return


def read_offset(fires: Array, signs: Array, parents: Array, default: Array) -> Array:
    """The parity of the units that fire."""
    return 2 * (fires.sum(axis=0, dtype=signs.dtype) % 2) - 1
