"""Units that answer +1 inside a slab: Flake's hyper-ridge, and the Gaussian bump it resembles.

Their losses have many local minima, so many starts are trained at once, as the columns of one
matrix. A column holds the weights on whitened inputs, then the bias.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxcap.core import random
from jaxcap.core.checks import positive, step_count, whole_number
from jaxcap.core.fit import Fit, Status, activation, first_status
from jaxcap.core.norms import or_one, unit_length
from jaxcap.core.patterns import MOST_ERROR, ConstantInput, Patterns
from jaxcap.core.precision import tolerance
from jaxcap.core.types import Count, Scalar
from jaxcap.numerics.iterate import iterate
from jaxcap.numerics.least_squares import Whitening, whitening_factors
from jaxcap.numerics.linalg import cholesky_solve
from jaxcap.numerics.span import is_wide
from jaxcap.rules._annealing import anneal
from jaxcap.rules._contract import rule
from jaxcap.rules._rule import declare

_HINGE_MARGIN = 0.02
_FINAL_RATE = 0.05  # as a fraction of the first
_CHECKS = {"starts": whole_number, "rate": positive, "max_steps": step_count}
_LEAST_SPREAD = 1e-3
_MANY_INPUTS = 16  # with fewer, Adam stores as many sets as message passing, in half of the time


class _White(NamedTuple):
    """The whitened inputs with a column of ones, and the way back."""

    x: Array
    whitening: Whitening
    constant: ConstantInput


class _State(NamedTuple):
    units: Array
    fields: Array
    moments: Any  # Adam's


@rule(("starts",), **_CHECKS)
def hyper_ridge(
    patterns: Patterns, key: Array, *, starts: int = 16, rate: Scalar = 0.5, max_steps: int = 2000
) -> Fit:
    """Train a hyper-ridge, a unit that answers +1 inside the slab |w·x + b| < 1.

    The unit always has a bias, whatever `fit_bias` is. From 16 inputs on, annealed message passing
    searches first, and comes near the capacity. If errors remain, the Adam optimiser minimises the
    hinge loss max(0, 0.02 + y (|h| − 1)) of the field h, which leaves fewer beyond capacity. The
    two faces of each slab are then refitted exactly, and the one with the fewest errors is kept.

    >>> xor = jaxcap.tasks.xor()
    >>> jaxcap.rules.hyper_ridge(xor.x, xor.y).predict(xor.x)
    array([-1,  1,  1, -1], dtype=int32)

    Args:
        x, y, mask, key, fit_bias: as for every rule; see `jaxcap.rules`.
        starts: how many random starts are trained in parallel. Message passing takes half of them.
        rate: Adam's initial learning rate, which decays by a factor of 20.
        max_steps: the maximum number of steps of each method.

    Returns:
        A `Fit` whose unit is a hyper-ridge. `MAX_STEPS` means that errors remain, not that no slab
        exists: `separability` decides. `IMPRECISE` means that the output for some pattern depends
        on rounding errors.

    References:
        Flake, The Capacity of a Bump, section 1.
    """
    white = _whitened(patterns)
    x, y = white.x, patterns.y[:, None]

    def hinge(fields: Array) -> Array:
        return jax.nn.relu(_HINGE_MARGIN - y * activation(fields, "hyper_ridge")) * y * y

    first, annealed = _starts(x, patterns.y > 0, key, starts), []
    steps, is_stored = jnp.int32(0), jnp.bool(False)
    if patterns.n >= _MANY_INPUTS:
        best_of_each, steps, is_stored = anneal(
            x, patterns.y, first[:, : -(-starts // 2)], max_steps
        )
        annealed = [best_of_each]
    cap = jnp.where(is_stored, 0, max_steps)
    descended, more = _descend(patterns, x, first, hinge, rate, cap, until_stored=True)
    units = jnp.hstack([*annealed, descended])
    gains, scales, shifts = jax.vmap(_best_faces, (1, None))(x @ units, patterns.y)
    best = gains.argmax()
    unit = (units[:, best] * scales[best]).at[-1].add(shifts[best])
    return _as_fit(patterns, white, unit, steps + more)


@rule(("starts",), **_CHECKS)
def gaussian_bump(
    patterns: Patterns, key: Array, *, starts: int = 16, rate: Scalar = 0.1, max_steps: int = 2000
) -> Fit:
    """Fit the smooth output g = 2^(−h²), h = w·x + b, to 1 and 0 for the labels +1 and −1.

    As g > 1/2 exactly where |h| < 1, the result is a hyper-ridge. It takes `max_steps` steps of
    Adam on the squared error, and keeps the start with the lowest final error. It has a bias
    whatever `fit_bias` is.

    >>> xor = jaxcap.tasks.xor()
    >>> fit = jaxcap.rules.gaussian_bump(xor.x, xor.y)
    >>> np.round(2 ** -((xor.x @ fit.weights + fit.bias) ** 2), 1)
    array([0., 1., 1., 0.])

    Args:
        x, y, mask, key, fit_bias: as for every rule; see `jaxcap.rules`.
        starts: how many random starts are trained in parallel.
        rate: Adam's initial learning rate, which decays by a factor of 20.
        max_steps: the number of Adam's steps.

    Returns:
        A `Fit` whose unit is a hyper-ridge. `MAX_STEPS` means that errors remain, not that no slab
        exists: `separability` decides. `IMPRECISE` means that the output for some pattern depends
        on rounding errors.

    References:
        Flake, The Capacity of a Bump, section 1.
    """
    white = _whitened(patterns)
    x, y = white.x, patterns.y[:, None]

    def squared_error(fields: Array) -> Array:
        return (jnp.exp2(-(fields**2)) - (y > 0)) ** 2 * y * y

    units = _starts(x, patterns.y > 0, key, starts)
    units, steps = _descend(patterns, x, units, squared_error, rate, max_steps, False)
    return _as_fit(patterns, white, units[:, squared_error(x @ units).sum(axis=0).argmin()], steps)


def _whitened(patterns: Patterns) -> _White:
    longer, constant = dataclasses.replace(patterns, fit_bias=True).with_constant_input(1.0)
    centred, ones = longer.x[:, :-1], longer.x[:, -1]
    whitening = whitening_factors(centred, jnp.maximum(patterns.count - 1, 0))
    x = jnp.column_stack([centred @ whitening.left @ whitening.right, ones])
    return _White(x, whitening, constant)


def _descend(
    patterns: Patterns,
    x: Array,
    units: Array,
    loss: Callable[[Array], Array],
    rate: Scalar,
    max_steps: Count,
    until_stored: bool,
) -> tuple[Array, Array]:
    import optax  # slow to import, and most programs never need it

    adam = optax.scale_by_adam()

    def step(state: _State) -> _State:
        pace = rate * _FINAL_RATE ** (state.moments.count / max_steps).astype(x.dtype)
        slopes = jax.grad(lambda fields: loss(fields).sum())(state.fields)
        updates, moments = adam.update(x.T @ slopes, state.moments)
        units = state.units - pace * updates
        return _State(units, x @ units, moments)

    def is_stored(state: _State) -> Array:
        is_right = patterns.y[:, None] * activation(state.fields, "hyper_ridge") > tolerance(x)
        return until_stored & jnp.all(is_right | ~patterns.mask[:, None], axis=0).any()

    end, steps = iterate(step, _State(units, x @ units, adam.init(units)), is_stored, max_steps)
    return end.units, steps


def _starts(x: Array, is_inside: Array, key: Array, starts: int) -> Array:
    """Random units, of which every fourth leans towards where the inside class is thinnest.

    Without those, a small class in a narrow slab, as in COUNT(1), is mostly given up.
    """
    size = x.shape[1]
    units = random.normal(key, (starts, size), x.dtype).T / size**0.5
    inside = x * is_inside[:, None] / jnp.sqrt(jnp.maximum(is_inside.sum(dtype=x.dtype), 1))
    thin = 4 * unit_length(_against_spread(inside, units).T).T
    return jnp.where(jnp.arange(starts) % 4 == 3, thin, units)


def _against_spread(rows: Array, units: Array) -> Array:
    """A multiple of (rowsᵀ rows + a little)⁻¹ units. Wide rows go through Woodbury's identity."""
    gram = rows @ rows.T if is_wide(rows) else rows.T @ rows
    solved = cholesky_solve(
        gram + _LEAST_SPREAD * jnp.eye(len(gram), dtype=rows.dtype),
        rows @ units if is_wide(rows) else units,
    )
    return units - rows.T @ solved if is_wide(rows) else solved


