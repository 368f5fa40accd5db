"""The rule contract, written once: the public signature, with its input checks."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Protocol

import numpy as np
from jax import Array

from jaxcap.compiling.snapshots import is_in_snapshot
from jaxcap.core.checks import Check, warn
from jaxcap.core.fit import Fit, Status
from jaxcap.core.labels import as_training_set, labels_of
from jaxcap.core.patterns import Patterns
from jaxcap.core.precision import in_float64
from jaxcap.core.random import as_key
from jaxcap.core.types import is_traced
from jaxcap.engine.failures import has_failed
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
    static: tuple[str, ...] = (), is_real: Any = False, **checks: Check
) -> Callable[[Callable[Concatenate[Patterns, Array, P], Fit]], PublicRule[P]]:
    """Turn `learn(patterns, key, *, options)` into `(x, y, mask, key, fit_bias, *, options)`.

    Each option has a check. Options are traced, except those named in `static`. With
    `is_real` the targets are numbers, and not labels.
    """

    def decorate(learn: Callable[..., Fit]) -> Any:
        @in_float64(unless_narrow="x")
        def public(
            x: Any, y: Any, mask: Any = None, key: Any = None, fit_bias: bool = False, **given: Any
        ) -> Fit:
            x, targets, mask = as_training_set(x, y, mask, is_real)
            bound = Rule.of(public, given | {"fit_bias": fit_bias})
            fit = bound.fit_data(x, targets, mask, as_key(key))
            if not is_traced(fit.status) and has_failed(np.asarray(fit.status)):
                status = Status(int(fit.status))
                warn(f"{bound.name} ended as {status.name}: {bound.remedy(status)}")
            if is_real or (is_in_snapshot() and is_traced(y)):  # an experiment's labels are ±1
                return fit
            return dataclasses.replace(fit, labels=labels_of(y, mask, len(x)))

        common = list(inspect.signature(public).parameters.values())[:-1]
        own = list(inspect.signature(learn).parameters.values())[2:]
        functools.update_wrapper(public, learn)
        vars(public)["__signature__"] = inspect.Signature(common + own, return_annotation=Fit)
        DEFINITIONS[public] = Definition(learn, checks, static, is_real)
        return public

    return decorate
