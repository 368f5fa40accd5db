"""`predict` against an independent solution, over potentials, parameters, tasks and loads."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from jaxcap import objectives, tasks, theory
from tests.theory.scipy_replica import Loss, power_loss, solve

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:for alpha")]
ALPHAS = np.array([0.2, 1.2, 3, 12, 300])


def assert_agrees(potential, loss, penalty, has_solution=True, **labels):
    found = theory.predict(potential, ALPHAS, tasks.teacher(**labels), penalty=penalty)
    assert np.array_equal(np.isfinite(found.log_step), has_solution & (ALPHAS > 0))
    ours = np.stack([np.exp(found.log_step), found.weight_norm, np.pi * found.generalization_error])
    for alpha, own in zip(ALPHAS, ours.T, strict=True):
        if np.isfinite(own).all():
            theirs = solve(loss, alpha, penalty, own * [1.05, 0.97, 1.03], **labels)
            assert_allclose(own, theirs, rtol=2e-6, err_msg=f"{alpha=}, {penalty=}, {labels}")


@pytest.mark.parametrize(
    ("kappa", "power"), [(1, 1), (0.5, 1), (0.1, 1), (-0.5, 1), (0.5, 1.5), (1, 2), (3, 3)]
)
def test_kinked_potentials_have_a_solution_exactly_where_they_are_not_flat(kappa, power):
    potential, loss = objectives.gardner_derrida(kappa, power), power_loss(kappa, power)
    for noise in (0, 0.1, 0.5):
        task = tasks.teacher(noise=noise)
        is_unmet = theory.gardner_stability(ALPHAS, task=task) < kappa
        assert_agrees(potential, loss, None, is_unmet, noise=noise)
        if kappa > 0:
            assert_agrees(potential, loss, 0.03, noise=noise)
            assert_agrees(
                potential, loss, 0, theory.gardner_capacity(task=task) < ALPHAS, noise=noise
            )


@pytest.mark.parametrize("sharpness", [0.3, 2, 10])
def test_smooth_potentials(sharpness):
    bends = tuple(np.arange(-12, 25, 3) / sharpness)
    s = sharpness
    logistic = Loss(
        lambda g: -s * expit(-s * g), lambda g: s * s * expit(s * g) * expit(-s * g), bends
    )
    exponential = Loss(lambda g: -s * np.exp(-s * g), lambda g: s * s * np.exp(-s * g), bends)
    for penalty, noise in itertools.product((None, 1e-3, 5), (0, 0.2)):
        assert_agrees(objectives.logistic(sharpness), logistic, penalty, noise=noise)
    assert_agrees(objectives.exponential(sharpness), exponential, None, noise=0.1)


def test_logistic_labels():
    for sharpness in (1, 5):
        hinge = objectives.gardner_derrida(1, 1)
        assert_agrees(hinge, power_loss(1, 1), 0.1, sharpness=sharpness)


def test_a_users_potential_with_three_kinks():
    def potential(gamma):
        return jnp.abs(gamma - 1) + jnp.maximum(0.3 - gamma, 0) + jnp.maximum(-gamma, 0) ** 2

    loss = Loss(
        lambda g: np.sign(g - 1) - (g < 0.3) + 2 * np.minimum(g, 0),
        lambda g: 2 * (g < 0),
        (0, 0.3, 1),
    )
    for penalty, noise in itertools.product((0.01, 1), (0, 0.2)):
        assert_agrees(potential, loss, penalty, noise=noise)
