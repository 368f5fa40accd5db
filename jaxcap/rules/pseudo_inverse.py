"""The pseudo-inverse rule: least squares on ±1 labels, with an optional ridge."""

from jax import Array

from jaxcap.core.checks import non_negative, optional
from jaxcap.core.fit import Fit
from jaxcap.core.patterns import Patterns
from jaxcap.core.types import Scalar
from jaxcap.rules._contract import rule
from jaxcap.rules._ridge import declare_ridge, fit_ridge
from jaxcap.theory.by_rule import Theory, least_squares_curve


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
