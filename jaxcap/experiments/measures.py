"""The user's own measures, in any experiment: their names, their traces and their values."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.compiling.programs import call
from jaxcap.compiling.snapshots import Snapshot, shapes_of, snapshot
from jaxcap.core.fit import Fit, has_broken_down
from jaxcap.core.patterns import Patterns
from jaxcap.core.precision import standard_arithmetic
from jaxcap.core.random import seed_key
from jaxcap.core.task import Sample, Task
from jaxcap.core.types import PyTree, is_float, is_transformed
from jaxcap.experiments.grid import Grid
from jaxcap.rules._rule import Rule

_RESERVED = ("is_unsure", "is_valid", "rule", "alpha", "trial", "status")
OwnMeasures: TypeAlias = Mapping[str, Callable[..., Any]]


def checked_measures(
    measures: OwnMeasures | None, built_in: Collection[str], grid: Grid
) -> dict[str, Callable[..., Any]]:
    if measures is None:
        return {}
    if not isinstance(measures, Mapping) or not all(map(callable, measures.values())):
        raise ValueError("measures must map names to functions")
    if taken := set(measures) & {*built_in, *_RESERVED}:
        raise ValueError(f"measures: {min(taken)!r} is built in; choose another name")
    if clashes := set(measures) & grid.values.keys():
        raise ValueError(f"{min(clashes)!r} names both a measure and an axis of the grid")
    named = {str(name): measure for name, measure in measures.items()}
    if marked := [name for name in named if name.startswith("$")]:
        raise ValueError(
            f"measures: files keep names like {marked[0]!r} for themselves; drop the $"
        )
    if len(named) < len(measures):
        raise ValueError("measures: two names are the same as text")
    return named


def traced_measures(
    measures: OwnMeasures, *shapes: PyTree, **offered: PyTree
) -> dict[str, Snapshot]:
    """For arguments of these shapes. What is `offered` goes only to those that ask for it."""
    traced = {}
    for name, measure in measures.items():
        parameters, given = inspect.signature(measure).parameters, {}
        for keyword in offered.keys() & parameters.keys():
            default = parameters[keyword].default
            if default is inspect.Parameter.empty and offered[keyword] is None:
                raise ValueError(f"the measure {name!r} asks for the {keyword}, but there is none")
            if default is inspect.Parameter.empty or default is None:
                given[keyword] = offered[keyword]
        traced[name] = snapshot(measure, *shapes, **given)
    return traced


def measured(measures: Mapping[str, Snapshot], *arguments: Any, **offered: Any) -> dict[str, Array]:
    values = {name: measure(*arguments, **offered) for name, measure in measures.items()}
    if bad := [k for k, value in values.items() if isinstance(value, Mapping) or value is None]:
        raise ValueError(f"the measure {bad[0]!r} must return a number or an array")
    return {name: jnp.asarray(value) for name, value in values.items()}


def traced_for_fits(
    measures: OwnMeasures, rule: Rule, task: Task, n: int, p: int, least: int, dtype: Any
) -> dict[str, Snapshot]:
    """Functions of (fit, x, y, mask), for loads from the `least` rows up to all `p`."""
    if not measures:
        return {}
    fit, sample = _example.eval_shape(rule, task, n, p, dtype)
    x, y, teacher = shapes_of(sample)
    traced = traced_measures(measures, fit, x, y, y.update(dtype=bool), teacher=teacher)
    for name, measure in traced.items():
        _check_rows_seen(name, measure, fit, sample, least)
    return traced


def measured_fit(
    measures: Mapping[str, Snapshot], fit: Fit, sample: Sample, rows: Array
) -> dict[str, Array]:
    """Those of a fit to the first `rows` patterns."""
    mask = jnp.arange(len(sample.y)) < rows
    values = measured(measures, fit, sample.x, sample.y, mask, teacher=sample.teacher)
    return {name: _without_padding(value, mask) for name, value in values.items()}


def where_sound(status: Any, results: dict[str, Array]) -> dict[str, Array]:
    """NaN in the real-valued measures of a fit that broke down."""
    is_lost = has_broken_down(jnp.asarray(status))
    return {k: jnp.where(is_lost, jnp.nan, v) if is_float(v) else v for k, v in results.items()}


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
@standard_arithmetic
def _example(rule: Rule, task: Task, n: int, p: int, dtype: Any) -> tuple[Fit, Sample]:
    """Never run: its shapes are those that a measure is given."""
    sample = task._draw(seed_key(0), n, p, dtype).sample
    return rule.fit(Patterns.of(sample.x, sample.y), seed_key(0)), sample


def _check_rows_seen(name: str, measure: Snapshot, fit: Fit, sample: Sample, rows: int) -> None:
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


def _without_padding(value: Array, mask: Array) -> Array:
    """NaN for the +∞ that `stabilities` gives to the rows of larger loads."""
    if len(mask) not in value.shape or not jnp.issubdtype(value.dtype, jnp.floating):
        return value
    is_padding = ~mask.reshape(-1, *[1] * (value.ndim - 1 - value.shape.index(len(mask))))
    return jnp.where(is_padding & (value == jnp.inf), jnp.nan, value)
