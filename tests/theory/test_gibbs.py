"""The Gibbs student's theory, against an independent solution and exact identities."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxcap import objectives, tasks, theory
from tests.helpers import reference


@pytest.mark.parametrize("row", reference("gibbs")["gibbs"])
def test_reference_values(row):
    (name, *numbers), (kind, level) = row["potential"], row["labels"]
    loss = (
        {"kappa": numbers[0]}
        if name == "step"
        else {"potential": getattr(objectives, name)(*numbers)}
    )
    task = tasks.teacher(**{"noise" if kind == "flip" else "sharpness": level})
    found = theory.gibbs(row["alpha"], row["temperature"], task=task, **loss)._asdict()
    assert found.pop("is_stable") == (row["replicon"] < 1)
    assert_allclose(list(found.values()), [row[name] for name in found], 0, 1e-6)


def test_the_posterior_and_its_asymptote():
    alphas, noisy = np.array([0.01, 1, 30, 1e4]), tasks.teacher(noise=0.1)
    found = theory.gibbs(alphas, 1 / np.log(9), task=noisy)
    assert_allclose([found.q, found.energy], [found.R, [0.1] * 4], 1e-6)
    assert_allclose(
        found.generalization_error, theory.generalization_error("gibbs", alphas, noisy), 1e-6
    )
    assert_allclose(1e4 * theory.gibbs(1e4).generalization_error, 0.62466, 1e-4)


def test_the_version_space_ends_at_the_capacity():
    alphas = [0.5, 1.99, 2.01, 5]
    found = theory.gibbs(alphas, task="random")
    assert found.is_stable.tolist() == [True, True, False, False]
    assert_allclose(found.entropy, [*theory.entropy(alphas[:2]), np.nan, np.nan], 1e-6)


@pytest.mark.slow
def test_a_jump_of_your_own_is_the_count():
    own = theory.gibbs(2, 0.3, potential=lambda gamma: jnp.where(gamma < 0.123, 1.0, 0.0))
    assert_allclose(own, theory.gibbs(2, 0.3, kappa=0.123), 0, 1e-5)


@pytest.mark.slow
def test_a_cold_potential_nears_its_minimiser_and_then_gives_up():
    potential = objectives.exponential()
    cool, cold = theory.gibbs(2, [0.01, 1e-6], potential=potential).R
    assert_allclose([cool, cold], [theory.predict(potential, 2, "teacher").overlap, np.nan], 0.01)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"potential": objectives.logistic()}, "positive temperature"),
        ({"potential": objectives.logistic(), "temperature": 1, "kappa": 1}, "kappa"),
        ({"potential": objectives.soft_min(), "temperature": 1}, "no sum"),
        ({"temperature": -1}, "temperature"),
        ({"task": "mixture"}, "mixture"),
    ],
)
def test_bad_input(options, cause):
    with pytest.raises(ValueError, match=cause):
        theory.gibbs(1, **options)
