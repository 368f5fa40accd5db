"""Ridge regression: `pseudo_inverse` on labels, and `least_squares` on real targets."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.checks import non_negative, optional
from jaxcap.core.fit import Fit
from jaxcap.core.patterns import Centred, Patterns
from jaxcap.core.types import Scalar
from jaxcap.numerics import nested
from jaxcap.numerics.least_squares import closed_form_status, is_precise, solve_least_squares
from jaxcap.numerics.nested import Blocks, Loads
from jaxcap.numerics.span import is_wide
from jaxcap.rules._contract import rule
from jaxcap.rules._rule import declare
from jaxcap.theory._tools import Floats
from jaxcap.theory.by_rule import Setting, Theory, least_squares_curve
from jaxcap.theory.ridge import modes_of, ridge_curve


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


@rule(ridge=optional(non_negative))
def pseudo_inverse(patterns: Patterns, key: Array, *, ridge: Scalar | None = None) -> Fit:
    """The pseudo-inverse rule: least squares on ±1 labels, with an optional ridge penalty.

    It returns the w of smallest norm among those that minimise |x w + b − y|² + `ridge` |w|².

    With no ridge, P ≤ N linearly independent patterns all get the same stability. For random labels
    at large N it is √((1 − α)/α), where α = P/N.

    >>> fit = jaxcap.rules.pseudo_inverse([[1, 0], [1, 1]], [1, 0])
    >>> np.round(fit.weights, 4)
    array([ 1., -2.])

    Args:
        x, y, mask, key, fit_bias: as for every rule; see `jaxcap.rules`.
        ridge: the strength of the penalty on the weights; by default there is none.

    Returns:
        A `Fit`. For linearly dependent patterns it holds that same minimiser, with the status
        `RANK_DEFICIENT`. It is `IMPRECISE` where rounding may have changed the weights by over 1%.

    References:
        Personnaz, Guyon and Dreyfus, J. Physique Lett. 46, L359 (1985).
    """
    return fit_ridge(patterns, ridge, "perceptron")


declare_ridge(pseudo_inverse, "perceptron", Theory(least_squares_curve, ("ridge",)))


@rule(is_real=True, ridge=non_negative)
def least_squares(patterns: Patterns, key: Array, *, ridge: Scalar = 0.0) -> Fit:
    """Linear regression on real targets y, with an optional ridge penalty.

    It returns the w of smallest norm among those that minimise |x w + b − y|² + `ridge` |w|².

    The targets are always taken as numbers. For labels, use `pseudo_inverse`.

    >>> fit = jaxcap.rules.least_squares([[0], [1], [2]], [1.5, 2.0, 2.5], fit_bias=True)
    >>> fit.predict([[4]]).round(4)
    array([3.5])

    Args:
        x, mask, key, fit_bias: as for every rule; see `jaxcap.rules`.
        y: one real target for each row.
        ridge: the strength of the penalty on the weights, which is scikit-learn's `alpha`.

    Returns:
        The `Fit` of a linear unit, with the statuses of `pseudo_inverse`.
    """
    return fit_ridge(patterns, ridge, "linear")


def _curve(setting: Setting) -> Floats | None:
    data, ridge = setting.data, setting.options["ridge"]
    if setting.measure not in ("training_mse", "test_mse") or setting.n is None:
        return None
    modes = modes_of(data.covariance, data.teacher, setting.n)
    curve = ridge_curve(setting.alphas * setting.n, *modes, data.noise, ridge, setting.fit_bias)
    return getattr(curve, setting.measure)


declare_ridge(least_squares, "linear", Theory(_curve, ("ridge",)))
