"""Exact sampling under a count of errors, by a billiard on the sphere.

The weights follow a great circle up to the next wall, where some stability equals κ. They pass it
if their velocity can pay for the error, and are reflected if not. Passing the other way speeds
them up.

References:
    Ruján, Neural Comput. 9, 99 (1997). Pakman and Paninski, NIPS 26 (2013).
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.core.norms import norm, or_one, wide_norm
from jaxcap.core.precision import epsilon
from jaxcap.numerics.iterate import iterate
from jaxcap.solvers.sampling import Chain, Leg, Throw

_MOST_TABULATED = 5000  # rows, which then take 200 MB
_EVENTS_PER_INPUT, _SPARE_EVENTS = 50, 500


class Walls(NamedTuple):
    """One for each pattern."""

    rows: Array  # y x, at length 1
    levels: Array  # κ over each pattern's length
    table: Array | None  # the rows, each `extended`

    @classmethod
    def of(cls, patterns: Array, kappa: Array) -> "Walls":
        lengths = or_one(wide_norm(patterns))
        walls = cls(patterns / lengths[:, None], kappa / lengths, None)
        if len(patterns) > _MOST_TABULATED:
            return walls
        return walls._replace(table=jnp.hstack([walls.rows @ walls.rows.T, walls.rows]))

    def extended(self, vector: Array) -> Array:
        """The fields of some weights, and then those weights."""
        return jnp.concatenate([self.rows @ vector, vector])


class _Flight(NamedTuple):
    place: Array  # `extended`, as is the velocity
    velocity: Array
    sides: Array  # +1 where a pattern's stability is above κ, −1 below it, and 0 if it is masked
    speed: Array
    time_left: Array


def start(walls: Walls, mask: Array, weights: Array) -> Chain:
    sides = jnp.where(walls.rows @ weights >= walls.levels, 1, -1) * mask.astype(weights.dtype)
    return Chain(weights, jnp.zeros_like(weights[0]), jnp.ones_like(weights[0]), sides)


def leg(walls: Walls, beta: Array, chain: Chain, throw: Throw) -> Leg:
    n, speed = len(chain.weights), or_one(norm(throw.velocity))
    time = chain.length * throw.stretch / n**0.5
    place, velocity = walls.extended(chain.weights), walls.extended(throw.velocity)
    first = _Flight(place, velocity, chain.own, speed, time)
    cap = _EVENTS_PER_INPUT * n + _SPARE_EVENTS
    end, _ = iterate(
        functools.partial(_event, walls, beta), first, lambda now: now.time_left <= 0, cap
    )

    weights, errors = (
        end.place[-n:] / norm(end.place[-n:]),
        jnp.sum(end.sides < 0, dtype=time.dtype),
    )
    moved = Chain(weights, jnp.where(errors > 0, beta * errors, 0), chain.length, end.sides)
    # A leg with too many events is refused. Its reverse has as many, so that keeps the balance.
    has_arrived, covered = end.time_left <= 0, (time - end.time_left) * n**0.5
    length = jnp.where(
        has_arrived, chain.length / 2 + 2 * norm(weights - chain.weights), covered / 2
    )
    kept = jax.tree.map(functools.partial(jnp.where, has_arrived), moved, chain)
    return Leg(kept, moved._replace(length=jnp.minimum(length, np.pi / 2)))


def _event(walls: Walls, beta: Array, now: _Flight) -> _Flight:
    """Fly to the next wall and meet it, or else to the end of the leg."""
    cotangents = _cotangents(walls, now)
    nearest = cotangents.argmax()
    cotangent, level, side = cotangents[nearest], walls.levels[nearest], now.sides[nearest]
    to_wall = 2 * jnp.arctan2(1, cotangent) / now.speed
    is_met = (cotangent > -np.inf) & (to_wall < now.time_left)
    time = jnp.where(is_met, to_wall, now.time_left)
    cosine, sine = jnp.cos(time * now.speed), jnp.sin(time * now.speed)

    # The wall's normal is its row less `level` times the weights.
    size = jnp.sqrt(jnp.where(is_met, 1 - level**2, 1))
    before = (cosine * now.velocity[nearest] - sine * now.speed * now.place[nearest]) / size
    left = before**2 - 2 * beta * side
    passes = is_met & (left > 0) & (beta < np.inf)
    after = side * jnp.where(passes, -jnp.sqrt(left), jnp.abs(before))
    kick = jnp.where(is_met, (after - before) / size, 0)

    row = walls.extended(walls.rows[nearest]) if walls.table is None else walls.table[nearest]
    place = cosine * now.place + sine / now.speed * now.velocity
    velocity = cosine * now.velocity - sine * now.speed * now.place + kick * (row - level * place)
    return _Flight(
        place,
        velocity,
        now.sides.at[nearest].set(jnp.where(passes, -side, side)),
        jnp.where(passes, jnp.sqrt(now.speed**2 - 2 * beta * side), now.speed),
        now.time_left - time,
    )


def _cotangents(walls: Walls, now: _Flight) -> Array:
    """Of half the angle to each wall, where a cos φ + b sin φ equals the level k; −∞ if never."""
    count, eps = len(now.sides), epsilon(now.speed)
    a, k = now.sides * now.place[:count], now.sides * walls.levels
    b = now.sides * now.velocity[:count] / now.speed
    # Of two opposite walls in one place, the one that removes an error always comes first.
    gap = jnp.maximum(a - k - jnp.where(now.sides < 0, 16 * eps, 0).astype(a.dtype), eps**2)
    square = b**2 + gap * (a + k)
    root = jnp.sqrt(square) + jnp.abs(b)
    ratio = jnp.where(b < 0, root, a + k) / jnp.where(b < 0, gap, root)
    return jnp.where(square > 0, ratio, -np.inf)
