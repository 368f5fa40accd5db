"""A task as the theory sees it: how the labels depend on one direction, and the inputs' spectrum.

The numbers may be traced.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcap import tasks
from jaxcap.core.checks import choice
from jaxcap.core.precision import epsilon, on_the_host, standard_arithmetic
from jaxcap.core.task import DataModel, Task
from jaxcap.core.types import is_traced
from jaxcap.numerics.linalg import gauss_legendre
from jaxcap.theory._tools import (
    GAUSSIAN_REACH,
    NODES,
    WEIGHTS,
    Floats,
    density,
    integrate,
    shortfall,
    square_shortfall,
)
from jaxcap.theory._tracing import is_jax, only_where, special, xp

# A task, the name of one with its default options, or what the theory knows of one.
TaskLike: TypeAlias = Task | str | DataModel
# NumPy's arrays, or JAX's under a transformation.
Numbers: TypeAlias = Any

_COVERED = {
    make.__name__: make
    for make in (tasks.random, tasks.teacher, tasks.mixture, tasks.random_features)
}
_LOGISTIC_TERMS = 12  # their mixture is within 1e-9 of the logistic function


class NotCoveredError(ValueError):
    """The theory has no formula for what was asked."""


class LabelModel(NamedTuple):
    """How a label depends on s, the standard normal field of the teacher.

    With probability `shares[k]` it is the sign of `gains[k]` s + `blurs[k]` z, for a fresh normal
    z, and is then flipped with probability `noise`. One term without blur is a plain teacher,
    several make logistic labels, and a noise of ½ makes random ones. In a mixture, labels are
    random and each pattern is then moved by `separation` along its label's side of the teacher's
    direction.
    """

    noise: Numbers
    shares: Numbers
    gains: Numbers
    blurs: Numbers
    separation: Numbers


class InputSpectrum(NamedTuple):
    """The eigenvalues of the inputs' covariance, and the fraction of the inputs that has each.

    `signals` are the mean squared covariances of the eigen-directions with s, times N.
    """

    shares: Numbers
    variances: Numbers
    signals: Numbers

    def spanned(self) -> "InputSpectrum":
        """Directions of no variance get no share, and a variance that is safe to divide by."""
        is_real = self.variances != 0
        return self._replace(shares=self.shares * is_real, variances=self.variances + ~is_real)


class TaskModel(NamedTuple):
    labels: LabelModel
    spectrum: InputSpectrum


def data_model(task: TaskLike) -> DataModel:
    if isinstance(task, str):
        task = choice("task", task, _COVERED)()
    if isinstance(task, DataModel):
        return task
    if not isinstance(task, Task):
        raise ValueError(f"task must be a name, or made as in tasks.teacher(), not {task!r}")
    if task._has_real_targets():
        raise NotCoveredError(
            "this formula is for labels; for real targets, use ridge_curve or held_out_mse"
        )
    if (data := task._model()) is None:
        raise NotCoveredError(
            f"the theory does not cover the task {task._maker().__name__}; it covers "
            f"{', '.join(_COVERED)}"
        )
    return data


def refuse(data: DataModel, formula: str, *names: str) -> None:
    """Raise if the task has one of these names, or uses one of these options."""
    for name in names:
        value, default = getattr(data, name, None), DataModel._field_defaults.get(name)
        if is_traced(value) or np.any(np.asarray(value) != default) or name == data.name:
            raise NotCoveredError(f"{formula} does not cover a task with {name}")


def input_variance(data: DataModel) -> Numbers:
    mean = data.input_mean
    return {"binary": 1 - mean**2, "gaussian": 1, "sparse": mean * (1 - mean)}[data.inputs]


def white_model(task: TaskLike, formula: str) -> TaskModel:
    """`model_of`, for a formula that needs uncorrelated inputs."""
    refuse(data_model(task), formula, "covariance", "random_features")
    return model_of(task)


@standard_arithmetic
def model_of(task: TaskLike) -> TaskModel:
    data = data_model(task)
    if data.inputs == "sparse":
        raise NotCoveredError("the theory does not cover sparse inputs, whose mean is not zero")
    labels = _labels(data)
    for name, what in (("input_mean", "biased inputs"), ("label_mean", "unbalanced labels")):
        mean = getattr(data, name)
        if is_traced(mean):
            # A traced value cannot be refused, so the answer becomes NaN.
            labels = labels._replace(noise=only_where(mean == 0, labels.noise))
        elif mean != 0:
            raise NotCoveredError(
                f"the theory does not cover {what} ({name} = {mean:g}), or the bias "
                "that they call for"
            )
    return TaskModel(labels, _spectrum(data))


def _labels(data: DataModel) -> LabelModel:
    noise, separation = data.noise, data.separation
    if (sharpness := data.sharpness) is None:
        return LabelModel(noise, np.ones(1), np.ones(1), np.zeros(1), separation)
    shares, scales = _logistic_scales()
    length = xp.hypot(sharpness, scales)
    return LabelModel(noise, shares, sharpness / length, scales / length, separation)


@functools.cache
def _logistic_scales() -> tuple[Floats, Floats]:
    """Weights and scales such that 1/(1 + exp(−x)) = Σ weight Φ(x/scale).

    A logistic variable is a normal one times twice a Kolmogorov variable. This is Gauss's
    quadrature rule for the logarithm of that factor.
    """
    logs, j = np.linspace(-1, 2.4, 200), np.arange(1, 60)[:, None]
    squares = (j * np.exp(logs)) ** 2
    weights = np.sum(-((-1.0) ** j) * squares * np.exp(-squares / 2), axis=0).clip(0)
    powers = np.vander(logs - 0.5, _LOGISTIC_TERMS, increasing=True)
    basis = np.linalg.qr(np.sqrt(weights)[:, None] * powers)[0]
    nodes, vectors = np.linalg.eigh(basis.T @ (logs[:, None] * basis))
    return vectors[0] ** 2, np.exp(nodes)


def _spectrum(data: DataModel) -> InputSpectrum:
    if data.name == "random_features":
        return _feature_spectrum(data.ratio, data.activation)
    if (covariance := data.covariance) is None:
        return InputSpectrum(np.ones(1), np.ones(1), np.ones(1))
    library = jnp if is_traced(covariance) else np
    variances = library.linalg.eigvalsh(library.asarray(covariance, float))
    if not is_traced(variances) and variances[-1] <= 0:
        raise NotCoveredError("the theory does not cover a covariance of zero")
    rounding = len(variances) * epsilon(variances) * variances[-1]
    variances = xp.where(variances > rounding, variances, 0)
    shares = np.full(len(variances), 1 / len(variances))
    return InputSpectrum(shares, variances, variances**2 / variances.mean())


def _feature_spectrum(ratio: Numbers, activation: Callable[[Array], Array]) -> InputSpectrum:
    """Random features act as their linear part plus independent noise.

    The linear part has the Marchenko-Pastur spectrum, which is integrated over an angle whose
    nodes crowd at the lower edge. The fraction that remains has the eigenvalue 0.
    """
    linear, rest = _activation_powers(activation)
    nodes, weights = gauss_legendre(96)
    angles, spacings = np.pi * nodes**3, 3 * np.pi * nodes**2 * weights
    bulk = (1 - ratio**-0.5) ** 2 + 4 * ratio**-0.5 * np.sin(angles / 2) ** 2
    shares = 2 / np.pi * np.sin(angles) ** 2 * spacings / bulk
    shares, eigenvalues = xp.append(shares, 1 - shares.sum()), xp.append(bulk, 0)
    return InputSpectrum(shares, linear * eigenvalues + rest, linear * eigenvalues / ratio)


def _activation_powers(activation: Callable[[Array], Array]) -> tuple[Numbers, Numbers]:
    """The variance of σ(u) that is linear in a standard normal u, and the rest of it."""
    # Many short pieces, since σ may have kinks.
    nodes, weights = gauss_legendre(3, panels=int(256 * GAUSSIAN_REACH))
    u = GAUSSIAN_REACH * nodes
    weights = 2 * GAUSSIAN_REACH * weights * density(u)
    # Scoped float64 cannot be entered from inside a transformation.
    with contextlib.nullcontext() if is_traced(activation(jnp.ones(1))) else on_the_host():
        values: Numbers = activation(jnp.asarray(np.stack([u, -u])))
        above, below = values if is_traced(values) else np.asarray(values, float)
    gain, size = xp.sum(weights * u * above), xp.sum(weights * above**2)
    rest = xp.sum(weights * (above - gain * u) ** 2)
    is_odd = xp.sum(weights * (above + below) ** 2) < 1e-10 * size
    if not (is_traced(is_odd) or is_odd):
        raise NotCoveredError(
            "the theory needs an odd activation, with σ(−u) = −σ(u), that is finite and not "
            "zero, such as jnp.sign or jnp.tanh"
        )
    return xp.where(is_odd, gain**2, np.nan), xp.where(rest > 1e-12 * size, rest, 0)


# The distribution of t, a fresh pattern's stability in units of its spread.
#
# It depends on the labels, and on the angle between student and teacher. Each term of the labels
# acts as a plain teacher at a wider angle θ, for which t has the density 2 φ(t) Φ(t cot θ).

MEAN_SIZE = np.sqrt(2 / np.pi)  # E |s|: how much of the teacher's field its sign carries


def label_signal(labels: LabelModel) -> float:
    """E y s, for the label y and the teacher's field s."""
    return (1 - 2 * labels.noise) * MEAN_SIZE * (labels.shares @ labels.gains) + labels.separation


