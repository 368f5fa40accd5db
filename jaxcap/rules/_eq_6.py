"""The steps of Coombes and Campbell's eq. 6, and a shortcut to their fixed point.

The patterns have a constant input, and a unit holds the N weights and then the bias.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.fit import Status, first_status
from jaxcap.core.norms import norm, or_one
from jaxcap.core.patterns import Patterns
from jaxcap.core.precision import tolerance
from jaxcap.core.types import Count, Scalar
from jaxcap.numerics.iterate import iterate

_DIVERGED_LENGTH = 10.0
_LITERAL_STEPS = 16  # an unstable rate mostly diverges within a few
_LONGEST_TRANSIENT = 64  # longer runs of big steps are chaotic, so one small step proves nothing
_MOST_LITERAL_STEPS = 20_000
_LEAP = 0.25  # a step this long, beside weights of length 1, may yet lead to that
_FADE = 0.85
_SHORTCUT_STEPS = 2000
_POWER_STEPS = 12


class Drift(NamedTuple):
    """A step of eq. 6 is rate × size × direction."""

    direction: Array
    size: Array
    decay: Array  # the strength of the weight decay within `direction`


class End(NamedTuple):
    unit: Array
    status: Array
    steps: Array


class _State(NamedTuple):
    unit: Array
    lost: Array  # what rounding has dropped: at low loads a float32 step is under one ulp
    residual: Array
    stride: Array  # the length of the longest step, fading with its age
    steps: Array


def drift(patterns: Patterns, sharpness: Scalar, unit: Array) -> Drift:
    """(1/P) Σ exp(−λ y h) y (x − h w), with the largest exponential taken out as `size`."""
    exponents = -sharpness * patterns.aligned_fields(unit)
    shift = lax.stop_gradient(jnp.max(exponents, where=patterns.mask, initial=-1e30))
    terms = jnp.exp(jnp.where(patterns.mask, exponents - shift, -jnp.inf))
    pull = patterns.hebbian(terms / or_one(terms.sum()))[0]
    weights = unit * (jnp.arange(len(unit)) < len(unit) - 1)  # the bias does not decay
    decay = pull @ weights
    size = jnp.exp(shift) * terms.sum() / or_one(patterns.count)
    return Drift(pull - decay * weights, size, decay)


def run(
    patterns: Patterns, unit: Array, rate: Scalar, sharpness: Scalar, max_steps: Count | None
) -> End:
    """Eq. 6 as printed, until it settles or diverges. With no cap, until `shortcut` can go on."""

    def step(state: _State) -> _State:
        direction, size, decay = drift(patterns, sharpness, state.unit)
        change = rate * size * direction + state.lost
        moved, length = state.unit + change, norm(direction)
        lost = change - (moved - state.unit)
        stride = jnp.maximum(rate * size * length, _FADE * state.stride)
        return _State(moved, lost, length / (1 + abs(decay)), stride, state.steps + 1)

    def has_diverged(state: _State) -> Array:
        return ~(norm(state.unit[:-1]) < _DIVERGED_LENGTH)

    def has_settled(state: _State) -> Array:
        return state.residual < tolerance(unit)

    def has_ended(state: _State) -> Array:
        is_calm = (state.steps >= _LITERAL_STEPS) & (state.stride < _LEAP)
        is_calm &= state.steps <= _LONGEST_TRANSIENT
        return has_diverged(state) | has_settled(state) | (is_calm & (max_steps is None))

    one = jnp.ones_like(unit[0])
    start = _State(unit, jnp.zeros_like(unit), one, one, jnp.int32(0))
    cap = _MOST_LITERAL_STEPS if max_steps is None else max_steps
    end, steps = iterate(step, start, has_ended, cap)
    status = first_status(
        (has_diverged(end), Status.DIVERGED), (~has_settled(end), Status.MAX_STEPS)
    )
    return End(jnp.where(has_diverged(end), 0, end.unit), status, steps)


class _Secant(NamedTuple):
    unit: Array
    drift: Drift
    length: Array  # of the next step, as a multiple of the direction


def shortcut(patterns: Patterns, so_far: End, rate: Scalar, sharpness: Scalar) -> tuple[End, Array]:
    """The fixed point by Barzilai-Borwein steps, and whether eq. 6 would get there too."""
    had_ended = so_far.status != Status.MAX_STEPS

    def step(state: _Secant) -> _Secant:
        direction = state.drift.direction
        moved = state.unit + jnp.minimum(state.length, 1 / or_one(norm(direction))) * direction
        moved /= or_one(norm(moved[:-1]))
        following = drift(patterns, sharpness, moved)
        change = direction - following.direction
        secant = (moved - state.unit) @ change / or_one(change @ change)
        return _Secant(moved, following, jnp.where(secant > 0, secant, rate))

    def has_settled(state: _Secant) -> Array:
        direction, _, decay = state.drift
        return (norm(direction) < tolerance(direction) * (1 + decay)) & (decay > 0)

    zero = jnp.zeros_like(so_far.unit[0])
    start = _Secant(so_far.unit, Drift(jnp.zeros_like(so_far.unit), zero, zero), zero + rate)
    end, steps = iterate(step, start, lambda state: had_ended | has_settled(state), _SHORTCUT_STEPS)

    # The point attracts while rate × size × curvature < 2. Power iteration finds the curvature
    # along the sphere from below, hence the reserve; across the sphere it is twice the decay.
    _, response = jax.linearize(lambda unit: drift(patterns, sharpness, unit).direction, end.unit)
    probe = lax.fori_loop(
        0, _POWER_STEPS, lambda _, v: response(v / or_one(norm(v))), jnp.roll(end.unit, 1)
    )
    attracts = rate * end.drift.size * jnp.maximum(norm(probe), 2 * end.drift.decay) < 1.5

    unit = jnp.where(had_ended, so_far.unit, end.unit)
    status = jnp.where(had_ended, so_far.status, Status.OK)
    return End(unit, status, so_far.steps + steps), had_ended | (has_settled(end) & attracts)
