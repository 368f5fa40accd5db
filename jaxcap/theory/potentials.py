"""The replica-symmetric theory of any convex potential on the sphere, in JAX.

A pattern whose field would be t without it in the training set ends with the stability prox(t),
which minimises V(γ) + (γ − t)²/2x. With δ = prox(t) − t, and R = cos θ the overlap with the
teacher, x and θ solve α E δ(t)² = sin²θ and R = α √(2/π) E δ(z sin θ), where z is standard normal
and t has the density 2 φ(t) Φ(t cot θ). Random labels have θ = π/2 and only the first equation.
"""

import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtr
from jax.scipy.stats import norm

from jaxcap.core.checks import is_traced
from jaxcap.core.implicit import at_root
from jaxcap.core.linalg import full_precision, or_one
from jaxcap.core.potential import Potential, as_potential, narrowest
from jaxcap.core.precision import computing_in, float_dtype
from jaxcap.theory._tools import has_teacher, loads

# A trapezoid rule on t = sinh(u)/20, dense near 0, where a good student's fields change.
_U = np.linspace(-5.9, 5.9, 1201)
_FIELDS, _SPACING = np.sinh(_U) / 20, np.cosh(_U) / 20 * (_U[1] - _U[0])
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(96)
_LONGEST_SHIFT = 200.0


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """What the minimiser of a potential does at large N. Every array has the shape of `alpha`."""

    alpha: Any
    training_error: Any
    overlap: Any
    generalization_error: Any
    mean_stability: Any
    std_stability: Any
    mean_potential: Any
    convexity_index: Any
    replicon_index: Any
    is_exact: Any
    log_step: Any  # ln x
    potential: Potential

    def cdf(self, gamma: Any) -> Any:
        """The share of stabilities up to `gamma`, with shape alpha.shape + gamma.shape."""
        return self._at(gamma, _cdf)

    def density(self, gamma: Any) -> Any:
        """The density of the stabilities. A kink in V adds a point mass, which only `cdf` shows."""
        return self._at(gamma, _density)

    def _at(self, gamma: Any, function: Callable[..., Array]) -> Any:
        def evaluate() -> Array:
            at = jnp.asarray(gamma, float)
            outer = (..., *[None] * at.ndim)
            angle = jnp.pi * jnp.asarray(self.generalization_error)
            return function(self.potential, jnp.asarray(self.log_step)[outer], angle[outer], at)

        return _widest(evaluate, self.potential, self.log_step, gamma)

    def __repr__(self) -> str:
        shown = ("alpha", "training_error", "generalization_error", "mean_stability", "is_exact")
        lines = (f"  {name}: {getattr(self, name)}" for name in shown)
        return "\n".join([f"Prediction for {self.potential}", *lines])


def predict(potential: Any, alpha: Any, task: str = "random") -> Prediction:
    """Solve the replica equations for `rules.minimize` with a convex `potential`.

    The result has `training_error`, `overlap`, `generalization_error`, `mean_stability`,
    `std_stability` and `mean_potential`, and the stabilities' `cdf(gamma)` and `density(gamma)`.
    It is asymptotic where `is_exact`: V is convex and `convexity_index` is below 1. Where
    `replicon_index` exceeds 1 the solution is unstable. Where there is no solution, as when V is
    flat on a whole region of weights, values are NaN. Each of these cases warns, unless traced.

    It is differentiable in `alpha` and in the potential's parameters. Outside a JAX transformation
    it computes in float64 and returns NumPy values.

    >>> theory = jaxcap.theory.predict(jaxcap.objectives.exponential(5.0), 3.0, task="teacher")
    >>> print(f"{theory.generalization_error:.4f}")
    0.1299
    """
    potential, teacher = as_potential("potential", potential), has_teacher(task)
    alpha = alpha if is_traced(alpha) else loads(alpha)
    result, is_convex = _widest(
        lambda: _predict(potential, jnp.asarray(alpha, float), teacher), potential, alpha
    )
    if not is_traced(*result.values()):
        _warn(alpha, result, is_convex)
    return Prediction(alpha, **result, potential=potential)


