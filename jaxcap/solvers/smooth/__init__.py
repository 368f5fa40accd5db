"""Minimising Σ V over the patterns, on the unit sphere or with a penalty on the weights."""

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.fit import Fit, Status, first_status
from jaxcap.core.norms import norm, or_one
from jaxcap.core.patterns import ConstantInput, Patterns
from jaxcap.core.types import Count
from jaxcap.numerics.iterate import iterate, iterate_recording, kept
from jaxcap.numerics.nested import Loads
from jaxcap.numerics.span import Span, is_wide, span_of
from jaxcap.objectives import Potential
from jaxcap.solvers.smooth import finish, first_order, penalised, sphere, truncated
from jaxcap.solvers.smooth.landscape import Hinge, Landscape, Penalised, Sphere, as_hinge, shape_of

if TYPE_CHECKING:
    import optax


_MOST_RECORDED = 2**28
_RUNAWAY_STEPS = 10  # where no minimum exists, these give weights that still predict well

State = sphere.State | penalised.State | first_order.State


class History(NamedTuple):
    """Row k is the state after k steps. Rows after the last step repeat it."""

    weights: Array
    bias: Array
    loss: Array


class Embedding(NamedTuple):
    """The way from the solver's units back to weights and a bias."""

    span: Span
    constant: ConstantInput

    def split(self, unit: Array) -> tuple[Array, Array]:
        weights, bias = self.constant.split(unit)
        return self.span.expand(weights), bias


class _Method(NamedTuple):
    optimizer: "optax.GradientTransformation | None"
    max_steps: int
    record: bool


class _Descent(NamedTuple):
    state: Any  # the `State` of the method that runs
    steps: Array
    units: Array | None
    losses: Array | None


def solve(
    patterns: Patterns,
    potential: Potential,
    *,
    penalty: Array | None,
    sample_weight: Array | None,
    optimizer: "optax.GradientTransformation | None",
    initial: Array | None,
    max_steps: int | None,
    record: bool,
    has_decay: bool = False,
) -> Fit:
    """The minimum of Σ V, with the gradients of its optimality condition. See `rules.minimize`.

    `has_decay` promises that the penalty is not zero, which leaves out the code for that.
    """
    method = _Method(optimizer, max_steps or (1000 if optimizer is None else 10_000), record)
    if record and method.max_steps * (patterns.n + 1) > _MOST_RECORDED:
        raise ValueError(
            f"recording {method.max_steps:,} steps takes over {_MOST_RECORDED:,} numbers; "
            "lower max_steps"
        )
    # An optimiser such as Adam treats each weight by itself, so its inputs are not rotated.
    landscape, embedding = lay_out(
        patterns, potential, penalty, sample_weight, initial, not optimizer
    )
    frozen = landscape.frozen()
    given = None if initial is None else jnp.append(embedding.span.project(initial), 0)
    start = first_unit(frozen, lax.stop_gradient(given))
    if isinstance(frozen, Sphere):
        descent, status = _on_sphere(frozen, start, method)
    else:
        descent, status = _with_penalty(frozen, start, method, has_decay)

    descent, status = kept((descent, status))
    end = descent.state
    if isinstance(end, penalised.State) and isinstance(frozen, Penalised) and not potential.is_log:
        unit = finish.unsmoothed(landscape, end)
        if patterns.fit_bias:
            unit = finish.with_central_bias(landscape, unit)
        is_accurate = finish.is_accurate(frozen, end, lax.stop_gradient(unit))
    else:
        unit, is_accurate = finish.with_derivative(landscape, end.unit, end.width), jnp.bool(True)
    trajectory = None
    if descent.units is not None and descent.losses is not None:
        trajectory = History(*embedding.split(descent.units), descent.losses)
    weights, bias = embedding.split(unit * (status != Status.NON_FINITE))
    status = first_status(
        (status != Status.OK, status),
        (frozen.is_singular(end.unit, end.width), Status.DIVERGED),
        (~(is_accurate & patterns.resolves(weights, bias)), Status.IMPRECISE),
    )
    return Fit(weights, bias, status, descent.steps, trajectory=trajectory)


