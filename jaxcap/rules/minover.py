"""Minover: Hebbian steps on the least stable pattern."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.checks import positive, step_count
from jaxcap.core.fit import Fit
from jaxcap.core.margin.bounds import weakest_pair
from jaxcap.core.patterns import Patterns
from jaxcap.core.rule import fast_path, rule
from jaxcap.rules._all_loads import vmap_over_loads
from jaxcap.rules._embedding import until_gap_closes

_BLOCK = 50


@rule(tolerance=positive, max_steps=step_count)
def minover(
    patterns: Patterns, key: Array, *, tolerance: Any = 0.01, max_steps: int = 200_000
) -> Fit:
    """Add y x to w, again and again, for the pattern of least stability.

    With `fit_bias` each step takes the least stable pattern of each class. It stops when the
    duality gap, checked every 50 steps, proves the stability to be within `tolerance` of the
    optimum, relatively. A set that cannot be stored nearly always ends as `MAX_STEPS`.

    >>> fit = jaxcap.rules.minover([[1, 0], [1, 1]], [1, 0])
    >>> bool(jaxcap.stabilities(fit, [[1, 0], [1, 1]], [1, 0]).min() > 0.99 * 0.2**0.5)
    True

    Reference: Krauth and Mézard, J. Phys. A 20, L745 (1987).
    """
    patterns, restore = patterns.rescaled()

    def step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        weights, strengths = state
        pair = weakest_pair(patterns, patterns.aligned_fields(weights))
        return weights + patterns.y[pair] @ patterns.x[pair], strengths.at[pair].add(1)

    start = jnp.zeros_like(patterns.x[0]), jnp.zeros_like(patterns.y)
    return restore(
        until_gap_closes(
            patterns,
            lambda state, steps: lax.fori_loop(0, steps, step, state),
            start,
            _BLOCK,
            tolerance,
            max_steps,
        )
    )


fast_path(minover)(vmap_over_loads(minover))
