"""The margin solver's two methods, and what a status may claim in each width."""

from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import nnls
from sklearn.datasets import load_breast_cancer

import jaxcap
from jaxcap import Status, rules
from jaxcap.core.patterns import Patterns
from jaxcap.core.precision import standard_arithmetic
from jaxcap.solvers import margin
from jaxcap.solvers.margin import bounds
from tests.helpers import direction, gaussian_set, lp_separable

pytestmark = pytest.mark.usefixtures("x64")

P, N = 60, 30


@pytest.fixture
def accelerator(imitate, own_programs):
    """The solver then chooses as it would on a GPU."""
    imitate("gpu")


def nnls_direction(x, y):
    system = np.vstack([y * x.T, np.ones(len(y))])
    return direction(system[:-1] @ nnls(system, np.eye(len(system))[-1])[0])


def planted(seed, margin):
    """Every pattern lies at this distance from a plane, on its own side."""
    x, y = gaussian_set(seed, P, N)
    normal = direction(gaussian_set(seed + 100, 1, N)[0][0])
    x = (x + np.outer(margin * y - x @ normal, normal)).astype(np.float32)
    assert np.min(y * (x @ normal)) > 0
    return x, y


def sparse_set(seed):
    rng = np.random.default_rng(seed)
    x = 1.0 * (rng.random((P, N)) < 0.15)
    fields = x @ (rng.random(N) * (rng.random(N) < 0.3))
    return x, np.where(fields > fields.mean(), 1.0, -1.0)


@pytest.mark.parametrize("fit_bias", [True, pytest.param(False, marks=pytest.mark.slow)])
@standard_arithmetic  # as inside jaxcap's programs
def test_large_steps_alone_match_the_pivots_and_an_lp(fit_bias):
    @jax.jit
    def both(x, y, signs):
        patterns = Patterns(x, y, y != 0, fit_bias)
        return margin._by_interior_points(patterns, signs, None, 200), margin.solve(patterns, signs)

    verdicts = set()
    for seed in range(12):
        x, y = sparse_set(seed) if seed % 3 == 0 else gaussian_set(seed, P, N)
        signs, rows = (
            np.resize([1.0, 0, 0, -1 + 2 * (seed % 3 == 0)], N) * (seed % 2),
            60 - 2 * seed,
        )
        large, pivoted = both(x, y * (np.arange(P) < rows), signs)
        is_separable = lp_separable(x[:rows], y[:rows], fit_bias, signs)
        verdicts.add(is_separable)
        assert (large.gap.is_optimal, large.gap.is_impossible) == (is_separable, not is_separable)
        assert large.steps < 40
        if is_separable:
            assert_allclose(large.gap.weights, pivoted.gap.weights, atol=1e-9)
            assert_allclose(large.gap.bias, pivoted.gap.bias, atol=1e-9)
            assert_array_equal(
                *(np.asarray(s.gap.weights)[signs != 0] == 0 for s in (large, pivoted))
            )
    assert verdicts == {True, False}


@pytest.mark.slow
def test_float32_never_takes_a_thin_margin_for_none():
    """About half of these sets have a wider margin too, within the plane."""
    statuses = set()
    for seed in range(20):
        x, y = planted(seed, 1e-6)
        fit = rules.max_stability(x, y)
        statuses.add(int(fit.status))
        if fit.status == Status.OK:
            assert np.asarray(fit.weights) @ nnls_direction(x.astype(float), y) > 1 - 1e-5
    assert statuses == {Status.OK, Status.IMPRECISE}


@pytest.mark.slow
def test_float32_proves_that_a_set_is_impossible():
    sets = [gaussian_set(seed, P, N) for seed in range(20)]
    sets.append((np.repeat(sets[0][0][:30], 2, axis=0), np.resize([1, -1], P)))
    for x, y in sets:
        x = x.astype(np.float32)
        expected = Status.OK if lp_separable(x, y) else Status.NOT_SEPARABLE
        assert rules.max_stability(x, y).status == expected


@standard_arithmetic  # as inside jaxcap's programs
def test_a_product_in_doubled_precision():
    x, y = (a.astype(np.float32) for a in gaussian_set(0, 500, 3))
    vector = np.linalg.qr(x, mode="complete")[0][:, 3:] @ y[3:]  # so that nearly all cancels
    exact = np.frompyfunc(Fraction, 1, 1)
    expected = (exact(vector.astype(float)) @ exact(x.astype(float))).astype(float)
    assert_allclose(jax.jit(bounds._exact_product)(vector, x), expected, rtol=1e-6)


