"""The loads of a nested set, as data: the set at load P is the first P rows.

Only their shapes are compiled in. With `is_rounded` those are rounded up, and the spare places
repeat the last load, so that editing the loads seldom compiles.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcap.core.types import PyTree, pytree, static
from jaxcap.numerics.iterate import scan_first

_USUAL = 16


@pytree
class Loads:
    rows: Any  # rising
    count: Any  # how many are not spare; None if all
    most_rows: int = static()
    split: "Split | None" = None

    @classmethod
    def of(
        cls, rows: Sequence[int] | np.ndarray, most_rows: int, is_rounded: bool = False
    ) -> "Loads":
        count = np.array(len(rows), np.int32) if is_rounded else None
        room = _room(len(rows), is_rounded)
        # Side by side, a few more loads cost little, and most sweeps have from 5 to 16.
        room = max(room, _USUAL) if is_rounded and room > 4 else room
        return cls(_filled(np.asarray(rows), room), count, most_rows)

    def split_at(self, n: int, fit_bias: bool) -> "Loads":
        """With the `split` that least squares needs. A threshold uses up one row."""
        is_rounded = self.count is not None
        sizes = np.unique(self.rows) - fit_bias
        low, high = sizes[sizes <= n], sizes[sizes > n]
        below = beyond = None
        if len(low):
            most = round_up(low[-1], (n + 1) // 2) if is_rounded else low[-1]
            below = Loads.of(low, int(np.clip(most, 1, min(n, self.most_rows))), is_rounded)
        if len(high):
            bottom = (high[0] + fit_bias) // n * n - fit_bias if is_rounded else high[0]
            beyond = Blocks.of(high, n, int(bottom), self.most_rows - fit_bias, is_rounded)
        order = np.searchsorted(sizes, self.rows - fit_bias)
        spare = 0 if below is None else len(below.rows) - len(low)
        order = np.where(order < len(low), order, order + spare).astype(np.int32)
        return dataclasses.replace(self, split=Split(below, beyond, order))

    def map(self, function: Callable[[Array], PyTree], vectorize: bool = False) -> PyTree:
        """`function(rows)` for each load. One by one, the spare places cost nothing."""
        if vectorize:
            return jax.vmap(function)(self.rows)
        return self.scan(lambda _, rows: (None, function(rows)), None)

    def scan(self, step: Callable[[Any, Array], tuple[Any, PyTree]], start: Any) -> PyTree:
        """The results of `lax.scan` over the loads, with no work for the spare places."""
        if self.count is None:
            return lax.scan(step, start, self.rows)[1]
        places = jnp.minimum(jnp.arange(len(self.rows)), self.count - 1)
        results = scan_first(step, start, self.rows, self.count)
        return jax.tree.map(lambda stack: stack[places], results)


@pytree
class Blocks:
    """The rows from `top` down to `bottom` in blocks, with each load seated in its block.

    One product then serves all the loads of a block.
    """

    rows: Any
    block: Any  # of each load
    seat: Any
    table: Any  # the load in each block and seat
    bottom: int = static()
    top: int = static()
    depth: int = static()  # the rows in a block

    @classmethod
    def of(cls, rows: np.ndarray, n: int, bottom: int, top: int, is_rounded: bool) -> "Blocks":
        blocks = max(1, -((bottom - top) // n))
        depth = max(1, -((bottom - top) // blocks))
        block = np.minimum((top - rows) // depth, blocks - 1)
        seat = np.arange(len(rows)) - np.searchsorted(-block, -block)
        seats = int(seat.max()) + 1
        table = np.zeros(
            (blocks, round_up(seats, 4) if is_rounded and seats > 2 else seats), np.int32
        )
        table[block, seat] = np.arange(len(rows))
        rows, block, seat = (
            _filled(each, _room(len(rows), is_rounded)) for each in (rows, block, seat)
        )
        return cls(rows, block, seat, table, bottom, top, depth)


class Split(NamedTuple):
    """The loads up to saturation, and those beyond it."""

    below: Loads | None
    beyond: Blocks | None
    order: Any  # of each load among those two, end to end


def round_up(number: int, step: int) -> int:
    return int(number + -number % step)


def _room(count: int, is_rounded: bool) -> int:
    """1, 2, 4, and then multiples of 8."""
    if not is_rounded:
        return count
    return round_up(count, 8) if count > 4 else 1 << (count - 1).bit_length()


def _filled(values: np.ndarray, room: int) -> np.ndarray:
    return np.pad(values, (0, room - len(values)), "edge").astype(np.int32)
