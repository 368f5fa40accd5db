"""`predict`: the equations of the order parameters, integrated with a controlled error."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxcap.compiling import memory
from jaxcap.compiling.programs import call
from jaxcap.compiling.snapshots import has_nan
from jaxcap.core.checks import choice, flat_list, nan_unless, non_negative, warn
from jaxcap.core.data import as_numbers
from jaxcap.core.fit import Status, first_status
from jaxcap.core.patterns import MOST_ERROR
from jaxcap.core.precision import epsilon, in_float64, on_the_host, standard_arithmetic
from jaxcap.core.types import ArrayLike, PyTree, is_float, is_traced, pytree, refuse_traced
from jaxcap.numerics.linalg import symmetric_root
from jaxcap.online import schedules
from jaxcap.online.committees import Committee
from jaxcap.online.model import Model, Overlaps, Rates, Schedule, checked_overlaps, has_students
from jaxcap.results import files, plotting
from jaxcap.results.plotting import Axes

_MOST_STEPS, _LEAST_STEPS = 2**18, 50
_RUNAWAY = 1e15
_CAUSES = {
    Status.DIVERGED: "diverge; lower the rate",
    Status.MAX_STEPS: "need too many steps, or the schedule has too many jumps",
    Status.IMPRECISE: "amplify rounding errors; start further from a symmetry",
}


@pytree
class Trajectory(files.Saved):
    """The solution of the equations. Every array has the values of α along its first axis.

    Attributes:
        error: against the noiseless teacher.
        Q, R, v: as in `Overlaps`.
        status: a `Status`: OK, or else DIVERGED, MAX_STEPS or IMPRECISE, where the others are NaN.
            IMPRECISE means that rounding errors would decide when a plateau ends.
        alphas: the times.

    >>> jaxcap.online.predict(jaxcap.online.committee(3, 2), [1, 10]).R.shape
    (2, 3, 2)
    """

    error: Any
    Q: Any
    R: Any
    v: Any
    status: Any
    alphas: Any

    _KIND = "online_trajectory"

    def plot(self, name: str | None = None, *, ax: Any = None, label: str | None = None) -> Axes:
        """Draw "error", or each entry of "Q", "R" or "v", against α. See `Result.plot`."""
        name, ax, order = name or "error", plotting.axes(ax), np.argsort(self.alphas)
        values = choice("measure", name, {k: getattr(self, k) for k in ("error", "Q", "R", "v")})
        first, *others = ax.plot(self.alphas[order], np.reshape(values, (len(order), -1))[order])
        first.set_label(plotting.plain(label or "equations"))
        for line in others:
            line.set_color(first.get_color())
        finish_course(ax, name, self.alphas)
        return ax

    def __repr__(self) -> str:
        return f"Trajectory(alphas={self.alphas}, error={self.error}, status={self.status})"


def finish_course(ax: Axes, name: str, alphas: np.ndarray) -> None:
    steps = np.diff(np.unique(alphas))
    if len(steps) < 2 or steps.max() > 2 * steps.min():  # the times are not evenly spaced
        ax.set_xscale("log", nonpositive="mask")
    ax.set_yscale("log" if name == "error" else "linear")
    where = "lower left" if name == "error" else "best"
    plotting.finish(ax, r"examples per input, $\alpha$", plotting.axis_label(name), where)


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
        rate: η, as a number or as a JAX function of α. It may have up to 4000 jumps, whose times
            have gradients too.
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
    start = checked_start(model, start, rates)
    if not model._has_equations():
        raise ValueError("there are equations only for the built-in activations; use simulate")
    terms = model.students**2 * (model.students + model.teachers) ** 2
    memory.check(500.0 * terms, "the equations need", "use fewer units")
    if not is_traced(*start) and (trap := model._trap(start)):
        warn(
            f"the equations can never leave the plateau from this start, but for rounding: {trap}. "
            "A finite network does leave it, so start from random overlaps, as by default"
        )

    found = _solved(model, rates, start, times)
    if isinstance(found.status, np.ndarray) and found.status.any():
        status, first = Status(found.status.max()), times[found.status != 0].min()
        warn(f"the results are NaN from α = {first:g} on, as the equations {_CAUSES[status]}")
    return found


@in_float64(reads=lambda model, rates, *_: traced_functions(model, rates), scope=on_the_host)
def _solved(model: Model, rates: Rates, start: Overlaps, times: Any) -> Trajectory:
    return call(solve, *traced_functions(model, rates), start, times)


def traced_functions(model: Model, rates: Rates) -> tuple[Model, Rates]:
    return model._traced(jnp.result_type(float)), rates.traced(jnp.result_type(float))


def checked_times(alphas: ArrayLike) -> Any:
    if is_traced(times := as_numbers("alphas", alphas)) and times.ndim < 2:
        return nan_unless(times >= 0, times.astype(float)).reshape(-1)
    return flat_list("alphas", times, non_negative)


def checked_start(model: Model, start: Any, rates: Rates) -> Overlaps:
    if not isinstance(model, Model):
        raise ValueError(f"model must be made as in online.committee(), not {model!r}")
    trains_outputs = (
        callable(rates.output_rate) or is_traced(rates.output_rate) or np.any(rates.output_rate)
    )
    if trains_outputs and not isinstance(model, Committee):
        raise ValueError("only a committee has a second layer for output_rate to train")
    given, sizes = Overlaps() if start is None else start, (model.students, model.teachers)
    start = checked_overlaps(given, *sizes)
    if not has_students(given):
        refuse_traced(start.T, "give Q and R beside T")
        usual = checked_overlaps(model._usual_start(), *sizes)
        start = start._replace(Q=usual.Q, R=usual.R @ symmetric_root(start.T))
    model._check(start)
    return start


def solve(model: Model, rates: Rates, start: Overlaps, alphas: Array) -> Trajectory:
    variables, status = integrate(model, rates, start, alphas)
    error, state = jax.vmap(lambda each: model._observed(each, start))(variables)
    inputs = jax.tree.leaves((model, rates, start, alphas))
    causes, _ = ravel_pytree([leaf for leaf in inputs if is_float(leaf)])

    def where_reached(values: Array) -> Array:
        return _reached(status.reshape(-1, *[1] * (values.ndim - 1)) == Status.OK, values, causes)

    return Trajectory(*[*map(where_reached, (error, state.Q, state.R, state.v)), status, alphas])


@jax.custom_vjp
def _reached(is_reached: Array, values: Array, causes: Array) -> Array:
    """NaN where not reached. The gradient in `causes` is NaN too, if such a value is used."""
    return jnp.where(is_reached, values, jnp.nan)


def _reached_backward(kept: tuple[Array, Array], cotangent: Array) -> tuple[None, Array, Array]:
    is_reached, causes = kept
    is_used = jnp.any(~is_reached & (cotangent != 0))
    lost = jnp.where(is_used, jnp.nan, jnp.zeros_like(causes))
    return None, jnp.where(is_reached, cotangent, 0), lost


_reached.defvjp(
    lambda is_reached, values, causes: (_reached(is_reached, values, causes), (is_reached, causes)),
    _reached_backward,
)


def integrate(model: Model, rates: Rates, start: Overlaps, alphas: Array) -> tuple[PyTree, Array]:
    """The model's variables at each α, and their status. Time runs as ln(1 + α), for power laws.

    Where rounding errors can grow, a twin is solved too, which is pushed by errors of that size.
    The variables are trusted until the two part.
    """
    from unittest import mock  # both are slow to import

    import diffrax

    is_valid = ~has_nan((model, rates, start, alphas))
    order = jnp.argsort(alphas)
    times = jnp.where(is_valid, jnp.log1p(alphas[order]), 0)
    first, as_variables = ravel_pytree(model._variables(start))
    copies = np.arange(1 + model._can_amplify_rounding())[:, None]
    pushes = (epsilon(times) * copies * np.sin(np.arange(len(first)) ** 2 + 1)).astype(first.dtype)

    def drift(time: Any, twins: Array, _: Any) -> Array:
        # The start never moves, and a schedule such as 1/α has no slope there.
        now = rates.at(jnp.expm1(jnp.where(time > 0, time, 0)))

        def slope(y: Array) -> Array:
            return ravel_pytree(model._drift(as_variables(y), start, now))[0]

        return (jax.vmap(slope)(twins) + now.rate * pushes * twins) * jnp.exp(time)

    def has_run_away(t: Any, y: Array, args: Any, **_: Any) -> Array:
        return ~(jnp.abs(y).sum() < jnp.array(_RUNAWAY))

    def have_parted(t: Any, y: Array, args: Any, **_: Any) -> Array:
        return jnp.abs(y[0] - y[-1]).max() > MOST_ERROR * (1 + jnp.abs(y).max())

    end, tolerance = jnp.maximum(times[-1], 1e-3), model._tolerance(times.dtype)
    span, horizon = jax.lax.stop_gradient(end), jnp.array(np.inf, times.dtype)
    steps: Any = diffrax.PIDController(
        tolerance, tolerance / 100, dtmin=4 * epsilon(times) * span, dtmax=span / _LEAST_STEPS
    )
    if any(map(callable, rates)):
        stops, horizon = schedules.stops(rates, span)
        steps = diffrax.ClipStepSizeController(steps, jump_ts=stops)
    # Diffrax checks the times by calls to the host, which would keep the program off the disk.
    with mock.patch("equinox.internal.error_if", lambda value, *_: value):
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(drift),
            diffrax.Tsit5(),
            t0=0,
            t1=end,
            dt0=1e-6 * span,
            y0=jnp.tile(first, (len(copies), 1)),
            saveat=diffrax.SaveAt(ts=times),
            stepsize_controller=steps,
            event=diffrax.Event([has_run_away, have_parted]),
            max_steps=_MOST_STEPS,
            throw=False,
        )
    values, (_, has_parted) = solution.ys[:, 0], solution.event_mask
    is_reached = jnp.isfinite(solution.ts) & jnp.isfinite(values).all(axis=1)
    status = first_status(
        (~is_valid, Status.NON_FINITE),
        (times > horizon, Status.MAX_STEPS),
        (is_reached, Status.OK),
        (solution.result == diffrax.RESULTS.max_steps_reached, Status.MAX_STEPS),
        (has_parted, Status.IMPRECISE),
        (True, Status.DIVERGED),
    )
    places = jnp.argsort(order)
    return jax.vmap(as_variables)(values[places]), status[places]
