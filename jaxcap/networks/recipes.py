"""From patterns to a memory: by a single-unit rule at every node, or by a recipe of its own.

A recipe has the form of a built-in rule, so that options, grids and settings serve both.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcap.core.checks import Check, non_negative, number_that, optional, positive, real
from jaxcap.core.fit import Status, first_status
from jaxcap.core.norms import or_one
from jaxcap.core.patterns import Patterns
from jaxcap.core.types import Scalar
from jaxcap.engine.mapping import over
from jaxcap.networks._states import without_diagonal
from jaxcap.networks.memories.attention import Softmax, as_similarity
from jaxcap.networks.memories.base import Memory
from jaxcap.networks.memories.pairwise import Pairwise, Sparse
from jaxcap.networks.memories.polynomial import Dense, as_degree
from jaxcap.numerics.least_squares import noise_floor
from jaxcap.numerics.linalg import svd
from jaxcap.rules._definition import DEFINITIONS, Definition, Facts
from jaxcap.rules._rule import Rule

Recipe = Callable[..., Memory]
RECIPES: dict[str, Recipe] = {}


def _recipe(
    facts: Facts, static: tuple[str, ...] = (), **checks: Check
) -> Callable[[Recipe], Recipe]:
    """`build(patterns, *, options)` gets the patterns as `x`, with zeros outside the mask."""

    def register(build: Any) -> Recipe:
        build.__name__ = build.__name__.lstrip("_")  # where a public function has that name
        RECIPES[build.__name__] = build
        DEFINITIONS[build] = Definition(
            build, checks, static, False, facts._replace(makes_memory=True)
        )
        return build

    return register


@_recipe(Facts(if_diverged="store fewer patterns"))
def storkey(patterns: Patterns) -> Memory:
    n = patterns.n

    def add(couplings: Array, pattern: Array) -> tuple[Array, None]:
        novelty = pattern / 2 - couplings @ pattern
        change = jnp.outer(pattern, novelty) + jnp.outer(novelty, pattern)
        growth = 2 * jnp.abs(pattern[0]) * couplings  # none for a row of padding
        return without_diagonal(couplings + (change + growth) / n), None

    return Pairwise(lax.scan(add, jnp.zeros((n, n), patterns.x.dtype), patterns.x)[0])


@_recipe(Facts(sleep=lambda options: options["sleep"]), sleep=non_negative)
def dreaming(patterns: Patterns, *, sleep: Scalar = 1.0) -> Memory:
    _, roots, axes = svd(patterns.x)
    values = jnp.where(roots > noise_floor(roots), roots**2 / patterns.n, 0)
    gains = (1 + sleep) * values / (1 + sleep * values)
    return Pairwise(without_diagonal(axes.T * gains @ axes))


_fraction = number_that(lambda f: (f > 0) & (f < 1), "between 0 and 1")


@_recipe(Facts(), threshold=optional(real), coding_level=optional(_fraction))
def covariance(
    patterns: Patterns, *, threshold: Scalar | None = None, coding_level: Scalar | None = None
) -> Memory:
    bits = (1 + patterns.x) / 2
    f = jnp.asarray(patterns.mean(bits).mean() if coding_level is None else coding_level)
    centred = (bits - f) * patterns.mask[:, None]
    couplings = without_diagonal(centred.T @ centred) / or_one(patterns.n * f * (1 - f))
    # In a stored pattern, the active nodes' fields are near 1 − f and the silent ones' near −f.
    return Sparse(couplings, 0.5 - f if threshold is None else threshold)


@_recipe(
    Facts(keeps_patterns=True, sleep=lambda options: {2: 0}.get(options["degree"])),
    ("degree",),
    degree=as_degree,
)
def _dense(patterns: Patterns, *, degree: int = 3) -> Memory:
    return Dense(patterns.x, degree)


@_recipe(
    Facts(keeps_patterns=True, has_real_states=True),
    ("similarity",),
    beta=positive,
    similarity=optional(as_similarity),
)
def _softmax(patterns: Patterns, *, beta: Scalar = 1.0, similarity: str | None = None) -> Memory:
    return Softmax(patterns.x, beta, similarity == "distance", patterns.mask)


def memory_rule(rule: Rule, p: int, n: int, dtype: Any, key: Array | None = None) -> Rule:
    """Traced for a memory of `p` patterns on `n` nodes."""
    if rule.fit_bias:
        raise ValueError("a memory has no thresholds, so its rule cannot take fit_bias=True")
    return rule.traced(p, n - 1, dtype, key)


def build(
    rule: Rule, states: Array, mask: Array, key: Array, vectorize: bool
) -> tuple[Memory, Array]:
    """The memory of the patterns in `mask`, and each node's status."""
    n, kept = states.shape[1], states * mask[:, None]
    statuses = jnp.zeros(n, jnp.int32)
    if rule.definition is not None and rule.facts.makes_memory:
        memory: Any = rule.apply(rule.definition.learn, Patterns(kept, kept[:, 0], mask))
        if isinstance(memory, Pairwise):
            is_bounded = jnp.abs(memory.couplings) <= np.finfo(np.float32).max  # in any precision
            statuses = first_status((~is_bounded.all(axis=1), Status.DIVERGED))
        return memory, statuses
    if rule.facts.couplings:
        rows = without_diagonal(rule.facts.couplings(kept, mask.sum(dtype=states.dtype), key))
    else:
        arguments = rule, states, mask, key
        rows, statuses = over(vectorize, lambda node: fit_node(arguments, key, node), jnp.arange(n))
    return Pairwise(rows if rule.facts.has_field_scale else with_unit_field(rows, kept)), statuses


def with_unit_field(couplings: Array, states: Array) -> Array:
    """Scaled so that the mean field along the patterns is 1, as Hebb's is. Padding is zero."""
    field = jnp.sum(states * (states @ couplings.T)) / jnp.abs(states).sum()
    return couplings / or_one(jnp.abs(field))


def fit_node(
    arguments: tuple[Rule, Array, Array, Array], _: Array, node: Array, vectorize: bool = False
) -> tuple[Array, Array]:
    """One node's row of the couplings, and its status, in the form of an experiment's trial."""
    rule, states, mask, key = arguments
    states, n = states * mask[:, None], states.shape[1]
    others = jnp.arange(n - 1) + (jnp.arange(n - 1) >= node)
    fit = rule.fit(Patterns(states[:, others], states[:, node], mask), key)
    if fit.unit != "perceptron":
        raise ValueError(f"a memory's nodes are perceptrons, but the rule gives a {fit.unit}")
    return jnp.zeros_like(states[0]).at[others].set(fit.weights), jnp.asarray(fit.status)
