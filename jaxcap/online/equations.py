"""`predict`: the equations of the order parameters, integrated with a controlled error."""

import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.compiling import memory
from jaxcap.compiling.programs import call
from jaxcap.core.checks import as_numbers, is_traced, is_transformed
from jaxcap.core.fit import Status, first_status
from jaxcap.core.precision import computing_in, epsilon, float_dtype, standard_arithmetic
from jaxcap.core.types import ArrayLike, PyTree
from jaxcap.online import overlaps
from jaxcap.online.committees import Committee
from jaxcap.online.model import Model, Rates, Schedule
from jaxcap.online.overlaps import Overlaps

_MOST_STEPS, _LEAST_STEPS = 2**18, 50
_RUNAWAY = 1e15
_SCANNED, _MOST_JUMPS = 2**14, 2048


class Trajectory(NamedTuple):
    """The solution of the equations. Every array has the values of α along its first axis.

    Attributes:
        error: against the noiseless teacher.
        Q, R, v: as in `Overlaps`.
        status: a `Status`: OK, or else DIVERGED or MAX_STEPS, where the others are NaN.

    >>> jaxcap.online.predict(jaxcap.online.committee(3, 2), [1, 10]).R.shape
    (2, 3, 2)
    """

    error: Any
    Q: Any
    R: Any
    v: Any
    status: Any


@standard_arithmetic
def predict(
    model: Model,
    alphas: ArrayLike,
    rate: Schedule = 1.0,
    start: Overlaps | None = None,
    weight_decay: Schedule = 0.0,
    output_rate: Schedule = 0.0,
) -> Trajectory:
    """The course of learning as N → ∞, from the ordinary differential equations of the overlaps.

    It works under `jit`, `vmap` and `grad`, in the rates, a schedule's parameters, the model's
    noise and the start, and then has JAX's precision. A plain call computes in float64. The steps
    adapt, to a relative error of 1e-10 each (2e-6 in float32).

    Args:
        model: from `perceptron`, `committee` or `oja`.
        alphas: the times to report, as examples over N.
        rate: η, as a number or as a JAX function of α. It may have up to 2000 jumps, with pieces
            no shorter than 1e-4 of the last α. The time of a jump has no gradient, as always in
            JAX, so to optimise one, switch with a sigmoid.
        start: the overlaps at α = 0. By default a perceptron has Q = 1 and R = 0, and the other
            models have the overlaps of a fixed random student at N = 1000.
        weight_decay: λ, which the rate does not multiply.
        output_rate: that of a committee's second layer.

    Returns:
        A `Trajectory`. It warns if the start has a symmetry that keeps it on a plateau for ever.

    >>> model = jaxcap.online.perceptron("hebb")
    >>> jaxcap.online.predict(model, [1, 100]).error.round(4)
    array([0.3365, 0.0399])
    """
    times, rates = checked_times(alphas), Rates(rate, output_rate, weight_decay)
    start = checked_start(
        model, model._usual_start() if start is None and isinstance(model, Model) else start, rates
    )
    if not model._has_equations():
        raise ValueError("there are equations only for the built-in activations; use simulate")
    terms = model.students**2 * (model.students + model.teachers) ** 2
    memory.check(500.0 * terms, "the equations need", "use fewer units")
    if not is_traced(*start) and (trap := model._trap(start)):
        message = (
            f"the equations can never leave the plateau from this start, but for rounding: {trap}. "
            "A finite network does leave it, so start from random overlaps, as by default"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=3)

    def arguments(dtype: Any) -> tuple[Any, ...]:
        return model._traced(dtype), rates.traced(dtype), start, times

    # Only its trace shows whether a schedule has captured a tracer.
    if is_transformed(inner := arguments(jnp.result_type(float))):
        return call(solve, *inner)
    with computing_in(dtype := float_dtype(None)):
        found = Trajectory(*map(np.array, call(solve, *arguments(dtype))))
    if found.status.any():
        status, first = Status(found.status.max()), times[found.status != 0].min()
        cause = "diverge; lower the rate" if status == Status.DIVERGED else "need too many steps"
        warnings.warn(
            f"the results are NaN from α = {first:g} on, as the equations {cause}",
            RuntimeWarning,
            stacklevel=3,
        )
    return found


