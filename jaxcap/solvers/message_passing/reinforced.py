"""Messages that are fed their own past, until every weight has settled on +1 or −1."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.random import normal
from jaxcap.core.types import Count, Scalar
from jaxcap.numerics.iterate import iterate
from jaxcap.solvers.message_passing import messages
from jaxcap.solvers.message_passing.messages import Beliefs, Graph

_BLOCK = 10  # steps between checks, which cost a product of their own
_LIFETIME = 2.0  # an attempt has frozen after about _LIFETIME/rate steps


class Attempt(NamedTuple):
    """How one attempt is made."""

    rate: Array
    damping: Array
    tilt: Array  # a fixed random field on the weights


class Reinforced(NamedTuple):
    beliefs: Beliefs
    fields: Array  # B, with its reinforcement
    forgetting: Array  # (1 − rate)^t


class Attempts(NamedTuple):
    best: Array  # the weights with the fewest errors so far, and then their threshold
    errors: Array
    steps: Array
    attempts: Array


def _unreinforced(graph: Graph) -> Reinforced:
    beliefs = messages.first_beliefs(graph)
    return Reinforced(beliefs, jnp.zeros_like(beliefs.mean), jnp.ones_like(beliefs.variance))


def _reinforce(graph: Graph, settings: Attempt, state: Reinforced) -> Reinforced:
    """Add (1 − (1 − rate)^t) B_old to B. The threshold is real, so it is not reinforced."""
    evidence = messages.gather(graph, state.beliefs)
    is_weight = jnp.arange(graph.n + 1) < graph.n
    fields = evidence.fields + is_weight * (settings.tilt + (1 - state.forgetting) * state.fields)
    fields += settings.damping * (state.fields - fields)
    beliefs = messages.binary_beliefs(evidence._replace(fields=fields))
    return Reinforced(beliefs, fields, state.forgetting * (1 - settings.rate))


def search_signs(
    graph: Graph, count_errors: Callable[[Array], Array], key: Array, rate: Scalar, max_steps: Count
) -> Attempts:
    """Make attempts until `count_errors` of the rounded weights is zero, or the steps run out."""
    # The messages only guide the search, and float32 halves the memory that each step reads.
    graph = Graph(graph.rows.astype(jnp.float32), graph.levels.astype(jnp.float32), graph.is_used)

    def attempt(search: Attempts) -> Attempts:
        settings = _settings(search.attempts, rate, key, graph.n)

        def block(carry: tuple[Reinforced, Attempts]) -> tuple[Reinforced, Attempts]:
            state, search = carry
            steps = jnp.minimum(_BLOCK, max_steps - search.steps).astype(jnp.int32)
            state = lax.fori_loop(0, steps, lambda _, s: _reinforce(graph, settings, s), state)
            unit = _rounded(state)
            errors = count_errors(unit)
            best = jnp.where(errors < search.errors, unit, search.best)
            fewest = jnp.minimum(errors, search.errors)
            return state, Attempts(best, fewest, search.steps + steps, search.attempts)

        blocks = jnp.maximum(_LIFETIME / (settings.rate * _BLOCK), 1)
        (_, search), _ = iterate(
            block, (_unreinforced(graph), search), lambda c: is_done(c[1]), blocks
        )
        return search._replace(attempts=search.attempts + 1)

    def is_done(search: Attempts) -> Array:
        return (search.errors == 0) | (search.steps >= max_steps)

    first = _rounded(_unreinforced(graph))
    start = Attempts(first, count_errors(first), jnp.int32(0), jnp.int32(0))
    return iterate(attempt, start, is_done, max_steps)[0]


def _settings(attempt: Array, rate: Scalar, key: Array, n: int) -> Attempt:
    """After a plain first attempt, cycle through 5 rates and 3 tilts, and damp every fourth.

    Hard sets need a low rate, uncentred inputs need damping, and small sets need variety.
    """
    size = jnp.where(attempt > 0, 10 * (1 + attempt % 3), 0).astype(jnp.float32)
    return Attempt(
        rate=jnp.float32(rate) / (1 << attempt % 5).astype(jnp.float32),
        damping=(attempt % 4 == 1).astype(jnp.float32) / 2,
        tilt=size / n * normal(jax.random.fold_in(key, attempt), (n + 1,), jnp.float32),
    )


def _rounded(state: Reinforced) -> Array:
    mean = state.beliefs.mean
    return jnp.append(jnp.where(mean[:-1] < 0, -1, 1).astype(mean.dtype), jnp.nan_to_num(mean[-1]))
