"""The rules that pass messages: the Bayes student, and reinforced BP for ±1 weights."""

import math

import jax.numpy as jnp
from jax import Array

from jaxcap.core.checks import choice, number_that, optional, positive, real, step_count
from jaxcap.core.fit import Fit, Status, first_status
from jaxcap.core.patterns import Patterns
from jaxcap.core.precision import epsilon
from jaxcap.core.types import Count, Scalar
from jaxcap.rules._all_loads import side_by_side
from jaxcap.rules._contract import rule
from jaxcap.rules._rule import declare
from jaxcap.solvers import message_passing
from jaxcap.theory._tools import Floats
from jaxcap.theory.by_rule import Setting, Theory, bayes_errors

_PRIORS = {"gaussian": message_passing.gaussian_beliefs, "binary": message_passing.binary_beliefs}


def _known_prior(name: str, value: str) -> str:
    choice(name, value, _PRIORS)
    return value


@rule(
    ("prior",),
    prior=_known_prior,
    noise=number_that(lambda noise: (noise >= 0) & (noise < 0.5), "at least 0 and below 1/2"),
    tolerance=positive,
    max_steps=step_count,
)
def bayes(
    patterns: Patterns,
    key: Array,
    *,
    prior: str = "gaussian",
    noise: Scalar = 0.0,
    tolerance: Scalar = 1e-4,
    max_steps: Count = 1000,
) -> Fit:
    """The posterior mean of the teacher's weights, by approximate message passing.

    No rule generalises better, if `prior` and `noise` are the teacher's and N is large. The
    exception is a ±1 teacher between the loads 1.245 and 1.493: the labels then identify it, but
    message passing stops at a fixed point with a higher error. The inputs must be independent,
    centred and of equal variance. `fit_bias` centres them, and gives the bias a prior with the same
    spread as the field.

    Args:
        prior: the teacher's weights are standard normal ("gaussian") or ±1 ("binary").
        noise: the probability that a label was flipped.
        tolerance: stop when a step changes the weights by less than this fraction of their length.
        max_steps: the maximum number of steps, whose damping increases as they go on.

    Returns:
        A `Fit` whose weights are means, so under the ±1 prior they lie between −1 and 1. The
        status is `DIVERGED` if the inputs are visibly correlated or uncentred. Labels that no such
        teacher could give end as `MAX_STEPS` or `DIVERGED`.

    >>> task = jaxcap.tasks.teacher(weights="binary")
    >>> x, y, teacher = task.sample(jax.random.key(0), n=101, p=250)
    >>> fit = jaxcap.rules.bayes(x, y, prior="binary")
    >>> bool(jnp.all(jnp.sign(fit.weights) == teacher))
    True

    References:
        Opper and Winther, Phys. Rev. Lett. 76, 1964 (1996).
        Barbier, Krzakala, Macris, Miolane and Zdeborová, PNAS 116, 5451 (2019).
    """
    longer, constant = patterns.with_constant_input()
    graph = message_passing.as_graph(longer)
    is_valid = message_passing.looks_independent(graph, key)
    state = message_passing.posterior_mean(graph, _PRIORS[prior], noise, tolerance, max_steps)
    mean = state.beliefs.mean
    is_finite = jnp.isfinite(mean).all()
    weights, bias = constant.split(jnp.where(is_finite, mean, 0))
    status = first_status(
        (~is_valid | ~is_finite, Status.DIVERGED),
        (~state.has_settled, Status.MAX_STEPS),
        (~patterns.resolves(weights, bias), Status.IMPRECISE),
    )
    return Fit(weights, bias, status, state.steps)


def _curve(setting: Setting) -> Floats | None:
    """It is that of a student who assumes the teacher's own prior and noise."""
    options, data = setting.options, setting.data
    is_matched = (options["prior"], options["noise"]) == (data.weights, data.noise)
    if not is_matched or setting.measure != "generalization_error":
        return None
    return bayes_errors(data, setting.alphas).generalization_error


declare(
    bayes,
    all_loads=side_by_side(bayes),
    theory=Theory(_curve, ("prior", "noise")),
    if_diverged="whiten the inputs",
)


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

    found = message_passing.search_signs(
        message_passing.as_graph(longer, level), count_errors, key, rate, max_steps
    )
    status = first_status((found.errors > 0, Status.MAX_STEPS))
    return Fit(*as_unit(found.best), status, found.steps)


declare(reinforced_bp, is_stepwise=True)
