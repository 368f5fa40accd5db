"""A variant of Target Switch (Campbell and Perez Vicente, 1995): pairs of sure units.

Each unit of a pair fires for one class only. Unlike the published algorithm, it switches many
targets at a time, and tries a rule's direction both ways round.
"""

import dataclasses
from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.networks.constructive.units import Trainer, Unit


def grow_target_switch(trainer: Trainer, is_positive: np.ndarray) -> Iterator[Unit]:
    positives, negatives = is_positive, ~is_positive
    while True:
        plus = _sure_unit(trainer, positives, negatives)
        minus = _sure_unit(trainer, negatives, positives)
        yield from (plus, dataclasses.replace(minus, sign=-1))
        positives, negatives = positives & ~plus.fires, negatives & ~minus.fires
        if not (positives.any() and negatives.any()):
            return


def _sure_unit(trainer: Trainer, on: np.ndarray, off: np.ndarray) -> Unit:
    """Switch the target of the working pattern with the lowest field, and train again.

    Where many are missed, a sixteenth of them switch at once, which bounds the number of fits.
    """
    return trainer.purest_by_retraining(on, off, share=1 / 16, switch=True)


def read_target_switch(fires: Array, signs: Array, parents: Array, default: Array) -> Array:
    """The first pair whose two units do not cancel decides."""
    votes = jnp.pad(fires * signs[:, None], ((0, len(fires) % 2), (0, 0)))
    pairs = votes[::2] + votes[1::2]
    first = jnp.take_along_axis(pairs, (pairs != 0).argmax(axis=0)[None], axis=0)[0]
    return jnp.where(first != 0, first, default)
