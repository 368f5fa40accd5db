"""The equations of online learning, against reference values and finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxcap import Status, online
from jaxcap.core.precision import computing_in
from jaxcap.online.committees import ACTIVATIONS
from tests.online.cases import REFERENCE, arguments

slow = pytest.mark.slow


def each_case(name, quick=(0,)):
    cases = [
        pytest.param(case, marks=() if k in quick else slow)
        for k, case in enumerate(REFERENCE[name])
    ]
    return pytest.mark.parametrize("case", cases)


@pytest.mark.parametrize("name", ["erf", "relu"])
def test_gaussian_averages(name):
    @jax.jit
    def averages(c):
        pairs = ACTIVATIONS[name].pairs(c)
        i3 = pairs.j2[0, 2] * c[1, 2] + pairs.bend[0, 2] * c[0, 1]
        return pairs.i2[0, 1], pairs.j2[0, 1], i3, ACTIVATIONS[name].i4(c, jnp.all(c[0] == c[1]))

    with (
        computing_in(np.float64),
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
    ):
        for case in (each for each in REFERENCE["integrals"] if each["activation"] == name):
            expected = [case[k] for k in ("I2", "J2", "I3", "I4")]
            assert_allclose(averages(jnp.array(case["covariance"])), expected, atol=1e-6)


@each_case("perceptron", quick=(0, 1))
def test_perceptron_curves_and_asymptotes(case):
    found = online.predict(alphas=case["alphas"], **arguments(case))
    assert_allclose(found.error, case["error"], atol=1e-7)
    assert_allclose(found.Q.ravel(), case["Q"], 1e-7)
    assert_allclose(found.R.ravel() / found.Q.ravel() ** 0.5, case["rho"], atol=1e-7)
    for limit in (each for each in REFERENCE["asymptotes"] if each["rule"] == case["rule"]):
        error = online.predict(alphas=[1, 1, 1, 1e5], **arguments(limit)).error[-1]
        # The next term is of the relative order of the squared error, or of 1/α.
        assert_allclose(error * 1e5 ** limit["power"], limit["coefficient"], 2e-3)


@each_case("committee")
def test_committee_curves(case):
    found, close = (
        online.predict(alphas=case["alphas"], **arguments(case)),
        3e-6 if case["activation"] == "relu" else 1e-7,
    )
    assert_allclose(found.error, case["error"], atol=close)
    for name, expected in case["final"].items():
        assert_allclose(getattr(found, name)[-1], expected, atol=10 * close)


@each_case("oja", quick=(0, 1))
def test_ojas_curves(case):
    found = online.predict(alphas=[1e5, *case["alphas"]], **arguments(case))
    assert_allclose(found.R.ravel(), [case["rho_limit"], *case["rho"]], atol=1e-7)


def test_the_plateau_and_its_escape_rate():
    case, model = REFERENCE["plateau"][1], online.committee()
    q = np.where(np.eye(2), case["Q_diagonal"], case["Q_off_diagonal"])
    with pytest.warns(RuntimeWarning, match="never leave the plateau.*teachers 0 and 1"):
        found = online.predict(
            model, [1, 2, 3, 4, 150], start=online.Overlaps(q, np.full((2, 2), case["R"]))
        )
    expected = [case[k] for k in ("error", "Q_diagonal", "Q_off_diagonal", "R")]
    assert_allclose([found.error[-1], *found.Q[-1, 0], found.R[-1, 0, 0]], expected, atol=1e-7)
    start = online.Overlaps(found.Q[-1], found.R[-1] + 1e-7 * (2 * np.eye(2) - 1))
    gaps = np.diff(online.predict(model, [0, 0, 0, 60, 80], start=start).R[-2:, 0]).ravel()
    assert_allclose(np.log(gaps[1] / gaps[0]) / 20, case["escape_rate"], 1e-4)


def test_the_largest_stable_rate():
    start, best = (
        online.Overlaps(1.001 * np.eye(2) + 0.0005, np.eye(2)),
        REFERENCE["largest_rate"][1]["eta_max"],
    )
    below, above = (
        online.predict(online.committee(), [0, 0, 0, 0, 10_000], best * k, start).error
        for k in (0.998, 1.002)
    )
    assert below[-1] < 1e-9 < 1e-4 < above[-1]


@slow
@pytest.mark.parametrize("case", REFERENCE["noisy"])
def test_the_floor_that_noise_leaves(case):
    assert_allclose(
        online.predict(alphas=[case["alpha"]], **arguments(case)).error, case["error"], 1e-5
    )


@slow
@pytest.mark.parametrize(("dtype", "close"), [(np.float64, 1e-5), (np.float32, 1e-2)])
def test_the_gradient_in_a_schedule_with_jumps(dtype, close):
    (case,) = REFERENCE["schedule_gradient"]

    def error(rates):
        options = arguments(case) | {
            "rate": lambda alpha: rates[jnp.minimum(alpha // 5, 3).astype(int)]
        }
        return online.predict(alphas=[20], **options).error[0]

    with computing_in(dtype):
        value, gradient = jax.value_and_grad(error)(jnp.array(case["etas"]))
    assert_allclose([value, *gradient], [case["error"], *case["gradient"]], close)


@slow
@pytest.mark.parametrize(("kind", "dtype"), [("relu", np.float64), ("optimal", np.float32)])
def test_gradients_in_the_rate_the_noise_and_the_start(kind, dtype):
    def error(point):
        rate, noise, overlap = point
        model = (
            online.committee(2, 1, "relu", noise)
            if kind == "relu"
            else online.perceptron(kind, noise)
        )
        start = (
            online.Overlaps([[1, 0.1], [0.1, 0.5]], [[overlap], [0.1]])
            if kind == "relu"
            else online.Overlaps(1.0, overlap)
        )
        return online.predict(model, [3], rate, start).error[0]

    point = np.array([0.6, 0.2, 0.3])
    slopes = [(error(point + step) - error(point - step)) / 2e-3 for step in 1e-3 * np.eye(3)]
    with computing_in(dtype):
        found = jax.jit(jax.vmap(jax.grad(error)))(np.array([point, point / 2], dtype))
    assert_allclose(found[0], slopes, 1e-3)


@slow
def test_an_own_modulation_is_like_the_built_in_one():
    own = online.perceptron(lambda u, Q: jnp.sqrt(Q) * jnp.maximum(-u, 0))
    assert_allclose(
        online.predict(own, [1, 50]).error,
        online.predict(online.perceptron("adatron"), [1, 50]).error,
    )


@slow
def test_a_diverging_rate_ends_with_a_status():
    with pytest.warns(RuntimeWarning, match="NaN from α = 1000 on, as the equations diverge"):
        found = online.predict(online.committee(1, 1, "linear"), [1000, 1], rate=3)
    assert found.status.tolist() == [Status.DIVERGED, Status.OK]
    assert np.isfinite(found.error).tolist() == [False, True]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"start": online.Overlaps(np.eye(2), 2 * np.eye(2))}, "no vectors have these overlaps"),
        (
            {"model": online.committee(1, 1), "start": online.Overlaps(1, 1 + 1.5e-6)},
            "no vectors have these overlaps",
        ),
        ({"start": online.Overlaps(1, 0)}, r"Q must have shape \(2, 2\)"),
        ({"alphas": [-1]}, "zero or above"),
        ({"rate": -1}, "rate must be"),
        ({"model": "committee"}, "model must be made"),
        ({"model": online.committee(activation=jnp.tanh)}, "use simulate"),
        ({"model": online.oja(), "output_rate": 1}, "only a committee"),
        ({"model": online.perceptron("optimal"), "start": online.Overlaps(1, 0)}, "above zero"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    with pytest.raises(ValueError, match=message):
        online.predict(**{"model": online.committee(), "alphas": [1]} | change)


@slow
def test_short_pulses_of_a_schedule_are_not_passed_over():
    model = online.perceptron("hebb")
    pulsed = online.predict(model, [1000], lambda alpha: jnp.where(alpha % 10 < 0.5, 1.0, 0.0))
    assert_allclose(pulsed.error, online.predict(model, [50]).error, 1e-5)
