"""Find out whether a rule of the user's mistakes the padding for patterns."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.compiling.programs import call
from jaxcap.core.fit import Fit
from jaxcap.core.norms import unit_length
from jaxcap.core.patterns import Patterns
from jaxcap.core.random import seed_key
from jaxcap.core.types import is_transformed
from jaxcap.rules._rule import Rule


def check_padding(
    given: Rule, traced: Rule, rows: int, p: int, n: int, dtype: np.dtype, is_real: bool = False
) -> None:
    """Refuse a rule that never reads `mask`, and whose answer changes when it gets `p` rows.

    Sums are safe, since the padding is zero, and for labels so is the length of the weights. A
    random rule cannot be judged, because another shape gives it other random numbers.
    """
    if given.definition or rows == p or not {"mask", "key"} <= traced.own.code.ignored:
        return
    try:
        bare = given.traced(rows, n, dtype)
    except (TypeError, ValueError):  # it holds something with one entry for each of the p rows
        return
    if is_transformed(bare):
        return
    rng = np.random.default_rng(0)
    x = (0.5 + rng.standard_normal((p, n))).astype(dtype)
    y = np.where(np.arange(p) % 3, 1, -1).astype(dtype)
    alone, padded = call(_both_fits, bare, traced, x, y, optimise=False, rows=rows, is_real=is_real)
    if np.abs(np.asarray(alone) - np.asarray(padded)).max() > np.finfo(dtype).eps ** 0.25:
        raise ValueError(
            f"{given.name} ignores mask, and its fit changes with the rows of zeros that pad a "
            "smaller load; count with mask.sum(), and average with where=mask[:, None]"
        )


def _both_fits(
    bare: Rule, padded: Rule, x: Array, y: Array, *, rows: int, is_real: bool
) -> tuple[Array, Array]:
    def essence(fit: Fit) -> Array:
        unit = jnp.append(fit.weights, fit.bias)
        return unit if is_real or fit.unit == "hyper_ridge" else unit_length(unit)

    alone = bare.fit(Patterns.of(x[:rows], y[:rows]), seed_key(0))
    return essence(alone), essence(padded.fit(Patterns.of(x, y).first(rows), seed_key(0)))
