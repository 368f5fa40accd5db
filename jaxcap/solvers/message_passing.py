"""Message passing on the graph of patterns and weights: for the posterior, and for ±1 weights."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import erfc

from jaxcap.core.norms import norm, or_one, unit_length, wide_norm
from jaxcap.core.patterns import Patterns
from jaxcap.core.random import normal
from jaxcap.core.types import Count, Scalar
from jaxcap.numerics.iterate import iterate

# One round of messages between the weights and the patterns.
#
# With rows a = y x/|x|, weights of mean w and variance v, and Z(u) the chance of a pattern's label:
#
#     h = a·w − v g      the field that a pattern would have if it were left out
#     g = ∂ ln Z(h/√v) / ∂h      the force with which it pulls on its field
#     A = −Σ (∂g/∂h) / N      B = Σ g a + A w
#
# The patterns then give each weight the likelihood exp(B w − A w²/2).

_TAIL = 8.0  # below −_TAIL, φ/Φ comes from its continued fraction


class Graph(NamedTuple):
    """The patterns at unit length. The last column is the threshold's constant input, or zero."""

    rows: Array
    levels: Array  # the field that each row must pass
    is_used: Array

    @property
    def n(self) -> int:
        return self.rows.shape[1] - 1


class Beliefs(NamedTuple):
    mean: Array  # w, and then the threshold
    variance: Array  # v, averaged over the weights
    forces: Array  # g


class Evidence(NamedTuple):
    fields: Array  # B
    precision: Array  # A
    forces: Array


def as_graph(patterns: Patterns, level: Scalar = 0.0) -> Graph:
    """From patterns that have their constant input. A row's length changes none of its answers."""
    lengths = wide_norm(patterns.x)
    rows = patterns.y[:, None] * (patterns.x / or_one(lengths)[:, None])
    return Graph(rows, level / or_one(lengths), patterns.mask & (lengths > 0))


def first_beliefs(graph: Graph) -> Beliefs:
    """The prior: weights of mean 0 and variance 1."""
    zeros = jnp.zeros_like(graph.rows[0])
    return Beliefs(zeros, jnp.ones_like(zeros[0]), jnp.zeros_like(graph.levels))


def gather(graph: Graph, beliefs: Beliefs, noise: Scalar = 0.0) -> Evidence:
    """What the patterns say about each weight, if labels are flipped with probability `noise`."""
    mean, variance, forces = beliefs
    spread = jnp.sqrt(variance)
    cavity_fields = graph.rows @ mean - variance * forces - graph.levels
    slope, curvature = _log_likelihood_derivatives(cavity_fields / spread, noise)
    forces = jnp.where(graph.is_used, slope, 0) / spread
    # Under noise a surprising label has negative curvature, which may win in a small set.
    precision = jnp.maximum(jnp.where(graph.is_used, curvature, 0).sum(), 0) / (variance * graph.n)
    return Evidence(forces @ graph.rows + precision * mean, precision, forces)


def gaussian_beliefs(evidence: Evidence) -> Beliefs:
    """For standard normal weights: w = B/(1 + A), v = 1/(1 + A)."""
    variance = 1 / (1 + evidence.precision)
    return _with_threshold(evidence.fields * variance, variance, evidence)


def binary_beliefs(evidence: Evidence) -> Beliefs:
    """For weights of ±1: w = tanh B, v = 1 − w²."""
    mean = jnp.tanh(evidence.fields)
    # Fields move in steps of about 1/√N. A smaller spread would leave no pattern near the boundary.
    variance = jnp.maximum(jnp.mean(1 - mean[:-1] ** 2), 1 / (len(mean) - 1))
    return _with_threshold(mean, variance, evidence)


def _with_threshold(mean: Array, variance: Array, evidence: Evidence) -> Beliefs:
    """The last weight has a normal prior of variance N, which is as wide as a whole field."""
    n = len(mean) - 1
    threshold = evidence.fields / (evidence.precision + 1 / n)
    return Beliefs(jnp.where(jnp.arange(n + 1) < n, mean, threshold), variance, evidence.forces)


def _log_likelihood_derivatives(u: Array, noise: Scalar) -> tuple[Array, Array]:
    """(ln Z)′ and −(ln Z)″ for Z(u) = noise + (1 − 2 noise) Φ(u)."""
    in_tail = (u < -_TAIL) & (noise == 0)
    near, t = jnp.where(in_tail, 0, u), jnp.maximum(-u, _TAIL)
    density = jnp.exp(-near * near / 2) / math.sqrt(2 * math.pi)
    slope = (1 - 2 * noise) * density / (noise + (0.5 - noise) * erfc(-near / math.sqrt(2)))
    excess = 1 / (t + 2 / (t + 3 / (t + 4 / (t + 5 / t))))
    slope = jnp.where(in_tail, t + excess, slope)
    return slope, slope * jnp.where(in_tail, excess, slope + u)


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
        old, new = state.beliefs, believe(gather(graph, state.beliefs, noise))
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

    start = Posterior(first_beliefs(graph), jnp.int32(0), jnp.bool_(False))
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
    beliefs = first_beliefs(graph)
    return Reinforced(beliefs, jnp.zeros_like(beliefs.mean), jnp.ones_like(beliefs.variance))


def _reinforce(graph: Graph, settings: Attempt, state: Reinforced) -> Reinforced:
    """Add (1 − (1 − rate)^t) B_old to B. The threshold is real, so it is not reinforced."""
    evidence = gather(graph, state.beliefs)
    is_weight = jnp.arange(graph.n + 1) < graph.n
    fields = evidence.fields + is_weight * (settings.tilt + (1 - state.forgetting) * state.fields)
    fields += settings.damping * (state.fields - fields)
    beliefs = binary_beliefs(evidence._replace(fields=fields))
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
