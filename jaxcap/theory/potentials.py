"""What the minimiser of any convex potential does at large N. `replica` has the equations."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcap.compiling.programs import Threads, call
from jaxcap.core.checks import warn
from jaxcap.core.precision import epsilon, in_float64, on_the_host, standard_arithmetic
from jaxcap.core.types import ArrayLike, PyTree, is_traced, is_transformed, pytree
from jaxcap.engine.hosts import cores
from jaxcap.numerics.iterate import scan_first
from jaxcap.objectives import Potential, as_potential
from jaxcap.results.plotting import stretches
from jaxcap.theory import replica
from jaxcap.theory._tools import Floats, Values, loads, stability_levels, zero_or_above
from jaxcap.theory.model import (
    LabelModel,
    NotCoveredError,
    TaskLike,
    TaskModel,
    fresh_error,
    model_of,
    share_below,
    white_model,
)
from jaxcap.theory.replica import Problem, Unknowns, forces, kink_width, moving_shifts

# Loads are solved this many at a time. That bounds the memory and the wait for a slow one, and
# lets curves of every length share one compiled program.
_LOADS_AT_ONCE = 8
_FEW_LOADS = 32  # this many loads take less time than optimising the program would


@pytree
class Prediction:
    """Large-N predictions for the minimiser of a potential. Every array has the shape of `alpha`.

    Attributes:
        alpha: the loads.
        training_error: the fraction of the training labels, flipped ones included, that it gets
            wrong.
        overlap: the correlation of its field with the teacher's.
        generalization_error: its disagreement with the noiseless teacher, or error on a mixture.
        mean_stability: the mean of the training patterns' stabilities, y w·x/|w|.
        std_stability: their standard deviation.
        mean_potential: the training loss per pattern, without the penalty.
        convexity_index: below 1 where the problem is convex, as it is with any penalty.
        replicon_index: above 1 where the replica-symmetric solution is unstable.
        is_exact: whether the theory holds.
        log_step: ln v, where v is how far a unit force moves a pattern's field.
        potential: V.
        weight_norm: |w|, which is 1 on the sphere.

    >>> jaxcap.theory.predict(jaxcap.objectives.exponential(5.0), 3.0, task="teacher").is_exact
    np.True_
    """

    alpha: Values
    training_error: Values
    overlap: Values
    generalization_error: Values
    mean_stability: Values
    std_stability: Values
    mean_potential: Values
    convexity_index: Values
    replicon_index: Values
    is_exact: Values
    log_step: Values
    potential: Potential
    weight_norm: Values
    _unknowns: Unknowns
    _labels: LabelModel
    _solved_for: Potential  # V as it was then, whatever it reads now

    def cdf(self, gamma: ArrayLike) -> Values:
        """The fraction of stabilities up to `gamma`, with shape alpha.shape + gamma.shape."""
        return self._distribution(gamma, cumulative=True)

    def density(self, gamma: ArrayLike) -> Values:
        """The density of the stabilities. A kink in V adds a point mass, which only `cdf` shows."""
        return self._distribution(gamma, cumulative=False)

    def _distribution(self, gamma: ArrayLike, cumulative: bool) -> Values:
        levels = gamma if is_traced(gamma) else stability_levels(gamma)
        return self._at_levels(levels, cumulative)

    @in_float64(scope=on_the_host)
    def _at_levels(self, levels: Values, cumulative: bool) -> Values:
        dtype = jnp.result_type(float)
        # A trace of V holds for one floating-point precision only.
        potential = (
            self._solved_for if self.log_step.dtype == dtype else self.potential.traced(dtype)
        )
        numbers = _as_floats((self._labels, self._unknowns, self.weight_norm, levels))
        return call(distribution, potential, *numbers, cumulative=cumulative, optimise=False)

    def __repr__(self) -> str:
        shown = ("alpha", "training_error", "generalization_error", "mean_stability", "is_exact")
        lines = (f"  {name}: {getattr(self, name)}" for name in shown)
        return "\n".join([f"Prediction for {self.potential}", *lines])


@standard_arithmetic
def predict(
    potential: Callable[[Array], Array],
    alpha: ArrayLike,
    task: TaskLike = "random",
    *,
    penalty: ArrayLike | None = None,
) -> Prediction:
    """Solve the replica equations for `rules.minimize` with a convex `potential`.

    With a penalty λ the weights minimise Σ V(y w·x) + λ N |w|²/2, and the result is asymptotic. On
    the unit sphere it is asymptotic where `is_exact` is true. Where no single minimiser exists, as
    when V is flat on a whole region of weights, values are NaN. Every load that is not exact is
    named in a warning, unless the call is traced.

    It is differentiable in `alpha`, `penalty`, and the parameters of the potential and the task.
    Outside a JAX transformation it computes in float64 and returns NumPy values.

    Args:
        potential: V, from `jaxcap.objectives` or any elementwise JAX function. It may have kinks.
        alpha: the loads.
        task: `tasks.random`, `teacher`, `mixture` or `random_features`, or one of those names.
            Inputs and labels must be unbiased. A covariance or random features need a penalty.
        penalty: λ, zero or above, or an array that broadcasts against `alpha`. By default the
            weights lie on the unit sphere.

    Returns:
        A `Prediction`: `training_error`, `generalization_error`, `overlap`, `weight_norm`,
        `mean_stability`, `std_stability`, `mean_potential`, and the stabilities' `cdf(gamma)` and
        `density(gamma)`.

    >>> theory = jaxcap.theory.predict(jaxcap.objectives.exponential(5.0), 3.0, task="teacher")
    >>> print(f"{theory.generalization_error:.4f}")
    0.1299
    >>> noisy = jaxcap.tasks.teacher(noise=0.1)
    >>> hinge = jaxcap.objectives.gardner_derrida(kappa=1, power=1)
    >>> jaxcap.theory.predict(hinge, 3, noisy, penalty=[0.01, 1]).generalization_error.round(3)
    array([0.251, 0.212])

    References:
        Bouten, Schietse and Van den Broeck, Phys. Rev. E 52, 1958 (1995). Loureiro, Gerbelot, Cui,
        Goldt, Krzakala, Mézard and Zdeborová, NeurIPS (2021).
    """
    potential = as_potential("potential", potential)
    alpha = loads(alpha)
    if penalty is None:
        model = white_model(task, "the theory on the sphere, without a penalty,")
    else:
        model = model_of(task)
        penalty = zero_or_above("penalty", penalty)
        alpha, penalty = _broadcast(alpha, penalty)

    arrays, traced, is_convex = _solved(potential, model, alpha, penalty)
    found = Prediction(
        alpha, **arrays, potential=potential, _labels=model.labels, _solved_for=traced
    )
    if is_convex is None:
        return found
    if penalty is not None and not is_convex:
        raise NotCoveredError(
            f"the potential {potential} is not convex, and the theory of a penalty needs that"
        )
    _warn(found, is_convex)
    return found


@in_float64(reads=lambda potential, *_: potential.traced(jnp.result_type(float)), scope=on_the_host)
def _solved(
    potential: Potential, model: TaskModel, alpha: Values, penalty: Values
) -> tuple[dict[str, Values], Potential, bool | None]:
    """The arrays, V's trace, and whether V is convex, which under a transformation is unknown."""
    traced = potential.traced(jnp.result_type(float))
    if is_transformed(traced, model, alpha, penalty):
        return _in_users_program(traced, *_as_floats((model, alpha, penalty))), traced, None
    arrays, is_convex = _on_host(traced, model, np.asarray(alpha), penalty)
    return arrays, traced, is_convex


