"""What a sweep records of each fit."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.compiling.programs import call
from jaxcap.compiling.snapshots import Snapshot, shapes_of, snapshot
from jaxcap.core.checks import is_transformed
from jaxcap.core.fit import Fit
from jaxcap.core.measures import error_share, pattern_stabilities
from jaxcap.core.patterns import Patterns
from jaxcap.core.task import Draw, Sample, squared_error
from jaxcap.core.types import PyTree
from jaxcap.engine.failures import has_broken_down

SQUARED_ERRORS = ("training_mse", "test_mse")
# By whether the targets are real.
MEASURES = {
    False: ("training_error", "stored", "min_stability", "status", "steps", "generalization_error"),
    True: (*SQUARED_ERRORS, "status", "steps"),
}
_RESERVED = ("is_unsure", "is_valid", "rule", "alpha", "trial")

# By name, functions of (fit, x, y, mask) that may also ask for `teacher`.
OwnMeasures: TypeAlias = Mapping[str, Callable[..., Any]]


def checked_measures(measures: OwnMeasures | None, is_real: bool) -> dict[str, Callable[..., Any]]:
    if measures is None:
        return {}
    if not isinstance(measures, Mapping) or not all(map(callable, measures.values())):
        raise ValueError("measures must map names to functions of (fit, x, y, mask)")
    if taken := set(measures) & {*MEASURES[is_real], *_RESERVED}:
        raise ValueError(f"measures: {min(taken)!r} is built in; choose another name")
    named = {str(name): measure for name, measure in measures.items()}
    if marked := [name for name in named if name.startswith("$")]:
        raise ValueError(
            f"measures: files keep names like {marked[0]!r} for themselves; drop the $"
        )
    if len(named) < len(measures):
        raise ValueError("measures: two names are the same as text")
    return named


def traced_measure(name: str, measure: Callable[..., Any], fit: Fit, sample: Sample) -> Snapshot:
    """For fits and samples of these shapes."""
    x, y, teacher = shapes_of(sample)
    wanted = inspect.signature(measure).parameters.get("teacher")
    if wanted is not None and wanted.default is wanted.empty and teacher is None:
        raise ValueError(f"the measure {name!r} asks for the teacher, but this task has none")
    is_asked = wanted is not None and (wanted.default is wanted.empty or wanted.default is None)
    mask = y.update(dtype=bool)
    return snapshot(measure, fit, x, y, mask, **({"teacher": teacher} if is_asked else {}))


def check_rows_seen(name: str, measure: Snapshot, fit: Fit, sample: Sample, rows: int) -> None:
    """Refuse a measure that never reads `mask`, and includes the rows of larger loads."""
    p, ignored = sample.y.shape[0], measure.code.ignored
    _, ignores_x, ignores_y, ignores_mask = (place in ignored for place in range(4))
    if rows == p or not ignores_mask or (ignores_x and ignores_y) or is_transformed(measure):
        return
    rng = np.random.default_rng(0)

    def like(shapes: PyTree) -> PyTree:
        return jax.tree.map(lambda s: rng.standard_normal(s.shape).astype(s.dtype), shapes)

    fit, (x, y, teacher), mask = like(fit), like(sample), np.arange(p) < rows
    other = np.where(mask[:, None], x, 3 * like(sample.x)), np.where(mask, np.sign(y), 1)
    one, two = (
        np.asarray(call(_measured, measure, fit, *each, mask, teacher, optimise=False))
        for each in [(x, np.sign(y)), other]
    )
    # An array with an entry for each row can still be cut to size.
    if p not in one.shape and one.dtype != object and not np.array_equal(one, two, equal_nan=True):
        raise ValueError(
            f"the measure {name!r} ignores mask, so it includes the patterns of larger loads too; "
            "reduce with where=mask"
        )


def _measured(measure: Snapshot, fit: Fit, x: Array, y: Array, mask: Array, teacher: Any) -> Any:
    return measure(fit, x, y, mask, teacher=teacher)


def measure(own: Mapping[str, Snapshot], drawn: Draw, fit: Fit, rows: Array) -> dict[str, Array]:
    """Every measure of a fit to the first `rows` patterns."""
    x, y, teacher = drawn.sample
    patterns = Patterns.of(x, y).first(rows)
    is_lost = has_broken_down(jnp.asarray(fit.status))
    results = {"status": jnp.asarray(fit.status), "steps": jnp.asarray(fit.steps)}
    if drawn.is_real:
        results["training_mse"] = squared_error(fit, x, y, patterns.mask)
    else:
        gamma = pattern_stabilities(fit, patterns)
        results["training_error"] = error = error_share(gamma, patterns)
        results["stored"] = (error == 0) & ~is_lost
        # See `stabilities` on the derivative of `min`.
        results["min_stability"] = gamma[gamma.argmin()]
    if drawn.test is not None:
        results["test_mse" if drawn.is_real else "generalization_error"] = drawn.test(fit, rows)
    if drawn.is_valid is not True:
        results["is_valid"] = jnp.asarray(drawn.is_valid)
    for name, function in own.items():
        value = function(fit, x, y, patterns.mask, teacher=teacher)
        if isinstance(value, Mapping) or value is None:
            raise ValueError(f"the measure {name!r} must return a number or an array")
        results[name] = _without_padding(jnp.asarray(value), patterns.mask)
    return {
        name: jnp.where(is_lost, jnp.nan, value)
        if jnp.issubdtype(value.dtype, jnp.floating)
        else value
        for name, value in results.items()
    }


def _without_padding(value: Array, mask: Array) -> Array:
    """NaN for the +∞ that `stabilities` gives to the rows of larger loads."""
    if len(mask) not in value.shape or not jnp.issubdtype(value.dtype, jnp.floating):
        return value
    is_padding = ~mask.reshape(-1, *[1] * (value.ndim - 1 - value.shape.index(len(mask))))
    return jnp.where(is_padding & (value == jnp.inf), jnp.nan, value)
