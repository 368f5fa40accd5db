"""Markov chains on the unit sphere, and whether they have mixed.

A *leg* draws a standard normal velocity, and moves under it for a while. The first half of the legs
tune their own length, and the others are samples. `billiard` and `leapfrog` are two kinds of leg.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core import random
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


class _Tally(NamedTuple):
    chain: Chain
    first: Chain  # when tuning ended
    shifts: Array  # the sum of the samples less the first, which keeps small variances exact
    squares: Array


def sample(
    leg: Callable[[Chain, Throw], Leg], starts: Chain, key: Array, legs: Count
) -> tuple[Array, Array]:
    """The last point of the first of two chains, and whether the two have mixed."""
    tuning = legs // 2

    def run(start: Chain, key: Array) -> _Tally:
        def advance(count: Array, now: _Tally) -> _Tally:
            found = leg(now.chain, _throw(jax.random.fold_in(key, count), now.chain.weights))
            chain, first = jax.tree.map(
                lambda a, b: jnp.where(count < tuning, a, b),
                (found.tuned, found.tuned),
                (found.chain, now.first),
            )
            shift = chain.weights - first.weights
            return _Tally(chain, first, now.shifts + shift, now.squares + shift @ shift)

        nothing = _Tally(start, start, jnp.zeros_like(start.weights), jnp.zeros_like(start.energy))
        return lax.fori_loop(jnp.int32(0), jnp.int32(legs), advance, nothing)

    end = lax.map(lambda each: run(*each), (starts, jax.random.split(key)))
    samples, n = jnp.asarray(legs - tuning, end.squares.dtype), starts.weights.shape[1]
    shifts = end.shifts / samples
    variance = jnp.mean(end.squares / samples - jnp.sum(shifts**2, axis=1))
    # The means of k independent samples lie apart by the square root of 2 variance/(k − 1).
    apart = jnp.sum(jnp.diff(end.first.weights + shifts, axis=0) ** 2)
    # In equilibrium the energy varies by about √N. A chain that still cools loses far more.
    is_cool = jnp.all(end.first.energy - end.chain.energy < n + 10 * n**0.5)
    return end.chain.weights[0], (2 * variance > (_LEAST_SAMPLES - 1) * apart) & is_cool


def _throw(key: Array, weights: Array) -> Throw:
    normals = random.normal(key, (len(weights) + 2,), weights.dtype)
    velocity, (stretch, chance) = normals[2:], jax.scipy.special.ndtr(normals[:2])
    return Throw(velocity - (velocity @ weights) * weights, 0.5 + stretch, chance)
