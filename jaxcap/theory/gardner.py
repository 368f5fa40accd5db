"""The optimal perceptron at large N: its capacity, its stability and its overlap with a teacher."""

from typing import Any, NamedTuple

import numpy as np

from jaxcap.core.checks import is_binary, weight_signs
from jaxcap.core.precision import standard_arithmetic
from jaxcap.core.task import DataModel
from jaxcap.core.types import ArrayLike, is_traced
from jaxcap.theory._tools import (
    GAUSSIAN_REACH,
    Floats,
    Values,
    bisect,
    checked,
    density,
    elementwise,
    loads,
    result,
    shortfall,
    square_shortfall,
    stability_levels,
)
from jaxcap.theory._tracing import is_jax, never_traced, only_where, safe_root, special, xp
from jaxcap.theory.intervals import capacity, checked_rsb
from jaxcap.theory.model import (
    LabelModel,
    NotCoveredError,
    TaskLike,
    data_model,
    input_variance,
    is_noiseless,
    label_signal,
    margin_cost,
    margin_pull,
    model_of,
    refuse,
    white_model,
)
from jaxcap.theory.volumes import binary_capacity


@standard_arithmetic
def gardner_capacity(
    kappa: ArrayLike = 0.0,
    rsb: int = 0,
    *,
    input_mean: ArrayLike = 0.0,
    label_mean: ArrayLike = 0.0,
    fit_bias: bool = False,
    task: TaskLike = "random",
    signs: ArrayLike | None = None,
    weights: str = "real",
) -> Values:
    """Gardner's capacity: the largest load at which all patterns can have stability κ = `kappa`.

    For random labels it is 1 / E (κ − t)₊², where t is standard normal, E is the mean and
    (u)₊ = max(u, 0). This is asymptotic for κ ≥ 0, and an upper bound for κ < 0. Biased labels
    raise it if the unit can shift its field, either by its bias b or through inputs of non-zero
    mean. For other tasks it is the load up to which their data is separable, which is infinite for
    a noiseless teacher.

    Args:
        kappa: the minimum stability.
        rsb: the steps of replica symmetry breaking. 1 lowers the bound for a negative κ to a
            prediction. It needs plain random labels, and cannot be traced.
        input_mean: the mean of ±1 inputs with random labels, as in `tasks.random`.
        label_mean: the mean of those labels. Unlike a task's, both means may be arrays.
        fit_bias: whether the unit has a bias.
        task: a task or its name. Correlated inputs and random features need κ = 0.
        signs: +1, −1 or 0 (free), for each weight or once for all, as in Dale's law. With random
            labels, a weight of fixed sign counts as half a weight.
        weights: "real", or "binary" for ±1 weights, which needs κ ≥ 0 and unbiased random labels.

    Returns:
        α_c, with the shape of the numeric arguments.

    >>> capacity = jaxcap.theory.gardner_capacity
    >>> capacity([0, 0.5]).round(3)
    array([2.   , 0.961])
    >>> round(capacity(input_mean=0.8, label_mean=0.8), 3)
    3.913
    >>> round(capacity(task=jaxcap.tasks.teacher(noise=0.1)), 3)
    2.992
    >>> round(capacity(signs=1), 3), round(capacity(weights="binary"), 3)
    (1.0, 0.833)

    References:
        Gardner, J. Phys. A 21, 257 (1988). Candès and Sur, Ann. Statist. 48, 27 (2020).
        Amit, Campbell and Wong, J. Phys. A 22, 4687 (1989). Krauth and Mézard, J. Physique 50,
        3057 (1989).
    """
    kappa, data = checked("kappa", kappa), _with_means(task, input_mean, label_mean)
    fixed = _share_of_fixed_signs(signs)
    has_signs = is_jax(fixed) or fixed > 0
    if checked_rsb(rsb):
        if is_jax(kappa):
            raise TypeError("gardner_capacity cannot be traced with rsb=1")
        formula = "the capacity with rsb=1"
        refuse(data, formula, "teacher", "mixture", "random_features")
        refuse(data, formula, "covariance", "input_mean", "label_mean")
        if has_signs or fit_bias or is_binary(weights):
            raise NotCoveredError(f"{formula} does not cover signs, a bias or ±1 weights")
        kappa = np.broadcast_arrays(kappa, data.input_mean, data.label_mean)[0]
        return elementwise(lambda k: capacity([(1, [(k, np.inf)])], k < 0), kappa)
    if is_binary(weights):
        formula = "the capacity of ±1 weights"
        refuse(data, formula, "teacher", "mixture", "random_features")
        refuse(data, formula, "covariance", "input_mean", "label_mean")
        if has_signs:
            raise NotCoveredError(f"{formula} does not cover signs")
        return result(binary_capacity(kappa))
    if has_signs:
        formula = "the capacity with signs"
        refuse(data, formula, "teacher", "mixture", "random_features", "covariance")
        if not fit_bias:
            refuse(data, f"{formula} and without fit_bias", "input_mean")
    if data.name == "random" and data.covariance is None:
        return result((1 - fixed / 2) * _storage_capacity(kappa, data, fit_bias))
    return result(_separable_load(kappa, data))