def lay_out(
    patterns: Patterns,
    potential: Potential,
    penalty: Array | None,
    sample_weight: Array | None,
    initial: Array | None = None,
    may_rotate: bool = True,
) -> tuple[Sphere | Penalised, Embedding]:
    """The landscape of these patterns, in their span if they are wide."""
    counts = patterns.mask.astype(patterns.x.dtype)
    if sample_weight is not None:
        counts = jnp.where(patterns.mask, sample_weight, 0)
        patterns = patterns.only(counts > 0)
    span, n = Span(None), patterns.n
    if may_rotate and is_wide(patterns.x):
        # One more direction holds the start, or any length that the patterns have no use for.
        extra = jnp.zeros_like(patterns.x[0]) if initial is None else lax.stop_gradient(initial)
        span = span_of(jnp.vstack([patterns.x, extra]))
    patterns = dataclasses.replace(patterns, x=span.project(patterns.x))
    # The constant input is as large as a typical one that varies, so idle columns change nothing.
    squares = lax.stop_gradient(patterns.mean(patterns.about_mean()[0].x ** 2))
    varying = jnp.sum(squares > 0, dtype=squares.dtype)
    longer, constant = patterns.with_constant_input(
        or_one(jnp.sqrt(squares.sum() / or_one(varying)))
    )
    rows, embedding = longer.y[:, None] * longer.x, Embedding(span, constant)
    # A traced option cannot be refused, so a bad one spoils the fit and the status tells.
    rows = jnp.where(jnp.all(counts >= 0), rows, jnp.nan)
    if penalty is None:
        return Sphere(rows, counts, potential), embedding
    return Penalised(
        rows, counts, potential, jnp.where(penalty >= 0, n * penalty, jnp.nan)
    ), embedding


def first_unit(landscape: Landscape, given: Array | None = None) -> Array:
    """The given start; by default Hebb's weights on the sphere, and zero with a penalty."""
    if isinstance(landscape, Penalised):
        return jnp.zeros_like(landscape.rows[0]) if given is None else given
    unit = (landscape.counts @ landscape.rows if given is None else given) * landscape.is_weight
    return landscape.normalised(jnp.where(norm(unit) > 0, unit, landscape.is_weight))


def _on_sphere(landscape: Sphere, start: Array, method: _Method) -> tuple[_Descent, Array]:
    descent = _descend(landscape, start, (sphere.init, sphere.step), method, method.max_steps)
    status = first_status(
        (sphere.has_underflowed(landscape, descent.state.unit), Status.NON_FINITE),
        (sphere.is_blind(landscape, descent.state.unit), Status.MAX_STEPS),
        (True, descent.state.status),
    )
    return descent, status


def _with_penalty(
    landscape: Penalised, start: Array, method: _Method, has_decay: bool
) -> tuple[_Descent, Array]:
    shape = shape_of(landscape.potential, start.dtype)
    is_unbounded = shape.keeps_falling & landscape.has_one_class
    if not has_decay:
        is_unbounded |= penalised.can_run_away(landscape, shape.keeps_falling)
    newton = penalised.init, penalised.step
    cap: Count = method.max_steps
    if method.optimizer is None:
        cap = jnp.where(is_unbounded, min(_RUNAWAY_STEPS, method.max_steps), cap)
    if method.optimizer is None and not has_decay:
        basis, inverse = penalised.coordinates(landscape)
        white = dataclasses.replace(landscape, rows=landscape.rows @ basis)
        end, steps, units, losses = _descend(white, inverse @ start, newton, method, cap)
        units = None if units is None else units @ basis.T
        end = end._replace(unit=basis @ end.unit, drift=basis @ end.drift)
        descent = _Descent(end, steps, units, losses)
    else:
        descent = _descend(landscape, start, newton, method, cap)

    # A V that is not convex can also fade away on both sides, with all the patterns far out.
    slopes, _ = landscape.slopes(landscape.rows @ descent.state.unit, 0.0)
    has_faded = landscape.largest(slopes) < jnp.finfo(start.dtype).tiny ** 0.5
    has_faded &= shape.keeps_falling & (landscape.decay == 0) & landscape.mask.any()
    status = first_status(
        (is_unbounded | has_faded, Status.UNBOUNDED),
        (shape.is_staircase, Status.MAX_STEPS),
        (True, descent.state.status),
    )
    return descent, status


