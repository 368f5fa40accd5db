"""From patterns to a memory: `store`, by a single-unit rule at every node or by a recipe."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcap import rules
from jaxcap.compiling import memory
from jaxcap.compiling.programs import call, is_small
from jaxcap.core.checks import Check, choice, non_negative, number_that, optional, positive, real
from jaxcap.core.fit import Status, count_failures, first_status, warn_of_failures
from jaxcap.core.norms import or_one, wide_norm
from jaxcap.core.patterns import Patterns
from jaxcap.core.precision import in_float64
from jaxcap.core.random import as_key
from jaxcap.core.types import ArrayLike, Scalar, is_traced, is_transformed
from jaxcap.engine.program import Program, over
from jaxcap.engine.run import run_each
from jaxcap.networks._states import as_couplings, as_states, without_diagonal
from jaxcap.networks.modern import Dense, Softmax, as_degree, as_similarity, dense, softmax
from jaxcap.networks.own import ByLoad, OwnMemory
from jaxcap.networks.pairwise import Memory, Pairwise, Sparse
from jaxcap.numerics.least_squares import noise_floor
from jaxcap.numerics.linalg import svd
from jaxcap.rules._contract import check_padding
from jaxcap.rules._names import RuleLike, bind, unwrapped
from jaxcap.rules._rule import DEFINITIONS, Definition, Facts, Rule

# From patterns to a memory: by a single-unit rule at every node, or by a recipe of its own.
#
# A recipe has the form of a built-in rule, so that options, grids and settings serve both.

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


def memory_rule(
    rule: Rule, counts: np.ndarray, n: int, dtype: Any, key: Array | None = None
) -> Rule:
    """Traced for memories of so many patterns on `n` nodes."""
    if rule.fit_bias:
        raise ValueError("a memory has no thresholds, so its rule cannot take fit_bias=True")
    if rule.definition is None and isinstance(rule.own.func, OwnMemory):
        return Rule({}, ByLoad.of(rule.own, counts, n, dtype, key))
    traced = rule.traced(p := int(counts.max()), n - 1, dtype, key)
    check_padding(rule, traced, int(counts.min()), p, n - 1, dtype)
    return traced


def is_whole(rule: Rule) -> bool:
    """Whether a traced rule gives all the couplings at once, and not node by node."""
    return bool(rule.facts.couplings or rule.facts.makes_memory or isinstance(rule.own, ByLoad))


def build(
    rule: Rule, states: Array, mask: Array, key: Array, vectorize: bool
) -> tuple[Memory, Array]:
    """The memory of the patterns in `mask`, and each node's status."""
    n, kept = states.shape[1], states * mask[:, None]
    statuses = jnp.zeros(n, jnp.int32)
    if isinstance(rule.own, ByLoad):
        rows = rule.own.couplings(states, mask.sum(dtype=int), key)
        return Pairwise(rows), first_status((~_is_bounded(rows), Status.NON_FINITE))
    if rule.definition is not None and rule.facts.makes_memory:
        memory: Any = rule.apply(rule.definition.learn, Patterns(kept, kept[:, 0], mask))
        if isinstance(memory, Pairwise):
            statuses = first_status((~_is_bounded(memory.couplings), Status.DIVERGED))
        return memory, statuses
    if rule.facts.couplings:
        rows = without_diagonal(rule.facts.couplings(kept, mask.sum(dtype=states.dtype), key))
    else:
        arguments = rule, states, mask, key
        rows, statuses = over(vectorize, lambda node: fit_node(arguments, key, node), jnp.arange(n))
    return Pairwise(rows if rule.facts.has_field_scale else with_unit_field(rows, kept)), statuses


def _is_bounded(couplings: Array) -> Array:
    """For each node, in any precision."""
    return jnp.all(jnp.abs(couplings) <= np.finfo(np.float32).max, axis=1)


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


