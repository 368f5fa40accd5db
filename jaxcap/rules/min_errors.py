"""A heuristic that minimises the number of training errors beyond capacity."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.checks import step_count
from jaxcap.core.fit import Fit, Status, first_status
from jaxcap.core.norms import norm, or_one, unit_length
from jaxcap.core.patterns import Patterns
from jaxcap.core.types import Count
from jaxcap.numerics.iterate import iterate
from jaxcap.numerics.least_squares import whitening_factors
from jaxcap.rules._contract import rule
from jaxcap.rules._rule import declare
from jaxcap.solvers import margin

_WIDEST, _NARROWEST = 1.0, 0.02
_AIM = 0.3  # shortfalls count from this many c, so that patterns end inside the boundary, not on it
_MOMENTUM, _RATE = 0.9, 2.0


class _Descent(NamedTuple):
    unit: Array  # the weights, and then the bias
    velocity: Array


class _Completion(NamedTuple):
    start: margin.Start
    weights: Array
    bias: Array
    is_kept: Array
    is_waiting: Array
    pivots: Array


@rule(steps=step_count)
def min_errors(patterns: Patterns, key: Array, *, steps: Count = 500) -> Fit:
    """Find weights with few training errors, also where the set is not separable.

    First, gradient descent on whitened inputs minimises a smoothed error count while its scale c
    shrinks. A pattern of stability γ has the shortfall d = max(0.3 c − γ, 0), and the count is Σ
    d²/(d² + c²). Then the exact solver tries to add each misclassified pattern in turn, starting
    nearest to the boundary. So a set that can be stored is stored, and otherwise no further pattern
    can be stored without losing one. The true minimum is NP-hard to find, and may be lower.

    Args:
        steps: the number of gradient steps.

    Returns:
        A `Fit` with weights of unit length. Its status is `IMPRECISE` if rounding lost a pattern
        that had been stored, or if errors remain that float32 could not prove unavoidable.

    >>> x, y = [[1], [2], [3], [4], [5]], [0, 1, 0, 1, 1]
    >>> jaxcap.training_error(jaxcap.rules.min_errors(x, y, fit_bias=True), x, y)
    np.float64(0.2)

    References:
        Amaldi and Kann, Theor. Comput. Sci. 147, 181 (1995), on the hardness of the problem.
    """
    data = patterns.centred()
    # Onto the principal axes, of which there are no more than rows.
    to_white = whitening_factors(data.x, jnp.asarray(data.size)).left
    white = dataclasses.replace(patterns, x=data.x @ to_white)
    end = _complete(white, _anneal(white, steps))
    weights = to_white @ end.weights
    length = or_one(norm(weights))
    weights, bias = weights / length, (end.bias - weights @ data.mean_x) / length

    is_wrong = patterns.mask & ~(patterns.aligned_fields(weights, bias) > 0)
    is_imprecise = jnp.any(is_wrong & end.is_kept)
    if patterns.x.dtype == jnp.float32:
        is_imprecise |= is_wrong.any() & ~_is_impossible(lax.stop_gradient(patterns))
    return Fit(weights, bias, first_status((is_imprecise, Status.IMPRECISE)), steps + end.pivots)


def _anneal(patterns: Patterns, steps: Count) -> Array:
    """The stabilities at the end of the annealing."""
    longer, _ = patterns.with_constant_input(1.0, centre=False)

    def step(index: Array, state: _Descent) -> _Descent:
        progress = (index / steps).astype(state.unit.dtype)
        c = _WIDEST * (_NARROWEST / _WIDEST) ** progress
        d = jnp.maximum(_AIM * c - longer.aligned_fields(state.unit), 0)
        slope = d * c**4 / (d**2 + c**2) ** 2  # of each term, scaled to keep the curvature at 1
        pull = longer.hebbian(slope / or_one(patterns.count))[0]
        weights = state.unit.at[-1].set(0)
        velocity = _MOMENTUM * state.velocity + _RATE * (pull - (pull @ weights) * weights)
        unit = state.unit + velocity
        return _Descent(unit / or_one(norm(unit[:-1])), velocity)

    hebb = jnp.append(unit_length(patterns.y @ patterns.x), 0)
    end = lax.fori_loop(0, steps, step, _Descent(hebb, jnp.zeros_like(hebb)))
    return longer.aligned_fields(end.unit)


def _complete(patterns: Patterns, gamma: Array) -> _Completion:
    """The optimal stability on the patterns that are right, and on each other one that fits."""

    def try_next(state: _Completion) -> _Completion:
        waiting = state.is_waiting
        nearest = jnp.arange(len(gamma)) == jnp.where(waiting, gamma, -jnp.inf).argmax()
        trying = jnp.where(jnp.any(waiting & (gamma > 0)), gamma > 0, nearest) & waiting
        chosen = patterns.only(state.is_kept | trying)
        gap, _, pivots, _, start = margin.solve(chosen, start=state.start)
        assert start is not None
        wider = state._replace(start=start, weights=gap.weights, bias=gap.bias, is_kept=chosen.mask)
        state = jax.tree.map(lambda new, old: jnp.where(gap.is_stored, new, old), wider, state)
        return state._replace(is_waiting=waiting & ~trying, pivots=state.pivots + pivots)

    zeros, none = jnp.zeros_like(patterns.x[0]), jnp.zeros_like(patterns.mask)
    start = margin.cold_start(patterns)
    first = _Completion(start, zeros, zeros[0], none, patterns.mask, jnp.int32(0))
    return iterate(try_next, first, lambda state: ~state.is_waiting.any(), len(gamma))[0]


def _is_impossible(patterns: Patterns) -> Array:
    """Whitening rounds, so the proof that some error must remain is made without it."""
    frame = margin.Frame.around(patterns, may_rotate=True, by_column=True)
    return frame.checked(frame.patterns, margin.solve(frame.patterns, kappa=0.0).gap).is_impossible


declare(min_errors, step_limit="steps", is_stepwise=True, ignores_zero_columns=True)
