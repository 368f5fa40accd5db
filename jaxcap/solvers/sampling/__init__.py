"""Markov chains on the unit sphere, and whether they have mixed.

A *leg* draws a standard normal velocity, and moves under it for a while. The first half of the legs
tune their own length, and the others are samples. `billiard` and `leapfrog` are two kinds of leg.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core import random
from jaxcap.core.norms import unit_length
from jaxcap.core.types import Count

_LEAST_SAMPLES = 3  # independent ones, in each chain


class Chain(NamedTuple):
    weights: Array
    energy: Array  # over the temperature
    length: Array  # the typical angle that a leg covers
    own: Array  # what else the kind of leg keeps


class Throw(NamedTuple):
    """The random numbers of one leg."""

    velocity: Array
    stretch: Array  # from ½ to 3/2, so that no leg resonates with the motion
    chance: Array


class Leg(NamedTuple):
    chain: Chain  # with the length and settings that it had
    tuned: Chain  # what takes its place during tuning


class _Views(NamedTuple):
    """Vectors in which two chains may differ."""

    weights: Array
    fields: Array  # at length 1, since their common scale may vary freely within a well
    energy: Array


class _Tally(NamedTuple):
    chain: Chain
    first: _Views  # when tuning ended
    shifts: _Views  # the sum of the samples less the first, which keeps small variances exact
    squares: _Views


def sample(
    leg: Callable[[Chain, Throw], Leg],
    fields_of: Callable[[Array], Array],
    starts: Chain,
    key: Array,
    legs: Count,
) -> tuple[Array, Array]:
    """The last point of the first of two chains, and whether the two have mixed."""
    tuning = legs // 2

    def viewed(chain: Chain) -> _Views:
        return _Views(chain.weights, unit_length(fields_of(chain.weights)), chain.energy[None])

    def run(start: Chain, key: Array) -> _Tally:
        def advance(count: Array, now: _Tally) -> _Tally:
            found = leg(now.chain, _throw(jax.random.fold_in(key, count), now.chain.weights))
            while_tuning = functools.partial(jnp.where, count < tuning)
            chain = jax.tree.map(while_tuning, found.tuned, found.chain)
            first = jax.tree.map(while_tuning, views := viewed(chain), now.first)
            shift = jax.tree.map(jnp.subtract, views, first)
            squares = jax.tree.map(lambda total, new: total + new**2, now.squares, shift)
            return _Tally(chain, first, jax.tree.map(jnp.add, now.shifts, shift), squares)

        zeros = jax.tree.map(jnp.zeros_like, viewed(start))
        return lax.fori_loop(
            jnp.int32(0), jnp.int32(legs), advance, _Tally(start, zeros, zeros, zeros)
        )

    end = lax.map(lambda each: run(*each), (starts, jax.random.split(key)))
    return end.chain.weights[0], _have_mixed(end, legs - tuning)


def _have_mixed(end: _Tally, samples: Count) -> Array:
    def spreads(first: Array, shifts: Array, squares: Array) -> tuple[Array, Array]:
        """The variance within a chain, and the squared distance between the two chains' means."""
        count = jnp.asarray(samples, first.dtype)
        means = shifts / count
        return jnp.sum(squares / count - means**2) / 2, jnp.sum(
            jnp.diff(first + means, axis=0) ** 2
        )

    within, apart = (
        _Views(*each)
        for each in zip(*map(spreads, end.first, end.shifts, end.squares), strict=True)
    )
    # The means of k independent samples have the squared distance 2 variance/(k − 1).
    allowed, n = 2 / (_LEAST_SAMPLES - 1), end.chain.weights.shape[1]
    # In equilibrium the energy's variance is the heat capacity, about N. A cooling chain's is more.
    is_cool = within.energy < 4 * n + 20
    # Directions that no pattern constrains mix at once, and would hide chains in different wells.
    share_a_well = (apart.fields <= allowed * within.fields) & (
        apart.energy < 16 * within.energy + 4
    )
    return (apart.weights < allowed * within.weights) & share_a_well & is_cool


def _throw(key: Array, weights: Array) -> Throw:
    normals = random.normal(key, (len(weights) + 2,), weights.dtype)
    velocity, (stretch, chance) = normals[2:], jax.scipy.special.ndtr(normals[:2])
    return Throw(velocity - (velocity @ weights) * weights, 0.5 + stretch, chance)
