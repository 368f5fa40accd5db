"""Two-layer networks, which learn a two-layer teacher by stochastic gradient descent."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap.compiling.snapshots import Snapshot, check_elementwise, with_derivatives
from jaxcap.core.checks import choice, non_negative, whole_number
from jaxcap.core.types import Scalar, is_traced, pytree, static
from jaxcap.online.activations import ACTIVATIONS
from jaxcap.online.model import Example, Model, Rates, total
from jaxcap.online.overlaps import Overlaps, covariance, random_coordinates

_MOST_UNITS = 64
_RUNAWAY = 1e6  # an error so many times the square of the teacher's output has diverged


def committee(
    students: int = 2,
    teachers: int = 2,
    activation: str | Callable[[Array], Array] = "erf",
    noise: Scalar = 0.0,
) -> Model:
    """The student Σ vᵢ g(hᵢ) learns the teacher Σ aₙ g(bₙ), with Fᵢ = rate · vᵢ g′(hᵢ) Δ.

    Δ is the label less the student's output, and the error is half the mean square of Δ without
    the noise. With v and a left at one, this is the soft committee machine. An `output_rate` trains
    the second layer, by vᵢ ← vᵢ + `output_rate` g(hᵢ) Δ/N.

    Args:
        students, teachers: the numbers of hidden units, K and M, each up to 64.
        activation: "erf" for g = erf(z/√2), "relu" or "linear". An elementwise JAX function of your
            own can be simulated, but has no equations.
        noise: the standard deviation of the noise on the labels.

    Returns:
        A model for `predict` and `simulate`.

    >>> jaxcap.online.predict(jaxcap.online.committee(), [20, 40]).error.round(3)  # the plateau
    array([0.025, 0.022])

    References:
        Saad and Solla, Phys. Rev. E 52, 4225 (1995). Goldt, Advani, Saxe, Krzakala and Zdeborová,
        NeurIPS (2019).
    """
    if not callable(activation):
        choice("activation", activation, ACTIVATIONS)
    sizes = {"students": students, "teachers": teachers}
    students, teachers = (
        whole_number(name, size, most=_MOST_UNITS) for name, size in sizes.items()
    )
    return Committee(non_negative("noise", noise), activation, students, teachers)


class _Variables(NamedTuple):
    Q: Array
    R: Array
    v: Array


@pytree
class Committee(Model):
    noise: Scalar
    activation: Any = static()
    students: int = static(1)
    teachers: int = static(1)
    own: Snapshot | None = None

    def _settings(self) -> dict[str, Any]:
        names = "students", "teachers", "activation", "noise"
        return {"name": "committee", **{name: getattr(self, name) for name in names}}

    def _traced(self, dtype: Any) -> Model:
        if not callable(self.activation):
            return self
        activation = check_elementwise("activation", self.activation, ())
        own = with_derivatives(activation, jax.ShapeDtypeStruct((), dtype))
        return dataclasses.replace(self, activation="own", own=own)

    def _has_equations(self) -> bool:
        return isinstance(self.activation, str) and self.own is None

    def _check(self, start: Overlaps) -> None:
        if (
            self.activation == "relu"
            and not is_traced(*start[:3])
            and not np.diagonal(covariance(start)).all()
        ):
            raise ValueError(
                "a ReLU unit of length zero has no gradient; Q and T need positive diagonals"
            )

    def _usual_start(self) -> Overlaps:
        rows = random_coordinates(np.random.default_rng(0), 1000, self.students, self.teachers)
        return Overlaps(rows @ rows.T, rows[:, : self.teachers])

    def _can_amplify_rounding(self) -> bool:
        return self.activation != "linear" and min(self.students, self.teachers) > 1

    def _trap(self, start: Overlaps) -> str | None:
        """The equations keep every symmetry of their start, and specialising must break one."""
        students, whole, outputs = self.students, covariance(start), np.append(start.v, start.a)
        if not self._can_amplify_rounding():
            return None

        def are_alike(one: int, two: int) -> bool:
            order = np.arange(len(whole))
            order[[one, two]] = two, one
            is_same = np.allclose(whole[order][:, order], whole, rtol=0, atol=1e-14)
            return is_same and outputs[one] == outputs[two]

        for one, two in itertools.combinations(range(self.teachers), 2):
            if are_alike(students + one, students + two):
                return f"every student has the same overlap with teachers {one} and {two}"
        distinct = sum(not any(are_alike(i, k) for k in range(i)) for i in range(students))
        if distinct < min(students, self.teachers):
            return "students with the same overlaps stay alike, so they cannot specialise"
        return None

    def _tolerance(self, dtype: Any) -> float:
        # ReLU's I₄ comes from a quadrature, and is good to about 1e-6.
        rough = 1e-8 if dtype == np.float64 else 2e-5
        return rough if self.activation == "relu" else super()._tolerance(dtype)

    def _variables(self, start: Overlaps) -> _Variables:
        return _Variables(start.Q, start.R, start.v)

    def _drift(self, variables: _Variables, start: Overlaps, rates: Rates) -> _Variables:
        (q, r, v), k, activation = variables, self.students, ACTIVATIONS[self.activation]
        c, outputs = covariance(start._replace(Q=q, R=r)), jnp.append(-v, start.a)
        pairs, steps = activation.pairs(c), rates.rate * v
        # E[Fᵢ zₘ], for every field m.
        pulls = steps[:, None] * (
            (pairs.j2[:k] * outputs) @ c + (pairs.bend[:k] @ outputs)[:, None] * c[:k]
        )
        kicks = jnp.outer(steps, steps) * (
            self._square_kicks(c, outputs) + self.noise**2 * pairs.j2[:k, :k]
        )
        return _Variables(
            pulls[:, :k] + pulls[:, :k].T + kicks - 2 * rates.weight_decay * q,
            pulls[:, k:] - rates.weight_decay * r,
            rates.output_rate * pairs.i2[:k] @ outputs,
        )

    def _square_kicks(self, c: Array, outputs: Array) -> Array:
        """E[g′ᵢ g′ₖ Δ²] without the noise. By symmetry, half of each set of pairs is enough."""
        (i, k), (j, m) = np.triu_indices(self.students), np.triu_indices(len(c))
        fields = np.stack(np.broadcast_arrays(i[:, None], k[:, None], j, m), axis=-1)
        i4 = jax.vmap(jax.vmap(ACTIVATIONS[self.activation].i4, (0, None)))
        averages = i4(c[fields[..., None], fields[..., None, :]], i == k)
        sums = averages @ (outputs[j] * outputs[m] * np.where(j == m, 1, 2))
        places = np.zeros((self.students, self.students), int)
        places[i, k] = places[k, i] = np.arange(len(i))
        return sums[places]

    def _observed(self, variables: _Variables, start: Overlaps) -> tuple[Array, Overlaps]:
        state = start._replace(**variables._asdict())
        outputs = jnp.append(-state.v, state.a)
        i2 = ACTIVATIONS[self.activation].pairs(covariance(state)).i2
        return jnp.maximum(outputs @ i2 @ outputs / 2, 0), state

    def _g(self, fields: Array) -> Array:
        return (
            jnp.vectorize(self.own)(fields) if self.own else ACTIVATIONS[self.activation].g(fields)
        )

    def _learn(self, example: Example) -> tuple[Array, Array]:
        hidden, slopes = jax.jvp(self._g, (example.students,), (jnp.ones_like(example.students),))
        label = total(example.a * self._g(example.teachers)) + self.noise * example.noise
        miss = label - total(example.v * hidden)
        return example.v * slopes * miss, hidden * miss

    def _sampled_error(self, students: Array, teachers: Array, state: Overlaps) -> Array:
        return jnp.mean((state.a @ self._g(teachers) - state.v @ self._g(students)) ** 2) / 2

    def _has_diverged(self, error: Array, state: Overlaps) -> Array:
        size = jnp.abs(state.a) @ jnp.sqrt(jnp.diagonal(state.T))
        return ~(error < _RUNAWAY * jnp.maximum(size**2, 1)) | super()._has_diverged(error, state)
