"""The posterior mean, as the fixed point of the messages."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.norms import norm, unit_length
from jaxcap.core.random import normal
from jaxcap.core.types import Count, Scalar
from jaxcap.numerics.iterate import iterate
from jaxcap.solvers.message_passing import messages
from jaxcap.solvers.message_passing.messages import Beliefs, Evidence, Graph

_MOST_DAMPING, _DAMPING_STEPS = 0.9, 100
_POWER_STEPS = 30


class Posterior(NamedTuple):
    beliefs: Beliefs
    steps: Array
    has_settled: Array


def posterior_mean(
    graph: Graph,
    believe: Callable[[Evidence], Beliefs],
    noise: Scalar,
    tolerance: Scalar,
    max_steps: Count,
) -> Posterior:
    """Iterate until an undamped step would move the mean by under `tolerance` of its length."""

    def step(state: Posterior) -> Posterior:
        old, new = state.beliefs, believe(messages.gather(graph, state.beliefs, noise))
        has_settled = (norm(new.mean - old.mean) <= tolerance * norm(new.mean)) & (
            jnp.abs(new.variance - old.variance) <= tolerance * new.variance
        )
        # Large sets converge before the damping has grown. Small ones may oscillate without it.
        age = state.steps.astype(old.mean.dtype)
        damping = _MOST_DAMPING * age / (age + _DAMPING_STEPS)
        mixed = jax.tree.map(lambda old, new: new + damping * (old - new), old, new)
        return Posterior(mixed, state.steps + 1, has_settled)

    def is_done(state: Posterior) -> Array:
        return state.has_settled | ~jnp.isfinite(state.beliefs.mean).all()

    start = Posterior(messages.first_beliefs(graph), jnp.int32(0), jnp.bool_(False))
    return iterate(step, start, is_done, max_steps)[0]


def looks_independent(graph: Graph, key: Array) -> Array:
    """Whether the largest singular value is within reach of 1 + √(P/N), as for white inputs.

    A mean or a correlation raises it. The messages may then still converge, to a wrong answer.
    """

    def power_step(_: Array, vector: Array) -> Array:
        return unit_length((graph.rows @ vector) @ graph.rows)

    start = normal(key, graph.rows.shape[1:], graph.rows.dtype)
    largest = norm(graph.rows @ lax.fori_loop(0, _POWER_STEPS, power_step, start))
    edge = 1 + jnp.sqrt(graph.is_used.sum(dtype=largest.dtype) / graph.n)
    return largest <= 1.03 * edge + 2 / graph.n**0.5
