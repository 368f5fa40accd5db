"""Under `jit` and `grad` a function gives the plain call's answer, or else no clean number.

These run in JAX's default float32, where a transformation rounds what a plain call does not.
"""

import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import jaxcap
from jaxcap import manifolds, networks, objectives, online, rules, tasks, theory
from jaxcap.core.precision import computing_in

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
X = RNG.normal(size=(48, 6))
Y = np.where(X[:, 0] + 0.3 * X[:, 1] > 0, 1.0, 0.0)
TARGETS, GROUPS = X[:, 0] + 0.3 * RNG.normal(size=48), np.arange(48) % 4
CLOUDS = RNG.normal(size=(4, 30))[GROUPS] + 0.3 * RNG.normal(size=(48, 30))
STATES, KEY = RNG.choice([-1.0, 1.0], (3, 24)), jax.random.key(0)
COUPLINGS = STATES.T @ STATES / 24
HINGE = objectives.gardner_derrida(1, 1)


def clean(result):
    """NaN where a status says that the result is not to be trusted."""
    if isinstance(result, jaxcap.Fit):
        return jnp.where(
            result.status == 0, result.weights / jnp.linalg.norm(result.weights), np.nan
        )
    if isinstance(result, networks.Features):
        return jnp.where(result.status == 0, result.couplings, np.nan)
    return result


def swept(rule, task, measure="generalization_error", n=20):
    found = jaxcap.make_sweep(rule, n=n, alphas=[2], trials=2, task=task)(KEY)
    return jnp.where(found["status"] == 0, found[measure], np.nan)


def fitted(name, **options):
    return lambda x, y: getattr(rules, name)(x, y, fit_bias=True, **options)


def mse(kernel, **options):
    return lambda x, y, ridge: theory.held_out_mse(x, y, 30, ridge, kernel, **options)


def ode(model, alphas, rate, start=None):
    return online.predict(model, alphas, rate, start).error


