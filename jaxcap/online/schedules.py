"""Where a schedule changes abruptly. The solver must stop there, or one step could pass over it.

A jump comes from a comparison or a rounding in the schedule's code, which is called a switch here.
The trace shows each switch and the level that it tests, and that gives the jump's time a gradient.
Time runs as ln(1 + α).
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcap.compiling.snapshots import contents
from jaxcap.core.norms import or_one
from jaxcap.core.precision import epsilon
from jaxcap.core.steps import decisive
from jaxcap.core.types import is_float
from jaxcap.numerics.iterate import differentiated_as
from jaxcap.online.model import Rates

_SCANNED, _MOST_STOPS = 2**14, 2**12
_NEARBY = 64  # scanned times, which together span less than the solver's longest step
_COMPARISONS = {"lt", "le", "gt", "ge", "lt_to", "le_to"}
_ROUNDINGS = {"floor", "ceil", "round"}


class Stops(NamedTuple):
    times: Array  # in order, and then infinite
    horizon: Array  # beyond this time there are more jumps than there is room for


class _Switch(NamedTuple):
    """The decision changes where the level passes a fixed value."""

    level: Any
    decision: Any


def stops(rates: Rates, end: Array) -> Stops:
    """The schedule's jumps up to the time `end`, and the steepest points of its smooth changes."""
    fractions = jnp.linspace(0, 1, _SCANNED, dtype=end.dtype)
    scans = jnp.stack([jnp.log1p(fractions * jnp.expm1(end)), fractions * end])
    frozen = lax.stop_gradient(rates)
    steep = _steep_points(frozen, scans)
    if not _switches(rates, end, is_strict=True).level.size:
        return Stops(jnp.sort(steep), jnp.full_like(end, np.inf))
    # A level that turns round, as |α − c| does, could switch twice between two scanned times.
    scan = jnp.sort(scans.ravel())
    turns, _ = _changes(lambda time: _speeds(frozen, time) > 0, scan)
    scan = jnp.sort(jnp.append(scan, jnp.minimum(turns, end)))
    found, switches = _changes(lambda time: _switches(frozen, time).decision, scan)
    jumps = differentiated_as(_moving, found, rates, found, switches)
    # A stop just beside a jump would take its gradient.
    places = jnp.searchsorted(jnp.sort(jumps), jnp.stack([0.999 * steep, 1.001 * steep]))
    steep = jnp.where(places[0] == places[1], steep, np.inf)
    return Stops(jnp.sort(jnp.concatenate([jumps, steep])), found[-1])


def _steep_points(rates: Rates, scans: Array) -> Array:
    values = jnp.stack(jax.vmap(jax.vmap(rates.at))(jnp.expm1(scans)))
    changes = jnp.abs(jnp.diff(values, axis=-1))

    def beside(places: int) -> Array:
        return jnp.stack([jnp.roll(changes, side * places, axis=-1) for side in (1, -1)])

    rounding = 16 * epsilon(scans) * jnp.abs(values[..., 1:])
    is_peak = (changes >= beside(1)).all(axis=0) & (changes > beside(_NEARBY).mean(0) + rounding)
    places = jnp.flatnonzero(is_peak.any(axis=0), size=_MOST_STOPS, fill_value=scans.size)
    return jnp.take(scans[:, 1:], places, fill_value=np.inf)


def _changes(decide: Callable[[Array], Array], scan: Array) -> tuple[Array, Array]:
    """The first time after each change in a vector of decisions, and which of them changes."""
    decisions = jax.vmap(decide)(scan)
    changes = decisions[1:] != decisions[:-1]
    cells, switches = jnp.nonzero(changes, size=_MOST_STOPS)

    def bisected(cell: Array, switch: Array) -> Array:
        def halve(_: Any, ends: Array) -> Array:
            is_after = decide(ends.mean())[switch] != decisions[cell, switch]
            return jnp.where(jnp.array([~is_after, is_after]), ends.mean(), ends)

        return lax.fori_loop(0, 60, halve, scan[cell + jnp.arange(2)])[1]

    is_real = jnp.arange(_MOST_STOPS) < changes.sum()
    return jnp.where(is_real, jax.vmap(bisected)(cells, switches), np.inf), switches


