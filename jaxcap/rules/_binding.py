"""A rule with its options, whether it is built in or the user's own."""

import collections
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct

from jaxcap import rules as built_in
from jaxcap.core.checks import choice, flag, seed_key
from jaxcap.core.fit import Fit
from jaxcap.core.options import Options, function_name
from jaxcap.core.patterns import Patterns
from jaxcap.core.precision import full_precision
from jaxcap.core.task import static
from jaxcap.core.tracing import Snapshot, shapes_of, snapshot
from jaxcap.engine.compiling import call
from jaxcap.rules._contract import DEFINITIONS, Definition, finished

# A name from `jaxcap.rules`, a function of that form, or a `functools.partial` of one.
RuleLike: TypeAlias = str | Callable[..., Fit]
Rules: TypeAlias = RuleLike | Iterable[RuleLike] | Mapping[str, RuleLike]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TracedRule:
    """A rule ready for `jit`: a built-in's definition and options, or a snapshot of the user's.

    Its leaves are the traced options, so rules alike in all else share their code.
    """

    options: Options | None
    own: Snapshot | None
    definition: Definition | None = static()
    fit_bias: bool = static()
    keeps_nan: bool = static(False)  # so that `jax.debug_nans` can see it

    def patterns(self, x: Array, y: Array) -> Patterns:
        return Patterns(x, y, self.fit_bias)

    def fit(self, patterns: Patterns, key: Array) -> Fit:
        if self.own is None:
            assert self.definition is not None
            assert self.options is not None
            return self.definition.fit(patterns, key, self.options)
        x = jnp.where(patterns.mask[:, None], patterns.x, 0)
        fit = self.own(x, patterns.y, mask=patterns.mask, key=key)
        if not isinstance(fit, Fit):
            raise TypeError("a rule must return a jaxcap.Fit, as in `return jaxcap.Fit(weights)`")
        shapes = [jnp.shape(part) for part in (fit.weights, fit.bias, fit.status, fit.steps)]
        if shapes != [(patterns.n,), (), (), ()]:
            raise ValueError(
                f"a rule must return weights of shape ({patterns.n},) and a scalar bias, status "
                f"and steps, not the shapes {shapes}"
            )
        result = finished(fit, x.dtype)
        if self.keeps_nan:
            return dataclasses.replace(result, weights=jnp.asarray(fit.weights, x.dtype))
        return result


@dataclasses.dataclass(frozen=True)
class BoundRule:
    """A rule taken apart into its function and its options, which have been checked."""

    function: Callable[..., Fit]
    options: dict[str, Any]
    fit_bias: bool

    @property
    def definition(self) -> Definition | None:
        return definition_of(self.function)

    def patterns(self, x: Any, y: Any) -> Patterns:
        return Patterns(x, y, self.fit_bias)

    def traced(self, p: int, n: int, dtype: Any, key: Array | None = None) -> TracedRule:
        """For `p` patterns of `n` inputs. The user's code is read now, and not again."""
        if self.definition is not None:
            options = self.definition.options(self.options, dtype)
            if not options.has_code:
                return TracedRule(options, None, self.definition, self.fit_bias)
        given = self.options | ({"fit_bias": True} if self.fit_bias else {})
        try:
            own = snapshot(
                functools.partial(self.function, **given),
                ShapeDtypeStruct((p, n), dtype),
                ShapeDtypeStruct((p,), dtype),
                mask=ShapeDtypeStruct((p,), bool),
                key=shapes_of(seed_key(0) if key is None else key),
            )
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            error.add_note(
                "A rule runs compiled at one shape: use jax.numpy, and weight by `mask`."
            )
            raise
        return TracedRule(None, own, None, self.fit_bias, jax.debug_nans.value)


def fit_once(rule: BoundRule, patterns: Patterns, key: Array) -> Fit:
    """One fit from the host. It compiles once per rule and shape."""
    p, n = patterns.x.shape
    return call(_fit, rule.traced(p, n, patterns.x.dtype, key), patterns, key)


@full_precision
def _fit(rule: TracedRule, patterns: Patterns, key: Array) -> Fit:
    return rule.fit(patterns, key)


def definition_of(function: Callable[..., Fit]) -> Definition | None:
    return DEFINITIONS.get(function) if inspect.isfunction(function) else None


def _unwrap(rule: RuleLike) -> tuple[Any, dict[str, Any]]:
    if isinstance(rule, str):
        return choice(
            "rule", rule, {name: getattr(built_in, name) for name in built_in.__all__}
        ), {}
    if not callable(rule):
        raise ValueError(f"a rule is a name or a function, not {rule!r}")
    if isinstance(rule, functools.partial) and not rule.args:
        function, options = _unwrap(rule.func)
        return function, options | rule.keywords
    return rule, {}


def with_options(rule: RuleLike, **more: Any) -> functools.partial[Fit]:
    function, options = _unwrap(rule)
    return functools.partial(function, **options | more)


def bind(rule: RuleLike) -> BoundRule:
    """Take apart a name, a function or a `functools.partial` of one."""
    function, options = _unwrap(rule)
    if supplied := {"x", "y", "mask", "key"} & set(options):
        raise ValueError(f"a rule's {min(supplied)} is supplied for each fit, and cannot be fixed")
    fit_bias = flag("fit_bias", options.pop("fit_bias", False))
    if (definition := definition_of(function)) is not None:
        definition.resolved(options)
        return BoundRule(function, options, fit_bias)
    try:
        inspect.signature(function).bind(None, None, mask=None, key=None, **options)
    except TypeError as error:
        raise TypeError(
            f"{rule_name(rule)} must have the form rule(x, y, mask=None, key=None, "
            f"fit_bias=False): {error}"
        ) from None
    return BoundRule(function, options, fit_bias)


def rule_name(rule: RuleLike) -> str:
    return function_name(_unwrap(rule)[0])


def labelled(rules: Rules) -> dict[str, RuleLike]:
    """`{label: rule}` from a rule, a list of rules or such a mapping."""
    if isinstance(rules, Mapping):
        pairs = [(str(label), rule) for label, rule in rules.items()]
    else:
        listed: list[Any] = (
            [rules] if isinstance(rules, str) or not hasattr(rules, "__iter__") else list(rules)
        )
        names = collections.Counter(map(rule_name, listed))
        pairs = [(_label(rule, names[rule_name(rule)] > 1), rule) for rule in listed]
    if not pairs:
        raise ValueError("rules is empty")
    label, count = collections.Counter(label for label, _ in pairs).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{count} rules are called {label!r}; pass them as {{label: rule}}")
    return dict(pairs)


def _label(rule: RuleLike, with_options: bool) -> str:
    options = ", ".join(
        f"{name}={function_name(value) if inspect.isfunction(value) else value}"
        for name, value in _unwrap(rule)[1].items()
    )
    return f"{rule_name(rule)}({options})" if with_options and options else rule_name(rule)