def checked_times(alphas: ArrayLike) -> Any:
    times = as_numbers("alphas", alphas)
    if times.ndim > 1 or not times.size:
        raise ValueError(f"alphas must be a flat list of times, not of shape {times.shape}")
    if is_traced(times):
        return times.reshape(-1).astype(float)
    times = np.array(times, float).reshape(-1)
    if (bad := times[~(np.isfinite(times) & (times >= 0))]).size:
        raise ValueError(f"alphas must be finite, and zero or above, but one is {bad[0]:g}")
    return times


def checked_start(model: Model, start: Any, rates: Rates) -> Overlaps:
    if not isinstance(model, Model):
        raise ValueError(f"model must be made as in online.committee(), not {model!r}")
    trains_outputs = (
        callable(rates.output_rate) or is_traced(rates.output_rate) or np.any(rates.output_rate)
    )
    if trains_outputs and not isinstance(model, Committee):
        raise ValueError("only a committee has a second layer for output_rate to train")
    start = overlaps.checked(start, model.students, model.teachers)
    model._check(start)
    return start


def solve(model: Model, rates: Rates, start: Overlaps, alphas: Array) -> Trajectory:
    variables, status = integrate(model, rates, start, alphas)
    error, state = jax.vmap(lambda each: model._observed(each, start))(variables)

    def where_reached(values: Array) -> Array:
        return jnp.where(status.reshape(-1, *[1] * (values.ndim - 1)) == Status.OK, values, jnp.nan)

    return Trajectory._make([*map(where_reached, (error, state.Q, state.R, state.v)), status])


def integrate(model: Model, rates: Rates, start: Overlaps, alphas: Array) -> tuple[PyTree, Array]:
    """The model's variables at each α, and their status. Time runs as ln(1 + α), for power laws."""
    import diffrax  # slow to import

    def drift(time: Any, variables: PyTree, _: Any) -> PyTree:
        slopes = model._drift(variables, start, rates.at(jnp.expm1(time)))
        return jax.tree.map(lambda slope: slope * jnp.exp(time), slopes)

    def has_run_away(t: Any, y: PyTree, args: Any, **_: Any) -> Array:
        return ~(sum(jnp.abs(leaf).sum() for leaf in jax.tree.leaves(y)) < jnp.array(_RUNAWAY))

    order = jnp.argsort(alphas)
    times, first = jnp.log1p(alphas[order]), model._variables(start)
    end, tolerance = jnp.maximum(times[-1], 1e-3), model._tolerance(times.dtype)
    span = jax.lax.stop_gradient(end)
    steps: Any = diffrax.PIDController(
        tolerance, tolerance / 100, dtmin=4 * epsilon(times) * span, dtmax=span / _LEAST_STEPS
    )
    if any(map(callable, rates)):
        steps = diffrax.ClipStepSizeController(steps, step_ts=_after_jumps(rates, span))
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(drift),
        diffrax.Tsit5(),
        t0=0,
        t1=end,
        dt0=1e-6 * span,
        y0=first,
        saveat=diffrax.SaveAt(ts=times),
        stepsize_controller=steps,
        event=diffrax.Event(has_run_away),
        max_steps=_MOST_STEPS,
        throw=False,
    )
    values, is_reached = solution.ys, jnp.isfinite(solution.ts)
    for leaf in jax.tree.leaves(values):
        is_reached &= jnp.isfinite(leaf).reshape(len(times), -1).all(axis=1)
    is_capped = solution.result == diffrax.RESULTS.max_steps_reached
    status = first_status(
        (is_reached, Status.OK), (is_capped, Status.MAX_STEPS), (True, Status.DIVERGED)
    )
    return jax.tree.map(lambda leaf: leaf[jnp.argsort(order)], (values, status))


def _after_jumps(rates: Rates, end: Array) -> Array:
    """Times just after a schedule's jumps. Without a stop there, a step could pass over a piece."""
    fractions = jnp.linspace(0, 1, _SCANNED, dtype=end.dtype)
    alphas = jnp.stack([fractions * jnp.expm1(end), jnp.expm1(fractions * end)])
    values = jnp.stack(jax.vmap(jax.vmap(jax.lax.stop_gradient(rates).at))(alphas))
    changes = jnp.abs(jnp.diff(values, axis=-1)).sum(axis=0)
    beside = jnp.minimum(jnp.roll(changes, 1, axis=-1), jnp.roll(changes, -1, axis=-1))
    is_jump = changes > 4 * beside + 100 * epsilon(end) * jnp.abs(values).max()
    places = jnp.flatnonzero(is_jump, size=2 * _MOST_JUMPS, fill_value=is_jump.size)
    return jnp.sort(jnp.take(jnp.log1p(alphas[:, 1:]), places, fill_value=np.inf))