def _widest(compute: Callable[[], Any], potential: Potential, *arguments: Any) -> Any:
    """Scoped float64 cannot be entered from inside a transformation."""
    if is_traced(potential.raw(jnp.zeros(())), *arguments):
        return compute()
    with computing_in(float_dtype(None)):
        return jax.tree.map(lambda array: np.asarray(array)[()], compute())


def _warn(alpha: np.ndarray, result: dict[str, Any], is_convex: Any) -> None:
    problems = {
        "the potential is not convex, so the theory does not apply": ~is_convex,
        "the equations have no solution, as when the potential is flat on a whole region of "
        "weights": np.isnan(result["log_step"]),
        "the convexity index is at least 1, so the result is only replica-symmetric": (
            result["convexity_index"] >= 1
        ),
        "the replicon index exceeds 1, so that solution is unstable": result["replicon_index"] > 1,
    }
    found = [
        f"for alpha from {alpha[where].min():g} to {alpha[where].max():g}, {problem}"
        for problem, where in problems.items()
        if where.any()
    ]
    if found:
        warnings.warn("; ".join(found), RuntimeWarning, stacklevel=3)


@functools.partial(jax.jit, static_argnames="teacher")
@full_precision
def _predict(potential: Potential, alpha: Array, teacher: bool) -> Any:
    return jax.tree.map(
        lambda values: values.reshape(alpha.shape),
        jax.vmap(lambda alpha: _one_load(potential, alpha, teacher))(alpha.ravel()),
    )


def _one_load(potential: Potential, alpha: Array, teacher: bool) -> tuple[dict[str, Array], Array]:
    t, frozen = _FIELDS.astype(alpha.dtype), potential.frozen(alpha.dtype)

    def angle_excess(alpha: Array, shift: Array, angle: Array) -> Array:
        if not teacher:
            return angle - jnp.pi / 2
        weights = norm.pdf(t, scale=jnp.sin(angle)) * _SPACING.astype(t.dtype)
        return alpha * (2 / np.pi) ** 0.5 * (weights @ shift) - jnp.cos(angle)

    def cost_excess(alpha: Array, shift: Array, angle: Array) -> Array:
        return alpha * (_field_weights(angle) @ shift**2) / jnp.sin(angle) ** 2 - 1

    def excess_at(log_step: Array) -> tuple[Array, Array]:
        fixed, shift = lax.stop_gradient(alpha), _prox(frozen, log_step, t) - t
        angle = _bisect(lambda a: angle_excess(fixed, shift, a), 1e-3 + 0 * fixed, 3.0, 48)
        return cost_excess(fixed, shift, angle), angle

    reach = 0.9 * float(np.log(jnp.finfo(t.dtype).max))
    log_step = _bisect(lambda step: excess_at(step)[0], jnp.full_like(alpha, -reach), reach, 48)
    miss, angle = excess_at(log_step)
    has_root = jnp.abs(miss) < 10 * narrowest(t)
    settled = _prox(frozen, log_step, t)

    def equations(unknowns: Array) -> Array:
        shift = _polish(potential, unknowns[0], t, settled) - t
        return jnp.stack([f(alpha, shift, unknowns[1]) for f in (cost_excess, angle_excess)])

    log_step, angle = at_root(equations, jnp.stack([log_step, angle]))
    gamma, weights = _polish(potential, log_step, t, settled), _field_weights(angle)
    _, stiffness = _forces(potential, log_step, gamma)
    give, mean = 1 - 1 / (1 + stiffness), weights @ gamma
    values = jnp.exp(potential.raw(gamma)) if potential.is_log else potential.raw(gamma)
    result = {
        "training_error": _cdf(potential, log_step, angle, jnp.zeros_like(alpha)),
        "overlap": teacher * jnp.cos(angle),
        "generalization_error": angle / jnp.pi if teacher else jnp.full_like(angle, 0.5),
        "mean_stability": mean,
        "std_stability": jnp.sqrt(weights @ (gamma - mean) ** 2),
        "mean_potential": weights @ values,
        "convexity_index": alpha * (weights @ give),
        "replicon_index": alpha * (weights @ give**2),
        "log_step": log_step,
    }
    result = {name: jnp.where(has_root, value, jnp.nan) for name, value in result.items()}
    _, slopes, curvatures = frozen.derivatives(t, _FIELDS[-1] - _FIELDS[-2])
    is_convex = ~jnp.any(curvatures < -narrowest(t) * jnp.abs(slopes))
    return result | {"is_exact": is_convex & (result["convexity_index"] < 1)}, is_convex


