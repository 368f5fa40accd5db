"""The rule contract, written once: the public signature, and the check of a user's own rule."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.compiling.programs import call
from jaxcap.compiling.snapshots import is_in_snapshot
from jaxcap.core.checks import Check, warn
from jaxcap.core.fit import Fit, Status, has_failed
from jaxcap.core.labels import as_training_set, labels_of
from jaxcap.core.norms import unit_length
from jaxcap.core.patterns import Patterns
from jaxcap.core.precision import in_float64
from jaxcap.core.random import as_key, seed_key
from jaxcap.core.types import is_traced, is_transformed
from jaxcap.rules._rule import DEFINITIONS, Definition, Rule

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


def check_padding(
    given: Rule, traced: Rule, rows: int, p: int, n: int, dtype: np.dtype, is_real: bool = False
) -> None:
    """Refuse a rule that never reads `mask`, and whose answer changes when it gets `p` rows.

    Sums are safe, since the padding is zero, and for labels so is the length of the weights. A
    random rule cannot be judged, because another shape gives it other random numbers.
    """
    if given.definition or rows == p or not {"mask", "key"} <= traced.own.code.ignored:
        return
    try:
        bare = given.traced(rows, n, dtype)
    except (TypeError, ValueError):  # it holds something with one entry for each of the p rows
        return
    if is_transformed(bare):
        return
    rng = np.random.default_rng(0)
    x = (0.5 + rng.standard_normal((p, n))).astype(dtype)
    y = np.where(np.arange(p) % 3, 1, -1).astype(dtype)
    alone, padded = call(_both_fits, bare, traced, x, y, optimise=False, rows=rows, is_real=is_real)
    if np.abs(np.asarray(alone) - np.asarray(padded)).max() > np.finfo(dtype).eps ** 0.25:
        raise ValueError(
            f"{given.name} ignores mask, and its fit changes with the rows of zeros that pad a "
            "smaller load; count with mask.sum(), and average with where=mask[:, None]"
        )


def _both_fits(
    bare: Rule, padded: Rule, x: Array, y: Array, *, rows: int, is_real: bool
) -> tuple[Array, Array]:
    def essence(fit: Fit) -> Array:
        unit = jnp.append(fit.weights, fit.bias)
        return unit if is_real or fit.unit == "hyper_ridge" else unit_length(unit)

    alone = bare.fit(Patterns.of(x[:rows], y[:rows]), seed_key(0))
    return essence(alone), essence(padded.fit(Patterns.of(x, y).first(rows), seed_key(0)))
