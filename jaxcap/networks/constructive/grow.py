"""`grow`: what the five algorithms share."""

import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcap.compiling.programs import call
from jaxcap.core.checks import choice, whole_number
from jaxcap.core.data import as_matrix, as_table, check_same_order
from jaxcap.core.fit import Status
from jaxcap.core.labels import as_two_classes, labels_of
from jaxcap.core.precision import computing_in, float_dtype
from jaxcap.core.random import as_key
from jaxcap.core.tables import first_equal_rows, without_last_bits
from jaxcap.core.types import ArrayLike
from jaxcap.engine.progress import progress
from jaxcap.networks.constructive.network import ALGORITHMS, Network, lifted
from jaxcap.networks.constructive.units import Trainer, Unit
from jaxcap.rules._names import RuleLike, bind


def grow(
    x: ArrayLike,
    y: ArrayLike,
    *,
    algorithm: str = "target_switch",
    rule: RuleLike = "inverse_hebb",
    max_units: int | None = None,
    key: Any = None,
) -> Network:
    """Grow a network: add units, each trained by `rule`, until every pattern is correct.

    Columns are standardised, and unless all are binary, each row's squared length is added as one
    more input. The rule supplies each unit's direction, and the threshold is then optimised
    separately. If that makes no progress, jaxcap adds a unit that fires for a single pattern, so
    growth always ends.

    Args:
        x, y: a list, array or data frame, and any two labels, the larger being +1.
        algorithm: "upstart", "cascade", "target_switch", "sequential" or "offset".
        rule: as in `sweep`. It is called with `fit_bias=True`.
        max_units: stop at this many units, and return the best network so far with the status
            `MAX_STEPS`.
        key: for rules that use random numbers.

    Returns:
        A `Network`, with `predict`, `n_units` and `training_error`.

    >>> task = jaxcap.tasks.parity(4)
    >>> network = jaxcap.networks.grow(task.x, task.y, algorithm="upstart")
    >>> bool(np.all(network.predict(task.x) == task.y))
    True
    """
    check_same_order(x=x, y=y)
    given, steps = as_matrix("x", x), choice("algorithm", algorithm, ALGORITHMS)
    x, bound = without_last_bits(as_table(given), given.dtype), bind(rule, fit_bias=True)
    y, labels = as_two_classes(y, len(x)), labels_of(y, True, len(x))
    assert not isinstance(labels, Array)
    max_units = None if max_units is None else whole_number("max_units", max_units)
    firsts = first_equal_rows(x)
    if (clashes := np.flatnonzero(y != y[firsts])).size:
        raise ValueError(
            f"rows {firsts[clashes[0]]} and {clashes[0]} are equal but have different labels, so "
            f"no network can store them ({len(clashes)} such rows in all)"
        )

    scaling, dtype = _scaling(x), float_dtype(None)
    with computing_in(dtype):
        trainer = Trainer(
            bound, as_key(key), lifted(x, **scaling).astype(dtype), x, scaling["scale"]
        )
        grown = []
        with progress(max_units, "unit") as bar:
            for unit in itertools.islice(steps.grow(trainer, y > 0), max_units):
                grown.append(unit)
                bar.update()
        fires, units = np.array([unit.fires for unit in grown]), _stacked(grown, x)
        errors = np.asarray(
            call(_errors, fires, units["sign"], units["parent"], y, algorithm=algorithm)
        )
    last, is_on = np.unravel_index(errors.argmin(), errors.shape)
    error = errors.min() / len(x)
    status = Status.MAX_STEPS if error else Status.OK
    units = {name: values[: last + 1] for name, values in units.items()}
    outcome = int(2 * is_on - 1), float(error), int(status)
    return Network(scaling, units, *outcome, algorithm, trainer.unit, labels)


def _scaling(x: np.ndarray) -> dict[str, np.ndarray]:
    """A binary column becomes ±1, and any other gets mean 0 and variance 1."""
    low, high = x.min(axis=0), x.max(axis=0)
    is_binary, reach = np.all((x == low) | (x == high), axis=0), np.where(high > low, high - low, 2)
    return {
        "origin": np.where(is_binary, (low + high) / 2, x.mean(axis=0)),
        "scale": reach * np.where(is_binary, 0.5, ((x - low) / reach).std(axis=0)),
        "lift": np.ones(0 if is_binary.all() else 1),
    }


def _stacked(units: list[Unit], x: np.ndarray) -> dict[str, np.ndarray]:
    width = len(units[-1].weights)
    dtypes = {"bias": "f8", "threshold": "f8", "side": "i4", "sign": "i4", "parent": "i4"}
    return {
        "weights": np.array([np.pad(u.weights, (0, width - len(u.weights))) for u in units]),
        "is_ball": np.array([unit.centre is not None for unit in units]),
        "centre": np.array([0 * x[0] if unit.centre is None else x[unit.centre] for unit in units]),
        **{name: np.array([getattr(u, name) for u in units], dtypes[name]) for name in dtypes},
    }


def _errors(fires: Array, signs: Array, parents: Array, y: Array, *, algorithm: str) -> Array:
    """The errors of the network up to each unit, if its default answer is −1 and if it is +1."""

    def up_to(last: Array) -> Array:
        kept = fires & (jnp.arange(len(fires)) <= last)[:, None]
        answers = jax.vmap(functools.partial(ALGORITHMS[algorithm].read_out, kept, signs, parents))
        return jnp.sum(answers(jnp.array([-1, 1], signs.dtype)) != y, axis=1)

    return lax.map(up_to, jnp.arange(len(fires)))
