"""Sequential learning (Marchand, Golea and Ruján, 1990): cut off one class's patterns at a time."""

import dataclasses
from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.networks.constructive.units import Trainer, Unit


def grow_sequential(trainer: Trainer, is_positive: np.ndarray) -> Iterator[Unit]:
    positives, negatives = is_positive, ~is_positive
    while True:
        cuts = [
            dataclasses.replace(_largest_cut(trainer, on, off), sign=sign)
            for on, off, sign in ((positives, negatives, 1), (negatives, positives, -1))
        ]
        unit = max(cuts, key=lambda unit: np.sum(unit.fires & (positives | negatives)))
        yield unit
        positives, negatives = positives & ~unit.fires, negatives & ~unit.fires
        if not (positives.any() and negatives.any()):
            return


def _largest_cut(trainer: Trainer, on: np.ndarray, off: np.ndarray) -> Unit:
    """Each retry gives up the worse half of the patterns that the last cut missed."""
    return trainer.purest_by_retraining(on, off, share=1 / 2, switch=False)


def read_sequential(fires: Array, signs: Array, parents: Array, default: Array) -> Array:
    """The first unit that fires decides, as output weights 2⁻ᵏ would, but without underflow."""
    return jnp.where(fires.any(axis=0), signs[fires.argmax(axis=0)], default)
