"""A capacity curve's trials: verdicts by proof, or by what a rule stores."""

import dataclasses
import functools
import warnings
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.capacity import binary, large_sets
from jaxcap.capacity.axis import Axis
from jaxcap.capacity.bisection import Question, critical_sizes
from jaxcap.core.fit import Fit
from jaxcap.core.precision import computing_in
from jaxcap.core.random import released_streams
from jaxcap.core.task import check_draws
from jaxcap.core.tracing import own_code_digest
from jaxcap.engine import memory
from jaxcap.engine.experiment import Experiment, Program, trial_set
from jaxcap.engine.run import refuse_traced
from jaxcap.rules._binding import RuleLike, bind, with_options
from jaxcap.sweeps.design import Design
from jaxcap.sweeps.experiment import sweep_experiment

_WIDENING = 3
_COPIES_ON_HOST = 8


def by_proof(
    question: Question, axis: Axis, is_binary: bool, seed: int, dtype: np.dtype
) -> tuple[Experiment, dict[str, Any]]:
    """The experiment, and the settings that only it knows.

    A trial gives the largest size that is proved storable and the least that is proved not to be.
    """
    n, p = question.n, question.p
    with computing_in(dtype), released_streams():
        task = question.task._traced(n, p, dtype)
    refuse_traced(task)
    settings = {"program": digest} if (digest := own_code_digest(task)) else {}
    if is_binary:
        max_nodes = None if question.max_steps is None else int(question.max_steps)
        program = binary.program(task, n, p, float(question.kappa), max_nodes, seed)
        experiment = Experiment([program], dtype, lambda sizes: {"critical": sizes})
        return experiment, settings | {"method": binary.method(n)}

    def assemble(results: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        check_draws(results["is_valid"])
        return {"critical": results["critical"]}

    width = n if axis.features is None else int(axis.features.max())
    question = dataclasses.replace(question, task=task)
    program = _program(question, width, seed)
    if large_sets.suits(question, dtype):
        memory.check(_COPIES_ON_HOST * 8.0 * p * n, "one trial needs", Experiment.remedy)
        program = Program(large_sets.critical_sizes, question, seed, retry=program, on_host=True)
    return Experiment([program], dtype, assemble, least_bytes=4.0 * p * width), settings


def _program(question: Question, width: int, seed: int) -> Program:
    """Only `width` columns are drawn. A set that they do not store is tried again with more."""
    signs = None if question.signs is None else question.signs[:width]
    narrow, left_out = dataclasses.replace(question, n=width, signs=signs), question.n - width
    wider = _program(question, min(_WIDENING * width, question.n), seed) if left_out else None
    return Program(_critical_sizes, (narrow, left_out), seed, retry=wider)


def _critical_sizes(
    parameters: tuple[Question, Array], key: Array, trial: Array, vectorize: bool
) -> dict[str, Array]:
    question, left_out = parameters
    sizes = critical_sizes(question, key, trial, vectorize)
    _, is_valid = trial_set(question.task, key, trial, question.n, question.p)
    return {
        "critical": sizes + left_out,
        "is_unsure": sizes[0] == 0,
        "is_valid": is_valid,
    }


def by_rule(
    question: Question, axis: Axis, rule: RuleLike, is_binary: bool, seed: int, dtype: np.dtype
) -> tuple[Experiment, dict[str, Any]]:
    """As `by_proof`. A rule that gives up has not stored the set, which is all that this claims."""
    n, kappa = question.n, question.kappa
    measures = {"counts": functools.partial(_counts, unit=question.unit, is_binary=is_binary)}
    rule, alphas = _with_the_question(rule, question), np.unique(axis.sizes) / n
    design = Design.checked(rule, n, alphas, question.task, measures=measures)
    experiment, sweep = sweep_experiment(design, seed, dtype)

    def assemble(*results: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        arrays = {name: values[0] for name, values in experiment.assemble(*results).items()}
        least = arrays["min_stability"]
        is_stored = (least >= kappa) & ((least > 0) | (kappa < 0))
        # Zero weights have stability 0, which must not pass for meeting a negative κ.
        is_stored &= arrays["counts"] | ((least > 0) & (not is_binary))
        return {"is_stored": is_stored, "status": arrays["status"]}

    settings = {"trained": sweep.settings["rules"][0], "program": sweep.settings.get("program")}
    return dataclasses.replace(experiment, assemble=assemble), settings


def _with_the_question(rule: RuleLike, question: Question) -> RuleLike:
    given = {"signs": question.signs, "max_steps": question.max_steps}
    options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if question.fit_bias:
        options["fit_bias"] = True
    bound = bind(rule)
    takes_kappa = bound.definition is not None and "kappa" in bound.definition.checks
    if takes_kappa and question.kappa and "kappa" not in bound.options:
        try:
            bind(with_options(rule, kappa=question.kappa))
            options["kappa"] = question.kappa
        except ValueError:
            warnings.warn(
                f"this rule cannot aim at kappa = {question.kappa:g}: it trains at 0, and kappa "
                "only judges where it ends; leave rule out for a better bound",
                RuntimeWarning,
                stacklevel=5,
            )
    return with_options(rule, **options)


def _counts(fit: Fit, *_: Array, unit: str, is_binary: bool) -> Array:
    """Whether the fit is a unit of the kind asked for, with weights that are not all zero."""
    if fit.unit != unit:
        raise ValueError(f"the rule trains a {fit.unit}, so it needs unit={fit.unit!r}")
    sizes = jnp.abs(fit.weights)
    return sizes.any() & (jnp.all(sizes == sizes[0]) if is_binary else True)
