"""Gallant's pocket algorithm, with a ratchet."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxcap.core.checks import step_count
from jaxcap.core.fit import Fit
from jaxcap.core.iterate import iterate
from jaxcap.core.linalg import or_one
from jaxcap.core.patterns import Patterns
from jaxcap.core.rule import fast_path, rule
from jaxcap.rules._all_loads import vmap_over_loads

_GOLDEN_STEP = 0x9E3779B9  # multiples of it, modulo 2³², spread evenly and never repeat


class _Unit(NamedTuple):
    weights: Array
    bias: Array
    is_wrong: Array


@rule(max_steps=step_count)
def pocket(patterns: Patterns, key: Array, *, max_steps: int = 5000) -> Fit:
    """Make perceptron updates on wrong patterns, and keep the weights with the fewest errors.

    It starts from zero weights, picks among the wrong patterns quasi-randomly from `key`, and stops
    at no errors or after `max_steps` updates. Both count as `OK`, as it promises only its best.

    >>> x, y = [[1], [2], [3], [4], [5]], [0, 1, 0, 1, 1]
    >>> jaxcap.training_error(jaxcap.rules.pocket(x, y, fit_bias=True), x, y)
    Array(0.2, dtype=float32)

    Reference: Gallant, IEEE Trans. Neural Networks 1, 179 (1990).
    """
    patterns, restore = patterns.rescaled()
    # The threshold learns as the weight of one more input of typical size.
    bias_rate = patterns.fit_bias * or_one(patterns.mean(jnp.mean(patterns.x**2, axis=1)))

    def scored(weights: Array, bias: Array) -> _Unit:
        return _Unit(weights, bias, patterns.mask & (patterns.aligned_fields(weights, bias) <= 0))

    def update(state: tuple[_Unit, _Unit, Array]) -> tuple[_Unit, _Unit, Array]:
        unit, best, phase = state
        seen = jnp.cumsum(unit.is_wrong, dtype=jnp.int32)
        row = jnp.argmax(seen > phase.astype(jnp.float32) * (0.999999 / 2**32) * seen[-1])
        label = patterns.y[row]
        unit = scored(unit.weights + label * patterns.x[row], unit.bias + label * bias_rate)
        is_better = unit.is_wrong.sum() < best.is_wrong.sum()
        best = jax.tree.map(lambda new, old: jnp.where(is_better, new, old), unit, best)
        return unit, best, phase + jnp.uint32(_GOLDEN_STEP)

    zero = scored(jnp.zeros_like(patterns.x[0]), bias_rate * jnp.sign(patterns.y.sum()))
    start = zero, zero, jax.random.bits(key, (), jnp.uint32)
    (_, best, _), steps = iterate(update, start, lambda state: ~state[1].is_wrong.any(), max_steps)
    return restore(Fit(best.weights, best.bias, steps=steps))


fast_path(pocket)(vmap_over_loads(pocket))
