"""From the ways in which users name rules to `Rule`s."""

import collections
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from jaxcap import rules as built_in
from jaxcap.core.checks import choice, function_name
from jaxcap.core.fit import Fit
from jaxcap.rules._rule import Rule

# A name from `jaxcap.rules`, a function of that form, or a `functools.partial` of one.
RuleLike: TypeAlias = str | Callable[..., Fit]
Rules: TypeAlias = RuleLike | Iterable[RuleLike] | Mapping[str, RuleLike]


def bind(rule: RuleLike, **more: Any) -> Rule:
    """A rule that is to learn labels."""
    function, options = unwrapped(rule)
    return _suited(Rule.of(function, options | more), is_real=False)


def bind_all(
    rules: Rules, is_real: bool = False, named: Callable[[Any], Any] = lambda rule: rule
) -> dict[str, Rule]:
    """`{label: rule}` from a rule, a list of rules or such a mapping. `named` looks each up."""
    if isinstance(rules, Mapping):
        labels, parts = list(map(str, rules)), [unwrapped(named(each)) for each in rules.values()]
    else:
        listed: Any = [rules] if isinstance(rules, str) or not hasattr(rules, "__iter__") else rules
        parts = [unwrapped(named(each)) for each in listed]
        names = [function_name(function) for function, _ in parts]
        labels = [
            _spelled_out(name, options) if options and names.count(name) > 1 else name
            for name, (_, options) in zip(names, parts, strict=True)
        ]
    if not labels:
        raise ValueError("rules is empty")
    label, count = collections.Counter(labels).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{count} rules are called {label!r}; pass them as {{label: rule}}")
    pairs = zip(labels, parts, strict=True)
    return {label: _suited(Rule.of(*part), is_real) for label, part in pairs}


def _suited(rule: Rule, is_real: bool) -> Rule:
    """A rule of the user's takes whatever targets it is given."""
    if rule.definition is None or rule.definition.is_real == is_real:
        return rule
    if is_real:
        raise ValueError(
            f"{rule.name} learns labels, but the task has real targets; use least_squares"
        )
    raise ValueError(
        f"{rule.name} fits real targets, but here it would get labels; use pseudo_inverse, or "
        'sweep a task with real targets, such as tasks.linear() or from_data(x, y, targets="real")'
    )


def unwrapped(rule: RuleLike) -> tuple[Callable[..., Fit], dict[str, Any]]:
    """The function and its options."""
    if isinstance(rule, str):
        by_name = {name: getattr(built_in, name) for name in built_in.__all__}
        return choice("rule", rule, by_name), {}
    if not callable(rule):
        raise ValueError(f"a rule is a name or a function, not {rule!r}")
    if isinstance(rule, functools.partial) and not rule.args:
        function, options = unwrapped(rule.func)
        return function, options | rule.keywords
    return rule, {}


def _spelled_out(name: str, options: dict[str, Any]) -> str:
    shown = (f"{k}={function_name(v) if inspect.isfunction(v) else v}" for k, v in options.items())
    return f"{name}({', '.join(shown)})"
