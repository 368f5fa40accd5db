"""The errors and stabilities that follow from a solution of the replica equations."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtr

from jaxcap.core.precision import epsilon
from jaxcap.numerics.iterate import scan_first
from jaxcap.numerics.quadrature import gauss_legendre
from jaxcap.objectives.potential import Potential
from jaxcap.theory import replica
from jaxcap.theory._tools import Values
from jaxcap.theory.model import LabelModel, TaskModel
from jaxcap.theory.proximal import forces, kink_width, moving_shifts
from jaxcap.theory.replica import Problem, Unknowns

_NODES, _WEIGHTS = gauss_legendre(96)


def at_loads(
    potential: Potential, model: TaskModel, alpha: Array, penalty: Array | None, count: Array | None
) -> tuple[dict[str, Values], Array]:
    """A `Prediction`'s arrays for a vector of loads and penalties, and whether V is convex.

    With a `count` it solves only so many, one by one, and has no derivative.
    """
    is_convex = potential.is_convex(alpha.dtype)

    def at_load(place: Array) -> dict[str, Values]:
        problem = Problem(
            potential, model, alpha[place], None if penalty is None else penalty[place]
        )
        return _one_load(problem, is_convex, with_derivatives=count is None)

    places = jnp.arange(len(alpha))
    if count is None:
        return jax.vmap(at_load)(places), is_convex
    return scan_first(lambda _, place: (None, at_load(place)), None, places, count), is_convex


def distribution(
    potential: Potential,
    labels: LabelModel,
    unknowns: Unknowns,
    weight_norm: Array,
    stabilities: Array,
    cumulative: bool,
) -> Array:
    """The cdf or the density of y w·x/|w|, with the loads' axes before the stabilities'."""
    outer = (..., *[None] * stabilities.ndim)
    unknowns, length = Unknowns(*(part[outer] for part in unknowns)), weight_norm[outer]
    gamma = length * stabilities.clip(-1e9, 1e9)
    if cumulative:
        return _cdf(potential, labels, unknowns, gamma)
    return length * _density(potential, labels, unknowns, gamma)


def _one_load(problem: Problem, is_convex: Array, with_derivatives: bool) -> dict[str, Values]:
    potential, labels, alpha = problem.potential, problem.model.labels, problem.alpha
    unknowns, mesh, is_solved = replica.solve(lax.stop_gradient(problem))
    if with_derivatives:
        unknowns = replica.differentiable(problem, unknowns, mesh)
        mesh = mesh._replace(shifts=moving_shifts(potential, unknowns.log_step, mesh))
    _, index, length = replica.balance(problem, unknowns, mesh)

    log_step, log_spread, alignment = unknowns
    spread, gamma = jnp.exp(log_spread), mesh.fields + mesh.shifts
    weights = (
        replica.field_density(labels, alignment, mesh.fields / spread) * mesh.spacings / spread
    )
    give = 1 - replica.yielding(forces(potential, log_step, gamma, kink_width(gamma))[1])
    mean, overlap = weights @ gamma, jnp.tanh(alignment)
    losses = jnp.exp(potential.raw(gamma)) if potential.is_log else potential.raw(gamma)
    angle = jnp.arctan2(1, jnp.sinh(alignment))
    values = {
        "training_error": _cdf(potential, labels, unknowns, jnp.zeros_like(alpha)),
        "overlap": overlap,
        "generalization_error": jnp.where(
            labels.separation != 0, ndtr(-labels.separation * overlap), angle / jnp.pi
        ),
        "mean_stability": mean / length,
        "std_stability": jnp.sqrt(weights @ (gamma - mean) ** 2) / length,
        "mean_potential": weights @ jnp.where(weights > 0, losses, 0),
        "convexity_index": index,
        # Unlike give², give (1 − give) is zero on both sides of the hinge's kink.
        "replicon_index": index - alpha * (weights @ (give * (1 - give))),
        "log_step": log_step,
        "weight_norm": length,
        "_unknowns": unknowns,
    }
    is_sphere = problem.penalty is None
    is_solved &= is_convex | is_sphere
    values = jax.tree.map(lambda value: jnp.where(is_solved, value, jnp.nan), values)
    return values | {"is_exact": is_solved & is_convex & ((index < 1) | (not is_sphere))}


def _left_out(potential: Potential, unknowns: Unknowns, gamma: Array) -> tuple[Array, Array]:
    """The t that training moves to γ, and dt/dγ."""
    force, stiffness = forces(potential, unknowns.log_step, gamma)
    # A slope that overflows lies far out, on γ's side.
    field = jnp.where(jnp.isnan(force), jnp.where(gamma > 0, jnp.inf, -jnp.inf), gamma + force)
    spread = jnp.exp(unknowns.log_spread)
    return jnp.clip(field, -40 * spread, 40 * spread) / spread, (1 + stiffness) / spread


def _cdf(potential: Potential, labels: LabelModel, unknowns: Unknowns, gamma: Array) -> Array:
    """That of the t which ends at γ, by Craig's integral, which is accurate in the tail."""
    # A point mass at γ itself counts towards the fraction.
    t, _ = _left_out(potential, unknowns, gamma + 4 * epsilon(gamma) * (1 + jnp.abs(gamma)))
    cosines, sines = replica.term_angles(labels, unknowns.alignment)
    angles, along = jnp.arctan2(sines, cosines), _NODES.astype(t.dtype)
    # The nodes crowd at the angle 0, where the integrand is steep for small t.
    ratios = t[..., None, None] / jnp.sin(angles[..., None] * along**3)
    tails = jnp.sum(jnp.exp(-(ratios**2) / 2) * 3 * along**2 * _WEIGHTS.astype(t.dtype), axis=-1)
    taught = (tails * angles / jnp.pi) @ labels.shares + jnp.where(t > 0, 2 * ndtr(t) - 1, 0)
    random = ndtr(t - labels.separation * jnp.tanh(unknowns.alignment))
    return (1 - 2 * labels.noise) * taught + 2 * labels.noise * random


def _density(potential: Potential, labels: LabelModel, unknowns: Unknowns, gamma: Array) -> Array:
    t, stretch = _left_out(potential, unknowns, gamma)
    density = replica.field_density(labels, unknowns.alignment, t)
    return jnp.where(jnp.abs(t) > 39, 0, density * stretch)
