"""The trials of a capacity curve that counts the sets which a rule stores."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.capacity.question import Question
from jaxcap.capacity.verdicts import verdict
from jaxcap.compiling.snapshots import Snapshot
from jaxcap.core.checks import warn
from jaxcap.core.fit import Fit
from jaxcap.core.measures import pattern_stabilities
from jaxcap.core.patterns import Patterns
from jaxcap.engine.program import Program, trial_keys, trial_set
from jaxcap.experiments.experiment import Experiment, with_retry
from jaxcap.experiments.measures import measured_fit, traced_for_fits, where_sound
from jaxcap.numerics.loads import Loads
from jaxcap.rules._all_loads import fit_loads, loads_for
from jaxcap.rules._definition import LEFT_OUT
from jaxcap.rules._padding import check_padding
from jaxcap.rules._rule import Rule


def aimed(rule: Rule, question: Question, has_own_kappa: bool) -> Rule:
    """The rule with the options that the curve was given."""
    given = {"signs": question.signs, rule.facts.step_limit: question.max_steps}
    options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    rule = rule.with_options(**options, fit_bias=rule.fit_bias or question.fit_bias)
    if question.kappa and rule.definition and "kappa" in rule.options and not has_own_kappa:
        try:
            return rule.with_options(kappa=question.kappa)
        except ValueError:
            warn(
                f"this rule cannot aim at kappa = {question.kappa:g}: it trains at 0, and kappa "
                "is only used to test the result; leave rule out for a better bound"
            )
    return rule


class _Plan(NamedTuple):
    question: Question
    rule: Rule
    loads: Loads
    places: np.ndarray  # of the sizes that were asked about, among the loads
    measures: dict[str, Snapshot]


def program_by_rule(
    question: Question, rule: Rule, sizes: np.ndarray, experiment: Experiment
) -> Program:
    """Its "verdicts", "status" and other measures are those at `sizes`."""
    counts, places = np.unique(sizes, return_inverse=True)
    n, p, least, dtype = question.n, question.p, int(counts[0]), experiment.dtype
    traced = rule.traced(p, n, dtype)
    check_padding(rule, traced, least, p, n, dtype)
    measures = traced_for_fits(experiment.measures, traced, question.task, n, p, least, dtype)
    plan = _Plan(question, traced, loads_for(rule, Loads.of(counts, p), n), places, measures)
    return with_retry(_trial, plan, experiment.seed, n, dtype)


def _trial(plan: _Plan, key: Array, trial: Array, vectorize: bool) -> dict[str, Array]:
    """A rule that gives up has not stored the set, which is all that this claims."""
    question, rule, loads, places, measures = plan
    sample, is_valid = trial_set(question.task, key, trial, question.n, question.p)
    patterns, kappa = Patterns.of(sample.x, sample.y), question.kappa
    fits = fit_loads(rule, patterns, trial_keys(key, trial)[1], loads, vectorize)
    if fits.unit != question.unit:
        raise ValueError(f"the rule trains a {fits.unit}, so it needs unit={fits.unit!r}")

    def judged(fit: Fit, rows: Array) -> dict[str, Array]:
        least, sizes = pattern_stabilities(fit, patterns.first(rows)).min(), jnp.abs(fit.weights)
        # Zero weights have stability 0, which must not pass for meeting a negative κ.
        is_unit = sizes.any() & jnp.all(sizes == sizes[0])
        if not question.is_binary:
            is_unit = sizes.any() | (least > 0)
        is_stored = (least >= kappa) & ((least > 0) | (kappa < 0)) & is_unit
        own = where_sound(fit.status, measured_fit(measures, fit, sample, rows))
        return own | {"verdicts": verdict(is_stored, ~is_stored), "status": jnp.asarray(fit.status)}

    results = {name: each[places] for name, each in jax.vmap(judged)(fits, loads.rows).items()}
    return results | {"is_unsure": jnp.any(fits.status == LEFT_OUT), "is_valid": is_valid}
