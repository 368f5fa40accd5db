"""The rule that any potential defines."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxcap import objectives
from jaxcap.core.checks import finite_vector, optional, whole_number
from jaxcap.core.fit import Fit, Status, first_status
from jaxcap.core.implicit import at_root
from jaxcap.core.iterate import iterate
from jaxcap.core.linalg import epsilon, norm, or_one
from jaxcap.core.patterns import Patterns
from jaxcap.core.potential import as_potential
from jaxcap.core.rule import rule
from jaxcap.core.sphere import first_order, newton
from jaxcap.core.sphere.landscape import Landscape

_EXPONENTIAL = objectives.exponential()
_MOST_RECORDED = 2**28


class Trajectory(NamedTuple):
    """Row k is the state after k steps. Rows after the last step repeat it."""

    weights: Array
    bias: Array
    loss: Array


def _as_optimizer(name: str, value: Any) -> Any:
    if not (hasattr(value, "init") and hasattr(value, "update")):
        raise ValueError(
            f"{name} must be an optax optimiser, such as optax.adam(0.01), not {value!r}"
        )
    return value


@rule(
    ("max_steps",),
    potential=as_potential,
    optimizer=optional(_as_optimizer),
    initial=optional(finite_vector),
    max_steps=optional(whole_number),
    record=lambda _, value: bool(value),
)
def minimize(
    patterns: Patterns,
    key: Array,
    *,
    potential: Any = _EXPONENTIAL,
    optimizer: Any = None,
    initial: Any = None,
    max_steps: int | None = None,
    record: bool = False,
) -> Fit:
    """The unit-length weights that minimise Σ V(γ) over the patterns' stabilities γ.

    The minimum is the global one if V is convex and still pulls the weights outwards there, as it
    does below capacity; otherwise it is local. Gradients are those of the minimum, whatever the
    optimiser. A V that gives NaN, overflows or underflows ends as `NON_FINITE`, one with a pole as
    `DIVERGED`, and one with no minimum or no slope as `MAX_STEPS`.

    Args:
        potential: V, from `jaxcap.objectives` or any elementwise JAX function. It may have kinks.
        optimizer: an optax optimiser; by default Newton's method, which needs no tuning.
        initial: the starting weights; by default Hebb's.
        max_steps: the cap on steps; by default 1000, or 10,000 with an optax optimiser.
        record: keep `fit.trajectory`, with the `weights`, `bias` and `loss` after each step. The
            loss is the mean of V, or its logarithm for the potentials built on an exponential.

    >>> x, y = [[1, 0], [1, 1]], [1, 0]
    >>> fit = jaxcap.rules.minimize(x, y, potential=lambda gamma: jnp.exp(-20 * gamma))
    >>> print(f"{jaxcap.stabilities(fit, x, y).min():.2f}")
    0.44
    """
    patterns, mean = patterns.about_mean()
    # The threshold is the weight of a constant input of typical size, or of a zero one.
    constant = or_one(lax.stop_gradient(jnp.sqrt(patterns.mean(jnp.mean(patterns.x**2, axis=1)))))
    inputs = jnp.column_stack([patterns.x, jnp.full_like(patterns.y, patterns.fit_bias) * constant])
    landscape = Landscape(patterns.y[:, None] * inputs, patterns.mask, potential)
    frozen = Landscape(
        lax.stop_gradient(landscape.rows), patterns.mask, potential.frozen(inputs.dtype)
    )

    weights = patterns.y @ patterns.x if initial is None else patterns.per_input("initial", initial)
    weights = lax.stop_gradient(jnp.where(norm(weights) > 0, weights, 1))
    cap = max_steps or (1000 if optimizer is None else 10_000)
    end, steps, path = _descend(
        frozen, frozen.normalised(jnp.append(weights, 0)), optimizer, cap, record
    )

    def as_unit(unit: Array) -> tuple[Array, Array]:
        return unit[..., :-1], unit[..., -1] * constant * patterns.fit_bias - unit[..., :-1] @ mean

    unit = at_root(lambda unit: landscape.optimality(unit, end.width), end.unit)
    status = first_status(
        (_has_underflowed(frozen, end.unit), Status.NON_FINITE),
        (_is_blind(frozen, end.unit), Status.MAX_STEPS),
        (True, end.status),
    )
    trajectory = None if path is None else Trajectory(*as_unit(path[:, :-1]), path[:, -1])
    return Fit(*as_unit(unit * (status != Status.NON_FINITE)), status, steps, trajectory=trajectory)


def _descend(
    landscape: Landscape, unit: Array, optimizer: Any, cap: int, record: bool
) -> tuple[Any, Array, Array | None]:
    """The last state, the steps taken, and if recording, each step's unit followed by its loss."""
    init: Any = newton.init if optimizer is None else functools.partial(first_order.init, optimizer)
    step: Any = newton.step if optimizer is None else functools.partial(first_order.step, optimizer)
    if record and cap * len(unit) > _MOST_RECORDED:
        raise ValueError(
            f"recording {cap:,} steps takes over {_MOST_RECORDED:,} numbers; lower max_steps"
        )

    def entry(unit: Array) -> Array:
        return jnp.append(unit, landscape.loss(unit))

    def advance(carry: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
        state, row, path = carry
        state = step(landscape, state)
        return state, row + 1, path.at[row].set(entry(state.unit)) if record else None

    start: Any = init(landscape, unit), 1, jnp.tile(entry(unit), (cap + 1, 1)) if record else None
    (end, _, path), steps = iterate(advance, start, lambda c: c[0].status != Status.MAX_STEPS, cap)
    return end, steps, path[jnp.minimum(jnp.arange(cap + 1), steps)] if record else None


def _has_underflowed(landscape: Landscape, unit: Array) -> Array:
    """The slopes have vanished, and on the way there V faded away rather than turned flat."""
    gamma, tiny = landscape.rows @ unit, float(jnp.finfo(unit.dtype).tiny)
    least = gamma.min(where=landscape.mask, initial=jnp.inf)
    on_the_way = least * jnp.linspace(0, 1, 1024, dtype=unit.dtype)
    slopes = jnp.abs(landscape.potential.derivatives(on_the_way, 0.0)[1])
    has_faded = jnp.any((slopes > 0) & (slopes < tiny**0.5)) & (not landscape.potential.is_log)
    return has_faded & (slopes[-1] < tiny / epsilon(unit))


def _is_blind(landscape: Landscape, unit: Array) -> Array:
    """No pattern feels a slope although V differs among them, as under a step function."""
    gamma, mask = landscape.rows @ unit, landscape.mask
    values = landscape.potential.raw(gamma)
    spread = values.max(where=mask, initial=-jnp.inf) - values.min(where=mask, initial=jnp.inf)
    return ~landscape.slopes(gamma, 0.0)[0].any() & (spread > 0)
