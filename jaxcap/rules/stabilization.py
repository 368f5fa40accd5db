"""The stabilisation algorithm: Coombes and Campbell, eq. 6.

A unit is held as one vector here: its weights, then its threshold about the mean pattern.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcap.core.checks import finite_vector, optional, positive, step_count
from jaxcap.core.fit import Fit, Status, first_status
from jaxcap.core.implicit import at_root
from jaxcap.core.iterate import iterate
from jaxcap.core.linalg import norm, or_one, tolerance, wide_norm
from jaxcap.core.patterns import Patterns
from jaxcap.core.rule import DEFINITIONS, fast_path, rule
from jaxcap.rules.inverse_hebb import all_loads, inverse_hebb
from jaxcap.rules.perceptron import start_weights

_DEFAULT_CAP = 1_000_000  # the step shrinks as exp(−λκ), so α = 0.05 needs about half of this
_DIVERGED_LENGTH = 10.0
_LITERAL_STEPS = 16  # an unstable rate blows up within a few
_SHORTCUT_STEPS = 2000
_CHECKS = {"rate": positive, "sharpness": positive, "max_steps": optional(step_count)}


@rule((), **_CHECKS)
def stabilized_inverse_hebb(
    patterns: Patterns, key: Array, *, rate: Any = 0.1, sharpness: Any = 2.0, max_steps: Any = None
) -> Fit:
    """Inverse-Hebb, scaled to unit length, followed by `stabilize`, whose options it takes.

    The paper prints ε = 2 and λ = 0.1, which end as `DIVERGED`. The defaults swap the two, which
    gives the picture that the paper describes. Unless `max_steps` is given, a sweep reaches the
    same fixed point by a faster route, and counts that route's steps.

    >>> x, y = [[1, 1, -1], [1, -1, 1]], [1, -1]
    >>> fit = jaxcap.rules.stabilized_inverse_hebb(x, y)
    >>> np.round(jaxcap.stabilities(fit, x, y), 3)
    Array([1.414, 1.414], dtype=float32)

    Reference: Coombes and Campbell (1996), eqs. 5 and 6.
    """
    primed = DEFINITIONS[inverse_hebb].learn(lax.stop_gradient(patterns), key)
    return _stabilize(patterns, primed, rate, sharpness, max_steps)


@rule((), initial=optional(finite_vector), **_CHECKS)
def stabilize(
    patterns: Patterns,
    key: Array,
    *,
    initial: Any = None,
    rate: Any = 0.1,
    sharpness: Any = 2.0,
    max_steps: Any = None,
) -> Fit:
    """Iterate δw = (ε/P) Σ exp(−λ y h) y (x − h w), h = w·x, to its fixed point.

    While stabilities are mostly positive, that point minimises Σ exp(−λγ) on the unit sphere.
    Beyond capacity the decay can change sign, and then no rate converges: use `minimize` there.
    `DIVERGED` comes with zero weights. Gradients are those of the fixed point.

    Args:
        initial: the starting weights, which are scaled to unit length; by default random.
        rate: the paper's ε.
        sharpness: the paper's λ.
        max_steps: the cap on steps; by default a million.

    >>> fit = jaxcap.rules.stabilize([[1, 0], [0, 1]], [1, -1], initial=[1, 1])
    >>> np.round(fit.weights, 3)
    Array([ 0.707, -0.707], dtype=float32)

    Reference: Coombes and Campbell (1996), eq. 6.
    """
    weights = start_weights(patterns, key, initial)
    start = Fit(weights, -weights @ patterns.about_mean()[1])
    return _stabilize(patterns, start, rate, sharpness, max_steps)


def _drift(patterns: Patterns, sharpness: Array, unit: Array) -> tuple[Array, Array, Array]:
    """Eq. 6 is rate × size × direction. Also returns the strength of its weight decay."""
    weights, bias = unit[:-1], unit[-1] * patterns.fit_bias
    exponents = -sharpness * patterns.aligned_fields(weights, bias)
    shift = lax.stop_gradient(jnp.max(exponents, where=patterns.mask, initial=-1e30))
    terms = jnp.exp(jnp.where(patterns.mask, exponents - shift, -jnp.inf))
    pull, bias_pull = patterns.hebbian(terms / or_one(terms.sum()))
    decay = pull @ weights
    size = jnp.exp(shift) * terms.sum() / or_one(patterns.count)
    return jnp.append(pull - decay * weights, bias_pull), size, decay


class _State(NamedTuple):
    unit: Array
    lost: Array  # what rounding has dropped: at low loads a float32 step is under one ulp
    residual: Array


def _run_eq_6(
    patterns: Patterns, unit: Array, rate: Array, sharpness: Array, max_steps: Any
) -> tuple[Array, Array, Array]:
    def step(state: _State) -> _State:
        direction, size, decay = _drift(patterns, sharpness, state.unit)
        change = rate * size * direction + state.lost
        moved = state.unit + change
        return _State(moved, change - (moved - state.unit), norm(direction) / (1 + abs(decay)))

    def has_diverged(state: _State) -> Array:
        return ~(norm(state.unit[:-1]) < _DIVERGED_LENGTH)

    def has_settled(state: _State) -> Array:
        return state.residual < tolerance(unit)

    start = _State(unit, jnp.zeros_like(unit), jnp.ones_like(unit[0]))
    end, steps = iterate(step, start, lambda s: has_diverged(s) | has_settled(s), max_steps)
    status = first_status(
        (has_diverged(end), Status.DIVERGED), (~has_settled(end), Status.MAX_STEPS)
    )
    return jnp.where(has_diverged(end), 0, end.unit), status, steps


def _stabilize(
    patterns: Patterns, primed: Fit, rate: Array, sharpness: Array, max_steps: Any
) -> Fit:
    patterns, mean = patterns.about_mean()
    start = _as_vector(primed, mean)
    cap = _DEFAULT_CAP if max_steps is None else max_steps
    unit, status, steps = _run_eq_6(*lax.stop_gradient((patterns, start, rate, sharpness)), cap)
    unit = at_root(lambda unit: _drift(patterns, sharpness, unit)[0], unit)
    return _as_fit(jnp.where(status == Status.DIVERGED, 0, unit), mean, status, steps)


def _as_vector(fit: Fit, mean: Array) -> Array:
    return jnp.append(fit.weights, fit.bias + fit.weights @ mean) / or_one(wide_norm(fit.weights))


def _as_fit(unit: Array, mean: Array, status: Array, steps: Array) -> Fit:
    return Fit(unit[:-1], unit[-1] - unit[:-1] @ mean, status, steps)


@fast_path(stabilized_inverse_hebb)
def _all_loads(
    patterns: Patterns, key: Array, loads: np.ndarray, *, rate: Any, sharpness: Any, max_steps: Any
) -> tuple[Fit, Array]:
    def one_load(rows: Any, weights: Array, bias: Array) -> tuple[Fit, Any]:
        prefix, mean = patterns.first(rows).about_mean()
        start = _as_vector(Fit(weights, bias), mean)
        cap = _LITERAL_STEPS if max_steps is None else max_steps
        unit, status, steps = _run_eq_6(prefix, start, rate, sharpness, cap)
        if max_steps is not None:
            return _as_fit(unit, mean, status, steps), True
        ended = status != Status.MAX_STEPS
        fixed_point, more, is_reached = _shortcut(prefix, unit, rate, sharpness, ended)
        unit = jnp.where(ended, unit, fixed_point)
        fit = _as_fit(unit, mean, jnp.where(ended, status, Status.OK), steps + more)
        return fit, ended | is_reached

    primed, trusted = all_loads(patterns, key, loads)
    fits, is_reached = jax.vmap(one_load)(loads, primed.weights, primed.bias)
    return fits, trusted & is_reached


def _shortcut(
    patterns: Patterns, unit: Array, rate: Array, sharpness: Array, skip: Array
) -> tuple[Array, Array, Array]:
    """The fixed point by Barzilai-Borwein steps, and whether eq. 6 would get there too."""
    drift = functools.partial(_drift, patterns, sharpness)

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        unit, direction, length, _, _ = state
        moved = unit + jnp.minimum(length, 1 / or_one(norm(direction))) * direction
        moved /= or_one(norm(moved[:-1]))
        following, size, decay = drift(moved)
        change = direction - following
        secant = (moved - unit) @ change / or_one(change @ change)
        return moved, following, jnp.where(secant > 0, secant, rate), size, decay

    def has_settled(state: tuple[Array, ...]) -> Array:
        return (norm(state[1]) < tolerance(unit) * (1 + state[4])) & (state[4] > 0)

    zero = jnp.zeros_like(rate)
    start: Any = unit, jnp.zeros_like(unit), rate, zero, zero
    end, steps = iterate(step, start, lambda state: skip | has_settled(state), _SHORTCUT_STEPS)
    unit, _, _, size, decay = end

    # The point attracts while rate × size × curvature < 2. Power iteration finds the curvature
    # along the sphere from below, hence the reserve; across the sphere it is twice the decay.
    _, response = jax.linearize(lambda unit: drift(unit)[0], unit)
    probe = lax.fori_loop(0, 12, lambda _, v: response(v / or_one(norm(v))), jnp.roll(unit, 1))
    attracts = rate * size * jnp.maximum(norm(probe), 2 * decay) < 1.5
    return unit, steps, has_settled(end) & attracts
