"""Simulated online learning, against explicit weights and the equations."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import erf
from scipy.stats import ks_2samp

import jaxcap
from jaxcap import Status, online
from tests.helpers import SIGMAS, assert_means
from tests.online.cases import REFERENCE, arguments

slow = pytest.mark.slow
SMALL = [
    pytest.param(case, marks=slow if k else ()) for k, case in enumerate(REFERENCE["finite_n"])
]


@pytest.mark.parametrize("case", SMALL)
@pytest.mark.parametrize("method", ["overlaps", pytest.param("weights", marks=slow)])
def test_tiny_networks_have_the_reference_statistics(case, method):
    found = online.simulate(
        n=case["N"], alphas=[case["alpha"]], trials=6400, method=method, **arguments(case)
    )
    measured = found.arrays | {"rho": found["R"][..., 0, 0] / found["Q"][..., 0, 0] ** 0.5}
    for name in {"error", "Q", "R", "rho"} & set(case):
        samples, (mean, mean_error, deviation, _) = (
            np.moveaxis(measured[name][0], 0, -1),
            case[name].values(),
        )
        assert_means(samples, mean, mean_error)
        assert_means((samples - np.expand_dims(mean, -1)) ** 2, np.square(deviation))


def test_a_random_start_at_the_least_n_is_distributed_as_numpys_weights():
    rng, n, trials = np.random.default_rng(0), 4, 3000
    w, teachers = rng.normal(size=(trials, 2, n)), np.eye(2, n) * n**0.5
    for x in rng.normal(size=(12, trials, n)):
        h, b = np.einsum("tix,tx->ti", w, x) / n**0.5, x @ teachers.T / n**0.5
        miss = np.sum(erf(b / 2**0.5) - erf(h / 2**0.5), axis=1, keepdims=True)
        w += (2 * miss * np.exp(-(h**2) / 2) * (2 / np.pi) ** 0.5)[..., None] * x[:, None] / n**0.5
    found = online.simulate(online.committee(), n=n, alphas=[3], rate=2, trials=trials)
    for name, expected in (("Q", w @ w.mT / n), ("R", w @ teachers.T / n)):
        assert ks_2samp(found[name][0], expected).pvalue.min() > 1e-4


@slow
@pytest.mark.parametrize(
    "model",
    [
        online.perceptron("optimal", 0.1),
        online.perceptron(lambda u: jnp.exp(-u) * (u < 0.5)),
        online.oja(),
        online.committee(2, 1, "relu", 0.2),
    ],
    ids=["optimal", "own", "oja", "relu"],
)
def test_large_networks_follow_their_equations(model):
    start = online.Overlaps(1, 0.2) if model.students == 1 else None
    found = online.simulate(
        model, n=5000, alphas=[0.5, 4], rate=lambda a: 1 / (1 + a / 4), trials=32, start=start
    )
    assert_means(found["error"] - found.predict().error, 0)


@slow
def test_other_inputs_activations_and_optimisers():
    options = {"n": 100, "alphas": [3], "trials": 80}
    usual = online.simulate(online.committee(), **options)
    for model, more in [
        (online.committee(activation=lambda z: jax.lax.erf(z / 2**0.5)), {}),
        (online.committee(), {"inputs": "binary", "rate": 4, "optimizer": optax.sgd(0.25)}),
    ]:
        found = online.simulate(model, **options, **more)
        assert np.all(
            abs(found.mean() - usual.mean()) < SIGMAS * np.hypot(found.sem(), usual.sem())
        )
        with pytest.raises(ValueError, match="no equations"):
            found.predict()
    silent = online.simulate(online.committee(), inputs=lambda key, n: jnp.zeros(n), **options)
    assert_array_equal(silent["Q"][0], silent["start_Q"])


@slow
def test_a_diverging_rate_ends_with_a_status():
    with pytest.warns(RuntimeWarning, match="8 of 8 DIVERGED"):
        found = online.simulate(
            online.committee(1, 1, "linear"), n=50, alphas=[0.1, 20, 2000], rate=3, trials=8
        )
    assert_array_equal(found["status"][:, 0], [Status.OK, Status.DIVERGED, Status.DIVERGED])
    assert np.isfinite(found.mean()[0])
    assert "8 diverged" in found.plot(theory=False).get_legend().get_texts()[-1].get_text()


def test_trials_do_not_depend_on_what_is_recorded_or_resumed(tmp_path):
    model, path = online.committee(), tmp_path / "run.npz"
    online.simulate(model, n=500, alphas=[1, 5], trials=3, checkpoint=path)
    online.simulate(model, n=500, alphas=[1, 5], trials=70, checkpoint=path)
    loaded, other = jaxcap.load(path), online.simulate(model, n=500, alphas=[7, 5, 0.3], trials=130)
    assert_allclose(loaded["error"][1], other["error"][1, :70], 1e-12)
    assert len(np.unique(other["error"][1])) == 130
    assert loaded.to_xarray()["Q"].dims[:2] == ("alpha", "trial")
    with pytest.raises(ValueError, match="differs in rate"):
        online.simulate(model, n=500, alphas=[1, 5], rate=2, checkpoint=path)


@slow
def test_the_plot_has_trials_and_their_equations(tmp_path):
    rates = {"now": 1.0}
    found = online.simulate(
        online.perceptron(), n=100, alphas=[0, 1, 5], rate=lambda a: rates["now"], trials=3
    )
    assert len(found.plot().lines) == 3 + 1 + 3
    found.save(tmp_path / "run.npz")
    assert len(jaxcap.load(tmp_path / "run.npz").plot().lines) == 3 + 1
    rates["now"] = 2.0
    with pytest.raises(ValueError, match="have changed"):
        found.predict()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"n": 3}, "n must be a whole number from 4"),
        ({"inputs": "binary", "method": "overlaps"}, "exact only for Gaussian"),
        ({"inputs": lambda key, n: jnp.zeros((1, n))}, "one input of shape"),
        ({"optimizer": "adam"}, "must come from optax"),
        ({"n": 10**11, "method": "weights"}, "one trial needs"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    with pytest.raises(ValueError, match=message):
        online.simulate(online.committee(), **{"n": 10, "alphas": [1]} | change)


@slow
def test_a_student_that_shrinks_for_ever_has_not_diverged():
    found = online.simulate(online.perceptron("adatron", 0.2), n=20, alphas=[100, 4000], trials=64)
    assert_means(found["error"][1], found.mean()[0], found.sem()[0])


def test_inputs_must_be_a_name_or_a_function():
    with pytest.raises(ValueError, match="inputs must be"):
        online.simulate(online.perceptron(), n=50, alphas=[1], inputs=np.ones(50))


@pytest.mark.parametrize("students", [2, 5])
def test_the_chain_keeps_the_overlaps_of_students_that_start_correlated(students):
    """At a rate of zero, each example only turns the basis."""
    q = 0.5 + np.diag(np.arange(students) / 4)
    start = online.Overlaps(Q=q, R=np.full((students, 1), 0.1), T=np.eye(1))
    model = online.committee(students, 1)
    found = online.simulate(model, n=10, alphas=[3], rate=0, start=start, trials=3)
    assert_allclose(np.moveaxis(found["Q"][0], 0, -1) - q[..., None], 0, atol=1e-12)


@pytest.mark.slow
def test_graded_teachers_alone_get_random_students():
    graded, model = np.diag([1.0, 2, 3]), online.committee(2, 3)
    start = online.Overlaps(T=graded)
    online.simulate(model, n=400, alphas=[0, 2], start=start, trials=256).save("run.npz")
    result = jaxcap.load("run.npz")
    assert_means(np.moveaxis(400 * result["start_R"] ** 2, 0, -1), np.diag(graded))
    assert_means(result["error"] - result.predict().error, 0, 1e-9)
    assert result.plot("R").get_ylabel().startswith("overlaps")
    assert online.predict(model, [2], start=start).error == pytest.approx(result.mean()[1], 0.1)
