"""The Gibbs student: weights drawn at random, with a probability that falls with their loss."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.core import random
from jaxcap.core.checks import non_negative, optional, whole_number
from jaxcap.core.fit import Fit, Status, first_status
from jaxcap.core.norms import unit_length
from jaxcap.core.patterns import Patterns
from jaxcap.core.precision import target
from jaxcap.core.types import Count, Scalar, is_traced
from jaxcap.numerics.nested import Loads
from jaxcap.objectives import as_potential
from jaxcap.rules._contract import rule
from jaxcap.rules._rule import declare
from jaxcap.solvers import margin, sampling
from jaxcap.solvers.sampling import billiard, leapfrog
from jaxcap.theory._tools import Floats
from jaxcap.theory.by_rule import Setting, Theory
from jaxcap.theory.thermal import check_loss
from jaxcap.theory.thermal import gibbs as predicted

_COLD_LEGS, _WARM_LEGS, _LEG_INPUTS = 16, 60, 800


@rule(
    temperature=non_negative,
    potential=optional(as_potential),
    kappa=non_negative,
    legs=optional(functools.partial(whole_number, least=4)),
)
def gibbs(
    patterns: Patterns,
    key: Array,
    *,
    temperature: Scalar = 0.0,
    potential: Callable[[Array], Array] | None = None,
    kappa: Scalar = 0.0,
    legs: Count | None = None,
) -> Fit:
    """Draw weights of length 1 with a probability proportional to exp(−E/T).

    By default E counts the patterns whose stability γ is below κ. At T = 0 the weights are then
    uniform over the version space, which holds all that store the set. With a potential V, E is
    Σ V(γ). Two Markov chains run: a billiard for the count, and else Hamiltonian Monte Carlo.

    Args:
        key: each key gives another draw. The unit has no bias, so `fit_bias` is refused.
        temperature: T.
        potential: V, from `jaxcap.objectives` or any elementwise JAX function. It needs T > 0.
        kappa: κ, for the count.
        legs: how often each chain draws a new velocity; by default 16 at T = 0 and else 60,
            but at least 800/N.

    Returns:
        A `Fit`. It is `NOT_MIXED` unless each chain has made three independent draws; that
        test cannot see a valley which both chains miss. At T = 0 it is `NOT_SEPARABLE` if no
        weights reach κ, and its weights are then no draw.

    >>> x, y = [[1, 0, 0], [0, 1, 0]], [1, -1]
    >>> jaxcap.rules.gibbs(x, y, key=jax.random.key(1)).predict(x)
    array([ 1, -1], dtype=int32)

    References:
        Seung, Sompolinsky and Tishby, Phys. Rev. A 45, 6056 (1992).
    """
    if potential is not None:
        return _by_leapfrog(patterns, key, temperature, potential, legs)
    walls = billiard.Walls.of(patterns.y[:, None] * patterns.x, jnp.asarray(kappa))
    return _by_billiard(patterns, key, walls, temperature, kappa, legs)


def _legs(given: Count | None, n: int, is_cold: Any) -> Array:
    """With few inputs the test of mixing is noisy, and legs are cheap."""
    usual = jnp.maximum(jnp.where(is_cold, _COLD_LEGS, _WARM_LEGS), _LEG_INPUTS // n)
    return jnp.int32(usual if given is None else given)


def _random_starts(patterns: Patterns, key: Array) -> Array:
    if patterns.n < 2:
        raise ValueError("gibbs moves on a sphere, and so needs at least two inputs")
    return unit_length(random.normal(key, (2, patterns.n), patterns.x.dtype))


def _by_leapfrog(
    patterns: Patterns, key: Array, temperature: Scalar, potential: Any, legs: Count | None
) -> Fit:
    def energy(weights: Array) -> Array:
        # Masked rows get a stability at which V is no less safe than at the others.
        gamma = patterns.aligned_fields(weights)
        gamma = jnp.where(patterns.mask, gamma, gamma[patterns.mask.argmax()])
        return jnp.sum(potential(gamma), where=patterns.mask) / temperature

    start_key, key = jax.random.split(key)
    starts = jax.vmap(leapfrog.start)(_random_starts(patterns, start_key))
    legs, leg = _legs(legs, patterns.n, False), functools.partial(leapfrog.leg, energy)
    weights, has_mixed = sampling.sample(leg, patterns.aligned_fields, starts, key, legs)
    status = first_status(
        (~jnp.isfinite(energy(weights)), Status.NON_FINITE), (~has_mixed, Status.NOT_MIXED)
    )
    return Fit(weights, status=status, steps=legs)


def _by_billiard(
    patterns: Patterns,
    key: Array,
    walls: billiard.Walls,
    temperature: Scalar,
    kappa: Scalar,
    legs: Count | None,
) -> Fit:
    (start_key, key), is_cold = jax.random.split(key), jnp.asarray(temperature == 0)
    # At T = 0 the chains must start inside the version space, and its centre is the best place.
    frame = margin.Frame.around(patterns, may_rotate=True)
    solution = margin.solve(frame.patterns, max_steps=margin.step_cap(patterns) * is_cold)
    gap = frame.checked(frame.patterns, solution.gap)
    needs_centre = is_cold & patterns.mask.any()
    firsts = jnp.where(needs_centre, gap.weights, _random_starts(patterns, start_key))

    def stores(weights: Array) -> Array:
        return jnp.all(patterns.aligned_fields(weights) > kappa, where=patterns.mask)

    can_start = ~is_cold | stores(firsts[0])
    legs = can_start * _legs(legs, patterns.n, is_cold)
    starts = jax.vmap(functools.partial(billiard.start, walls, patterns.mask))(firsts)
    leg = functools.partial(billiard.leg, walls, 1 / jnp.asarray(temperature))
    # The version space is convex, so at T = 0 there are no wells for the fields to show.
    is_watched = patterns.mask & ~is_cold
    weights, has_mixed = sampling.sample(
        leg, lambda w: is_watched * (walls.rows @ w), starts, key, legs
    )
    status = first_status(
        (~can_start & (gap.is_impossible | gap.is_optimal), Status.NOT_SEPARABLE),
        (is_cold & ~stores(weights), Status.IMPRECISE),
        (~has_mixed, Status.NOT_MIXED),
    )
    return Fit(weights, status=status, steps=legs)


def _all_loads(
    patterns: Patterns, key: Array, loads: Loads, *, potential: Any, **options: Any
) -> tuple[Fit, None]:
    """The loads share the walls' products."""
    walls = billiard.Walls.of(patterns.y[:, None] * patterns.x, options["kappa"])

    def one_load(rows: Array) -> Fit:
        if potential is None:
            return _by_billiard(patterns.first(rows), key, walls, **options)
        return _by_leapfrog(
            patterns.first(rows), key, options["temperature"], potential, options["legs"]
        )

    return loads.map(one_load, not target().is_cpu), None


def _check(options: Mapping[str, Any], fit_bias: bool) -> None:
    if fit_bias:
        raise ValueError(
            "gibbs has no bias; pass fit_bias=False, or to an estimator fit_intercept=False"
        )
    if not is_traced(options["temperature"], options["kappa"]):
        check_loss(options["temperature"], options["potential"], options["kappa"])


def _curve(setting: Setting) -> Floats | None:
    if setting.measure not in ("training_error", "generalization_error"):
        return None
    loss = {name: setting.options[name] for name in ("temperature", "potential", "kappa")}
    found = predicted(setting.alphas, task=setting.data, **loss)
    return np.where(found.is_stable, getattr(found, setting.measure), np.nan)


declare(
    gibbs,
    all_loads=_all_loads,
    theory=Theory(_curve, ("temperature", "potential", "kappa", "legs")),
    is_stepwise=True,
    check=_check,
)
