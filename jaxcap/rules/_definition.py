"""All that is known of a built-in rule. Each rule's own file fills it in."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from jax import Array

from jaxcap.core.checks import Check
from jaxcap.core.fit import Fit, Status
from jaxcap.theory.by_rule import THEORIES, Theory

# The status of a fit that needs the code which a first attempt has left out.
LEFT_OUT = -(2**31)


class Facts(NamedTuple):
    """What a rule can do beyond one fit.

    Attributes:
        all_loads: the fast path. `all_loads(patterns, key, loads, **options)` fits every nested
            load at once, and says which fits can be trusted (None for all). The plain rule redoes
            the others.
        across_grid: a fast path of the same form, whose factorisations depend on no option.
            A grid with more points than loads is run through it by `vmap`, and so shares them.
        splits_at_saturation: the fast path needs `loads.split`.
        is_quick: an ordinary sweep takes less time to run than to compile.
        first_attempt: the rule without its seldom needed code. It gives the same fit, or else the
            status `LEFT_OUT`.
        theory: its curves at large N.
        couplings: `couplings(states, count, key)` fits all the nodes of a memory at once.
        has_field_scale: those couplings give fields on the textbook's scale of temperature.
        ignores_zero_columns: more inputs that are always zero change no weight.
        starts_at_random: unless `initial` is given, with standard normal weights.
        is_stepwise: its weights change in steps with the patterns and the options.
        has_scale: given the options, whether the size of a field means something.
        step_limit: the option that caps its steps.
        if_diverged: the remedy, where there is a better one than a lower rate.
        revision: given the options, that of the last correction which altered its answers.
        makes_memory: `learn` gives a whole memory, and not the fit of one unit.
        keeps_patterns: that memory has no matrix of couplings.
        has_real_states: its nodes take real values.
        sleep: given the options, that of the dreaming kernel which its memory is, if it is one.
    """

    all_loads: Callable[..., tuple[Fit, Array | None]] | None = None
    across_grid: Callable[..., tuple[Fit, Array | None]] | None = None
    splits_at_saturation: bool = False
    is_quick: bool = False
    first_attempt: Callable[..., Fit] | None = None
    theory: Theory | None = None
    couplings: Callable[[Array, Array, Array], Array] | None = None
    has_field_scale: bool = False
    ignores_zero_columns: bool = False
    starts_at_random: bool = False
    is_stepwise: bool = False
    has_scale: Callable[[Mapping[str, Any]], bool] = lambda options: False
    step_limit: str = "max_steps"
    if_diverged: str = Status.DIVERGED.remedy
    revision: Callable[[Mapping[str, Any]], int] = lambda options: 1
    makes_memory: bool = False
    keeps_patterns: bool = False
    has_real_states: bool = False
    sleep: Callable[[Mapping[str, Any]], float | None] = lambda options: None


@dataclasses.dataclass(eq=False)
class Definition:
    """A built-in rule from the inside: `learn(patterns, key, **options)` and what goes with it."""

    learn: Callable[..., Fit]
    checks: dict[str, Check]
    static: tuple[str, ...]
    is_real: bool
    facts: Facts = dataclasses.field(default_factory=Facts)

    def checked(self, given: Mapping[str, Any]) -> dict[str, Any]:
        if unknown := [name for name in given if name not in self.checks]:
            raise TypeError(
                f"{self.learn.__name__}: got an unexpected keyword argument {unknown[0]!r}; its "
                f"options are {', '.join(['fit_bias', *self.checks])}"
            )
        return {name: self.checks[name](name, value) for name, value in given.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return definition_named, (self.learn.__name__,)


# By public function. An attribute would be copied to a user's wrapper by `functools.wraps`.
DEFINITIONS: dict[Any, Definition] = {}


def definition_of(function: Callable[..., Fit]) -> Definition | None:
    return DEFINITIONS.get(function) if inspect.isfunction(function) else None


def declare(rule: Any, **facts: Any) -> None:
    """Give a built-in rule its `Facts`."""
    DEFINITIONS[rule].facts = Facts(**facts)
    if "theory" in facts:
        THEORIES[rule] = facts["theory"]


def definition_named(name: str) -> Definition:
    return next(each for each in DEFINITIONS.values() if each.learn.__name__ == name)