def is_noiseless(labels: LabelModel) -> Numbers:
    """Whether a teacher's weights, or their negative, store every pattern."""
    return (labels.noise * (1 - labels.noise) == 0) & xp.all(labels.blurs < 1e-4)


def fresh_error(labels: LabelModel, angle: Floats) -> Floats:
    """The disagreement with the noiseless teacher, or the error on a mixture."""
    mixed = special.ndtr(-labels.separation * xp.cos(angle))
    return xp.where(labels.separation != 0, mixed, angle / np.pi)


def share_below(labels: LabelModel, angle: Numbers, level: Numbers) -> Numbers:
    """P(t ≤ level)."""
    taught = _skew_normal_cdf(level[..., None], *_terms(labels, angle)) @ labels.shares
    random = special.ndtr(level - labels.separation * xp.cos(angle))
    return xp.maximum((1 - 2 * labels.noise) * taught + 2 * labels.noise * random, 0)


def _skew_normal_cdf(level: Numbers, cosines: Numbers, sines: Numbers) -> Numbers:
    """By Owen's T, which JAX lacks. There it is Craig's integral, which suits float32's tails."""
    below, sines = special.ndtr(level), xp.maximum(sines, np.finfo(sines.dtype).tiny ** 0.25)
    if not is_jax(level, sines):
        return below - 2 * special.owens_t(level, cosines / sines)
    # The nodes crowd at the angle 0, where the integrand is steep for a small level.
    along, weights = (each.astype(sines.dtype) for each in (NODES**3, 3 * NODES**2 * WEIGHTS))
    angles = jnp.arctan2(sines, jnp.where(cosines < 0, -cosines, cosines))
    reach = jnp.maximum(jnp.sin(angles[..., None] * along), abs(level[..., None]) / 40 + 1e-18)
    tails = jnp.exp(-((level[..., None] / reach) ** 2) / 2) @ weights * angles / np.pi
    # A student that opposes the teacher has the mirror image of the distribution.
    mirrored = jnp.minimum(2 * below, 1) - tails
    return jnp.where(cosines < 0, mirrored, jnp.maximum(2 * below - 1, 0) + tails)


