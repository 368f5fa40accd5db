"""Each rule's curves at large N. A rule claims its own, and what is not claimed gets no curve."""

import contextlib
import functools
import inspect
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np

from jaxcap.compiling.snapshots import has_nan
from jaxcap.core.checks import choice, flag, function_name
from jaxcap.core.precision import epsilon, standard_arithmetic
from jaxcap.core.task import DataModel
from jaxcap.core.types import ArrayLike, is_traced
from jaxcap.theory._tools import Floats, Values, bisect, density, loads, result
from jaxcap.theory._tracing import only_where, safe_root, special, xp
from jaxcap.theory.gardner import gardner_stability, optimal_student
from jaxcap.theory.model import (
    MEAN_SIZE,
    NotCoveredError,
    TaskLike,
    TaskModel,
    data_model,
    fresh_error,
    input_variance,
    label_signal,
    model_of,
    refuse,
    share_below,
    white_model,
)
from jaxcap.theory.potentials import predict
from jaxcap.theory.volumes import posterior_overlap


class Errors(NamedTuple):
    training_error: Floats
    generalization_error: Floats


@standard_arithmetic
def feature_matrix_stability(
    alpha: ArrayLike, *, task: TaskLike = "random", fit_bias: bool = False
) -> Values:
    """The stability that the Feature Matrix, like the pseudo-inverse, gives every pattern.

    For random labels it is √((1 − α)/α), so that α = 1/(1 + κ²). Biased inputs multiply that by
    their standard deviation. They or a bias can also take up the labels' mean m, which divides it
    by √(1 − m²). Asymptotic.

    Args:
        alpha: the loads.
        task: a task or its name. Only `tasks.random` may have biased inputs or labels.
        fit_bias: whether the unit has a bias.

    Returns:
        κ, with the shape of `alpha`; NaN beyond α = 1, where the patterns cannot all have it.

    >>> round(jaxcap.theory.feature_matrix_stability(0.2), 6)
    2.0

    References:
        Personnaz, Guyon and Dreyfus, J. Physique Lett. 46, L359 (1985).
    """
    return result(_common_stability(data_model(task), loads(alpha), flag("fit_bias", fit_bias)))


def _common_stability(
    data: DataModel, alpha: Floats, fit_bias: bool, n: int | None = None
) -> Floats:
    if data.name != "random" or data.covariance is not None:
        return least_squares(model_of(data), alpha).common_stability
    # The inputs' mean adds a term of rank one to their Gram matrix, which acts as a costly bias.
    variance, strength = input_variance(data), alpha * (n or 1) * data.input_mean**2
    taken_up = 1 if fit_bias else strength / (strength + variance) if n else strength > 0
    square = variance / (alpha * (1 - taken_up * data.label_mean**2))
    room = xp.where(alpha < 1, 1 - alpha, alpha)
    return only_where(alpha <= 1, only_where(alpha < 1, xp.sqrt(square * room), 0))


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
    shares, variances, signals = spectrum.spanned()

    def mean(numerators: Floats, shift: Floats, power: int = 1) -> Floats:
        return numerators / (shift[..., None] + variances) ** power @ shares

    def excess(log_shift: Floats) -> Floats:
        shift = xp.exp(log_shift)
        return shift * (alpha - mean(variances, shift)) - ridge

    is_full = (ridge == 0) & (alpha >= shares.sum())
    shift = xp.where(is_full, 0, xp.exp(bisect(excess, xp.full_like(alpha, -80), 80.0)))
    is_exact_fit = (ridge == 0) & (alpha <= shares.sum())
    # The fraction of its distance from 1 by which training moves a pattern's field. An exact fit
    # has no errors to count, so there any number will do.
    moved = xp.where(is_exact_fit, 0.5, mean(variances, shift) / alpha)

    reach, signal = mean(signals, shift), label_signal(labels)
    drive = signal / (1 + labels.separation**2 * reach)
    along = drive * reach
    bias = drive**2 * xp.maximum(mean(signals * variances, shift, 2) - reach**2, 0)
    residual = 1 - 2 * signal * along + (1 + labels.separation**2) * along**2 + bias
    amplification = mean(variances**2, shift, 2) / alpha
    is_finite = ~(amplification >= 1)  # the weights are infinite at α = 1
    residual = residual / xp.where(is_finite, 1 - amplification, 1)
    across = xp.sqrt(bias + residual * amplification)
    level = -moved / (1 - moved) / xp.hypot(along, across)
    length = xp.sqrt(
        drive**2 * mean(signals, shift, 2) + residual * mean(variances, shift, 2) / alpha
    )
    angle = only_where(is_finite, xp.arctan2(across, along), np.pi / 2)
    return LeastSquares(
        xp.where(is_exact_fit, 0, share_below(labels, angle, level)),
        fresh_error(labels, angle),
        only_where(is_exact_fit, only_where(is_finite, 1 / length, 0)),
    )