def _descend(
    landscape: Landscape,
    unit: Array,
    newton: tuple[Callable[..., State], Callable[..., State]],
    method: _Method,
    cap: Count,
) -> _Descent:
    """Run the optimiser, or else the given `init` and `step` of Newton's method."""
    init, step = newton
    if method.optimizer is not None:
        init = functools.partial(first_order.init, method.optimizer)
        step = functools.partial(first_order.step, method.optimizer)

    loop = functools.partial(step, landscape), init(landscape, unit), _has_ended, cap
    if not method.record:
        return _Descent(*iterate(*loop), None, None)
    times = jnp.arange(method.max_steps + 1, dtype=jnp.int32)
    end, steps, records = iterate_recording(
        *loop, times, lambda s: (s.unit, landscape.loss(s.unit))
    )
    return _Descent(end, steps, *records)


def _has_ended(state: State) -> Array:
    return state.status != Status.MAX_STEPS


_PIVOTS_PER_PATTERN = 20

# For each load: the unit, the steps taken, and whether it is the minimum.
Solutions = tuple[Array, Array, Array]


def solve_nested(
    patterns: Patterns,
    potential: Potential,
    loads: Loads,
    *,
    penalty: Array | None,
    sample_weight: Array | None,
) -> tuple[Fit, Array]:
    """A fit to the first `loads` patterns, for each load, and which of them can be trusted."""
    patterns = patterns.first(loads.rows[-1])
    landscape, embedding = lay_out(patterns, potential, penalty, sample_weight)

    def smooth() -> Solutions:
        return _smooth(landscape, loads)

    if isinstance(landscape, Sphere) or potential.is_log or patterns.fit_bias:
        units, steps, trusted = smooth()
    else:
        hinge = as_hinge(potential, patterns.x.dtype)
        units, steps, trusted = lax.cond(
            hinge.fits & (landscape.decay > 0), lambda: _hinged(landscape, hinge, loads), smooth
        )
    weights, bias = embedding.split(units)
    return Fit(weights, bias, steps=steps), trusted & patterns.resolves(weights, bias)


def _counts(landscape: Landscape, rows: Array) -> Array:
    return landscape.counts * (jnp.arange(len(landscape.counts)) < rows)


def _smooth(landscape: Landscape, loads: Loads) -> Solutions:
    """The loads run side by side, and share each product with the patterns."""
    shape = shape_of(landscape.potential, landscape.rows.dtype)
    has_decay = landscape.decay > 0 if isinstance(landscape, Penalised) else shape.keeps_falling

    def one_load(rows: Array) -> Solutions:
        own = dataclasses.replace(landscape, counts=_counts(landscape, rows))
        is_wanted = shape.is_convex & ~shape.has_kink & ~shape.is_staircase & has_decay
        end, steps = truncated.solve(own, first_unit(own), is_wanted & ~own.has_one_class)
        return end.unit, steps, end.is_proved

    return jax.vmap(one_load)(loads.rows)


def _hinged(landscape: Penalised, hinge: Hinge, loads: Loads) -> Solutions:
    """Each load starts from the active set of the one before."""
    rows = landscape.rows[:, :-1]

    def problem(counts: Array) -> finish.Problem:
        scale = -counts / landscape.decay
        return finish.Problem(rows, scale * hinge.right, scale * hinge.left, hinge.kink)

    def extend(state: finish.State, load: Array) -> tuple[finish.State, Solutions]:
        counts = _counts(landscape, load)
        cap = _PIVOTS_PER_PATTERN * jnp.count_nonzero(counts)
        state, pivots, is_optimal = finish.solve(problem(counts), state, cap)
        return state, (jnp.append(state.weights, 0), pivots, is_optimal)

    return loads.scan(extend, finish.init(problem(_counts(landscape, loads.rows[0]))))
