"""The AdaTron: coordinate ascent on the embedding strengths."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.checks import number_that, positive, step_count
from jaxcap.core.fit import Fit
from jaxcap.core.linalg import or_one
from jaxcap.core.patterns import Patterns
from jaxcap.core.rule import fast_path, rule
from jaxcap.rules._all_loads import vmap_over_loads
from jaxcap.rules._embedding import until_gap_closes

_BLOCK = 4
_State = tuple[Array, Array, Array]


@rule(
    rate=number_that(lambda rate: 0 < rate < 2, "between 0 and 2"),
    tolerance=positive,
    max_passes=step_count,
)
def adatron(
    patterns: Patterns,
    key: Array,
    *,
    rate: Any = 1.0,
    tolerance: Any = 1e-4,
    max_passes: int = 5000,
) -> Fit:
    """With w = Σ u y x, present the patterns in turn and set δu = max(−u, `rate` (1 − X)/|x|²).

    X is the aligned field y (w·x + b). It stops when the duality gap proves the stability to be
    within `tolerance` of the optimum, relatively. `steps` counts the passes. A set that cannot be
    stored nearly always ends as `MAX_STEPS`.

    >>> fit = jaxcap.rules.adatron([[1, 0], [1, 1]], [1, 0])
    >>> print(f"{fit.weights[1] / fit.weights[0]:.2f}")
    -2.00

    Reference: Anlauf and Biehl, Europhys. Lett. 10, 687 (1989).
    """
    patterns, restore = patterns.rescaled()
    squares = jnp.sum(patterns.x**2, axis=1)
    # The threshold is the multiplier of Σ u y = 0: a weight on a constant input of this square
    # during a pass, and moved on by the imbalance after it.
    stiffness = patterns.fit_bias * patterns.mean(squares) / patterns.n

    def present(unit: tuple[Array, Array], row: tuple[Array, ...]) -> tuple[Any, Array]:
        (weights, bias), (x, y, square, strength) = unit, row
        wanted = rate * (y * y - y * (x @ weights + bias)) / or_one(square + stiffness)
        change = jnp.maximum(-strength, wanted)
        return (weights + change * y * x, bias + stiffness * change * y), strength + change

    def one_pass(_: Array, state: _State) -> _State:
        weights, strengths, bias = state
        rows = patterns.x, patterns.y, squares, strengths
        (weights, bias), strengths = lax.scan(present, (weights, bias), rows)
        return weights, strengths, bias + stiffness * (strengths @ patterns.y) / 2

    start = jnp.zeros_like(patterns.x[0]), jnp.zeros_like(squares), jnp.zeros_like(squares[0])
    return restore(
        until_gap_closes(
            patterns,
            lambda state, passes: lax.fori_loop(0, passes, one_pass, state),
            start,
            _BLOCK,
            tolerance,
            max_passes,
        )
    )


fast_path(adatron)(vmap_over_loads(adatron))
