"""The searches over ±1 weights: exhaustive, and by integer programming."""

import functools
import math
import time
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array, lax

from jaxcap.capacity.proofs import NO, UNDECIDED, YES
from jaxcap.capacity.trials import Answer, bisect
from jaxcap.compiling.programs import awaited, call
from jaxcap.core.precision import exactly
from jaxcap.numerics.iterate import iterate

# Comparing the field of ±1 weights with a level, so that rounding never decides.
#
# Throughout this package a row is y·x, and weights store it when row·w > level, strictly.

_EPS = np.finfo(float).eps


def level_for(kappa: float, n: int) -> float:
    """The level of stability κ. It is set a little low, so that a field of 3 reaches κ = 3/√N."""
    level = (kappa - 1e-12 * abs(kappa)) * math.sqrt(n)
    return float(np.nan_to_num(level))


def as_integers(row: np.ndarray, level: float) -> tuple[list[int], int]:
    """The least integers for which row·w > level is the same as whole·w > whole_level."""
    entries = [Fraction(entry) for entry in row.tolist()]
    denominator = max(entry.denominator for entry in entries)  # all are powers of two
    unit = Fraction(math.gcd(*(int(entry * denominator) for entry in entries)) or 1, denominator)
    whole = [int(entry / unit) for entry in entries]
    reach = sum(map(abs, whole))
    return whole, min(max(math.floor(Fraction(level) / unit), -reach - 1), reach)


def exact_fields(rows: np.ndarray, weights: np.ndarray) -> list[Fraction]:
    return [sum(map(Fraction, terms), Fraction()) for terms in (rows * weights).tolist()]


def stored_rows(rows: np.ndarray, weights: np.ndarray, level: float) -> np.ndarray:
    """Which rows the weights store."""
    return np.array([field > level for field in exact_fields(rows, weights)])


def signs_of(number: int, n: int) -> np.ndarray:
    """The weights that `all_fields` lists at position `number`: bit i is set where wᵢ = +1."""
    return 2.0 * (number >> np.arange(n) & 1) - 1


def all_fields(row: np.ndarray) -> np.ndarray:
    """The fields of all the weight vectors."""
    fields = np.zeros(1, row.dtype)
    for entry in row:
        fields = np.concatenate([fields - entry, fields + entry])
    return fields


class Ranks(NamedTuple):
    """With w = (left, right), a row is stored just when `rank[right] >= needed[left]`."""

    rank: np.ndarray
    needed: np.ndarray


def ranks(row: np.ndarray, level: float, n_left: int) -> Ranks:
    """By floats where no field comes within rounding of the level, and by integers otherwise."""
    exponent = -np.frexp(max(np.abs(row).max(), abs(level)))[1]
    scaled, scaled_level = np.ldexp(row, exponent), np.ldexp(level, exponent)
    rounding = (len(row) + 2) * _EPS * (np.abs(scaled).sum() + abs(scaled_level))
    found, supplied, wanted = _compare(scaled, scaled_level, n_left)
    padded = np.concatenate([[-np.inf], supplied, [np.inf]])
    below, above = padded[:-1][found.needed], padded[1:][found.needed]
    if np.all((wanted - below > rounding) & (above - wanted > rounding)):
        return found
    whole, whole_level = as_integers(row, level)
    fits_int64 = sum(map(abs, whole)) < 2**61
    return _compare(np.array(whole, np.int64 if fits_int64 else object), whole_level, n_left)[0]


def _compare(row: np.ndarray, level: float, n_left: int) -> tuple[Ranks, np.ndarray, np.ndarray]:
    """The ranks, the right halves' fields in order, and what each left half needs them to pass."""
    wanted, supplied = level - all_fields(row[:n_left]), all_fields(row[n_left:])
    order = np.argsort(supplied)
    rank, supplied = np.empty(len(order), np.uint16), supplied[order]
    rank[order] = np.arange(len(order))
    needed = np.searchsorted(supplied, wanted, side="right").astype(np.uint16)
    return Ranks(rank, needed), supplied, wanted


