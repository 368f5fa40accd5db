"""One trial of a capacity curve. Storability is monotone along nested sets, so it bisects."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxcap.capacity import slab
from jaxcap.capacity.verdicts import NO, UNDECIDED, YES, verdict
from jaxcap.core.iterate import iterate
from jaxcap.core.linalg import full_precision, or_one, tolerance
from jaxcap.core.margin import dual
from jaxcap.core.patterns import Patterns
from jaxcap.core.task import Task, static
from jaxcap.engine.program import trial_keys


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Question:
    """Sets get harder with their size: the rows taken or, `by_columns`, n + 1 less the columns."""

    task: Task
    kappa: Any
    signs: Any
    max_steps: Any
    n: int = static()
    p: int = static()
    unit: str = static()
    fit_bias: bool = static()
    by_columns: bool = static()


@full_precision
def critical_sizes(question: Question, key: Array, trial: Array, vectorize: bool) -> Array:
    """The largest size proved storable, and the least proved not to be. Between is undecided."""
    n, p, kappa = question.n, question.p, question.kappa
    x, y, _ = question.task._draw(trial_keys(key, trial)[0], n, p, jnp.result_type(float)).sample
    # Only a margin depends on the columns' units.
    x = x - x[0] * question.fit_bias
    x /= jnp.where(kappa > 0, 1, or_one(jnp.abs(x).max(axis=0)))
    whole = Patterns(x, y, question.fit_bias)
    cold = dual.start(whole)

    def decide(size: Array, state: dual.State) -> tuple[Array, dual.State]:
        patterns = whole.first(size)
        if question.by_columns:
            patterns, state = dataclasses.replace(whole, x=x * (jnp.arange(n) <= n - size)), cold
        cap = question.max_steps
        if question.unit == "hyper_ridge":
            budget = slab.MAX_NODES if cap is None else cap
            return slab.search(patterns.x, patterns.y, budget).verdict, state
        cap = dual.pivot_cap(patterns) if cap is None else cap
        state, _ = dual.solve(patterns, question.signs, state, cap, kappa)
        gap = dual.certify(patterns, question.signs, state)
        reached = kappa * (1 - tolerance(x))
        is_stored = (gap.lower > gap.rounding) & (gap.lower >= reached)
        return verdict(is_stored, gap.is_impossible | (gap.upper < kappa)), state

    return _bisect(decide, cold, n if question.by_columns else p)


def _bisect(decide: Callable[[Array, Any], tuple[Array, Any]], state: Any, largest: int) -> Array:
    """`decide` starts from the state of the largest size stored so far.

    An undecided size moves neither end: the search goes on below it and above it.
    """

    def brackets(answers: Array) -> Array:
        """The untried stretch next to each end."""
        stored = jnp.where(answers == YES, sizes, 0).max()
        failed = jnp.where(answers == NO, sizes, largest + 1).min()
        is_open = (answers == UNDECIDED) & (sizes > stored) & (sizes < failed)
        low, high = jnp.where(is_open, sizes, failed).min(), jnp.where(is_open, sizes, stored).max()
        return jnp.array([[stored, low], [high, failed]])

    def halve(carry: tuple[Array, Any]) -> tuple[Array, Any]:
        answers, state = carry
        ends = brackets(answers)
        size = ends[jnp.argmax(ends[:, 1] - ends[:, 0] > 1)].sum() // 2
        answer, reached = decide(size, state)
        state = jax.tree.map(lambda new, old: jnp.where(answer == YES, new, old), reached, state)
        return answers.at[size].set(answer), state

    def is_narrow(carry: tuple[Array, Any]) -> Array:
        return jnp.all(jnp.diff(brackets(carry[0])) <= 1)

    sizes, untried = jnp.arange(largest + 1), 2
    start = jnp.full(largest + 1, untried, jnp.int8), state
    (answers, _), _ = iterate(halve, start, is_narrow, 4 * largest.bit_length())
    return jnp.diagonal(brackets(answers))