@in_float64(unless_narrow="patterns")
def store(
    patterns: ArrayLike, rule: RuleLike = "feature_matrix", *, key: Any = None, **options: Any
) -> Any:
    """Learn the couplings of a memory that holds `patterns`.

    Hebb, Inverse-Hebb and the Feature Matrix take their matrix forms, eqs. 5 and 7, with one
    factorisation for all nodes. Any other rule is fitted node by node, and nodes where it fails
    are counted in a warning.

    Args:
        patterns: shape (P, …), such as a stack of pictures, with any two values. The larger is +1.
        rule: as in `sweep`, or one of these, for the patterns X and N nodes. "storkey" is Storkey's
            rule. "dreaming" is (1 + t) Xᵀ(1 + t XXᵀ/N)⁻¹X/N, for t = `sleep`, which runs from
            Hebb's rule at 0 to the Feature Matrix. "covariance" is for sparse 0/1 patterns η, and
            is Σ(η − f)(η − f)ᵀ/(N f (1 − f)). Its `coding_level` f is by default their mean, and
            its `threshold` ½ − f.
        key: for the rules that take random numbers.
        **options: those of the rule.

    Returns:
        Couplings of shape (N, N), with a zero diagonal. Row i holds node i's weights. Hebb's are
        XᵀX/N, and the Feature Matrix is a projector. Those of any other rule of `sweep` are scaled
        so that the mean field along the patterns is 1. The covariance rule gives a `Sparse` memory,
        which holds its threshold too. The precision is as for the rules: float64 in NumPy, unless
        the patterns are JAX's or float32.

    >>> jaxcap.networks.store([[1, 1, -1], [1, -1, 1]], "hebb") * 3
    array([[ 0.,  0.,  0.],
           [ 0.,  0., -2.],
           [ 0., -2.,  0.]])
    """
    states, key = as_states("patterns", patterns), as_key(key)
    (p, n), dtype = states.shape, states.dtype
    remedy = "use fewer nodes, or for Hebb's rule dense(patterns, degree=2)"
    memory.check(dtype.itemsize * n * n, "the couplings need", remedy)
    bound = memory_rule(bind(as_builder(rule), **options), np.array([p]), n, dtype, key)
    arguments = bound, states, np.ones(p, bool), key
    if is_whole(bound) or is_transformed(arguments):
        found, statuses = call(_stored, *arguments, optimise=not is_small(n * max(n, p)))
    else:
        program = Program(fit_node, arguments)
        columns, statuses = run_each(program, n, dtype, "node", "use fewer nodes")
        found = call(with_unit_field, columns.T, states, optimise=False)
    if not is_traced(statuses):
        consequence = f"the memory of {n} nodes may not hold every pattern"
        remedies = {"nodes": bound.facts.if_diverged}
        failures = count_failures({"nodes": np.asarray(statuses)}, [Status.NOT_SEPARABLE], remedies)
        warn_of_failures(failures, consequence)
    return found


@in_float64(unless_narrow="couplings")
def stabilities(couplings: ArrayLike, patterns: ArrayLike) -> Array:
    """The NP Gardner stabilities of Coombes and Campbell's eq. 3.

    Args:
        couplings: shape (N, N). The diagonal is left out.
        patterns: as in `store`.

    Returns:
        Shape (P, N): each node's stability in each pattern.

    >>> patterns = [[1, 1, -1, -1, 1]]
    >>> jaxcap.networks.stabilities(jaxcap.networks.store(patterns, "hebb"), patterns)
    array([[2., 2., 2., 2., 2.]])
    """
    couplings = as_couplings(couplings)
    return call(_stabilities, couplings, as_states("patterns", patterns, len(couplings)))


def _stabilities(couplings: Array, states: Array) -> Array:
    weights = without_diagonal(couplings)
    return states * (states @ weights.T) / or_one(wide_norm(weights))


def _stored(rule: Rule, states: Array, mask: Array, key: Array) -> Any:
    found, statuses = build(rule, states, mask, key, vectorize=False)
    return found.couplings if type(found) is Pairwise else found, statuses


def as_builder(memory: RuleLike) -> Any:
    """The rule or the recipe, with its options, that a name or a public function stands for."""
    if isinstance(memory, str):
        names: dict[str, Any] = {name: name for name in rules.__all__}
        return choice("rule or memory", memory, names | RECIPES)
    function, options = unwrapped(memory)
    if function is store:
        function, inner = unwrapped(as_builder(options.pop("rule", "feature_matrix")))
        options = inner | options
    recipes: dict[Any, Any] = {dense: RECIPES["dense"], softmax: RECIPES["softmax"]}
    return functools.partial(
        recipes.get(function, function) if inspect.isfunction(function) else function, **options
    )