def _share_of_fixed_signs(signs: ArrayLike | None) -> Floats:
    given = weight_signs("signs", 0 if signs is None else signs)
    given = given if is_traced(given) else np.asarray(given)
    is_fixed = only_where(~xp.isnan(given), given != 0)
    if not is_fixed.size:
        raise ValueError("signs is empty")
    return is_fixed.mean(dtype=float)


def _with_means(task: TaskLike, input_mean: ArrayLike, label_mean: ArrayLike) -> DataModel:
    data = data_model(task)
    means: Any = {
        name: checked(name, mean, lambda mean: abs(mean) < 1, "between −1 and 1")
        for name, mean in (("input_mean", input_mean), ("label_mean", label_mean))
    }
    if isinstance(task, str) and task == "random":
        return data._replace(**means)
    if any(is_jax(mean) or mean.any() for mean in means.values()):
        raise ValueError("with a task, give input_mean and label_mean to the task itself")
    return data


def _storage_capacity(kappa: Floats, data: DataModel, fit_bias: bool) -> Floats:
    """For random labels, at the best shift of the field."""
    mean, label_mean = data.input_mean, data.label_mean
    k = kappa / xp.sqrt(input_variance(data))
    on, off = (1 + label_mean) / 2, (1 - label_mean) / 2
    reach = abs(k) + GAUSSIAN_REACH
    shift = bisect(lambda v: off * shortfall(k + v) - on * shortfall(k - v), -reach, reach)
    shift = xp.where(bool(fit_bias) | (mean != 0), shift, 0)
    with np.errstate(divide="ignore", over="ignore"):
        return 1 / (on * square_shortfall(k - shift) + off * square_shortfall(k + shift))


def _separable_load(kappa: Floats, data: DataModel) -> Floats:
    """The largest sin²θ / E (κ − t)₊² over the angle θ to the teacher."""
    is_white = data.covariance is None and data.name != "random_features"
    if is_jax(kappa):
        kappa = only_where((kappa == 0) | (kappa > 0) & is_white, kappa)
    elif kappa.min(initial=0) < 0:
        raise NotCoveredError("the capacity for a negative kappa covers only plain random labels")
    elif kappa.any():
        refuse(data, "the capacity for a positive kappa", "covariance", "random_features")
    labels, spectrum = model_of(data)
    # Whitening keeps a set separable. What the inputs miss of the teacher's field blurs the labels.
    shares, variances, signals = spectrum.spanned()
    missed = xp.maximum(1 - shares @ (signals / variances), 0)
    labels = _mirrored(labels)._replace(
        gains=labels.gains * safe_root(1 - missed),
        blurs=xp.hypot(labels.blurs, labels.gains * safe_root(missed)),
    )

    def loss_of_capacity(angle: Floats) -> Floats:
        cost = margin_cost(labels, angle, kappa)
        pull = margin_pull(labels, angle, kappa)
        return xp.sin(angle) ** 2 * pull - xp.cos(angle) * cost

    angle = bisect(loss_of_capacity, xp.zeros_like(kappa), np.pi / 2)
    with np.errstate(divide="ignore", over="ignore"):
        cost = xp.abs(margin_cost(labels, angle, kappa))  # it may underflow to just below 0
        load = shares.sum() * xp.sin(angle) ** 2 / cost
    return xp.where((kappa == 0) & is_noiseless(labels), np.inf, load)


