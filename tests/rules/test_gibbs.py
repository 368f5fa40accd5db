"""The Gibbs sampler, against importance sampling at N = 4 and the theory at N = 100."""

from functools import partial

import jax
import numpy as np
import pytest

import jaxcap
from jaxcap import Status, objectives, rules, tasks, theory
from jaxcap.core.precision import computing_in
from tests.helpers import assert_mean, assert_means, gaussian_set

X, Y = gaussian_set(1, 7, 4, teacher=True)
# One pattern is repeated, and one is contradicted.
CLASHING = np.vstack([X, X[:2]]), np.append(Y, [Y[0], -Y[1]])
LOSSES = {
    "version space": ((X, Y), {}, lambda gamma: 1e9 * (gamma < 0)),
    "with a margin": ((X, Y), {"kappa": 0.1}, lambda gamma: 1e9 * (gamma < 0.1)),
    "count": ((X, Y), {"temperature": 0.7, "kappa": 0.4}, lambda gamma: (gamma < 0.4) / 0.7),
    "walls that coincide": (CLASHING, {"temperature": 1.0}, lambda gamma: 1.0 * (gamma < 0)),
    "hinge": (
        CLASHING,
        {"temperature": 0.5, "potential": objectives.gardner_derrida(1, 1)},
        lambda gamma: 2 * np.maximum(1 - gamma, 0),
    ),
}


@pytest.mark.parametrize(("name", "dtype"), list(zip(LOSSES, "fdfdf", strict=True)))
@pytest.mark.slow
def test_moments_against_importance_sampling(name, dtype):
    (x, y), options, energy = LOSSES[name]

    def moments(w):
        return np.vstack([w.T, w.T**2, (w @ x.T * y < 0).T])

    points = np.random.default_rng(0).normal(size=(10**6, 4))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    weights = np.exp(-energy(points @ x.T * y).sum(axis=1))
    values, weights = moments(points), weights / weights.sum()
    error = np.sqrt((values - (values @ weights)[:, None]) ** 2 @ weights**2)

    with computing_in(dtype):
        keys = jax.random.split(jax.random.key(0), 2000)
        fits = jax.lax.map(lambda key: rules.gibbs(x.astype(dtype), y, key=key, **options), keys)
        assert np.mean(np.asarray(fits.status) == Status.OK) > 0.97
    assert_means(moments(np.asarray(fits.weights)), values @ weights, error)


@pytest.mark.parametrize(
    ("noise", "options"),
    [
        (0, {}),
        (0.1, {"temperature": 0.5}),
        (0.1, {"temperature": 0.2, "potential": objectives.gardner_derrida(1, 1)}),
    ],
)
@pytest.mark.slow
def test_a_sweep_follows_the_theory(noise, options):
    task, alphas = tasks.teacher(noise=noise, inputs="gaussian"), [0.5, 2, 4]
    result = jaxcap.sweep(partial(rules.gibbs, **options), alphas=alphas, task=task, trials=20)
    wanted = theory.gibbs(alphas, task=task, **options)
    assert not result["status"].any()
    for name in ("generalization_error", "training_error"):
        assert_means(result[name][0], getattr(wanted, name))


@pytest.mark.slow
def test_a_glass_is_reported_and_gets_no_curve():
    with pytest.warns(RuntimeWarning, match="NOT_MIXED .raise legs"):
        result = jaxcap.sweep(
            "gibbs", n=60, alphas=[3], trials=6, grid={"temperature": [0, 0.02, 1]}
        )
    assert result["status"][0, :, 0].tolist() == [
        [each] * 6 for each in (Status.NOT_SEPARABLE, Status.NOT_MIXED, Status.OK)
    ]
    assert_mean(result["training_error"][0, 2], theory.gibbs(3, 1, task="random").training_error)
    assert np.isnan(theory.training_error(partial(rules.gibbs, temperature=0.02), 3))


@pytest.mark.parametrize("temperature", [1e-4, 1e-6, 1e-9])
@pytest.mark.slow
def test_a_chain_that_still_cools_is_not_ok(temperature):
    (x, y), potential = gaussian_set(0, 150, 50, teacher=True), objectives.exponential()
    best = rules.minimize(x, y, potential=potential).weights
    for seed in range(5):
        options = {"temperature": temperature, "potential": potential}
        fit = rules.gibbs(x, y, key=jax.random.key(seed), **options)
        excess = np.sum(np.exp(-2 * y * (x @ fit.weights)) - np.exp(-2 * y * (x @ best)))
        # Each direction holds T/2 on average, with a variance of T²/2.
        assert fit.status == Status.NOT_MIXED or abs(excess / temperature - 49 / 2) < 4 * 5


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"fit_bias": True}, "no bias"),
        ({"potential": objectives.logistic()}, "temperature"),
        ({"legs": 1}, "legs"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(ValueError, match=cause):
        rules.gibbs(X, Y, **options)


@pytest.mark.parametrize("faint", [0, 0.01])
@pytest.mark.slow
def test_idle_directions_do_not_hide_a_frozen_chain(faint):
    x, y = gaussian_set(0, 60, 60)
    x[:, 3:] *= faint
    fits = [rules.gibbs(x, y, key=jax.random.key(seed), temperature=0.02) for seed in range(10)]
    # Both chains may still fall into one well by chance, which no comparison of them can show.
    assert sum(fit.status == Status.NOT_MIXED for fit in fits) > len(fits) / 2