def test_weights_held_by_their_sign_are_exactly_zero():
    for seed in range(10):
        x, y = sparse_set(seed)
        fit = rules.max_stability(x, y, fit_bias=True, signs=1)
        for weights in (fit.weights, jaxcap.separability(x, y, True, signs=1).weights):
            assert np.all((weights == 0) | (weights > 1e-6))
            assert np.sum(weights == 0) >= 3
            assert_allclose(weights, fit.weights, atol=1e-9)


@pytest.mark.slow
def test_raw_data_in_float32_names_precision_and_the_remedies_work():
    x, y = load_breast_cancer(return_X_y=True)
    assert rules.max_stability(x.astype(np.float32), y, fit_bias=True).status == Status.IMPRECISE
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    narrow, wide = (rules.max_stability(x.astype(t), y, fit_bias=True) for t in ("f4", "f8"))
    assert narrow.status == wide.status == Status.OK
    assert np.dot(narrow.weights, wide.weights) > 1 - 1e-4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("x", "fit_bias"),
    [
        ([[1, 1], [1, 1 + 2**-23]], False),
        ([[1e20, -1e-25], [1e20, 1e-25]], False),
        ([[2**23, 0], [2**23 + 1, 0]], True),
    ],
    ids=["one bit", "underflow", "no threshold fits between"],
)
def test_sets_beyond_float32_say_so(x, fit_bias):
    fit = rules.max_stability(jnp.array(x, jnp.float32), [-1, 1], fit_bias=fit_bias)
    assert fit.status == Status.IMPRECISE


@pytest.mark.slow
def test_min_errors_in_float32_stores_the_set_or_says_why_not():
    for seed in range(10):
        x, y = planted(seed, 1e-6)
        x[:2] += np.outer(y[:2], nnls_direction(x.astype(float), y))  # so that whitening is no help
        fit = rules.min_errors(x, y)
        assert fit.status == Status.IMPRECISE or jaxcap.training_error(fit, x, y) == 0
    x, y = gaussian_set(0, P // 2, N)
    fit = rules.min_errors(np.vstack([x, x]).astype(np.float32), np.append(y, [-y[0], *y[1:]]))
    assert fit.status == Status.OK


@pytest.mark.slow
@pytest.mark.parametrize("rule", [rules.max_stability, rules.min_errors])
def test_wide_data_is_solved_in_its_span(rule):
    x, y = gaussian_set(0, 64, 20_000)
    compiled = jax.jit(rule).lower(x, y).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 200e6
    fit = compiled(x, y)
    assert (fit.status, jaxcap.training_error(fit, x, y)) == (Status.OK, 0)
    x[1], y[1] = x[0], -y[0]
    if rule is rules.max_stability:
        assert_allclose(fit.weights, nnls_direction(*gaussian_set(0, 64, 20_000)), atol=1e-10)
        assert compiled(x, y).status == Status.NOT_SEPARABLE
    else:
        assert jaxcap.training_error(compiled(x, y), x, y) == 1 / 64


@pytest.mark.slow
def test_a_large_set_takes_few_steps_and_keeps_its_gradient():
    x, y = gaussian_set(0, 480, 260)
    dx = gaussian_set(1, 480, 260)[0]
    along = jax.jit(lambda x: jax.jvp(lambda x: rules.max_stability(x, y), (x,), (dx,)))
    fit, change = along(x)
    assert (fit.status, fit.steps < 25) == (Status.OK, True)
    assert_allclose(fit.weights, nnls_direction(x, y), atol=1e-10)
    numeric = (nnls_direction(x + 1e-7 * dx, y) - nnls_direction(x - 1e-7 * dx, y)) / 2e-7
    assert_allclose(change.weights, numeric, atol=1e-5)


@pytest.mark.slow
def test_an_accelerators_method_gives_the_same_sweep_and_curve(request):
    def run():
        sweep = jaxcap.sweep("max_stability", n=20, alphas=[0.5, 1.8, 3], trials=10)
        return sweep, jaxcap.capacity_curve(n=20, trials=40, kappa=0.1, fit_bias=True, signs=1)

    sweep, curve = run()
    request.getfixturevalue("accelerator")
    other_sweep, other_curve = run()
    assert_array_equal(other_curve.verdicts, curve.verdicts)
    assert_array_equal(other_sweep["status"], sweep["status"])
    assert_allclose(other_sweep["min_stability"], sweep["min_stability"], atol=1e-9)
    assert not np.array_equal(other_sweep["steps"], sweep["steps"])
