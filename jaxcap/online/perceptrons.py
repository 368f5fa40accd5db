"""The models of one unit: the sign perceptron, and Oja's rule."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtr, ndtri
from jax.scipy.stats import norm

from jaxcap.compiling.snapshots import Snapshot
from jaxcap.core.checks import choice, non_negative, number_that
from jaxcap.core.norms import or_one, power_of_two
from jaxcap.core.precision import epsilon
from jaxcap.core.types import Scalar, is_traced, pytree, static
from jaxcap.numerics.linalg import gauss_legendre
from jaxcap.online.model import Example, Model, Overlaps, Rates, of_one_number

_RULES = dict.fromkeys(["hebb", "perceptron", "adatron", "optimal"])
_REACH = 9.0  # of a Gaussian, in deviations
_flips = number_that(lambda p: (p >= 0) & (p < 0.5), "a probability below ½")


def perceptron(rule: str | Callable[..., Scalar] = "hebb", noise: Scalar = 0.0) -> Model:
    """A student that learns the sign of a teacher's field, with F = rate · y · f(u).

    Here y is the label, and u = y h/√Q is the example's stability. The error is arccos(ρ)/π, for
    ρ = R/√Q.

    Args:
        rule: f is 1 for "hebb", 1 if u < 0 for "perceptron", and √Q max(−u, 0) for "adatron".
            "optimal" is Kinouchi and Caticha's, which is best at a rate of 1, and takes ρ from the
            equations. Or give your own JAX function f(u), which may also have a parameter `Q`.
        noise: the probability that a label is flipped.

    Returns:
        A model for `predict` and `simulate`.

    >>> model = jaxcap.online.perceptron("adatron")
    >>> round(1e4 * float(jaxcap.online.predict(model, [1e4]).error[0]), 2)  # 1.5/α
    1.5

    References:
        Kinouchi and Caticha, J. Phys. A 25, 6243 (1992). Biehl and Riegler, Europhys. Lett. 28,
        525 (1994).
    """
    if not callable(rule):
        choice("rule", rule, _RULES)
    return Perceptron(_flips("noise", noise), rule)


class _Variables(NamedTuple):
    """Both keep their precision while the error falls and the length changes by many decades."""

    rapidity: Array  # artanh ρ
    log_square: Array  # ln Q


@pytree
class Perceptron(Model):
    noise: Scalar
    rule: Any = static()
    own: Snapshot | None = None

    def _settings(self) -> dict[str, Any]:
        return {"name": "perceptron", "rule": self.rule, "noise": self.noise}

    def _traced(self, dtype: Any) -> Model:
        if not callable(self.rule):
            return self
        keywords = {"Q"} & set(inspect.signature(self.rule).parameters)
        return Perceptron(self.noise, "own", of_one_number("rule", self.rule, dtype, *keywords))

    def _check(self, start: Overlaps) -> None:
        if not is_traced(start.Q, start.T) and not start.Q * start.T > 0:
            raise ValueError(
                "a perceptron's error depends on an angle, so Q and T must be positive"
            )
        if self._needs_overlap() and not is_traced(start.R) and not start.R > 0:
            raise ValueError("the optimal rule divides by the overlap, so R must start above zero")

    def _is_scale_free(self) -> bool:
        return self.rule in ("adatron", "optimal")

    def _needs_overlap(self) -> bool:
        return self.rule == "optimal"

    def _usual_start(self) -> Overlaps:
        return Overlaps(1.0, 1e-3 if self._needs_overlap() else 0.0)

    def _modulation(self, u: Array, square: Array, rho: Any, sine: Any) -> Array:
        """f/√Q, which is how far an example turns the student."""
        if self.rule == "adatron":
            return jnp.maximum(-u, 0)
        if self.rule == "optimal":
            x = jnp.maximum(rho * u / sine, -12)
            return sine / rho * (1 - 2 * self.noise) * norm.pdf(x) / self._agreeing(x)
        if (own := self.own) is not None:
            f = jnp.vectorize(lambda u, square: own(u, Q=square))(u, square)
        else:
            f = jnp.ones_like(u) if self.rule == "hebb" else u < 0
        return f / jnp.sqrt(square)

    def _agreeing(self, x: Array) -> Array:
        """The probability that the label has the sign of a student's field of this size."""
        return self.noise + (1 - 2 * self.noise) * ndtr(x)

    def _variables(self, start: Overlaps) -> _Variables:
        rho = (start.R / jnp.sqrt(start.Q * start.T))[0, 0]
        return _Variables(jnp.arctanh(rho * (1 - epsilon(rho))), jnp.log(start.Q[0, 0]))

    def _drift(self, variables: _Variables, start: Overlaps, rates: Rates) -> _Variables:
        rho, sine = jnp.tanh(variables.rapidity), 1 / jnp.cosh(variables.rapidity)
        u, widths = _quadrature(sine, panels=4 if self.own is None else 64)
        x, weights = rho * u / sine, 2 * norm.pdf(u) * widths
        f = rates.rate * self._modulation(u, jnp.exp(variables.log_square), rho, sine)
        toward_teacher = (1 - 2 * self.noise) * (weights * norm.pdf(x)) @ f
        along_student, diffusion = (weights * self._agreeing(x)) @ jnp.stack([f * u, f**2], axis=1)
        return _Variables(
            toward_teacher / sine - rho * diffusion / (2 * sine**2),
            2 * along_student + diffusion - 2 * rates.weight_decay,
        )

    def _observed(self, variables: _Variables, start: Overlaps) -> tuple[Array, Overlaps]:
        square = jnp.exp(variables.log_square).reshape(1, 1)
        overlap = jnp.tanh(variables.rapidity) * jnp.sqrt(square * start.T)
        return 2 / jnp.pi * jnp.arctan(jnp.exp(-variables.rapidity)), start._replace(
            Q=square, R=overlap
        )

    def _learn(self, example: Example) -> tuple[Array, Array]:
        is_flipped = example.noise < ndtri(jnp.asarray(self.noise, example.noise.dtype))
        y = jnp.where((example.teachers > 0) != is_flipped, 1, -1)
        length = jnp.sqrt(example.squares)
        rho = sine = None
        if self._needs_overlap():
            rho, sine = jnp.tanh(example.rapidity), 1 / jnp.cosh(example.rapidity)
        turn = self._modulation(y * example.students / or_one(length), example.squares, rho, sine)
        return y * turn * length, jnp.zeros_like(example.v)

    def _sampled_error(self, students: Array, teachers: Array, state: Overlaps) -> Array:
        return jnp.mean((students > 0) != (teachers > 0), dtype=students.dtype)


