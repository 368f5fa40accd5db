"""With no penalty the minimum may not exist, and it may leave some weights undetermined."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.norms import norm, or_one, unit_length, wide_norm
from jaxcap.core.precision import epsilon, tolerance
from jaxcap.numerics.least_squares import noise_floor
from jaxcap.numerics.linalg import shortest_solver, svd
from jaxcap.solvers.smooth import pivoting
from jaxcap.solvers.smooth.landscape import Penalised

_PIVOTS_PER_INPUT = 30


class Whitening(NamedTuple):
    """A unit is `basis @ coordinates`, and its coordinates are `inverse @ unit`."""

    basis: Array
    inverse: Array


def coordinates(landscape: Penalised) -> Whitening:
    """Whitened ones if there is no penalty. They span only the patterns, so w is the shortest."""
    identity = jnp.eye(landscape.rows.shape[1], dtype=landscape.rows.dtype)

    def whitened() -> Whitening:
        x = landscape.rows[:, :-1] * landscape.mask[:, None]
        scales = or_one(wide_norm(x, axis=0))
        _, values, vt = svd(x / scales)
        values = jnp.where(values > noise_floor(values), values, 0)
        directions = (values > 0)[:, None] * vt * scales
        basis = shortest_solver(directions) * (values > 0) / or_one(values)
        inverse = values[:, None] * directions
        rest = (0, len(identity) - len(values))
        return Whitening(
            jnp.pad(basis, ((0, 1), rest)).at[-1, -1].set(1),
            jnp.pad(inverse, (rest, (0, 1))).at[-1, -1].set(1),
        )

    return lax.cond(landscape.decay == 0, whitened, lambda: Whitening(identity, identity))


def can_run_away(landscape: Penalised, is_wanted: Array) -> Array:
    """Whether a change that costs nothing raises some pattern's field and lowers none.

    Then a V that keeps falling has no minimum: the data is separable or quasi-separable.

    References:
        Albert and Anderson, Biometrika 71, 1 (1984).
    """
    rows = landscape.rows * landscape.mask[:, None]

    # Projected on the cone of changes that lower no field, Σ row is zero unless there is such a
    # change. The projection is the shortest Σ s · row with every s ≥ 1.
    rows = unit_length(rows / or_one(wide_norm(rows, axis=0)))
    ones = jnp.ones_like(rows[:, 0])
    problem = pivoting.Problem(rows, ones, jnp.inf * ones, 0.0)
    cap = _PIVOTS_PER_INPUT * min(rows.shape) * (is_wanted & (landscape.decay == 0))
    change = pivoting.solve(problem, pivoting.init(problem), cap)[0].weights
    rises = rows @ change
    is_proof = rises.min() >= -tolerance(rows) * rises.max()
    is_proof &= rises.max() > epsilon(rows) ** 0.5 * norm(change)
    return is_wanted & is_proof & (landscape.decay == 0)
