"""Learning rules for one unit. They are all called in the same way::

    fit = rule(x, y, mask=None, key=None, fit_bias=False, **options)

`x` holds P patterns of N inputs, with shape (P, N). The fit is computed in float64, unless `x` is
float32 or is being traced by JAX. `y` holds any two labels, of which the larger is +1; only
`least_squares` takes real targets. Rows where `mask` is False are ignored. `key=None` means a fixed
key. `fit_bias` adds a bias b, which does not count in the norm of the weights w. The field of a
pattern is h = w·x + b, and the load is α = P/N. Every rule is a pure function, works under `jit`
and `vmap`, and returns a `Fit` whose status reports failure. A plain call also warns of it.
"""

from jaxcap.rules.adatron import adatron
from jaxcap.rules.bayes import bayes, reinforced_bp
from jaxcap.rules.feature_matrix import feature_matrix
from jaxcap.rules.gibbs import gibbs
from jaxcap.rules.hebb import clipped_hebb, hebb
from jaxcap.rules.hyper_ridge import gaussian_bump, hyper_ridge
from jaxcap.rules.inverse_hebb import inverse_hebb
from jaxcap.rules.least_squares import least_squares, pseudo_inverse
from jaxcap.rules.max_stability import max_stability
from jaxcap.rules.min_errors import min_errors
from jaxcap.rules.minimize import minimize
from jaxcap.rules.minover import minover
from jaxcap.rules.perceptron import perceptron
from jaxcap.rules.pocket import pocket
from jaxcap.rules.stabilization import stabilize, stabilized_inverse_hebb

__all__ = [
    "adatron",
    "bayes",
    "clipped_hebb",
    "feature_matrix",
    "gaussian_bump",
    "gibbs",
    "hebb",
    "hyper_ridge",
    "inverse_hebb",
    "least_squares",
    "max_stability",
    "min_errors",
    "minimize",
    "minover",
    "perceptron",
    "pocket",
    "pseudo_inverse",
    "reinforced_bp",
    "stabilize",
    "stabilized_inverse_hebb",
]
