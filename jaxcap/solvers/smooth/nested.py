"""All the nested loads of a sweep at once, wherever the minimum is provably the only one."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.fit import Fit
from jaxcap.core.patterns import Patterns
from jaxcap.numerics.loads import Loads
from jaxcap.objectives.potential import Potential
from jaxcap.solvers.smooth import pivoting, truncated
from jaxcap.solvers.smooth.landscape import Landscape, Penalised, Sphere
from jaxcap.solvers.smooth.shape import Hinge, as_hinge, shape_of
from jaxcap.solvers.smooth.solve import first_unit, lay_out

_PIVOTS_PER_PATTERN = 20

# For each load: the unit, the steps taken, and whether it is the minimum.
Solutions = tuple[Array, Array, Array]


def solve_nested(
    patterns: Patterns,
    potential: Potential,
    loads: Loads,
    *,
    penalty: Array | None,
    sample_weight: Array | None,
) -> tuple[Fit, Array]:
    """A fit to the first `loads` patterns, for each load, and which of them can be trusted."""
    patterns = patterns.first(loads.rows[-1])
    landscape, embedding = lay_out(patterns, potential, penalty, sample_weight)

    def smooth() -> Solutions:
        return _smooth(landscape, loads)

    if isinstance(landscape, Sphere) or potential.is_log or patterns.fit_bias:
        units, steps, trusted = smooth()
    else:
        hinge = as_hinge(potential, patterns.x.dtype)
        units, steps, trusted = lax.cond(
            hinge.fits & (landscape.decay > 0), lambda: _hinged(landscape, hinge, loads), smooth
        )
    weights, bias = embedding.split(units)
    return Fit(weights, bias, steps=steps), trusted & patterns.resolves(weights, bias)


def _counts(landscape: Landscape, rows: Array) -> Array:
    return landscape.counts * (jnp.arange(len(landscape.counts)) < rows)


def _smooth(landscape: Landscape, loads: Loads) -> Solutions:
    """The loads run side by side, and share each product with the patterns."""
    shape = shape_of(landscape.potential, landscape.rows.dtype)
    has_decay = landscape.decay > 0 if isinstance(landscape, Penalised) else shape.keeps_falling

    def one_load(rows: Array) -> Solutions:
        own = dataclasses.replace(landscape, counts=_counts(landscape, rows))
        is_wanted = shape.is_convex & ~shape.has_kink & ~shape.is_staircase & has_decay
        end, steps = truncated.solve(own, first_unit(own), is_wanted & ~own.has_one_class)
        return end.unit, steps, end.is_proved

    return jax.vmap(one_load)(loads.rows)


def _hinged(landscape: Penalised, hinge: Hinge, loads: Loads) -> Solutions:
    """Each load starts from the active set of the one before."""
    rows = landscape.rows[:, :-1]

    def problem(counts: Array) -> pivoting.Problem:
        scale = -counts / landscape.decay
        return pivoting.Problem(rows, scale * hinge.right, scale * hinge.left, hinge.kink)

    def extend(state: pivoting.State, load: Array) -> tuple[pivoting.State, Solutions]:
        counts = _counts(landscape, load)
        cap = _PIVOTS_PER_PATTERN * jnp.count_nonzero(counts)
        state, pivots, is_optimal = pivoting.solve(problem(counts), state, cap)
        return state, (jnp.append(state.weights, 0), pivots, is_optimal)

    return loads.scan(extend, pivoting.init(problem(_counts(landscape, loads.rows[0]))))
