"""The pseudo-inverse rule: least squares, with an optional ridge."""

import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.checks import non_negative, optional
from jaxcap.core.fit import Fit
from jaxcap.core.patterns import Patterns
from jaxcap.core.types import Scalar
from jaxcap.numerics import nested
from jaxcap.numerics.least_squares import closed_form_status, is_precise, least_squares
from jaxcap.numerics.loads import Blocks, Loads
from jaxcap.numerics.span import is_wide
from jaxcap.rules._contract import rule
from jaxcap.rules._definition import Facts, declare
from jaxcap.rules._theory import Theory, least_squares_curve


@rule(ridge=optional(non_negative))
def pseudo_inverse(patterns: Patterns, key: Array, *, ridge: Scalar | None = None) -> Fit:
    """The shortest w among those that minimise |x w + b − y|² + `ridge` |w|².

    With no ridge and P ≤ N independent patterns, all get the same stability, √((1 − α)/α) for
    random labels at large N.

    >>> fit = jaxcap.rules.pseudo_inverse([[1, 0], [1, 1]], [1, 0])
    >>> np.round(fit.weights, 4)
    array([ 1., -2.])

    Args:
        x, y, mask, key, fit_bias: as for every rule; see `jaxcap.rules`.
        ridge: the strength of the penalty on the weights; by default there is none.

    Returns:
        A `Fit`. Dependent patterns give the same minimiser, as `RANK_DEFICIENT`. It is `IMPRECISE`
        where rounding may have changed the weights by over 1%.

    References:
        Personnaz, Guyon and Dreyfus, J. Physique Lett. 46, L359 (1985).
    """
    data, n = patterns.centred(), patterns.n
    x, y = (data.x, data.y) if ridge is None else _with_ridge(data.x, data.y, ridge)
    solution = least_squares(x, y)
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
    return Fit(weights, bias, closed_form_status(precise, is_deficient, solution))


def _with_ridge(x: Array, y: Array, ridge: Scalar) -> tuple[Array, Array]:
    """A ridge is √ridge times an identity: as N more rows or, for wide data, P more columns."""
    root, (p, n) = jnp.sqrt(lax.stop_gradient(ridge)), x.shape
    if is_wide(x):
        return jnp.hstack([x, root * jnp.eye(p, dtype=x.dtype)]), y
    return jnp.vstack([x, root * jnp.eye(n, dtype=x.dtype)]), jnp.pad(y, (0, n))


def _all_loads(
    patterns: Patterns, key: Array, loads: Loads, *, ridge: Scalar | None
) -> tuple[Fit, Array]:
    data = nested.centred_prefixes(patterns, loads.rows)

    def beyond(loads: Blocks) -> tuple[Array, Array]:
        weights, _, trusted = nested.regress(data.x, data.y, loads, 0.0 if ridge is None else ridge)
        return weights, trusted

    weights, trusted = nested.across_saturation(
        loads, lambda below: nested.interpolate(data.x, data.y, below, ridge), beyond
    )
    bias = data.bias(weights)
    return Fit(weights, bias), trusted & patterns.resolves(weights, bias)


declare(
    pseudo_inverse,
    Facts(
        all_loads=_all_loads,
        splits_at_saturation=True,
        is_quick=True,
        theory=Theory(least_squares_curve, ("ridge",)),
        ignores_zero_columns=True,
        has_scale=lambda options: True,
    ),
)
