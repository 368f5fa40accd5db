"""`grow`, and the network that it gives."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcap.compiling.programs import call
from jaxcap.core.checks import choice, whole_number
from jaxcap.core.data import as_matrix, as_table, check_finite, check_same_order
from jaxcap.core.fit import Status, activation
from jaxcap.core.labels import Labels, as_labels, as_two_classes, labels_of, storable
from jaxcap.core.precision import computing_in, float_dtype, in_float64
from jaxcap.core.random import as_key
from jaxcap.core.steps import counted
from jaxcap.core.tables import first_equal_rows, without_last_bits
from jaxcap.core.types import ArrayLike, is_traced, pytree, static
from jaxcap.engine.progress import progress
from jaxcap.networks import growth
from jaxcap.networks.growth import Trainer, Unit
from jaxcap.results import files
from jaxcap.rules._names import RuleLike, bind


class Algorithm(NamedTuple):
    grow: Callable[..., Any]  # (trainer, is_positive) -> the units in turn
    read_out: Callable[..., Array]  # (fires, signs, parents, default) -> the ±1 answers


ALGORITHMS = {
    "upstart": Algorithm(growth.grow_upstart, growth.read_upstart),
    "cascade": Algorithm(growth.grow_cascade, growth.read_cascade),
    "target_switch": Algorithm(growth.grow_target_switch, growth.read_target_switch),
    "sequential": Algorithm(growth.grow_sequential, growth.read_sequential),
    "offset": Algorithm(growth.grow_offset, growth.read_offset),
}


def lifted(x: Any, origin: Any, scale: Any, lift: Any) -> Any:
    """What the units see: the scaled columns, then their squared length if `lift` has an entry."""
    scaled = (x - origin) / scale
    squares = (scaled**2).mean(axis=1, keepdims=True)
    return (np if isinstance(scaled, np.ndarray) else jnp).hstack([scaled, (squares - 1) * lift])


@pytree
class Network(files.Saved):
    """A grown network: threshold units and their read-out. It is a pytree of arrays.

    Attributes:
        algorithm: its name.
        n_units: the number of units grown. The fixed read-out is not counted.
        status: `Status.OK` if every training pattern is right, else `MAX_STEPS`.
        training_error: the fraction of training patterns that are misclassified.

    >>> xor = jaxcap.tasks.xor()
    >>> jaxcap.networks.grow(xor.x, xor.y, algorithm="offset")
    Network(offset, ... units, training error 0)
    """

    _inputs: dict[str, Any]  # the arguments of `lifted`
    _units: dict[str, Any]  # the fields of `Unit`, stacked
    _default: Any  # the answer where no unit decides
    training_error: Any
    status: Any
    algorithm: str = static()
    _unit: str = static()
    _labels: Labels | None = static(None)

    _KIND = "network"

    @property
    def n_units(self) -> int:
        return len(self._units["bias"])

    def predict(self, x: ArrayLike) -> np.ndarray | Array:
        """The label of each row of `x`.

        It works under `jit` and `vmap`. Outside them it computes in float64 and returns NumPy.
        """
        x = as_matrix("x", x)
        check_finite("x", x)
        if x.shape[1] != (n := len(self._inputs["origin"])):
            raise ValueError(f"x has {x.shape[1]} columns, but the network was grown on {n}")
        unlabelled = dataclasses.replace(self, _labels=None)  # so that no program holds them
        return as_labels(_answers(unlabelled, x), self._labels)

    def _content(self) -> dict[str, Any]:
        content = {name.lstrip("_"): value for name, value in vars(self).items()}
        return content | {"labels": self._labels and storable(np.asarray(self._labels))}

    @classmethod
    def _from_saved(cls, content: dict[str, Any]) -> "Network":
        names = content.get("labels")
        content["labels"] = None if names is None else Labels(tuple(names.tolist()), names.dtype)
        return cls(*(content[field.name.lstrip("_")] for field in dataclasses.fields(cls)))

    def __repr__(self) -> str:
        if is_traced(self.status) or np.ndim(self.status):
            return f"Network({self.algorithm})"
        cut_short = "" if self.status == Status.OK else ", stopped at max_units"
        return (
            f"Network({self.algorithm}, {self.n_units} units, "
            f"training error {float(self.training_error):.3g}{cut_short})"
        )


@in_float64()
def _answers(network: Network, x: Any) -> Array:
    return call(_predict, network, x.astype(float))


def _predict(network: Network, x: Array) -> Array:
    x = x.astype(network._inputs["origin"].dtype)
    inputs, units = lifted(x, **network._inputs), network._units
    width = inputs.shape[1]

    def evaluate(inputs: Array, each: tuple[Array, dict[str, Array]]) -> tuple[Array, Array]:
        index, unit = each
        field = inputs @ unit["weights"] + unit["bias"]
        is_past = unit["side"] * activation(field, network._unit) > unit["threshold"]
        squares = jnp.sum(((x - unit["centre"]) / network._inputs["scale"]) ** 2, axis=1)
        fires = jnp.where(unit["is_ball"], squares < unit["threshold"], is_past)
        # Only a cascade has room for its units among the inputs.
        return inputs.at[:, width + index].set(2.0 * fires - 1, mode="drop"), fires

    inputs = jnp.pad(inputs, ((0, 0), (0, units["weights"].shape[1] - width)))
    _, fires = lax.scan(evaluate, inputs, (jnp.arange(network.n_units), units))
    read_out = ALGORITHMS[network.algorithm].read_out
    answers = read_out(fires, units["sign"], units["parent"], network._default)
    return counted("predict", answers.astype(x.dtype), x)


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
