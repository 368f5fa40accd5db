"""The distribution of t, a fresh pattern's stability in units of its spread.

It depends on the labels, and on the angle between student and teacher. Each term of the labels
acts as a plain teacher at a wider angle θ, for which t has the density 2 φ(t) Φ(t cot θ).
"""

import numpy as np
import scipy

from jaxcap.theory._tools import (
    GAUSSIAN_REACH,
    Floats,
    density,
    integrate,
    shortfall,
    square_shortfall,
)
from jaxcap.theory.model import LabelModel

MEAN_SIZE = np.sqrt(2 / np.pi)  # E |s|: how much of the teacher's field its sign carries


def label_signal(labels: LabelModel) -> float:
    """E y s, for the label y and the teacher's field s."""
    return (1 - 2 * labels.noise) * MEAN_SIZE * (labels.shares @ labels.gains) + labels.separation


def has_signal(labels: LabelModel) -> bool:
    return bool(label_signal(labels) != 0)


def is_noiseless(labels: LabelModel) -> bool:
    """Whether a teacher's weights, or their negative, store every pattern."""
    return labels.noise in (0, 1) and bool(np.all(labels.blurs < 1e-4))


def fresh_error(labels: LabelModel, angle: Floats) -> Floats:
    """The disagreement with the noiseless teacher, or the error on a mixture."""
    if labels.separation:
        return scipy.special.ndtr(-labels.separation * np.cos(angle))
    return angle / np.pi


def share_below(labels: LabelModel, angle: Floats, level: Floats) -> Floats:
    """P(t ≤ level), through Owen's T."""
    cosines, sines = _terms(labels, angle)
    skew = 2 * scipy.special.owens_t(level[..., None], cosines / sines) @ labels.shares
    centred = scipy.special.ndtr(level - labels.separation * np.cos(angle))
    return np.maximum(centred - (1 - 2 * labels.noise) * skew, 0)


def margin_cost(labels: LabelModel, angle: Floats, kappa: Floats) -> Floats:
    """E (κ − t)₊². The teacher's part is integrated, as its closed form cancels at small angles."""
    cosines, sines = _terms(labels, angle)
    top = kappa[..., None] / sines
    ends = (-GAUSSIAN_REACH, 0, GAUSSIAN_REACH, GAUSSIAN_REACH / sines)
    edges = np.stack([np.minimum(top, end) for end in ends])
    pieces = integrate(
        lambda u: 2 * (top - u) ** 2 * density(sines * u) * scipy.special.ndtr(cosines * u),
        edges[:-1],
        edges[1:],
    )
    taught = (sines**3 * pieces.sum(axis=0)) @ labels.shares
    random = square_shortfall(kappa - labels.separation * np.cos(angle))
    return (1 - 2 * labels.noise) * taught + 2 * labels.noise * random


def margin_pull(labels: LabelModel, angle: Floats, kappa: Floats) -> Floats:
    """The overlap with the teacher that is gained, per unit of load, by lifting every t to κ."""
    _, sines = _terms(labels, angle)
    taught = (labels.gains * sines * shortfall(kappa[..., None] / sines)) @ labels.shares
    clouds = labels.separation * shortfall(kappa - labels.separation * np.cos(angle))
    return (1 - 2 * labels.noise) * MEAN_SIZE * taught + clouds


def _terms(labels: LabelModel, angle: Floats) -> tuple[Floats, Floats]:
    """The cosine and sine of each term's angle, along a new last axis."""
    angle = angle[..., None]
    return labels.gains * np.cos(angle), np.hypot(labels.blurs, labels.gains * np.sin(angle))
