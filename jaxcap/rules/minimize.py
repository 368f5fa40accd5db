"""The rule that any potential defines."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap import objectives
from jaxcap.core.checks import as_optimizer, finite_vector, non_negative, optional, whole_number
from jaxcap.core.data import as_numbers, check_finite, one_per_row
from jaxcap.core.fit import Fit, first_status
from jaxcap.core.patterns import Patterns
from jaxcap.core.types import ArrayLike, Scalar, is_traced
from jaxcap.numerics.nested import Loads
from jaxcap.objectives import as_potential
from jaxcap.rules._contract import rule
from jaxcap.rules._rule import DEFINITIONS, LEFT_OUT, declare
from jaxcap.solvers import smooth
from jaxcap.theory.by_rule import Theory, potential_curve

_EXPONENTIAL = objectives.exponential()


def as_row_weights(name: str, value: ArrayLike) -> np.ndarray | Array:
    """One finite number, zero or above, for each pattern."""
    weights = as_numbers(name, value)
    if weights.ndim != 1 or not len(weights):
        raise ValueError(f"{name} must be a vector with one entry per row, not {weights.shape}")
    check_finite(name, weights)
    if not is_traced(weights) and np.min(np.asarray(weights)) < 0:
        raise ValueError(f"{name} is negative in row {np.argmin(np.asarray(weights))}")
    return weights


@rule(
    ("max_steps", "optimizer", "record"),
    potential=as_potential,
    optimizer=optional(as_optimizer),
    initial=optional(finite_vector),
    max_steps=optional(whole_number),
    record=lambda _, value: bool(value),
    penalty=optional(non_negative),
    sample_weight=optional(as_row_weights),
)
def minimize(
    patterns: Patterns,
    key: Array,
    *,
    potential: Callable[[Array], Array] = _EXPONENTIAL,
    optimizer: Any = None,
    initial: ArrayLike | None = None,
    max_steps: int | None = None,
    record: bool = False,
    penalty: Scalar | None = None,
    sample_weight: ArrayLike | None = None,
) -> Fit:
    """Minimise the loss Σ V(γ), where V is a potential and γ = y (w·x + b) for each pattern.

    By default the weights lie on the unit sphere, |w| = 1. With `penalty` = λ their length is free
    and the loss is Σ V(γ) + λ N |w|²/2, where for a convex V the minimum is global. On the sphere
    it is global if V is convex and longer weights would lower the loss further, as is the case
    below capacity. Otherwise it is local. Differentiating the fit gives the derivative of the
    minimiser, whatever the optimiser.

    Args:
        potential: V, from `jaxcap.objectives` or any elementwise JAX function. It may have kinks.
        optimizer: an optax optimiser; by default Newton's method, which needs no tuning.
        initial: the starting weights; by default Hebb's on the sphere, and zero under a penalty.
        max_steps: the maximum number of steps; by default 1000, or 10,000 with an optax optimiser.
        record: keep `fit.trajectory`, with the `weights`, `bias` and `loss` after each step. The
            loss is per pattern. On the sphere it is the logarithm of that, for the potentials built
            on an exponential.
        penalty: λ, which is 1/(C N) for scikit-learn's C. The bias is not penalised, and where
            the loss is flat in it, it is the middle of the flat stretch. With 0, components of the
            weights that affect no pattern's field are zero. None keeps the weights on the sphere.
        sample_weight: how many times each pattern counts in the sum.

    Returns:
        A `Fit`. Its status is `UNBOUNDED` where no minimum exists, as for the logistic loss with no
        penalty on separable or quasi-separable data, and `IMPRECISE` where rounding keeps it from
        being located. A V that gives NaN, overflows or underflows ends as `NON_FINITE`, one with a
        pole as `DIVERGED`, and one with no slope as `MAX_STEPS`.

    >>> x, y = [[1, 0], [1, 1]], [1, 0]
    >>> fit = jaxcap.rules.minimize(x, y, potential=lambda gamma: jnp.exp(-20 * gamma))
    >>> print(f"{jaxcap.stabilities(fit, x, y).min():.2f}")
    0.44

    References:
        Bouten, Schietse and Van den Broeck, Phys. Rev. E 52, 1958 (1995); Cortes and Vapnik,
        Mach. Learn. 20, 273 (1995).
    """
    search = {"optimizer": optimizer, "initial": initial, "max_steps": max_steps, "record": record}
    loss = {"potential": potential, "penalty": penalty, "sample_weight": sample_weight}
    return _fit(patterns, key, **loss, **search)


def _fit(
    patterns: Patterns, key: Array, *, initial: Any, sample_weight: Any, **options: Any
) -> Fit:
    start = None if initial is None else patterns.per_input("initial", initial)
    counts = _per_row(patterns, sample_weight)
    return smooth.solve(patterns, initial=start, sample_weight=counts, **options)


def _first_attempt(patterns: Patterns, key: Array, **options: Any) -> Fit:
    """Most of the code under a penalty is for a penalty of zero."""
    fit = _fit(patterns, key, **options, has_decay=True)
    is_left_out = options["penalty"] is not None and options["penalty"] == 0
    return dataclasses.replace(
        fit, status=first_status((is_left_out, LEFT_OUT), (True, fit.status))
    )


def _per_row(patterns: Patterns, sample_weight: ArrayLike | None) -> Array | None:
    if sample_weight is None:
        return None
    weights = one_per_row("sample_weight", sample_weight, len(patterns.y))
    return jnp.asarray(weights, patterns.x.dtype)


def _all_loads(
    patterns: Patterns, key: Array, loads: Loads, **options: Any
) -> tuple[Fit, Array | None]:
    # These options affect the optimiser's path, so they need the plain rule and not the fast path.
    is_steered = any(options[name] is not None for name in ("optimizer", "initial", "max_steps"))
    if is_steered or options["record"]:
        learn = DEFINITIONS[minimize].learn
        return loads.map(lambda rows: learn(patterns.first(rows), key, **options)), None
    loss = {
        "penalty": options["penalty"],
        "sample_weight": _per_row(patterns, options["sample_weight"]),
    }
    return smooth.solve_nested(patterns, options["potential"], loads, **loss)


def _revision(options: Mapping[str, Any]) -> int:
    """Under a penalty, revision 1 could be wrong for a V with straight parts."""
    potential = options["potential"]
    is_curved = potential.is_log or potential.name == "quadratic"
    return 1 if options["penalty"] is None or is_curved else 2


declare(
    minimize,
    all_loads=_all_loads,
    is_quick=True,
    first_attempt=_first_attempt,
    theory=Theory(
        lambda setting: potential_curve(setting.options["potential"], setting),
        ("potential", "penalty", "optimizer", "initial", "record"),
    ),
    ignores_zero_columns=True,
    has_scale=lambda options: options["penalty"] is not None,
    if_diverged="look for a pole in the potential, or lower your optimiser's rate",
    revision=_revision,
)