def _bisect(rising: Callable[[Array], Array], low: Array, high: Any, steps: int) -> Array:
    def halve(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        is_above = rising(middle) > 0
        return jnp.where(is_above, ends[0], middle), jnp.where(is_above, middle, ends[1])

    low = lax.stop_gradient(low)
    low, high = lax.fori_loop(0, steps, halve, (low, high + jnp.zeros_like(low)))
    return (low + high) / 2


def _forces(potential: Potential, log_step: Array, gamma: Array) -> tuple[Array, Array]:
    """x V′ and x V″."""
    logs, slopes, curvatures = potential.derivatives(gamma, narrowest(gamma))
    scale = jnp.exp(jnp.minimum(log_step + logs, 0.95 * np.log(jnp.finfo(gamma.dtype).max).item()))
    return scale * slopes, scale * curvatures


def _prox(potential: Potential, log_step: Array, t: Any) -> Array:
    def imbalance(gamma: Array) -> Array:
        return gamma - t + _forces(potential, log_step, gamma)[0]

    return _bisect(imbalance, jnp.asarray(t - _LONGEST_SHIFT), t + _LONGEST_SHIFT, 52)


def _polish(potential: Potential, log_step: Array, t: Any, gamma: Array) -> Array:
    """Newton steps from the root, which hardly move it and carry its first two derivatives."""
    for _ in range(2):
        force, stiffness = _forces(potential, log_step, gamma)
        gamma -= (gamma - t + force) / or_one(1 + stiffness)
    return gamma


def _field_density(t: Any, angle: Array) -> Array:
    return 2 * norm.pdf(t) * ndtr(t * jnp.cos(angle) / jnp.sin(angle))


def _field_weights(angle: Array) -> Array:
    return _field_density(_FIELDS.astype(angle.dtype), angle) * _SPACING.astype(angle.dtype)


def _cdf(potential: Potential, log_step: Array, angle: Array, gamma: Array) -> Array:
    """That of the field t which ends at γ, by Craig's integral, which is accurate in the tail."""
    # A point mass at γ itself lies within the smoothing, and belongs to the share.
    force = _forces(potential, log_step, gamma + (not potential.is_log) * narrowest(gamma))[0]
    t = jnp.clip(gamma + force, -40, 40)
    sines = jnp.sin(angle[..., None] * ((_NODES + 1) / 2).astype(t.dtype))
    tail = jnp.exp(-((t[..., None] / sines) ** 2) / 2) @ _WEIGHTS.astype(t.dtype)
    return tail * angle / (2 * jnp.pi) + jnp.where(t > 0, 2 * ndtr(t) - 1, 0)


def _density(potential: Potential, log_step: Array, angle: Array, gamma: Array) -> Array:
    force, stiffness = _forces(potential, log_step, gamma)
    t = gamma + force
    return jnp.where(
        jnp.abs(t) < 40, _field_density(jnp.clip(t, -40, 40), angle) * (1 + stiffness), 0
    )
