"""The fast path of any rule that touches `x` only through products with vectors."""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxcap.core.fit import Fit
from jaxcap.core.patterns import Patterns
from jaxcap.core.rule import DEFINITIONS, FastPath


def vmap_over_loads(rule: Any) -> FastPath:
    """The loads share `x`, so under `vmap` their products with it merge into matrix products."""

    def fit_all(
        patterns: Patterns, key: Array, loads: np.ndarray, **options: Any
    ) -> tuple[Fit, None]:
        learn = DEFINITIONS[rule].learn
        fits = jax.vmap(lambda rows: learn(patterns.first(rows), key, **options))(loads)
        return fits, None

    return fit_all