def _speeds(rates: Rates, time: Array) -> Array:
    return jax.jvp(lambda time: _switches(rates, time).level, (time,), (jnp.ones_like(time),))[1]


def _moving(rates: Rates, times: Array, switches: Array) -> Array:
    """A function that changes with the schedule's parameters as the times of the jumps do."""

    def one(time: Array, switch: Array) -> Array:
        speed = _speeds(lax.stop_gradient(rates), time)[switch]
        return -_switches(rates, time).level[switch] / or_one(speed)

    # The spare places repeat a time at which the schedule is defined.
    return jax.vmap(one)(jnp.where(jnp.isinf(times), 1e-3, lax.stop_gradient(times)), switches)


def _switches(rates: Rates, time: Array, is_strict: bool = False) -> _Switch:
    """All the schedules' switches at one time, as two vectors.

    With `is_strict` it is an error to differentiate in a switch that a loop hides.
    """
    traced = jax.make_jaxpr(rates.at)(time)
    found = list(_switches_in(traced.jaxpr, traced.consts, [jnp.expm1(time)], is_strict))

    def joined(parts: list[Any]) -> Array:
        return jnp.concatenate([jnp.zeros(0), *map(jnp.ravel, parts)], dtype=time.dtype)

    return _Switch(joined([s.level for s in found]), joined([s.decision for s in found]))


def _switches_in(jaxpr: Any, constants: Any, inputs: Any, is_strict: bool) -> Iterator[_Switch]:
    variables = [each for equation in jaxpr.eqns for each in (*equation.invars, *equation.outvars)]
    values = jax.core.eval_jaxpr(jaxpr.replace(outvars=variables), constants, *inputs)
    value_of = dict(zip(map(id, variables), values, strict=True))
    for equation in jaxpr.eqns:
        operands = [value_of[id(each)] for each in equation.invars]
        results = [value_of[id(each)] for each in equation.outvars]
        if any(map(is_float, operands)) or equation.primitive.name == "cond":
            yield from _switches_of(equation, operands, results, is_strict)


def _switches_of(equation: Any, operands: Any, results: Any, is_strict: bool) -> Iterator[_Switch]:
    name, first = equation.primitive.name, operands[0]
    inner = [each for each in jax.tree.leaves(equation.params) if hasattr(each, "eqns")]
    helper = equation.params.get("name")
    is_truncation = name == "convert_element_type" and not is_float(results[0])
    if name in _COMPARISONS:
        yield _Switch(first - operands[1], results[0])
    elif name in ("max", "min"):
        yield _Switch(first - operands[1], first > operands[1])
    elif name in _ROUNDINGS or name == "sign" or is_truncation:
        yield _Switch(first, results[0])
    elif name == "rem":
        yield _Switch(first / operands[1], jnp.floor(first / operands[1]))
    elif helper == "searchsorted":
        gaps = first - jnp.asarray(operands[1])[..., None]
        nearest = jnp.abs(gaps).argmin(-1, keepdims=True)
        yield _Switch(jnp.take_along_axis(gaps, nearest, -1), results[0])
    elif name in ("scan", "while", "argmax", "argmin"):
        hides_jumps = not inner or any(
            contents(each)[0] & (_COMPARISONS | _ROUNDINGS) for each in inner
        )
        if is_strict and hides_jumps:
            decisive(f"what a schedule's {name} compares", operands)
    elif helper != "_interp":  # which joins its pieces, however many they are
        for each in inner:  # a jitted helper, or the branches of a `cond`
            body, constants = getattr(each, "jaxpr", each), getattr(each, "consts", ())
            yield from _switches_in(body, constants, operands[name == "cond" :], is_strict)