def margin_cost(labels: LabelModel, angle: Floats, kappa: Floats) -> Floats:
    """E (κ − t)₊². The teacher's part is integrated, as its closed form cancels at small angles."""
    cosines, sines = _terms(labels, angle)
    top = kappa[..., None] / sines
    ends = (-GAUSSIAN_REACH, 0, GAUSSIAN_REACH, GAUSSIAN_REACH / sines)
    edges = xp.stack([xp.minimum(top, end) for end in ends])
    pieces = integrate(
        lambda u: 2 * (top - u) ** 2 * density(sines * u) * special.ndtr(cosines * u),
        edges[:-1],
        edges[1:],
    )
    taught = (sines**3 * pieces.sum(axis=0)) @ labels.shares
    random = square_shortfall(kappa - labels.separation * xp.cos(angle))
    return (1 - 2 * labels.noise) * taught + 2 * labels.noise * random


def margin_pull(labels: LabelModel, angle: Floats, kappa: Floats) -> Floats:
    """The overlap with the teacher that is gained, per unit of load, by lifting every t to κ."""
    _, sines = _terms(labels, angle)
    taught = (labels.gains * sines * shortfall(kappa[..., None] / sines)) @ labels.shares
    clouds = labels.separation * shortfall(kappa - labels.separation * xp.cos(angle))
    return (1 - 2 * labels.noise) * MEAN_SIZE * taught + clouds


def _terms(labels: LabelModel, angle: Floats) -> tuple[Floats, Floats]:
    """The cosine and sine of each term's angle, along a new last axis."""
    angle = angle[..., None]
    return labels.gains * xp.cos(angle), xp.hypot(labels.blurs, labels.gains * xp.sin(angle))