def feature_matrix_errors(task: TaskLike, alpha: Floats) -> Errors:
    """Up to saturation it is the pseudo-inverse, and beyond it a spiked covariance model.

    With c = E[y s], the covariance of [y | x] is the identity but for the eigenvalues 1 ± c. The
    weights come from the sample's weakest eigenvector, which overlaps the true one only from
    α = 1/c² on. Below that the student is orthogonal to the teacher.
    """
    model, data = model_of(task), data_model(task)
    is_exact_fit, signal = alpha <= 1, label_signal(model.labels)
    below = least_squares(model, xp.where(is_exact_fit, alpha, 0.5))
    is_spiked = data.name in ("teacher", "random") and data.covariance is None
    is_spiked &= data.sharpness is None
    has_learned = is_spiked & (alpha * signal**2 > 1)
    # Before the transition these stand-ins keep the formulas finite.
    load, size = xp.where(has_learned, alpha, 2), xp.where(has_learned, abs(signal), 0.9)
    lift = 1 / (load * size - 1)  # of a pattern's stability, by its own label
    square = (1 - 1 / (load * size**2)) * (1 + lift)
    cosine = xp.where(has_learned, xp.sign(signal) * xp.sqrt(square / (2 - square)), 0)
    angle = xp.arccos(cosine)
    training = xp.where(is_exact_fit, 0, share_below(model.labels, angle, -abs(cosine) * lift))
    fresh = xp.where(is_exact_fit, below.generalization_error, fresh_error(model.labels, angle))
    return Errors(
        only_where(is_exact_fit | has_learned, training),
        only_where(is_exact_fit | is_spiked, fresh),
    )


def hebb_errors(task: TaskLike, alpha: Floats) -> Errors:
    labels, (shares, variances, signals) = model_of(task)
    drive, reach = alpha * label_signal(labels), shares @ signals
    bias = drive**2 * xp.maximum(shares @ (signals * variances) - reach**2, 0)
    along, across = drive * reach, xp.sqrt(bias + alpha * (shares @ variances**2))
    # A pattern adds the inputs' mean variance to its own field.
    angle, level = xp.arctan2(across, along), -(shares @ variances) / xp.hypot(along, across)
    return Errors(share_below(labels, angle, level), fresh_error(labels, angle))


def clipped_hebb_errors(task: TaskLike, alpha: Floats) -> Errors:
    """Before clipping, a weight is `drive` times the teacher's plus a standard normal."""
    labels = white_model(task, "the theory of clipped_hebb").labels
    drive = xp.sqrt(alpha) * label_signal(labels)
    if data_model(task).weights == "binary":
        right, wrong = (safe_root(special.ndtr(side * drive)) for side in (1, -1))
        angle, density_at_zero = 2 * xp.arctan2(wrong, right), density(drive)
    else:
        angle = xp.arccos(MEAN_SIZE * drive / xp.hypot(1, drive))
        density_at_zero = MEAN_SIZE / 2 / xp.hypot(1, drive)
    # A pattern raises its own field by turning the signs of the weights near zero.
    level = -2 * density_at_zero / xp.sqrt(alpha)
    return Errors(share_below(labels, angle, level), fresh_error(labels, angle))


def max_stability_errors(task: TaskLike, alpha: Floats) -> Errors:
    labels = white_model(task, "the theory of max_stability").labels
    angle, kappa = optimal_student(labels, alpha)
    return Errors(
        *(only_where(_is_stored(kappa), e) for e in (0 * kappa**2, fresh_error(labels, angle)))
    )


