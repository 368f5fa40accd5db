"""A search through all 2^N weight vectors, 64 to a machine word.

Split w into a left and a right half. Given the left half, the right halves that store a row are
those from some rank onwards, so a table can hold each such set as bits. The sets of successive rows
are intersected, which gives the count at every nested load on the way. Only integers are compared.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcap.capacity.binary.fields import Ranks, ranks, signs_of
from jaxcap.compiling.programs import call
from jaxcap.core.precision import exactly
from jaxcap.numerics.iterate import iterate

MOST_INPUTS = 31  # the ranks of 2^15 right halves fit in 16 bits
_MOST_RANKS = 2**28  # rows × left halves: under 1 GB
_BATCH = 16  # rows per compiled call, so that one program serves any number of rows
_BLOCK = 1024  # right halves per table
_TILE = 512  # left halves that are sieved together, and dropped once none of them is left


class Batch(NamedTuple):
    """What some rows demand of one block of right halves."""

    needed: Array  # (row, left half): the least rank that stores the row
    too_low: Array  # (row, rank): how many of the block lie below that rank
    survivors: Array  # (row, how many are too low, word): the others, as bits


class Tile(NamedTuple):
    alive: Array  # (left half, word): the candidates that store every row so far
    remaining: Array
    counts: Array  # after each row of the batch
    row: Array


def count(rows: np.ndarray, level: float) -> np.ndarray:
    """How many weight vectors store the first 1, 2, … P rows."""
    return np.sum([counts for counts, _ in _blocks(rows, level)], axis=0)


def longest_stored(rows: np.ndarray, level: float) -> tuple[int, np.ndarray | None]:
    """How many leading rows can be stored and, if all can, weights that do so."""
    longest = 0
    for counts, witness in _blocks(rows, level):
        if witness is not None:
            return len(rows), witness
        longest = max(longest, int(np.count_nonzero(counts)))
    return longest, None


def check_rows(p: int, n: int) -> None:
    if p > (most := _MOST_RANKS >> (n + 1) // 2):
        raise ValueError(f"a search over {n} weights of ±1 takes at most {most:,} rows, not {p:,}")


def _blocks(rows: np.ndarray, level: float) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    """For each block of right halves: its counts at every load, and one solution if it has any."""
    p, n = rows.shape
    n_left, n_right = (n + 1) // 2, n // 2
    single = _single_bits(min(2**n_right, _BLOCK))

    @functools.cache
    def ranked(first: int) -> Ranks:
        # Rows are ranked only when some candidate reaches them. A repeated row removes nothing.
        found = [ranks(row, level, n_left) for row in rows[first : first + _BATCH]]
        found += found[-1:] * (_BATCH - len(found))
        return Ranks(*map(np.stack, zip(*found, strict=True)))

    for start in range(0, 2**n_right, len(single)):
        counts = np.zeros(p + _BATCH, np.int64)
        alive = np.tile(np.bitwise_or.reduce(single), (2**n_left, 1))
        for first in range(0, p, _BATCH):
            with exactly():
                sieved = call(_sieve, alive, _batch(ranked(first), start, single))
                alive, counts[first : first + _BATCH] = map(np.asarray, sieved)
            if not counts[first + _BATCH - 1]:
                yield counts[:p], None
                break
        else:
            left = int(alive.any(axis=1).argmax())
            right = start + int((single & alive[left]).any(axis=1).argmax())
            yield counts[:p], np.concatenate([signs_of(left, n_left), signs_of(right, n_right)])


def _single_bits(size: int) -> np.ndarray:
    """Each member of a block alone, as a set of bits: shape (member, word)."""
    members = np.arange(size, dtype=np.uint64)
    single = np.zeros((size, -(-size // 64)), np.uint64)
    single[members, members // 64] = 1 << members % 64
    return single


def _batch(ranked: Ranks, start: int, single: np.ndarray) -> Batch:
    size, words = single.shape
    rank = ranked.rank[:, start : start + size].astype(np.int32)
    order = np.argsort(rank, axis=1)
    survivors = np.zeros((_BATCH, size + 1, words), np.uint64)
    survivors[:, :size] = np.bitwise_or.accumulate(single[order[:, ::-1]], axis=1)[:, ::-1]
    gaps = np.diff(np.take_along_axis(rank, order, 1), prepend=-1, append=ranked.rank.shape[1])
    too_low = np.stack([np.repeat(np.arange(size + 1, dtype=np.int16), gap) for gap in gaps])
    return Batch(*jax.device_put((ranked.needed, too_low, survivors)))


def _sieve(alive: Array, batch: Batch) -> tuple[Array, Array]:
    """The candidates that also store the batch, and their number after each of its rows."""
    lefts, words = alive.shape
    size = min(lefts, _TILE)

    def members(alive: Array) -> Array:
        return lax.population_count(alive).sum().astype(int)

    def sieve_tile(given: tuple[Array, Array]) -> tuple[Array, Array]:
        alive, start = given

        def step(tile: Tile) -> Tile:
            needed = lax.dynamic_slice(batch.needed, (tile.row, start), (1, size))[0]
            too_low = batch.too_low[tile.row, needed]
            alive = tile.alive & batch.survivors[tile.row, too_low]
            remaining = members(alive)
            return Tile(alive, remaining, tile.counts.at[tile.row].set(remaining), tile.row + 1)

        tile = Tile(alive, members(alive), jnp.zeros(_BATCH, int), jnp.zeros((), int))
        tile, _ = iterate(step, tile, lambda tile: tile.remaining == 0, _BATCH)
        return tile.alive, tile.counts

    alive, counts = lax.map(
        sieve_tile, (alive.reshape(-1, size, words), jnp.arange(0, lefts, size))
    )
    return alive.reshape(lefts, words), counts.sum(axis=0)
