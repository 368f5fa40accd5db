"""The trials of a capacity curve, which decide each set by proof or by a rule."""

import dataclasses
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.capacity import binary, decide, proofs, slab
from jaxcap.capacity.proofs import NO, UNDECIDED, YES, verdict
from jaxcap.compiling import memory
from jaxcap.compiling.programs import call
from jaxcap.compiling.snapshots import Snapshot
from jaxcap.core.checks import warn
from jaxcap.core.fit import Fit
from jaxcap.core.patterns import Patterns, pattern_stabilities
from jaxcap.core.precision import target
from jaxcap.core.random import seed_key
from jaxcap.core.task import Task, check_draws
from jaxcap.core.types import Count, Scalar, pytree, static
from jaxcap.engine.program import Program, trial_keys, trial_set
from jaxcap.experiments.experiment import Experiment, with_retry
from jaxcap.experiments.measures import measured_fit, traced_for_fits, where_sound
from jaxcap.numerics.iterate import iterate
from jaxcap.numerics.nested import Loads
from jaxcap.rules._all_loads import fit_loads, loads_for
from jaxcap.rules._contract import check_padding
from jaxcap.rules._rule import LEFT_OUT, Rule
from jaxcap.solvers import margin
from jaxcap.solvers.margin.bounds import Gap, duality_gap
from jaxcap.solvers.margin.simplex import longest_prefix


@pytree
class Question:
    """Sets get harder with their size: the rows taken or, `by_columns`, n + 1 less the columns."""

    task: Task
    kappa: Scalar
    signs: np.ndarray | None
    max_steps: Count | None
    n: int = static()
    p: int = static()
    unit: str = static("perceptron")
    fit_bias: bool = static(False)
    by_columns: bool = static(False)
    is_binary: bool = static(False)

    def likely_size(self) -> Scalar:
        """Roughly Gardner's capacity for random labels."""
        constrained = 0 if self.signs is None else abs(self.signs).sum()
        return (2 * (self.n + self.fit_bias) - constrained) / (1 + self.kappa) ** 2


_UNTRIED = 2


class Answer(NamedTuple):
    verdict: Any
    size: Any  # a proof often reaches beyond the size that was asked about
    start: Any = None  # from which the solver can go on to a larger set


class _Search(NamedTuple):
    verdicts: Any  # for each size
    size: Any  # the next to try
    stride: Any  # how far to go while one end is still unknown
    start: Any  # from the largest set stored so far


def bisect(
    xp: ModuleType,
    decide: Callable[[Any, Any], Answer],
    largest: int,
    guess: Scalar | None = None,
    start: Any = None,
) -> Any:
    """The largest size proved storable, and the least proved not to be. Between is undecided.

    It tries the guess, moves from it in doubling strides until both ends are known, and then
    halves. An undecided size moves neither end: the search goes on below it and above it.
    """
    sizes = xp.arange(largest + 1)

    def brackets(verdicts: Any) -> Any:
        """The untried stretch next to each end."""
        stored = xp.where(verdicts == YES, sizes, 0).max()
        failed = xp.where(verdicts == NO, sizes, largest + 1).min()
        is_open = (verdicts == UNDECIDED) & (sizes > stored) & (sizes < failed)
        low, high = xp.where(is_open, sizes, failed).min(), xp.where(is_open, sizes, stored).max()
        return xp.array([[stored, low], [high, failed]])

    def step(search: _Search) -> _Search:
        answer = decide(search.size, search.start)
        verdicts = xp.where(sizes == answer.size, answer.verdict, search.verdicts)
        ends = brackets(verdicts)
        low, high = ends[xp.argmax(ends[:, 1] - ends[:, 0] > 1)]
        size = (low + high) // 2
        size = xp.where(low == 0, xp.maximum(size, high - search.stride), size)
        size = xp.where(high > largest, xp.minimum(size, low + search.stride), size)
        start = jax.tree.map(
            lambda new, old: xp.where(answer.verdict == YES, new, old), answer.start, search.start
        )
        return _Search(verdicts, size, xp.minimum(2 * search.stride, largest), start)

    def is_narrow(search: _Search) -> Any:
        return xp.all(xp.diff(brackets(search.verdicts)) <= 1)

    # The first stride is about the width of Cover's step.
    opening = ((largest + 1) // 2, largest) if guess is None else (guess, guess**0.5)
    size, stride = (xp.clip(value, 1, largest).astype(sizes.dtype) for value in opening)
    first = _Search(xp.full(largest + 1, _UNTRIED, np.int8), size, stride, start)
    last, _ = iterate(step, first, is_narrow, 5 * largest.bit_length(), on_host=xp is np)
    return xp.diagonal(brackets(last.verdicts))


_WIDENING = 3
_COPIES_ON_HOST = 8
_MANY_BITS = 30


def program_by_proof(question: Question, columns: int, seed: int, dtype: np.dtype) -> Program:
    """`columns` are the most that were asked about."""
    if question.is_binary:
        binary.check_size(question.p, question.n)
        return Program(_binary_trial, (question, seed), on_host=True)
    memory.check_trial(4.0 * question.p * columns)
    program = _compiled_program(question, columns, seed)
    if not _is_plain(question, dtype):
        return program
    if not margin.is_large(question.p, question.n):
        is_generic = question.signs is None and _is_in_general_position(question.task, question.n)
        return Program(_simplex_trial, question, seed, retry=program) if is_generic else program
    if not (target().is_cpu and len(target().devices) == 1):
        return program
    # On large sets NumPy is the faster way for a CPU.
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


def _is_plain(question: Question, dtype: np.dtype) -> bool:
    is_usual = question.unit == "perceptron" and not (question.by_columns or question.kappa)
    is_tall = question.p > question.n + question.fit_bias
    return is_usual and is_tall and dtype == np.float64 and question.max_steps is None


def _is_in_general_position(task: Task, n: int) -> bool:
    """Nearly always. For other tasks the simplex method would often be compiled in vain."""
    model = task._model()
    if model is None or model.ratio is not None or model.covariance is not None:
        return False
    return model.inputs == "gaussian" or (n >= _MANY_BITS and not np.any(model.input_mean))


def _simplex_trial(question: Question, key: Array, trial: Array, _: bool) -> dict[str, Array]:
    """The proofs are those of the general search, which takes any trial that fails them."""
    n, p = question.n, question.p
    (x, y, _teacher), is_valid = trial_set(question.task, key, trial, n, p)
    frame = margin.Frame.around(Patterns.of(x, y, question.fit_bias), False, by_column=True)
    columns = jnp.pad(frame.scaled.x, ((0, 0), (0, int(question.fit_bias))), constant_values=1)
    size, weights, strengths = longest_prefix(y[:, None] * columns)
    stored, failed = (
        duality_gap(frame.scaled.first(rows), weights[:n], strengths) for rows in (size, size + 1)
    )
    is_proved = stored.reaches(0.0) & ((size == p) | (failed.is_impossible & frame.is_faithful))
    return {"critical": jnp.stack([size, size + 1]), "is_unsure": ~is_proved, "is_valid": is_valid}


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
    frame = decide.balanced(x, fit_bias)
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
