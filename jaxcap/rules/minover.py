"""Minover: Hebbian steps on the least stable pattern."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.checks import positive, step_count
from jaxcap.core.fit import Fit
from jaxcap.core.patterns import Patterns
from jaxcap.core.types import Count, Scalar
from jaxcap.numerics import blocks
from jaxcap.rules import _embedding
from jaxcap.rules._all_loads import Iteration
from jaxcap.rules._contract import rule
from jaxcap.rules._embedding import Goal, State
from jaxcap.rules._rule import declare
from jaxcap.solvers.margin.bounds import weakest_pair
from jaxcap.theory.by_rule import Theory, optimal_curve

_STEPS_PER_CHECK = 50


@rule(tolerance=positive, max_steps=step_count)
def minover(
    patterns: Patterns, key: Array, *, tolerance: Scalar = 0.01, max_steps: int = 200_000
) -> Fit:
    """The Minover algorithm: repeatedly add y x to w for the pattern of minimum stability.

    With `fit_bias` each step takes the least stable pattern of each class. The weights converge to
    those of `max_stability`.

    >>> fit = jaxcap.rules.minover([[1, 0], [1, 1]], [1, 0])
    >>> bool(jaxcap.stabilities(fit, [[1, 0], [1, 1]], [1, 0]).min() > 0.99 * 0.2**0.5)
    True

    Args:
        x, y, mask, key, fit_bias: as for every rule; see `jaxcap.rules`.
        tolerance: it stops when the duality gap, checked every 50 steps, proves the stability to
            be within this fraction of the optimum.
        max_steps: the maximum number of steps.

    Returns:
        A `Fit` with weights of unit length. It is `IMPRECISE` if rounding exceeds the tolerance.
        `NOT_SEPARABLE` is reported only with a proof, but a set that cannot be stored nearly always
        ends as `MAX_STEPS`.

    References:
        Krauth and Mézard, J. Phys. A 20, L745 (1987).
    """
    return _MINOVER.fit(patterns, key, tolerance=tolerance, max_steps=max_steps)


class _Problem(NamedTuple):
    goal: Goal
    overlaps: Array | None  # of all pairs of patterns; only the fast path reads them


def _prepare(patterns: Patterns, tolerance: Scalar, max_steps: Count) -> _Problem:
    goal = _embedding.make_goal(patterns, tolerance, max_steps)
    return _Problem(goal, blocks.all_overlaps(goal.patterns))


def _init(problem: _Problem, key: Array) -> State:
    return _embedding.start(problem.goal, problem.goal.patterns.n)


def _step(problem: _Problem, state: State) -> State:
    """Some updates, and then a look at the gap."""
    patterns = problem.goal.patterns
    count = _embedding.steps_to_check(problem.goal, state, _STEPS_PER_CHECK)

    def update(index: Array, before: tuple[Array, Array]) -> tuple[Array, Array]:
        weights, strengths = before
        pair = weakest_pair(patterns, patterns.aligned_fields(weights))
        size = (index < count).astype(weights.dtype)
        return weights + size * patterns.y[pair] @ patterns.x[pair], strengths.at[pair].add(size)

    before = state.weights, state.strengths
    weights, strengths = lax.fori_loop(0, _STEPS_PER_CHECK, update, before)
    return _embedding.checked(problem.goal, weights, strengths, state.steps + count)


def _finish(problem: _Problem, state: State) -> Fit:
    return _embedding.as_fit(problem.goal, state)


def _step_by_overlaps(problem: _Problem, state: State) -> State:
    """The same updates, followed on the fields alone. The weights catch up at the end."""
    patterns, overlaps = problem.goal.patterns, problem.overlaps
    if overlaps is None:
        return _step(problem, state)
    count = _embedding.steps_to_check(problem.goal, state, _STEPS_PER_CHECK)

    def weakest(fields: Array, _: Array) -> tuple[Array, Array]:
        runs = blocks.in_runs(fields)
        run = lax.argmin(functools.reduce(jnp.minimum, runs.T), 0, jnp.int32)
        return run * runs.shape[1] + lax.argmin(runs[run], 0, jnp.int32), run

    # With no bias, the weakest pair is one row twice. So the fields are halved.
    fields = jnp.where(patterns.mask, patterns.aligned_fields(state.weights) / 2, jnp.inf)
    hints = jnp.zeros(_STEPS_PER_CHECK)
    rows, _ = blocks.follow(weakest, hints, fields, patterns.y, overlaps, state.is_running)
    added = 2 * blocks.times_chosen(patterns, rows, count)
    weights = state.weights + patterns.hebbian(added)[0]
    return _embedding.checked(problem.goal, weights, state.strengths + added, state.steps + count)


_MINOVER = Iteration(_prepare, _init, _step, _finish)
declare(
    minover,
    is_stepwise=True,
    all_loads=_MINOVER._replace(step=_step_by_overlaps).fit_all_loads,
    theory=Theory(optimal_curve),
    ignores_zero_columns=True,
)