def _is_stored(kappa: Floats) -> np.ndarray:
    """κ is 0 at the capacity, but for rounding."""
    return kappa > -45 * epsilon(kappa)


def _posterior(rule: str, task: TaskLike, alpha: Floats) -> tuple[Floats, Floats]:
    data, formula = data_model(task), f"the theory of {rule}"
    refuse(data, formula, "random", "mixture", "sharpness")
    noise = white_model(task, formula).labels.noise
    return posterior_overlap(alpha, noise, data.weights == "binary")


def gibbs_errors(task: TaskLike, alpha: Floats) -> Errors:
    """The overlap with the teacher is q."""
    refuse(data_model(task), "the theory of gibbs", "weights")
    q, gap = _posterior("gibbs", task, alpha)
    return Errors(xp.full_like(q, np.nan), xp.arctan2(safe_root(gap * (1 + q)), q) / np.pi)


def bayes_errors(task: TaskLike, alpha: Floats) -> Errors:
    """The overlap with the teacher is √q."""
    q, gap = _posterior("bayes", task, alpha)
    return Errors(xp.full_like(q, np.nan), xp.arctan2(safe_root(gap), xp.sqrt(q)) / np.pi)


_ERRORS = ("training_error", "generalization_error")
# These change how a rule reaches its answer, but not the answer. Neither does a bias, which
# tends to zero on the balanced tasks that the theory covers.
_SEARCH = ("max_steps", "max_passes", "tolerance", "rate")
_POSTERIORS = {"gibbs": gibbs_errors, "bayes": bayes_errors}


class Setting(NamedTuple):
    """What a curve is asked for."""

    options: Mapping[str, Any]
    data: DataModel
    measure: str
    alphas: Floats
    n: int | None  # None for the limit itself
    fit_bias: bool = False


Curve = Callable[[Setting], Floats | None]


class Theory(NamedTuple):
    """A rule's curve, the options that it allows for, and the loads between which it holds."""

    curve: Curve
    options: tuple[str, ...] = ()
    loads: tuple[float, float] = (0, np.inf)

    def __call__(self, setting: Setting) -> Floats | None:
        """None if there is no theory, and NaN at the loads where it does not hold."""
        with contextlib.suppress(NotCoveredError):
            return self.at(setting)
        return None

    def at(self, setting: Setting) -> Floats:
        """The same, but it says why there is no theory."""
        given = {name for name, value in setting.options.items() if value is not None}
        if unknown := given - {*_SEARCH, *self.options}:
            raise NotCoveredError(f"the theory does not cover this rule's {min(unknown)}")
        if (curve := self.curve(setting)) is None:
            raise NotCoveredError(f"no formula gives this rule's {setting.measure} on this task")
        holds = (setting.alphas >= self.loads[0]) & (setting.alphas <= self.loads[1])
        # A traced number that a plain call refuses is NaN, which a comparison may have hidden.
        numbers = [
            each for each in jax.tree.leaves((setting.data, setting.options)) if is_traced(each)
        ]
        return only_where(holds & ~has_nan(numbers) if numbers else holds, curve)


# By public function, as each rule declares it.
THEORIES: dict[Any, Theory] = {}
RuleWithTheory: TypeAlias = str | Callable[..., Any]


def training_error(rule: RuleWithTheory, alpha: ArrayLike, task: TaskLike = "random") -> Values:
    """The fraction of its training labels that a rule gets wrong. Asymptotic.

    Args:
        rule: any whose curve a sweep can draw, by name, as a function or with options as a
            `functools.partial`. The result is NaN where no formula is known: for Inverse-Hebb
            below α = 1, for the Feature Matrix between saturation and its transition, and where
            "max_stability" cannot store the set (see `gardner_min_error`).
        alpha: the loads.
        task: a task with unbiased inputs and labels, or its name. "clipped_hebb" and
            "max_stability" need uncorrelated inputs. Beyond α = 1 "feature_matrix" needs them
            too, and a teacher whose labels may be flipped.

    Returns:
        The error, with the shape of `alpha`.

    >>> round(jaxcap.theory.training_error("pseudo_inverse", 2.0), 4)
    0.1587

    References:
        Engel and Van den Broeck, Statistical Mechanics of Learning (2001).
    """
    return _error("training_error", rule, alpha, task)


