"""Associative memory: every node is a unit that learns its own bit from the others'."""

import functools
import inspect
from typing import Any

import numpy as np
from jax import Array

from jaxcap import rules
from jaxcap.compiling import memory
from jaxcap.compiling.programs import call, is_small
from jaxcap.core.checks import choice
from jaxcap.core.fit import Status
from jaxcap.core.norms import or_one, wide_norm
from jaxcap.core.precision import in_float64
from jaxcap.core.random import as_key
from jaxcap.core.types import ArrayLike, is_traced, is_transformed
from jaxcap.engine.failures import count_failures, warn_of_failures
from jaxcap.engine.program import Program
from jaxcap.engine.run import run_each
from jaxcap.networks._states import as_couplings, as_states, without_diagonal
from jaxcap.networks.memories.attention import softmax
from jaxcap.networks.memories.pairwise import Pairwise
from jaxcap.networks.memories.polynomial import dense
from jaxcap.networks.recipes import RECIPES, build, fit_node, memory_rule, with_unit_field
from jaxcap.rules._names import RuleLike, bind, unwrapped
from jaxcap.rules._rule import Rule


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
    bound = memory_rule(bind(as_builder(rule), **options), p, n, dtype, key)
    arguments = bound, states, np.ones(p, bool), key
    if bound.facts.couplings or bound.facts.makes_memory or is_transformed(arguments):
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
