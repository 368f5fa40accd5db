"""The trials of an exact capacity curve. Each gives its two "critical" sizes: see `bisect`."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.capacity import binary, coordinates, proofs, slab
from jaxcap.capacity.bisection import Answer, bisect
from jaxcap.capacity.question import Question
from jaxcap.capacity.verdicts import NO, UNDECIDED, YES, verdict
from jaxcap.compiling import memory
from jaxcap.compiling.programs import call
from jaxcap.core.patterns import Patterns
from jaxcap.core.random import seed_key
from jaxcap.core.target import target
from jaxcap.core.task import check_draws
from jaxcap.core.types import Scalar
from jaxcap.engine.program import Program, trial_set
from jaxcap.solvers import margin
from jaxcap.solvers.margin.bounds import Gap

_WIDENING = 3
_COPIES_ON_HOST = 8


def program_by_proof(question: Question, columns: int, seed: int, dtype: np.dtype) -> Program:
    """`columns` are the most that were asked about."""
    if question.is_binary:
        binary.check_size(question.p, question.n)
        return Program(_binary_trial, (question, seed), on_host=True)
    memory.check_trial(4.0 * question.p * columns)
    program = _compiled_program(question, columns, seed)
    if not _suits_host(question, dtype):
        return program
    memory.check_trial(_COPIES_ON_HOST * 8.0 * question.p * question.n)
    return Program(_large_trial, (question, seed), retry=program, on_host=True)


def _compiled_program(question: Question, columns: int, seed: int) -> Program:
    """Only so many columns are drawn. A set that they do not store is tried again with more."""
    signs = None if question.signs is None else question.signs[:columns]
    narrow, left_out = dataclasses.replace(question, n=columns, signs=signs), question.n - columns
    more = min(_WIDENING * columns, question.n)
    wider = _compiled_program(question, more, seed) if left_out else None
    return Program(_compiled_trial, (narrow, left_out), seed, retry=wider)


def _compiled_trial(
    parameters: tuple[Question, Array], key: Array, trial: Array, _: bool
) -> dict[str, Array]:
    question, left_out = parameters
    (x, y, _teacher), is_valid = trial_set(question.task, key, trial, question.n, question.p)
    sizes = critical_sizes(question, Patterns.of(x, y, question.fit_bias))
    return {"critical": sizes + left_out, "is_unsure": sizes[0] == 0, "is_valid": is_valid}


def critical_sizes(question: Question, raw: Patterns) -> Array:
    n, p, signs = question.n, question.p, raw.signs(question.signs)
    may_rotate = signs is None and not question.by_columns and question.unit == "perceptron"
    # Only a margin depends on the columns' units.
    frame = margin.Frame.around(raw, may_rotate, by_column=question.kappa <= 0)
    whole, kappa = frame.patterns, question.kappa / frame.scale.max()

    def by_slab(size: Array, _: None) -> Answer:
        budget = slab.MAX_NODES if question.max_steps is None else question.max_steps
        return Answer(slab.search(whole.x, whole.first(size).y, budget).verdict, size)

    def by_columns(size: Array, _: None) -> Answer:
        patterns = dataclasses.replace(whole, x=whole.x * (jnp.arange(n) <= n - size))
        solution = margin.solve(patterns, signs, kappa=kappa, max_steps=question.max_steps)
        gap = frame.checked(patterns, solution.gap)
        return Answer(verdict(gap.reaches(kappa), gap.rules_out(kappa)), size)

    def by_rows(size: Array, start: margin.Start | None) -> Answer:
        patterns = whole.first(size)
        solution = margin.solve(
            patterns, signs, kappa=kappa, max_steps=question.max_steps, start=start
        )
        gap = frame.checked(patterns, solution.gap)
        answer = verdict(gap.reaches(kappa), gap.rules_out(kappa))
        in_proof = patterns.mask & ((gap.certificate > 0) | solution.tight[:p])
        needed = jnp.where(in_proof, jnp.arange(p) + 1, 0).max()
        stored = jnp.maximum(size, _rows_stored(frame.scaled, gap, kappa))
        size = jnp.where(answer == YES, stored, jnp.where(answer == NO, needed, size))
        return Answer(answer, size, solution.start)

    if question.unit == "hyper_ridge":
        return bisect(jnp, by_slab, p)
    if question.by_columns:
        return bisect(jnp, by_columns, n)
    start = None if margin.prefers_interior(whole) else margin.cold_start(whole)
    return bisect(jnp, by_rows, p, question.likely_size(), start)


def _rows_stored(patterns: Patterns, gap: Gap, kappa: Scalar) -> Array:
    """How many leading rows these weights store at κ, by more than rounding."""
    rounding = patterns.rounding(gap.weights, gap.bias)
    fields = patterns.aligned_fields(gap.weights, gap.bias)
    return jnp.append(fields > kappa + 8 * rounding, False).argmin()


def _suits_host(question: Question, dtype: np.dtype) -> bool:
    """On large sets NumPy is the faster way for a CPU."""
    is_plain = question.unit == "perceptron" and not (question.by_columns or question.kappa)
    is_one_cpu = target().is_cpu and len(target().devices) == 1
    is_wanted = is_plain and is_one_cpu and dtype == np.float64 and question.max_steps is None
    return is_wanted and margin.is_large(question.p, question.n) and question.p > question.n


def _set_on_host(question: Question, seed: int, trial: int) -> tuple[np.ndarray, np.ndarray]:
    task, key, index = question.task, seed_key(seed), np.int32(trial)
    sample, is_valid = call(trial_set, task, key, index, n=question.n, p=question.p)
    check_draws(is_valid)
    return np.asarray(sample.x, float), np.asarray(sample.y, float)


def _large_trial(parameters: tuple[Question, int], trial: int) -> dict[str, np.ndarray]:
    """A trial that leaves a size undecided goes to the compiled search."""
    question, seed = parameters
    x, y = _set_on_host(question, seed, trial)

    def decide(size: int, _: None) -> Answer:
        return Answer(_verdict(x[:size], y[:size], question.fit_bias, question.signs), size)

    stored, failed = sizes = bisect(np, decide, len(x), question.likely_size())
    return {"critical": sizes, "is_unsure": failed - stored > 1}


def _verdict(x: np.ndarray, y: np.ndarray, fit_bias: bool, signs: np.ndarray | None) -> int:
    frame = coordinates.balanced(x, fit_bias)
    found = margin.solve_on_host(frame.x, y, fit_bias, signs, any_margin=True)
    weights, bias = frame.raw_unit(found.weights, found.bias)
    keeps_signs = signs is None or np.all(signs * weights >= 0)
    if keeps_signs and proofs.proved_margin(x, y, weights, bias, "perceptron"):
        return YES
    strengths = frame.raw_strengths(found.strengths)
    return UNDECIDED if proofs.proved_certificate(x, y, strengths, fit_bias, signs) is None else NO


def _binary_trial(parameters: tuple[Question, int], trial: int) -> dict[str, np.ndarray]:
    """It runs on the host, where exact integers and `milp` are."""
    question, seed = parameters
    x, y = _set_on_host(question, seed, trial)
    budget = None if question.max_steps is None else int(question.max_steps)
    sizes = binary.critical_sizes(y[:, None] * x, float(question.kappa), budget)
    return {"critical": np.array(sizes, np.int32)}
