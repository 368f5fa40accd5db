"""Any optax optimiser, kept on the sphere."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxcap.core.fit import Status, first_status
from jaxcap.core.linalg import norm, tolerance
from jaxcap.core.sphere.landscape import Landscape


class State(NamedTuple):
    unit: Array
    width: Array  # always 0: the optimiser sees V as it is
    status: Array
    memory: Any


def init(optimizer: Any, landscape: Landscape, unit: Array) -> State:
    return State(unit, jnp.zeros_like(unit[0]), jnp.int32(Status.MAX_STEPS), optimizer.init(unit))


def step(optimizer: Any, landscape: Landscape, state: State) -> State:
    import optax  # slow to import, and the caller has it already

    loss, gradient = jax.value_and_grad(landscape.loss)(state.unit)
    updates, memory = optax.with_extra_args_support(optimizer).update(
        gradient, state.memory, state.unit, value=loss, grad=gradient, value_fn=landscape.loss
    )
    moved = landscape.normalised(state.unit + updates).astype(loss.dtype)
    has_settled = norm(landscape.optimality(state.unit, 0.0)) < max(1e-6, 10 * tolerance(loss))
    status = first_status(
        (~(jnp.isfinite(loss) & jnp.isfinite(gradient).all()), Status.NON_FINITE),
        (has_settled, Status.OK),
        (~jnp.isfinite(moved).all(), Status.DIVERGED),
        (True, Status.MAX_STEPS),
    )
    unit = jnp.where(status == Status.MAX_STEPS, moved, state.unit)
    return State(unit, state.width, status, memory)