@standard_arithmetic
def gardner_stability(alpha: ArrayLike, *, task: TaskLike = "random") -> Values:
    """The largest stability that all patterns can have at load `alpha`.

    It inverts `gardner_capacity`. Asymptotic, except beyond the load at which the data stops being
    separable, where it is negative and an upper bound.

    Args:
        alpha: the loads.
        task: a task with unbiased, uncorrelated inputs, or its name.

    Returns:
        κ, with the shape of `alpha`.

    >>> round(jaxcap.theory.gardner_stability(1.0), 4)
    0.4707

    References:
        Gardner, J. Phys. A 21, 257 (1988).
    """
    labels = white_model(task, "the optimal stability").labels
    return result(optimal_student(labels, loads(alpha)).kappa)


class OptimalStabilities(NamedTuple):
    """The distribution of max(t, κ): a mass at κ, and the normal density above it.

    >>> round(jaxcap.theory.optimal_stabilities(2.0).support_fraction, 3)
    0.5
    """

    kappa: Values
    support_fraction: Values
    mean: Values

    @never_traced
    def cdf(self, gamma: ArrayLike) -> Values:
        """The fraction of the stabilities that are at most `gamma`."""
        at = stability_levels(gamma)
        return result(np.where(at < self.kappa, 0, special.ndtr(at)))

    @never_traced
    def density(self, gamma: ArrayLike) -> Values:
        """The density of the stabilities above κ."""
        at = stability_levels(gamma)
        return result(np.where(at < self.kappa, 0, density(at)))


@never_traced
def optimal_stabilities(alpha: ArrayLike) -> OptimalStabilities:
    """How stabilities are distributed at the optimum, for random labels. Asymptotic.

    Args:
        alpha: the loads, up to 2.

    Returns:
        `kappa`, the `support_fraction` of patterns with stability exactly κ, the `mean`, and the
        functions `cdf` and `density`.

    >>> round(jaxcap.theory.optimal_stabilities(1.0).support_fraction, 3)
    0.681

    References:
        Kepler and Abbott, J. Physique 49, 1657 (1988).
    """
    kappa = gardner_stability(checked("alpha", alpha, lambda alpha: alpha <= 2, "at most 2"))
    return OptimalStabilities(kappa, result(special.ndtr(kappa)), result(shortfall(kappa)))


class OptimalStudent(NamedTuple):
    angle: Floats  # to the teacher
    kappa: Floats


def optimal_student(labels: LabelModel, alpha: Floats) -> OptimalStudent:
    """Solve cos θ = α `margin_pull` and sin²θ = α `margin_cost` for the angle θ and κ."""
    untaught = bisect(lambda k: alpha * square_shortfall(k) - 1, -40.0, alpha**-0.5)
    # This angle is π/2, and has the right slope towards a weak signal.
    pull = margin_pull(labels, np.asarray(np.pi / 2), untaught)
    has_signal = label_signal(labels) != 0
    if not (is_jax(has_signal) or has_signal):
        return OptimalStudent(np.pi / 2 - alpha * pull, untaught)
    taught = _mirrored(labels._replace(noise=xp.where(has_signal, labels.noise, 0.25)))

    def stability(angle: Floats) -> Floats:
        wanted = xp.cos(angle) / alpha
        return bisect(
            lambda kappa: margin_pull(taught, angle, kappa) - wanted,
            -GAUSSIAN_REACH,
            wanted / label_signal(taught) + taught.separation,
        )

    def slack(angle: Floats) -> Floats:
        return xp.sin(angle) ** 2 - alpha * margin_cost(taught, angle, stability(angle))

    angle = bisect(slack, xp.zeros_like(alpha), np.pi / 2)
    unmirrored = xp.where(labels.noise > 0.5, np.pi - angle, angle)
    return OptimalStudent(
        xp.where(has_signal, unmirrored, np.pi / 2 - alpha * pull),
        xp.where(has_signal, stability(angle), untaught),
    )


def _mirrored(labels: LabelModel) -> LabelModel:
    """Labels that are mostly flipped are those of the opposite teacher."""
    return labels._replace(noise=xp.where(labels.noise > 0.5, 1 - labels.noise, labels.noise))
