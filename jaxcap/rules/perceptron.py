"""Rosenblatt's perceptron rule, and Gardner's version with a stability to reach."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core import random
from jaxcap.core.checks import finite_vector, non_negative, optional, step_count
from jaxcap.core.data import one_per_input
from jaxcap.core.fit import Fit, Status, first_status
from jaxcap.core.norms import norm
from jaxcap.core.patterns import ConstantInput, Patterns
from jaxcap.core.types import ArrayLike, Count, Scalar
from jaxcap.numerics import blocks
from jaxcap.numerics.iterate import in_lanes, iterate, overflows
from jaxcap.numerics.nested import Loads, prefixes
from jaxcap.rules._all_loads import Iteration
from jaxcap.rules._contract import rule
from jaxcap.rules._rule import declare


@rule(initial=optional(finite_vector), kappa=optional(non_negative), max_passes=step_count)
def perceptron(
    patterns: Patterns,
    key: Array,
    *,
    initial: ArrayLike | None = None,
    kappa: Scalar | None = None,
    max_passes: int = 1000,
) -> Fit:
    """Rosenblatt's perceptron rule.

    It presents the patterns in turn, and adds y x to w whenever the aligned field X = y (w·x + b)
    is at most 0.

    >>> fit = jaxcap.rules.perceptron([[1, 0], [0, 1]], [1, -1], initial=[0, 0])
    >>> fit.weights, int(fit.steps)
    (array([ 1., -1.]), 2)

    Args:
        x, y, mask, key, fit_bias: as for every rule; see `jaxcap.rules`.
        initial: the starting weights. By default they are standard normal, drawn from `key`.
        kappa: update while X ≤ `kappa` |w| instead, which is Gardner's rule. It ends with every
            stability above `kappa`, if the set allows that.
        max_passes: the maximum number of passes through the set.

    Returns:
        A `Fit` whose `steps` counts the updates. `MAX_STEPS` says nothing about whether the set can
        be stored. `IMPRECISE` means that some pattern is classified correctly only because of
        rounding errors.

    References:
        Coombes and Campbell (1996), eqs. 1 and 2; Gardner, J. Phys. A 21, 257 (1988).
    """
    return _PERCEPTRON.fit(patterns, key, initial=initial, kappa=kappa, max_passes=max_passes)


class _Problem(NamedTuple):
    patterns: Patterns  # with a constant input of 1, whose weight is the bias
    constant: ConstantInput
    initial: ArrayLike | None
    kappa: Scalar | None
    max_passes: Count


class _State(NamedTuple):
    unit: Array
    updates: Array
    passes: Array
    is_running: Array


def _prepare(
    patterns: Patterns, initial: ArrayLike | None, kappa: Scalar | None, max_passes: Count
) -> _Problem:
    return _Problem(*patterns.with_constant_input(1.0, centre=False), initial, kappa, max_passes)


def _init(problem: _Problem, key: Array) -> _State:
    unit = jnp.pad(start_weights(problem.constant.origin, key, problem.initial), (0, 1))
    return _State(unit, jnp.int32(0), jnp.int32(0), jnp.asarray(problem.max_passes > 0))


def _one_pass(problem: _Problem, state: _State) -> _State:
    def present(unit: Array, pattern: tuple[Array, Array]) -> tuple[Array, Array]:
        x, y = pattern
        change = y * (y * (x @ unit) <= _goal(problem, unit))
        return unit + change * x, change != 0

    unit, was_wrong = lax.scan(present, state.unit, (problem.patterns.x, problem.patterns.y))
    return _after_pass(problem, state, unit, was_wrong.sum(dtype=jnp.int32))


def _after_pass(problem: _Problem, state: _State, unit: Array, updates: Array) -> _State:
    """It ends after a pass without an update."""
    is_running = (updates > 0) & (state.passes + 1 < problem.max_passes)
    return _State(unit, state.updates + updates, state.passes + 1, is_running)


def _goal(problem: _Problem, unit: Array) -> Scalar:
    return 0.0 if problem.kappa is None else problem.kappa * norm(unit[:-1])


def _finish(problem: _Problem, state: _State) -> Fit:
    patterns, unit = problem.patterns, state.unit
    excess = patterns.aligned_fields(unit) - _goal(problem, unit)
    has_ended = jnp.all(excess > 0, where=patterns.mask) | (state.passes < problem.max_passes)
    status = first_status(
        (jnp.all(excess > patterns.rounding(unit), where=patterns.mask), Status.OK),
        (has_ended, Status.IMPRECISE),
        (True, Status.MAX_STEPS),
    )
    return Fit(*problem.constant.split(unit), status, state.updates)


_PERCEPTRON = Iteration(_prepare, _init, _one_pass, _finish)


def start_weights(like: Array, key: Array, initial: ArrayLike | None) -> Array:
    """`initial`, or else standard normal weights, of the same shape and dtype as `like`."""
    if initial is None:
        return random.normal(key, like.shape, like.dtype)
    return jnp.asarray(one_per_input("initial", initial, len(like)), like.dtype)


def _all_loads(
    patterns: Patterns,
    key: Array,
    loads: Loads,
    *,
    initial: ArrayLike | None,
    kappa: Scalar | None,
    max_passes: Count,
) -> tuple[Fit, None]:
    """The same updates in the same order, found a block of patterns at a time for all loads."""
    options = {"initial": initial, "kappa": kappa, "max_passes": max_passes}
    if kappa is not None:
        return _PERCEPTRON.fit_all_loads(patterns, key, loads, **options)
    problem = _prepare(patterns, initial, kappa, max_passes)
    signed = blocks.in_blocks(patterns.y[:, None] * problem.patterns.x)
    overlaps = blocks.later_overlaps(signed)

    def present(units: Array, block: tuple[Array, ...]) -> tuple[Array, Array]:
        rows, overlap, is_in_set = block
        fields = jnp.where(is_in_set, rows @ units, jnp.inf)
        updates = blocks.in_turn(fields, overlap, lambda field, _: (field <= 0).astype(field.dtype))
        return units + rows.T @ updates, updates > 0

    def run(loads: Array, state: _State, room: int) -> _State:
        in_set = blocks.in_blocks(prefixes(loads, len(patterns.y)).T)

        def one_pass(state: _State) -> _State:
            # Each load is a column here. One that has ended sees no patterns.
            inputs = signed, overlaps, in_set & state.is_running
            units, was_wrong = lax.scan(present, state.unit.T, inputs)
            after = _after_pass(problem, state, units.T, was_wrong.sum((0, 1), jnp.int32))
            return after._replace(passes=state.passes + state.is_running)

        return iterate(one_pass, state, lambda now: ~overflows(now.is_running.sum(), room))[0]

    def finish(rows: Array, state: _State) -> Fit:
        return _finish(problem._replace(patterns=problem.patterns.first(rows)), state)

    sizes = jnp.asarray(loads.rows)
    start = jax.vmap(lambda _: _init(problem, key))(sizes)
    return jax.vmap(finish)(sizes, in_lanes(run, sizes, start)), None


declare(
    perceptron,
    step_limit="max_passes",
    is_stepwise=True,
    all_loads=_all_loads,
    ignores_zero_columns=True,
    starts_at_random=True,
)
