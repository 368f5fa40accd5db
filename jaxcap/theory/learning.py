"""The learning curves of the classic rules at large N."""

from typing import NamedTuple

import numpy as np
import scipy

from jaxcap.core.types import ArrayLike
from jaxcap.theory import fields
from jaxcap.theory._tools import Floats, Values, bisect, density, loads, result
from jaxcap.theory.bayes import posterior_overlap
from jaxcap.theory.gardner import optimal_student
from jaxcap.theory.model import TaskLike, TaskModel, data_model, model_of, refuse, white_model


class Errors(NamedTuple):
    training_error: Floats
    generalization_error: Floats


def feature_matrix_stability(alpha: ArrayLike, *, task: TaskLike = "random") -> Values:
    """The stability that the Feature Matrix, like the pseudo-inverse, gives every pattern.

    For random labels it is √((1 − α)/α), so that α = 1/(1 + κ²). Asymptotic.

    Args:
        alpha: the loads.
        task: a task with unbiased inputs and labels, or its name.

    Returns:
        κ, with the shape of `alpha`; NaN beyond α = 1, where the patterns cannot all have it.

    >>> round(jaxcap.theory.feature_matrix_stability(0.2), 6)
    2.0

    References:
        Personnaz, Guyon and Dreyfus, J. Physique Lett. 46, L359 (1985).
    """
    return result(least_squares(model_of(task), loads(alpha)).common_stability)


class LeastSquares(NamedTuple):
    training_error: Floats
    generalization_error: Floats
    common_stability: Floats  # NaN unless every pattern is fitted exactly


def least_squares(model: TaskModel, alpha: Floats, ridge: float = 0.0) -> LeastSquares:
    """The minimiser of Σ (1 − y w·x)² + `ridge` N |w|², which is the shortest one without a ridge.

    Each eigenvalue of the covariance acts as if raised by a shift, which solves
    shift (α − freedom) = ridge. There `freedom` is the number of fitted parameters over N.
    """
    labels, spectrum = model
    shares, variances, signals = (part[spectrum.variances > 0] for part in spectrum)

    def mean(numerators: Floats, shift: Floats, power: int = 1) -> Floats:
        return numerators / (shift[..., None] + variances) ** power @ shares

    def excess(log_shift: Floats) -> Floats:
        shift = np.exp(log_shift)
        return shift * (alpha - mean(variances, shift)) - ridge

    is_full = (ridge == 0) & (alpha >= shares.sum())
    shift = np.where(is_full, 0, np.exp(bisect(excess, np.full_like(alpha, -100), 100.0)))
    is_exact_fit = (ridge == 0) & (alpha <= shares.sum())
    # The fraction of its distance from 1 by which training moves a pattern's field.
    moved = np.where(is_exact_fit, 1, mean(variances, shift) / alpha)

    reach, signal = mean(signals, shift), fields.label_signal(labels)
    drive = signal / (1 + labels.separation**2 * reach)
    along = drive * reach
    bias = drive**2 * np.maximum(mean(signals * variances, shift, 2) - reach**2, 0)
    residual = 1 - 2 * signal * along + (1 + labels.separation**2) * along**2 + bias
    amplification = mean(variances**2, shift, 2) / alpha
    with np.errstate(divide="ignore", invalid="ignore"):  # the weights are infinite at α = 1
        residual = residual / np.maximum(1 - amplification, 0)
        across = np.sqrt(bias + residual * amplification)
        level = np.where(is_exact_fit, -np.inf, -moved / (1 - moved) / np.hypot(along, across))
    length = np.sqrt(
        drive**2 * mean(signals, shift, 2) + residual * mean(variances, shift, 2) / alpha
    )
    angle = np.arctan2(across, along)
    return LeastSquares(
        fields.share_below(labels, angle, level),
        fields.fresh_error(labels, angle),
        np.where(is_exact_fit, 1 / length, np.nan),
    )


