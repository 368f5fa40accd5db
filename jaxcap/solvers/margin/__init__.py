"""The hard-margin problem. `solve` is the way in, and `Frame` prepares raw patterns for it."""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.patterns import Patterns
from jaxcap.core.precision import target
from jaxcap.core.types import Count, Scalar
from jaxcap.solvers.margin import dual, interior
from jaxcap.solvers.margin.bounds import Frame, Gap, duality_gap, is_trivial, silenced
from jaxcap.solvers.margin.on_host import Candidate, solve_by_exchange, solve_on_host

__all__ = [
    "Candidate",
    "Frame",
    "Solution",
    "Start",
    "cold_start",
    "is_large",
    "prefers_interior",
    "solve",
    "solve_by_exchange",
    "solve_on_host",
    "step_cap",
]

# The one way into the hard-margin solver. It chooses between two methods.
#
# Pivots (`dual`) are cheap, exact on ill-conditioned sets, and can go on from the answer for a
# subset. Interior-point steps (`interior`) are few and large, which suits big sets and
# accelerators. Each finishes what the other leaves open, and both are judged by the same `Gap`.

# Where pivoting goes on from. Callers pass it along and never look inside.
Start: TypeAlias = dual.State

_LARGE = 256
# From here on, pivots in float32 often stall short of a certificate, which interior points find.
_FEW_INPUTS = 16


class Solution(NamedTuple):
    gap: Gap
    tight: Array  # which patterns, and then which weights' signs, hold the optimum in place
    steps: Array
    is_capped: Array  # it stopped for want of steps, so an open gap is not for want of precision
    start: Start | None  # for a set with more rows, if this one began from a start


def is_large(rows: int, columns: int) -> bool:
    return min(rows, columns) >= _LARGE


def prefers_interior(patterns: Patterns) -> bool:
    return not target().is_cpu or is_large(*patterns.x.shape)


def cold_start(patterns: Patterns) -> Start:
    return dual.init(patterns)


def step_cap(patterns: Patterns) -> Array:
    """About ten times the pivots that hard sets need."""
    return 100 + 20 * (patterns.mask.sum(dtype=jnp.int32) + 4 * patterns.n)


def solve(
    patterns: Patterns,
    signs: Array | None = None,
    *,
    kappa: Scalar | None = None,
    max_steps: Count | None = None,
    start: Start | None = None,
    one_method: bool = False,
) -> Solution:
    """Find the weights of optimal stability, or a proof that no weights store the set.

    Args:
        patterns: at a scale near 1, as a `Frame` gives them.
        signs: +1, −1 or 0 (free) for each weight.
        kappa: if given, stop as soon as it is known whether the stability can reach it.
        max_steps: the cap on steps of both kinds together.
        start: `cold_start`, or the start in the solution of a subset. Pivots then go first.
        one_method: leave out the second method.
    """
    cap = step_cap(patterns) if max_steps is None else max_steps
    pivots_from = cold_start(patterns) if start is None else start
    methods: list[Callable[[Count], Solution]] = [
        functools.partial(_by_pivots, patterns, signs, kappa, pivots_from),
        functools.partial(_by_interior_points, patterns, signs, kappa),
    ]
    if start is None and prefers_interior(patterns):
        methods.reverse()
    elif patterns.x.dtype == jnp.float64 or patterns.n < _FEW_INPUTS:
        methods.pop()
    first = methods[0](cap)
    is_open = ~_is_answer(first.gap, kappa) & ~first.is_capped

    def finish() -> Solution:
        # Under `vmap` this branch always runs, so the sets that are done get no steps.
        second = methods[1]((cap - first.steps) * is_open)
        return second._replace(steps=first.steps + second.steps, start=first.start)

    solution = lax.cond(is_open, finish, lambda: first) if methods[1:] and not one_method else first
    return solution._replace(start=None) if start is None else solution


def _is_answer(gap: Gap, kappa: Scalar | None) -> Array:
    if kappa is None:
        return gap.is_optimal | gap.is_impossible
    return gap.reaches(kappa) | gap.rules_out(kappa)


def _by_pivots(
    patterns: Patterns, signs: Array | None, kappa: Scalar | None, start: Start, cap: Count
) -> Solution:
    state, steps = dual.run(patterns, signs, start, cap, kappa)
    gap = dual.certify(patterns, signs, state)
    return Solution(gap, dual.tight_constraints(patterns, state), steps, ~state.is_done, state)


def _by_interior_points(
    patterns: Patterns, signs: Array | None, kappa: Scalar | None, cap: Count
) -> Solution:
    rows = len(patterns.y)
    problem = interior.pose(interior.COMPILED, patterns.x, patterns.y, patterns.fit_bias, signs)
    state, steps = interior.run(problem, kappa, cap * ~is_trivial(patterns))
    point, tight = state.point, state.is_tight[:-2] & ~state.is_decided
    weights = silenced(patterns, point.unknowns[:-2], signs, tight[rows:])
    correct = interior.correction(problem, state) if weights.dtype == jnp.float32 else None
    gap = duality_gap(patterns, weights, point.multipliers[:rows], signs, correct)
    return Solution(gap, tight, steps, steps >= cap, None)
