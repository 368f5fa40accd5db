"""Exact simulation without weights, for Gaussian inputs.

K students and M teachers span K + M dimensions. By rotational symmetry, an input has standard
normal coordinates there, and a remainder of squared length χ²(N − K − M) along one new direction.
After each example the students are turned back into K + M dimensions. So the cost does not depend
on N, and the overlaps have exactly the distribution that they have with explicit weights.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.core.norms import or_one
from jaxcap.online.model import Model, Rates, total

_TEST_INPUTS = 8192


class Chain(NamedTuple):
    """Vectors over √N, in a basis whose first M vectors span the teachers."""

    students: Array  # (K, M + K, trial)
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
        columns = (1 - rates.weight_decay / n) * columns + forces * x[:, None] / n
        across = _folded(jnp.concatenate([columns[count:], forces[None] * remainder / n]))
        columns = jnp.concatenate([columns[:count], across])
        if spike is not None:
            columns /= jnp.sqrt(total(columns**2))
        return self._replace(students=jnp.moveaxis(columns, 0, 1)), v


def _folded(columns: Array) -> Array:
    """K vectors in K dimensions, with the overlaps that they have in K + 1. It is Gram-Schmidt."""
    folded = []
    for done in range(columns.shape[1]):
        first = columns[:, :1]
        direction = first / or_one(jnp.sqrt(total(first**2)))
        along = total(direction * columns)
        folded.append(jnp.pad(along, ((done, 0), (0, 0))))
        columns = (columns - direction * along)[:, 1:]
    return jnp.stack(folded)


def draws(
    rngs: list[np.random.Generator], steps: int, n: int, units: int, trials: int
) -> np.ndarray:
    """For each example its coordinates, and then the length of its remainder."""
    inside = rngs[0].standard_normal((steps, units, trials))
    outside = np.sqrt(2 * rngs[1].standard_gamma((n - units) / 2, (steps, 1, trials)))
    return np.concatenate([inside, outside], axis=1)


def fresh_inputs(rng: np.random.Generator, units: int) -> np.ndarray:
    return rng.standard_normal((units, _TEST_INPUTS))