def feature_matrix_errors(task: TaskLike, alpha: Floats) -> Errors:
    """Up to saturation it is the pseudo-inverse, and beyond it a spiked covariance model.

    With c = E[y s], the covariance of [y | x] is the identity but for the eigenvalues 1 ± c. The
    weights come from the sample's weakest eigenvector, which overlaps the true one only from
    α = 1/c² on. Below that the student is orthogonal to the teacher.
    """
    model, data = model_of(task), data_model(task)
    below = least_squares(model, np.minimum(alpha, 1))
    is_spiked = data.name in ("teacher", "random") and data.covariance is None
    training = generalization = np.full_like(alpha, np.nan)
    if is_spiked and data.sharpness is None:
        signal = fields.label_signal(model.labels)
        has_learned = alpha * signal**2 > 1
        with np.errstate(divide="ignore", invalid="ignore"):
            lift = 1 / (alpha * abs(signal) - 1)  # of a pattern's stability, by its own label
            square = np.where(has_learned, (1 - 1 / (alpha * signal**2)) * (1 + lift), 0)
            cosine = np.sign(signal) * np.sqrt(square / (2 - square))
            level = -abs(cosine) * lift
        angle = np.arccos(cosine)
        training = np.where(has_learned, fields.share_below(model.labels, angle, level), np.nan)
        generalization = fields.fresh_error(model.labels, angle)
    return Errors(
        np.where(alpha <= 1, below.training_error, training),
        np.where(alpha <= 1, below.generalization_error, generalization),
    )


def hebb_errors(task: TaskLike, alpha: Floats) -> Errors:
    labels, (shares, variances, signals) = model_of(task)
    drive, reach = alpha * fields.label_signal(labels), shares @ signals
    bias = drive**2 * max(shares @ (signals * variances) - reach**2, 0)
    along, across = drive * reach, np.sqrt(bias + alpha * (shares @ variances**2))
    # A pattern adds the inputs' mean variance to its own field.
    angle, level = np.arctan2(across, along), -(shares @ variances) / np.hypot(along, across)
    return Errors(fields.share_below(labels, angle, level), fields.fresh_error(labels, angle))


def clipped_hebb_errors(task: TaskLike, alpha: Floats) -> Errors:
    """Before clipping, a weight is `drive` times the teacher's plus a standard normal."""
    labels = white_model(task, "the theory of clipped_hebb").labels
    drive = np.sqrt(alpha) * fields.label_signal(labels)
    if data_model(task).weights == "binary":
        overlap, density_at_zero = scipy.special.erf(drive / np.sqrt(2)), density(drive)
    else:
        overlap = fields.MEAN_SIZE * drive / np.hypot(1, drive)
        density_at_zero = fields.MEAN_SIZE / 2 / np.hypot(1, drive)
    # A pattern raises its own field by turning the signs of the weights near zero.
    angle, level = np.arccos(overlap), -2 * density_at_zero / np.sqrt(alpha)
    return Errors(fields.share_below(labels, angle, level), fields.fresh_error(labels, angle))


def max_stability_errors(task: TaskLike, alpha: Floats) -> Errors:
    labels = white_model(task, "the theory of max_stability").labels
    angle, kappa = optimal_student(labels, alpha)
    where_stored = np.where(kappa > -1e-14, 0, np.nan)  # κ is 0 at the capacity, but for rounding
    return Errors(where_stored, where_stored + fields.fresh_error(labels, angle))


def _posterior(rule: str, task: TaskLike, alpha: Floats) -> tuple[Floats, Floats]:
    data, formula = data_model(task), f"the theory of {rule}"
    refuse(data, formula, "random", "mixture", "sharpness")
    noise = white_model(task, formula).labels.noise
    return posterior_overlap(alpha, noise, data.weights == "binary")


def gibbs_errors(task: TaskLike, alpha: Floats) -> Errors:
    """The overlap with the teacher is q."""
    refuse(data_model(task), "the theory of gibbs", "weights")
    q, gap = _posterior("gibbs", task, alpha)
    return Errors(np.full_like(q, np.nan), np.arctan2(np.sqrt(gap * (1 + q)), q) / np.pi)


def bayes_errors(task: TaskLike, alpha: Floats) -> Errors:
    """The overlap with the teacher is √q."""
    q, gap = _posterior("bayes", task, alpha)
    return Errors(np.full_like(q, np.nan), np.arctan2(np.sqrt(gap), np.sqrt(q)) / np.pi)
