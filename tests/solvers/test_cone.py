import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxcap.core.precision import standard_arithmetic
from jaxcap.solvers import cone
from jaxcap.solvers.cone import pivoting
from tests.helpers import lp_separable
from tests.manifolds.clouds import as_rows, clouds, nearest

pytestmark = pytest.mark.usefixtures("x64")
slow = pytest.mark.slow
project = jax.jit(cone.project)
RNG = np.random.default_rng(0)
GENERIC, GROUPS = as_rows(clouds(0, features=12))
KINDS = {
    "generic": GENERIC,
    "overlapping": as_rows(clouds(1, features=12, axes=8, radius=3))[0],
    "on lines": as_rows(clouds(2, features=12, axes=1))[0],
    "repeated": np.repeat(GENERIC[::4], 4, axis=0),
    "corners of a cube": RNG.integers(0, 2, (48, 12)) * (np.arange(12) < 4) * 1.0,
    "with zero rows": GENERIC * (np.arange(48) % 5 > 0)[:, None],
    "columns of mixed scales": GENERIC * np.logspace(0, -3, 12),
    "rows of mixed scales": GENERIC * np.logspace(-3, 3, 48)[:, None],
}


def problems(groups, columns, count):
    rng = np.random.default_rng(1)
    for _ in range(count):
        yield rng.choice([-1.0, 1.0], groups.max() + 1)[groups], rng.normal(size=columns)


def assert_as_nnls(rows, groups, with_gram, kappa=0.0, count=20):
    points = cone.prepare(jnp.asarray(rows), with_gram)
    for signs, t in problems(groups, rows.shape[1], count):
        found = project(points, signs, t, kappa)
        shift, _ = nearest(signs[:, None] * rows, t, kappa)
        assert_allclose(found.square, shift @ shift, rtol=1e-8, atol=1e-12)
        assert_allclose(signs * found.multipliers @ rows, shift, atol=1e-6)
        yield signs, found


@pytest.mark.parametrize("with_gram", [False, pytest.param(True, marks=slow)])
@pytest.mark.parametrize("kind", KINDS)
def test_it_is_nnls_and_never_claims_a_false_separation(kind, with_gram):
    for signs, found in assert_as_nnls(KINDS[kind], GROUPS, with_gram):
        assert not found.is_separable or lp_separable(KINDS[kind], signs)


@pytest.mark.parametrize("kind", ["on lines", "repeated"])
def test_with_a_margin_it_sees_that_the_rows_are_separable(kind):
    assert all(found.is_separable for _, found in assert_as_nnls(KINDS[kind], GROUPS, False, 0.7))


def test_a_margin_that_cannot_be_met_is_infinitely_far():
    rows = KINDS["overlapping"]
    points = cone.prepare(jnp.asarray(rows), False)
    for signs, t in problems(GROUPS, 12, 10):
        assert not lp_separable(rows, signs)
        assert project(points, signs, t, 0.1).square == np.inf


@pytest.mark.parametrize("fault", ["too short", "too long", "one left out"])
@standard_arithmetic  # as inside jaxcap's programs
def test_a_wrong_answer_fails_the_check(fault):
    points = cone.prepare(jnp.asarray(GENERIC), False)
    signs, t = next(problems(GROUPS, 12, 1))
    problem = cone._problem(points, signs, jnp.asarray(t), 0.0)
    right = nearest(signs[:, None] * GENERIC, t)[1] * points.lengths
    wrong = {"too short": right * (1 - 1e-6), "too long": right * (1 + 1e-6)}.get(fault)
    if wrong is None:
        others = GENERIC * (np.arange(48) != right.argmax())[:, None]
        wrong = nearest(signs[:, None] * others, t)[1] * points.lengths
    check = jax.jit(
        lambda a: cone._checked(points, problem, pivoting.Unchecked(a, a, np.False_, 0))
    )
    assert np.isfinite(check(right).square)
    assert np.isnan(check(wrong).square)


@slow
@pytest.mark.parametrize("with_gram", [False, True])
def test_shortlists_change_nothing(with_gram):
    rows, groups = as_rows(np.maximum(clouds(3, 20, 20, 100, axes=10, radius=1.0), 0))
    assert len(rows) >= 2 * pivoting.SHORTLIST
    assert len(list(assert_as_nnls(rows - rows.mean(0), groups, with_gram, count=8))) == 8


def test_too_few_slots_give_no_answer_rather_than_a_wrong_one():
    points = cone.prepare(jnp.asarray(GENERIC), False)
    signs, t = next(problems(GROUPS, 12, 1))
    assert np.sum(project(points, signs, t, 0.0).multipliers > 0) > 2
    assert np.isnan(jax.jit(cone.project, static_argnums=4)(points, signs, t, 0.0, 2).square)


@slow
@pytest.mark.parametrize("kind", KINDS)
def test_float32_keeps_two_digits_at_the_worst(kind):
    rows = KINDS[kind].astype(np.float32)
    points = cone.prepare(jnp.asarray(rows), False)
    for signs, t in problems(GROUPS, 12, 20):
        shift, _ = nearest(signs[:, None] * KINDS[kind], t)
        found = project(points, np.float32(signs), np.float32(t), 0.0)
        assert found.square.dtype == np.float32
        assert_allclose(
            found.square, shift @ shift, atol=np.finfo(np.float32).eps ** (1 / 3) * t @ t
        )