class Case(NamedTuple):
    """A function of arrays, and for some places among its arguments what a plain call refuses."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    refused: tuple[tuple[int, Any], ...] = ()
    has_origin: bool = False  # whether the first argument is data that an offset may be added to
    is_smooth: bool = True


def spoilt(array, value=np.nan):
    return np.where(np.arange(array.size).reshape(array.shape) == 3, value, array)


BAD_SETS = (0, spoilt(X)), (1, spoilt(Y, 2))
UNIT = jaxcap.Fit(np.arange(6.0), 0.5)
CASES = {
    **{
        name: Case(fitted(name), (X, Y), BAD_SETS, True, is_smooth=False)
        for name in ("hebb", "feature_matrix", "inverse_hebb", "max_stability", "min_errors")
    },
    "ridge": Case(
        lambda x, y, ridge: rules.least_squares(x, y, fit_bias=True, ridge=ridge),
        (X, TARGETS, 2.0),
        ((1, spoilt(TARGETS)), (2, -1.0)),
        True,
    ),
    "hinge": Case(
        lambda x, penalty: rules.minimize(x, Y, fit_bias=True, potential=HINGE, penalty=penalty),
        (X, 0.5),
        ((1, -1.0),),
        True,
    ),
    "labels": Case(lambda x, y: rules.hebb(x, y).predict(x), (X, Y), is_smooth=False),
    "stabilities": Case(
        lambda x, y: jaxcap.stabilities(UNIT, x, y), (X, Y), BAD_SETS, is_smooth=False
    ),
    "training_error": Case(
        lambda x, y: jaxcap.training_error(UNIT, x, y), (X, Y), BAD_SETS, is_smooth=False
    ),
    "make_sweep": Case(
        lambda ridge: swept(jax.tree_util.Partial(rules.pseudo_inverse, ridge=ridge), "teacher"),
        (2.0,),
        ((0, -1.0),),
    ),
    "held_out_mse": Case(
        mse("linear"), (X, TARGETS, 0.5), ((0, spoilt(X)), (0, 0 * X), (2, -1.0)), True
    ),
    "held_out_mse, rbf": Case(
        mse("rbf", gamma=0.1), (X, TARGETS, 0.1), ((0, X[np.arange(48) // 2]),), True
    ),
    "held_out_mse, precomputed": Case(
        lambda k, ridge: mse("precomputed")(k, TARGETS, ridge),
        (np.exp(-0.1 * cdist(X, X)), 0.1),
        ((0, cdist(X, X)), (0, np.tril(X @ X.T))),
        is_smooth=False,
    ),
    "critical_dimension": Case(
        lambda x, kappa: manifolds.critical_dimension(x, GROUPS, kappa=kappa),
        (CLOUDS, 0.5),
        ((0, spoilt(CLOUDS)), (1, -1.0)),
        True,
    ),
    "few_shot": Case(
        lambda x, shots: manifolds.few_shot(x, GROUPS, shots).mean_predicted,
        (X, 2.0),
        ((0, spoilt(X)), (0, np.where(GROUPS[:, None], X, 1)), (1, -1.0)),
        True,
    ),
    "theory.predict": Case(
        lambda alpha, penalty, noise: (
            theory.predict(
                objectives.logistic(), alpha, tasks.teacher(noise=noise), penalty=penalty
            ).generalization_error
        ),
        (2.0, 0.1, 0.1),
        ((0, -1.0), (1, -0.01), (2, 1.5)),
    ),
    "online.predict": Case(
        lambda alphas, rate, noise, r: ode(
            online.committee(1, 1, noise=noise), alphas, rate, online.Overlaps(1.0, r)
        ),
        (np.array([1.0, 5.0]), 0.5, 0.3, 0.1),
        ((0, np.array([-0.5, 5.0])), (1, -0.1), (2, -0.3), (3, 1.1)),
    ),
    "store": Case(
        lambda x: networks.store(x, "hebb"), (STATES,), ((0, spoilt(STATES, 0.5)),), is_smooth=False
    ),
    "booleans": Case(
        lambda x: networks.recall(networks.store(x), x).states, (STATES > 0,), is_smooth=False
    ),
    "dreaming": Case(lambda t: networks.store(STATES, "dreaming", sleep=t), (2.0,), ((0, -1.0),)),
    "networks.stabilities": Case(
        lambda j: networks.stabilities(j, STATES), (COUPLINGS,), ((0, spoilt(COUPLINGS)),)
    ),
    "recall": Case(
        lambda j, cue, t: networks.recall(j, cue, temperature=t, key=KEY, max_steps=3).states,
        (COUPLINGS, STATES[0], 0.3),
        ((0, spoilt(COUPLINGS)), (1, spoilt(STATES[0], 0.5)), (2, -1.0)),
        is_smooth=False,
    ),
    "softmax": Case(
        lambda x, beta: networks.recall(networks.softmax(x, beta, similarity="distance"), X).states,
        (X, 50.0),
        ((0, spoilt(X)), (1, -1.0)),
    ),
    "sanger": Case(
        lambda x, rate: networks.sanger(x, 2, rate=rate),
        (X * np.arange(1, 7), 0.5),
        ((0, spoilt(X)), (1, -0.5)),
        is_smooth=False,
    ),
}


@functools.cache
def with_all_traced(name):
    """One compilation serves three tests."""
    return jax.jit(lambda *arguments: clean(CASES[name].function(*arguments)))


@pytest.mark.parametrize("name", CASES)
def test_jit_gives_the_plain_answer(name):
    case = CASES[name]
    found = with_all_traced(name)(*case.arguments)
    assert np.isfinite(found).all()
    assert_allclose(found, clean(case.function(*case.arguments)), 2e-3, 2e-3)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.has_origin])
def test_an_offset_changes_nothing_or_is_reported(name):
    case = CASES[name]
    (x, *others), expected = case.arguments, clean(case.function(*case.arguments))
    for offset in (1e3, 1e6, 1.7e9):
        found = with_all_traced(name)(x + offset, *others)
        if np.isfinite(found).any():
            assert_allclose(found, expected, 0.01, 0.01)

    # Data that is not traced reaches jaxcap with all its digits.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = jax.jit(lambda *others: clean(case.function(x + 1.7e9, *others)))(*others)
    if name.startswith(("held_out_mse", "critical_dimension", "few_shot")):
        assert_allclose(found, expected, 0.01)
    else:  # float32 has no room for the bias of a fit
        assert "float32 blurs" in str(caught[0].message)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.refused])
def test_what_a_plain_call_refuses_is_no_clean_number(name):
    case = CASES[name]
    for place, bad in case.refused:
        arguments = *case.arguments[:place], bad, *case.arguments[place + 1 :]
        with pytest.raises(ValueError, match=r"\w"):
            case.function(*arguments)
        assert np.isnan(with_all_traced(name)(*arguments)).any(), place


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.is_smooth])
def test_a_gradient_is_the_finite_difference(name):
    case, rng = CASES[name], np.random.default_rng(1)
    ways = [rng.normal(size=np.shape(each)) for each in case.arguments]

    def along(t):
        values = clean(
            case.function(*(a + t * w for a, w in zip(case.arguments, ways, strict=True)))
        )
        return jnp.sum(values * jnp.cos(jnp.arange(1.0, values.size + 1)).reshape(values.shape))

    with computing_in(np.float64), jax.numpy_dtype_promotion("standard"):
        both, h = jax.jit(jax.value_and_grad(along)), 1e-5
        assert_allclose(both(0.0)[1], (both(h)[0] - both(-h)[0]) / (2 * h), 1e-3)


@pytest.mark.parametrize(
    "function",
    [
        lambda rate: ode(online.committee(1, 1, "linear"), [1, 1000], 5 * rate)[1],
        lambda ridge: rules.least_squares(X, TARGETS, ridge=-ridge).weights.sum(),
        lambda scale: mse("precomputed")(scale * jnp.tril(X @ X.T), TARGETS, 1.0),
    ],
    ids=["diverged", "a bad option", "a bad kernel"],
)
@pytest.mark.filterwarnings("ignore:least_squares ended as NON_FINITE")
def test_what_has_no_value_has_no_gradient_of_zero(function):
    assert np.isnan(jax.grad(function)(1.0))


def schedule_in_a_loop(t):
    def rate(alpha):
        return jax.lax.fori_loop(0, 2, lambda k, r: jnp.where(alpha > t * (k + 1.0), r / 2, r), 0.8)

    return ode(online.perceptron(), [5], rate)


STEPS = {
    "temperature": lambda t: networks.recall(COUPLINGS, STATES, temperature=t, key=KEY).states,
    "couplings": lambda t: networks.recall(t * COUPLINGS, STATES).states,
    "cues": lambda t: networks.recall(COUPLINGS, t * STATES).states,
    "stored patterns": lambda t: networks.store(t * STATES, "hebb"),
    "dense patterns": lambda t: networks.dense(t * STATES).patterns,
    "a sparse memory's threshold": lambda t: (
        networks.recall(networks.store(STATES, "covariance", threshold=t), STATES).states
    ),
    "predict": lambda t: rules.hebb(X, Y).predict(X + t),
    "a grown network": lambda t: networks.grow(X, Y).predict(X + t),
    "training_error": lambda t: jaxcap.training_error(UNIT, X + t, Y),
    "a counted generalisation error": lambda t: swept(
        jax.tree_util.Partial(rules.pseudo_inverse, ridge=t), "teacher", n=8
    ),
    "label noise": lambda t: tasks.teacher(noise=t / 2).sample(KEY, 5, 5).y,
    "a jump that a loop hides": schedule_in_a_loop,
}


@pytest.mark.parametrize("name", STEPS)
def test_a_step_function_has_no_gradient_of_zero(name):
    with jax.numpy_dtype_promotion("standard"), pytest.raises(TypeError, match="no derivative"):
        jax.grad(lambda t: STEPS[name](t).sum())(1.0)
