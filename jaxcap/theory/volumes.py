"""The volume of the weights that store a set: of random labels, and of a teacher's."""

from typing import NamedTuple

import numpy as np

from jaxcap.core.checks import is_binary
from jaxcap.core.precision import epsilon
from jaxcap.core.types import ArrayLike
from jaxcap.theory._tools import (
    Floats,
    Values,
    bisect,
    checked,
    density,
    gaussian_mean,
    hazard,
    loads,
    result,
    zero_or_above,
)
from jaxcap.theory._tracing import frozen, never_traced, special, xp

# How many weight vectors store a set of random labels: on the sphere, and with ±1 weights.
#
# Two solutions have the overlap q, and q̂ is its conjugate. The load rises with q̂ and follows from
# it without a search, so each formula is one bisection on ln q̂.

_LOG_RANGE = (-60.0, 40.0)  # of q̂


class _Saddle(NamedTuple):
    alpha: Floats
    entropy: Floats


@never_traced
def entropy(alpha: ArrayLike, *, weights: str = "real", kappa: ArrayLike = 0.0) -> Values:
    """The entropy of the weight vectors that store random labels. Asymptotic.

    For real weights it is the logarithm, per weight, of the fraction of the sphere that they fill
    (the Gardner volume), and falls from 0 to −∞ at the capacity. For ±1 weights it is the
    logarithm, per weight, of their number, and falls from ln 2 to 0 at the capacity. Beyond that
    there are no solutions, and the value is the formula's: negative, and −∞ from α = 4/π at κ = 0.

    Args:
        alpha: the loads.
        weights: "real" or "binary".
        kappa: the minimum stability, zero or above.

    Returns:
        The entropy in nats, with the shape of `alpha` and `kappa`.

    >>> jaxcap.theory.entropy([0.2, 0.8], weights="binary").round(3)
    array([0.55 , 0.035])
    >>> jaxcap.theory.entropy([1, 2.1]).round(3)
    array([-0.856,   -inf])

    References:
        Gardner, J. Phys. A 21, 257 (1988). Krauth and Mézard, J. Physique 50, 3057 (1989).
    """
    binary = is_binary(weights)
    alpha, kappa = np.broadcast_arrays(loads(alpha), zero_or_above("kappa", kappa))
    log_conjugate = bisect(lambda at: _saddle(at, kappa, binary).alpha - alpha, *_LOG_RANGE)
    value = _saddle(log_conjugate, kappa, binary).entropy
    return result(np.where(log_conjugate < _LOG_RANGE[1] - 1, value, -np.inf))


def binary_capacity(kappa: Floats) -> Floats:
    """The load at which the entropy of ±1 weights reaches zero."""
    kappa = zero_or_above("kappa", kappa)
    return _saddle(bisect(lambda at: -_saddle(at, kappa, True).entropy, -20, 20), kappa, True).alpha


def _saddle(log_conjugate: Floats, kappa: Floats, binary: bool) -> _Saddle:
    conjugate = xp.exp(log_conjugate)
    q, gap, prior = (_binary_prior if binary else _spherical_prior)(conjugate)
    slope, offset = xp.sqrt(q / gap), -kappa / xp.sqrt(gap)
    alpha = conjugate * gap / gaussian_mean(lambda u: hazard(u) ** 2, slope, offset)
    return _Saddle(alpha, prior + alpha * gaussian_mean(special.log_ndtr, slope, offset))


def _spherical_prior(conjugate: Floats) -> tuple[Floats, Floats, Floats]:
    """q, 1 − q and the weights' term of the entropy, where q̂ = q/(1 − q)²."""
    odds = 2 * conjugate / (1 + xp.sqrt(1 + 4 * conjugate))
    return odds / (1 + odds), 1 / (1 + odds), (odds - xp.log1p(odds)) / 2


def _binary_prior(conjugate: Floats) -> tuple[Floats, Floats, Floats]:
    """The same, where q = E tanh²(√q̂ z)."""
    spread = xp.sqrt(conjugate)
    q = gaussian_mean(lambda h: xp.tanh(h) ** 2, spread)
    gap = gaussian_mean(lambda h: 4 * special.expit(2 * h) * special.expit(-2 * h), spread)
    return q, gap, gaussian_mean(lambda h: xp.logaddexp(h, -h), spread) - conjugate * gap / 2


# The student who knows the teacher's prior and noise, and answers with the posterior mean.
#
# Two draws from the posterior have the overlap q, and q̂ is its conjugate. The load follows from q̂
# without a search. For a ±1 teacher it has a peak, beyond which only q = 1 is left.

_LEAST_LOG = -80.0  # of q̂
_AROUND_PEAK = (-3.0, 3.0)  # ln q̂ at a ±1 teacher's peak lies between these, at any noise


