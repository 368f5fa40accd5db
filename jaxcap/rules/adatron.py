"""The AdaTron: coordinate ascent on the embedding strengths."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.checks import number_that, positive, step_count
from jaxcap.core.fit import Fit
from jaxcap.core.norms import or_one
from jaxcap.core.patterns import Patterns
from jaxcap.core.types import Count, Scalar
from jaxcap.numerics import blocks
from jaxcap.rules import _embedding
from jaxcap.rules._all_loads import Iteration
from jaxcap.rules._contract import rule
from jaxcap.rules._embedding import Goal, State
from jaxcap.rules._rule import declare
from jaxcap.theory.by_rule import Theory, optimal_curve

_PASSES_PER_CHECK = 4


@rule(
    rate=number_that(lambda rate: (rate > 0) & (rate < 2), "between 0 and 2"),
    tolerance=positive,
    max_passes=step_count,
)
def adatron(
    patterns: Patterns,
    key: Array,
    *,
    rate: Scalar = 1.0,
    tolerance: Scalar = 1e-4,
    max_passes: int = 5000,
) -> Fit:
    """The AdaTron algorithm, whose weights converge to those of `max_stability`.

    Each pattern has an embedding strength u, so that w = Σ u y x, and an aligned field X = y
    (w·x + b). The patterns are presented in turn, and each changes its strength by δu = max(−u,
    `rate` (1 − X)/|x|²).

    >>> fit = jaxcap.rules.adatron([[1, 0], [1, 1]], [1, 0])
    >>> print(f"{fit.weights[1] / fit.weights[0]:.2f}")
    -2.00

    Args:
        x, y, mask, key, fit_bias: as for every rule; see `jaxcap.rules`.
        rate: between 0 and 2. At 1, an update brings its pattern's X to 1.
        tolerance: it stops when the duality gap proves the stability to be within this fraction of
            the optimum.
        max_passes: the maximum number of passes through the set.

    Returns:
        A `Fit` with weights of unit length, whose `steps` counts the passes. It is `IMPRECISE` if
        rounding exceeds the tolerance. `NOT_SEPARABLE` is reported only with a proof, but a set
        that cannot be stored nearly always ends as `MAX_STEPS`.

    References:
        Anlauf and Biehl, Europhys. Lett. 10, 687 (1989).
    """
    return _ADATRON.fit(patterns, key, rate=rate, tolerance=tolerance, max_passes=max_passes)


class _Problem(NamedTuple):
    goal: Goal
    x: Array  # with a constant input, whose weight is the bias
    y: Array
    gains: Array  # rate / |x|²
    overlaps: Array  # within blocks; only the fast path reads them


def _prepare(patterns: Patterns, rate: Scalar, tolerance: Scalar, max_passes: Count) -> _Problem:
    goal = _embedding.make_goal(patterns, tolerance, max_passes)
    x = goal.patterns.with_constant_input(centre=False)[0].x
    gains = rate / or_one(jnp.sum(x**2, axis=1))
    return _Problem(goal, x, patterns.y, gains, blocks.later_overlaps(blocks.in_blocks(x)))


def _init(problem: _Problem, key: Array) -> State:
    return _embedding.start(problem.goal, problem.x.shape[1])


def _change(field: Array, y: Array, gain: Array, strength: Array) -> Array:
    """δu. Rows outside the mask have y = 0, so that nothing changes."""
    return jnp.maximum(-strength, gain * y * (y - field))


def _one_pass(problem: _Problem, weights: Array, strengths: Array) -> tuple[Array, Array]:
    def present(weights: Array, pattern: tuple[Array, ...]) -> tuple[Array, Array]:
        x, y, gain, strength = pattern
        change = _change(x @ weights, y, gain, strength)
        return weights + change * y * x, strength + change

    return lax.scan(present, weights, (problem.x, problem.y, problem.gains, strengths))


def _step(one_pass: Callable[..., tuple[Array, Array]], problem: _Problem, state: State) -> State:
    """A few passes, and then a look at the gap."""
    passes = _embedding.steps_to_check(problem.goal, state, _PASSES_PER_CHECK)

    def next_pass(index: Array, before: tuple[Array, Array]) -> tuple[Array, Array]:
        weights, strengths = one_pass(problem, *before)
        if problem.goal.patterns.fit_bias:
            # The bias is the multiplier of Σ u y = 0, so an imbalance moves it on.
            weights = weights.at[-1].add(problem.x[0, -1] * (strengths @ problem.y) / 2)
        # A fixed count keeps the loads of a sweep in one loop, so passes over the cap are undone.
        keep = functools.partial(jnp.where, index < passes)
        return jax.tree.map(keep, (weights, strengths), before)

    before = state.weights, state.strengths
    weights, strengths = lax.fori_loop(0, _PASSES_PER_CHECK, next_pass, before)
    return _embedding.checked(problem.goal, weights, strengths, state.steps + passes)


def _finish(problem: _Problem, state: State) -> Fit:
    return _embedding.as_fit(problem.goal, state)


def _one_pass_in_blocks(problem: _Problem, weights: Array, strengths: Array) -> tuple[Array, Array]:
    def present(weights: Array, block: tuple[Array, ...]) -> tuple[Array, Array]:
        overlaps, x, y, gain, strength = block

        def update(field: Array, row: int | slice) -> Array:
            return y[row] * _change(field, y[row], gain[row], strength[row])

        signed = blocks.in_turn(x @ weights, overlaps, update)
        return weights + signed @ x, strength + signed * y

    rows = map(blocks.in_blocks, (problem.x, problem.y, problem.gains, strengths))
    weights, strengths = lax.scan(present, weights, (problem.overlaps, *rows))
    return weights, strengths.ravel()[: len(problem.y)]


_ADATRON = Iteration(_prepare, _init, functools.partial(_step, _one_pass), _finish)
_IN_BLOCKS = _ADATRON._replace(step=functools.partial(_step, _one_pass_in_blocks))
declare(
    adatron,
    step_limit="max_passes",
    all_loads=_IN_BLOCKS.fit_all_loads,
    theory=Theory(optimal_curve),
)