def _best_faces(fields: Array, y: Array) -> tuple[Array, Array, Array]:
    """The interval of fields with the fewest errors: its Σ y, and the map of it to (−1, 1)."""
    reach = 2 * jnp.max(jnp.abs(fields), where=y != 0, initial=0) + 1
    fields, y = jax.lax.sort((jnp.where(y != 0, fields, reach), y), num_keys=1)
    padded = jnp.concatenate([-reach[None], fields, reach[None]])
    cuts, is_gap = (padded[1:] + padded[:-1]) / 2, jnp.diff(padded) > tolerance(fields) * reach
    below = jnp.pad(jnp.cumsum(y), (1, 0))
    lower = jnp.where(is_gap, below, jnp.inf)
    end = jnp.argmax(jnp.where(is_gap, below - jax.lax.cummin(lower), -1))
    start = jnp.argmin(jnp.where(jnp.arange(len(lower)) <= end, lower, jnp.inf))
    low, high = jnp.where(start < end, cuts[jnp.stack([start, end])], jnp.stack([1, 2]) * reach)
    return below[end] - below[start], 2 / or_one(high - low), (high + low) / or_one(low - high)


def _as_fit(patterns: Patterns, white: _White, unit: Array, steps: Array) -> Fit:
    unwhitened = white.whitening.left @ (white.whitening.right @ unit[:-1])
    weights, bias = white.constant.split(jnp.append(unwhitened, unit[-1]))
    # A slab is its own mirror image; of the two, keep the one whose largest weight is positive.
    mirror = or_one(jnp.sign(weights[jnp.abs(weights).argmax()]))
    weights, bias = mirror * weights, mirror * bias

    margins = patterns.y * activation(patterns.x @ weights + bias, "hyper_ridge")
    rounding = patterns.rounding(weights, bias)
    is_stored = jnp.all(margins > rounding, where=patterns.mask)
    has_errors = jnp.any(margins <= -rounding, where=patterns.mask)
    # A slab is 2 wide, so that is what the rounding of a field compares with.
    is_precise = has_errors & white.whitening.is_precise & (rounding.max() <= MOST_ERROR)
    status = first_status(
        (is_stored, Status.OK), (is_precise, Status.MAX_STEPS), (True, Status.IMPRECISE)
    )
    return Fit(weights, bias, status, steps, unit="hyper_ridge")


declare(hyper_ridge, is_stepwise=True, revision=lambda options: 2)
