"""What a sweep records of each fit."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import jax.numpy as jnp
from jax import Array

from jaxcap.compiling.snapshots import Snapshot, shapes_of, snapshot
from jaxcap.core.fit import Fit
from jaxcap.core.measures import error_share, pattern_stabilities
from jaxcap.core.patterns import Patterns
from jaxcap.core.task import Draw, Sample

MEASURES = ("training_error", "stored", "min_stability", "status", "steps", "generalization_error")
_RESERVED = (*MEASURES, "is_unsure", "is_valid", "rule", "alpha", "trial")

# By name, functions of (fit, x, y, mask) that may also ask for `teacher`.
OwnMeasures: TypeAlias = Mapping[str, Callable[..., Any]]


def checked_measures(measures: OwnMeasures | None) -> dict[str, Callable[..., Any]]:
    if measures is None:
        return {}
    if not isinstance(measures, Mapping) or not all(map(callable, measures.values())):
        raise ValueError("measures must map names to functions of (fit, x, y, mask)")
    if taken := set(measures) & set(_RESERVED):
        raise ValueError(f"measures: {min(taken)!r} is built in; choose another name")
    return {str(name): measure for name, measure in measures.items()}


def traced_measure(name: str, measure: Callable[..., Any], fit: Fit, sample: Sample) -> Snapshot:
    """For fits and samples of these shapes."""
    x, y, teacher = shapes_of(sample)
    wanted = inspect.signature(measure).parameters.get("teacher")
    if wanted is not None and wanted.default is wanted.empty and teacher is None:
        raise ValueError(f"the measure {name!r} asks for the teacher, but this task has none")
    is_asked = wanted is not None and (wanted.default is wanted.empty or wanted.default is None)
    mask = y.update(dtype=bool)
    return snapshot(measure, fit, x, y, mask, **({"teacher": teacher} if is_asked else {}))


def measure(own: Mapping[str, Snapshot], drawn: Draw, fit: Fit, rows: Array) -> dict[str, Array]:
    """Every measure of a fit to the first `rows` patterns."""
    x, y, teacher = drawn.sample
    patterns = Patterns.of(x, y).first(rows)
    gamma = pattern_stabilities(fit, patterns)
    error = error_share(gamma, patterns)
    results = {
        "training_error": error,
        "stored": error == 0,
        "min_stability": gamma[gamma.argmin()],  # see `stabilities` on the derivative of `min`
        "status": jnp.asarray(fit.status),
        "steps": jnp.asarray(fit.steps),
    }
    if drawn.test is not None:
        results["generalization_error"] = drawn.test(fit, rows)
    if drawn.is_valid is not True:
        results["is_valid"] = jnp.asarray(drawn.is_valid)
    for name, function in own.items():
        value = function(fit, x, y, patterns.mask, teacher=teacher)
        if isinstance(value, Mapping) or value is None:
            raise ValueError(f"the measure {name!r} must return a number or an array")
        results[name] = jnp.asarray(value)
    return results
