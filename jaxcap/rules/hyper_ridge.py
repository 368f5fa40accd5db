"""Units that answer +1 inside a slab: Flake's hyper-ridge, and the Gaussian bump it resembles.

Their losses have many local minima, so many starts are trained at once, as the columns of one
matrix. A column holds the weights on whitened inputs, then the threshold.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxcap.core import random
from jaxcap.core.checks import positive, step_count, whole_number
from jaxcap.core.fit import Fit, Status, activation, first_status
from jaxcap.core.iterate import iterate
from jaxcap.core.least_squares import whitening
from jaxcap.core.linalg import inverse_cholesky, or_one, tolerance, unit_length
from jaxcap.core.patterns import Patterns
from jaxcap.core.rule import rule

_HINGE_MARGIN = 0.02
_FINAL_RATE = 0.05  # as a share of the first
_CHECKS = {"starts": whole_number, "rate": positive, "max_steps": step_count}


@rule(("starts",), **_CHECKS)
def hyper_ridge(
    patterns: Patterns, key: Array, *, starts: int = 16, rate: Any = 0.5, max_steps: int = 2000
) -> Fit:
    """Learn a slab that answers +1 where |w·x + b| < 1. It has a threshold whatever `fit_bias` is.

    Adam lowers the hinge loss max(0, 0.02 + y (|h| − 1)) from `starts` random starts, at a `rate`
    that decays twentyfold, until one of them stores the set. The two faces are then refitted
    exactly. `MAX_STEPS` means that errors remain, not that no slab exists: `separability` decides.

    >>> xor = jaxcap.tasks.xor()
    >>> jaxcap.rules.hyper_ridge(xor.x, xor.y).predict(xor.x)
    Array([-1,  1,  1, -1], dtype=int32)

    Reference: Flake, The Capacity of a Bump, section 1.
    """
    x, y = _whitened(patterns)[0], patterns.y[:, None]

    def hinge(fields: Array) -> Array:
        return jax.nn.relu(_HINGE_MARGIN - y * activation(fields, "hyper_ridge")) * y * y

    units, steps = _descend(patterns, x, key, hinge, starts, rate, max_steps, until_stored=True)
    gains, scales, shifts = jax.vmap(_best_faces, (1, None))(x @ units, patterns.y)
    best = gains.argmax()
    return _as_fit(patterns, (units[:, best] * scales[best]).at[-1].add(shifts[best]), steps)


@rule(("starts",), **_CHECKS)
def gaussian_bump(
    patterns: Patterns, key: Array, *, starts: int = 16, rate: Any = 0.1, max_steps: int = 2000
) -> Fit:
    """Fit the smooth output g = 2^(−h²), h = w·x + b, to 1 and 0 for the labels +1 and −1.

    As g > 1/2 exactly where |h| < 1, the result is a hyper-ridge. It takes `max_steps` steps of
    Adam on the squared error, and keeps the start that ends lowest. `MAX_STEPS` means that errors
    remain. It has a threshold whatever `fit_bias` is.

    >>> xor = jaxcap.tasks.xor()
    >>> fit = jaxcap.rules.gaussian_bump(xor.x, xor.y)
    >>> np.round(2 ** -((xor.x @ fit.weights + fit.bias) ** 2), 1)
    Array([0., 1., 1., 0.], dtype=float32)
    """
    x, y = _whitened(patterns)[0], patterns.y[:, None]

    def squared_error(fields: Array) -> Array:
        return (jnp.exp2(-(fields**2)) - (y > 0)) ** 2 * y * y

    units, steps = _descend(patterns, x, key, squared_error, starts, rate, max_steps, False)
    return _as_fit(patterns, units[:, squared_error(x @ units).sum(axis=0).argmin()], steps)


def _whitened(patterns: Patterns) -> tuple[Array, Array, Array]:
    """The inputs with a column of ones, the whitening matrix, and the mean taken out."""
    data = Patterns(patterns.x, patterns.y, fit_bias=True).centred()
    to_white = whitening(data.x, data.size)
    return jnp.column_stack([data.x @ to_white, jnp.ones_like(data.y)]), to_white, data.mean_x


def _descend(
    patterns: Patterns,
    x: Array,
    key: Array,
    loss: Callable[[Array], Array],
    starts: int,
    rate: Array,
    max_steps: int,
    until_stored: bool,
) -> tuple[Array, Array]:
    import optax  # slow to import, and most programs never need it

    adam = optax.scale_by_adam()

    def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
        units, fields, moments = state
        pace = rate * _FINAL_RATE ** (moments.count / max_steps).astype(x.dtype)
        updates, moments = adam.update(x.T @ jax.grad(lambda h: loss(h).sum())(fields), moments)
        units -= pace * updates
        return units, x @ units, moments

    def is_stored(state: tuple[Any, ...]) -> Array:
        is_right = patterns.y[:, None] * activation(state[1], "hyper_ridge") > tolerance(x)
        return until_stored & jnp.all(is_right | ~patterns.mask[:, None], axis=0).any()

    units = _starts(x, patterns.y > 0, key, starts)
    start: Any = units, x @ units, adam.init(units)
    (units, _, _), steps = iterate(step, start, is_stored, max_steps)
    return units, steps


def _starts(x: Array, is_inside: Array, key: Array, starts: int) -> Array:
    """Random units, of which every fourth leans towards where the inside class is thinnest.

    Without those, a small class in a narrow slab, as in COUNT(1), is mostly given up.
    """
    size = x.shape[1]
    units = random.normal(key, (starts, size), x.dtype).T / size**0.5
    inside = x * is_inside[:, None]
    spread = inside.T @ inside / jnp.maximum(is_inside.sum(dtype=x.dtype), 1)
    root = inverse_cholesky(spread + 1e-3 * jnp.eye(size, dtype=x.dtype))
    thin = 4 * unit_length((root @ units).T @ root).T
    return jnp.where(jnp.arange(starts) % 4 == 3, thin, units)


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


def _as_fit(patterns: Patterns, unit: Array, steps: Array) -> Fit:
    _, to_white, mean = _whitened(patterns)
    weights = to_white @ unit[:-1]
    # A slab is its own mirror image; of the two, keep the one whose largest weight is positive.
    mirror = or_one(jnp.sign(weights[jnp.abs(weights).argmax()]))
    weights, bias = mirror * weights, mirror * (unit[-1] - weights @ mean)
    is_right = patterns.y * activation(patterns.x @ weights + bias, "hyper_ridge") > 0
    status = first_status((jnp.any(patterns.mask & ~is_right), Status.MAX_STEPS))
    return Fit(weights, bias, status, steps, unit="hyper_ridge")
