"""A rule from the inside: its definition, and `Rule`, which binds it to its options."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct

from jaxcap import objectives
from jaxcap.compiling.programs import call, is_small
from jaxcap.compiling.snapshots import has_nan, shapes_of, snapshot
from jaxcap.core.checks import Check, flag, function_name, keywords_of
from jaxcap.core.fit import Fit, Status, first_status
from jaxcap.core.patterns import Patterns, clean
from jaxcap.core.random import seed_key
from jaxcap.core.steps import decisive
from jaxcap.core.types import is_transformed, pytree, static
from jaxcap.objectives import Potential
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
        check: given the options and `fit_bias`, it raises if they do not go together.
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
    check: Callable[[Mapping[str, Any], bool], None] = lambda options, fit_bias: None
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


T = TypeVar("T")
_SUPPLIED = ("x", "y", "mask", "key")


@pytree
class Rule:
    """Once `traced`, it is a pytree, and rules that differ only in numbers share their code.

    Attributes:
        numbers: a built-in rule's options that change without compiling again.
        own: the user's function with its options, and once traced its snapshot.
        definition: that of a built-in rule.
        fixed: its other options, as pairs.
        redoes: whether the plain rule is compiled beside a fast path, for the fits that the fast
            path cannot guarantee. If not, those get the status `LEFT_OUT`.
        is_across_grid: whether it takes the fast path that the points of a grid share.
        is_differentiated: whether it must take no fast path, as those have no derivatives.
    """

    numbers: dict[str, Any]
    own: Any = None
    definition: Definition | None = static(None)
    fixed: tuple[tuple[str, Any], ...] = static(())
    fit_bias: bool = static(False)
    redoes: bool = static(True)
    is_across_grid: bool = static(False)
    is_differentiated: bool = static(False)

    @classmethod
    def of(cls, function: Callable[..., Fit], options: dict[str, Any]) -> "Rule":
        if (definition := definition_of(function)) is None:
            return cls({}, functools.partial(function)).with_options(**options)
        return cls.built_in(definition, options)

    @classmethod
    def built_in(cls, definition: Definition, options: dict[str, Any]) -> "Rule":
        defaults = definition.learn.__kwdefaults__ or {}
        return cls({}, None, definition).with_options(**defaults | options)

    @property
    def name(self) -> str:
        return function_name(self.definition.learn if self.definition else self.own.func)

    @property
    def facts(self) -> Facts:
        return self.definition.facts if self.definition else Facts()

    def remedy(self, status: Status) -> str:
        return self.facts.if_diverged if status == Status.DIVERGED else status.remedy

    @property
    def options(self) -> dict[str, Any]:
        """All of a built-in rule's, or those that the user's function was given."""
        return self.numbers | dict(self.fixed) if self.definition else self.own.keywords

    @property
    def option_names(self) -> list[str]:
        names = list(self.definition.checks) if self.definition else keywords_of(self.own, after=2)
        return [name for name in names if name not in (*_SUPPLIED, "fit_bias")]

    @property
    def potential_names(self) -> list[str]:
        """The parameters of its potential, if it has one."""
        if (name := self._potential_option()) is None:
            return []
        potential = self.options[name]
        return list(potential.parameter_names) or keywords_of(potential.function, after=1)

    def with_options(self, **given: Any) -> "Rule":
        if supplied := [name for name in _SUPPLIED if name in given]:
            raise ValueError(
                f"a rule's {supplied[0]} is supplied for each fit, and cannot be fixed"
            )
        fit_bias = flag("fit_bias", given.pop("fit_bias", self.fit_bias))
        if self.definition is None:
            own = functools.partial(self.own.func, **self.own.keywords | given)
            return dataclasses.replace(self, own=own, fit_bias=fit_bias)
        options = self.options | self.definition.checked(given)
        fixed = {name: options.pop(name) for name in self.definition.static}
        return Rule(options, None, self.definition, tuple(fixed.items()), fit_bias)

    def with_potential(self, **numbers: Any) -> "Rule":
        """With other values for some of `potential_names`."""
        name = self._potential_option()
        assert name is not None
        old = self.options[name]
        if not old.name:
            return self.with_options(**{name: functools.partial(old.function, **numbers)})
        return self.with_options(**{name: objectives.MAKERS[old.name](**old.numbers() | numbers)})

    def traced(self, p: int, n: int, dtype: Any, key: Array | None = None) -> "Rule":
        """Ready to compile for `p` patterns of `n` inputs. The user's code is read now."""
        if self.definition is None:
            function, numbers = self._own_function(), {}
        else:
            self.facts.check(self.options, self.fit_bias)
            numbers = {
                name: value.traced(dtype) if isinstance(value, Potential) else value
                for name, value in self.numbers.items()
            }
            if not any(map(callable, jax.tree.leaves(self.fixed))):
                return dataclasses.replace(self, numbers=numbers)
            function = self._as_own  # an optimiser is the user's code too
        rows = ShapeDtypeStruct((p, n), dtype), ShapeDtypeStruct((p,), dtype)
        keywords = shapes_of({**numbers, "key": seed_key(0) if key is None else key})
        try:
            own = snapshot(function, *rows, mask=ShapeDtypeStruct((p,), bool), **keywords)
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            error.add_note(
                "A rule runs compiled at one shape: use jax.numpy, and weight by `mask`."
            )
            raise
        return Rule(numbers, own, fit_bias=self.fit_bias)

    def fit(self, patterns: Patterns, key: Array) -> Fit:
        """The plain rule, inside compiled code."""
        if self.definition is not None:
            return finished(self.apply(self.definition.learn, patterns, key), patterns.x.dtype)
        x = jnp.where(patterns.mask[:, None], patterns.x, 0)
        fit = self.own(x, patterns.y, mask=patterns.mask, key=key, **self.numbers)
        if not isinstance(fit, Fit):
            raise TypeError("a rule must return a jaxcap.Fit, as in `return jaxcap.Fit(weights)`")
        shapes = [jnp.shape(part) for part in (fit.weights, fit.bias, fit.status, fit.steps)]
        if shapes != [(patterns.n,), (), (), ()]:
            raise ValueError(
                f"a rule must return weights of shape ({patterns.n},) and a scalar bias, status "
                f"and steps, not the shapes {shapes}"
            )
        result = finished(fit, x.dtype)
        if jax.debug_nans.value:  # which must get to see a NaN
            return dataclasses.replace(result, weights=jnp.asarray(fit.weights, x.dtype))
        return result

    def apply(self, method: Callable[..., T], patterns: Patterns, *arguments: Any) -> T:
        """One of a built-in rule's functions, with options cast so that they promote nothing."""

        def cast(leaf: Any) -> Array:
            leaf = jnp.asarray(leaf)
            return (
                leaf.astype(patterns.x.dtype) if jnp.issubdtype(leaf.dtype, np.floating) else leaf
            )

        patterns = dataclasses.replace(patterns, fit_bias=self.fit_bias)
        numbers = jax.tree.map(cast, self.numbers)
        if self.facts.is_stepwise:
            patterns, numbers = decisive(f"the input of {self.name}", (patterns, numbers))
        return method(patterns, *arguments, **numbers, **dict(self.fixed))

    def fit_data(self, x: Any, y: Any, mask: Any, key: Array) -> Fit:
        """One fit to checked arrays, from outside compiled code."""
        arguments = self.traced(len(x), x.shape[1], x.dtype, key), x, y, mask, key
        optimise = not is_small(x.size)
        if not optimise and arguments[0].facts.first_attempt and not is_transformed(arguments):
            fit: Fit = call(_fit_data, *arguments, optimise=False, is_first_attempt=True)
            if int(fit.status) != LEFT_OUT:
                return fit
        return call(_fit_data, *arguments, optimise=optimise, is_first_attempt=False)

    def _potential_option(self) -> str | None:
        return next((k for k, value in self.options.items() if isinstance(value, Potential)), None)

    def _own_function(self) -> Callable[..., Fit]:
        options = self.own.keywords | ({"fit_bias": True} if self.fit_bias else {})
        try:
            inspect.signature(self.own.func).bind(
                None, None, mask=None, key=None, **self.own.keywords
            )
        except TypeError as error:
            raise TypeError(
                f"{self.name} must have the form rule(x, y, mask=None, key=None, fit_bias=False): "
                f"{error}. A function that gives a memory's couplings needs networks.from_function"
            ) from None
        return functools.partial(self.own.func, **options)

    def _as_own(self, x: Array, y: Array, mask: Array, key: Array, **numbers: Any) -> Fit:
        return dataclasses.replace(self, numbers=numbers).fit(Patterns(x, y, mask), key)


def _fit_data(
    rule: Rule, x: Array, y: Array, mask: Array, key: Array, is_first_attempt: bool
) -> Fit:
    patterns, finite = clean(x, y, mask, rule.definition is not None and rule.definition.is_real)
    finite &= ~has_nan(rule.numbers)
    if is_first_attempt and rule.facts.first_attempt:
        return finished(rule.apply(rule.facts.first_attempt, patterns, key), x.dtype, finite)
    return finished(rule.fit(patterns, key), x.dtype, finite)


def finished(fit: Fit, dtype: Any, finite: Any = np.True_) -> Fit:
    """Fixed dtypes, and zeros with a status in place of anything non-finite."""
    finite &= jnp.isfinite(fit.weights).all() & jnp.isfinite(fit.bias)
    is_lost = ~finite & (jnp.int32(fit.status) != LEFT_OUT)
    return dataclasses.replace(
        fit,
        weights=jnp.where(finite, fit.weights, 0).astype(dtype),
        bias=jnp.where(finite, fit.bias, 0).astype(dtype),
        status=first_status((is_lost, Status.NON_FINITE), (True, fit.status)),
        steps=jnp.int32(fit.steps),
        labels=None,  # inside jaxcap they are ±1
    )
