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
from jaxcap.core.norms import or_one
from jaxcap.core.types import Scalar, is_traced, pytree, static
from jaxcap.numerics.linalg import gauss_legendre
from jaxcap.online.model import (
    Example,
    Model,
    Overlaps,
    Rates,
    covariance,
    random_coordinates,
    total,
)

# Activations g, and their averages over Gaussian fields z of covariance C.
#
# The averages are I₂ = E[g₁g₂], J₂ = E[g′₁g′₂], I₃ = E[g′₁z₂g₃] and I₄ = E[g′₁g′₂g₃g₄].


class Pairs(NamedTuple):
    """The averages over each two fields. I₃(i, m, l) is J₂ᵢₗ Cₘₗ + `bend`ᵢₗ Cᵢₘ."""

    i2: Array
    j2: Array
    bend: Array


class Activation(NamedTuple):
    g: Callable[[Array], Array]
    pairs: Callable[[Array], Pairs]
    i4: Callable[[Array, Array], Array]  # of four fields, and whether the first two are the same


def _linear_pairs(c: Array) -> Pairs:
    return Pairs(c, jnp.ones_like(c), jnp.zeros_like(c))


def _erf_pairs(c: Array) -> Pairs:
    sizes = 1 + jnp.diagonal(c)
    products = jnp.outer(sizes, sizes)
    j2 = 2 / jnp.pi / jnp.sqrt(products - c**2)
    return Pairs(2 / jnp.pi * jnp.arcsin(c / jnp.sqrt(products)), j2, -j2 * c / sizes[:, None])


def _erf_i4(c: Array, is_same: Array) -> Array:
    """Each g′ is a Gaussian, and acts on the other fields like a noisy observation of its own."""
    once = c - jnp.outer(c[0], c[0]) / (1 + c[0, 0])
    twice = once - jnp.outer(once[1], once[1]) / (1 + once[1, 1])
    return _erf_pairs(c[:2, :2]).j2[0, 1] * _erf_pairs(twice[2:, 2:]).i2[0, 1]


def _root(square: Array) -> Array:
    """Zero, with a zero gradient, where rounding has left nothing positive."""
    return jnp.where(square > 0, jnp.sqrt(jnp.where(square > 0, square, 1)), 0)


def _relu_pairs(c: Array) -> Pairs:
    sizes = jnp.diagonal(c)
    area = _root(jnp.where(jnp.eye(len(c), dtype=bool), 0, jnp.outer(sizes, sizes) - c**2))
    j2 = 0.5 - jnp.arctan2(area, c) / (2 * jnp.pi)
    return Pairs(c * j2 + area / (2 * jnp.pi), j2, area / (2 * jnp.pi * or_one(sizes)[:, None]))


_TWOS = np.array(
    [(*two, *sorted({0, 1, 2, 3} - set(two))) for two in itertools.combinations(range(4), 2)]
).T


def _on_edges(r: Array) -> Array:
    """For each two of four fields, the density that both are zero while the others are positive."""
    j, k, m, n = _TWOS

    def given_j(a: np.ndarray, b: np.ndarray) -> Array:
        return r[a, b] - r[a, j] * r[b, j]

    def given_both(a: np.ndarray, b: np.ndarray) -> Array:
        return given_j(a, b) - given_j(a, k) * given_j(b, k) / given_j(k, k)

    across = given_both(m, n)
    angle = jnp.arctan2(_root(given_both(m, m) * given_both(n, n) - across**2), -across)
    return angle / (4 * jnp.pi**2 * jnp.sqrt(given_j(k, k)))


def _relu_i4(c: Array, is_same: Array) -> Array:
    """From the probability that all four fields are positive, which takes one quadrature."""
    sizes, identity = jnp.sqrt(jnp.diagonal(c)), jnp.eye(4, dtype=c.dtype)
    # A repeated step function is replaced by an independent one, which halves the average.
    is_linked = jnp.where(is_same, jnp.array([1, 0, 1, 1], c.dtype), 1)
    # Fields repeat, so the correlations are kept a little short of one.
    most = 1 - (1e-9 if c.dtype == np.float64 else 3e-5)
    links = (
        jnp.clip(c / jnp.outer(sizes, sizes), -1, 1)
        * jnp.outer(is_linked, is_linked)
        * (1 - identity)
        * most
    )
    nodes, weights = gauss_legendre(24)
    u, r, (j, k, _, _) = nodes.astype(c.dtype), identity + links, _TWOS
    growth = jax.vmap(lambda t: links[j, k] @ _on_edges(identity + t * links))(1 - u**4)
    all_positive = 1 / 16 + (4 * u**3 * weights.astype(c.dtype)) @ growth
    edges = r[2, j] * (r[3, k] - r[3, j] * r[j, k]) + r[2, k] * (r[3, j] - r[3, k] * r[j, k])
    return (1 + is_same) * sizes[2] * sizes[3] * (r[2, 3] * all_positive + edges @ _on_edges(r))


ACTIVATIONS = {
    "erf": Activation(lambda z: jax.lax.erf(z / 2**0.5), _erf_pairs, _erf_i4),
    "relu": Activation(jax.nn.relu, _relu_pairs, _relu_i4),
    "linear": Activation(lambda z: z, _linear_pairs, lambda c, _: c[2, 3]),
}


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
