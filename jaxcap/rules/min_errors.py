"""Our best effort at the fewest errors beyond capacity."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcap.core.checks import step_count
from jaxcap.core.fit import Fit
from jaxcap.core.iterate import iterate
from jaxcap.core.least_squares import whitening
from jaxcap.core.linalg import norm, or_one, unit_length
from jaxcap.core.margin import dual
from jaxcap.core.margin.bounds import Gap
from jaxcap.core.patterns import Patterns
from jaxcap.core.rule import rule

_WIDEST, _NARROWEST = 1.0, 0.02
_AIM = 0.3  # shortfalls count from this many c, so that patterns end inside the boundary, not on it
_MOMENTUM, _RATE = 0.9, 2.0


@rule(steps=step_count)
def min_errors(patterns: Patterns, key: Array, *, steps: int = 500) -> Fit:
    """Few training errors: anneal a smooth error count, then store all that still fits.

    On whitened inputs, `steps` gradient steps lower Σ d²/(d² + c²) over the shortfalls
    d = max(0.3 c − γ, 0) while c shrinks. Then the exact solver tries each wrong pattern in turn,
    the nearest first. So a set that can be stored is stored, and otherwise no further pattern can
    be stored without losing one. The true minimum is NP-hard to find, and may be lower.

    >>> x, y = [[1], [2], [3], [4], [5]], [0, 1, 0, 1, 1]
    >>> jaxcap.training_error(jaxcap.rules.min_errors(x, y, fit_bias=True), x, y)
    Array(0.2, dtype=float32)
    """
    data = patterns.centred()
    to_white = whitening(data.x, data.size)
    white = Patterns(data.x @ to_white, patterns.y, patterns.fit_bias)
    gap, pivots = _complete(white, _anneal(white, steps))
    weights = to_white @ gap.weights
    length = or_one(norm(weights))
    return Fit(weights / length, (gap.bias - weights @ data.mean_x) / length, steps=steps + pivots)


def _anneal(patterns: Patterns, steps: int) -> Array:
    """The stabilities at the end of the annealing."""

    def step(index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        unit, velocity = state
        progress = (index / steps).astype(unit.dtype)
        c = _WIDEST * (_NARROWEST / _WIDEST) ** progress
        d = jnp.maximum(_AIM * c - patterns.aligned_fields(unit[:-1], unit[-1]), 0)
        slope = d * c**4 / (d**2 + c**2) ** 2  # of each term, scaled to keep the curvature at 1
        pull, bias_pull = patterns.hebbian(slope / or_one(patterns.count))
        pull -= (pull @ unit[:-1]) * unit[:-1]
        velocity = _MOMENTUM * velocity + _RATE * jnp.append(pull, bias_pull)
        unit += velocity
        return unit / or_one(norm(unit[:-1])), velocity

    start = jnp.append(unit_length(patterns.y @ patterns.x), 0)
    unit, _ = lax.fori_loop(0, steps, step, (start, jnp.zeros_like(start)))
    return patterns.aligned_fields(unit[:-1], unit[-1])


def _complete(patterns: Patterns, gamma: Array) -> tuple[Gap, Array]:
    """The optimal stability on the patterns that are right, and on each other one that fits."""
    cap = dual.pivot_cap(patterns)

    def only(kept: Array) -> Patterns:
        return Patterns(patterns.x, patterns.y * kept, patterns.fit_bias)

    def try_next(carry: tuple[dual.State, Array, Array, Array]) -> tuple:
        state, kept, waiting, pivots = carry
        nearest = jnp.arange(len(gamma)) == jnp.where(waiting, gamma, -jnp.inf).argmax()
        trying = jnp.where(jnp.any(waiting & (gamma > 0)), gamma > 0, nearest) & waiting
        tried, more = dual.solve(only(kept | trying), None, state, cap)
        fits = tried.is_done & ~tried.is_stuck
        state = jax.tree.map(lambda new, old: jnp.where(fits, new, old), tried, state)
        return state, kept | (trying & fits), waiting & ~trying, pivots + more

    start = dual.start(patterns), jnp.zeros_like(patterns.mask), patterns.mask, jnp.int32(0)
    (state, kept, _, pivots), _ = iterate(try_next, start, lambda c: ~c[2].any(), len(gamma))
    return dual.certify(only(kept), None, state), pivots
