"""The stabilisation algorithm: Coombes and Campbell, eq. 6."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcap import objectives
from jaxcap.core.checks import finite_vector, optional, positive, step_count
from jaxcap.core.fit import Fit, Status, first_status
from jaxcap.core.norms import norm, or_one, wide_norm
from jaxcap.core.patterns import ConstantInput, Patterns
from jaxcap.core.precision import tolerance
from jaxcap.core.types import ArrayLike, Count, Scalar
from jaxcap.numerics.iterate import at_root, differentiated_as, iterate
from jaxcap.numerics.nested import Loads
from jaxcap.numerics.span import in_span, is_wide
from jaxcap.rules._contract import rule
from jaxcap.rules._rule import DEFINITIONS, declare
from jaxcap.rules.inverse_hebb import all_loads, inverse_hebb
from jaxcap.rules.perceptron import start_weights
from jaxcap.theory._tools import Floats
from jaxcap.theory.by_rule import Setting, Theory, potential_curve

# The steps of Coombes and Campbell's eq. 6, and a shortcut to their fixed point.
#
# The patterns have a constant input, and a unit holds the N weights and then the bias.

_DIVERGED_LENGTH = 10.0
_LITERAL_STEPS = 16  # an unstable rate mostly diverges within a few
_LONGEST_TRANSIENT = 64  # longer runs of big steps are chaotic, so one small step proves nothing
_MOST_LITERAL_STEPS = 20_000
_LEAP = 0.25  # a step this long, beside weights of length 1, may yet lead to that
_FADE = 0.85
_SHORTCUT_STEPS = 2000
_POWER_STEPS = 12


class Drift(NamedTuple):
    """A step of eq. 6 is rate × size × direction."""

    direction: Array
    size: Array
    decay: Array  # the strength of the weight decay within `direction`


class End(NamedTuple):
    unit: Array
    status: Array
    steps: Array


class _State(NamedTuple):
    unit: Array
    lost: Array  # what rounding has dropped: at low loads a float32 step is under one ulp
    residual: Array
    stride: Array  # the length of the longest step, fading with its age
    steps: Array


def drift(patterns: Patterns, sharpness: Scalar, unit: Array) -> Drift:
    """(1/P) Σ exp(−λ y h) y (x − h w), with the largest exponential taken out as `size`."""
    exponents = -sharpness * patterns.aligned_fields(unit)
    shift = lax.stop_gradient(jnp.max(exponents, where=patterns.mask, initial=-1e30))
    terms = jnp.exp(jnp.where(patterns.mask, exponents - shift, -jnp.inf))
    pull = patterns.hebbian(terms / or_one(terms.sum()))[0]
    weights = unit * (jnp.arange(len(unit)) < len(unit) - 1)  # the bias does not decay
    decay = pull @ weights
    size = jnp.exp(shift) * terms.sum() / or_one(patterns.count)
    return Drift(pull - decay * weights, size, decay)


def run(
    patterns: Patterns, unit: Array, rate: Scalar, sharpness: Scalar, max_steps: Count | None
) -> End:
    """Eq. 6 as printed, until it settles or diverges. With no cap, until `shortcut` can go on."""

    def step(state: _State) -> _State:
        direction, size, decay = drift(patterns, sharpness, state.unit)
        change = rate * size * direction + state.lost
        moved, length = state.unit + change, norm(direction)
        lost = change - (moved - state.unit)
        stride = jnp.maximum(rate * size * length, _FADE * state.stride)
        return _State(moved, lost, length / (1 + abs(decay)), stride, state.steps + 1)

    def has_diverged(state: _State) -> Array:
        return ~(norm(state.unit[:-1]) < _DIVERGED_LENGTH)

    def has_settled(state: _State) -> Array:
        return state.residual < tolerance(unit)

    def has_ended(state: _State) -> Array:
        is_calm = (state.steps >= _LITERAL_STEPS) & (state.stride < _LEAP)
        is_calm &= state.steps <= _LONGEST_TRANSIENT
        return has_diverged(state) | has_settled(state) | (is_calm & (max_steps is None))

    one = jnp.ones_like(unit[0])
    start = _State(unit, jnp.zeros_like(unit), one, one, jnp.int32(0))
    cap = _MOST_LITERAL_STEPS if max_steps is None else max_steps
    end, steps = iterate(step, start, has_ended, cap)
    status = first_status(
        (has_diverged(end), Status.DIVERGED), (~has_settled(end), Status.MAX_STEPS)
    )
    return End(jnp.where(has_diverged(end), 0, end.unit), status, steps)


class _Secant(NamedTuple):
    unit: Array
    drift: Drift
    length: Array  # of the next step, as a multiple of the direction


def shortcut(patterns: Patterns, so_far: End, rate: Scalar, sharpness: Scalar) -> tuple[End, Array]:
    """The fixed point by Barzilai-Borwein steps, and whether eq. 6 would get there too."""
    had_ended = so_far.status != Status.MAX_STEPS

    def step(state: _Secant) -> _Secant:
        direction = state.drift.direction
        moved = state.unit + jnp.minimum(state.length, 1 / or_one(norm(direction))) * direction
        moved /= or_one(norm(moved[:-1]))
        following = drift(patterns, sharpness, moved)
        change = direction - following.direction
        secant = (moved - state.unit) @ change / or_one(change @ change)
        return _Secant(moved, following, jnp.where(secant > 0, secant, rate))

    def has_settled(state: _Secant) -> Array:
        direction, _, decay = state.drift
        return (norm(direction) < tolerance(direction) * (1 + decay)) & (decay > 0)

    zero = jnp.zeros_like(so_far.unit[0])
    start = _Secant(so_far.unit, Drift(jnp.zeros_like(so_far.unit), zero, zero), zero + rate)
    end, steps = iterate(step, start, lambda state: had_ended | has_settled(state), _SHORTCUT_STEPS)

    # The point attracts while rate × size × curvature < 2. Power iteration finds the curvature
    # along the sphere from below, hence the reserve; across the sphere it is twice the decay.
    _, response = jax.linearize(lambda unit: drift(patterns, sharpness, unit).direction, end.unit)
    probe = lax.fori_loop(
        0, _POWER_STEPS, lambda _, v: response(v / or_one(norm(v))), jnp.roll(end.unit, 1)
    )
    attracts = rate * end.drift.size * jnp.maximum(norm(probe), 2 * end.drift.decay) < 1.5

    unit = jnp.where(had_ended, so_far.unit, end.unit)
    status = jnp.where(had_ended, so_far.status, Status.OK)
    return End(unit, status, so_far.steps + steps), had_ended | (has_settled(end) & attracts)


_DEFAULT_CAP = 1_000_000  # the step shrinks as exp(−λκ), so α = 0.05 needs about half of this
_IF_DIVERGED = "lower the rate; beyond capacity, use rules.minimize"
_CHECKS = {"rate": positive, "sharpness": positive, "max_steps": optional(step_count)}


@rule((), **_CHECKS)
def stabilized_inverse_hebb(
    patterns: Patterns,
    key: Array,
    *,
    rate: Scalar = 0.1,
    sharpness: Scalar = 2.0,
    max_steps: int | None = None,
) -> Fit:
    """Inverse-Hebb, scaled to unit length, followed by `stabilize`.

    The paper prints the rate ε = 2 and the sharpness λ = 0.1, which end as `DIVERGED`. The defaults
    swap the two, which gives the picture that the paper describes. Unless `max_steps` is given, a
    sweep reaches the same fixed point by a faster route, and counts that route's steps.

    >>> x, y = [[1, 1, -1], [1, -1, 1]], [1, -1]
    >>> fit = jaxcap.rules.stabilized_inverse_hebb(x, y)
    >>> np.round(jaxcap.stabilities(fit, x, y), 3)
    array([1.414, 1.414])

    Args:
        x, y, mask, key, fit_bias: as for every rule; see `jaxcap.rules`.
        rate, sharpness, max_steps: as for `stabilize`, which also works on data with too many
            columns for Inverse-Hebb.

    Returns:
        A `Fit`, as from `stabilize`.

    References:
        Coombes and Campbell (1996), eqs. 5 and 6.
    """
    primed = DEFINITIONS[inverse_hebb].learn(lax.stop_gradient(patterns), key)
    return _stabilize(patterns, primed, rate, sharpness, max_steps)


@rule((), initial=optional(finite_vector), **_CHECKS)
def stabilize(
    patterns: Patterns,
    key: Array,
    *,
    initial: ArrayLike | None = None,
    rate: Scalar = 0.1,
    sharpness: Scalar = 2.0,
    max_steps: int | None = None,
) -> Fit:
    """Coombes and Campbell's stabilisation algorithm, iterated to its fixed point.

    With the field h = w·x, ε = `rate` and λ = `sharpness`, one step is
    δw = (ε/P) Σ exp(−λ y h) y (x − h w).

    While the stabilities γ are mostly positive, the fixed point minimises Σ exp(−λγ) on the unit
    sphere. Beyond capacity the weight decay term can change sign, and then no rate converges: use
    `minimize` there.

    >>> fit = jaxcap.rules.stabilize([[1, 0], [0, 1]], [1, -1], initial=[1, 1])
    >>> np.round(fit.weights, 3)
    array([ 0.707, -0.707])

    Args:
        x, y, mask, key, fit_bias: as for every rule; see `jaxcap.rules`.
        initial: the starting weights, which are scaled to unit length; by default random.
        rate: the paper's ε.
        sharpness: the paper's λ.
        max_steps: the maximum number of steps; by default a million.

    Returns:
        A `Fit`, whose gradients are those of the fixed point. `DIVERGED` comes with zero weights.
        It is `IMPRECISE` if the rounding error of the bias is too large to resolve the fields.

    References:
        Coombes and Campbell (1996), eq. 6.
    """
    weights = start_weights(patterns.x[0], key, initial)
    start = Fit(weights, -weights @ patterns.about_mean()[1])
    return _stabilize(patterns, start, rate, sharpness, max_steps)


def _stabilize(
    patterns: Patterns, primed: Fit, rate: Scalar, sharpness: Scalar, max_steps: Count | None
) -> Fit:
    longer, constant = patterns.with_constant_input(1.0)
    start = _as_unit(constant, primed.weights, primed.bias)
    cap = _DEFAULT_CAP if max_steps is None else max_steps
    end = run(*lax.stop_gradient((longer, start, rate, sharpness)), cap)
    if is_wide(patterns.x):
        unit = differentiated_as(_fixed_point_in_span, end.unit, longer, sharpness, end.unit)
    else:
        unit = _fixed_point(longer, sharpness, end.unit)
    unit = jnp.where(end.status == Status.DIVERGED, 0, unit)
    return _as_fit(patterns, constant, end._replace(unit=unit))


def _fixed_point(patterns: Patterns, sharpness: Scalar, unit: Array) -> Array:
    """`unit`, with the derivative that a fixed point of eq. 6 has."""
    return at_root(_direction, unit, patterns, sharpness)


def _direction(unit: Array, patterns: Patterns, sharpness: Scalar) -> Array:
    return drift(patterns, sharpness, unit).direction


def _fixed_point_in_span(patterns: Patterns, sharpness: Scalar, unit: Array) -> Array:
    """The fixed point is a combination of the patterns, so P + 1 equations give its derivative."""
    small, span = in_span(dataclasses.replace(patterns, x=patterns.x[:, :-1]))
    small = dataclasses.replace(small, x=jnp.column_stack([small.x, patterns.x[:, -1]]))
    found = _fixed_point(small, sharpness, jnp.append(span.project(unit[:-1]), unit[-1]))
    return jnp.append(span.expand(found[:-1]), found[-1])


def _as_unit(constant: ConstantInput, weights: Array, bias: Scalar) -> Array:
    return constant.join(weights, bias) / or_one(wide_norm(weights))


def _as_fit(patterns: Patterns, constant: ConstantInput, end: End) -> Fit:
    weights, bias = constant.split(end.unit)
    status = first_status((~patterns.resolves(weights, bias), Status.IMPRECISE), (True, end.status))
    return Fit(weights, bias, status, end.steps)


def _all_loads(
    patterns: Patterns,
    key: Array,
    loads: Loads,
    *,
    rate: Scalar,
    sharpness: Scalar,
    max_steps: Count | None,
) -> tuple[Fit, Array]:
    def one_load(rows: Array, weights: Array, bias: Scalar) -> tuple[Fit, Array | bool]:
        prefix = patterns.first(rows)
        longer, constant = prefix.with_constant_input(1.0)
        end = run(longer, _as_unit(constant, weights, bias), rate, sharpness, max_steps)
        if max_steps is not None:
            return _as_fit(prefix, constant, end), True
        end, is_reached = shortcut(longer, end, rate, sharpness)
        return _as_fit(prefix, constant, end), is_reached

    primed, trusted = all_loads(patterns, key, loads)
    fits, is_reached = jax.vmap(one_load)(loads.rows, primed.weights, primed.bias)
    assert trusted is not None
    return fits, trusted & is_reached


def _curve(setting: Setting) -> Floats | None:
    return potential_curve(objectives.exponential(setting.options["sharpness"]), setting)


declare(
    stabilized_inverse_hebb,
    all_loads=_all_loads,
    splits_at_saturation=True,
    is_quick=True,
    theory=Theory(_curve, ("sharpness",)),
    if_diverged=_IF_DIVERGED,
)
declare(
    stabilize,
    theory=Theory(_curve, ("sharpness", "initial")),
    ignores_zero_columns=True,
    starts_at_random=True,
    if_diverged=_IF_DIVERGED,
)
