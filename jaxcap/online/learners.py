"""The two forms of a simulated network: a chain of overlaps, and explicit weights."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct, lax

from jaxcap.compiling.snapshots import Snapshot, shapes_of, snapshot
from jaxcap.core import random
from jaxcap.core.checks import as_optimizer, choice
from jaxcap.core.norms import or_one
from jaxcap.core.random import seed_key
from jaxcap.core.task import TEST_ROWS
from jaxcap.online.model import Model, Rates, total

# Exact simulation without weights, for Gaussian inputs.
#
# K students and M teachers span K + M dimensions. By rotational symmetry, an input has standard
# normal coordinates there, and a remainder of squared length χ²(N − K − M) along one new direction.
# After each example the students are turned back into K + M dimensions. So the cost does not depend
# on N, and the overlaps have exactly the distribution that they have with explicit weights.

_TEST_INPUTS = 8192
_FEW_STUDENTS = 2


class Chain(NamedTuple):
    """Vectors over √N, in a basis whose first M vectors span the teachers."""

    students: Array  # (K, M + K, trial); in the last K dimensions they are triangular
    teachers: Array  # (M, M)

    def overlaps(self) -> tuple[Array, Array]:
        """Q and R, with the trial last."""
        along = self.students[:, : len(self.teachers)]
        return jnp.einsum("ict,kct->ikt", self.students, self.students), jnp.einsum(
            "ict,nc->int", along, self.teachers
        )

    def fresh_fields(self, inputs: Array) -> tuple[Array, Array]:
        """Those of the students and the teachers, with shape (unit, input, trial)."""
        teachers = self.teachers @ inputs[: len(self.teachers)]
        return jnp.einsum("ict,cs->ist", self.students, inputs), jnp.broadcast_to(
            teachers[..., None], (*teachers.shape, self.students.shape[-1])
        )

    def learned(
        self,
        draw: Array,
        model: Model,
        rates: Rates,
        n: Array,
        learn: Callable[..., tuple[Array, Any]],
    ) -> tuple["Chain", Any]:
        """After one example. `learn(fields, teachers' fields, squares)` gives F and the new v."""
        count, x, remainder = len(self.teachers), draw[:-1], draw[-1]
        if (spike := model._spike()) is not None:
            x = x.at[0].multiply(jnp.sqrt(1 + spike))
        columns = jnp.moveaxis(self.students, 1, 0)
        forces, v = learn(
            total(columns * x[:, None]),
            total(self.teachers.T[..., None] * x[:count, None]),
            total(columns**2),
        )
        columns = (1 - rates.weight_decay / n) * columns
        along = columns[:count] + forces * x[:count, None] / n
        across = _updated_triangle(columns[count:], x[count:], remainder, forces / n)
        columns = jnp.concatenate([along, across])
        if spike is not None:
            columns /= jnp.sqrt(total(columns**2))
        return self._replace(students=jnp.moveaxis(columns, 0, 1)), v


def _updated_triangle(rows: Array, x: Array, remainder: Array, steps: Array) -> Array:
    """The triangle after each student moves along the input by its step, by Givens rotations.

    The first sweep turns the input, with its remainder, onto the first axis. The second restores
    the triangle, and so leaves nothing in the remainder's dimension.
    """

    def rotated(upper: Array, lower: Array, a: Array, b: Array) -> tuple[Array, Array, Array]:
        length = jnp.sqrt(a**2 + b**2)
        cos, sin = jnp.where(length > 0, a / or_one(length), 1), b / or_one(length)
        return cos * upper + sin * lower, cos * lower - sin * upper, length

    def up(below: tuple[Array, Array], own: tuple[Array, Array]) -> tuple[Any, Array]:
        upper, lower, length = rotated(own[0], below[0], own[1], below[1])
        return (upper, length), lower

    def down(above: Array, own: tuple[Array, Array]) -> tuple[Array, Array]:
        row, place = own
        upper, lower, _ = rotated(above, row, above[place], row[place])
        return lower, upper

    unroll, start = len(rows) <= _FEW_STUDENTS, (jnp.zeros_like(steps), remainder)
    (first, length), rest = lax.scan(up, start, (rows, x), reverse=True, unroll=unroll)
    return lax.scan(down, first + length * steps, (rest, jnp.arange(len(rows))), unroll=unroll)[1]


def draws(
    rngs: list[np.random.Generator], steps: int, n: int, units: int, trials: int
) -> np.ndarray:
    """For each example its coordinates, and then the length of its remainder."""
    inside = rngs[0].standard_normal((steps, units, trials))
    outside = np.sqrt(2 * rngs[1].standard_gamma((n - units) / 2, (steps, 1, trials)))
    return np.concatenate([inside, outside], axis=1)


def fresh_inputs(rng: np.random.Generator, units: int) -> np.ndarray:
    return rng.standard_normal((units, _TEST_INPUTS))


def _gaussian(key: Array, n: int) -> Array:
    return random.normal(key, (n,), jnp.float32)


def _binary(key: Array, n: int) -> Array:
    return random.signs(key, (n,), jnp.float32)


class Custom(NamedTuple):
    """The functions that draw one input, and that turn a gradient into a step."""

    inputs: Snapshot
    begin: Snapshot | None = None
    update: Snapshot | None = None

    @classmethod
    def traced(cls, inputs: Any, optimizer: Any, students: int, n: int, dtype: Any) -> "Custom":
        kinds = {"gaussian": _gaussian, "binary": _binary}
        draw = inputs if callable(inputs) else choice("kind of inputs", inputs, kinds)
        key = shapes_of(seed_key(0))
        traced = snapshot(draw, key, n)
        if (shape := np.shape(jax.eval_shape(lambda key: traced(key, n), key))) != (n,):
            raise ValueError(f"inputs(key, n) must return one input of shape ({n},), not {shape}")
        if optimizer is None:
            return cls(traced)
        weights = ShapeDtypeStruct((students, n), dtype)
        state = jax.eval_shape(as_optimizer("optimizer", optimizer).init, weights)
        update = snapshot(optimizer.update, weights, state, weights)
        return cls(traced, snapshot(optimizer.init, weights), update)


class Weights(NamedTuple):
    students: Array  # (trial, K, N)
    teachers: Array  # (trial, M, N)
    optimiser: Any = None  # its state

    def overlaps(self) -> tuple[Array, Array]:
        """Q and R, with the trial last."""
        n = self.students.shape[-1]
        q, r = (
            jnp.einsum("tix,tkx->ikt", self.students, each) / n
            for each in (self.students, self.teachers)
        )
        return q, r

    def fresh_fields(self, custom: Custom, key: Array) -> tuple[Array, Array]:
        """Those of the students and the teachers, with shape (unit, input, trial)."""
        keys = jax.random.split(key, TEST_ROWS)
        fields = lax.map(lambda each: self._fields_of(self._inputs(custom, each)), keys)
        return jnp.moveaxis(fields[0], 0, 1), jnp.moveaxis(fields[1], 0, 1)

    def learned(
        self,
        custom: Custom,
        key: Array,
        model: Model,
        rates: Rates,
        n: Array,
        learn: Callable[..., tuple[Array, Any]],
    ) -> tuple["Weights", Any]:
        """As `Chain.learned`."""
        x, students, state = self._inputs(custom, key), self.students, self.optimiser
        if (spike := model._spike()) is not None:
            teacher = self.teachers[:, 0]
            x += (jnp.sqrt(1 + spike) - 1) * jnp.mean(teacher * x, axis=1, keepdims=True) * teacher
        forces, v = learn(*self._fields_of(x), jnp.mean(students**2, axis=2).T)
        step = forces.T[..., None] * x[:, None] / jnp.sqrt(n)
        if custom.update is not None:
            step, state = jax.vmap(custom.update)(-step, state, students)
        students = (1 - rates.weight_decay / n) * students + step
        if spike is not None:
            students /= jnp.sqrt(jnp.mean(students**2, axis=2, keepdims=True))
        return self._replace(students=students, optimiser=state), v

    def _inputs(self, custom: Custom, key: Array) -> Array:
        trials, _, n = self.students.shape
        x = jax.vmap(lambda each: custom.inputs(each, n))(jax.random.split(key, trials))
        return x.astype(self.students.dtype)

    def _fields_of(self, x: Array) -> tuple[Array, Array]:
        students, teachers = (
            jnp.einsum("tix,tx->it", each, x) / x.shape[1] ** 0.5
            for each in (self.students, self.teachers)
        )
        return students, teachers


def embedded(
    rng: np.random.Generator, students: np.ndarray, teachers: np.ndarray, n: int, custom: Custom
) -> Weights:
    """Weights with the coordinates of a `Chain`, in a random basis for each trial."""
    _, units, trials = students.shape
    basis, triangle = np.linalg.qr(rng.standard_normal((trials, n, units)))
    basis *= n**0.5 * np.sign(np.diagonal(triangle, axis1=1, axis2=2))[:, None]
    weights = np.einsum("ict,txc->tix", students, basis)
    state = None if custom.begin is None else jax.vmap(custom.begin)(jnp.asarray(weights))
    return Weights(
        jnp.asarray(weights), jnp.asarray(teachers @ basis[..., : len(teachers)].mT), state
    )
