"""Ridge regression, which `pseudo_inverse` does on labels and `least_squares` on real targets."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.fit import Fit
from jaxcap.core.patterns import Centred, Patterns
from jaxcap.core.types import Scalar
from jaxcap.numerics import nested
from jaxcap.numerics.least_squares import closed_form_status, is_precise, solve_least_squares
from jaxcap.numerics.loads import Blocks, Loads
from jaxcap.numerics.span import is_wide
from jaxcap.rules._definition import declare
from jaxcap.theory.by_rule import Theory


def fit_ridge(patterns: Patterns, ridge: Scalar | None, unit: str) -> Fit:
    data, n = patterns.centred(), patterns.n
    x, y = (data.x, data.y) if ridge is None else _with_ridge(data.x, data.y, ridge)
    solution = solve_least_squares(x, y)
    weights = solution.weights
    if ridge is not None:
        # A strong ridge leaves weights far below the rounding of y. One Newton step finds them.
        weights += lax.stop_gradient(solution.inverse @ (solution.residual @ x @ solution.inverse))
        # √ridge has no derivative at 0, but the weights have. This term is zero, and supplies it.
        slope = solution.inverse @ (weights @ solution.inverse)
        weights -= (ridge - lax.stop_gradient(ridge)) * slope
    weights = weights[:n]
    bias = data.bias(weights)
    precise = is_precise(x, y, solution) & patterns.resolves(weights, bias)
    is_deficient = solution.rank < jnp.minimum(data.size, n)
    return Fit(weights, bias, closed_form_status(precise, is_deficient, solution), unit=unit)


def _with_ridge(x: Array, y: Array, ridge: Scalar) -> tuple[Array, Array]:
    """A ridge is √ridge times an identity: as N more rows or, for wide data, P more columns."""
    root, (p, n) = jnp.sqrt(lax.stop_gradient(ridge)), x.shape
    if is_wide(x):
        return jnp.hstack([x, root * jnp.eye(p, dtype=x.dtype)]), y
    return jnp.vstack([x, root * jnp.eye(n, dtype=x.dtype)]), jnp.pad(y, (0, n))


def declare_ridge(rule: Any, unit: str, theory: Theory) -> None:
    def checked(
        patterns: Patterns, data: Centred, weights: Array, trusted: Array
    ) -> tuple[Fit, Array]:
        bias = data.bias(weights)
        return Fit(weights, bias, unit=unit), trusted & patterns.resolves(weights, bias)

    def all_loads(
        patterns: Patterns, key: Array, loads: Loads, *, ridge: Scalar | None
    ) -> tuple[Fit, Array]:
        data = nested.centred_prefixes(patterns, loads.rows)

        def below(loads: Loads) -> tuple[Array, Array]:
            return nested.interpolate(data.x, data.y, loads, ridge)

        def beyond(loads: Blocks) -> tuple[Array, Array]:
            weights, _, trusted = nested.regress(
                data.x, data.y, loads, 0.0 if ridge is None else ridge
            )
            return weights, trusted

        return checked(patterns, data, *nested.across_saturation(loads, below, beyond))

    def all_ridges(
        patterns: Patterns, key: Array, loads: Loads, *, ridge: Scalar
    ) -> tuple[Fit, Array]:
        data = nested.centred_prefixes(patterns, loads.rows)
        solutions = loads.map(
            lambda rows: nested.regress_by_spectrum(data.x, data.y, rows - patterns.fit_bias, ridge)
        )
        return checked(patterns, data, *solutions)

    declare(
        rule,
        all_loads=all_loads,
        across_grid=all_ridges,
        splits_at_saturation=True,
        is_quick=True,
        theory=theory,
        ignores_zero_columns=True,
        has_scale=lambda options: True,
    )
