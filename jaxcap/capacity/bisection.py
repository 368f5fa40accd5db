"""One trial of a capacity curve. Storability is monotone along nested sets, so it bisects."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.capacity import slab
from jaxcap.capacity.verdicts import NO, UNDECIDED, YES, verdict
from jaxcap.core.patterns import Patterns
from jaxcap.core.precision import full_precision
from jaxcap.core.task import Task, static
from jaxcap.core.types import Count, Scalar
from jaxcap.engine.experiment import trial_set
from jaxcap.numerics.iterate import iterate
from jaxcap.solvers import margin
from jaxcap.solvers.margin.bounds import Gap

_UNTRIED = 2


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Question:
    """Sets get harder with their size: the rows taken or, `by_columns`, n + 1 less the columns."""

    task: Task
    kappa: Scalar
    signs: np.ndarray | None
    max_steps: Count | None
    n: int = static()
    p: int = static()
    unit: str = static()
    fit_bias: bool = static()
    by_columns: bool = static()

    def likely_size(self) -> Scalar:
        """Roughly Gardner's capacity for random labels."""
        constrained = 0 if self.signs is None else abs(self.signs).sum()
        return (2 * (self.n + self.fit_bias) - constrained) / (1 + self.kappa) ** 2


class _Answer(NamedTuple):
    verdict: Array
    size: Array  # a proof often reaches beyond the size that was asked about
    start: margin.Start | None


class _Search(NamedTuple):
    verdicts: Array  # for each size
    size: Array  # the next to try
    stride: Array  # how far to go while one end is still unknown
    start: margin.Start | None  # from the largest set stored so far


@full_precision
def critical_sizes(question: Question, key: Array, trial: Array, vectorize: bool) -> Array:
    """The largest size proved storable, and the least proved not to be. Between is undecided."""
    n, p = question.n, question.p
    (x, y, _), _ = trial_set(question.task, key, trial, n, p)
    raw = Patterns(x, y, question.fit_bias)
    signs = raw.signs(question.signs)
    may_rotate = signs is None and not question.by_columns and question.unit == "perceptron"
    # Only a margin depends on the columns' units.
    frame = margin.Frame.around(raw, may_rotate, by_column=question.kappa <= 0)
    whole, kappa = frame.patterns, question.kappa / frame.scale.max()

    def by_slab(size: Array, _: None) -> _Answer:
        budget = slab.MAX_NODES if question.max_steps is None else question.max_steps
        return _Answer(slab.search(whole.x, whole.first(size).y, budget).verdict, size, None)

    def by_columns(size: Array, _: None) -> _Answer:
        patterns = dataclasses.replace(whole, x=whole.x * (jnp.arange(n) <= n - size))
        solution = margin.solve(patterns, signs, kappa=kappa, max_steps=question.max_steps)
        gap = frame.checked(patterns, solution.gap)
        return _Answer(verdict(gap.reaches(kappa), gap.rules_out(kappa)), size, None)

    def by_rows(size: Array, start: margin.Start | None) -> _Answer:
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
        return _Answer(answer, size, solution.start)

    if question.unit == "hyper_ridge":
        return _bisect(by_slab, None, p, guess=(p + 1) // 2, spread=p)
    if question.by_columns:
        return _bisect(by_columns, None, n, guess=(n + 1) // 2, spread=n)
    guess = question.likely_size()
    start = None if margin.takes_large_steps(whole) else margin.cold_start(whole)
    return _bisect(by_rows, start, p, guess, spread=guess**0.5)  # the width of Cover's step


def _rows_stored(patterns: Patterns, gap: Gap, kappa: Scalar) -> Array:
    """How many leading rows these weights store at κ, by more than rounding."""
    rounding = patterns.rounding(gap.weights, gap.bias)
    fields = patterns.aligned_fields(gap.weights, gap.bias)
    return jnp.append(fields > kappa + 8 * rounding, False).argmin()


def _bisect(
    decide: Callable[..., _Answer],
    start: margin.Start | None,
    largest: int,
    guess: Scalar,
    spread: Scalar,
) -> Array:
    """Try the guess, move from it in doubling strides until both ends are known, then halve.

    An undecided size moves neither end: the search goes on below it and above it.
    """
    sizes = jnp.arange(largest + 1)

    def brackets(verdicts: Array) -> Array:
        """The untried stretch next to each end."""
        stored = jnp.where(verdicts == YES, sizes, 0).max()
        failed = jnp.where(verdicts == NO, sizes, largest + 1).min()
        is_open = (verdicts == UNDECIDED) & (sizes > stored) & (sizes < failed)
        low, high = jnp.where(is_open, sizes, failed).min(), jnp.where(is_open, sizes, stored).max()
        return jnp.array([[stored, low], [high, failed]])

    def step(search: _Search) -> _Search:
        answer = decide(search.size, search.start)
        verdicts = search.verdicts.at[answer.size].set(answer.verdict)
        ends = brackets(verdicts)
        low, high = ends[jnp.argmax(ends[:, 1] - ends[:, 0] > 1)]
        size = (low + high) // 2
        size = jnp.where(low == 0, jnp.maximum(size, high - search.stride), size)
        size = jnp.where(high > largest, jnp.minimum(size, low + search.stride), size)
        start = jax.tree.map(
            lambda new, old: jnp.where(answer.verdict == YES, new, old), answer.start, search.start
        )
        return _Search(verdicts, size, jnp.minimum(2 * search.stride, largest), start)

    def is_narrow(search: _Search) -> Array:
        return jnp.all(jnp.diff(brackets(search.verdicts)) <= 1)

    size, stride = (jnp.clip(value, 1, largest).astype(sizes.dtype) for value in (guess, spread))
    first = _Search(jnp.full(largest + 1, _UNTRIED, jnp.int8), size, stride, start)
    last, _ = iterate(step, first, is_narrow, 5 * largest.bit_length())
    return jnp.diagonal(brackets(last.verdicts))
