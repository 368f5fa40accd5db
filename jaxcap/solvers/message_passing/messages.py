"""One round of messages between the weights and the patterns.

With rows a = y x/|x|, weights of mean w and variance v, and Z(u) the chance of a pattern's label:

    h = a·w − v g      the field that a pattern would have if it were left out
    g = ∂ ln Z(h/√v) / ∂h      the force with which it pulls on its field
    A = −Σ (∂g/∂h) / N      B = Σ g a + A w

The patterns then give each weight the likelihood exp(B w − A w²/2).
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import erfc

from jaxcap.core.norms import or_one, wide_norm
from jaxcap.core.patterns import Patterns
from jaxcap.core.types import Scalar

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
