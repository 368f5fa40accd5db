"""A grown network."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcap.compiling.programs import call
from jaxcap.core.data import as_matrix, check_finite
from jaxcap.core.fit import Status, activation
from jaxcap.core.labels import Labels, as_labels, storable
from jaxcap.core.precision import in_float64
from jaxcap.core.steps import counted
from jaxcap.core.types import ArrayLike, is_traced, pytree, static
from jaxcap.networks.constructive import cascade, offset, sequential, target_switch, upstart
from jaxcap.results import files


class Algorithm(NamedTuple):
    grow: Callable[..., Any]  # (trainer, is_positive) -> the units in turn
    read_out: Callable[..., Array]  # (fires, signs, parents, default) -> the ±1 answers


ALGORITHMS = {
    "upstart": Algorithm(upstart.grow_upstart, upstart.read_upstart),
    "cascade": Algorithm(cascade.grow_cascade, cascade.read_cascade),
    "target_switch": Algorithm(target_switch.grow_target_switch, target_switch.read_target_switch),
    "sequential": Algorithm(sequential.grow_sequential, sequential.read_sequential),
    "offset": Algorithm(offset.grow_offset, offset.read_offset),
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