def _quadrature(sine: Array, panels: int) -> tuple[Array, Array]:
    """Nodes in u and their weights. They part at 0, where the density changes within `sine`."""
    nodes, weights = gauss_legendre(8, panels)
    # Nodes that seldom move keep the equations smooth, even if the modulation has a jump.
    scale = power_of_two(jax.lax.stop_gradient(jnp.minimum(2 * sine, 0.5)))
    edges = jnp.array([0, 3 * scale, _REACH * scale, _REACH])
    u = (edges[:-1, None] + jnp.diff(edges)[:, None] * nodes.astype(sine.dtype)).ravel()
    widths = (jnp.diff(edges)[:, None] * weights.astype(sine.dtype)).ravel()
    return jnp.concatenate([-u, u]), jnp.tile(widths, 2)


def oja(spike: Scalar = 2.0) -> Model:
    """Oja's rule, F = rate · h, with the student rescaled to Q = 1 after each example.

    The inputs have the covariance 1 + `spike` BBᵀ/N, and the error is 1 − R². The student finds B
    only if the rate is below twice the spike. This is the online form of `networks.sanger`.

    Args:
        spike: the inputs' extra variance along B.

    Returns:
        A model for `predict` and `simulate`.

    >>> found = jaxcap.online.predict(jaxcap.online.oja(spike=1), [100], rate=0.5)
    >>> found.error.round(4)
    array([0.4])

    References:
        Oja, J. Math. Biol. 15, 267 (1982). Biehl and Schlösser, J. Phys. A 31, L97 (1998).
    """
    return Oja(non_negative("spike", spike))


@pytree
class Oja(Model):
    spike: Scalar

    def _settings(self) -> dict[str, Any]:
        return {"name": "oja", "spike": self.spike}

    def _check(self, start: Overlaps) -> None:
        if not is_traced(start.Q, start.T) and abs(start.Q - 1) + abs(start.T - 1) > 1e-6:
            raise ValueError("Oja's rule keeps Q = 1, and its teacher has T = 1")

    def _usual_start(self) -> Overlaps:
        return Overlaps(1.0, 1000**-0.5)

    def _trap(self, start: Overlaps) -> str | None:
        return None if start.R else "R is zero, and the student cannot tell B from −B"

    def _spike(self) -> Scalar:
        return self.spike

    def _variables(self, start: Overlaps) -> Array:
        return start.R[0, 0]

    def _drift(self, rho: Array, start: Overlaps, rates: Rates) -> Array:
        rate = rates.rate
        return rate * rho * (self.spike - rate / 2 - self.spike * (1 + rate / 2) * rho**2)

    def _observed(self, rho: Array, start: Overlaps) -> tuple[Array, Overlaps]:
        return 1 - rho**2, start._replace(R=rho.reshape(1, 1))

    def _learn(self, example: Example) -> tuple[Array, Array]:
        return example.students, jnp.zeros_like(example.v)
