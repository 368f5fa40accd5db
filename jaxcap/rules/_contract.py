"""The rule contract, written once: input checks, masking, precision and non-finite input."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.core.checks import Check, as_key, as_training_set, flag
from jaxcap.core.fit import Fit, Status, first_status
from jaxcap.core.options import Options
from jaxcap.core.patterns import Patterns, clean
from jaxcap.core.potential import Potential
from jaxcap.core.precision import full_precision
from jaxcap.core.tracing import Snapshot, shapes_of, snapshot
from jaxcap.engine.compiling import call

P = ParamSpec("P")

# (patterns, key, loads, **options) -> a fit for each load, and which of them can be trusted.
# `loads` is a rising NumPy array of row counts. The plain rule redoes what is not trusted; None
# vouches for all.
FastPath = Callable[..., tuple[Fit, Array | None]]


class Rule(Protocol[P]):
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


@dataclasses.dataclass(eq=False)
class Definition:
    """A built-in rule from the inside: `learn(patterns, key, **options)` and what goes with it."""

    learn: Callable[..., Fit]
    checks: dict[str, Check]
    static: tuple[str, ...]
    revision: int
    fast_path: FastPath | None = None

    def resolved(self, given: dict[str, Any]) -> dict[str, Any]:
        """Checked options, with the defaults filled in."""
        try:
            bound = inspect.signature(self.learn).bind(None, None, **given)
        except TypeError as error:
            known = ", ".join(["fit_bias", *self.checks])
            raise TypeError(f"{self.learn.__name__}: {error}; its options are {known}") from None
        bound.apply_defaults()
        return {name: self.checks[name](name, value) for name, value in bound.kwargs.items()}

    def options(self, given: dict[str, Any], dtype: Any) -> Options:
        """`resolved`, ready for `jit` on patterns of this dtype."""
        options = {
            name: value.traced(dtype) if isinstance(value, Potential) else value
            for name, value in self.resolved(given).items()
        }
        return Options.split(options, keep_numbers=self.static)

    def fit(self, patterns: Patterns, key: Array, options: Options) -> Fit:
        fit = self.learn(patterns, key, **options.joined(patterns.x.dtype))
        return finished(fit, patterns.x.dtype)


# Looked up by identity: an attribute would be copied to a user's wrapper by `functools.wraps`.
DEFINITIONS: dict[Any, Definition] = {}


def rule(
    static: tuple[str, ...] = (), revision: int = 1, **checks: Check
) -> Callable[[Callable[Concatenate[Patterns, Array, P], Fit]], Rule[P]]:
    """Turn `learn(patterns, key, *, options)` into `(x, y, mask, key, fit_bias, *, options)`.

    Each option has a check. Numbers are traced, except those named in `static`. Raise
    `revision` when a change alters the answers, so that no checkpoint mixes old ones with new.
    """

    def decorate(learn: Callable[..., Fit]) -> Any:
        definition = Definition(learn, checks, static, revision)

        def public(
            x: Any, y: Any, mask: Any = None, key: Any = None, fit_bias: bool = False, **given: Any
        ) -> Fit:
            x, y, mask = as_training_set(x, y, mask)
            options = definition.options(given, x.dtype)
            arguments = x, y, mask, as_key(key), options
            static: Any = {"definition": definition, "fit_bias": flag("fit_bias", fit_bias)}
            if options.has_code:  # the user's, so only a fresh trace can tell what it does
                traced = snapshot(functools.partial(_run, **static), *shapes_of(arguments))
                return call(Snapshot.__call__, traced, *arguments)
            return call(_run, *arguments, **static)

        common = list(inspect.signature(public).parameters.values())[:-1]
        own = list(inspect.signature(learn).parameters.values())[2:]
        functools.update_wrapper(public, learn)
        vars(public)["__signature__"] = inspect.Signature(common + own, return_annotation=Fit)
        DEFINITIONS[public] = definition
        return public

    return decorate


def fast_path(of: Any) -> Callable[[FastPath], FastPath]:
    """Register the way to fit all the nested loads of a sweep at once."""

    def register(function: FastPath) -> FastPath:
        DEFINITIONS[of].fast_path = function
        return function

    return register


@full_precision
def _run(
    x: Array,
    y: Array,
    mask: Array,
    key: Array,
    options: Options,
    *,
    definition: Definition,
    fit_bias: bool,
) -> Fit:
    patterns, finite = clean(x, y, mask, fit_bias)
    return finished(definition.fit(patterns, key, options), x.dtype, finite)


def finished(fit: Fit, dtype: Any, finite: Any = np.True_) -> Fit:
    """Fixed dtypes, and zeros with a status in place of anything non-finite."""
    finite &= jnp.isfinite(fit.weights).all() & jnp.isfinite(fit.bias)
    return dataclasses.replace(
        fit,
        weights=jnp.where(finite, fit.weights, 0).astype(dtype),
        bias=jnp.where(finite, fit.bias, 0).astype(dtype),
        status=first_status((~finite, Status.NON_FINITE), (True, fit.status)),
        steps=jnp.int32(fit.steps),
    )
