"""The replica-symmetric theory of the Gibbs student.

Two students have the overlap q, and each has R with the teacher. A pattern that is left out has a
stability of mean h = √q t and variance v = 1 − q, and training weighs its values by exp(−V/T). With
Z(h) the mean of that weight, and g = (ln Z)′, the equations are

    q̂ = α E g²        R̂ = α E[g ∂ ln p(y | s)/∂s]        R = R̂ v        q − R² = q̂ v².
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy

from jaxcap.compiling.programs import call
from jaxcap.core.checks import real
from jaxcap.core.precision import on_the_host
from jaxcap.core.types import ArrayLike
from jaxcap.numerics.linalg import gauss_legendre
from jaxcap.objectives import Potential, as_potential
from jaxcap.theory._tools import Floats, Values, density, elementwise, loads, panels, zero_or_above
from jaxcap.theory._tracing import never_traced
from jaxcap.theory.model import MEAN_SIZE, LabelModel, TaskLike, data_model, refuse, white_model

_NODES, _WEIGHTS = gauss_legendre(10)
_SPREADS = np.linspace(-7.5, 7.5, 11)  # the panels' edges, in standard deviations
_REACH, _WIDEST_PANEL, _MOST_SPLITS = 12.8, 0.4, 14  # of the quadrature over a potential
_LEAST_VARIANCE = 1e-3  # that quadrature grows as 1/√v
_FIRST_STEPS, _LARGEST = 6, 30  # of a plain iteration, in ln q̂ and asinh R̂, before a root finder
_AT_ONCE = 4096  # values of a potential, so that one program serves every call


class Gibbs(NamedTuple):
    """The state of a Gibbs student. Its numbers are NaN where the equations have no solution.

    Attributes:
        q: the overlap of two students that were drawn for the same set.
        R: a student's overlap with the teacher.
        generalization_error: its disagreement with the noiseless teacher, arccos(R)/π.
        training_error: the fraction of the training labels that it gets wrong.
        energy: its loss per pattern.
        entropy: per weight, relative to the whole sphere.
        is_stable: whether replica symmetry is stable. If not, the numbers are only approximate.

    >>> round(jaxcap.theory.gibbs(2).q, 4)
    0.7283
    """

    q: Values
    R: Values
    generalization_error: Values
    training_error: Values
    energy: Values
    entropy: Values
    is_stable: Values


@never_traced
def gibbs(
    alpha: ArrayLike,
    temperature: ArrayLike = 0.0,
    *,
    task: TaskLike = "teacher",
    potential: Callable[..., Any] | None = None,
    kappa: float = 0.0,
) -> Gibbs:
    """What `rules.gibbs` draws at large N. Asymptotic where `is_stable`.

    Args:
        alpha: the loads.
        temperature: T, which broadcasts against `alpha`.
        task: random labels or a teacher, on unbiased and uncorrelated inputs.
        potential, kappa: as in `rules.gibbs`. With a potential, the values are NaN where q > 0.999;
            `predict` gives that limit.

    Returns:
        A `Gibbs`, whose fields have the common shape of `alpha` and `temperature`.

    >>> found = jaxcap.theory.gibbs(3, [0.1, 0.5], task="random")
    >>> found.training_error.round(3), found.is_stable
    (array([0.062, 0.201]), array([False,  True]))

    References:
        Györgyi and Tishby, in Neural Networks and Spin Glasses (1990). Seung, Sompolinsky and
        Tishby, Phys. Rev. A 45, 6056 (1992).
    """
    refuse(data_model(task), "the theory of gibbs", "mixture")
    labels, kappa = white_model(task, "the theory of gibbs").labels, real("kappa", kappa)
    alpha, temperature = loads(alpha), zero_or_above("temperature", temperature)
    given = None if potential is None else as_potential("potential", potential)
    check_loss(temperature, given, kappa)

    @functools.cache
    def loss_at(temperature: float) -> _Count | _Table:
        return (
            _Count(1 / np.float64(temperature), kappa)
            if given is None
            else _Table(given, 1 / temperature)
        )

    with np.errstate(all="ignore"):  # the search may run off, and its end is checked
        *found, index = elementwise(
            lambda a, t: _solved(loss_at(t), labels, a), alpha, temperature, outputs=7
        )
    return Gibbs._make([*found, index < 1])


def check_loss(temperature: Any, potential: Potential | None, kappa: float) -> None:
    if potential is None:
        return
    if np.any(temperature == 0):
        raise ValueError(
            "a potential needs a positive temperature; for zero, use minimize or predict"
        )
    if kappa:
        raise ValueError("kappa is for the count of errors; give it to the potential itself")
    if potential.name == "soft_min":
        raise ValueError("soft_min is no sum over the patterns; use objectives.exponential")


class _Response(NamedTuple):
    """To training, of patterns with the mean stabilities h."""

    log_weight: Floats  # ln Z
    force: Floats  # g
    stiffness: Floats  # g′
    energy: Floats
    error: Floats


class _Count(NamedTuple):
    beta: float
    kappa: float

    def bends(self, v: float) -> Floats:
        """Z turns at κ, and again where an error has become cheaper than the move to κ."""
        depth = min(self.beta, 1e3) ** 0.5
        return self.kappa + v**0.5 * np.append(_SPREADS, _SPREADS / (1 + depth) - 2**0.5 * depth)

    def response(self, h: Floats, v: float) -> _Response:
        u, log_rest = (h - self.kappa) / v**0.5, np.log(-np.expm1(-self.beta))
        log_weight = np.logaddexp(-self.beta, log_rest + scipy.special.log_ndtr(u))
        force = np.exp(log_rest - u**2 / 2 - log_weight) / np.sqrt(2 * np.pi * v)
        short, wrong = scipy.special.ndtr(-u), scipy.special.ndtr(-h / v**0.5)
        scale = np.exp(-self.beta - log_weight)
        error = scale * np.minimum(short, wrong) + np.exp(
            np.log(np.maximum(wrong - short, 0)) - log_weight
        )
        return _Response(log_weight, force, -force * (u / v**0.5 + force), scale * short, error)


class _Table:
    """A potential at the nodes of a quadrature that follows its kinks and walls."""

    @on_the_host()
    def __init__(self, potential: Potential, beta: float) -> None:
        self.beta, self._potential = beta, potential.traced(np.dtype(float))
        self._by_width: dict[float, tuple[Floats, Floats, Floats]] = {}

    def bends(self, v: float) -> Floats:
        return np.arange(-4, 4, 4 * max(v, _LEAST_VARIANCE) ** 0.5)

    def response(self, h: Floats, v: float) -> _Response:
        halvings = np.ceil(np.log2(_WIDEST_PANEL / 2 / np.fmax(v, _LEAST_VARIANCE) ** 0.5))
        if (width := _WIDEST_PANEL / 2 ** max(halvings, 0)) not in self._by_width:
            self._by_width[width] = self._quadrature(width)
        gamma, spacings, losses = self._by_width[width]
        logs = np.log(spacings) - self.beta * losses - (h[:, None] - gamma) ** 2 / (2 * v)
        top = logs.max(axis=1)
        weights = np.exp(np.maximum(logs - top[:, None], -300))  # an underflow is slow
        total, *sums = (weights @ np.c_[gamma**0, gamma, gamma**2, losses, gamma < 0]).T
        mean, square, energy, error = sums / total
        is_covered = (abs(mean) < _REACH - 2) & (v >= _LEAST_VARIANCE)
        log_weight = np.where(is_covered, top + np.log(total / np.sqrt(2 * np.pi * v)), np.nan)
        return _Response(
            log_weight, (mean - h) / v, ((square - mean**2) / v - 1) / v, energy, error
        )

    def _quadrature(self, width: float) -> tuple[Floats, Floats, Floats]:
        """Halve each panel in which V is no polynomial, or exp(−V/T) is steep and matters."""
        count = round(_REACH / width)
        lows, least = width * np.arange(-count, count), np.inf
        parts = []
        to_ends = np.linalg.solve(np.vander(_NODES - 0.5).T, np.vander([-0.5, 0.5], len(_NODES)).T)
        for splits in range(_MOST_SPLITS + 1):
            gamma = lows[:, None] + width * np.append(_NODES, [0, 1])
            losses = self._at(gamma)
            least, energies = min(least, losses.min()), self.beta * losses
            misfit = abs(energies[:, :-2] @ to_ends - energies[:, -2:]).max(axis=1)
            is_rough = misfit > 1e-7 * (1 + abs(energies).min(axis=1))
            is_steep = np.ptp(energies, axis=1) > 8
            matters = energies.min(axis=1) < self.beta * least + 200
            is_split = (is_rough | (is_steep & matters)) & (splits < _MOST_SPLITS)
            kept = gamma[~is_split, :-2], width * _WEIGHTS, losses[~is_split, :-2]
            parts.append(np.reshape(np.broadcast_arrays(*kept), (3, -1)))
            if not is_split.any():
                break
            width /= 2
            lows = np.append(lows[is_split], lows[is_split] + width)
        gamma, spacings, losses = np.hstack(parts)
        return gamma, spacings, losses

    @on_the_host()
    def _at(self, gamma: Floats) -> Floats:
        rows = np.resize(gamma, (-(-gamma.size // _AT_ONCE), _AT_ONCE))
        values = [call(Potential.__call__, self._potential, row, optimise=False) for row in rows]
        return np.minimum(np.ravel(values)[: gamma.size], 1e50).reshape(gamma.shape)


def _solved(loss: _Count | _Table, labels: LabelModel, alpha: float) -> tuple[float, ...]:
    """The numbers of a `Gibbs`, and the index that passes 1 where replica symmetry breaks."""

    def evaluate(point: Floats) -> tuple[Floats, tuple[float, ...]]:
        conjugate, pull = np.exp(point[0]), np.sinh(point[1])
        v = 2 / (1 + np.sqrt(1 + 4 * (conjugate + pull**2)))
        overlap, across = pull * v, conjugate * v**2  # R, and q − R²
        q = across + overlap**2
        # Each term of the labels acts as a plain teacher, on whose boundary h has this spread.
        spreads = np.sqrt(across + (overlap * labels.blurs) ** 2)
        edges = np.concatenate([q**0.5 * _SPREADS, spreads.min() * _SPREADS, loss.bends(v)])
        edges = np.unique(np.clip(edges, *q**0.5 * _SPREADS[[0, -1]]))
        h, spacings = panels(edges, _NODES, _WEIGHTS)
        scaled = h[:, None] / spreads
        agreement = scipy.special.ndtr(scaled * labels.gains * overlap / q**0.5) @ labels.shares
        fidelity = 1 - 2 * labels.noise
        weights = (
            2 * spacings * density(h / q**0.5) / q**0.5 * (labels.noise + fidelity * agreement)
        )
        boundary = spacings * (density(scaled) / spreads @ (labels.shares * labels.gains))

        log_weight, force, stiffness, energy, error = loss.response(h, v)
        new = (
            np.log(alpha * weights @ force**2),
            np.arcsinh(alpha * fidelity * MEAN_SIZE * boundary @ force),
        )
        heat = loss.beta * (weights @ energy) if loss.beta < np.inf else 0
        entropy = (np.log(v) + across / v) / 2 + alpha * (weights @ log_weight + heat)
        angle = np.arctan2(np.sqrt(v + across), overlap)
        index = alpha * v**2 * weights @ stiffness**2
        numbers = q, overlap, angle / np.pi, weights @ error, weights @ energy, entropy, index
        return new - point, numbers

    point = np.zeros(2)
    for _ in range(_FIRST_STEPS):
        point = np.clip(point + 0.7 * np.nan_to_num(evaluate(point)[0]), -_LARGEST, _LARGEST)
    root = scipy.optimize.root(lambda at: evaluate(at)[0], point, tol=1e-10).x
    mismatch, numbers = evaluate(root)
    is_solved = abs(mismatch).max() < 1e-7 and np.isfinite(numbers).all()
    return numbers if is_solved else (np.nan,) * len(numbers)