def generalization_error(
    rule: RuleWithTheory, alpha: ArrayLike, task: TaskLike = "teacher"
) -> Values:
    """The probability that a rule's student disagrees with the noiseless teacher. Asymptotic.

    It is arccos(R)/π, where R is the overlap of student and teacher. For a mixture it is the error
    on fresh patterns.

    Args:
        rule: as in `training_error`. The name "gibbs" stands for a student drawn from the
            posterior, which is `rules.gibbs` at the temperature 1/ln(1/noise − 1). "bayes" is the
            posterior's mean. For a ±1 teacher that is the mean which
            message passing reaches: see `binary_teacher_thresholds`.
        alpha: the loads.
        task: as in `training_error`. "gibbs" and "bayes" need a teacher on uncorrelated inputs,
            whose labels may be flipped.

    Returns:
        The error, with the shape of `alpha`.

    >>> error = jaxcap.theory.generalization_error
    >>> [round(error(rule, 2), 4) for rule in ("max_stability", "bayes")]
    [0.1885, 0.1745]
    >>> error("bayes", [1, 1.6], task=jaxcap.tasks.teacher(weights="binary")).round(4)
    array([0.2306, 0.    ])

    References:
        Opper, Kinzel, Kleinz and Nehl, J. Phys. A 23, L581 (1990). Opper and Haussler,
        Phys. Rev. Lett. 66, 2677 (1991).
    """
    return _error("generalization_error", rule, alpha, task)


@standard_arithmetic
def _error(measure: str, rule: Any, alpha: ArrayLike, task: TaskLike) -> Values:
    options = rule.keywords if isinstance(rule, functools.partial) else {}
    function, alphas = getattr(rule, "func", rule), loads(alpha)
    if not isinstance(function, str) and function not in THEORIES:
        raise NotCoveredError(f"no formula gives the errors of {function_name(function)}")
    name = function if isinstance(function, str) else function.__name__
    is_posterior = function == "gibbs" or (name == "bayes" and not options)
    if measure == "generalization_error" and is_posterior:
        return result(_POSTERIORS[name](task, alphas).generalization_error)
    function = choice("rule with a formula", name, {each.__name__: each for each in THEORIES})
    options = (inspect.unwrap(function).__kwdefaults__ or {}) | options
    has_bias = options.pop("fit_bias", False)
    setting = Setting(options, data_model(task), measure, alphas, None, has_bias)
    return result(THEORIES[function].at(setting))


def errors_from(formula: Callable[[DataModel, Floats], Errors]) -> Curve:
    def curve(setting: Setting) -> Floats | None:
        if setting.measure not in _ERRORS:
            return None
        return getattr(formula(setting.data, setting.alphas), setting.measure)

    return curve


def least_squares_curve(setting: Setting) -> Floats | None:
    ridge = setting.options.get("ridge", 0)
    has_ridge = is_traced(ridge) or bool(ridge)
    if setting.measure == "min_stability" and not has_ridge:
        return _common_stability(setting.data, setting.alphas, setting.fit_bias, setting.n)
    if setting.measure not in _ERRORS:
        return None
    if has_ridge and setting.n is None:
        raise NotCoveredError(
            "a ridge's effect depends on N; use predict with a quadratic potential"
        )
    fit = least_squares(
        model_of(setting.data), setting.alphas, float(ridge or 0) / (setting.n or 1)
    )
    return getattr(fit, setting.measure)


def optimal_curve(setting: Setting) -> Floats | None:
    if setting.measure != "min_stability":
        return errors_from(max_stability_errors)(setting)
    kappa = gardner_stability(setting.alphas, task=setting.data)
    return only_where(_is_stored(kappa), kappa)


def potential_curve(potential: Callable[..., Any], setting: Setting) -> Floats | None:
    if setting.measure not in _ERRORS:
        return None
    penalty = setting.options.get("penalty")
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        found = predict(potential, setting.alphas, setting.data, penalty=penalty)
    return only_where(found.is_exact, getattr(found, setting.measure))
