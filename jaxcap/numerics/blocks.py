"""Online rules a block of patterns at a time, with the same updates in the same order.

An update by one pattern changes the fields of the later ones by a row of overlaps. So within a
block the weights are not needed, and two matrix products per block keep them up to date.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.patterns import Patterns
from jaxcap.core.precision import target

_CPU_BLOCK, _ACCELERATOR_BLOCK = 8, 32
_RUN = 20
_MOST_OVERLAPS = 2048  # patterns; the overlaps of this many take 32 MB


def block_size() -> int:
    """An accelerator pays for each kernel that it launches, and a CPU for each product."""
    return _CPU_BLOCK if target().is_cpu else _ACCELERATOR_BLOCK


def in_blocks(rows: Array) -> Array:
    """The leading axis as (block, row in the block), padded with zeros."""
    size = block_size()
    padding = [(0, -len(rows) % size)] + [(0, 0)] * (rows.ndim - 1)
    return jnp.pad(rows, padding).reshape(-1, size, *rows.shape[1:])


def later_overlaps(blocks: Array) -> Array:
    """In each block, the overlap of each row with the later ones; zero with the others."""
    return jnp.triu(blocks @ blocks.mT, 1)


def in_turn(fields: Array, overlaps: Array, update: Callable[[Array, int | slice], Array]) -> Array:
    """The multiple of each row of a block that is added to the weights when its turn comes.

    Args:
        fields: those of the rows before the block. It may have further axes, for lanes.
        overlaps: from `later_overlaps`.
        update: `update(field, row)` is that multiple. It is elementwise, and `row` may be a slice.
    """
    if target().is_cpu:
        spread = overlaps.reshape(*overlaps.shape, *[1] * (fields.ndim - 1))
        for row in range(len(fields) - 1):
            fields += update(fields[row], row) * spread[row]
        return update(fields, slice(None))
    # Written row by row, the whole chain is elementwise, and fuses into a few kernels.
    updates: list[Array] = []
    for row, field in enumerate(fields):
        for earlier, size in enumerate(updates):
            field += size * overlaps[earlier, row]
        updates.append(update(field, row))
    return jnp.stack(updates)


def all_overlaps(patterns: Patterns) -> Array | None:
    """x xᵀ, for rules that may pick any pattern next; None where it would take too much memory.

    With a threshold each load is centred on its own mean, and would need overlaps of its own.
    """
    fits = not patterns.fit_bias and len(patterns.y) <= _MOST_OVERLAPS
    return patterns.x @ patterns.x.T if fits else None


def follow(
    pick: Callable[[Array, Array], tuple[Array, Array]],
    hints: Array,
    fields: Array,
    y: Array,
    overlaps: Array,
    is_running: Array,
) -> tuple[Array, Array]:
    """One Hebbian update for each hint, on the aligned fields alone.

    `pick(fields, hint)` gives the row, and a count to be noted with it. A CPU takes the loads of a
    `vmap` one by one, which keeps their fields in its cache, and skips those that have ended.
    """

    def updates(hints: Array, fields: Array, y: Array, overlaps: Array) -> tuple[Array, Array]:
        def update(fields: Array, hint: Array) -> tuple[Array, tuple[Array, Array]]:
            row, count = pick(fields, hint)
            return fields + y[row] * overlaps[row] * y, (row, count)

        # An accelerator is spared the launches of counting.
        return lax.scan(update, fields, hints, unroll=not target().is_cpu)[1]

    @jax.custom_batching.sequential_vmap
    def if_running(is_running: Array, *arguments: Array) -> tuple[Array, Array]:
        nothing = jnp.zeros(len(hints), jnp.int32)
        return lax.cond(is_running, updates, lambda *_: (nothing, nothing), *arguments)

    if not target().is_cpu:
        return updates(hints, fields, y, overlaps)
    return if_running(is_running, hints, fields, y, overlaps)


def in_runs(fields: Array) -> Array:
    """As (run, field in the run), filled up with +∞. XLA vectorises no long sum or minimum."""
    return jnp.pad(fields, (0, -len(fields) % _RUN), constant_values=jnp.inf).reshape(-1, _RUN)


def times_chosen(patterns: Patterns, rows: Array, count: Array) -> Array:
    """How often each pattern is among the first `count` of these rows."""
    is_counted = jnp.arange(len(rows)) < count
    return jnp.zeros_like(patterns.y).at[rows].add(is_counted.astype(patterns.y.dtype))
