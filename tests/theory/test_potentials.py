import io
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import simpson

import jaxcap
from jaxcap import objectives, rules, theory
from jaxcap.core.precision import computing_in
from tests.helpers import assert_mean, reference

OUR_NAMES = {"sd_stability": "std_stability", "generalisation_error": "generalization_error"}


@pytest.mark.filterwarnings("ignore:for alpha from 3 to 3, the convexity index")
@pytest.mark.parametrize("task", ["random", "teacher"])
def test_matches_the_reference(task):
    for row in reference("theory")[f"exponential_potential_{task}"]:
        expected = dict(row)
        found = theory.predict(objectives.exponential(expected.pop("lambda")), row["alpha"], task)
        assert np.exp(found.log_step) == pytest.approx(expected.pop("x"), rel=1e-7)
        assert found.is_exact == (row["convexity_index"] < 1)
        for name, value in expected.items():
            assert_allclose(getattr(found, OUR_NAMES.get(name, name)), value, 1e-7, 1e-300)


def test_a_linear_potential_gives_hebbs_curves_and_a_sharp_one_the_optimums():
    alphas = np.array([[0.1, 1], [4, 50]])
    hebb = theory.predict(lambda gamma: -gamma, alphas, "teacher")
    assert_allclose(hebb.generalization_error, theory.generalization_error("hebb", alphas), 1e-6)
    assert_allclose(hebb.training_error, theory.training_error("hebb", alphas, "teacher"), 1e-6)
    sharp = theory.predict(objectives.exponential(200), 2, "teacher").generalization_error
    assert sharp == pytest.approx(theory.generalization_error("max_stability", 2), abs=2e-3)


def test_the_distribution_has_the_predicted_moments():
    found, gamma = (
        theory.predict(objectives.logistic(3), [0.5, 2], "teacher"),
        np.linspace(-6, 8, 2001),
    )
    density = found.density(gamma)
    assert_allclose(simpson(density, x=gamma), 1, atol=1e-6)
    assert_allclose(simpson(density * gamma, x=gamma), found.mean_stability, atol=1e-6)
    assert_allclose(simpson(density[:, :1001], x=gamma[:1001]), found.cdf(1.0), atol=1e-6)


@pytest.mark.slow
def test_a_hinge_agrees_with_simulation_and_is_drawn_beside_it():
    hinge = objectives.gardner_derrida(kappa=1, power=1)
    mean = {"mean": lambda fit, x, y, mask: jaxcap.stabilities(fit, x, y, mask).mean(where=mask)}
    chosen = [partial(rules.minimize, potential=hinge), "hebb", "pocket"]
    result = jaxcap.sweep(chosen, n=60, alphas=[1, 2], trials=30, task="teacher", measures=mean)
    found = theory.predict(hinge, [1, 2], "teacher")
    for load in range(2):
        assert_mean(result["generalization_error"][0, load], found.generalization_error[load])
        assert_mean(result["mean"][0, load], found.mean_stability[load])

    result.save("run.npz")
    ax = jaxcap.load("run.npz").plot("generalization_error", theory=True)
    ax.figure.savefig(io.BytesIO())
    curves = [line.get_ydata()[[0, -1]] for line in ax.lines if len(line.get_ydata()) > 2]
    assert_allclose(
        curves, [found.generalization_error, theory.generalization_error("hebb", [1, 2])]
    )


def test_no_theory_is_drawn_for_a_task_it_does_not_describe():
    result = jaxcap.sweep(
        "hebb", n=10, alphas=[1, 2], trials=2, task=jaxcap.tasks.teacher(noise=0.1)
    )
    with pytest.warns(RuntimeWarning, match="no theory curve"):
        ax = result.plot(theory=True)
    assert "theory" not in ax.get_legend_handles_labels()[1]


@pytest.mark.parametrize("make", [objectives.logistic, lambda s: lambda g: jnp.exp(-s * g)])
@pytest.mark.slow
def test_gradients_match_finite_differences(make):
    def outcome(point):
        found = theory.predict(make(point[0]), point[1], "teacher")
        return found.generalization_error + found.training_error + found.mean_stability

    point, way = np.array([2.0, 1.5]), np.array([1.0, 0.3])
    with computing_in(np.float64):
        both = jax.jit(jax.value_and_grad(outcome))
        numeric = (both(point + 1e-4 * way)[0] - both(point - 1e-4 * way)[0]) / 2e-4
        assert_allclose(both(point)[1] @ way, numeric, rtol=1e-5)


def test_float32_under_jit():
    error = jax.jit(lambda s: theory.predict(objectives.exponential(s), 3.0, "teacher"))(5.0)
    assert error.generalization_error == pytest.approx(0.1298697285, abs=1e-5)


@pytest.mark.parametrize(
    ("potential", "alpha", "message"),
    [
        (objectives.exponential(5), 3, "convexity index is at least 1"),
        (objectives.exponential(30), 5, "replicon index exceeds 1"),
        (objectives.gardner_derrida(0.5, 2), 0.3, "no solution"),
        (objectives.error_count(), 3, "not convex"),
    ],
)
def test_warns_outside_its_range(potential, alpha, message):
    with pytest.warns(RuntimeWarning, match=message):
        assert not theory.predict(potential, alpha).is_exact
