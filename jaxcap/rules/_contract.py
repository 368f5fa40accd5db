"""The rule contract, written once: the public signature, with its input checks."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Protocol

from jax import Array

from jaxcap.core.checks import Check, as_key
from jaxcap.core.fit import Fit
from jaxcap.core.patterns import Patterns
from jaxcap.core.precision import in_precision_of
from jaxcap.core.tables import as_training_set
from jaxcap.rules._definition import DEFINITIONS, Definition
from jaxcap.rules._rule import Rule

P = ParamSpec("P")


class PublicRule(Protocol[P]):
    def __call__(
        self,
        x: Any,
        y: Any,
        mask: Any = None,
        key: Any = None,
        fit_bias: bool = False,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Fit: ...


def rule(
    static: tuple[str, ...] = (), revision: int = 1, is_real: Any = False, **checks: Check
) -> Callable[[Callable[Concatenate[Patterns, Array, P], Fit]], PublicRule[P]]:
    """Turn `learn(patterns, key, *, options)` into `(x, y, mask, key, fit_bias, *, options)`.

    Each option has a check. Options are traced, except those named in `static`. Raise `revision`
    when a change alters the answers, so that no checkpoint mixes old ones with new. With `is_real`
    the targets are numbers, and not labels.
    """

    def decorate(learn: Callable[..., Fit]) -> Any:
        @in_precision_of("x")
        def public(
            x: Any, y: Any, mask: Any = None, key: Any = None, fit_bias: bool = False, **given: Any
        ) -> Fit:
            x, y, mask = as_training_set(x, y, mask, is_real)
            return Rule.of(public, given | {"fit_bias": fit_bias}).fit_data(x, y, mask, as_key(key))

        common = list(inspect.signature(public).parameters.values())[:-1]
        own = list(inspect.signature(learn).parameters.values())[2:]
        functools.update_wrapper(public, learn)
        vars(public)["__signature__"] = inspect.Signature(common + own, return_annotation=Fit)
        DEFINITIONS[public] = Definition(learn, checks, static, revision, is_real)
        return public

    return decorate