def _broadcast(alpha: Values, penalty: Values) -> tuple[Values, Values]:
    try:
        shape = np.broadcast_shapes(alpha.shape, penalty.shape)
    except ValueError:
        raise ValueError(
            f"penalty has the shape {penalty.shape}, which does not broadcast against alpha's "
            f"{alpha.shape}"
        ) from None
    alpha, penalty = (a.__array_namespace__().broadcast_to(a, shape) for a in (alpha, penalty))
    return alpha, penalty


def _as_floats(numbers: PyTree) -> PyTree:
    dtype = jnp.result_type(float)
    return jax.tree.map(
        lambda leaf: leaf.astype(dtype) if is_traced(leaf) else np.asarray(leaf, dtype), numbers
    )


def _on_host(
    potential: Potential, model: TaskModel, alpha: Floats, penalty: Floats | None
) -> tuple[dict[str, Values], bool]:
    # Padding with zero-weight eigenvalues lets covariances of different sizes share a program.
    spectrum = jax.tree.map(lambda part: np.pad(part, (0, -len(part) % 128)), model.spectrum)
    model = _as_floats(model._replace(spectrum=spectrum))
    optimise = alpha.size > _FEW_LOADS

    def solve(places: np.ndarray) -> tuple[dict[str, Values], Array]:
        batch = jax.tree.map(
            lambda a: np.resize(a.ravel()[places], _LOADS_AT_ONCE), (alpha, penalty)
        )
        arrays, is_convex = call(at_loads, potential, model, *batch, len(places), optimise=optimise)
        return jax.tree.map(lambda array: np.asarray(array)[: len(places)], arrays), is_convex

    batches = max(-(-alpha.size // _LOADS_AT_ONCE), min(alpha.size, cores()), 1)
    with Threads(cores()) as pool:
        parts, are_convex = zip(
            *pool.map(solve, np.array_split(np.arange(alpha.size), batches)), strict=True
        )
    joined = jax.tree.map(lambda *each: np.concatenate(each), *parts)
    return _shaped_like(alpha, joined), bool(are_convex[0])


def _in_users_program(
    potential: Potential, model: TaskModel, alpha: Array, penalty: Array | None
) -> dict[str, Values]:
    size = max(min(alpha.size, _LOADS_AT_ONCE), 1)
    batches = jax.tree.map(
        lambda a: jnp.resize(a, (-(-alpha.size // size), size)), (alpha, penalty)
    )
    return _shaped_like(alpha, call(_over_batches, potential, model, batches))


def _over_batches(potential: Potential, model: TaskModel, batches: PyTree) -> dict[str, Values]:
    def solve(batch: PyTree) -> dict[str, Values]:
        alphas, penalties = batch
        return at_loads(potential, model, alphas, penalties, None)[0]

    return lax.map(solve, batches)


def _shaped_like(alpha: Values, arrays: dict[str, Values]) -> dict[str, Values]:
    """Drop the loads that filled up the last batch."""
    return jax.tree.map(lambda a: a.ravel()[: alpha.size].reshape(alpha.shape)[()], arrays)


def _warn(found: Prediction, is_convex: bool) -> None:
    is_unsolved = np.isnan(found.log_step)
    problems = {
        "the equations have no solution, as when the potential is flat on a whole region of "
        "weights, or the weights vanish or grow without bound": is_unsolved,
        "the convexity index is at least 1, so the result is only replica-symmetric": (
            ~is_unsolved & ~found.is_exact
        ),
        "the replicon index exceeds 1, so that solution is unstable": found.replicon_index > 1,
    }
    if not is_convex:
        everywhere = np.ones_like(is_unsolved)
        problems = {"the potential is not convex, so the theory does not apply": everywhere}
    alphas = np.unique(found.alpha)
    named = [
        f"for alpha {stretches(alphas, np.isin(alphas, np.extract(where, found.alpha)))}, {problem}"
        for problem, where in problems.items()
        if where.any()
    ]
    if named:
        warn("; ".join(named))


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
    values = {
        "training_error": _cdf(potential, labels, unknowns, jnp.zeros_like(alpha)),
        "overlap": overlap,
        "generalization_error": fresh_error(labels, _angle(unknowns)),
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


def _cdf(potential: Potential, labels: LabelModel, unknowns: Unknowns, gamma: Array) -> Any:
    """That of the t which ends at γ."""
    # A point mass at γ itself counts towards the fraction.
    t, _ = _left_out(potential, unknowns, gamma + 4 * epsilon(gamma) * (1 + jnp.abs(gamma)))
    return share_below(labels, _angle(unknowns), t)


def _angle(unknowns: Unknowns) -> Any:
    return jnp.arctan2(1, jnp.sinh(unknowns.alignment))


def _density(potential: Potential, labels: LabelModel, unknowns: Unknowns, gamma: Array) -> Array:
    t, stretch = _left_out(potential, unknowns, gamma)
    density = replica.field_density(labels, unknowns.alignment, t)
    return jnp.where(jnp.abs(t) > 39, 0, density * stretch)
