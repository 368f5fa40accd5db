"""Upstart (Frean, 1990): a tree in which daughters correct their parent's two kinds of error."""

import collections
import dataclasses
import itertools
from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcap.networks.constructive.units import Trainer, Unit


def grow_upstart(trainer: Trainer, is_positive: np.ndarray) -> Iterator[Unit]:
    waiting = collections.deque([(is_positive, ~is_positive, -1, 1)])
    for index in itertools.count():
        if not waiting:
            return
        on, off, parent, sign = waiting.popleft()
        unit = trainer.fewest_errors(on, off)
        yield dataclasses.replace(unit, parent=parent, sign=sign)

        # A daughter may do as it likes where its parent rightly gives the same answer.
        wrongly_on, wrongly_off = off & unit.fires, on & ~unit.fires
        if wrongly_on.any():
            waiting.append((wrongly_on, on, index, -1))
        if wrongly_off.any():
            waiting.append((wrongly_off, off, index, 1))


def read_upstart(fires: Array, signs: Array, parents: Array, default: Array) -> Array:
    """From the leaves up, a daughter that fires overrides its parent."""

    def settle(pushes: Array, index: Array) -> tuple[Array, None]:
        is_on = jnp.where(pushes[index] != 0, pushes[index] > 0, fires[index])
        return pushes.at[parents[index]].add(signs[index] * is_on), None

    # The root has the parent −1, so it pushes into the extra row.
    pushes = jnp.zeros((len(fires) + 1, fires.shape[1]), signs.dtype)
    return 2 * lax.scan(settle, pushes, jnp.arange(len(fires)), reverse=True)[0][-1] - 1
