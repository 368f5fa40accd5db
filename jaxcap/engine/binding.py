"""A rule with its options, whether it is built in or the user's own."""

import collections
import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxcap import rules as built_in
from jaxcap.core.checks import choice
from jaxcap.core.fit import Fit
from jaxcap.core.linalg import full_precision
from jaxcap.core.options import Options, function_name, hashable, outer_values
from jaxcap.core.patterns import Patterns
from jaxcap.core.potential import Potential
from jaxcap.core.rule import DEFINITIONS, Definition, finished
from jaxcap.core.task import static


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class BoundRule:
    """A pytree whose leaves are the traced options: rules alike in all else share their code."""

    options: Options
    function: Callable[..., Any] = static()
    fit_bias: bool = static()
    reads: tuple[Any, ...] = static(())  # see `outer_values`

    @property
    def definition(self) -> Definition | None:
        return DEFINITIONS.get(self.function)

    def patterns(self, x: Any, y: Any) -> Patterns:
        return Patterns(x, y, self.fit_bias)

    def fit(self, patterns: Patterns, key: Array) -> Fit:
        if self.definition is not None:
            return self.definition.fit(patterns, key, self.options)
        x, mask = jnp.where(patterns.mask[:, None], patterns.x, 0), patterns.mask
        options = self.options.joined(x.dtype) | ({"fit_bias": True} if self.fit_bias else {})
        try:
            fit = self.function(x, patterns.y, mask=mask, key=key, **options)
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            error.add_note(
                "A rule runs compiled at one shape: use jax.numpy, and weight by `mask`."
            )
            raise
        if not isinstance(fit, Fit):
            raise TypeError("a rule must return a jaxcap.Fit, as in `return jaxcap.Fit(weights)`")
        shapes = [jnp.shape(part) for part in (fit.weights, fit.bias, fit.status, fit.steps)]
        if shapes != [(patterns.n,), (), (), ()]:
            raise ValueError(
                f"a rule must return weights of shape ({patterns.n},) and a scalar bias, status "
                f"and steps, not the shapes {shapes}"
            )
        return finished(fit, x.dtype)


@jax.jit
@full_precision
def fit_once(rule: BoundRule, patterns: Patterns, key: Array) -> Fit:
    """`rule.fit` for loops on the host. It compiles once per rule and shape."""
    return rule.fit(patterns, key)


def _unwrap(rule: Any) -> tuple[Any, dict[str, Any]]:
    if isinstance(rule, str):
        return choice(
            "rule", rule, {name: getattr(built_in, name) for name in built_in.__all__}
        ), {}
    if not callable(rule):
        raise ValueError(f"a rule is a name or a function, not {rule!r}")
    if isinstance(rule, functools.partial) and not rule.args:
        function, options = _unwrap(rule.func)
        return function, options | rule.keywords
    return hashable(rule), {}


def with_options(rule: Any, **more: Any) -> Any:
    function, options = _unwrap(rule)
    return functools.partial(function, **options | more)


def bind(rule: Any) -> BoundRule:
    """Take apart a name, a function or a `functools.partial` of one."""
    function, options = _unwrap(rule)
    if supplied := {"x", "y", "mask", "key"} & set(options):
        raise ValueError(f"a rule's {min(supplied)} is supplied for each fit, and cannot be fixed")
    fit_bias = bool(options.pop("fit_bias", False))
    if function in DEFINITIONS:
        return BoundRule(DEFINITIONS[function].options(options), function, fit_bias)
    try:
        inspect.signature(function).bind(None, None, mask=None, key=None, **options)
    except TypeError as error:
        raise TypeError(
            f"{rule_name(rule)} must have the form rule(x, y, mask=None, key=None, "
            f"fit_bias=False): {error}"
        ) from None
    # The user's code may branch on a Python number, so only arrays are traced.
    return BoundRule(
        Options.split(options, keep_numbers=options), function, fit_bias, outer_values(function)
    )


def rule_name(rule: Any) -> str:
    return function_name(_unwrap(rule)[0])


def rule_settings(rule: Any) -> dict[str, Any]:
    function, options = _unwrap(rule)
    options = {
        name: value.settings() if isinstance(value, Potential) else value
        for name, value in options.items()
    }
    return {"name": rule_name(rule), "built_in": function in DEFINITIONS, "options": options}


def labelled(rules: Any) -> dict[str, Any]:
    """`{label: rule}` from a rule, a list of rules or such a mapping."""
    if isinstance(rules, Mapping):
        pairs = [(str(label), rule) for label, rule in rules.items()]
    else:
        listed = (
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


def _label(rule: Any, with_options: bool) -> str:
    options = ", ".join(
        f"{name}={function_name(value) if inspect.isfunction(value) else value}"
        for name, value in _unwrap(rule)[1].items()
    )
    return f"{rule_name(rule)}({options})" if with_options and options else rule_name(rule)
