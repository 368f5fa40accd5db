"""The trials of a capacity curve that counts the sets which a rule stores."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.capacity.question import Question
from jaxcap.capacity.verdicts import NO, YES
from jaxcap.core.fit import Fit
from jaxcap.core.measures import pattern_stabilities
from jaxcap.core.patterns import Patterns
from jaxcap.engine.program import Program, trial_keys, trial_set
from jaxcap.experiments.retrying import with_retry
from jaxcap.numerics.loads import Loads
from jaxcap.rules._all_loads import fit_loads, loads_for
from jaxcap.rules._definition import LEFT_OUT
from jaxcap.rules._padding import check_padding
from jaxcap.rules._rule import Rule


def aimed(rule: Rule, question: Question, has_own_kappa: bool) -> Rule:
    """The rule with the options that the curve was given."""
    given = {"signs": question.signs, "max_steps": question.max_steps}
    options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    rule = rule.with_options(**options, fit_bias=rule.fit_bias or question.fit_bias)
    if question.kappa and rule.definition and "kappa" in rule.options and not has_own_kappa:
        try:
            return rule.with_options(kappa=question.kappa)
        except ValueError:
            warnings.warn(
                f"this rule cannot aim at kappa = {question.kappa:g}: it trains at 0, and kappa "
                "is only used to test the result; leave rule out for a better bound",
                RuntimeWarning,
                stacklevel=5,
            )
    return rule


def program_by_rule(
    question: Question, rule: Rule, sizes: np.ndarray, seed: int, dtype: np.dtype
) -> Program:
    """Its "verdicts" and "status" are those at `sizes`."""
    counts, places = np.unique(sizes, return_inverse=True)
    loads = loads_for(rule, Loads.of(counts, question.p), question.n)
    traced = rule.traced(question.p, question.n, dtype)
    check_padding(rule, traced, int(counts[0]), question.p, question.n, dtype)
    parameters = question, traced, loads, places
    return with_retry(_trial, parameters, seed, question.n, dtype)


def _trial(
    parameters: tuple[Question, Rule, Loads, Array], key: Array, trial: Array, vectorize: bool
) -> dict[str, Array]:
    """A rule that gives up has not stored the set, which is all that this claims."""
    question, rule, loads, places = parameters
    (x, y, _), is_valid = trial_set(question.task, key, trial, question.n, question.p)
    patterns, kappa = Patterns.of(x, y), question.kappa
    fits = fit_loads(rule, patterns, trial_keys(key, trial)[1], loads, vectorize)
    if fits.unit != question.unit:
        raise ValueError(f"the rule trains a {fits.unit}, so it needs unit={fits.unit!r}")

    def is_stored(fit: Fit, rows: Array) -> Array:
        least, sizes = pattern_stabilities(fit, patterns.first(rows)).min(), jnp.abs(fit.weights)
        # Zero weights have stability 0, which must not pass for meeting a negative κ.
        is_unit = (
            sizes.any() & jnp.all(sizes == sizes[0])
            if question.is_binary
            else sizes.any() | (least > 0)
        )
        return (least >= kappa) & ((least > 0) | (kappa < 0)) & is_unit

    verdicts = jnp.where(jax.vmap(is_stored)(fits, loads.rows), YES, NO).astype(jnp.int8)
    return {
        "verdicts": verdicts[places],
        "status": jnp.asarray(fits.status)[places],
        "is_unsure": jnp.any(fits.status == LEFT_OUT),
        "is_valid": is_valid,
    }
