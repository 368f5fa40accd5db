"""Newton's method without a Hessian: each step is found roughly, by conjugate gradients.

It touches the patterns only through products with vectors. Under `vmap` over nested loads those
merge into a few matrix products, and nothing is factorised. It vouches only for a minimum that it
can prove: for a convex V the weights are within |gradient| / decay of the only one.

References:
    Dembo and Steihaug, Math. Program. 26, 190 (1983).
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxcap.core.norms import norm, or_one
from jaxcap.core.precision import epsilon
from jaxcap.numerics.iterate import iterate
from jaxcap.solvers.smooth.landscape import Landscape, Sphere

_MOST_STEPS = 40
_ROUGHEST = 0.1  # the largest share of the gradient that a step may leave
_LONGEST_ON_SPHERE = 0.5


class State(NamedTuple):
    unit: Array  # the best so far
    loss: Array
    way: Array  # leads to the next point to try
    first_size: Array  # of the gradient at the start
    products: Array  # with the Hessian, that are left to spend
    is_proved: Array
    has_ended: Array


class _Krylov(NamedTuple):
    solution: Array
    residual: Array
    way: Array
    overlap: Array  # of the residual with itself, after scaling


def solve(landscape: Landscape, unit: Array, is_wanted: Array) -> tuple[State, Array]:
    """The last state and the steps taken."""
    # Beyond about this many products, factorising the Hessian would have been cheaper.
    zero, products = jnp.zeros_like(unit[0]), jnp.int32(200 + 4 * len(unit))
    start = State(unit, zero + jnp.inf, 0 * unit, zero, products, jnp.bool(False), ~is_wanted)
    return iterate(lambda state: step(landscape, state), start, lambda s: s.has_ended, _MOST_STEPS)


def step(landscape: Landscape, state: State) -> State:
    unit = landscape.normalised(state.unit + state.way)
    loss = landscape.loss(unit)
    is_better = loss <= state.loss + 100 * epsilon(unit) * (1 + jnp.abs(state.loss))
    slopes, curvatures = landscape.slopes(landscape.rows @ unit, 0.0)
    gradient, decay = landscape.gradient(unit, slopes)
    diagonal, size = curvatures @ landscape.rows**2, norm(gradient)

    # The threshold has no decay, and is held by its own curvature.
    softest = jnp.where(landscape.rows[:, -1].any(), jnp.minimum(decay, diagonal[-1]), decay)
    goal = epsilon(unit) ** 0.6 * softest * norm(unit)
    is_proved = is_better & (softest > 0) & (size <= goal)
    # Where the patterns pull the weights into the sphere, it can have several minima.
    is_hopeless = is_better & (size < -decay / 10) | (state.products <= 0)
    has_ended = state.has_ended | is_proved | is_hopeless

    first_size = jnp.where(state.first_size > 0, state.first_size, size)
    share = jnp.minimum(_ROUGHEST, (size / or_one(first_size)) ** 0.5)
    stiffness = jnp.maximum(decay, 0) * landscape.is_weight
    if isinstance(landscape, Sphere):
        stiffness += size / 10
    way, products = _conjugate_gradients(
        landscape,
        unit,
        (curvatures, stiffness, diagonal),
        jnp.where(is_better & ~has_ended, -gradient, 0),
        jnp.maximum(share * size, jnp.abs(goal) / 2),
        state.products,
    )
    if isinstance(landscape, Sphere):
        way /= jnp.maximum(norm(way) / _LONGEST_ON_SPHERE, 1)
    return State(
        jnp.where(is_better, unit, state.unit),
        jnp.where(is_better, loss, state.loss),
        jnp.where(is_better, way, state.way / 3),
        first_size,
        state.products - products,
        is_proved,
        has_ended,
    )


def _conjugate_gradients(
    landscape: Landscape,
    unit: Array,
    hessian: tuple[Array, Array, Array],
    target: Array,
    allowed: Array,
    max_steps: Array,
) -> tuple[Array, Array]:
    """Solve (Σ curvature · row rowᵀ + stiffness) solution = target, scaled by the diagonal."""
    curvatures, stiffness, diagonal = hessian
    scales = 1 / or_one(diagonal + stiffness)

    def scaled(residual: Array) -> Array:
        return landscape.tangent(unit, scales * residual)

    def improve(last: _Krylov) -> _Krylov:
        pull = (curvatures * (landscape.rows @ last.way)) @ landscape.rows
        image = landscape.tangent(unit, pull + stiffness * last.way)
        length = last.overlap / or_one(last.way @ image)
        residual = last.residual - length * image
        overlap = residual @ scaled(residual)
        way = scaled(residual) + overlap / or_one(last.overlap) * last.way
        return _Krylov(last.solution + length * last.way, residual, way, overlap)

    start = _Krylov(jnp.zeros_like(target), target, scaled(target), target @ scaled(target))
    end, products = iterate(
        improve, start, lambda last: ~(norm(last.residual) > allowed), max_steps
    )
    return end.solution, products
