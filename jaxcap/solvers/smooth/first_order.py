"""Any optax optimiser, on the sphere or with a penalty."""

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxcap.core.fit import Status, first_status
from jaxcap.core.norms import norm
from jaxcap.core.precision import tolerance
from jaxcap.solvers.smooth.landscape import Landscape, accuracy

if TYPE_CHECKING:
    import optax


class State(NamedTuple):
    unit: Array
    width: Array  # always 0: the optimiser sees V as it is
    status: Array
    parameters: "optax.Params"  # the unit, or for `optax.lookahead` a fast and a slow one
    memory: "optax.OptState"


def init(optimizer: "optax.GradientTransformation", landscape: Landscape, unit: Array) -> State:
    import optax  # slow to import, and the caller has it already

    # Some optimisers keep numbers of the default float, and fail on parameters of another width.
    parameters = unit.astype(float)
    pair = optax.LookaheadParams.init_synced(parameters)
    if isinstance(jax.eval_shape(optimizer.init, pair), optax.LookaheadState):
        parameters = pair
    status = jnp.int32(Status.MAX_STEPS)
    return State(unit, jnp.zeros_like(unit[0]), status, parameters, optimizer.init(parameters))


def step(optimizer: "optax.GradientTransformation", landscape: Landscape, state: State) -> State:
    import optax

    def loss_at(unit: Array) -> Array:
        return landscape.loss(unit.astype(state.unit.dtype)).astype(float)

    loss, gradient = jax.value_and_grad(loss_at)(state.unit.astype(float))
    updates, memory = optax.with_extra_args_support(optimizer).update(
        gradient, state.memory, state.parameters, value=loss, grad=gradient, value_fn=loss_at
    )
    parameters = jax.tree.map(landscape.normalised, optax.apply_updates(state.parameters, updates))
    moved = getattr(parameters, "fast", parameters).astype(state.unit.dtype)
    status = first_status(
        (~(jnp.isfinite(loss) & jnp.isfinite(gradient).all()), Status.NON_FINITE),
        (_has_settled(landscape, state.unit), Status.OK),
        (~jnp.isfinite(moved).all(), Status.DIVERGED),
        (True, Status.MAX_STEPS),
    )
    unit = jnp.where(status == Status.MAX_STEPS, moved, state.unit)
    return State(unit, state.width, status, parameters, memory)


def _has_settled(landscape: Landscape, unit: Array) -> Array:
    """The gradient is small beside the patterns' pulls, in each input's own unit."""
    slopes, _ = landscape.slopes(landscape.rows @ unit, 0.0)
    gradient, decay = landscape.gradient(unit, slopes)
    small = max(1e-6, 10 * tolerance(unit))
    pulls = jnp.abs(slopes) @ jnp.abs(landscape.rows)
    is_level = norm(gradient) <= small * jnp.minimum(jnp.abs(slopes).sum(), norm(pulls))
    # For a convex V, the weights are within |gradient| / decay of the minimum.
    is_near = norm(gradient) <= accuracy(unit) ** 0.5 * decay * norm(unit)
    is_balanced = jnp.all(jnp.abs(gradient) <= small**0.5 * (pulls + jnp.abs(decay * unit)))
    return is_level & jnp.where(decay > 0, is_near, is_balanced)
