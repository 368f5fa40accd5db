"""Linear regression on real targets, with an optional ridge."""

from jax import Array

from jaxcap.core.checks import non_negative
from jaxcap.core.fit import Fit
from jaxcap.core.patterns import Patterns
from jaxcap.core.types import Scalar
from jaxcap.rules._contract import rule
from jaxcap.rules._ridge import declare_ridge, fit_ridge
from jaxcap.theory._tools import Floats
from jaxcap.theory.by_rule import Setting, Theory
from jaxcap.theory.ridge import modes_of, ridge_curve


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
