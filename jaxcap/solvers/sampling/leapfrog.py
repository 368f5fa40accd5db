"""Hamiltonian Monte Carlo on the sphere, for any energy that has a gradient.

References:
    Byrne and Girolami, Scand. J. Stat. 40, 825 (2013).
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcap.core.norms import norm, or_one
from jaxcap.solvers.sampling import Chain, Leg, Throw

_FIRST_STRIDE, _MOST_STEPS, _ACCEPTED = 0.1, 200, 0.75


class _Motion(NamedTuple):
    weights: Array
    velocity: Array
    energy: Array
    force: Array  # along the sphere


def start(weights: Array) -> Chain:
    one = jnp.ones_like(weights[0])
    return Chain(weights, 0 * one, one, _FIRST_STRIDE * one)


def leg(energy_of: Callable[[Array], Array], chain: Chain, throw: Throw) -> Leg:
    """The chain's `own` is the angle of one step, which is tuned so that most legs are accepted."""
    time = chain.own * throw.stretch / len(chain.weights) ** 0.5

    def at(weights: Array, velocity: Array) -> _Motion:
        energy, slope = jax.value_and_grad(energy_of)(weights)
        return _Motion(weights, velocity, energy, (slope @ weights) * weights - slope)

    def step(_: Array, now: _Motion) -> _Motion:
        velocity = now.velocity + time / 2 * now.force
        speed = or_one(norm(velocity))
        cosine, sine = jnp.cos(speed * time), jnp.sin(speed * time)
        weights = cosine * now.weights + sine / speed * velocity
        new = at(weights / norm(weights), cosine * velocity - sine * speed * now.weights)
        return new._replace(velocity=new.velocity + time / 2 * new.force)

    first = at(chain.weights, throw.velocity)
    steps = jnp.minimum(jnp.ceil(chain.length / chain.own), _MOST_STEPS).astype(jnp.int32)
    end = lax.fori_loop(jnp.int32(0), steps, step, first)
    gain = first.energy - end.energy + jnp.sum(first.velocity**2 - end.velocity**2) / 2
    chance = jnp.nan_to_num(jnp.exp(jnp.minimum(gain, 0)))
    is_accepted = throw.chance < chance
    weights, _, energy, _ = jax.tree.map(functools.partial(jnp.where, is_accepted), end, first)
    length = jnp.where(is_accepted, chain.length / 2 + norm(weights - chain.weights), chain.length)
    stride = jnp.minimum(chain.own * jnp.exp(chance - _ACCEPTED), np.pi / 2)
    return Leg(
        Chain(weights, energy, chain.length, chain.own), Chain(weights, energy, length, stride)
    )
