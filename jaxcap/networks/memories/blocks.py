"""Updating nodes one by one, a block at a time, so that the work is matrix products.

One product gives a block's fields before any of its nodes has moved. Each node's change is then
passed on to the later ones, until nothing is new. That is exactly the trajectory of a plain loop.
"""

import jax.numpy as jnp
from jax import Array

from jaxcap.networks.memories.base import respond
from jaxcap.numerics.iterate import iterate

_SIZE = 64


def in_blocks(order: Array) -> Array:
    """The last block's spare places name a node that does not exist."""
    n, size = len(order), min(_SIZE, len(order))
    return jnp.pad(order, (0, -n % size), constant_values=n).reshape(-1, size)


def rows_at(array: Array, nodes: Array) -> Array:
    """Zeros for a node that does not exist."""
    return jnp.take(array, nodes, axis=0, fill_value=0)


def settled(drive: Array, earlier: Array, old: Array, tie: Array | float = 0.0) -> Array:
    """A block's new states. `earlier` couples each node to those before it in the block."""

    def passed_on(guesses: tuple[Array, Array]) -> tuple[Array, Array]:
        return guesses[1], respond(drive + earlier @ (guesses[1] - old), old, tie)

    first = old, respond(drive, old, tie)
    return iterate(passed_on, first, lambda pair: jnp.all(pair[0] == pair[1]), len(old))[0][1]
