"""Bayes-optimal learning: the mean of all the teachers that could have given these labels."""

import jax.numpy as jnp
from jax import Array

from jaxcap.core.checks import choice, number_that, positive, step_count
from jaxcap.core.fit import Fit, Status, first_status
from jaxcap.core.patterns import Patterns
from jaxcap.core.types import Count, Scalar
from jaxcap.rules._all_loads import side_by_side
from jaxcap.rules._contract import rule
from jaxcap.rules._definition import declare
from jaxcap.solvers.message_passing import messages, posterior
from jaxcap.theory._tools import Floats
from jaxcap.theory.by_rule import Setting, Theory
from jaxcap.theory.learning import bayes_errors

_PRIORS = {"gaussian": messages.gaussian_beliefs, "binary": messages.binary_beliefs}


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
    graph = messages.as_graph(longer)
    is_valid = posterior.looks_independent(graph, key)
    state = posterior.posterior_mean(graph, _PRIORS[prior], noise, tolerance, max_steps)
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
