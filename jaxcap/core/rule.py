"""The rule contract, written once: input checks, masking, precision and non-finite input."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.core.checks import Check, as_key, as_training_set
from jaxcap.core.fit import Fit, Status, first_status
from jaxcap.core.linalg import full_precision
from jaxcap.core.options import Options
from jaxcap.core.patterns import Patterns, clean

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
    fast_path: FastPath | None = None

    def options(self, given: dict[str, Any]) -> Options:
        """Checked options, with the defaults filled in."""
        try:
            bound = inspect.signature(self.learn).bind(None, None, **given)
        except TypeError as error:
            known = ", ".join(["fit_bias", *self.checks])
            raise TypeError(f"{self.learn.__name__}: {error}; its options are {known}") from None
        bound.apply_defaults()
        checked = {name: self.checks[name](name, value) for name, value in bound.kwargs.items()}
        return Options.split(checked, keep_numbers=self.static)

    def fit(self, patterns: Patterns, key: Array, options: Options) -> Fit:
        fit = self.learn(patterns, key, **options.joined(patterns.x.dtype))
        return finished(fit, patterns.x.dtype)


# Looked up by identity: an attribute would be copied to a user's wrapper by `functools.wraps`.
DEFINITIONS: dict[Any, Definition] = {}


def rule(
    static: tuple[str, ...] = (), **checks: Check
) -> Callable[[Callable[Concatenate[Patterns, Array, P], Fit]], Rule[P]]:
    """Turn `learn(patterns, key, *, options)` into `(x, y, mask, key, fit_bias, *, options)`.

    Each option has a check. Numbers are traced, except those named in `static`.
    """

    def decorate(learn: Callable[..., Fit]) -> Any:
        definition = Definition(learn, checks, static)

        def public(
            x: Any, y: Any, mask: Any = None, key: Any = None, fit_bias: bool = False, **given: Any
        ) -> Fit:
            arrays = as_training_set(x, y, mask)
            options = definition.options(given)
            return _run(definition, *arrays, as_key(key), bool(fit_bias), options)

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


@functools.partial(jax.jit, static_argnames=("definition", "fit_bias"))
@full_precision
def _run(
    definition: Definition,
    x: Array,
    y: Array,
    mask: Array,
    key: Array,
    fit_bias: bool,
    options: Options,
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