class Thresholds(NamedTuple):
    """The loads from which a ±1 teacher is known exactly.

    >>> round(jaxcap.theory.binary_teacher_thresholds().identifiable_from, 3)
    1.245
    """

    identifiable_from: Values
    found_by_message_passing_from: Values


@never_traced
def binary_teacher_thresholds(noise: ArrayLike = 0.0) -> Thresholds:
    """The two loads at which learning a ±1 teacher becomes perfect. Asymptotic.

    From the first load on, the teacher has more posterior probability than all other ±1 students,
    so an exhaustive search finds it. Message passing, as in `rules.bayes`, finds it only from the
    second.

    Args:
        noise: the probability that a label is flipped, from 0 to below ½.

    Returns:
        `identifiable_from` and `found_by_message_passing_from`, with the shape of `noise`.

    >>> [round(alpha, 3) for alpha in jaxcap.theory.binary_teacher_thresholds()]
    [1.245, 1.493]

    References:
        Györgyi, Phys. Rev. A 41, 7097 (1990). Barbier, Krzakala, Macris, Miolane and Zdeborová,
        PNAS 116, 5451 (2019).
    """
    noise = _checked_noise(noise)
    peak = _peak(noise)
    crossing = bisect(lambda at: -_lead_over_teacher(at, noise), _AROUND_PEAK[0], peak)
    return Thresholds(*(result(_load(at, noise, binary=True)) for at in (crossing, peak)))


def posterior_overlap(alpha: Floats, noise: float, binary: bool) -> tuple[Floats, Floats]:
    """q and 1 − q, as message passing reaches them from an uninformed start."""
    flips = _checked_noise(noise)
    last = _peak(frozen(flips)) if binary else np.array(-_LEAST_LOG)
    log_conjugate = bisect(lambda at: _load(at, flips, binary) - alpha, _LEAST_LOG, last)
    q, gap = _overlap(xp.exp(log_conjugate), binary)
    is_perfect = alpha > _load(last, flips, binary)
    return xp.where(is_perfect, 1, q), xp.where(is_perfect, 0, gap)


def _checked_noise(noise: ArrayLike) -> Floats:
    return checked("noise", noise, lambda noise: (noise >= 0) & (noise < 0.5), "from 0 to below ½")


def _overlap(conjugate: Floats, binary: bool) -> tuple[Floats, Floats]:
    """q and 1 − q, each computed where the other would round."""
    if not binary:
        return conjugate / (1 + conjugate), 1 / (1 + conjugate)
    spread = xp.sqrt(conjugate)
    return (
        gaussian_mean(lambda h: xp.tanh(h) ** 2, spread, conjugate),
        gaussian_mean(lambda h: 2 * special.expit(-2 * h), spread, conjugate),
    )


def _likelihood(u: Floats, noise: Floats) -> Floats:
    """Z(u): the probability of a label, given the posterior's standardised field u on its side."""
    return xp.maximum(noise + (1 - 2 * noise) * special.ndtr(u), np.finfo(u.dtype).tiny ** 0.45)


def _load(log_conjugate: Floats, noise: Floats, binary: bool) -> Floats:
    """α, from q̂ = (2α/(1 − q)) E Z′(u)²/Z(u) with u of variance q/(1 − q)."""
    conjugate = xp.exp(log_conjugate) + xp.zeros_like(noise)
    q, gap = _overlap(conjugate, binary)
    information = gaussian_mean(
        lambda u: ((1 - 2 * noise) * density(u)) ** 2 / _likelihood(u, noise), xp.sqrt(q / gap)
    )
    return conjugate * gap / (2 * information)


def _peak(noise: Floats) -> Floats:
    """ln q̂ at the largest load that leaves a ±1 teacher partly unknown."""
    step = 2 * epsilon(noise) ** (1 / 3)
    return bisect(
        lambda at: _load(at - step, noise, True) - _load(at + step, noise, True), *_AROUND_PEAK
    )


def _lead_over_teacher(log_conjugate: Floats, noise: Floats) -> Floats:
    """The free entropy of the imperfect ±1 students, less that of the teacher alone."""
    conjugate = np.exp(log_conjugate)
    q, gap = _overlap(conjugate, binary=True)
    prior = gaussian_mean(lambda h: np.logaddexp(h, -h), np.sqrt(conjugate), conjugate)
    surprise = 2 * gaussian_mean(lambda u: special.entr(_likelihood(u, noise)), np.sqrt(q / gap))
    extra_surprise = surprise - special.entr(noise) - special.entr(1 - noise)
    return prior - conjugate * (1 + q) / 2 - _load(log_conjugate, noise, True) * extra_surprise
