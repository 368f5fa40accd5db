import io
import re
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
from tests.helpers import assert_mean, compilations, reference

OUR_NAMES = {"sd_stability": "std_stability", "generalisation_error": "generalization_error"}


@pytest.mark.filterwarnings("ignore:for alpha 3, the convexity index")
@pytest.mark.parametrize("task", ["random", "teacher"])
def test_matches_the_reference(task):
    for row in reference("theory")[f"exponential_potential_{task}"]:
        expected = dict(row)
        found = theory.predict(objectives.exponential(expected.pop("lambda")), row["alpha"], task)
        assert np.exp(found.log_step) == pytest.approx(expected.pop("x"), rel=1e-7)
        assert found.is_exact == (row["convexity_index"] < 1)
        for name, value in expected.items():
            assert_allclose(getattr(found, OUR_NAMES.get(name, name)), value, 1e-7, 1e-300)


@pytest.mark.slow
def test_a_linear_potential_gives_hebbs_curves_and_a_sharp_one_the_optimums():
    alphas = np.array([[0.1, 1], [4, 50]])
    hebb = theory.predict(lambda gamma: -gamma, alphas, "teacher")
    assert_allclose(hebb.generalization_error, theory.generalization_error("hebb", alphas), 1e-6)
    assert_allclose(hebb.training_error, theory.training_error("hebb", alphas, "teacher"), 1e-6)
    sharp = theory.predict(objectives.exponential(200), 2, "teacher").generalization_error
    assert sharp == pytest.approx(theory.generalization_error("max_stability", 2), abs=2e-3)


@pytest.mark.slow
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
        "hebb", n=10, alphas=[1, 2], trials=2, task=jaxcap.tasks.teacher(input_mean=0.1)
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


@pytest.mark.slow
def test_float32_under_jit():
    error = jax.jit(lambda s: theory.predict(objectives.exponential(s), 3.0, "teacher"))(5.0)
    assert error.generalization_error == pytest.approx(0.1298697285, abs=1e-5)


@pytest.mark.parametrize(
    ("potential", "alpha", "message"),
    [
        (objectives.exponential(5), 3, "convexity index is at least 1"),
        (objectives.exponential(30), 5, "replicon index exceeds 1"),
        (objectives.gardner_derrida(0.5, 2), 0.3, "no solution"),
        pytest.param(objectives.error_count(), 3, "not convex", marks=pytest.mark.slow),
    ],
)
def test_warns_outside_its_range(potential, alpha, message):
    with pytest.warns(RuntimeWarning, match=message):
        assert not theory.predict(potential, alpha).is_exact


@pytest.mark.filterwarnings("ignore:for alpha")
def test_a_hinge_on_the_sphere_has_its_root_and_its_index():
    found = theory.predict(objectives.gardner_derrida(0.5, 1), [3, 4, 6], "teacher")
    assert_allclose(found.generalization_error, [0.1415, 0.1182, 0.0940], atol=5e-5)
    found = theory.predict(objectives.gardner_derrida(1, 1), 300, "teacher")
    assert found.is_exact
    assert found.convexity_index == pytest.approx(0.61, abs=5e-3)


def test_a_warning_names_only_the_affected_loads():
    with pytest.warns(RuntimeWarning) as caught:
        theory.predict(objectives.gardner_derrida(0.5, 2), [9, 0.3, 1, 0.5, 20])
    assert re.findall(r"for alpha (.*?), the (\w+)", str(caught[0].message))[:2] == [
        ("0.3 to 0.5", "equations"),
        ("9 to 20", "convexity"),
    ]
    hinge = objectives.gardner_derrida(1, 1)
    with pytest.warns(RuntimeWarning, match="for alpha 0.5, 1.5, the equations"):
        theory.predict(hinge, [0.5, 1, 1.5, 3], penalty=[0, 1, 0, 0])


def test_curves_of_any_length_and_task_share_one_program():
    theory.predict(objectives.gardner_derrida(1, 1), 2, penalty=1)
    with compilations() as compiled:
        for task in ("mixture", jaxcap.tasks.teacher(covariance=np.eye(5))):
            theory.predict(objectives.gardner_derrida(2, 2), np.arange(1, 12), task, penalty=0.3)
    assert not compiled


@pytest.mark.slow
def test_a_prediction_keeps_the_potential_that_it_was_made_for():
    def potential(gamma):
        return jnp.exp(-scale[0] * gamma)

    scale, made = [1.0], []
    for scale[0] in (1.0, 3.0):
        made.append(theory.predict(potential, 0.5))
    scale[0] = 9.0
    for found, sharpness in zip(made, (1, 3), strict=True):
        expected = theory.predict(objectives.exponential(sharpness), 0.5)
        assert found.cdf(1.2) == pytest.approx(expected.cdf(1.2), rel=1e-6)


@pytest.mark.slow
def test_a_potential_may_read_a_numpy_array():
    rates = np.array([5.0, 5.0])
    with computing_in(np.float32):
        found = theory.predict(lambda g: jnp.exp(-g[..., None] * rates).mean(-1), 3.0, "teacher")
    expected = theory.predict(objectives.exponential(5.0), 3.0, "teacher")
    assert_allclose(found.generalization_error, expected.generalization_error, 1e-5)