# A search through all 2^N weight vectors, 64 to a machine word.
#
# Split w into a left and a right half. Given the left half, the right halves that store a row are
# those from some rank onwards, so a table can hold each such set as bits. The sets of successive
# rows are intersected, which gives the count at every nested load on the way. Only integers are
# compared.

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


# Verdicts from SciPy's `milp`, for more weights than can be listed.
#
# A solution is rechecked in exact arithmetic. Infeasibility is shown by HiGHS's branch and bound,
# in floating point, which is given constraints that are no stricter than the true ones.

_MAX_NODES = 1_000_000
_LARGEST_WHOLE = 10_000  # a step of 1 in such a row is far above HiGHS's tolerances
_SLACK = 1e-6  # of a row's largest entry: more than its rounding and the entries that HiGHS drops
_MOST_CUTS = 50
_AT_A_LIMIT, _INFEASIBLE = 1, 2
_DEAF_SECONDS = 1.0


def solve(rows: np.ndarray, level: float, max_nodes: int | None) -> tuple[int, np.ndarray | None]:
    """The verdict, and weights if there are any. The unknowns are z = (w + 1)/2, each 0 or 1."""
    n = rows.shape[1]
    constraints = [_constraint(row, level) for row in rows]
    for _ in range(_MOST_CUTS):
        matrix, least = map(np.array, zip(*constraints, strict=True))
        result = _interruptible_milp(
            np.zeros(n),
            integrality=np.ones(n),
            bounds=scipy.optimize.Bounds(0, 1),
            constraints=scipy.optimize.LinearConstraint(matrix, lb=least),
            options={"node_limit": _MAX_NODES if max_nodes is None else max_nodes},
        )
        if result.x is None:
            return NO if result.status == _INFEASIBLE else UNDECIDED, None
        weights = np.where(result.x > 0.5, 1.0, -1.0)
        is_stored = stored_rows(rows, weights, level)
        if is_stored.all():
            return YES, weights
        constraints += [_cut(row, weights) for row in rows[~is_stored]]
    return UNDECIDED, None


def critical_sizes(rows: np.ndarray, level: float, max_nodes: int | None) -> tuple[int, int]:
    """The most leading rows shown to be storable, and the fewest shown not to be."""

    def decide(size: int, _: None) -> Answer:
        verdict, weights = solve(rows[:size], level, max_nodes)
        if weights is None:
            return Answer(verdict, size)
        # They may store some later rows too.
        return Answer(YES, np.cumprod(stored_rows(rows, weights, level)).sum())

    stored, failed = bisect(np, decide, len(rows)).tolist()
    return stored, failed


def _interruptible_milp(cost: np.ndarray, options: dict[str, Any], **problem: Any) -> Any:
    """HiGHS does not hear Ctrl-C, so a long search starts again in a process that can be killed."""
    began = time.monotonic()
    result = scipy.optimize.milp(cost, options=options | {"time_limit": _DEAF_SECONDS}, **problem)
    if result.status != _AT_A_LIMIT or time.monotonic() - began < _DEAF_SECONDS:
        return result
    import loky  # slow to import

    worker = loky.ProcessPoolExecutor(1)
    try:
        return awaited(worker.submit(scipy.optimize.milp, cost, options=options, **problem))
    finally:
        worker.shutdown(kill_workers=True)


def _constraint(row: np.ndarray, level: float) -> tuple[np.ndarray, float]:
    """row·w > level as coefficients·z ≥ least: exact for small integers, else a bit looser."""
    whole, whole_level = as_integers(row, level)
    largest = max(map(abs, whole))
    least = (whole_level + sum(whole)) // 2 + 1
    if largest <= _LARGEST_WHOLE:
        return np.array(whole, float), least
    return np.array([entry / largest for entry in whole]), least / largest - _SLACK


def _cut(row: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, float]:
    """Weights that miss a row must change at least one of those that work against it."""
    against = np.where(row * weights < 0, weights, 0)
    return -against, 1 - float(np.sum(against > 0))
