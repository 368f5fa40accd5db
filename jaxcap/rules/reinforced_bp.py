"""Reinforced belief propagation, which finds weights of ±1."""

import math

import jax.numpy as jnp
from jax import Array

from jaxcap.core.checks import number_that, optional, real, step_count
from jaxcap.core.fit import Fit, Status, first_status
from jaxcap.core.patterns import Patterns
from jaxcap.core.precision import epsilon
from jaxcap.core.types import Count, Scalar
from jaxcap.rules._contract import rule
from jaxcap.rules._definition import declare
from jaxcap.solvers.message_passing import messages, reinforced


@rule(
    kappa=real,
    rate=optional(number_that(lambda rate: (rate > 0) & (rate < 1), "between 0 and 1")),
    max_steps=step_count,
)
def reinforced_bp(
    patterns: Patterns,
    key: Array,
    *,
    kappa: Scalar = 0.0,
    rate: Scalar | None = None,
    max_steps: Count = 8000,
) -> Fit:
    """Search for ±1 weights that store the patterns, by reinforced belief propagation.

    Message passing estimates each weight's mean over all solutions as tanh B, where B is the sum of
    the messages to that weight. At step t, (1 − (1 − `rate`)^t) times the last B is added to the
    new one, which slowly drives every weight to +1 or −1. An attempt that fails is repeated at half
    the rate, with a small random field from `key`; every fifth attempt starts again at `rate`. On
    large random sets this works up to a load near 0.75, although solutions exist up to 0.833.

    The messages are float32. Whether the set is stored is checked on `x` itself, every 10 steps.

    Args:
        kappa: if not zero, the stability y (w·x + b)/√N that every pattern must reach.
        rate: the reinforcement rate of the first attempt, which lasts 2/`rate` steps. A lower rate
            is slower, and stores more patterns. By default it is 4/N, kept between 0.016 and 0.3.
        max_steps: the maximum number of steps, for all attempts together.

    Returns:
        A `Fit` with weights of ±1 and, with `fit_bias`, a real bias. `MAX_STEPS` comes with
        the weights that made the fewest errors, and does not mean that there is no solution.

    >>> x, y, _ = jaxcap.tasks.random().sample(jax.random.key(0), n=101, p=60)
    >>> fit = jaxcap.rules.reinforced_bp(x, y)
    >>> np.unique(fit.weights).tolist(), float(jaxcap.training_error(fit, x, y))
    ([-1.0, 1.0], 0.0)

    References:
        Braunstein and Zecchina, Phys. Rev. Lett. 96, 030201 (2006).
    """
    if rate is None:
        rate = min(max(4 / patterns.n, 0.016), 0.3)
    longer, constant = patterns.with_constant_input()
    root_n, eps = math.sqrt(patterns.n), epsilon(patterns.x)
    level = (kappa - 4 * eps * jnp.abs(kappa)) * root_n  # a field of 3 reaches κ = 3/√N
    # A field that is zero but for rounding is an error.
    rounding = root_n * eps * jnp.abs(patterns.x).sum(axis=1)
    least = jnp.where(kappa == 0, rounding, level)

    def as_unit(weights_and_threshold: Array) -> tuple[Array, Array]:
        return constant.split(weights_and_threshold.astype(patterns.x.dtype))

    def count_errors(unit: Array) -> Array:
        return jnp.sum(patterns.mask & ~(patterns.aligned_fields(*as_unit(unit)) > least))

    found = reinforced.search_signs(
        messages.as_graph(longer, level), count_errors, key, rate, max_steps
    )
    status = first_status((found.errors > 0, Status.MAX_STEPS))
    return Fit(*as_unit(found.best), status, found.steps)


declare(reinforced_bp, is_stepwise=True)
